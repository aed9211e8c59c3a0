"""Set-ups from real sites' guides and from bug reports. Policies stand in for their webhooks."""

import contextlib
import threading

from seatrial.lab.kubernetes.api import ApiError
from seatrial.lab.kubernetes.objects import GPU, collection, name_of
from seatrial.lab.kubernetes.part import Kubernetes
from seatrial.lab.kubernetes.quirks import Quirks
from seatrial.lab.kubernetes.setups.changes import Changes, from_init, item, on_every_node, proves, setup
from seatrial.lab.kubernetes.setups.clusters import NO_DISCOVERY, from_init_without_names, node_with
from seatrial.lab.kubernetes.setups.policies import IN_DEFAULT, RBAC, as_guest, guest_is, may
from seatrial.lab.setups import Setup, slow_start

_SWEEP = ("kubernetes/test_fleet.py::test_every_gpu_is_there", "kubernetes/test_fleet.py::test_every_gpu_computes")
_AND_ISOLATION = (
    *_SWEEP,
    "kubernetes/test_fleet.py::test_two_workloads_get_different_gpus",
    "kubernetes/test_fleet.py::test_work_without_a_gpu_sees_none",
)
_GPUS = f"quantity(string(object.spec.containers[0].resources.?limits[?'{GPU}'].orValue('0'))).asInteger()"

# nationalresearchplatform.org/documentation/userdocs/start/policies, and its tutorial on scheduling
_WITHIN_A_FIFTH = (
    "['cpu', 'memory'].all(r, variables.main.resources.?limits[?r].hasValue()"
    " && quantity(string(variables.main.resources.limits[r])).asApproximateFloat()"
    " <= 1.2 * quantity(string(variables.main.resources.requests[r])).asApproximateFloat())"
)
_NAUTILUS = Changes(
    [
        item("v1", "Namespace", "seatrial"),
        item(
            f"{RBAC}/v1", "ClusterRole", "tenant-reads", rules=[may("list", "nodes"), may("list watch", "pods events")]
        ),
        item(f"{RBAC}/v1", "ClusterRole", "tenant-runs", rules=[may("*", "pods pods/log configmaps events")]),
        guest_is("tenant-reads"),
        guest_is("tenant-runs", "seatrial"),
    ],
    {
        _WITHIN_A_FIFTH: "Your resource limits must be within 20% of the resource requests",
        f"{_GPUS} <= 2": "PODs without controllers are limited to 2 GPUs, 16 cores and 32 GB of RAM",
    },
)

# Project-HAMi/HAMi, issues 960 and 1535: its scheduler places no pod that asks for more GPUs than a node has cards.
_HAMI_NODE = node_with({"gpu": "on", "nvidia.com/gpu.replicas": "1"}, offers={GPU: "40"})
_HAMI_NODE["metadata"]["annotations"] = {
    "hami.io/node-nvidia-register": "".join(f"GPU-{n},10,81559,100,NVIDIA-NVIDIA H100,0,true:" for n in range(4))
}
_HAMI = Changes(
    rules={f"{_GPUS} == 0 || !has(object.spec.nodeName)": "pod has node assigned"},
    mutations={f"{_GPUS} > 4": "nodeSelector: {'lab.example/enough-cards': 'true'}"},
    on_nodes=on_every_node(_HAMI_NODE),
    quirks=Quirks(replicas=10),
)

# docs.eidf.ac.uk/services/gpuservice/policies, and Kueue's guide to plain pods
_QUEUE = "kueue.x-k8s.io/queue-name"
_QUEUED = f"object.metadata.?labels[?'{_QUEUE}'].hasValue()"
_KUEUE = Changes(
    rules={_QUEUED: f"The label '{_QUEUE}' is either missing or does not have a value set."},
    mutations={_QUEUED: "schedulingGates: [Object.spec.schedulingGates{name: 'kueue.x-k8s.io/admission'}]"},
)
_kueue_is_gone = threading.Event()


def _start_kueue(part: Kubernetes) -> None:
    def admit() -> None:
        pods = collection("v1", "Pod", "default")
        while not _kueue_is_gone.wait(1):
            with contextlib.suppress(ApiError):
                for pod in part.admin.get(f"{pods}?fieldSelector=spec.nodeName=")["items"]:
                    part.admin.patch(f"{pods}/{name_of(pod)}", {"spec": {"schedulingGates": None}})

    _KUEUE.apply(part)
    _kueue_is_gone.clear()
    threading.Thread(target=admit, daemon=True).start()


def _stop_kueue(part: Kubernetes) -> None:
    _kueue_is_gone.set()
    _KUEUE.mend(part)


# MicrosoftDocs/azure-docs, issues 54315 and 54915. No agent plays this node.
_VIRTUAL = item("v1", "Node", "virtual-node-aci-linux") | node_with(
    {"type": "virtual-kubelet", "kubernetes.io/role": "agent", "kubernetes.io/os": "linux"},
    "virtual-kubelet.io/provider=azure",
    {"cpu": "10k", "memory": "4Ti", "pods": "5k", GPU: "100"},
    kubeletVersion="v1.25.0-vk-azure-aci-1.6.2",
)
_VIRTUAL["metadata"]["name"] = "virtual-node-aci-linux"
_VIRTUAL["status"]["conditions"] = [{"type": "Ready", "status": "True"}]

# docs.digitalocean.com/products/kubernetes: nodes are replaced, under new names, at each upgrade and resize.
_DOKS = {
    "doks.digitalocean.com/node-pool": "gpu-pool",
    "doks.digitalocean.com/gpu-brand": "nvidia",
    "doks.digitalocean.com/gpu-model": "h100",
    "node.kubernetes.io/instance-type": "gpu-h100x8-640gb",
}

SETUPS = [
    setup(
        "default-namespace-closed",
        "Kyverno's `disallow-default-namespace` policy",
        Changes(rules={"request.namespace != 'default'": "Using 'default' namespace is not allowed."}),
        checks=_SWEEP,
        demand=proves(),
    ),
    setup(
        "nautilus",
        "as on Nautilus: nodes may only be listed, limits stay near requests, and a bare pod gets two GPUs",
        _NAUTILUS,
        profile=lambda profile: from_init(as_guest(profile)),
        checks=_AND_ISOLATION,
        demand=proves(note="only 2 GPUs"),
    ),
    setup(
        "hami",
        "HAMi offers each card ten times, refuses `nodeName`, and gives a pod each card at most once",
        _HAMI,
        settings=IN_DEFAULT,
        checks=_AND_ISOLATION,
        demand=proves(),
    ),
    Setup(
        "kubernetes-kueue",
        "every pod must name a queue of Kueue, which holds it behind a scheduling gate",
        _start_kueue,
        _stop_kueue,
        key="kubernetes.labels",
        remedy=(f"kubernetes.labels={{{_QUEUE}: user-queue}}",),
        settings=IN_DEFAULT,
        checks=_AND_ISOLATION,
        demand=proves(),
    ),
    setup(
        "limit-range-on-gpus",
        "a LimitRange allows two GPUs, and so gives two to a pod that asks for none (Kubernetes' issue 74507)",
        Changes(
            [item("v1", "LimitRange", "team", "default", spec={"limits": [{"type": "Container", "max": {GPU: "2"}}]})]
        ),
        settings=IN_DEFAULT,
        checks=_AND_ISOLATION,
        demand=proves(note="only 2 GPUs"),
    ),
    setup(
        "virtual-node",
        "AKS's virtual node claims 100 GPUs, and would rent them; `init` writes the profile",
        Changes([_VIRTUAL]),
        profile=from_init,
        settings=IN_DEFAULT,
        checks=(*_SWEEP, "kubernetes/test_nodes.py"),
        demand=lambda run, _: "; ".join(f"{n.name} is {n.standing}" for n in run.nodes if n.standing != "passed"),
    ),
    setup(
        "digitalocean",
        "a node pool of DigitalOcean's, whose nodes come and go; `init` writes the profile",
        Changes(on_nodes=on_every_node(node_with(NO_DISCOVERY | _DOKS, f"{GPU}="))),
        profile=from_init_without_names,
        settings=IN_DEFAULT,
        checks=_SWEEP,
        demand=proves(),
    ),
    slow_start("kubernetes", "pod", checks=_SWEEP),
]
