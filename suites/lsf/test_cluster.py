from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.lsf import Lsf

pytestmark = pytest.mark.lsf


@pytest.mark.smoke
def test_cluster_is_the_expected_one(lsf: Lsf) -> None:
    """`lsid` names the cluster that the profile expects, and a master that is one of its candidates."""
    identity = lsf.cluster.identity()

    expected = lsf.section.cluster
    assert expected in (None, identity.cluster), f"this is cluster {identity.cluster}, and the profile says {expected}"
    assert lsf.cluster.is_candidate(identity.master), (
        f"the master is {identity.master}, which is not a candidate ({listing(lsf.cluster.master_candidates())})"
    )


def test_standby_masters_are_up(lsf: Lsf) -> None:
    """Every master candidate's LIM answers, so one could take over. No failover is provoked."""
    unready = lsf.cluster.unready_candidates()

    assert not unready, f"a master candidate could not take over: {listing(unready)}"


@pytest.mark.nodes
def test_hosts_match_the_inventory(lsf: Lsf) -> None:
    """LSF lists every host and GPU that the profile expects."""
    lsf.cluster.require_the_inventory()


@pytest.mark.smoke
@pytest.mark.nodes
def test_no_host_is_down(lsf: Lsf) -> None:
    """LSF lists hosts, and none is unavailable or unreachable. A full host, or one closed on purpose, is not down."""
    lsf.cluster.require_no_host_down()


@pytest.mark.smoke
def test_queues_are_open_and_active(lsf: Lsf) -> None:
    """The queue that our jobs use, and each that the profile names, accepts jobs and dispatches them."""
    unready = lsf.cluster.unready_queues()

    assert not unready, listing(map(str, unready))
