"""Ray, through its Jobs REST API and through ray://."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seatrial.clients.ray.cluster import Ray

__all__ = ["Ray"]


def __getattr__(name: str) -> object:
    """The client is loaded when it is first used, not when checks are collected."""
    if name != "Ray":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from seatrial.clients.ray.cluster import Ray

    return Ray
