"""A Kubernetes cluster as a whole: its GPU nodes, the run's namespace, and pods that bypass every scheduler."""

import json
import secrets
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeVar

from filelock import FileLock

from seatrial import evidence, naming
from seatrial.clients.kubernetes import permissions, removal
from seatrial.clients.kubernetes.api import Api, Forbidden, Refused
from seatrial.clients.kubernetes.launcher import KubernetesLauncher, pod_on
from seatrial.clients.kubernetes.manifests import pod_manifest
from seatrial.clients.kubernetes.mirror import Changes, Mirror
from seatrial.clients.kubernetes.nodes import (
    UNFINISHED,
    Census,
    GpuNode,
    pods_on,
    read_node,
    selected_nodes,
    take_census,
)
from seatrial.clients.kubernetes.permissions import Permission
from seatrial.clients.kubernetes.pods import Outcome, Pod, PodState
from seatrial.clients.kubernetes.resources import CONFIG_MAPS, EVENTS, NAMESPACES, NODES, PODS, Json, Resource
from seatrial.errors import DidNotStart, NotAllowed, Unreachable
from seatrial.files import write_atomically
from seatrial.launcher import Request
from seatrial.ledger import Thing
from seatrial.records import SystemInfo
from seatrial.systems import Finding, System
from seatrial.text import listing, plural

if TYPE_CHECKING:
    from seatrial.run import Run

P = TypeVar("P", bound=Pod)

RBAC_REMEDY = "Have an admin apply deploy/rbac.yaml or deploy/rbac-one-namespace.yaml, and set kubernetes.namespace."
_WATCHER_LABEL = "seatrial.io/watcher"  # lets each process of a run watch its own pods and no others


class Kubernetes(System):
    name = "kubernetes"

    def __init__(self, run: "Run") -> None:
        super().__init__(run)
        assert run.profile.kubernetes
        self.section = run.profile.kubernetes
        self.timeouts = run.timeouts
        self.api = Api(run, self.section)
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
                f"{self.api.credentials.server} answers context {self.section.context} with {status}: {said}",
                hint="Check the server and the user of that context.",
            ) from None
        return SystemInfo(str(version), facts={"server": self.api.credentials.server, "context": self.section.context})

    @property
    def namespace(self) -> str:
        """Where the run's pods go. Unless the profile gives one, the first use makes it."""
        self._namespace = self._namespace or self.run.once("kubernetes-namespace", self._make_namespace)
        return self._namespace

    def metadata(self, name: str) -> Json:
        """For any object of the run."""
        return {"name": name, "labels": self.section.labels | self.run.labels}

    def gpu_nodes(self) -> list[GpuNode]:
        """The GPU nodes that the profile selects, as one process of the run listed them."""
        listed = self.run.once("kubernetes-nodes", lambda: [vars(node) for node in self._list_nodes()])
        return [GpuNode(**node) for node in listed]

    def gpu_node(self, name: str) -> GpuNode | None:
        """One GPU node as it is now."""
        node = self.api.find(NODES, name)
        return read_node(node, self.section) if node else None

    def census(self, *, fresh: bool = False) -> Census:
        """The whole cluster. Workers share one count, for a time that grows with what it cost to take."""
        path = self.run.folder.path / "kubernetes-census.json"
        with FileLock(path.with_suffix(".lock"), timeout=self.timeouts.check, poll_interval=0.01):
            stored: Json = json.loads(path.read_bytes()) if path.exists() and not fresh else {"until": 0}
            if time.time() < stored["until"]:
                return Census(**stored["census"])
            nodes = self._list_nodes()
            began = time.time()
            census = take_census(nodes, self.api.items(PODS, fields=UNFINISHED), self.section, self.run.id)
            until = time.time() + max(2.0, len(nodes) / 500 * (time.time() - began))
            write_atomically(path, json.dumps({"until": until, "census": asdict(census)}))
            return census

    def census_of(self, node: str) -> Census:
        """One node, now."""
        known = self.gpu_node(node)
        return take_census([known] if known else [], pods_on(self.api, node), self.section, self.run.id)

    def free_gpus(self) -> Mapping[str, int]:
        return self.census().free

    def manifest(self, purpose: str, script: str, *, gpus: int = 0, image: str | None = None) -> Json:
        """A pod that runs a shell script, for `submit`."""
        metadata = self.metadata(self.run.name(purpose))
        metadata["namespace"] = self.namespace
        metadata["labels"][_WATCHER_LABEL] = self._watcher
        return pod_manifest(self.section, metadata, script, gpus=gpus, lifetime=self.timeouts.lifetime, image=image)

    def submit(self, pod: P) -> P:
        """Record the pod, create it, and follow it."""
        with self._lock:
            if self._mirror is None:
                selector = f"{_WATCHER_LABEL}={self._watcher}"
                self._mirror = Mirror(self.api, self.changes, PODS, pod.namespace, labels=selector, listener=self._tell)
        self.run.ledger.record(pod.thing)
        self._pods[pod.name] = pod
        try:
            self.api.create(PODS, pod.state.raw, pod.namespace)
        except (Refused, Forbidden) as refusal:
            if isinstance(refusal, Forbidden) or refusal.status < 500:
                del self._pods[pod.name]
                self.run.ledger.strike([pod.thing])
            if isinstance(refusal, Forbidden):
                raise
            evidence.attach(f"manifest of {pod}", pod.state.raw)
            hint = _admission_hint(refusal)
            raise DidNotStart(f"{pod} was not admitted: {refusal.message}", hint=hint, node=pod.node) from None
        return pod

    def start_on(
        self, node: str, script: str, *, gpus: int = 0, image: str | None = None, purpose: str = "probe"
    ) -> Pod:
        """A pod put straight onto `node`. No scheduler sees it pending, so it can evict no one."""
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
        """Run a script on `node` to its end, and remove its pod. `within` limits the script, once it has started.

        A scheduler may put another pod of this run on the cards that were reserved here; those are waited for.
        """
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
    ) -> Outcome:
        """Run a command in a running pod."""
        from seatrial.clients.kubernetes.execution import execute

        return execute(self.api, namespace, pod, argv, container, within or self.timeouts.call)

    def require_fresh(self) -> None:
        """Raise if what we know of our pods can no longer be trusted."""
        if self._mirror:
            self._mirror.require_fresh()

    def remove(self, things: Sequence[Thing]) -> None:
        for resource in (PODS, CONFIG_MAPS, NAMESPACES):
            self.remove_all(resource, things)

    def remove_all(self, resource: Resource, things: Sequence[Thing]) -> None:
        """Delete those of `things` that are of this kind, and see them gone."""
        things = [thing for thing in things if thing.kind == resource.kind]
        followed = {thing.name: self._pods[thing.name] for thing in things if thing.name in self._pods}
        for pod in followed.values():
            pod.dismissed = True
        removal.remove(self, resource, things, followed)
        for name in followed:
            self._pods.pop(name, None)

    def leftovers(self) -> list[Thing]:
        own = [] if self.section.namespace else self.leftovers_of(self.name, NAMESPACES, "")
        return self.leftovers_of(self.name, PODS, self.section.namespace or "") + own

    def leftovers_of(self, system: str, resource: Resource, namespace: str) -> list[Thing]:
        """Objects of any run, known by their label and name."""
        found = removal.labelled(self.api, resource, namespace)
        return [Thing(system, resource.kind, name, where) for name, where in found if naming.read_name(name)]

    def examine(self) -> Iterator[Finding]:
        yield from permissions.examine(self.api, self.permissions(), RBAC_REMEDY)
        try:
            nodes, free = self.gpu_nodes(), sum(self.free_gpus().values())
        except Forbidden:
            return
        if not nodes:
            remedy = "Check the device plugin, kubernetes.gpu_resource and kubernetes.node_selector."
            yield Finding("problem", f"no node offers {self.section.gpu_resource}", remedy)
            return
        if unusable := [f"{node.name}: {node.unusable}" for node in nodes if node.unusable]:
            text = f"{plural(len(unusable), 'GPU node')} cannot be used: {listing(unusable, 4, '; ')}"
            yield Finding("warning", text, "Repair them, or leave them out with kubernetes.node_selector.")
        cards = sum(node.allocatable for node in nodes)
        text = f"{free:,} of {plural(cards, 'GPU')} free, on {plural(len(nodes), 'node')}"
        yield Finding("ok", text) if free else Finding("warning", text, "GPU checks are blocked until some are free.")

    def permissions(self) -> list[Permission]:
        here = self.section.namespace or ""
        needed = [
            Permission("get list", NODES, "to find GPU nodes"),
            Permission("list", PODS, "to see which GPUs are free"),
            Permission("create get list watch delete", PODS, "to run pods", here),
            Permission("get", PODS, "to read what our pods print", here, "log"),
            Permission("list", EVENTS, "to say why a pod does not start", here, optional=True),
            Permission("create list delete", CONFIG_MAPS, "for a workload on several nodes", here, optional=True),
        ]
        return needed + ([] if here else [Permission("create list delete", NAMESPACES, "for the run's own namespace")])

    def survey(self) -> dict[str, Any]:
        return {"image": self.section.image, "gpu_resource": self.section.gpu_resource}

    def images(self) -> list[str]:
        return [self.section.image]

    def close(self) -> None:
        if self._mirror:
            self._mirror.close()
        self.api.close()

    def _make_namespace(self) -> str:
        thing = self.run.ledger.record(Thing(self.name, NAMESPACES.kind, self.run.name("", shared=True)), shared=True)
        metadata = self.metadata(thing.name)
        security = {"pod-security.kubernetes.io/enforce": "restricted"}
        metadata["labels"] = security | self.section.namespace_labels | metadata["labels"]
        try:
            self.api.create(NAMESPACES, {"metadata": metadata})
        except Forbidden as refusal:
            self.run.ledger.strike([thing])
            raise NotAllowed(refusal.reason, hint="Set kubernetes.namespace to one that you may use.") from None
        return thing.name

    def _list_nodes(self) -> list[GpuNode]:
        return [node for raw in selected_nodes(self.api, self.section) if (node := read_node(raw, self.section))]

    def _tell(self, raw: Json, gone: bool) -> None:
        if pod := self._pods.get(raw["metadata"]["name"]):
            pod.observe(raw, gone)


def connect(run: "Run") -> Kubernetes:
    return Kubernetes(run)


def _admission_hint(refusal: Refused) -> str:
    hints = {
        "GPU sharing is disabled": "Install KAI with global.gpuSharing=true, or set kai.gpu_sharing: false.",
        "failed calling webhook": "Look at the pods behind that webhook, and at its certificate.",
        "quota": "Raise the namespace's ResourceQuota, or fit kubernetes.resources to it.",
        "RuntimeClass": "Create that RuntimeClass, or correct kubernetes.runtime_class or KAI's setting.",
        "PriorityClass": "KAI's chart makes its priority classes; see whether they were switched off or removed.",
        "namespaces": "Check kubernetes.namespace.",
    }
    return next((hint for fragment, hint in hints.items() if fragment in refusal.message), "")
