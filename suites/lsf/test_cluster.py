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


def test_hosts_match_the_inventory(lsf: Lsf) -> None:
    """LSF lists every host and GPU that the profile expects."""
    shortfalls = lsf.cluster.inventory_shortfalls()

    assert not shortfalls, listing(shortfalls)


@pytest.mark.smoke
def test_no_host_is_down(lsf: Lsf) -> None:
    """No batch host is unavailable or unreachable. A full host is healthy, and one closed on purpose is noted."""
    hosts = lsf.cluster.hosts()

    down = [str(host) for host in hosts if host.condition == "down"]
    assert not down, listing(down)
    assert any(host.usable for host in hosts), f"no host takes jobs: {listing(map(str, hosts)) or 'none is listed'}"


@pytest.mark.smoke
def test_queues_are_open_and_active(lsf: Lsf) -> None:
    """The queue that our jobs use, and each that the profile names, accepts jobs and dispatches them."""
    unready = lsf.cluster.unready_queues()

    assert not unready, listing(map(str, unready))
