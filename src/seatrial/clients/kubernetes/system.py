"""A Kubernetes cluster as a whole: its GPU nodes, the run's namespace, and pods that bypass every scheduler."""

import json
import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock

from seatrial import evidence, naming
from seatrial.clients.kubernetes import discovery, leftovers, permissions, refusals, removal
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.fitting import STAND_IN, Fitting
from seatrial.clients.kubernetes.launcher import KubernetesLauncher, pod_on
from seatrial.clients.kubernetes.manifests import NO_SCALE_UP, namespace_manifest, pod_manifest
from seatrial.clients.kubernetes.mirror import Changes, Mirror
from seatrial.clients.kubernetes.nodes import UNFINISHED, Census, GpuNode, describe, find_node, pods_on, take_census
from seatrial.clients.kubernetes.ownership import RecordingApi
from seatrial.clients.kubernetes.permissions import Permission
from seatrial.clients.kubernetes.pods import NoRoom, Outcome, Pod, PodState, through_kubelet
from seatrial.clients.kubernetes.quotas import Quotas
from seatrial.clients.kubernetes.resources import CONFIG_MAPS, CRDS, EVENTS, NAMESPACES, NODES, PODS, Json, Resource
from seatrial.clients.kubernetes.scope import Scope, good_until
from seatrial.errors import Blocked, Trouble, Unreachable
from seatrial.files import write_atomically
from seatrial.launcher import Node, Request
from seatrial.ledger import Thing
from seatrial.profile.kubernetes import PYTHON_IMAGE
from seatrial.records import Fault, NodeResult, SystemInfo
from seatrial.run import Run
from seatrial.systems import Finding, System

if TYPE_CHECKING:
    from seatrial.clients.kubernetes.claiming import Claims

P = TypeVar("P", bound=Pod)

RBAC_REMEDY = "Have an admin apply deploy/rbac.yaml or deploy/rbac-one-namespace.yaml, and set kubernetes.namespace."
_AS_STORED = ("resourceVersion", "uid", "creationTimestamp")  # in a file from `kubectl get`, and the server's to set
_WATCHER_LABEL = "seatrial.io/watcher"  # lets each process of a run watch its own pods and no others
_KAI_GROUP = "scheduling.run.ai"
_KAI_KINDS = ("PodGroup", "Queue")


class Kubernetes(System):
    """A Kubernetes cluster. The `kubernetes` fixture gives it. What is made through it is removed when the check ends.

    Example:
        def test_scratch_is_writable(kubernetes):
            outcome = kubernetes.run_on(kubernetes.gpu_nodes()[0].name, "touch /tmp/probe")
            assert outcome.exit_code == 0, outcome.log

    Attributes:
        api: plain requests to the API server, such as `api.get(path)`.
        section: the profile's `kubernetes` section.

    Raises:
        NotAllowed: from any method, if RBAC forbids a request.
        Unreachable: from any method, if the API server does not answer or does not accept our credentials.
    """

    name = "kubernetes"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        assert run.profile.kubernetes
        self.section = run.profile.kubernetes
        self.timeouts = run.timeouts
        self.api = RecordingApi(run, self.section)
        self.scope = Scope(run, self.api)
        self.fitting = Fitting(self)
        self.quotas = Quotas(run, self.api)
        self.changes = Changes()
        self._watcher = secrets.token_hex(6)
        self._pods: dict[str, Pod] = {}
        self._mirror: Mirror | None = None
        self._namespace = self.section.namespace or ""
        self._lock = threading.Lock()

    def preflight(self) -> SystemInfo:
        try:
            self.api.get("/api")  # anyone may read /version, so only this proves the credentials
            version = self.api.get("/version").get("gitVersion", "")
        except (Forbidden, Refused) as refusal:
            status = refusal.status if isinstance(refusal, Refused) else 403
            said = refusal.message if isinstance(refusal, Refused) else refusal.reason
            raise Unreachable(
                f"{self.api.credentials.server} answers {self.api.credentials.whose} with {status}: {said}",
                hint="Check the server and the user of that context.",
            ) from None
        context = self.section.context or "in-cluster"
        return SystemInfo(str(version), facts={"server": self.api.credentials.server, "context": context})

    @property
    def namespace(self) -> str:
        """Where the run's pods go. Unless the profile gives one, the first use makes it."""
        if self.fitting.in_stand_in:
            return STAND_IN
        self._namespace = self._namespace or self.run.once("kubernetes-namespace", self._make_namespace)
        return self._namespace

    def metadata(self, name: str) -> Json:
        """For any object of the run."""
        return {"name": name, "labels": self.section.labels | self.run.labels}

    def gpu_nodes(self) -> list[GpuNode]:
        """The GPU nodes in the run's scope, whatever their state, as one process of the run listed them."""
        return list(self.scope.gpu_nodes.values())

    def nodes_in_scope(self) -> list[Node]:
        return [describe(node) for node in self.gpu_nodes()]

    def node_states(self) -> list[NodeResult]:
        """A row for each GPU node from that list alone. One that is open and offers no GPU has failed."""

        def row(node: GpuNode) -> NodeResult:
            if node.offered or node.obstacle or (node.other_route and not node.by_claim):
                return describe(node).as_listed()
            fault = Fault(node.name, "count", node.unusable)
            return NodeResult(node.name, "failed", node.unusable, faults=[fault], cause="faulty")

        return [row(node) for node in self.gpu_nodes()]

    def gpu_node(self, name: str) -> GpuNode | None:
        """One GPU node as it is now."""
        node = find_node(self.api, name)
        return self.scope.read(node) if node else None

    def census(self, *, fresh: bool = False) -> Census:
        """The whole cluster. Workers share one count, for a time that grows with what it cost to take."""
        path = self.run.folder.path / "kubernetes-census.json"
        with FileLock(path.with_suffix(".lock"), timeout=self.timeouts.check, poll_interval=0.01):
            stored: Json = json.loads(path.read_bytes()) if path.exists() and not fresh else {"until": 0}
            if time.time() < stored["until"]:
                return Census(**stored["census"])
            nodes = self.scope.gpu_nodes_now() if fresh or path.exists() else self.scope.gpu_nodes_lately()
            began = time.time()
            census = self._count(nodes, self.api.items(PODS, fields=UNFINISHED))
            until = max(time.time() + 2, good_until(began, len(nodes)))
            write_atomically(path, json.dumps({"until": until, "census": asdict(census)}))
            return census

    def census_of(self, node: str) -> Census:
        """One node, now."""
        known = None if self.scope.leaves_out(node) and node != self.scope.partner else self.gpu_node(node)
        return self._count([known] if known else [], pods_on(self.api, node))

    def free_gpus(self) -> Mapping[str, int]:
        census = self.census()
        return census.free | census.claimable

    def claims(self) -> "Claims":
        """For checks of DRA. It raises `NotApplicable` where the run does not use that."""
        from seatrial.clients.kubernetes.claiming import Claims

        return Claims(self)

    def create(self, manifest: Json, *, shared: bool = False, system: str = "kubernetes", strict: bool = True) -> Json:
        """Create an object of any kind, and return it as stored. It is removed with its dependants after the check.

        Example:
            secret = kubernetes.create({"apiVersion": "v1", "kind": "Secret", "stringData": {"colour": "blue"}})
            name = secret["metadata"]["name"]

        Args:
            manifest: it is not changed. Without a name it gets one that is unique; without a namespace, the run's.
            shared: keep the object until the run ends.
            system: the system whose clean-up removes it.
            strict: fail on a field that the API server does not know. Otherwise it drops the field in silence.

        Raises:
            ValueError: the manifest is not a dict, or lacks `apiVersion` or `kind`.
            Blocked: the cluster has no such kind, or an object of that name is there already. It is left alone.
            NotAllowed: a quota or a policy of the site refused the object.
            Failed: the object is malformed, or admission is broken.
        """
        if not isinstance(manifest, Mapping):
            raise ValueError(f"a manifest is one object as a dict, not a {type(manifest).__name__}")
        version, word = manifest.get("apiVersion"), manifest.get("kind")
        if not (isinstance(version, str) and isinstance(word, str) and version and word):
            raise ValueError("a manifest needs apiVersion and kind, such as batch/v1 and Job")
        kind = next((kind for kind in discovery.in_version(self.api, version) if kind.resource.kind == word), None)
        if kind is None:
            raise Blocked(f"the API server has no kind {word} in {version}", hint="See `kubectl api-resources`.")
        metadata = {key: value for key, value in (manifest.get("metadata") or {}).items() if key not in _AS_STORED}
        name = metadata.get("name") or self.run.name(metadata.pop("generateName", word), shared=shared)
        namespace = (metadata.get("namespace") or self.namespace) if kind.namespaced else ""
        body = {**manifest, "metadata": {**metadata, "name": name, "namespace": namespace}}
        with evidence.step(f"Create {word} {name}"):
            try:
                stored, is_new = self.api.create_recorded(
                    kind.resource, body, namespace, shared=shared, system=system, strict=strict
                )
            except Refused as refusal:
                if refusal.status != 403 and "denied" not in refusal.message:
                    raise
                raise self.not_admitted(f"{word} {name}", refusal) from None
        if not is_new:
            raise Blocked(f"{word} {name} exists already", hint="Leave the name out, and it gets one that is unique.")
        if kind.resource == CRDS:
            discovery.wait_until_served(self.api, stored)
        return stored

    def manifest(self, purpose: str, script: str, *, gpus: int = 0, image: str | None = None) -> Json:
        """A pod that runs a shell script, for `submit`. It has the limits and the user that the site demands."""
        metadata = self.metadata(self.run.name(purpose))
        metadata["namespace"] = self.namespace
        metadata["labels"][_WATCHER_LABEL] = self._watcher
        section, runtime_class = self.fitting.section, self.fitting.fit.runtime_class
        pod = pod_manifest(section, metadata, script, gpus=gpus, lifetime=self.timeouts.lifetime, image=image)
        if not self.run.profile.wake_nodes:
            pod["metadata"]["annotations"] |= NO_SCALE_UP
        if not gpus and self.fitting.fit.adds_gpus:
            pod["spec"]["containers"][0]["resources"].setdefault("limits", {})[section.gpu_resource] = "0"
        if gpus and runtime_class:
            pod["spec"].setdefault("runtimeClassName", runtime_class)
        return pod

    def dry_runs(self) -> AbstractContextManager[None]:
        """In this block `namespace` and `manifest` create nothing: `default` stands in for the run's own namespace."""
        return self.fitting.dry_runs()

    def foresee(self, what: str, resource: Resource, manifest: Json, *, namespaced: bool = True) -> Finding | None:
        """For `doctor`, within `dry_runs`: the problem that the site has with an object, or None if it admits it."""
        if not (refusal := self.fitting.objection(resource, manifest, self.namespace if namespaced else "")):
            return None
        trouble = self.not_admitted(f"in a dry run, {what}", refusal)
        return Finding("problem", trouble.reason, trouble.hint or "Look at the API server's admission webhooks.")

    def submit(self, pod: P) -> P:
        """Record the pod, create it, and follow it."""
        if pod.node:
            self.scope.require(pod.node)
        with self._lock:
            if self._mirror is None:
                selector = f"{_WATCHER_LABEL}={self._watcher}"
                self._mirror = Mirror(self.api, self.changes, PODS, pod.namespace, labels=selector, listener=self._tell)
        self.run.ledger.record(pod.thing)
        self._pods[pod.name] = pod
        self.quotas.hold(pod.name, in_turn=self.fitting.takes_turns)
        try:
            self.quotas.post(pod)
        except (Refused, Forbidden, NoRoom) as refusal:
            if not isinstance(refusal, Refused) or refusal.status < 500:
                del self._pods[pod.name]
                self.quotas.release(pod.name)
                self.run.ledger.strike([pod.thing])
                pod.after_removal()
            if not isinstance(refusal, Refused):
                raise
            evidence.attach(f"manifest of {pod}", pod.state.raw)
            raise self.not_admitted(str(pod), refusal, pod.node) from None
        return pod

    def not_admitted(self, what: str, refusal: Refused, node: str = "") -> Trouble:
        """The error to raise: `NotAllowed` for a quota or a policy, and `DidNotStart` if admission is broken."""
        return refusals.not_admitted(what, refusal.message, self.section, status=refusal.status, node=node)

    def start_on(
        self, node: str, script: str, *, gpus: int = 0, image: str | None = None, purpose: str = "probe"
    ) -> Pod:
        """Put a pod straight onto `node`, and do not wait. No scheduler sees it pending, so it can evict no one.

        Example:
            pod = kubernetes.start_on("gpu-1", "sleep 600", gpus=1)
            pod.wait_until_running()

        The arguments are those of `run_on`.

        Raises:
            NotAllowed: a quota or a policy refused the pod, or the run leaves that node out.
            DidNotStart: admission is broken.
        """
        return pod_on(self, node, self.manifest(purpose, script, gpus=gpus, image=image), purpose)

    def run_on(
        self,
        node: str,
        script: str,
        *,
        gpus: int = 0,
        image: str | None = None,
        purpose: str = "probe",
        within: float | None = None,
    ) -> Outcome:
        """Run a script on `node` to its end, and remove its pod. An exit code other than 0 raises nothing.

        Example:
            outcome = kubernetes.run_on("gpu-1", "nvidia-smi -L", gpus=1)

        Args:
            node: the node's name.
            script: POSIX shell text.
            gpus: how many the pod gets. Reserve them with the `gpu` marker, or run a `Workload`, which does so itself.
            image: by default the profile's.
            purpose: a short word, for the pod's name and for messages.
            within: seconds for the script, once it has started. By default `timeouts.start`.

        Raises:
            Busy: other people's pods left no room on the node. This run's own pods are waited for.
            NotAllowed: as for `start_on`. It is a `CannotRun` if the image cannot be pulled or has no `sh`.
            DidNotStart: admission is broken, or the node could not start the pod.
            DidNotFinish: the script ran for longer than `within`, or the node ended it.
        """
        image = image or self.section.image
        request = Request(script, 1, (node,), gpus, within or self.timeouts.start, purpose=purpose, image=image)
        launch = self.launcher().start(request)
        with launch.removed_on_trouble():
            (outcome,) = launch.outcomes()
        launch.remove()
        return outcome

    def launcher(self) -> KubernetesLauncher:
        """Runs a `Workload` in pods that go straight onto their nodes, past every scheduler."""
        return KubernetesLauncher(self)

    def pods(self, namespace: str, labels: str = "") -> list[PodState]:
        """Anyone's pods, by label selector."""
        return [PodState(pod) for pod in self.api.items(PODS, namespace, labels=labels)]

    def exec(
        self,
        namespace: str,
        pod: str,
        argv: Sequence[str],
        *,
        container: str | None = None,
        within: float | None = None,
        stdin: bytes = b"",
    ) -> Outcome:
        """Run a command in a running pod, anyone's. It needs `get` and `create` on `pods/exec`.

        Example:
            outcome = kubernetes.exec(pod.namespace, pod.name, ["cat", "/etc/os-release"])

        Args:
            container: by default the pod's only one.
            within: seconds; by default `timeouts.call`.

        Raises:
            Failed: the command could not be run, or did not end in time.
        """
        from seatrial.clients.kubernetes.execution import execute

        with through_kubelet(self.api, f"exec in pod {namespace}/{pod}"):
            return execute(self.api, namespace, pod, argv, container, within or self.timeouts.call, stdin)

    def require_fresh(self) -> None:
        """Raise if what we know of our pods can no longer be trusted."""
        if self._mirror:
            self._mirror.require_fresh()

    def remove(self, things: Sequence[Thing], *, after_pods: Sequence[Resource] = ()) -> None:
        """Remove `things`, of any kind, with their dependants, and see them gone.

        Owners go first, or they would replace their pods. `after_pods` are further kinds of seatrial's own.
        """
        own_kinds = [PODS, *after_pods, CONFIG_MAPS, NAMESPACES]
        words = {resource.kind for resource in own_kinds}

        def is_own(thing: Thing) -> bool:
            has_place = bool(thing.where) != (thing.kind == NAMESPACES.kind)
            return thing.kind in words and has_place and naming.is_ours(thing.name)

        own = list(filter(is_own, things))
        others = removal.AnyKind(self.api, self.run)
        companions = {pod.companion for thing in own if (pod := self._pods.get(thing.name))}
        others.delete(thing for thing in things if not is_own(thing) and thing not in companions)
        self.remove_all(PODS, own)
        others.wait()
        for resource in own_kinds[1:]:
            self.remove_all(resource, own)
        others.require_all_gone()

    def remove_all(self, resource: Resource, things: Sequence[Thing]) -> None:
        """Delete those of `things` that are of this kind, and see them gone. Their names must be from `Run.name`."""
        things = [thing for thing in things if thing.kind == resource.kind]
        followed = {thing.name: self._pods[thing.name] for thing in things if thing.name in self._pods}
        for pod in followed.values():
            pod.dismissed = True
        try:
            removal.remove(self, resource, things, followed)
            for pod in followed.values():
                pod.after_removal()
        finally:
            for name in followed:
                self.quotas.release(name)
        for name in followed:
            self._pods.pop(name, None)

    def leftovers(self) -> list[Thing]:
        """Objects of every kind, but for those that the `kai` system finds."""
        here = self.section.namespace or ""
        required = [PODS] if here else [PODS, NAMESPACES]

        def skip(resource: Resource) -> bool:
            is_kais = resource == CONFIG_MAPS or (resource.group == _KAI_GROUP and resource.kind in _KAI_KINDS)
            return resource in required or (is_kais and self.run.profile.kai is not None)

        found = [thing for resource in required for thing in self.leftovers_of(self.name, resource, here)]
        if any(thing.kind == NAMESPACES.kind for thing in found):
            emptied = removal.emptied_namespaces(self.api)
            found = [thing for thing in found if thing.name not in emptied]
        return found + leftovers.of_every_kind(self.api, self.name, here, skip=skip)

    def leftovers_of(self, system: str, resource: Resource, namespace: str) -> list[Thing]:
        """Objects of any run, known by their labels and name."""
        return leftovers.of_kind(self.api, system, resource, namespace)

    def examine(self) -> Iterator[Finding]:
        from seatrial.clients.kubernetes import examining

        yield from permissions.examine(self.api, self.permissions(), RBAC_REMEDY)
        with suppress(Forbidden):  # the findings above name it
            yield from examining.dra(self)
            yield from examining.gpu_nodes(self)
            yield from examining.admission(self)

    def permissions(self) -> list[Permission]:
        here = self.section.namespace or ""
        needed = [
            Permission("list", NODES, "to find GPU nodes"),
            Permission("list", PODS, "to see which GPUs are free"),
            Permission("create get list watch delete", PODS, "to run pods", here),
            Permission("get", PODS, "to read what our pods print", here, "log"),
            Permission("list", EVENTS, "to say why a pod does not start", here, optional=True),
            Permission("create list delete", CONFIG_MAPS, "for a workload on several nodes", here, optional=True),
        ]
        if self.section.dra or (self.section.dra is None and self.scope.dra.offers):
            needed += self.scope.dra.permissions()
        return needed + ([] if here else [Permission("create list delete", NAMESPACES, "for the run's own namespace")])

    def survey(self) -> dict[str, Any]:
        from seatrial.clients.kubernetes import surveying

        return surveying.survey(self)

    def images(self) -> list[str]:
        return [self.section.image, *[PYTHON_IMAGE] * self.fitting.uses_python]

    def close(self) -> None:
        if self._mirror:
            self._mirror.close()
        self.api.close()
        super().close()

    def _count(self, nodes: list[GpuNode], pods: Iterator[Json]) -> Census:
        unclaimed = self.scope.dra.free([node.name for node in nodes if node.by_claim and not node.obstacle])
        return take_census(nodes, pods, self.section, self.run.id, unclaimed)

    def _make_namespace(self) -> str:
        thing = self.run.ledger.record(Thing(self.name, NAMESPACES.kind, self.run.name("", shared=True)), shared=True)
        try:
            self.api.post(NAMESPACES, namespace_manifest(self.section, self.metadata(thing.name)))
        except (Forbidden, Refused) as refusal:
            if isinstance(refusal, Forbidden) or refusal.status < 500:
                self.run.ledger.strike([thing])
            raise refusals.no_namespace(refusal, self.section) from None
        return thing.name

    def _tell(self, raw: Json, gone: bool) -> None:
        if pod := self._pods.get(raw["metadata"]["name"]):
            pod.observe(raw, gone)


def connect(run: Run) -> Kubernetes:
    return Kubernetes(run)
