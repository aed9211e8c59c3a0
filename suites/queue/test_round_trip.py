from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence

if TYPE_CHECKING:
    from seatrial.clients.queue import Queue

pytestmark = [pytest.mark.queue, pytest.mark.smoke]


@pytest.mark.creates("1 task")
def test_a_task_is_listed_runs_and_leaves(queue: Queue) -> None:
    """A task that is added shows in the running list, runs to its end on the cluster, and leaves the list."""
    from seatrial.clients.queue.findings import require_chance_to_be_listed

    task = queue.submit(
        queue.settings.entrypoint, seconds=queue.settings.task_time, watch_list=True, despite_stall=True
    )
    queue.wait_until_started(task)
    evidence.measure("time for a queue task to start", round(task.age, 2), "s")
    queue.wait(task)

    require_chance_to_be_listed(task)
    assert not task.failure, f"the queue started the task, but {task.failure}"
    assert task.was_listed, f"the task ran on Ray for {task.stay:.1f}s, but never appeared in the list of running tasks"


def test_the_dashboard_answers(queue: Queue) -> None:
    """The queue serves a page at its root."""
    page = queue.dashboard()

    assert page.ok, f"the queue's dashboard answers {page}"
    assert page.text.strip(), "the queue's dashboard is an empty page"
