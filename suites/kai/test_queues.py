"""A queue's limits and quota hold, and its status adds up."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai

pytestmark = pytest.mark.kai


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("2 queues", "1 pod")
def test_cpu_and_memory_limits_are_held(kai: Kai) -> None:
    """A queue keeps the quotas and limits it was made with, and refuses a pod over its CPU, then its memory limit."""
    if not {"cpu", "memory"} <= {key for amounts in kai.cluster.section.resources.values() for key in amounts}:
        pytest.skip("kubernetes.resources asks for no CPU or no memory, so a limit on them cannot be tested")
    amounts = {"gpu_quota": 0, "gpu_limit": 1, "cpu_quota": 1, "cpu_limit": 1, "memory_quota": 1, "memory_limit": 1}
    queue = kai.queue(**amounts)
    stored = queue.stored(*amounts)
    assert stored == amounts, f"{queue} was made with {amounts} and holds {stored}"

    queue.set(cpu_quota=0, memory_quota=0, memory_limit=-1)
    pod = kai.pod(queue, "hungry")
    pod.wait_until_refused("OverLimit", of="CPU cores", by=queue)
    queue.set(cpu_limit=-1, memory_limit=1)
    pod.wait_until_refused("OverLimit", of="memory", by=queue)

    queue.set(memory_limit=-1)
    pod.wait_until_running()


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("2 queues", "2 pods")
def test_gpu_limit_is_held(kai: Kai) -> None:
    """A pod over its queue's GPU limit is refused for that reason, and runs once the first has gone."""
    queue = kai.queue(gpu_limit=1)
    first = kai.running_pod(queue, "first")
    second = kai.pod(queue, "second")
    second.wait_until_refused("OverLimit", by=queue)
    evidence.measure("time to refuse a pod", second.age, "s")

    first.delete()
    second.wait_until_running()


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("2 queues, with a quota of 1 GPU", "1 pod")
def test_quota_is_held_for_non_preemptible_work(kai: Kai) -> None:
    """A non-preemptible pod is refused while its queue has no quota, though GPUs are idle, and runs once it has."""
    kai.capacity.require_leave_to("give a queue quota")
    queue = kai.queue(gpu_limit=1, gpu_quota=0)
    pod = kai.pod(queue, "build", priority="build")
    pod.wait_until_refused("NonPreemptibleOverQuota")

    queue.set(gpu_quota=1)
    pod.wait_until_running()


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("3 queues", "2 pods")
def test_parent_limit_binds_its_children(kai: Kai) -> None:
    """Two queues without limits of their own cannot together exceed their parent's."""
    left, right = kai.sibling_queues({}, {}, gpu_limit=1)
    first = kai.running_pod(left, "left")
    second = kai.pod(right, "right")
    second.wait_until_refused("OverLimit", by=right.parent)

    first.delete()
    second.wait_until_running()


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("2 queues", "2 pods")
def test_status_accounts_for_usage(kai: Kai) -> None:
    """The status of a queue and its parent counts running and waiting pods, and returns to nothing after them."""
    queue = kai.queue(gpu_limit=1)
    running = kai.running_pod(queue, "running")
    waiting = kai.pod(queue, "waiting")
    queue.wait_until_it_counts(allocated=1, requested=2)

    waiting.delete()
    running.delete()
    queue.wait_until_it_counts(allocated=0, requested=0)
