"""For `init`: the keys without which a run on this cluster would be blocked. Creates nothing."""

import re
from collections import Counter
from contextlib import suppress

from seatrial.clients.kubernetes import nodes, states
from seatrial.clients.kubernetes.api import Forbidden
from seatrial.clients.kubernetes.dra import Dra
from seatrial.clients.kubernetes.fitting import NVIDIA
from seatrial.clients.kubernetes.permissions import Permission, missing_verbs
from seatrial.clients.kubernetes.ranks import RankHost
from seatrial.clients.kubernetes.resources import NAMESPACES, PODS, Json, dig, quantity
from seatrial.profile.kubernetes import KubernetesSection

_DEPLOYED = "seatrial"  # the namespace of deploy/rbac.yaml
_SLICES = re.compile(r"nvidia\.com/(mig-.*|gpu\.shared)")
_GPU_WORD = r"(nvidia[-_]?)?(gpus?|accelerator)([-_]?(nodes?|only|pool))?|nvidia"
_CHEAP_OR_OTHER_CPU = (
    "kubernetes.azure.com/scalesetpriority",
    "cloud.google.com/gke-spot",
    "cloud.google.com/gke-preemptible",
    "kubernetes.io/arch",
)
_EXAMPLE_DRIVER = "gpu.example.com"
_SIMULATOR_LABELS = {"run.ai/simulated-gpu-node-pool", "run.ai/fake.gpu"}
_SIMULATED = {
    "simulated_gpus": True,
    "list_gpus": "printenv MOCK_NVIDIA_VISIBLE_DEVICES || printenv NVIDIA_VISIBLE_DEVICES",
}


def survey(cluster: RankHost) -> Json:
    section, every = cluster.section, list(cluster.scope.objects())
    keys: Json = {"gpu_resource": gpu_resource(every, section)}
    section = section.model_copy(update=keys)
    dra = _dra(cluster, has_gpus=any(_offers(node, section) for node in every))
    with_gpus = [node for node in every if nodes.read_node(node, section, dra=dra.offer_of(node))]
    if needed := tolerations(with_gpus, section):
        keys["tolerations"] = needed
    if not section.namespace and (namespace := _namespace(cluster)):
        keys["namespace"] = namespace
    keys |= _dra_keys(cluster, dra, every, keys.get("namespace") or section.namespace or "")
    if keys.get("dra_driver") == _EXAMPLE_DRIVER:
        return keys | {"simulated_gpus": True}
    if any(_SIMULATOR_LABELS & dig(node, "metadata", "labels", default={}).keys() for node in with_gpus):
        return keys | _SIMULATED
    if with_gpus and not section.runtime_class and _has_nvidia_runtime(cluster, with_gpus[0], keys.get("namespace")):
        keys["runtime_class"] = NVIDIA
    return keys


def gpu_resource(every: list[Json], section: KubernetesSection) -> str:
    """Where every card is handed out in slices under another name, the name that most nodes offer."""
    offers = (dig(node, "status", "allocatable", default={}) for node in every)
    names = Counter(name for offer in offers for name, amount in offer.items() if quantity(amount))
    slices = [name for name, _ in names.most_common() if _SLICES.fullmatch(name)]
    return slices[0] if slices and not names[section.gpu_resource] else section.gpu_resource


def tolerations(with_gpus: list[Json], section: KubernetesSection) -> list[Json]:
    """For taints that say what a node is, such as AKS's `sku=gpu`. One that may say whose it is is left alone."""
    found = []
    for taint in (taint for node in with_gpus for taint in states.barring_taints(node, section)):
        key, value = taint["key"], taint.get("value", "")
        by_key = re.fullmatch(_GPU_WORD, key.rpartition("/")[2], re.I) and value.lower() in ("", "true", "present", "1")
        if by_key or re.fullmatch(_GPU_WORD, value, re.I) or key in _CHEAP_OR_OTHER_CPU:
            toleration = {"key": key, **({"value": value} if value else {}), "effect": taint["effect"]}
            found += [toleration] if toleration not in found else []
    return found


def _offers(node: Json, section: KubernetesSection) -> bool:
    return bool(quantity(dig(node, "status", "allocatable", section.gpu_resource, default=0)))


def _dra(cluster: RankHost, *, has_gpus: bool) -> Dra:
    """The profile's driver or, if the cluster has GPUs in no other way, the one driver that seems to have some."""
    dra = cluster.scope.dra
    if has_gpus or dra.offers or "dra_driver" in cluster.section.model_fields_set:
        return dra
    others = dra.other_drivers()
    return Dra(cluster.run, cluster.api, others[0]) if len(others) == 1 else dra


def _dra_keys(cluster: RankHost, dra: Dra, every: list[Json], namespace: str) -> Json:
    """`dra: true` makes a driver that has stopped everywhere a failure. Nodes that come and go may all be away."""
    section = cluster.section
    using = [node for node in every if node["metadata"]["name"] in dra.offers]
    if not using:
        return {}
    keys: Json = {"dra_driver": dra.driver} if dra.driver != section.dra_driver else {}
    lacks = dra.hindrance or missing_verbs(cluster.api, Permission("create get delete", dra.claims, "", namespace))
    if not lacks and not all(map(states.comes_and_goes, using)):
        keys["dra"] = True
    classes = dra.device_classes() or {}
    ours = [name for name, each in classes.items() if dra.driver in str(each.get("spec")) and "vfio" not in name]
    if not section.device_class and dra.driver not in classes and len(ours) == 1:
        keys["device_class"] = ours[0]
    return keys


def _namespace(cluster: RankHost) -> str:
    """For a user who may make none: one in which that user may run pods."""
    api = cluster.api
    if not missing_verbs(api, Permission("create", NAMESPACES, "")):
        return ""
    candidates = filter(None, [api.credentials.namespace, _DEPLOYED])
    return next((name for name in candidates if not missing_verbs(api, Permission("create", PODS, "", name))), "")


def _has_nvidia_runtime(cluster: RankHost, node: Json, namespace: str | None) -> bool:
    """Under CRI-O, as on OpenShift, the class may exist with no runtime behind it, so only a running pod proves it."""
    with suppress(Forbidden):
        running = (pod for pod in nodes.pods_on(cluster.api, node["metadata"]["name"]) if _is_running(pod))
        if any(pod["spec"].get("runtimeClassName") == NVIDIA for pod in running):
            return True
        if "cri-o" not in dig(node, "status", "nodeInfo", "containerRuntimeVersion", default=""):
            with cluster.fitting.dry_runs():
                return cluster.fitting.has_runtime_class(NVIDIA, namespace or cluster.namespace)
    return False


def _is_running(pod: Json) -> bool:
    return bool(dig(pod, "status", "phase") == "Running")
