"""A Job, a JobSet or the like: the pods that its controller makes, and the groups that KAI puts them in."""

import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

from seatrial import evidence, waiting
from seatrial.clients.kai import availability
from seatrial.clients.kai.availability import Controller, Obstacle
from seatrial.clients.kai.kinds import Kind, minimum_of
from seatrial.clients.kai.objects import POD_GROUPS
from seatrial.clients.kai.queues import Queue
from seatrial.clients.kai.workloads import KaiPod, Members, PodContext
from seatrial.clients.kubernetes.api import Refused
from seatrial.clients.kubernetes.pods import PodState
from seatrial.clients.kubernetes.resources import EVENTS, PODS, Json, dig
from seatrial.errors import DidNotStart, Failed, NotAllowed, Trouble
from seatrial.ledger import Thing
from seatrial.text import duration, first, listing, plural

OWNER_LABEL = "seatrial.io/owner"

_REFUSED = re.compile(r"is forbidden|denied|is invalid|failed calling webhook")
_MAY_PASS = re.compile(r"exceeded quota|status unknown for quota|failed calling webhook|serviceaccount .* not found")
_USUALLY_WITHIN = 3.0  # seconds in which a working controller makes pods; after that, its Deployment is looked at


class OwnerContext(PodContext, Protocol):
    """What owners need from `Kai`."""

    def manifest(self, queue: str, name: str, *, gpus: int) -> Json: ...

    def pod_template(self, queue: Queue, template: Json) -> Json: ...

    def create(self, manifest: Json, *, strict: bool) -> Json: ...

    def follow(self, pod: KaiPod) -> None: ...


class Member(KaiPod):
    """A pod that a controller made for us. Unless it `runs`, nothing that happens after its binding counts."""

    is_bare = False

    def __init__(self, kai: PodContext, lane: str, raw: Json, *, runs: bool) -> None:
        super().__init__(kai, lane, raw, expendable=False, may_exit=not runs)
        self._runs = runs

    def observe(self, raw: Json, gone: bool) -> None:
        if not self._runs and PodState(raw).node:
            self.dismissed = True
        super().observe(raw, gone)


class Owner(Members):
    """A workload that `Owners.submit` created.

    Attributes:
        size: how many pods its controller should make.
        members: the pods that it has made so far.
        stored: the object, as the API server returned it.
    """

    def __init__(self, kai: OwnerContext, kind: Kind, manifest: Json, queue: Queue, *, runs: bool) -> None:
        super().__init__(kai)
        self.kind, self.stored, self.size = kind, manifest, kind.size(manifest)
        self.name: str = manifest["metadata"]["name"]
        self._follow, self._queue, self._runs = kai.follow, queue, runs
        self._cluster, self._namespace = kai.cluster, kai.cluster.namespace
        self._by_uid: dict[str, Member] = {}
        self._recorded: set[Thing] = set()
        self._leaving = False
        self._pods = kai.watch(PODS, self._namespace, labels=f"{OWNER_LABEL}={self.name}", listener=self._observe)

    def __str__(self) -> str:
        return f"the {self.kind}"

    @cached_property
    def controllers(self) -> list[Controller] | None:
        return availability.controllers_of(self._cluster.api, self.kind)

    def wait_for_room(self) -> None:
        """Call it before a queue's limit stops holding the pods back: one that fits no node makes KAI move others."""
        self._kai.capacity.wait_until_free()
        if self.kind.injects:
            self._kai.capacity.require_room_for(self.kind.injects, f"the init container of a {self.kind}")

    def wait_for_pods(self, count: int | None = None) -> None:
        """Wait until its controller has made so many pods; by default all.

        Raises:
            NotAllowed: admission refused one of them, or the workload is kept suspended.
            Failed: the controller is down or does nothing.
            NotApplicable: it is not installed, or does not serve our namespace or KAI; but see `Owners.require`.
        """
        wanted, within, began = count or self.size, self._kai.run.timeouts.react, time.monotonic()

        def look() -> int:
            self._pods.require_fresh()
            made = sum(not pod.state.leaving for pod in self.members)
            self._take_charge()
            if made < wanted and (trouble := self._known_trouble(time.monotonic() - began)):
                raise trouble
            return made

        waiting.wait(
            f"{self} to have {plural(wanted, 'pod')}",
            look,
            lambda made: made >= wanted,
            within=within,
            seen=lambda made: plural(made, "pod"),
            explain=lambda made: self._explain(f"{made} of {plural(wanted, 'pod')} in {duration(within)}"),
            pause=self._cluster.changes.pause,
        )

    def wait_for_groups(self, count: int | None = None) -> list[Json]:
        """The PodGroups of its pods, each once, when `wait_for_pods` is over and each pod has one."""
        self.wait_for_pods(count)

        def look() -> list[Json]:
            groups = [self._kai.group(name) for name in dict.fromkeys(pod.group for pod in self.members)]
            return groups if all(groups) else []

        try:
            groups = self._kai.await_scheduler(f"KAI to group the pods of {self}", self.members, look)
        except DidNotStart as stall:
            raise self._why_ungrouped(stall) from None
        for group in groups:
            if (queue := dig(group, "spec", "queue")) != self._queue.name:
                raise Failed(f"KAI's pod-grouper put {self} into queue {queue}, and its label names {self._queue}")
        return groups

    def wait_until_grouped_as_one_gang(self) -> None:
        """Its pods must have one PodGroup, whose minimum is all of them."""
        minimums = [minimum_of(group) for group in self.wait_for_groups()]
        got = f"{plural(len(minimums), 'PodGroup')} with a minimum of {listing(map(str, sorted(set(minimums))))}"
        if minimums == [self.size]:
            evidence.note(f"KAI gave {self} {got}.")
            return
        if self.kind.since and not availability.release(self._kai.system):
            raise self._error(availability.too_old(self.kind, "this KAI, whose release is unknown,"))
        raise Failed(
            f"KAI's pod-grouper did not make one gang of the {self.size} pods of {self}: they have {got}",
            hint=f"Look at `kubectl -n {self._kai.settings.namespace} logs deployment/pod-grouper`, and at whether "
            f"it may get {self.kind.resource}.",
        )

    def wait_until_bound(self) -> None:
        self.wait_for_pods()
        super().wait_until_bound()

    def delete(self) -> None:
        """Delete only the owner, as a user would, and see its pods and PodGroups go."""
        for pod in list(self.members):
            self._record(pod.thing)
        self._leaving = True
        for pod in self.members:
            pod.dismissed = True
        api, resource, names = self._cluster.api, self.kind.resource, {pod.group for pod in self.members}

        def left() -> list[str]:
            pods = [f"pod {pod['metadata']['name']}" for pod in self._pods.objects()]
            return pods + [f"PodGroup {name}" for name in sorted(names) if self._kai.group(name)]

        with evidence.step(f"Delete {self}"):
            api.delete(resource, self.name, self._namespace, uid=self.stored["metadata"]["uid"])
        try:
            waiting.wait(
                f"the pods and the PodGroup of the deleted {self.kind} to go",
                left,
                lambda left: not left,
                within=self._kai.run.timeouts.cleanup,
                seen=lambda left: f"still there: {listing(left, 3)}" if left else "gone",
                hint="Look at their ownerReferences and finalizers, and at kube-controller-manager.",
                pause=self._cluster.changes.pause,
            )
        except waiting.TimedOut:
            for name in filter(self._kai.group, names):
                self._record(Thing("kai", f"{POD_GROUPS.kind}.{POD_GROUPS.group}", name, self._namespace))
            raise
        self._kai.run.ledger.strike(list(self._recorded))

    def _observe(self, raw: Json, gone: bool) -> None:
        uid = raw["metadata"]["uid"]
        if uid not in self._by_uid:
            lane = f"{str(self.kind).lower()}-{len(self.members) + 1}"
            pod = self._by_uid[uid] = Member(self._kai, lane, raw, runs=self._runs)
            pod.dismissed = self._leaving
            self.members.append(pod)
            self._follow(pod)
        self._by_uid[uid].observe(raw, gone)

    def _take_charge(self) -> None:
        """Record its pods, so that they go even if the garbage collector does not act, and see that they are KAI's."""
        pods = list(self.members)
        for pod in pods:
            self._record(pod.thing)
        for pod in pods:
            if (scheduler := pod.state.raw["spec"].get("schedulerName")) != self._kai.settings.scheduler_name:
                reason = f"the pods of a {self.kind} are given to the scheduler {scheduler}, and not to KAI"
                raise self._error(Obstacle(reason, "Change the batch scheduler in its controller's settings"))

    def _record(self, thing: Thing) -> None:
        if thing not in self._recorded:
            self._recorded.add(self._kai.run.ledger.record(thing))

    def _known_trouble(self, waited: float) -> Trouble | None:
        """What no more waiting will change."""
        if availability.stays_suspended(self.kind, self.stored):
            return availability.suspended(self.kind)
        if refusal := self._warning(lambda event: is_refusal(event) and not _MAY_PASS.search(event["message"])):
            return self._not_admitted(refusal)
        if waited < _USUALLY_WITHIN or self.members:
            return None
        found = availability.verdict_on(self.controllers or [], self.kind, self._namespace)
        return self._error(found) if isinstance(found, Obstacle) else found

    def _explain(self, made: str) -> Trouble:
        if refusal := self._warning(is_refusal):
            return self._not_admitted(refusal)
        if dig(self._cluster.api.find(self.kind.resource, self.name, self._namespace), *self.kind.suspend):
            return availability.suspended(self.kind)
        if self.controllers == [] and not self.members:
            reason = f"{self.kind} has no controller: no Deployment has {self.kind.controller} in its name, and we saw"
            raise self._error(Obstacle(f"{reason} {made}", f"Install {self.kind.controller}"))
        said = self._warning(lambda event: event["involvedObject"].get("kind") != PODS.kind)
        hint = self.controllers[0].hint if self.controllers else f"Look at the log of {self.kind.controller}."
        hint += " If it serves only some namespaces, set kubernetes.namespace to one of them."
        return DidNotStart(
            f"the {self.kind} controller made {made}" + (f": {said}" if said else ""),
            hint=hint if self.kind.controller else "Look at kube-controller-manager.",
        )

    def _why_ungrouped(self, stall: DidNotStart) -> Trouble:
        said = self._warning(
            lambda event: event.get("reason") == "PodGrouperWarning" and "already exists" not in event["message"]
        )
        return DidNotStart(f"{stall.reason}; it said: {said}", hint=stall.hint) if said else stall

    def _warning(self, wanted: Callable[[Json], object]) -> str:
        """The latest such warning about the owner, or about anything that is named after it."""
        events = self._kai.watch(EVENTS, self._namespace, fields="type=Warning").objects()
        ours = [event for event in events if dig(event, "involvedObject", "name", default="").startswith(self.name)]
        return next((first(e["message"], 1000) for e in reversed(ours) if e.get("message") and wanted(e)), "")

    def _not_admitted(self, message: str) -> Trouble:
        what = f"what the {self.kind} controller made for us"
        trouble = self._cluster.not_admitted(what, Refused(403, message))
        if isinstance(trouble, NotAllowed) and self.kind.controller:
            trouble.hint += " No key changes what the controller adds: for that, set kubernetes.namespace to another."
        return trouble

    def _error(self, obstacle: Obstacle) -> Trouble:
        return obstacle.error(self._kai.system, self.kind)


def is_refusal(event: Json) -> bool:
    """Each controller has its own reason for it, such as FailedCreate, FailedToCreateWorkerPod or JobCreationFailed."""
    return "Creat" in event.get("reason", "") and bool(_REFUSED.search(event["message"]))
