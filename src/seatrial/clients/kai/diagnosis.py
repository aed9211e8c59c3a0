"""Where on its way through KAI a pod has stuck."""

from typing import TYPE_CHECKING, NamedTuple

from seatrial.clients.kubernetes.resources import Json, condition, dig

if TYPE_CHECKING:
    from seatrial.clients.kai.install import Settings


class Stall(NamedTuple):
    """The component that did not act, and what shows it."""

    component: str
    sign: str

    def __str__(self) -> str:
        return f"KAI's {self.component} is not working: {self.sign}"


def find_stall(pod: Json, group: Json, request: Json | None, *, refused: bool) -> Stall | None:
    """None if the pod is bound, or if the scheduler has looked at it and said no."""
    if dig(pod, "spec", "nodeName"):
        return None
    if request:
        node, bound = dig(request, "spec", "selectedNode"), condition(pod, "PodBound")
        error = bound.get("message") or dig(request, "status", "reason")
        outcome = f"binding failed: {error}" if error else "its BindRequest was never carried out"
        return Stall("binder", f"the scheduler chose {node} for the pod, and {outcome}")
    if not group:
        return Stall("pod-grouper", "the pod was never given a PodGroup")
    if not refused:
        return Stall("scheduler", "the pod has its PodGroup, and was neither placed nor refused")
    return None


def log_hint(stall: Stall, settings: "Settings") -> str:
    deployment = settings.scheduler if stall.component == "scheduler" else stall.component
    return f"Look at `kubectl -n {settings.namespace} logs deployment/{deployment}`."
