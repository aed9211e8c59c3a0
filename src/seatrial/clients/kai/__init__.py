"""KAI Scheduler, driven through the Kubernetes API in a way that evicts no one else."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seatrial.clients.kai.client import Kai

__all__ = ["Kai"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # only on use, so that collecting checks loads no client
        return getattr(import_module(f"{__name__}.client"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
