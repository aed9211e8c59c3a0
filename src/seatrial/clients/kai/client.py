"""KAI as one check sees it: queues and pods to make, and waits that name who is at fault."""

import copy
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

from seatrial import evidence, scenarios, text, waiting
from seatrial.allocator import Reservation
from seatrial.clients.kai import diagnosis, templates
from seatrial.clients.kai.admission import Admission
from seatrial.clients.kai.capacity import BUSY_HINT, Capacity
from seatrial.clients.kai.context import Shared
from seatrial.clients.kai.objects import NO_ROOM, POD_GROUPS
from seatrial.clients.kai.owners import Owners
from seatrial.clients.kai.queues import Queue, Queues
from seatrial.clients.kai.sharing import Sharing
from seatrial.clients.kai.workloads import Gang, KaiPod
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.manifests import drop_gpu_runtime
from seatrial.clients.kubernetes.mirror import Listener, Mirror
from seatrial.clients.kubernetes.nodes import POD_GROUP
from seatrial.clients.kubernetes.pods import StartTimedOut
from seatrial.clients.kubernetes.resources import Json, Resource, dig
from seatrial.errors import Blocked, Busy, DidNotStart, Failed, NotAllowed, Trouble
from seatrial.ledger import Thing

T = TypeVar("T")

_SHORT_PATIENCE = 10.0  # for an event that follows its deletion, and for a canary while a component is known to be down


class Kai:
    """KAI Scheduler, for one check. The `kai` fixture gives it.

    Its queues and pods evict no one else, and are removed when the check ends. The check's `gpu` marker must reserve
    the GPUs that its pods hold at one time.

    Example:
        @pytest.mark.gpu(needs=1)
        def test_a_second_pod_waits(kai):
            queue = kai.queue(gpu_limit=1)
            kai.running_pod(queue, "first")
            kai.pod(queue, "second").wait_until_refused("OverLimit", by=queue)

    Attributes:
        cluster: the `Kubernetes` under it.
        settings: how KAI is installed, such as `settings.scheduler_name`.
        capacity: the GPUs reserved for the check. `capacity.pin()` keeps its pods on their nodes.
        sharing: pods that share a GPU.
        owners: Jobs, JobSets and other workloads whose pods a controller makes.

    Raises:
        Busy: from any method, if other people's work took the reserved GPUs or evicted one of our pods.
        Blocked: from any method, if KAI is known to be down or RBAC forbids a request.
        NotApplicable: from any method, if it could evict someone here and the profile is not `disruptive`.
    """

    def __init__(self, system: Shared, reserved: Callable[[], Reservation], patience: float | None = None) -> None:
        self.system, self.section, self.run = system, system.section, system.run
        self.cluster, self.api, self.timeouts = system.cluster, system.cluster.api, system.run.timeouts
        self.install = system.install
        self.settings = self.install.settings
        self.capacity = Capacity(self, reserved, patience)
        self.room = self.capacity  # its name in the first release
        self.queues = Queues(self)
        self.sharing = Sharing(self)
        self.admission = Admission(self)
        self.owners = Owners(self)
        self.created: list[Thing] = []
        self._pods: list[KaiPod] = []
        self._mirrors: dict[tuple[Resource, str, str, str], Mirror] = {}
        self._patience, self._patience_with_others = self.timeouts.react, patience
        self._insists = False
        evidence.on_failure(self._attach_objects)

    def queue(self, **amounts: float) -> Queue:
        """A private leaf queue. Without a quota or a `weight` it cannot reclaim.

        Example:
            queue = kai.queue(gpu_limit=2)

        Args:
            amounts: `gpu_limit`, `gpu_quota`, the same for `cpu` and `memory`, and `weight`.

        Raises:
            NotAllowed: a policy of the site refused the queue.
            Failed: KAI did not admit the queue, or its quota is more than the check has reserved.
            NotApplicable: it needs more than a GPU limit, and the profile names queues that an admin made.
        """
        self._require_working()
        return self.queues.single(amounts)

    def queue_for(self, gpus: int) -> Queue:
        """A leaf queue that cannot reclaim, and admits at least so many GPUs. It may be one that an admin made."""
        self._require_working()
        return self.queues.with_room_for(gpus)

    def sibling_queues(self, *leaves: dict[str, float], **root: float) -> list[Queue]:
        """Leaves under one private root, each with amounts as for `queue`.

        Example:
            left, right = kai.sibling_queues({}, {}, gpu_limit=1)
        """
        self._require_working()
        return self.queues.family(root, list(leaves))

    def site_queue(self, name: str) -> Queue:
        """One of the site's own queues, which may have a quota and other people's pods."""
        self._require_working()
        self.capacity.require_safe_to("submit to a queue of the site")
        self.queues.require_in_pool([name], "kai.canary_queues")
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
        """Submit a pod that holds its GPUs until it is deleted, once there is room for it. Do not wait for KAI.

        Example:
            pod = kai.pod(kai.queue(gpu_limit=1), "trainer")
            pod.wait_until_running()

        Args:
            name: a short word, for the pod's name and for messages.
            priority: a priority class. Where the site lacks KAI's own, one of `kai.priority_classes` takes its place.
            may_evict: leave out the preemption delay, so that it can evict another pod of the check.
            expendable: the check expects another of its pods to evict this one.

        Raises:
            NotAllowed: a quota or a policy of the site refused the pod.
            DidNotStart: KAI did not admit the pod, or admission is broken.
        """
        self.capacity.wait_until_free()
        manifest = self.manifest(queue.name, name, gpus=gpus, priority=priority, annotations=annotations)
        self._make_safe(manifest, may_evict=may_evict)
        return self._submit(KaiPod(self, name, manifest, expendable=expendable), queue, priority)

    def pod_template(self, queue: Queue, template: Json, *, priority: str = "train", may_evict: bool = False) -> Json:
        """A copy of any pod template, under the rules that keep `pod` from evicting anyone. Create its owner at once.

        It waits until the reserved GPUs are free. The copy has KAI's scheduler name, the queue, the priority, the
        preemption delay, the run's labels, the profile's node selector and tolerations, and is kept on the reserved
        nodes where `pod` would be.

        Example:
            template = kai.pod_template(kai.queue(gpu_limit=1), kai.cluster.manifest("train", "nvidia-smi", gpus=1))
            job = kai.create({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}})

        Args:
            template: `metadata` and `spec`, as in a Job or a pod. KAI prefers a queue or priority label on the owner:
                give none.
            priority: as for `pod`.
            may_evict: as for `pod`.

        Raises:
            ValueError: the template has no containers, or has a `nodeName`, with which KAI would never see its pods.
            NotApplicable: it chooses its nodes or needs several GPUs, and here that could evict someone.
        """
        if not dig(template, "spec", "containers") or dig(template, "spec", "nodeName"):
            raise ValueError("a pod template for KAI needs spec.containers, and must not have spec.nodeName")
        self.capacity.wait_until_free()
        template = copy.deepcopy({part: template.get(part) for part in ("metadata", "spec")})
        templates.send_to(self, template, queue.name, priority)
        self._make_safe(template, may_evict=may_evict)
        return template

    def create(self, manifest: Json, *, strict: bool = True) -> Json:
        """As `Kubernetes.create`, but the object is removed before the check's queues are.

        Pass each of its pod templates through `pod_template` first. Leave its name out: the audit of evictions knows
        our workloads by their names.
        """
        return self.cluster.create(manifest, system=self.system.name, strict=strict)

    def running_pod(
        self, queue: Queue, name: str, *, gpus: int = 1, priority: str = "train", expendable: bool = False
    ) -> KaiPod:
        """As `pod`, and wait until it runs.

        Raises:
            Failed: it did not come to run. The message names the component of KAI, or the node, at which it stuck.
        """
        pod = self.pod(queue, name, gpus=gpus, priority=priority, expendable=expendable)
        pod.wait_until_running()
        return pod

    def pinned_pod(self, queue: Queue, name: str, manifest: Json, hostname: str) -> KaiPod:
        """Submit `manifest`, which runs a script to its end, for one node. The caller has seen room there."""
        templates.send_to(self, manifest, queue.name, "train")
        self._make_safe(manifest, may_evict=False, hostname=hostname)
        return self._submit(KaiPod(self, name, manifest, expendable=False, may_exit=True), queue, "train")

    def pod_group(
        self,
        queue: Queue,
        minimum: int,
        *,
        priority: str = "train",
        may_evict: bool = False,
        topology: Json | None = None,
    ) -> str:
        """Create a PodGroup, and return its name. A pod joins it by the annotation `pod-group-name`.

        `topology` is its `topologyConstraint`. Without a preemption delay, KAI may evict others to meet it.
        """
        manifest = self.group_manifest(queue.name, minimum, priority)
        if topology:
            self.capacity.require_safe_to("keep a gang to one domain")
            manifest["spec"]["topologyConstraint"] = topology
        if self.settings.preemption_delay and not may_evict:
            manifest["spec"]["preemptionDelay"] = templates.NEVER
        try:
            self.create_own(POD_GROUPS, manifest, self.cluster.namespace)
        except Refused as refusal:
            raise self.cluster.not_admitted("a PodGroup", refusal) from None
        return str(manifest["metadata"]["name"])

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
        """Submit a PodGroup and its pods, of one GPU each. Do not wait for KAI.

        Example:
            kai.gang(kai.queue(gpu_limit=2), members=2).wait_until_running()

        Args:
            members: how many pods.
            minimum: how many must start together; by default all.

        Raises:
            NotAllowed: a quota or a policy of the site refused the group or a pod.
            DidNotStart: KAI did not admit one of them, or admission is broken.
        """
        group = self.pod_group(queue, minimum or members, priority=priority, may_evict=may_evict)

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
        limit = self._patience_with_others

        def lacks_room() -> bool:
            return any(refusal.reason == NO_ROOM for pod in pods for refusal in pod.refusals())

        def attempt() -> T:
            nonlocal asked, crowded
            found = self._while_undisturbed(look)
            overdue = time.monotonic() - began >= self._patience
            if not (found or crowded) and (overdue or not asked) and lacks_room():
                asked, crowded = True, self.capacity.is_contested()
            if overdue and not (found or crowded):
                raise self._blame(what, pods, cause)
            if crowded and not found and limit is not None and time.monotonic() - began >= limit:
                raise busy(found)
            return found

        def seen(_: T) -> str:
            return "; ".join(pod.describe() for pod in pods)

        def busy(last: T) -> Busy:
            return Busy(f"others took the room while we waited for {what}: {seen(last)}", hint=BUSY_HINT)

        return waiting.wait(
            what,
            attempt,
            within=max(self._patience, limit or self.timeouts.gpu),
            seen=seen,
            explain=busy,
            pause=self.cluster.changes.pause,
        )

    def guarded(self, value: T) -> T:
        """`value`, unless a pod of the check cannot start or has been taken away."""
        self.cluster.require_fresh()
        for pod in sorted(self._pods, key=lambda pod: pod.state.leaving):  # a Job ends its pods when one has failed
            if pod.dismissed or pod.eviction:
                continue
            if (state := pod.state).leaving:
                self._account_for(pod)
                continue
            pod.require_no_trouble(state)
            if state.exit_code and not pod.may_exit:
                pod.refresh()  # a deletion may be what ended it
                if not pod.state.leaving:
                    words = text.last(pod.log(), 500).strip()
                    raise Failed(f"{pod} exited with {pod.state.exit_code} on {pod.node}: {words}")
        return value

    def group(self, name: str) -> Json:
        """A PodGroup of the run's namespace as it is now, or an empty mapping."""
        return self.system.groups.find(name) or {}

    def manifest(
        self, queue: str, name: str, *, gpus: int, priority: str = "train", annotations: dict[str, str] | None = None
    ) -> Json:
        manifest = self.cluster.manifest(name, self._script, gpus=gpus)
        manifest["metadata"]["annotations"] |= annotations or {}
        templates.send_to(self, manifest, queue, priority)
        if not templates.wants_gpus(self, manifest):
            drop_gpu_runtime(manifest["spec"])
        return manifest

    def group_manifest(self, queue: str, minimum: int, priority: str = "train") -> Json:
        metadata = self.cluster.metadata(self.run.name("gang"))
        metadata["labels"] |= self.settings.pool_labels
        priority = self.install.priority_class(priority, self.section.priority_classes)
        return {"metadata": metadata, "spec": {"minMember": minimum, "queue": queue, "priorityClassName": priority}}

    def watch(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        listener: Listener | None = None,
    ) -> Mirror:
        """A mirror that lasts until the check ends."""
        key = (resource, namespace, labels, fields)
        if key not in self._mirrors:
            self._mirrors[key] = Mirror(
                self.api, self.cluster.changes, resource, namespace, labels=labels, fields=fields, listener=listener
            )
        return self._mirrors[key]

    def create_own(self, resource: Resource, manifest: Json, namespace: str = "") -> None:
        """Record and create a queue, a PodGroup or a lock, whose name is from `Run.name`."""
        thing = self.run.ledger.record(Thing(self.system.name, resource.kind, manifest["metadata"]["name"], namespace))
        self.created.append(thing)
        try:
            self.api.post(resource, manifest, namespace)
        except (Forbidden, Refused) as refusal:
            if isinstance(refusal, Forbidden) or refusal.status < 500:
                self.run.ledger.strike([thing])
                self.created.remove(thing)
            raise

    def follow(self, pod: KaiPod) -> None:
        """Guard a pod that a controller made as those that we submit are guarded."""
        self._pods.append(pod)

    def close(self) -> None:
        self.owners.close()
        while self._mirrors:
            self._mirrors.popitem()[1].close()

    @cached_property
    def _script(self) -> str:
        preamble = f"list_gpus() {{\n{self.cluster.section.list_gpus}\n}}\nlifetime={int(self.timeouts.lifetime)}\n"
        return preamble + scenarios.read("kai/hold.sh")

    def _make_safe(self, template: Json, *, may_evict: bool, hostname: str = "") -> None:
        """The rules for every pod that KAI is to schedule."""
        if risk := "pin a pod to a node" if hostname else templates.risk_of(self, template):
            self.capacity.require_safe_to(risk)
        harmless = self.settings.preemption_delay and not may_evict
        if harmless:
            templates.delay_preemption(template)
        if hostnames := [hostname] if hostname else self.capacity.hostnames_for(harmless=harmless):
            templates.keep_on(template, hostnames)
        elif not self.run.profile.wake_nodes and self.capacity.nodes and templates.wants_gpus(self, template):
            templates.keep_on(template, self.capacity.running_hostnames())  # or an autoscaler adds a node for it
        elif ignored := self.cluster.scope.ignored_hostnames:
            templates.keep_off(template, ignored)
        self.system.prepare()

    def _submit(self, pod: KaiPod, queue: Queue, priority: str) -> KaiPod:
        with evidence.step(f"Submit {pod} ({priority}) to {queue}") as step:
            step.detail = pod.name
            self._pods.append(self.cluster.submit(pod))
        return pod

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
            explain=lambda _: Busy(f"{pod} was deleted by someone else: KAI recorded no eviction", node=pod.node),
            pause=self.cluster.changes.pause,
        )[-1]
        evidence.moment(pod.lane, f"evicted ({eviction.action})", "bad")
        evictor = next((other for other in self._pods if other.group == eviction.evictor), None)
        if evictor is None:
            reason = f"{pod} was evicted for someone else's work ({eviction.action}): {eviction.message}"
            hint = "Our pods run over quota, so a busy cluster may take their GPUs back."
            raise Busy(reason, hint=hint, node=pod.node)
        if not pod.expendable:
            priority = dig(pod.state.raw, "spec", "priorityClassName")
            raise Failed(f"KAI evicted {pod} ({priority}) for {evictor}, by {eviction.action}, and should not have")
        pod.eviction = eviction

    def _blame(self, what: str, pods: Sequence[KaiPod], cause: str) -> Trouble:
        waited = f"waited {text.duration(self._patience)} for {what}"
        for pod in pods:
            pod.refresh()
        for pod in pods:
            if gates := [gate["name"] for gate in dig(pod.state.raw, "spec", "schedulingGates", default=[])]:
                hint = "Set kubernetes.namespace to one whose pods the site does not gate."
                return NotAllowed(f"the site holds {pod} back with the gate {text.listing(gates)}; {waited}", hint=hint)
            refused = bool(pod.refusals())
            if stall := diagnosis.find_stall(pod.state.raw, self.group(pod.group), pod.bind_request(), refused=refused):
                outage = self.install.outage()
                if not outage:
                    self.admission.require_no_policy_behind(stall)
                reason = f"{stall}" + (f" ({outage})" if outage else "")
                untouched = not any(other.node or other.refusals() for other in pods)
                if untouched and pod.is_bare and not self.sharing.in_use:
                    self.system.note_outage(reason)
                return DidNotStart(f"{reason}; {waited}", hint=diagnosis.log_hint(stall, self.settings))
        seen = "; ".join(pod.describe() for pod in pods)
        return StartTimedOut((f"{cause}; " if cause else "") + f"{waited}; last seen: {seen}")

    def _attach_objects(self) -> None:
        for pod in self._pods:
            evidence.attach(f"{pod}", pod.state.raw)
            evidence.attach(f"PodGroup of {pod}", self.group(pod.group))
            evidence.attach(f"events of {pod}", "\n".join(pod.events()))
