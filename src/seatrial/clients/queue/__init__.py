"""The MLumina queue, through its three known routes, and through Ray where its tasks can be followed there."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seatrial.clients.queue.scheduler import Queue

__all__ = ["Queue"]


def __getattr__(name: str) -> object:
    """The client is loaded when it is first used, not when checks are collected."""
    if name != "Queue":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from seatrial.clients.queue.scheduler import Queue

    return Queue
