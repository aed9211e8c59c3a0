"""GPUs move between queues to honour quota and weight. KAI picks victims for this across the whole shard."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai

pytestmark = [pytest.mark.kai, pytest.mark.disruptive]


@pytest.mark.gpu(needs=1, alone=True)
@pytest.mark.creates("3 queues, with a quota of 1 GPU", "2 pods")
def test_queue_reclaims_its_quota(kai: Kai) -> None:
    """A queue takes its quota back from a sibling that borrowed it, at equal priority."""
    borrower, owner = kai.sibling_queues({}, {"gpu_quota": 1}, gpu_quota=1, gpu_limit=1)
    victim = kai.running_pod(borrower, "borrower", expendable=True)
    reclaimer = kai.pod(owner, "owner", may_evict=True)

    eviction = victim.wait_until_evicted(by=reclaimer, action="reclaim")
    assert eviction.action == "reclaim", f"the borrower was evicted by {eviction.action}, not by reclaim"
    reclaimer.wait_until_running()
    evidence.measure("time to reclaim and start", reclaimer.age, "s")


@pytest.mark.gpu(needs=4, alone=True)
@pytest.mark.creates("3 queues, with a quota of 4 GPUs", "9 pods")
def test_fair_share_follows_the_weights(kai: Kai) -> None:
    """Two queues with weights 1 and 3 that both want all four GPUs settle at one and three, whoever came first."""
    light, heavy = kai.sibling_queues({"weight": 1}, {"weight": 3}, gpu_quota=4, gpu_limit=4)
    early = [kai.pod(light, f"light-{number}", expendable=True) for number in range(1, 5)]
    kai.wait_until_bound(early, count=4)
    late = [kai.pod(heavy, f"heavy-{number}", may_evict=True) for number in range(1, 5)]

    placed = kai.wait_until_bound(late, count=3, otherwise="the queue of weight 3 did not get its fair share")
    witness = kai.pod(light, "witness")  # its refusal shows that a later cycle has left the shares as they are
    witness.wait_until_refused("OverLimit", by=light.parent)
    shares = [sum(bool(pod.node) and not pod.state.leaving for pod in pods) for pods in (early, late)]
    assert shares == [1, 3], f"weights of 1 and 3 gave fair shares of {shares[0]} and {shares[1]} of 4 GPUs"
    for pod in placed:
        pod.wait_until_running()
