from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.text import duration, listing

if TYPE_CHECKING:
    from seatrial.clients.queue import Queue

pytestmark = pytest.mark.queue


@pytest.mark.creates("3 tasks")
def test_several_tasks_all_finish(queue: Queue) -> None:
    """Three tasks that are added in one go all run to their end, and leave the list."""
    tasks = [queue.submit(queue.settings.entrypoint, purpose=f"task {number}") for number in (1, 2, 3)]
    queue.wait(*tasks)

    failures = [f"{task.lane}: {task.failure}" for task in tasks if task.failure]
    assert not failures, f"{len(failures)} of 3 tasks did not run well: {listing(failures, separator='; ')}"


@pytest.mark.creates("1 task")
def test_timeout_ends_an_overlong_task(queue: Queue) -> None:
    """A task that would run for minutes is ended at its short timeout, and not well before it."""
    timeout = queue.settings.short_timeout
    limit = timeout + queue.timeouts.react
    task = queue.submit(seconds=2 * limit + queue.settings.task_time, purpose="overlong", timeout=timeout)
    ignored = f"a task with a timeout of {timeout}s was still running {duration(limit)} after it started"
    queue.wait(task, within=limit, otherwise=ignored)

    assert task.stay >= task.timeout / 2, (
        f"a task with a timeout of {task.timeout}s was over after {task.stay:.1f}s: {task.failure}"
    )
    assert not task.failed_by_itself, f"the task ended before its timeout could be tried: {task.failure}"


@pytest.mark.gpu(needs=1)
@pytest.mark.requires("ray.dashboard", "queue.ray_jobs")
@pytest.mark.creates("1 task with a GPU")
def test_a_gpu_task_is_given_a_gpu(queue: Queue) -> None:
    """A task that asks for one GPU is shown exactly one, on a node whose driver has cards."""
    task = queue.submit(purpose="gpu", gpu=1)
    queue.wait(task)

    assert not task.failure, f"a GPU task did not run: {task.failure}"
    shown = task.gpus
    shown.confirm_card("queue", simulated=queue.simulated_gpus)
    assert len(shown.devices) == 1, f"a task that asked for 1 GPU was shown {len(shown.devices)}: {shown}"


@pytest.mark.creates("1 malformed task, which should be refused")
def test_a_malformed_task_is_refused(queue: Queue) -> None:
    """A task with no entrypoint and a word for its CPUs is refused, and the queue goes on answering."""
    refused, answer = queue.refuses({"cpu": "several"})

    assert refused, f"the queue accepted a task with no entrypoint and cpu 'several': {answer}"


@pytest.mark.requires("queue.order")
@pytest.mark.creates("3 tasks of the size in queue.order, one running at a time")
def test_the_urgent_task_goes_first(queue: Queue) -> None:
    """Of two tasks that wait for the same place, the more urgent one starts first although it was added later."""
    from seatrial.clients.queue.findings import require_competition

    order, usual = queue.settings.order, queue.settings.priority
    assert order
    size = order.model_dump(include={"cpu", "memory"})
    low, high = (usual, usual + 1) if order.first == "highest" else (usual + 1, usual)
    holder = queue.submit(seconds=queue.settings.task_time, purpose="holder", priority=low, watch_list=True, **size)
    queue.wait_until_started(holder)

    earlier = queue.submit(purpose="earlier", priority=low, **size)
    urgent = queue.submit(purpose="urgent", priority=high, **size)
    queue.refresh(holder, urgent, earlier)
    both_waited = not holder.ended
    queue.wait(holder, urgent, earlier)

    require_competition(holder, urgent, earlier, both_waited=both_waited)
    lead = urgent.span[0] - earlier.span[0]
    assert lead < 0, f"priorities are not followed: the less urgent task, added first, started {lead:.1f}s sooner"
