from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.errors import NodesFailed
from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.slurm import Slurm

pytestmark = pytest.mark.slurm


@pytest.mark.requires("slurm.cluster")
def test_cluster_is_the_expected_one(slurm: Slurm) -> None:
    """The login host's commands reach the cluster that the profile names."""
    found = slurm.cluster.configuration.get("ClusterName")

    assert found == slurm.section.cluster, f"this is cluster {found}, and the profile says {slurm.section.cluster}"


def test_every_controller_is_up(slurm: Slurm) -> None:
    """The primary controller and each backup answer, so one could take over. No failover is provoked."""
    down = [f"the {each.role} controller on {each.host} is DOWN" for each in slurm.controllers() if not each.up]

    assert not down, listing(down)


@pytest.mark.smoke
def test_partitions_are_up(slurm: Slurm) -> None:
    """The partition that our jobs use, and each that the profile names, exists, is up and has nodes."""
    problems = slurm.partition_problems()

    assert not problems, listing(problems, separator="; ")


@pytest.mark.smoke
@pytest.mark.nodes
def test_no_node_is_down_or_drained(slurm: Slurm) -> None:
    """Slurm lists nodes, and none is down, drained, invalid or silent. A full, reserved or sleeping one is not down."""
    slurm.require_no_node_down()


@pytest.mark.nodes
@pytest.mark.requires("slurm.nodes")
def test_nodes_match_the_inventory(slurm: Slurm) -> None:
    """Slurm lists every node that the profile expects."""
    if missing := slurm.missing_nodes():
        raise NodesFailed(f"Slurm does not list {listing(missing)}", nodes=missing)
