"""Whether what was seen of tasks can prove anything. Where it cannot, the check is blocked and not failed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seatrial.errors import Blocked
from seatrial.text import duration

if TYPE_CHECKING:  # checks import this as they are collected, which must not load the client
    from seatrial.clients.queue.task import Task


def require_chance_to_be_listed(task: Task) -> None:
    """A task that ran well and was never in the list may have fitted between two readings of it."""
    if not (task.was_listed or task.failure) and task.longest_gap >= task.stay:
        raise Blocked(
            f"the task ran for {duration(task.stay)}, between two readings of the list",
            hint="Raise queue.task_time, or give a longer queue.entrypoint.",
        )


def require_competition(holder: Task, first: Task, second: Task, *, both_waited: bool) -> None:
    """Two tasks competed if both waited for `holder`'s place, and then ran one at a time."""
    if not both_waited:
        raise Blocked("the first task ended before the other two were added", hint="Raise queue.task_time.")
    if min(first.span[0], second.span[0]) <= holder.span[1] or first.span[0] == second.span[0]:
        raise Blocked(
            "the queue had room for two of the tasks at once, so they did not compete",
            hint="Set queue.order.cpu or queue.order.memory to a request of which only one fits.",
        )
