"""Our pod: the shipped manifest, fitted to the site."""

import copy
from functools import cache
from typing import TYPE_CHECKING

import yaml

from seatrial import scenarios
from seatrial.clients.kubernetes.nodes import GKE_ACCELERATOR, GpuNode
from seatrial.clients.kubernetes.resources import Json, dig, quantity

if TYPE_CHECKING:
    from seatrial.profile.kubernetes import KubernetesSection

NO_SCALE_UP = {"cluster-autoscaler.kubernetes.io/pod-scale-up-delay": "8760h"}
"""The annotation with which cluster-autoscaler adds no node for a pending pod."""
CLAIM = "gpus"  # what our pod calls its ResourceClaim, and the claim its one request


def load(scenario: str) -> Json:
    """A fresh copy of a shipped manifest."""
    return copy.deepcopy(_parsed(scenario))


def namespace_manifest(section: "KubernetesSection", metadata: Json) -> Json:
    needs = section.between_nodes
    level = "privileged" if needs.capabilities or needs.pod_spec else "restricted"
    labels = {"pod-security.kubernetes.io/enforce": level} | section.namespace_labels | metadata["labels"]
    return {"metadata": {**metadata, "labels": labels}}


def pod_manifest(
    section: "KubernetesSection", metadata: Json, script: str, *, gpus: int, lifetime: float, image: str | None = None
) -> Json:
    pod = load("kubernetes/pod.yaml")
    pod["metadata"] = {**metadata, "annotations": dict(section.annotations)}
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    container["image"] = image or section.image
    container["command"].append(script.replace("$", "$$"))  # a kubelet reads $$ as $, and $(NAME) as a variable
    container["resources"] = {part: dict(amounts) for part, amounts in section.resources.items()}
    if gpus:
        container["resources"].setdefault("limits", {})[section.gpu_resource] = str(gpus)
    spec["activeDeadlineSeconds"] = max(1, int(lifetime))
    spec["nodeSelector"] = dict(section.node_selector)
    spec["imagePullSecrets"] = [{"name": name} for name in section.pull_secrets]
    spec["tolerations"] = tolerations(section)
    if section.runtime_class:
        spec["runtimeClassName"] = section.runtime_class
    if section.run_as_user != "auto":
        spec["securityContext"]["runAsUser"] = section.run_as_user
    if section.priority_class:
        spec["priorityClassName"] = section.priority_class
    _merge(spec, section.pod_spec)
    _merge(container, section.container_spec)
    if dig(container, "securityContext", "readOnlyRootFilesystem"):
        _mount(spec, "/tmp", {})
    return pod


def place(
    pod: Json, section: "KubernetesSection", node: str, known: GpuNode | None, *, runtime_class: str = ""
) -> Json:
    """Send `pod` to that node. It is `known` if it is a GPU node, and then needs `runtime_class`, if there is one."""
    spec = pod["spec"]
    if section.place_by == "scheduler":
        # No new node can have that name, and Karpenter passes over pods with matchFields: no autoscaler acts on this.
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = (spec.get("affinity") or {}) | {"nodeAffinity": required}
    else:
        spec["nodeName"] = node
    has_gpus = gpus_of(pod, section) > 0
    if known is None:
        if not has_gpus:
            drop_gpu_runtime(spec)
        return pod
    spec["tolerations"] = [*spec.get("tolerations", []), *known.tolerations]
    if runtime_class:
        spec.setdefault("runtimeClassName", runtime_class)
    if GKE_ACCELERATOR in known.labels and has_gpus:
        _merge(spec, {"nodeSelector": {GKE_ACCELERATOR: known.labels[GKE_ACCELERATOR]}})  # Autopilot demands it
    return pod


def gpus_of(pod: Json, section: "KubernetesSection") -> int:
    """How many of `gpu_resource` our pod asks for."""
    return int(quantity(dig(pod["spec"]["containers"][0], "resources", "limits", section.gpu_resource, default=0)))


def use_claim(pod: Json, section: "KubernetesSection", *, say_none: bool) -> None:
    """Take its GPUs from the ResourceClaim of its own name. With `say_none`, it asks for 0 of `gpu_resource`."""
    resources = pod["spec"]["containers"][0]["resources"]
    del resources["limits"][section.gpu_resource]
    _merge(resources, {"claims": [{"name": CLAIM}], "limits": {section.gpu_resource: "0"} if say_none else {}})
    _merge(pod["spec"], {"resourceClaims": [{"name": CLAIM, "resourceClaimName": pod["metadata"]["name"]}]})


def drop_gpu_runtime(spec: Json) -> None:
    """For a pod that may land on a node without GPUs, which does not have NVIDIA's runtime."""
    if spec.get("runtimeClassName", "").startswith("nvidia"):
        del spec["runtimeClassName"]


def join_fabric(pod: Json, section: "KubernetesSection") -> None:
    """Add what work between nodes needs. NCCL outgrows the 64 MB that a container has on /dev/shm."""
    spec, container, needs = pod["spec"], pod["spec"]["containers"][0], section.between_nodes
    amounts = {name: str(amount) for name, amount in needs.resources.items()}
    _merge(pod, {"metadata": {"annotations": needs.annotations}})
    _merge(container, {"resources": {"requests": amounts, "limits": amounts}} if amounts else {})
    if needs.capabilities:
        _merge(container, {"securityContext": {"capabilities": {"add": needs.capabilities}}})
        if "run_as_user" not in section.model_fields_set:
            spec["securityContext"] |= {"runAsUser": 0, "runAsNonRoot": False}
    _merge(spec, needs.pod_spec)
    _merge(container, needs.container_spec)
    _mount(spec, "/dev/shm", {"medium": "Memory"})


def _mount(spec: Json, path: str, empty_dir: Json) -> None:
    container, name = spec["containers"][0], f"seatrial{path.replace('/', '-')}"
    if not any(dig(mount, "mountPath") == path for mount in container.get("volumeMounts") or []):
        _merge(spec, {"volumes": [{"name": name, "emptyDir": empty_dir}]})
        _merge(container, {"volumeMounts": [{"name": name, "mountPath": path}]})


def _merge(into: Json, more: Json) -> None:
    """Mappings are merged, and lists are joined."""
    for key, value in copy.deepcopy(more).items():
        if isinstance(value, dict) and isinstance(into.get(key), dict):
            _merge(into[key], value)
        elif isinstance(value, list) and isinstance(into.get(key), list):
            into[key] = into[key] + value
        else:
            into[key] = value


def tolerations(section: "KubernetesSection") -> list[Json]:
    return [{"key": section.gpu_resource, "operator": "Exists"}] + [
        {**toleration.model_dump(exclude_defaults=True), "operator": "Exists" if toleration.any_value else "Equal"}
        for toleration in section.tolerations
    ]


@cache
def _parsed(scenario: str) -> Json:
    manifest: Json = yaml.safe_load(scenarios.read(scenario))
    return manifest
