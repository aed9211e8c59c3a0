"""What the fleet checks need from a scheduler."""

from collections.abc import Callable, Sequence
from typing import Protocol

from seatrial.allocator import Pool
from seatrial.launcher import Node

__all__ = ["Node", "Reader", "Route"]

Reader = Callable[[str, str, float], str]
"""Runs a script on a node, outside the scheduler, within so many seconds, and returns its output."""


class Route(Pool, Protocol):
    """A way to run a shell script on a chosen node without evicting anyone. It is used from many threads."""

    @property
    def name(self) -> str: ...

    def nodes(self) -> list[Node]:
        """Every node with GPUs, usable or not."""

    def run(self, node: str, gpus: int, script: str, within: float) -> str:
        """The script's output. Whether it returns or raises, the GPUs are free again.

        Raises:
            Blocked: the node had no room after all, or we may not use it.
            Failed: the work could not start there, or ran for longer than `within` seconds.
        """

    def run_together(self, node: str, gpus: Sequence[int], script: str, ready: Callable[[str], bool]) -> list[str]:
        """Start the script once for each count of GPUs. Their outputs, when all are `ready` and all still run."""
