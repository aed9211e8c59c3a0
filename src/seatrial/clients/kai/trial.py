"""KAI as one check sees it: queues and pods to make, and waits that name who is at fault."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from seatrial import evidence, scenarios, waiting
from seatrial.allocator import Reservation
from seatrial.clients.kai import diagnosis
from seatrial.clients.kai.admission import Admission
from seatrial.clients.kai.objects import NO_ROOM, POD_GROUPS
from seatrial.clients.kai.queues import Queue, Queues
from seatrial.clients.kai.room import BUSY_HINT, Room
from seatrial.clients.kai.sharing import Sharing
from seatrial.clients.kai.workloads import NEVER, Gang, KaiPod
from seatrial.clients.kubernetes.api import Refused
from seatrial.clients.kubernetes.mirror import Mirror
from seatrial.clients.kubernetes.nodes import HOSTNAME, POD_GROUP
from seatrial.clients.kubernetes.resources import Json, Resource, dig
from seatrial.errors import Blocked, Failed, Trouble
from seatrial.ledger import Thing
from seatrial.text import duration

if TYPE_CHECKING:
    from seatrial.clients.kai.system import KaiSystem

T = TypeVar("T")

_DELAY = "kai.scheduler/preemption-delay"
_SHORT_PATIENCE = 10.0  # for an event that follows its deletion, and for a canary while a component is known to be down


class Kai:
    """Everything made through it is removed when the check ends."""

    def __init__(self, system: "KaiSystem", reserved: Callable[[], Reservation]) -> None:
        self.system, self.section, self.run = system, system.section, system.run
        self.cluster, self.api, self.timeouts = system.cluster, system.cluster.api, system.run.timeouts
        self.install = system.install
        self.settings = self.install.settings
        self.room = Room(self, reserved)
        self.queues = Queues(self)
        self.sharing = Sharing(self)
        self.admission = Admission(self)
        self._pods: list[KaiPod] = []
        self._mirrors: dict[tuple[Resource, str, str, str], Mirror] = {}
        self._patience = self.timeouts.react
        self._insists = False
        evidence.on_failure(self._attach_objects)

    def queue(self, **amounts: float) -> Queue:
        """A private leaf queue, such as `queue(gpu_limit=1)`. Without a quota or a `weight` it cannot reclaim."""
        self._require_working()
        return self.queues.single(amounts)

    def sibling_queues(self, *leaves: dict[str, float], **root: float) -> list[Queue]:
        """Leaves under one private root."""
        self._require_working()
        return self.queues.family(root, list(leaves))

    def site_queue(self, name: str) -> Queue:
        """One of the site's own queues, which may have a quota and other people's pods."""
        self._require_working()
        self.room.require_leave_to("submit to a queue of the site")
        return Queue(self, name)

    def pod(
        self,
        queue: Queue,
        name: str,
        *,
        gpus: int = 1,
        priority: str = "train",
        annotations: dict[str, str] | None = None,
        may_evict: bool = False,
        expendable: bool = False,
    ) -> KaiPod:
        """Submit a pod, once there is room for it. Unless it `may_evict`, it gets a preemption delay."""
        self.room.wait_until_there()
        manifest = self.manifest(queue.name, name, gpus=gpus, priority=priority, annotations=annotations)
        harmless = self.settings.preemption_delay and not may_evict
        if harmless:
            manifest["metadata"]["annotations"][_DELAY] = NEVER
        if hostnames := self.room.hostnames_for(harmless=harmless):
            terms = [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": hostnames}]}]
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
            manifest["spec"]["affinity"] = {"nodeAffinity": required}
        self.system.prepare()
        pod = KaiPod(self, name, manifest, expendable=expendable)
        with evidence.step(f"Submit {pod} ({priority}) to {queue}") as step:
            step.detail = pod.name
            self._pods.append(self.cluster.submit(pod))
        return pod

    def running_pod(
        self, queue: Queue, name: str, *, gpus: int = 1, priority: str = "train", expendable: bool = False
    ) -> KaiPod:
        pod = self.pod(queue, name, gpus=gpus, priority=priority, expendable=expendable)
        pod.wait_until_running()
        return pod

    def gang(
        self,
        queue: Queue,
        *,
        members: int,
        minimum: int | None = None,
        name: str = "member",
        priority: str = "train",
        may_evict: bool = False,
    ) -> Gang:
        """A PodGroup of which `minimum` (by default all) must start together, and `members` pods of one GPU each."""
        manifest = self.group_manifest(queue.name, minimum or members, priority)
        if self.settings.preemption_delay and not may_evict:
            manifest["spec"]["preemptionDelay"] = NEVER
        group = manifest["metadata"]["name"]
        self.run.ledger.record(Thing("kai", POD_GROUPS.kind, group, self.cluster.namespace))
        try:
            self.api.create(POD_GROUPS, manifest, self.cluster.namespace)
        except Refused as refusal:
            raise Failed(f"a PodGroup was not admitted: {refusal.message}") from None

        def add(lane: str) -> KaiPod:
            return self.pod(queue, lane, priority=priority, annotations={POD_GROUP: group}, may_evict=may_evict)

        gang = Gang(self, group, name, add)
        for _ in range(members):
            gang.add_member()
        return gang

    def insist(self) -> None:
        """Submit even if KAI is known to be broken, so as to show where a pod sticks."""
        self._insists = True
        if self.system.known_outage():
            self._patience = min(self._patience, _SHORT_PATIENCE)

    def wait_until_bound(self, pods: Sequence[KaiPod], *, count: int, otherwise: str = "") -> list[KaiPod]:
        """Those of `pods` that have a node, once at least `count` do."""

        def bound() -> list[KaiPod]:
            placed = [pod for pod in pods if pod.node]
            return placed if len(placed) >= count else []

        return self.await_scheduler(f"{count} of {len(pods)} pods to be bound", pods, bound, cause=otherwise)

    def await_scheduler(self, what: str, pods: Sequence[KaiPod], look: Callable[[], T], *, cause: str = "") -> T:
        """Wait until `look` finds something. Time that other people's work takes up blocks the check, not fails it."""
        began, asked, crowded = time.monotonic(), False, False

        def lacks_room() -> bool:
            return any(refusal.reason == NO_ROOM for pod in pods for refusal in pod.refusals())

        def attempt() -> T:
            nonlocal asked, crowded
            found = self._while_undisturbed(look)
            overdue = time.monotonic() - began >= self._patience
            if not (found or crowded) and (overdue or not asked) and lacks_room():
                asked, crowded = True, self.room.is_contested()
            if overdue and not (found or crowded):
                raise self._blame(what, pods, cause)
            return found

        def seen(_: T) -> str:
            return "; ".join(pod.describe() for pod in pods)

        return waiting.wait(
            what,
            attempt,
            within=max(self._patience, self.timeouts.gpu),
            seen=seen,
            explain=lambda last: Blocked(
                f"others took the room while we waited for {what}: {seen(last)}", hint=BUSY_HINT
            ),
            pause=self.cluster.changes.pause,
        )

    def guarded(self, value: T) -> T:
        """`value`, unless a pod of the check cannot start or has been taken away."""
        self.cluster.require_fresh()
        for pod in self._pods:
            if pod.dismissed or pod.eviction:
                continue
            if pod.state.leaving:
                self._account_for(pod)
            elif trouble := pod.state.trouble(str(pod)):
                raise trouble
            elif pod.state.exit_code:
                pod.refresh()  # a deletion may be what ended it
                if not pod.state.leaving:
                    raise Failed(f"{pod} exited with {pod.state.exit_code} on {pod.node}: {pod.log()[-500:].strip()}")
        return value

    def group(self, name: str) -> Json:
        return self.system.groups.find(name) or {}

    def manifest(
        self, queue: str, name: str, *, gpus: int, priority: str = "train", annotations: dict[str, str] | None = None
    ) -> Json:
        manifest = self.cluster.manifest(name, self._script, gpus=gpus)
        manifest["metadata"]["labels"] |= self.settings.pod_labels | {self.settings.queue_label: queue}
        manifest["metadata"]["annotations"] |= annotations or {}
        manifest["spec"] |= {"schedulerName": self.settings.scheduler_name, "priorityClassName": priority}
        return manifest

    def group_manifest(self, queue: str, minimum: int, priority: str = "train") -> Json:
        metadata = self.cluster.metadata(self.run.name("gang"))
        return {"metadata": metadata, "spec": {"minMember": minimum, "queue": queue, "priorityClassName": priority}}

    def watch(self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "") -> Mirror:
        """A mirror that lasts until the check ends."""
        key = (resource, namespace, labels, fields)
        if key not in self._mirrors:
            self._mirrors[key] = Mirror(
                self.api, self.cluster.changes, resource, namespace, labels=labels, fields=fields
            )
        return self._mirrors[key]

    def close(self) -> None:
        while self._mirrors:
            self._mirrors.popitem()[1].close()

    @cached_property
    def _script(self) -> str:
        preamble = f"list_gpus() {{\n{self.cluster.section.list_gpus}\n}}\nlifetime={int(self.timeouts.lifetime)}\n"
        return preamble + scenarios.read("kai/hold.sh")

    def _require_working(self) -> None:
        if not self._insists and (outage := self.system.known_outage()):
            raise Blocked(f"KAI cannot schedule: {outage}")

    def _while_undisturbed(self, look: Callable[[], T]) -> T:
        """What `look` saw counts only if none of our pods was taken away before it."""
        try:
            return look()
        finally:
            self.guarded(None)

    def _account_for(self, pod: KaiPod) -> None:
        """Find out who removed a pod that we did not."""
        eviction = waiting.wait(
            f"word of why {pod} went",
            lambda: self.system.audit.evictions_of(pod.group),
            within=min(self.timeouts.react, _SHORT_PATIENCE),
            seen=lambda evictions: evictions[-1].message if evictions else "no Evict event",
            explain=lambda _: Blocked(f"{pod} was deleted by someone else: KAI recorded no eviction"),
            pause=self.cluster.changes.pause,
        )[-1]
        evidence.moment(pod.lane, f"evicted ({eviction.action})", "bad")
        evictor = next((other for other in self._pods if other.group == eviction.evictor), None)
        if evictor is None:
            reason = f"{pod} was evicted for someone else's work ({eviction.action}): {eviction.message}"
            raise Blocked(reason, hint="Our pods run over quota, so a busy cluster may take their GPUs back.")
        if not pod.expendable:
            priority = dig(pod.state.raw, "spec", "priorityClassName")
            raise Failed(f"KAI evicted {pod} ({priority}) for {evictor}, by {eviction.action}, and should not have")
        pod.eviction = eviction

    def _blame(self, what: str, pods: Sequence[KaiPod], cause: str) -> Trouble:
        waited = f"waited {duration(self._patience)} for {what}"
        for pod in pods:
            pod.refresh()
        for pod in pods:
            refused = bool(pod.refusals())
            if stall := diagnosis.find_stall(pod.state.raw, self.group(pod.group), pod.bind_request(), refused=refused):
                outage = self.install.outage()
                reason = f"{stall}" + (f" ({outage})" if outage else "")
                if not any(other.node or other.refusals() for other in pods) and not self.sharing.in_use:
                    self.system.note_outage(reason)
                return Failed(f"{reason}; {waited}", hint=diagnosis.log_hint(stall, self.settings))
        seen = "; ".join(pod.describe() for pod in pods)
        return waiting.TimedOut((f"{cause}; " if cause else "") + f"{waited}; last seen: {seen}")

    def _attach_objects(self) -> None:
        for pod in self._pods:
            evidence.attach(f"{pod}", pod.state.raw)
            evidence.attach(f"PodGroup of {pod}", self.group(pod.group))
            evidence.attach(f"events of {pod}", "\n".join(pod.events()))
