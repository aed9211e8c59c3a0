"""Acceptance checks for GPU clusters.

The names in `__all__` are the API for a site's own checks and for plugins. Each is imported when it is first used.
"""

from importlib import import_module

from seatrial import _moved

__version__ = "0.1.0"

# By heading of docs/api.md: each name, and the module that defines it. `make docs` writes __init__.pyi from this.
_API = {
    "Clients": {
        "Kai": "seatrial.clients.kai.client",
        "Kubernetes": "seatrial.clients.kubernetes.system",
        "Lsf": "seatrial.clients.lsf.client",
        "Queue": "seatrial.clients.queue.scheduler",
        "Ray": "seatrial.clients.ray.cluster",
        "Slurm": "seatrial.clients.slurm.client",
        "JobSpec": "seatrial.clients.batch.model",
    },
    "Work on any scheduler": {
        "Fleet": "seatrial.fleet.fleet",
        "for_each_scheduler": "seatrial.suites.shared",
        "Launcher": "seatrial.launcher",
        "Workload": "seatrial.workload",
        "RankResult": "seatrial.workload",
    },
    "Evidence and waiting": {
        "evidence": "seatrial",
        "waiting": "seatrial",
        "Sample": "seatrial.records",
        "Fault": "seatrial.records",
        "NodeResult": "seatrial.records",
        "GpuResult": "seatrial.records",
    },
    "Errors": {
        "Trouble": "seatrial.errors",
        "Failed": "seatrial.errors",
        "NodesFailed": "seatrial.errors",
        "DidNotStart": "seatrial.errors",
        "DidNotFinish": "seatrial.errors",
        "Unreachable": "seatrial.errors",
        "Transient": "seatrial.errors",
        "Blocked": "seatrial.errors",
        "Busy": "seatrial.errors",
        "NotAllowed": "seatrial.errors",
        "CannotRun": "seatrial.errors",
        "NotApplicable": "seatrial.errors",
    },
    "The run": {
        "Run": "seatrial.run",
        "Profile": "seatrial.profile.model",
        "Ledger": "seatrial.ledger",
        "Thing": "seatrial.ledger",
        "Systems": "seatrial.systems",
    },
    "Adding a system": {
        "SystemEntry": "seatrial.registry",
        "shared_checks": "seatrial.suites.shared",
        "System": "seatrial.systems",
        "SystemInfo": "seatrial.records",
        "Finding": "seatrial.systems",
        "refuse_others": "seatrial.cleanup",
        "SystemSection": "seatrial.profile.fields",
        "Duration": "seatrial.profile.fields",
        "LocalPath": "seatrial.profile.fields",
        "Secret": "seatrial.profile.fields",
        "Node": "seatrial.launcher",
        "Request": "seatrial.launcher",
        "Launch": "seatrial.launcher",
        "Output": "seatrial.launcher",
    },
}
_HOMES = {name: module for names in _API.values() for name, module in names.items()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return import_module(f"{__name__}.{name}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_moved.install()
