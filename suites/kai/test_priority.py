"""Priority decides who goes first and who must leave."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai

pytestmark = pytest.mark.kai


@pytest.mark.gpu
@pytest.mark.smoke
@pytest.mark.requires("kai.priority_classes")
def test_priority_classes_have_their_values(kai: Kai) -> None:
    """KAI's priority classes exist with the values that order them and make 100 and above non-preemptible."""
    found = kai.install.priority_classes()
    wrong = [
        f"priority class {name} " + (f"has value {found[name]}, not {value}" if name in found else "does not exist")
        for name, value in kai.section.priority_classes.items()
        if found.get(name) != value
    ]
    assert not wrong, "; ".join(wrong)


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("2 queues", "3 pods")
def test_higher_priority_goes_first(kai: Kai) -> None:
    """Of two waiting pods, the later one with the higher priority gets the GPU that comes free."""
    queue = kai.queue(gpu_limit=1)
    blocker = kai.running_pod(queue, "blocker", priority="build-preemptible")
    low = kai.pod(queue, "low", priority="train")
    low.wait_until_refused("OverLimit", by=queue)
    high = kai.pod(queue, "high", priority="build-preemptible")
    high.wait_until_refused("OverLimit", by=queue)

    blocker.delete()
    first = kai.wait_until_bound([low, high], count=1)
    assert first == [high], f"priority was ignored: {low.describe()}, and {high.describe()}"

    high.delete()
    low.wait_until_running()


@pytest.mark.gpu(needs=1)
@pytest.mark.smoke
@pytest.mark.creates("2 queues", "2 pods")
def test_low_priority_pod_is_preempted(kai: Kai) -> None:
    """In a full queue, KAI evicts a low-priority pod for a higher one, which then runs."""
    queue = kai.queue(gpu_limit=1)
    victim = kai.running_pod(queue, "victim", priority="train", expendable=True)
    preemptor = kai.pod(queue, "preemptor", priority="build-preemptible", may_evict=True)

    eviction = victim.wait_until_evicted(by=preemptor, action="preempt")
    assert eviction.action == "preempt", f"the victim was evicted by {eviction.action}, not by preempt"
    preemptor.wait_until_running()
    evidence.measure("time to preempt and start", preemptor.age, "s")


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("2 queues, with a quota of 1 GPU", "1 pod group", "3 pods")
def test_non_preemptible_work_survives(kai: Kai) -> None:
    """A `build` pod keeps its GPU against an `inference` pod of higher priority, which runs only after it."""
    queue = kai.queue(gpu_limit=1, gpu_quota=1)
    survivor = kai.running_pod(queue, "non-preemptible", priority="build")
    challenger = kai.gang(queue, members=1, name="challenger", priority="inference", may_evict=True)
    challenger.wait_until_refused("OverLimit", by=queue)

    witness = kai.pod(queue, "witness")  # its refusal shows that a later cycle has passed the survivor over too
    witness.wait_until_refused("OverLimit", by=queue)
    assert survivor.state.running, f"non-preemptible work did not survive: {survivor.describe()}"

    witness.delete()
    challenger.disarm()
    survivor.delete()
    challenger.wait_until_running()
