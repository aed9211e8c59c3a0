"""Healthy KAI sites that differ from a stock install. Each `apply` leaves its own undoing in `part.undo`."""

import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from seatrial.lab.kai import names
from seatrial.lab.kai.installation import Layout, deployment, make, topology
from seatrial.lab.kai.part import WORKLOAD_FILES, Kai
from seatrial.lab.kubernetes.api import Admin, ApiError
from seatrial.lab.kubernetes.nodes import GPU_NODES, RACK_LABEL, capacity, service_account
from seatrial.lab.kubernetes.objects import GPU, Object, collection_of, dig, is_ending, labels_of, path_of
from seatrial.lab.kubernetes.quirks import Quirks
from seatrial.lab.kubernetes.setups.clusters import SINGLE_MIG
from seatrial.lab.local_clusters.lifecycle import GPU_LABELS, TOOLS
from seatrial.lab.setups import Setup
from seatrial.records import RunRecord

Profile = dict[str, Any]

_PROFILES = Path(__file__).parents[4] / "profiles"  # only a checkout has them
_SHARING, _CANARY = ("kai", "-k", "test_sharing or webhooks"), ("kai", "-k", "canary")
_PODS = ("-n3", "kai", "-k", "canary or components or webhook or gpu_limit or together or one_device or JobSet")
_TOPOLOGY = ("kai", "-k", "test_topology")
_OWN_CLASSES = {"batch": 10, "interactive": 20, "service": 500, "urgent": 900}
_TENANTS = [f"tenant-on-{node}" for node in GPU_NODES]
_OFFERS = ("capacity", "allocatable")
_FAKE_NVIDIA_SMI = """#!/bin/sh
# fake-gpu-operator's knows no option of the real one. Its table, which no check asks for, is left out.
flag=${1%%=*}
flag=${flag#-}
printf 'flag provided but not defined: -%s\\nUsage of nvidia-smi:\\n  -debug\\n' "${flag#-}" >&2
exit 2
"""


def _setup(name: str, summary: str, apply: Callable[[Kai], object], **rest: Any) -> Setup:
    return Setup(f"kai-{name}", summary, apply, lambda part: part.undo.close(), **rest)


def _with(**keys: object) -> Callable[[Profile], Profile]:
    return lambda profile: profile | {"kai": profile["kai"] | keys}


def _exists(admin: Admin, item: Object) -> bool:
    try:
        return bool(admin.get(path_of(item)))
    except ApiError as error:
        return error.status != 404


def _add(part: Kai, item: Object) -> None:
    part.admin.put(item)
    part.undo.callback(part.wait_until, f"{path_of(item)} to go", lambda: not _exists(part.admin, item))
    part.undo.callback(part.admin.delete, path_of(item))


def _label(part: Kai, kind: str, name: str, labels: Mapping[str, str | None]) -> None:
    path = part.path(kind, name)
    before = labels_of(part.admin.get(path))
    part.undo.callback(part.admin.patch, path, {"metadata": {"labels": {key: before.get(key) for key in labels}}})
    part.admin.patch(path, {"metadata": {"labels": dict(labels)}})


def _install(part: Kai, layout: Layout) -> None:
    part.undo.callback(part.restore)
    part.restore(layout)


def _simulate_gpus(part: Kai) -> None:
    """The nodes have only the labels that `lab up --on` gives them, and the simulator's device plugin."""
    ours = dict(label.split("=") for label in GPU_LABELS)
    for node in GPU_NODES:
        found = [key for key in labels_of(part.admin.get(part.path("Node", node))) if key.startswith("nvidia.com/")]
        _label(part, "Node", node, dict.fromkeys(found) | ours)
    (folder := Path(part.others["kubernetes"]["folder"]) / "fake-gpu-operator").mkdir()
    part.undo.callback(shutil.rmtree, folder)
    (folder / "nvidia-smi").write_text(_FAKE_NVIDIA_SMI)
    (folder / "nvidia-smi").chmod(0o755)


def _shipped_profile(tool: str, lab: Profile) -> Profile:
    profile: Profile = yaml.safe_load((_PROFILES / f"{tool}.yaml").read_text(encoding="utf-8"))
    profile["kubernetes"] |= {key: lab["kubernetes"][key] for key in ("kubeconfig", "context")}
    return profile


def _add_shard(part: Kai, pool: str, nodes: tuple[str, ...], label: str = names.POOL_LABEL) -> None:
    for node in nodes:
        _label(part, "Node", node, {label: pool})
    scheduler = f"{names.SCHEDULER_NAME}-{pool}-shard"
    part.undo.callback(part.admin.delete, part.path("Deployment", scheduler))
    _add(part, make("SchedulingShard", f"{pool}-shard", spec={"partitionLabelValue": pool}))
    part.wait_until(scheduler, lambda: part.is_ready(scheduler))


def _split_by_own_label(part: Kai) -> None:
    _install(part, Layout(settings={"nodePoolLabelKey": "example.com/team"}))
    _add_shard(part, "research", GPU_NODES[:2], "example.com/team")


def _split_in_two(part: Kai) -> None:
    _add_shard(part, "large", GPU_NODES[1:])
    _add_shard(part, "small", GPU_NODES[:1])
    for queue in ("default-parent-queue", "default-queue"):
        _label(part, "Queue", queue, {names.POOL_LABEL: "small"})


def _add_tenants(part: Kai) -> None:
    for name, node in zip(_TENANTS, GPU_NODES, strict=True):
        spec = {
            "schedulerName": names.SCHEDULER_NAME,
            "nodeSelector": {"kubernetes.io/hostname": node},
            "containers": [{"name": "main", "image": "lab.example/notebook:1"}],
            "terminationGracePeriodSeconds": 1,
        }
        pod = make("Pod", name, "default", spec=spec)
        pod["metadata"] |= {"labels": {names.QUEUE_LABEL: "default-queue"}, "annotations": {names.FRACTION: "0.5"}}
        _add(part, pod)
    part.wait_until("the tenant's pods", lambda: not _lost_tenants(part.admin))


def _lost_tenants(admin: Admin) -> list[str]:
    pods = admin.get("/api/v1/namespaces/default/pods")["items"]
    running = [pod for pod in pods if dig(pod, "status", "phase") == "Running" and not is_ending(pod)]
    return sorted(set(_TENANTS) - {pod["metadata"]["name"] for pod in running})


def _tenants_are_spared(_: RunRecord, facts: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} no longer runs" for name in _lost_tenants(Admin(facts["kubeconfig"])))


def _demand(part: Kai, rule: str, message: str, refused: Object) -> None:
    """A real ValidatingAdmissionPolicy on the run's objects of the kind of `refused`, which shows that it is on."""
    group, _, version = refused["apiVersion"].rpartition("/")
    name, plural = "site-policy", collection_of(refused).rpartition("/")[2]
    match = {"apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": ["CREATE"]}
    constraints = {
        "resourceRules": [match],
        "objectSelector": {"matchExpressions": [{"key": "seatrial.io/run", "operator": "Exists"}]},
    }
    refused["metadata"]["labels"] = {"seatrial.io/run": "probe"}

    def is_on() -> bool:
        try:
            part.admin.call("POST", f"{collection_of(refused)}?dryRun=All", refused)
        except ApiError as error:
            return message in str(error)
        return False

    part.undo.callback(part.wait_until, "the policy to go", lambda: not is_on())
    for kind, spec in (
        ("Policy", {"matchConstraints": constraints, "validations": [{"expression": rule, "message": message}]}),
        ("PolicyBinding", {"policyName": name, "validationActions": ["Deny"]}),
    ):
        head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"ValidatingAdmission{kind}"}
        _add(part, head | {"metadata": {"name": name}, "spec": spec})
    part.wait_until("the policy to apply", is_on)


def _sharing_pod() -> Object:
    pod = make("Pod", "probe", "default", spec={"containers": [{"name": "main", "image": "probe"}]})
    pod["metadata"]["annotations"] = {names.FRACTION: "0.5"}
    return pod


def _forbid_sharing(part: Kai) -> None:
    rule = "!object.metadata.?annotations.orValue({}).exists(key, key in ['gpu-fraction', 'gpu-memory'])"
    _demand(part, rule, "GPUs are not shared here", _sharing_pod())


def _demand_an_owner(part: Kai) -> None:
    queue = make("Queue", "probe", spec={"resources": {}})
    _demand(part, "'owner' in object.metadata.labels", "every queue needs the label owner", queue)


def _watch_for_scale_ups(part: Kai) -> None:
    """An autoscaler adds a node for a pending pod that the node could serve. Here such a pod is refused."""
    _add_tenants(part)  # among other people's work, our pods are not kept on the reserved nodes
    terms = "object.spec.?affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"
    by_name = "term.matchExpressions.exists(each, each.key == 'kubernetes.io/hostname' && each.operator == 'In')"
    rule = f"has(object.spec.nodeName) || ({terms}.hasValue() && {terms}.value().all(term, {by_name}))"
    _demand(part, rule, "a new node would be started for this pod", _sharing_pod())


def _use_nvfractions(part: Kai) -> None:
    _install(part, Layout(settings={"gpuSharingMode": "NvFractions"}))
    part.admin.patch(part.path("Config", "kai-config"), {"spec": {"admission": {"gpuSharing": False}}})


def _replace_the_classes(part: Kai) -> None:
    part.undo.callback(part.restore)
    for name in names.PRIORITIES:
        part.admin.delete(part.path("PriorityClass", name))
    for name, value in _OWN_CLASSES.items():
        _add(part, make("PriorityClass", name, value=value))


def _serve_chosen_namespaces(part: Kai) -> None:
    _install(part, Layout(settings={"namespaceLabelSelector": {"gpu-tenant": "true"}}))
    metadata = {"name": "gpu-tenant", "labels": {"gpu-tenant": "true"}}
    part.admin.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})  # it stays: removal is slow
    part.admin.put(service_account("gpu-tenant"))


def _limit_the_namespace(part: Kai) -> None:
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpus", "namespace": "default"}}
    _add(part, quota | {"spec": {"hard": {f"requests.{GPU}": "3"}}})
    part.wait_until("the quota to apply", lambda: dig(part.admin.get(path_of(quota)), "status", "used"))


def _drop_the_memory_label(part: Kai) -> None:
    for node in GPU_NODES:
        _label(part, "Node", node, {"nvidia.com/gpu.memory": None})


def _slice_the_cards(part: Kai, nodes: tuple[str, ...] = GPU_NODES) -> None:
    folder = Path(part.others["kubernetes"]["folder"])
    part.undo.callback(Quirks().write, folder)
    Quirks(replicas=7, mig=True, only_on=nodes).write(folder)
    for node in nodes:
        _label(part, "Node", node, SINGLE_MIG | {"nvidia.com/gpu.memory": "9984"})
        path = f"{part.path('Node', node)}/status"
        part.undo.callback(part.admin.patch, path, {"status": dict.fromkeys(_OFFERS, capacity(node))})
        part.admin.patch(path, {"status": {key: {GPU: "28"} for key in _OFFERS}})


def _split_between_topologies(part: Kai) -> None:
    _add(part, topology("cliques", "lab.example/clique"))
    for node in GPU_NODES[2:]:
        _label(part, "Node", node, {RACK_LABEL: None, "lab.example/clique": node})


def _have_one_domain(part: Kai) -> None:
    part.undo.callback(part.restore)
    part.admin.put(topology("racks", "kubernetes.io/os"))


def _all_passed(run: RunRecord, _: Mapping[str, Any]) -> str:
    return "; ".join(f"{check.id} is {check.outcome}" for check in run.checks if check.outcome != "passed")


def _confine_kuberay(part: Kai) -> None:
    operator = deployment(name := names.CONTROLLERS["RayCluster"], names.CONTROLLER_NAMESPACE)
    operator["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "WATCH_NAMESPACE", "value": "default"}]
    part.undo.callback(part.restore)
    part.admin.put(operator)
    part.wait_until(name, lambda: part.is_ready(name))


_RENAMED = Layout(
    "gpu-platform",
    "gpu-scheduler",
    "gpu-reservations",
    {"queueLabelKey": "example.com/queue", "namespaceLabelSelector": {"gpu-tenant": "true"}},
)

SETUPS = [
    *(
        _setup(
            f"on-{tool}",
            f"fake-gpu-operator's GPUs, with profiles/{tool}.yaml as it is shipped",
            _simulate_gpus,
            systems=("kubernetes", "kai"),
            profile=partial(_shipped_profile, tool),
        )
        for tool in TOOLS
        if (_PROFILES / f"{tool}.yaml").exists()
    ),
    _setup(
        "labelled-shard",
        "all GPU nodes are in a labelled shard, and the default shard has none",
        lambda part: _add_shard(part, "gpu-nodes", GPU_NODES),
        profile=_with(canary_queues=[]),
        settings=("disruptive=true",),
    ),
    _setup(
        "own-pool-label", "half the GPU nodes are in a shard by the site's own label", _split_by_own_label, checks=_PODS
    ),
    _setup(
        "queue-in-small-shard",
        "there are two labelled shards, and the canary's queue is in the smaller",
        _split_in_two,
        key="kai.node_pool",
        remedy=("kai.node_pool=small",),
        checks=_CANARY,
    ),
    _setup(
        "half-cards",
        "a tenant holds half a card on each node",
        _add_tenants,
        checks=("kai", "-k", "one_device or released"),
        demand=_tenants_are_spared,
        quick=True,
    ),
    _setup(
        "nvfractions",
        "GPUs are shared in the NvFractions mode of KAI 0.18, which sets no GPU_PORTION",
        _use_nvfractions,
        checks=_SHARING,
    ),
    _setup(
        "renamed",
        "KAI has other namespaces, scheduler name and queue label, and serves only labelled namespaces",
        lambda part: _install(part, _RENAMED),
        profile=_with(workloads=[]),  # the lab's manifests name the stock scheduler
        checks=_PODS,
    ),
    _setup(
        "namespace-not-served",
        "KAI serves only labelled namespaces, and the profile's is not one",
        _serve_chosen_namespaces,
        settings=("kubernetes.namespace=default",),
        key="kubernetes.namespace",
        remedy=("kubernetes.namespace=gpu-tenant",),
        checks=_CANARY,
    ),
    _setup(
        "own-priority-classes",
        "the site has its own priority classes, and none of KAI's",
        _replace_the_classes,
        profile=_with(priority_classes=_OWN_CLASSES),
        checks=("-n3", "kai", "-k", "test_priority or quota_is_held"),
    ),
    _setup(
        "policy-against-sharing",
        "an admission policy refuses pods that share a GPU",
        _forbid_sharing,
        key="kai.gpu_sharing",
        remedy=("kai.gpu_sharing=false",),
        checks=("kai", "-k", "webhook or released"),
    ),
    _setup(
        "policy-on-queues",
        "an admission policy wants an owner label on every queue",
        _demand_an_owner,
        key="kubernetes.labels",
        remedy=("kubernetes.labels={owner: platform}",),
        checks=("kai", "-k", "queue_webhook or bound_by_kai"),
    ),
    _setup(
        "kuberay-in-one-namespace",
        "KubeRay serves one namespace, and the profile says that RayClusters must work",
        _confine_kuberay,
        profile=_with(kinds=["RayCluster"]),
        key="kubernetes.namespace",
        remedy=("kubernetes.namespace=default",),
        checks=("kai", "-k", "test_kinds and RayCluster"),
    ),
    _setup(
        "small-quota",
        "the namespace's ResourceQuota is three GPUs, and counts waiting pods too",
        _limit_the_namespace,
        settings=("kubernetes.namespace=default",),
        checks=("-n3", "kai", "-k", "test_gang or test_kinds or test_priority"),
    ),
    _setup(
        "autoscaler",
        "a pending pod that a new node could serve would start one; a policy stands in for the autoscaler",
        _watch_for_scale_ups,
        checks=("-n3", "kai", "-k", "gpu_limit or test_gang or test_kinds or preempted or test_sharing"),
        demand=_tenants_are_spared,
    ),
    _setup(
        "no-memory-label",
        "no node says how much memory its cards have, as without feature discovery or on GB10 (KAI's issue 706)",
        _drop_the_memory_label,
        checks=("-n3", "kai", "-k", "test_sharing"),
    ),
    _setup(
        "single-mig",
        "every card is seven MIG slices, each offered as a GPU (KAI's issue 194)",
        _slice_the_cards,
        checks=("-n3", "kai", "-k", "sees or test_sharing"),
    ),
    _setup(
        "some-mig",
        "the same on all nodes but one, which alone can share its cards",
        partial(_slice_the_cards, nodes=GPU_NODES[:-1]),
        checks=("-n3", "kai", "-k", "test_sharing"),
        demand=_all_passed,
    ),
    _setup(
        "two-topologies",
        "half the GPU nodes are in racks, and the others in a Topology of their own",
        _split_between_topologies,
        checks=_TOPOLOGY,
        demand=_all_passed,
    ),
    _setup("one-domain", "all GPU nodes are in one domain of the only level", _have_one_domain, checks=_TOPOLOGY),
    _setup(
        "busy-racks",
        "a tenant's preemptible pod runs on each node of each rack",
        _add_tenants,
        checks=_TOPOLOGY,
        demand=lambda run, facts: _all_passed(run, facts) or _tenants_are_spared(run, facts),
    ),
    Setup(
        "kai-image-without-ray",
        "the image that the profile names for Ray has no Ray",
        profile=_with(ray_image="lab/plain"),
        key="kai.ray_image",
        remedy=("kai.ray_image=lab/ray",),
        checks=("kai/test_ray.py",),
        foreseen=False,
        demand=_all_passed,
        quick=True,
    ),
    _setup(
        "own-manifests",
        "the site's manifests have every kind, secrets and privileges, and one is beyond the budget",
        _add_tenants,
        profile=_with(workloads=[str(WORKLOAD_FILES / "many-kinds.yaml")]),
        checks=("kai", "-k", "test_site_workloads"),
        demand=lambda run, facts: (
            "a secret was reported" * ("classified" in repr(run)) or _tenants_are_spared(run, facts)
        ),
    ),
]
