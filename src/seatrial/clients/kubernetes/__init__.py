"""Kubernetes as raw JSON over HTTP: no generated models, and a deadline on everything."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seatrial.clients.kubernetes.system import Kubernetes

__all__ = ["Kubernetes"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # only on use, so that collecting checks loads no client
        return getattr(import_module(f"{__name__}.system"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
