from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.queue.scheduler import Queue

pytestmark = pytest.mark.queue


@pytest.mark.creates("3 tasks")
def test_several_tasks_all_finish(queue: Queue) -> None:
    """Three tasks that are added in one go all run to their end, and leave the list."""
    tasks = queue.several(3)

    failures = [f"{task.lane}: {task.failure}" for task in tasks if task.failure]
    assert not failures, f"{len(failures)} of 3 tasks did not run well: {listing(failures, separator='; ')}"


@pytest.mark.creates("1 task")
def test_timeout_ends_an_overlong_task(queue: Queue) -> None:
    """A task that would run for minutes is ended at its short timeout, and not well before it."""
    task = queue.overlong()

    assert task.stay >= task.timeout / 2, (
        f"a task with a timeout of {task.timeout}s was over after {task.stay:.1f}s: {task.failure}"
    )
    assert not task.failed_by_itself, f"the task ended before its timeout could be tried: {task.failure}"


@pytest.mark.gpu(needs=1)
@pytest.mark.requires("ray.dashboard", "queue.ray_jobs")
@pytest.mark.creates("1 task with a GPU")
def test_a_gpu_task_is_given_a_gpu(queue: Queue) -> None:
    """A task that asks for one GPU is shown exactly one, on a node whose driver has cards."""
    task = queue.gpu_task()

    assert len(task.devices) == 1, f"a task that asked for 1 GPU was shown {len(task.devices)}: {task}"


@pytest.mark.creates("1 malformed task, which should be refused")
def test_a_malformed_task_is_refused(queue: Queue) -> None:
    """A task with no entrypoint and a word for its CPUs is refused, and the queue goes on answering."""
    refused, answer = queue.malformed()

    assert refused, f"the queue accepted a task with no entrypoint and cpu 'several': {answer}"


@pytest.mark.requires("queue.order")
@pytest.mark.creates("3 tasks of the size in queue.order, one running at a time")
def test_the_urgent_task_goes_first(queue: Queue) -> None:
    """Of two tasks that wait for the same place, the more urgent one starts first although it was added later."""
    urgent, earlier = queue.contest()

    lead = urgent.span[0] - earlier.span[0]
    assert lead < 0, f"priorities are not followed: the less urgent task, added first, started {lead:.1f}s sooner"
