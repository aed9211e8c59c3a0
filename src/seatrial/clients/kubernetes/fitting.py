"""Asks the site, with server-side dry runs, which pod it admits. One process asks, before the run's first pod."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import quote

from seatrial import evidence
from seatrial.clients.kubernetes import adapting, devices, manifests, nodes, quotas
from seatrial.clients.kubernetes.api import Api, Forbidden, Refused
from seatrial.clients.kubernetes.devices import Offer
from seatrial.clients.kubernetes.resources import PODS, Json, Resource
from seatrial.clients.kubernetes.scope import Scope
from seatrial.profile.kubernetes import PYTHON_IMAGE, KubernetesSection
from seatrial.run import Run
from seatrial.text import first, plural

STAND_IN = "default"  # for dry runs in a namespace that only a run makes
NVIDIA = "nvidia"

# The kubelet's version, from scripts/version.sh of k3s and RKE2 and k0s's embedded-bins/kubernetes/Dockerfile; and
# the node's OS image, from Talos's OSReleaseTemplate: v1.31.2+k3s1, v1.31.2+rke2r1, v1.31.2+k0s, Talos (v1.11.2).
_NVIDIA_IS_NOT_DEFAULT = re.compile(r"\+(k3s|rke2|k0s)|Talos")
_THE_STAND_INS_OWN = re.compile(
    r"(exceeded|failed) quota|violates PodSecurity|\bdefault\W{1,2}namespace|namespace\W{1,3}default\b", re.IGNORECASE
)


class _Cluster(Protocol):
    run: Run
    section: KubernetesSection
    scope: Scope

    @property
    def api(self) -> Api: ...

    @property
    def namespace(self) -> str: ...

    def metadata(self, name: str) -> Json: ...


@dataclass
class Fit:
    """What the dry runs showed.

    Attributes:
        keys: profile keys to change, so that the pod is admitted.
        runtime_class: for pods on GPU nodes, if the profile names none and the nodes need one.
        most_gpus: for one pod, if that is less than a node has.
        adds_gpus: the site gives GPUs to a pod that names no number, as a LimitRange with a maximum does.
        room: how many pods with one GPU the namespace's quotas allow at once, if that is known.
        notes: what the operator should know of this.
    """

    keys: Json = field(default_factory=dict)
    runtime_class: str = ""
    most_gpus: int | None = None
    adds_gpus: bool = False
    room: int | None = None
    notes: list[str] = field(default_factory=list)


class Fitting:
    def __init__(self, cluster: _Cluster) -> None:
        self._cluster, self._run = cluster, cluster.run
        self._fits: dict[str, Fit] = {}
        self._thread = threading.local()
        self.stand_in_refusal = ""
        """Why `default` took no pod at all. Admission stops at a refusal, so other policies were not asked."""

    @property
    def uses_python(self) -> bool:
        """Whether the profile leaves the image to us."""
        return "image" not in self._cluster.section.model_fields_set and not self._run.profile.gpus.image

    @property
    def in_stand_in(self) -> bool:
        """Whether this thread makes dry runs only, and there is no namespace for them."""
        return getattr(self._thread, "dry", False) and not self._cluster.section.namespace

    @contextmanager
    def dry_runs(self) -> Iterator[None]:
        before, self._thread.dry = getattr(self._thread, "dry", False), True
        try:
            yield
        finally:
            self._thread.dry = before

    @property
    def fit(self) -> Fit:
        key = "kubernetes-fit" + "-foreseen" * self.in_stand_in
        if key not in self._fits:
            self._fits[key] = Fit(**self._run.once(key, lambda: asdict(self._find())))
        return self._fits[key]

    @property
    def section(self) -> KubernetesSection:
        """The profile's, with what the site demands."""
        return self._cluster.section.model_copy(update=self.fit.keys)

    @property
    def takes_turns(self) -> bool:
        """Whether the quota is so small that checks side by side could use it up."""
        return self.fit.room is not None and self.fit.room < 2 * self._run.profile.gpu_budget

    def default_image(self, node: str) -> str | None:
        """For a workload that names no image. None is `kubernetes.image`."""
        has_python = self.uses_python and "image" not in self.fit.keys and not self._cannot_pull(node).exists()
        return PYTHON_IMAGE if has_python else None

    def give_up_default_image(self, node: str) -> None:
        """On that node alone: a registry's rate limit stops some nodes and not others."""
        self._cannot_pull(node).touch()
        evidence.caveat(f"{self._without_python('nodes could not pull')} on those nodes. Set gpus.image.")

    def place(self, manifest: Json, node: str) -> Json:
        """`manifest`, sent to that node in the way that the site allows."""
        known = self._cluster.scope.gpu_nodes.get(node)
        return manifests.place(manifest, self.section, node, known, runtime_class=self.fit.runtime_class)

    def place_with_claim(self, manifest: Json, node: str) -> Json:
        """As `place`, with its GPUs from `claim`. Only a scheduler allocates a claim, so the pod goes through one."""
        section, known = (
            self.section.model_copy(update={"place_by": "scheduler"}),
            self._cluster.scope.gpu_nodes.get(node),
        )
        manifests.place(manifest, section, node, known, runtime_class=self.fit.runtime_class)
        manifests.use_claim(manifest, section, say_none=self.fit.adds_gpus)
        return manifest

    def claim(self, name: str, offer: Offer, gpus: int) -> Json:
        """The ResourceClaim for the pod of that name."""
        spec = devices.claim_spec(self._cluster.scope.dra.claims.version, manifests.CLAIM, offer.device_class, gpus)
        return {"metadata": self._cluster.metadata(name), "spec": spec}

    def objection(self, resource: Resource, manifest: Json, namespace: str) -> Refused | None:
        """The API server's answer to a dry run, which stores nothing. None if it would admit the object."""
        try:
            self._cluster.api.post(resource, manifest, namespace, dry_run=True)
        except Refused as refusal:
            is_moot = namespace and self.in_stand_in and _THE_STAND_INS_OWN.search(refusal.message)
            if is_moot and not is_moot[0].lower().endswith("quota"):  # quotas are asked last
                self.stand_in_refusal = refusal.message
            return None if is_moot or "does not support dry run" in refusal.message else refusal
        return None

    def has_runtime_class(self, name: str, namespace: str) -> bool:
        """Admission looks the class up, so this needs no right to read RuntimeClasses."""
        section = self._cluster.section.model_copy(update={"runtime_class": name})
        refusal = self.objection(PODS, self._draft(section, self._run.name("dry-run"), 0), namespace)
        return not (refusal and f'RuntimeClass "{name}" not found' in refusal.message)

    def _find(self) -> Fit:
        fit = Fit()
        with evidence.step("Ask which pods the site admits"), suppress(Forbidden, Refused):  # the real pod will say why
            self._fill(fit)
        for note in fit.notes:
            evidence.caveat(note)
        return fit

    def _fill(self, fit: Fit) -> None:
        cluster, section, profile = self._cluster, self._cluster.section, self._run.profile
        namespace, name = cluster.namespace, self._run.name("probe")
        node = max(cluster.scope.gpu_nodes.values(), key=lambda n: (not n.unusable, self.gpus_of(n)), default=None)
        size = self.gpus_of(node) if node and not node.by_claim else 0
        needs_class = node and _NVIDIA_IS_NOT_DEFAULT.search(node.software) and not profile.gpus.skips(section)
        if needs_class and not section.runtime_class and self.has_runtime_class(NVIDIA, namespace):
            fit.runtime_class = NVIDIA

        def pod(keys: Json, gpus: int) -> Json:
            changed = section.model_copy(update=keys)
            image = PYTHON_IMAGE if self.uses_python and "image" not in keys else profile.gpus.image
            draft = self._draft(changed, name, gpus, image)
            return manifests.place(draft, changed, node.name, node, runtime_class=fit.runtime_class) if node else draft

        def objection(keys: Json, gpus: int = min(size, 1)) -> str:
            refusal = self.objection(PODS, pod(keys, gpus), namespace)
            if refusal and refusal.status >= 500:
                raise refusal
            return refusal.message if refusal else ""

        limits = {} if self.in_stand_in else quotas.hard_limits(cluster.api, namespace)
        if objection({}, size):
            fit.keys, left = adapting.adapt(section, objection, limits, python=self.uses_python)
            if not left and size > 1 and (said := objection(fit.keys, size)):
                _ask_for_fewer(fit, size, said, partial(objection, fit.keys), limits)
        with suppress(Refused):
            admitted = cluster.api.post(PODS, pod(fit.keys, 0), namespace, dry_run=True)
            fit.adds_gpus = bool(nodes.requests_of(admitted).get(section.gpu_resource))
        fit.room = quotas.room_for(pod(fit.keys, min(size, 1)), limits)
        self._fit_claims(fit, name, limits)
        if "image" in fit.keys:
            fit.notes.append(f"{self._without_python('the site refuses')}. Set gpus.image.")
        if changed := [f"kubernetes.{key}: {json.dumps(value)}" for key, value in fit.keys.items() if key != "image"]:
            fit.notes.append(f"The site refuses our usual pod, so the run uses {'; '.join(changed)}")

    def _fit_claims(self, fit: Fit, name: str, limits: dict[str, float]) -> None:
        """A quota on a DeviceClass, or a policy, may allow a claim fewer GPUs than a node has."""
        cluster = self._cluster
        node = max((node for node in cluster.scope.gpu_nodes.values() if node.by_claim), key=self.gpus_of, default=None)
        if not (node and (offer := node.dra)):
            return

        def objection(gpus: int) -> str:
            refusal = self.objection(cluster.scope.dra.claims, self.claim(name, offer, gpus), cluster.namespace)
            return refusal.message if refusal else ""

        size = min(self.gpus_of(node), fit.most_gpus or node.offered)
        if size > 1 and (said := objection(size)) and not objection(1):
            _ask_for_fewer(fit, size, said, objection, limits)
        keys = (f"{offer.device_class}.deviceclass.resource.k8s.io/devices", f"count/{cluster.scope.dra.claims}")
        rooms = [int(limits[key]) for key in keys if key in limits] + ([] if fit.room is None else [fit.room])
        fit.room = min(rooms, default=None)

    def gpus_of(self, node: nodes.GpuNode) -> int:
        """How many a sweep would ask for on that node, if it were idle and the site set no limit."""
        most = 1 if nodes.describe(node).shared else self._cluster.section.gpus_per_pod or node.offered
        return min(node.offered, most, self._run.profile.gpu_budget)

    def _draft(self, section: KubernetesSection, name: str, gpus: int, image: str | None = None) -> Json:
        metadata, lifetime = self._cluster.metadata(name), self._run.timeouts.lifetime
        return manifests.pod_manifest(section, metadata, "true", gpus=gpus, lifetime=lifetime, image=image)

    def _without_python(self, why: str) -> str:
        fallback = self._cluster.section.image
        return f"As {why} {PYTHON_IMAGE}, pods use {fallback}. It has no Python, so GPU compute is not proven"

    def _cannot_pull(self, node: str) -> Path:
        return self._run.folder.path / f"cannot-pull-{quote(node, safe='')[-200:]}"


def _ask_for_fewer(fit: Fit, size: int, said: str, objection: Callable[[int], str], limits: dict[str, float]) -> None:
    """The site has `said` no to `size` GPUs, and admits one. Add the quota that it names to `limits`."""
    fit.most_gpus = next((count for count in range(size - 1, 1, -1) if not objection(count)), 1)
    limits |= {key: overrun.limit for key, overrun in quotas.overruns(said).items()}
    most = plural(fit.most_gpus, "GPU")
    fit.notes.append(f"A pod may have only {most}, so a node's other GPUs are not proven: {first(said, 400)}")
