"""What a Node object says of itself: why it takes no work, whether it is coming or going, and what it is."""

import re
import time
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from seatrial.clients.kubernetes.resources import Json, condition, dig, quantity
from seatrial.records import Cause

if TYPE_CHECKING:
    from seatrial.profile.kubernetes import KubernetesSection

YOUNG = 15 * 60  # seconds; cluster-autoscaler gives up on a new node after as long
THROUGH_DRA = "through DRA"

_CORDON = "node.kubernetes.io/unschedulable"
_REMOVING = (
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
)
_STARTING = (
    "karpenter.sh/unregistered",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_UNWELL = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", *_STARTING)
_INSTANCE_TYPES = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_POOLS = (
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "doks.digitalocean.com/node-pool",
    "kops.k8s.io/instancegroup",
)
_CLOUDS = ("aws://", "azure://", "gce://")  # how the providerID of a node without a pool label may begin
_NVIDIA_LABELS = (  # a cloud's own labels, whose values begin with nvidia; they are there before any driver is
    "cloud.google.com/gke-accelerator",
    "kubernetes.azure.com/accelerator",
    "karpenter.k8s.aws/instance-gpu-manufacturer",
    "eks.amazonaws.com/instance-gpu-manufacturer",
)
_DRA_LABELS = ("nvidia.com/dra-kubelet-plugin", "cloud.google.com/gke-nvidia-gpu-dra-driver")
_GPU_RESOURCE = re.compile(r"nvidia\.com/(mig-|p?gpu|[A-Z])")  # network cards are nvidia.com/ too, in lower case


class Obstacle(NamedTuple):
    """Why no pod of ours can run on a node. Both parts are empty if one can."""

    cause: Cause = ""
    text: str = ""


def is_ready(node: Json) -> bool:
    return condition(node, "Ready").get("status") == "True"


def obstacle(node: Json, section: "KubernetesSection", *, named: bool = False) -> Obstacle:
    """The gravest one. A node that was `named` with `--nodes` takes our pods while it is only closed or reserved."""
    if not is_ready(node):
        ready = condition(node, "Ready")
        said = ready.get("message") or ready.get("reason") or "its kubelet has not reported"
        return Obstacle("unavailable", f"it is not Ready ({said})")
    taints = barring_taints(node, section)
    for taint in taints:
        if taint["key"].startswith(_UNWELL) and taint["key"] != _CORDON:
            return Obstacle("unavailable", f"it has the taint {_spell(taint)}")
    if is_leaving(node):
        return Obstacle("closed", "it is being removed from the cluster")
    if _label(node, ("kubernetes.io/os",)) == "windows":
        return Obstacle("reserved", "it runs Windows, and our pods need Linux")
    if named:
        return Obstacle()
    if dig(node, "spec", "unschedulable") or any(taint["key"] == _CORDON for taint in taints):
        return Obstacle("closed", "it is cordoned (SchedulingDisabled)")
    if taints:
        text = f"it has the taint {_spell(taints[0])}, which kubernetes.tolerations does not cover"
        return Obstacle("reserved", text)
    return Obstacle()


def barring_taints(node: Json, section: "KubernetesSection") -> list[Json]:
    """Those that keep pods out, and that the profile does not tolerate."""
    taints = dig(node, "spec", "taints", default=[])
    return [taint for taint in taints if taint["effect"] != "PreferNoSchedule" and not _tolerated(taint, section)]


def is_in_transit(node: Json, section: "KubernetesSection", published: int | None = None) -> bool:
    """Whether it is being removed, or an autoscaler is still adding it. Youth alone does not excuse a node.

    Where the run uses DRA on the node, it has `published` so many cards.
    """
    if is_leaving(node):
        return True
    created = dig(node, "metadata", "creationTimestamp")
    if not created or time.time() - datetime.fromisoformat(created).timestamp() > YOUNG:
        return False
    if any(taint["key"].startswith(_STARTING) for taint in dig(node, "spec", "taints", default=[])):
        return True
    has_stopped = condition(node, "Ready").get("status") == "Unknown"
    by_plugin = quantity(dig(node, "status", "allocatable", section.gpu_resource, default=0))
    offers = by_plugin or published or other_route(node, section, besides_dra=published is not None)
    return bool(_label(node, _POOLS)) and not has_stopped and not (is_ready(node) and offers)


def is_virtual(node: Json, section: "KubernetesSection") -> bool:
    """Whether it stands for a service that rents GPUs on demand, and the profile does not opt in by a toleration."""
    return _label(node, ("type",)) == "virtual-kubelet" and bool(barring_taints(node, section))


def other_route(node: Json, section: "KubernetesSection", *, besides_dra: bool = False) -> str:
    """How its GPUs are handed out besides `gpu_resource`, such as "through DRA", or an empty string."""
    labels, offered = dig(node, "metadata", "labels", default={}), dig(node, "status", "allocatable", default={})
    if (use := labels.get("nvidia.com/gpu.workload.config", "")).startswith("vm-"):
        return f"to virtual machines ({use})"
    if is_labelled_for_dra(node) and not besides_dra:
        return THROUGH_DRA
    others = [key for key in offered if key != section.gpu_resource and _GPU_RESOURCE.match(key)]
    return next((f"as {key}" for key in others if quantity(offered[key])), "")


def group_of(node: Json) -> str:
    """Its instance type and node pool, as far as its labels give them."""
    return ", ".join(filter(None, [_label(node, _INSTANCE_TYPES), _label(node, _POOLS)]))


def comes_and_goes(node: Json) -> bool:
    """Whether it is a cloud's, which replaces nodes under new names."""
    return bool(_label(node, _POOLS)) or dig(node, "spec", "providerID", default="").startswith(_CLOUDS)


def is_labelled_with_gpus(node: Json, section: "KubernetesSection") -> bool:
    by_cloud = section.gpu_resource.startswith("nvidia.com/") and _label(node, _NVIDIA_LABELS).startswith("nvidia")
    return by_cloud or _label(node, ("nvidia.com/gpu.present",)) == "true"


def is_labelled_for_dra(node: Json) -> bool:
    return any(dig(node, "metadata", "labels", key) == "true" for key in _DRA_LABELS)


def is_leaving(node: Json) -> bool:
    taints = dig(node, "spec", "taints", default=[])
    return "deletionTimestamp" in node["metadata"] or any(taint["key"] in _REMOVING for taint in taints)


def _label(node: Json, keys: tuple[str, ...]) -> str:
    labels = dig(node, "metadata", "labels", default={})
    return next((str(labels[key]) for key in keys if labels.get(key)), "")


def _spell(taint: Json) -> str:
    return f"{taint['key']}:{taint['effect']}" + (f" (value {taint['value']})" if taint.get("value") else "")


def _tolerated(taint: Json, section: "KubernetesSection") -> bool:
    return taint["key"] == section.gpu_resource or any(
        toleration.key in ("", taint["key"])
        and toleration.effect in ("", taint["effect"])
        and (toleration.any_value or toleration.value == taint.get("value", ""))
        for toleration in section.tolerations
    )
