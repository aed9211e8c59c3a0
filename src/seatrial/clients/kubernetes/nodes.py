"""GPU nodes, and the room on them. Lists are read a page at a time and only a few numbers are kept."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from seatrial.clients.kubernetes import states
from seatrial.clients.kubernetes.api import Api, Forbidden
from seatrial.clients.kubernetes.devices import Offer
from seatrial.clients.kubernetes.resources import NODES, PODS, Json, dig, quantity
from seatrial.launcher import Node
from seatrial.naming import RUN_LABEL
from seatrial.records import Cause

if TYPE_CHECKING:
    from seatrial.profile.kubernetes import KubernetesSection

HOSTNAME = "kubernetes.io/hostname"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
GPU_GROUP = "runai-gpu-group"  # on the pods that share a card under KAI, and on the pod that holds it for them
POD_GROUP = "pod-group-name"  # the annotation of every pod that KAI schedules
NON_PREEMPTIBLE_FROM = 100

GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"

_GKE_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
_GKE_SLICES = (_GKE_CLIENTS, "cloud.google.com/gke-gpu-partition-size")
_KEPT_LABELS = (HOSTNAME, "nvidia.com/gpu.", "nvidia.com/mig.", "nvidia.com/cuda.", "kai.scheduler/")
_KEPT_LABELS_OF_GKE = (GKE_ACCELERATOR, _GKE_CLIENTS)
_A_SLICE = re.compile(r"/mig-|\.shared$")
_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


@dataclass(frozen=True)
class GpuNode:
    """A node that has GPUs, or is labelled as having them. `labels` holds only those about its name and GPUs."""

    name: str
    labels: dict[str, str]
    capacity: int
    allocatable: int
    unusable: str
    """Why no pod of ours that asks for `gpu_resource` can run there, or an empty string."""
    resources: dict[str, float]
    """Allocatable CPU cores, bytes of memory and pod slots."""
    ready: bool = True
    obstacle: str = ""
    """Why no pod of ours can run there, with or without a GPU."""
    cause: Cause = ""
    """What kind of `obstacle` that is."""
    group: str = ""
    """Its instance type and node pool."""
    other_route: str = ""
    """How its GPUs are handed out besides `gpu_resource`, such as "through DRA"."""
    closed: str = field(default="", compare=False)
    """Why no scheduler puts our pods there. Unlike `obstacle`, it stays for a node that `--nodes` names."""
    tolerations: list[Json] = field(default_factory=list)
    """What our pods need there beyond the profile's tolerations. Only a named node has any."""
    sliced: bool = False
    """The profile, its cloud or the names of its resources say that it hands out slices of cards."""
    comes_and_goes: bool = False
    software: str = ""
    """Its kubelet's version and its operating system."""
    dra: Offer | None = None
    """What it gives out through DRA, if the run uses that."""

    @property
    def by_claim(self) -> bool:
        """Whether our pods get its GPUs through DRA. Where the device plugin offers some too, they use that."""
        return bool(self.dra and self.dra.device_class and not self.allocatable)

    @property
    def offered(self) -> int:
        """The GPUs that our pods can have while it is idle, in either way."""
        return self.dra.claimable if self.dra and self.by_claim else self.allocatable

    @property
    def hostname(self) -> str:
        return self.labels.get(HOSTNAME, self.name)


@dataclass
class Census:
    """What other people's pods leave for a run."""

    free: dict[str, int] = field(default_factory=dict)
    """For each usable GPU node, the cards that nobody outside the run holds; 0 if one more pod would not fit."""
    preemptible: int = 0
    """How many pods of others KAI could evict."""
    claimable: dict[str, int] = field(default_factory=dict)
    """As `free`, for the nodes whose GPUs only a ResourceClaim can have. They are not in `free`."""


def read_node(
    node: Json, section: "KubernetesSection", *, named: bool = False, dra: Offer | None = None
) -> GpuNode | None:
    """None unless it is a GPU node. One that was `named` with `--nodes` is meant to be one, whatever its labels."""
    labels = dig(node, "metadata", "labels", default={})
    capacity, offered = (dig(node, "status", key, default={}) for key in ("capacity", "allocatable"))
    gpu = section.gpu_resource
    if not (
        named or quantity(capacity.get(gpu, 0)) or (dra and dra.cards) or states.is_labelled_with_gpus(node, section)
    ):
        return None
    allocatable = int(quantity(offered.get(gpu, 0)))
    cause, obstacle = states.obstacle(node, section, named=named)
    name, other_route = node["metadata"]["name"], states.other_route(node, section, besides_dra=bool(dra))
    if dra and dra.cards and not other_route:
        other_route = states.THROUGH_DRA if dra.device_class else "through DRA, as devices that our pods do not claim"
    nothing = f"it offers no {gpu}"
    if dra and not dra.claimable:
        nothing += f", and no GPU through DRA ({dra.trouble or f'{section.dra_driver} publishes none'})"
    taints = states.barring_taints(node, section) if named else []
    if named and dig(node, "spec", "unschedulable") and not any(taint["key"] == _CORDON["key"] for taint in taints):
        taints.append(_CORDON)
    is_declared = any(fnmatchcase(name, pattern) for pattern in section.sliced_nodes)
    has_slices = _A_SLICE.search(gpu) or _A_SLICE.search(other_route) or any(key in labels for key in _GKE_SLICES)
    info = dig(node, "status", "nodeInfo", default={})
    return GpuNode(
        name=name,
        labels={
            sys.intern(key): sys.intern(value)
            for key, value in labels.items()
            if (key.startswith(_KEPT_LABELS) and ".deploy." not in key) or key in _KEPT_LABELS_OF_GKE
        },
        capacity=int(quantity(capacity.get(gpu, 0))),
        allocatable=allocatable,
        unusable=obstacle or ("" if allocatable else nothing),
        resources={key: quantity(offered[key]) for key in ("cpu", "memory", "pods") if key in offered},
        ready=states.is_ready(node),
        obstacle=obstacle,
        cause=cause,
        group=sys.intern(states.group_of(node)),
        other_route=other_route,
        closed=states.obstacle(node, section).text if named else obstacle,
        tolerations=[_toleration_of(taint) for taint in taints],
        sliced=bool(is_declared or has_slices),
        comes_and_goes=states.comes_and_goes(node),
        software=sys.intern(f"{info.get('kubeletVersion', '')} {info.get('osImage', '')}"),
        dra=dra,
    )


def describe(node: GpuNode) -> Node:
    """GPU Feature Discovery's labels tell cards from slices, and still count a card that the kubelet has dropped."""

    def label(name: str) -> str:
        return node.labels.get(f"nvidia.com/{name}", "")

    counted = int(label("gpu.count")) if label("gpu.count").isdecimal() else 0
    product, gpus = label("gpu.product"), max(counted, node.capacity)
    known = Node(node.name, gpus, 0, node.obstacle, product, broken=not node.ready, cause=node.cause, group=node.group)
    known = replace(known, comes_and_goes=node.comes_and_goes)
    if node.dra and node.by_claim:
        known = replace(known, kind=product or node.dra.model.replace(" ", "-") or "DRA")  # as the label spells it
        if node.dra.sliced and node.offered:
            return replace(known, gpus=node.dra.cards, shared=True)
        gpus = node.dra.cards if node.dra.sliced else max(counted, node.dra.cards)
        return replace(known, gpus=gpus, withheld=gpus - node.offered)
    if node.other_route and not (node.allocatable or node.obstacle):
        key = ", which kubernetes.gpu_resource does not name" if node.sliced else ""
        return replace(known, unusable=f"its GPUs are handed out {node.other_route}{key}", cause="reserved")
    if (clients := node.labels.get(_GKE_CLIENTS, "")).isdecimal():
        counted = counted or node.capacity // max(1, int(clients))
    is_split = node.sliced or "-MIG-" in product or label("mig.config") not in ("", "all-disabled")
    is_shared = is_split or label("gpu.replicas") not in ("", "0", "1") or 0 < 2 * counted <= node.capacity
    if is_shared and (node.allocatable or node.obstacle):
        return replace(known, gpus=counted or node.capacity, shared=True)
    gpus = (counted or gpus) if is_shared else gpus
    return replace(known, gpus=gpus, withheld=gpus - node.allocatable)


def describe_any(node: Json, section: "KubernetesSection", *, named: bool = False, dra: Offer | None = None) -> Node:
    """A node with or without GPUs."""
    if known := read_node(node, section, named=named, dra=dra):
        return describe(known)
    cause, text = states.obstacle(node, section)
    name, group = node["metadata"]["name"], states.group_of(node)
    plain = Node(name, 0, unusable=text, broken=not states.is_ready(node), cause=cause, group=group)
    return replace(plain, comes_and_goes=states.comes_and_goes(node))


def selected_nodes(api: Api, section: "KubernetesSection") -> Iterator[Json]:
    return api.items(NODES, labels=",".join(f"{key}={value}" for key, value in section.node_selector.items()))


def find_node(api: Api, name: str) -> Json | None:
    """Some sites let their users list nodes, and not get them."""
    try:
        return api.find(NODES, name)
    except Forbidden:
        return next(api.items(NODES, fields=f"metadata.name={name}"), None)


def pods_on(api: Api, node: str) -> Iterator[Json]:
    """Everyone's unfinished pods."""
    return api.items(PODS, fields=f"spec.nodeName={node},{UNFINISHED}")


def take_census(
    nodes: Iterable[GpuNode],
    pods: Iterable[Json],
    section: "KubernetesSection",
    run: str,
    unclaimed: Mapping[str, int] | None = None,
) -> Census:
    """`pods` are the unfinished ones. A shared card counts as the run's only if nobody else is on it.

    `unclaimed` has the free devices of the nodes with DRA. Only claims count there: where a DeviceClass stands for
    `gpu_resource`, the scheduler makes a claim for each pod that asks for that.
    """
    unclaimed = unclaimed or {}
    usable = {node.name: node for node in nodes if not node.unusable or node.name in unclaimed}
    used: dict[str, Counter[str]] = {name: Counter() for name in usable}
    holders: list[tuple[str, str, float]] = []
    sharers: dict[str, set[bool]] = {}
    census, gpu = Census(), section.gpu_resource
    for pod in pods:
        labels, node = dig(pod, "metadata", "labels", default={}), dig(pod, "spec", "nodeName")
        ours = labels.get(RUN_LABEL) == run
        census.preemptible += not ours and _is_preemptible(pod)
        if node not in usable:
            continue
        asked = requests_of(pod)
        cards = asked.pop(gpu, 0)
        used[node].update(asked)
        if GPU_GROUP in labels and cards:
            holders.append((node, labels[GPU_GROUP], cards))
        elif not ours:
            used[node].update({gpu: cards})
        for group in () if cards else gpu_groups(labels):
            sharers.setdefault(group, set()).add(ours)
    for node, group, cards in holders:
        used[node].update({gpu: 0 if sharers.get(group) == {True} else cards})
    one_more = requests_of({"spec": {"containers": [{"resources": section.resources}]}})
    for name, known in usable.items():
        fits = all(used[name][key] + one_more.get(key, 0) <= total for key, total in known.resources.items())
        if name in unclaimed:
            census.claimable[name] = unclaimed[name] if fits else 0
        else:
            census.free[name] = max(0, known.allocatable - int(used[name][gpu])) if fits else 0
    return census


def is_others_work(pod: Json, section: "KubernetesSection", run: str) -> bool:
    """Whether load or traffic beside it would disturb someone. Daemons and small services run on every node."""
    labels = dig(pod, "metadata", "labels", default={})
    if labels.get(RUN_LABEL) == run or not dig(pod, "spec", "nodeName"):
        return False
    asked = requests_of(pod)
    if any(amount for key, amount in asked.items() if key == section.gpu_resource or key.startswith("nvidia.com/")):
        return True
    owners = {owner["kind"] for owner in dig(pod, "metadata", "ownerReferences", default=[])}
    if owners & {"DaemonSet", "Node"}:
        return False
    return bool(gpu_groups(labels) or pod["spec"].get("resourceClaims") or asked.get("cpu", 0) >= 1)


def gpu_groups(labels: Mapping[str, str]) -> list[str]:
    """The shared cards that a pod is on."""
    return [value for key, value in labels.items() if key.partition("/")[0] == GPU_GROUP]


def requests_of(pod: Json) -> dict[str, float]:
    """What a node sets aside for the pod: its containers and sidecars, or a larger init container, and overhead."""
    spec = pod["spec"]
    initial = spec.get("initContainers") or []
    total: dict[str, float] = {"pods": 1}
    for container in [*spec["containers"], *(c for c in initial if c.get("restartPolicy") == "Always")]:
        for key, amount in _asked(container).items():
            total[key] = total.get(key, 0) + amount
    for part in [*initial, spec]:
        for key, amount in _asked(part).items():
            total[key] = max(total.get(key, 0), amount)
    for key, text in (spec.get("overhead") or {}).items():
        total[key] = total.get(key, 0) + quantity(text)
    return total


def _asked(container: Json) -> dict[str, float]:
    resources = container.get("resources") or {}
    amounts = (resources.get("limits") or {}) | (resources.get("requests") or {})
    return {key: quantity(text) for key, text in amounts.items()}


def _is_preemptible(pod: Json) -> bool:
    if dig(pod, "metadata", "annotations", POD_GROUP) is None:
        return False
    labels = dig(pod, "metadata", "labels", default={})
    if stated := labels.get("kai.scheduler/preemptibility"):
        return bool(stated != "non-preemptible")
    return "priorityClassName" in labels or dig(pod, "spec", "priority", default=0) < NON_PREEMPTIBLE_FROM


def _toleration_of(taint: Json) -> Json:
    return {"key": taint["key"], "operator": "Equal", "value": taint.get("value", ""), "effect": taint["effect"]}
