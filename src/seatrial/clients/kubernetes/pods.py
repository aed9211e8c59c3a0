"""A handle on one of our pods, and ways to wait for it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

from seatrial import evidence, waiting
from seatrial.clients.kubernetes.api import Api
from seatrial.clients.kubernetes.mirror import Changes
from seatrial.clients.kubernetes.pod_state import NoRoom as NoRoom
from seatrial.clients.kubernetes.pod_state import PodState as PodState
from seatrial.clients.kubernetes.resources import EVENTS, PODS, Json
from seatrial.errors import (
    Blocked,
    Busy,
    CannotRun,
    DidNotFinish,
    DidNotStart,
    Failed,
    Trouble,
    Unreachable,
)
from seatrial.ledger import Thing
from seatrial.run import Run
from seatrial.text import duration, last, listing

LOG_LIMIT = 4_000_000  # bytes; `nvidia-smi -q -x` for a large node is about a tenth of this

_NO_RUNTIME = re.compile(r"no runtime for .* is configured|failed to find runtime handler")


class StartTimedOut(waiting.TimedOut, DidNotStart):
    """A pod had not started by its deadline."""


class ScriptTimedOut(waiting.TimedOut, DidNotFinish):
    """A pod's script had not ended by its deadline."""


class PodHost(Protocol):
    """What a pod needs from `Kubernetes`."""

    run: Run
    changes: Changes

    @property
    def api(self) -> Api: ...

    def require_fresh(self) -> None: ...

    def remove(self, things: Sequence[Thing]) -> None: ...


@dataclass(frozen=True)
class Outcome:
    """How a script ended. A pod's `log` holds both streams; after an exec, standard error is in `errors`."""

    exit_code: int
    log: str
    errors: str = ""


class Pod:
    """A pod of ours. Its `state` follows the cluster through the process's one watch."""

    def __init__(self, cluster: PodHost, thing: Thing, lane: str, manifest: Json) -> None:
        self._cluster = cluster
        self.thing = thing
        self.name, self.namespace, self.lane = thing.name, thing.where, lane
        self.state = PodState(manifest)
        self.dismissed = False
        """We have asked for it to go."""
        self.forced = False
        """Its kubelet did not end it in time, and it was deleted by force."""
        self.companion: Thing | None = None
        """What was made for it alone, and `after_removal` removes."""
        self.start_hint = ""
        """Where to look if it does not start in time, if that is more than its kubelet and runtime."""

    def __str__(self) -> str:
        return f"pod {self.lane}"

    @property
    def node(self) -> str:
        return self.state.node

    def before_submitting(self) -> None:
        """Raise if it must not be created now. It is called before each try."""

    def after_removal(self) -> None:
        """Remove its `companion`. It is called once the pod is gone, or has been refused."""

    def observe(self, raw: Json, gone: bool) -> None:
        self.state = PodState(raw, gone)
        evidence.moment(self.lane, *self.state.summary())

    def refresh(self) -> None:
        """Ask the server itself. Before blaming anyone for a silence, this shows that the silence is real."""
        raw = self._cluster.api.find(PODS, self.name, self.namespace)
        self.observe(raw or self.state.raw, raw is None)

    def wait_until_running(self) -> None:
        _wait([self], "to run", lambda state: state.has_started, self._cluster.run.timeouts.start, StartTimedOut)
        if not self.state.running:
            words = last(self.log(), 500).strip()
            raise DidNotFinish(f"{self} exited with {self.state.exit_code} on {self.node}: {words}", node=self.node)

    def wait_until_finished(self, within: float | None = None) -> Outcome:
        """`within` is the time for the script itself, on top of the time that a pod may take to start."""
        wait_until_started([self])
        wait_until_ended([self], within or self._cluster.run.timeouts.start)
        return Outcome(self.state.exit_code or 0, self.log())

    def log(self) -> str:
        """What it has printed. If the API server answers and the node's kubelet does not, the node has failed."""
        api, path = self._cluster.api, PODS.path(self.namespace, self.name)
        query = {"container": "main", "limitBytes": str(LOG_LIMIT)}
        with suppress(Unreachable):
            return api.with_patience(api.timeouts.retry).text(f"{path}/log", query)
        api.get("/api")  # waits for an API server that is restarting
        with through_kubelet(api, f"the log of {self}", self.node):
            return api.with_patience(0).text(f"{path}/log", query)

    def delete(self) -> None:
        """Remove the pod now, and see it gone."""
        self._cluster.remove([self.thing])
        self._cluster.run.ledger.strike([self.thing])

    def events(self) -> list[str]:
        """Its events, oldest first; none if we may not read them."""
        try:
            events = list(self._cluster.api.items(EVENTS, self.namespace, fields=f"involvedObject.name={self.name}"))
        except Blocked:
            return []
        return [f"{event.get('reason')}: {event.get('message')}" for event in events]

    def require_no_trouble(self, state: PodState) -> None:
        """Raise `NoRoom`, `CannotRun`, `DidNotStart` or `DidNotFinish` if in that state its script will never end."""
        trouble = state.trouble(str(self))
        if isinstance(trouble, Failed):
            kind = DidNotFinish if state.has_run else DidNotStart
            raise kind(trouble.reason, hint=trouble.hint, node=trouble.node)
        if trouble:
            raise trouble

    def _look(self) -> PodState:
        self._cluster.require_fresh()
        state = self.state
        if state.leaving:
            raise Busy(f"{self} was deleted by someone else", node=self.node)
        self.require_no_trouble(state)
        return state


@contextmanager
def through_kubelet(api: Api, what: str, node: str = "") -> Iterator[None]:
    """For a request that the API server passes on to a kubelet. One silent kubelet is not the whole cluster's loss."""
    try:
        yield
    except Unreachable as error:
        api.get("/api")
        raise Failed(
            f"the kubelet of {node or 'its node'} does not serve {what}: {error.reason}",
            hint="Look at that kubelet, its certificate, and the network from the API server to its port.",
            node=node,
        ) from None


def wait_until_started(pods: Sequence[Pod], *, or_held: bool = False) -> None:
    """With `or_held`, a rank will do that has its own address, and lacks only that of rank 0."""

    def is_there(state: PodState) -> bool:
        return state.has_started or (or_held and state.held and bool(state.address))

    _wait(pods, "to start", is_there, pods[0]._cluster.run.timeouts.start, StartTimedOut)


def wait_until_ended(pods: Sequence[Pod], within: float) -> None:
    _wait(pods, "to finish", lambda state: state.exit_code is not None, within, ScriptTimedOut)


def _wait(pods: Sequence[Pod], to: str, until: Callable[[PodState], bool], within: float, late: type[Trouble]) -> None:
    """One deadline for all of `pods`. Trouble with any of them ends the wait."""

    def explain(states: list[PodState]) -> Trouble:
        pod = next(pod for pod, state in zip(pods, states, strict=True) if not until(state))
        pod.refresh()
        seen = "; ".join([pod.state.summary()[0], *pod.events()[-2:]])
        if _NO_RUNTIME.search(seen):
            hint = "Set kubernetes.runtime_class to one whose runtime the nodes have."
            return CannotRun(f"{pod} cannot start: {seen}", hint=hint, node=pod.node)
        where = pod.start_hint or f"Look at the kubelet and the container runtime of {pod.node}"
        more_time = "give the script more time (`within`, by default timeouts.start)"
        hint = f"{where}, or {more_time if late is ScriptTimedOut else 'raise timeouts.start'}."
        return late(f"waited {duration(within)} for {pod} {to}; last seen: {seen}", hint=hint, node=pod.node)

    waiting.wait(
        f"{listing(map(str, pods), 3)} {to}",
        lambda: [pod._look() for pod in pods],
        lambda states: all(map(until, states)),
        within=within,
        seen=lambda states: listing([state.summary()[0] for state in states], 3),
        explain=explain,
        pause=pods[0]._cluster.changes.pause,
    )
