"""Gangs keep to the domains of the site's Topologies."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence
from seatrial.text import plural

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai
    from seatrial.clients.kai.topology import Topologies

pytestmark = pytest.mark.kai


@pytest.fixture
def topologies(kai: Kai) -> Topologies:
    from seatrial.clients.kai.topology import Topologies

    return Topologies(kai)


@pytest.mark.gpu
def test_gpu_nodes_have_every_topology_label(topologies: Topologies) -> None:
    """Each GPU node has the label of every level of its Topology. KAI leaves out a node that lacks one."""
    topologies.require_labels()
    for topology in topologies.all:
        evidence.note(f"{topology} has {plural(len(topology.nodes), 'GPU node')}, by {', '.join(topology.levels)}")
        if not topology.nodes:
            evidence.caveat(f"No GPU node has the labels of {topology}.")


@pytest.mark.gpu
@pytest.mark.creates("2 queues", "for each Topology, 1 pod group and 3 pods, with 3 GPUs reserved")
def test_gang_lands_in_one_topology_domain(topologies: Topologies) -> None:
    """A gang that requires a level waits while a member may use only another domain, and then runs in one."""
    for gang in topologies.pairs():
        gang.add_member_for(next(iter(gang.room.inside)))
        for node in gang.room.outside:
            stray = gang.add_member_for(node)
            gang.wait_until_held_back()
            gang.remove(stray)
        if not gang.room.outside:
            evidence.caveat(
                f"Only one domain of {gang.topology} could be used, so the choice of a domain is not proven."
            )

        gang.add_member()
        gang.wait_until_running()
        gang.require_one_domain()
        evidence.note(f"{gang} runs in {', '.join(gang.domains())}")


@pytest.mark.gpu
@pytest.mark.creates("2 queues", "for each Topology, 1 pod group and 1 pod more than one node has free GPUs")
def test_gang_that_fits_no_topology_domain_waits(topologies: Topologies) -> None:
    """A gang that fits its nodes, but no one domain of them, waits; without the required level, it runs."""
    for gang in topologies.oversized_gangs():
        for _ in range(gang.room.count):
            gang.add_member()
        gang.wait_until_held_back()

        gang.drop_requirement()
        gang.wait_until_running()
