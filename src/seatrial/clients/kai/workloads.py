"""Pods and gangs under KAI, and the waits that tell what KAI did with them."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from seatrial import evidence, waiting
from seatrial.clients.kai.capacity import Capacity
from seatrial.clients.kai.context import Context
from seatrial.clients.kai.objects import (
    BIND_REQUESTS,
    NO_ROOM,
    POD_GROUPS,
    Eviction,
    Refusal,
    refusals_of_group,
    refusals_of_pod,
)
from seatrial.clients.kai.queues import Queue
from seatrial.clients.kai.templates import NEVER as NEVER
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.nodes import POD_GROUP
from seatrial.clients.kubernetes.pods import Pod, PodState
from seatrial.clients.kubernetes.resources import EVENTS, PODS, Json, condition, dig
from seatrial.errors import Blocked, Failed
from seatrial.ledger import Thing
from seatrial.text import first, last, plural
from seatrial.visibility import VisibleGpus

T = TypeVar("T")

_END_OF_REPORT = "end of report"
_COUNT_HOLDS = 1.0  # seconds


class PodContext(Context, Protocol):
    """What pods and gangs need from `Kai`."""

    capacity: Capacity

    def group(self, name: str) -> Json: ...

    def await_scheduler(self, what: str, pods: "Sequence[KaiPod]", look: Callable[[], T], *, cause: str = "") -> T: ...


@dataclass(frozen=True)
class Devices:
    """What a pod said about its GPUs."""

    uuids: list[str]
    portion: float | None
    """The share of a card that KAI told it it has."""
    output: str

    @classmethod
    def read(cls, log: str) -> "Devices":
        output, _, rest = log.rpartition("portion=")
        portion = re.match(r"\d*\.?\d+", rest)
        uuids = list(VisibleGpus.read(output, free_form=True).listed)
        return cls(uuids, float(portion[0]) if portion else None, first(" ".join(output.split()), 300) or "nothing")


class KaiPod(Pod):
    """A pod that KAI schedules. It holds its GPUs until it is deleted."""

    is_bare = True
    """It has no owner, so a component that fails it would fail any pod."""

    def __init__(self, kai: PodContext, lane: str, manifest: Json, *, expendable: bool, may_exit: bool = False) -> None:
        metadata = manifest["metadata"]
        super().__init__(kai.cluster, Thing("kai", PODS.kind, metadata["name"], metadata["namespace"]), lane, manifest)
        self._kai = kai
        self.expendable = expendable
        """The check expects another of its pods to evict this one."""
        self.may_exit = may_exit
        """It runs a script to its end, and the exit code is for the caller to judge."""
        self.eviction: Eviction | None = None
        self._submitted = time.monotonic()
        self._devices: Devices | None = None

    @property
    def group(self) -> str:
        return str(dig(self.state.raw, "metadata", "annotations", POD_GROUP, default=""))

    @property
    def age(self) -> float:
        """Seconds since it was submitted."""
        return round(time.monotonic() - self._submitted, 2)

    def before_submitting(self) -> None:
        """After a wait for the namespace's quota, the count of free room is too old to go by."""
        if self.age > _COUNT_HOLDS:
            self._kai.capacity.wait_until_free()

    def refusals(self) -> list[Refusal]:
        """What KAI holds against it now."""
        if self.node:
            return []
        return refusals_of_group(self._kai.group(self.group)) + refusals_of_pod(self.state.raw)

    def describe(self) -> str:
        refusals = self.refusals()
        return f"{self.lane} is {self.state.summary()[0]}" + (f" ({refusals[0]})" if refusals else "")

    def bind_request(self) -> Json | None:
        """The scheduler's decision, which comes before the binder sets the pod's node."""
        try:
            return self._kai.cluster.api.find(BIND_REQUESTS, self.name, self.namespace)
        except Forbidden:
            return None

    def placed_on(self) -> str:
        """The node that it is bound to, or is about to be."""
        if self.node:
            return self.node
        if chosen := str(dig(self.bind_request(), "spec", "selectedNode", default="")):
            evidence.moment(self.lane, f"placed on {chosen}", "running")
        return chosen

    def wait_until_bound(self) -> None:
        self._kai.await_scheduler(f"{self} to be bound", [self], lambda: self.node)

    def wait_until_running(self) -> None:
        self.wait_until_bound()
        super().wait_until_running()

    def wait_for_the_binders_word(self) -> None:
        """Only KAI's binder sets this condition: without it, something else placed the pod."""
        waiting.wait(
            f"KAI to bind {self}",
            lambda: condition(self._look().raw, "PodBound").get("status") == "True",
            within=self._kai.run.timeouts.react,
            explain=lambda _: Failed(f"{self} is on {self.node} without the PodBound condition: KAI did not bind it"),
            pause=self._kai.cluster.changes.pause,
        )

    def wait_until_refused(self, reason: str, *, of: str = "GPUs", by: Queue | None = None) -> Refusal:
        """Wait for KAI to turn it down for just this reason, resource and queue. Being bound fails at once."""
        return _wait_until_refused(self._kai, str(self), [self], _Expected(reason, of, by))

    def wait_until_evicted(self, *, by: "KaiPod", action: str) -> Eviction:
        """Wait for KAI to evict it, and for it to be gone."""

        def evicted() -> Eviction | None:
            if by.state.running and not self.state.leaving:
                raise Failed(f"{by} runs beside {self}, which was not evicted: KAI runs both under a limit of 1 GPU")
            return self.eviction

        off = action in self._kai.settings.disabled_actions
        why = "is switched off in its SchedulingShard" if off else "seems to be missing from its configuration"
        cause = f"KAI did not {action}: the {action} action {why}"
        eviction = self._kai.await_scheduler(f"KAI to evict {self} for {by}", [by, self], evicted, cause=cause)
        assert eviction
        waiting.wait(
            f"evicted {self} to be gone",
            lambda: self._kai.guarded(self.state),
            lambda state: state.gone,
            within=self._kai.run.timeouts.cleanup,
            seen=lambda state: state.summary()[0],
            pause=self._kai.cluster.changes.pause,
        )
        return eviction

    def devices(self) -> Devices:
        """What it reported on starting."""
        if self._devices:
            return self._devices

        def report() -> str:
            self._look()
            try:
                return self.log()
            except Refused as refusal:  # it may just have been evicted; the next look says so
                return refusal.message

        log = waiting.wait(
            f"{self} to list its GPUs",
            report,
            lambda log: _END_OF_REPORT in log,
            within=self._kai.run.timeouts.react,
            seen=lambda log: last(log.strip(), 300) or "an empty log",
            hint=f"`{self._kai.cluster.section.list_gpus}` may be hanging on {self.node}.",
        )
        evidence.attach(f"log of {self}", log)
        self._devices = Devices.read(log)
        return self._devices

    def portion(self) -> float | None:
        """The share of a card that it was given. KAI's NvFractions mode does not tell the pod, only the binder."""
        if any(entry["name"] == "GPU_PORTION" for entry in self.state.raw["spec"]["containers"][0].get("env") or []):
            return self.devices().portion
        if not (portion := dig(self.bind_request(), "spec", "receivedGPU", "portion")):
            raise Blocked(
                f"KAI gives {self} no GPU_PORTION, and its BindRequest is gone or may not be read",
                hint="Let the user get bindrequests, as deploy/rbac.yaml does.",
            )
        return float(portion)

    def _look(self) -> PodState:
        self._kai.guarded(None)
        return super()._look()


class Members:
    """Pods that should start together."""

    def __init__(self, kai: PodContext) -> None:
        self._kai = kai
        self.members: list[KaiPod] = []

    def __str__(self) -> str:
        return "the gang"

    def ever_bound(self) -> list[str]:
        """Each member that was given a node, even if the binder has yet to act."""
        return [f"{pod.lane} on {node}" for pod in self.members if (node := pod.placed_on())]

    def wait_until_refused(self, reason: str, *, of: str = "GPUs", by: Queue | None = None) -> Refusal:
        """As for a pod. `of` may also be any words of KAI's message."""
        return _wait_until_refused(self._kai, str(self), self.members, _Expected(reason, of, by))

    def wait_until_bound(self) -> None:
        self._kai.await_scheduler(f"{self} to be bound", self.members, lambda: all(pod.node for pod in self.members))

    def wait_until_running(self) -> None:
        self.wait_until_bound()
        for pod in self.members:
            Pod.wait_until_running(pod)


class Gang(Members):
    """A hand-made PodGroup and its pods."""

    def __init__(self, kai: PodContext, name: str, lane: str, add: Callable[[str], KaiPod]) -> None:
        super().__init__(kai)
        self._lane, self._add = lane, add
        self.name = name

    def add_member(self) -> KaiPod:
        self.members.append(self._add(f"{self._lane}-{len(self.members) + 1}"))
        return self.members[-1]

    def wait_until_seen_incomplete(self) -> str:
        """KAI gives such a group no condition, only an event. Returns its message."""
        selector = f"reason=NotReady,involvedObject.name={self.name}"
        events = self._kai.watch(EVENTS, self._kai.cluster.namespace, fields=selector)

        def noticed() -> str:
            _require_unbound(self.members, "while the gang was incomplete")
            return next((str(event.get("message")) for event in events.objects()), "")

        return self._kai.await_scheduler("KAI to note that the gang is incomplete", self.members, noticed)

    def disarm(self) -> None:
        """From now on it may evict no one. Do this before lifting the limit that has kept it harmless."""
        if self._kai.settings.preemption_delay:
            changes = {"spec": {"preemptionDelay": NEVER}}
            try:
                self._kai.cluster.api.patch(POD_GROUPS, self.name, changes, self._kai.cluster.namespace)
            except Refused as refusal:
                raise self._kai.cluster.not_admitted("the change to our PodGroup", refusal) from None


@dataclass(frozen=True)
class _Expected:
    reason: str
    of: str
    by: Queue | None

    def __str__(self) -> str:
        return f"{self.reason} ({self.of}" + (f", {self.by})" if self.by else ")")

    def matches(self, refusal: Refusal) -> bool:
        about = self.of in refusal.message if self.reason == NO_ROOM else refusal.resource == self.of
        return refusal.reason == self.reason and about and (self.by is None or refusal.queue == self.by.name)


def _wait_until_refused(kai: PodContext, who: str, pods: Sequence[KaiPod], expected: _Expected) -> Refusal:
    def refused() -> Refusal | None:
        if expected.reason == NO_ROOM and any(pod.node for pod in pods):
            kai.capacity.require_no_surplus()
        _require_unbound(pods, f"where KAI should have refused {who} as {expected}")
        return next((refusal for pod in pods for refusal in pod.refusals() if expected.matches(refusal)), None)

    refusal = kai.await_scheduler(f"KAI to refuse {who} as {expected}", pods, refused)
    assert refusal
    evidence.note(f"KAI refused {who}: {refusal}")
    return refusal


def _require_unbound(pods: Sequence[KaiPod], context: str) -> None:
    if any(pod.node for pod in pods):
        bound = [node for pod in pods if (node := pod.placed_on())]
        nodes = ", ".join(sorted(set(bound)))
        who = f"{len(bound)} of {plural(len(pods), 'member')}" if len(pods) > 1 else str(pods[0])
        raise Failed(f"{who} {'was' if len(bound) == 1 else 'were'} bound to {nodes} {context}")
