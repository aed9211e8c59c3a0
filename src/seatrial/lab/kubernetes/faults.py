"""Ways in which a cluster cannot be reached, and in which its nodes break."""

import signal

from seatrial.lab.faults import Fault
from seatrial.lab.kubernetes import credentials, nodes
from seatrial.lab.kubernetes.objects import GPU, Object
from seatrial.lab.kubernetes.part import Kubernetes
from seatrial.lab.kubernetes.setups.dra import HALF, on_dra

PREFLIGHT = ("kubernetes/test_preflight.py::test_is_reachable",)
DOWN = "kubernetes/test_nodes.py::test_no_node_is_down"
INVENTORY = "kubernetes/test_fleet.py::test_every_gpu_is_there"
PUBLISHES = "kubernetes/test_dra.py::test_every_dra_node_publishes_its_devices"
ONE_CLAIM = "kubernetes/test_dra.py::test_claim_is_allocated_seen_in_the_pod_and_released"
TWO_CLAIMS = "kubernetes/test_dra.py::test_two_claims_get_different_devices"
QUICK = ("timeouts.call=2s", "timeouts.retry=1s")


def _trust_a_stranger(part: Kubernetes) -> None:
    stranger = part.folder / "stranger"
    stranger.mkdir(exist_ok=True)
    credentials.issue(stranger)
    part.write_kubeconfig(authority=stranger / "ca.crt")


def _node_fault(
    name: str, summary: str, checks: tuple[str, ...], says: str, count: int, status: Object, **labels: None
) -> Fault:
    """The last `count` GPU nodes get that status, and lose those labels."""
    paths = [f"/api/v1/nodes/{node}" for node in nodes.GPU_NODES[-count:]]

    def apply(part: Kubernetes) -> None:
        for path in paths:
            part.admin.patch(f"{path}/status", {"status": status, "metadata": {"labels": labels}})

    def mend(part: Kubernetes) -> None:
        for node, path in zip(nodes.GPU_NODES[-count:], paths, strict=True):
            part.admin.patch(f"{path}/status", nodes.node(node, part.agent_port, part.version))

    return Fault(f"kubernetes-{name}", summary, checks, says, apply, mend, QUICK[1:])


def _dra_fault(name: str, summary: str, checks: tuple[str, ...], says: str, *settings: str, cards: int = 4) -> Fault:
    """Half the GPU nodes use DRA, and the last publishes so many `cards`. The agent plays the rest by the name."""
    changes = on_dra(HALF, cards={"gpu-4": cards})
    return Fault(f"kubernetes-dra-{name}", summary, checks, says, changes.apply, changes.mend, settings)


FAULTS = [
    _dra_fault(
        "driver-down",
        "a node's DRA driver has stopped, and its ResourceSlices are gone",
        (PUBLISHES, DOWN, INVENTORY),
        "gpu-4(: .*gpu.nvidia.com publishes no| has 0 of 4 GPUs)",
        cards=0,
    ),
    _dra_fault(
        "card-unpublished",
        "a node's DRA driver finds three of its four cards",
        (PUBLISHES, INVENTORY),
        "gpu-4(: it publishes 3 of its| has 3 of) 4 GPUs",
        cards=3,
    ),
    _dra_fault(
        "no-cdi",
        "the container runtime ignores the devices of a claim",
        (ONE_CLAIM, TWO_CLAIMS),
        "was allocated gpu-.*the pod sees no GPU",
    ),
    _dra_fault("same-card", "the DRA driver gives every claim the node's first card", (TWO_CLAIMS,), "both see"),
    _dra_fault(
        "device-not-returned",
        "the DRA driver never takes a device back, so the pod never goes",
        (ONE_CLAIM,),
        "to be released.*the pod is still terminating",
        "timeouts.cleanup=4s",
        "kubernetes.namespace=default",
    ),
    _node_fault(
        "nodes-not-ready",
        "three of the four GPU nodes have stopped reporting",
        (DOWN, INVENTORY),
        "gpu-2.*gpu-3.*gpu-4: it is not Ready",
        3,
        {"conditions": [{"type": "Ready", "status": "Unknown", "message": "Kubelet stopped posting node status."}]},
    ),
    _node_fault(
        "driver-never-came-up",
        "a node has cards, and neither a driver nor feature discovery",
        (DOWN, INVENTORY),
        "gpu-4(: it offers no nvidia.com/gpu| has 0 of 4 GPUs)",
        1,
        {"capacity": {GPU: None}, "allocatable": {GPU: None}},
        **{"nvidia.com/gpu.count": None, "nvidia.com/gpu.product": None},
    ),
    _node_fault(
        "kubelet-serves-no-logs",
        "the API server cannot reach one node's kubelet",
        (INVENTORY,),
        "gpu-4: the kubelet of gpu-4 does not serve the log",
        1,
        {"addresses": [{"type": "Hostname", "address": "gpu-4"}]},
    ),
    Fault(
        "kubernetes-api-down",
        "the API server is stopped",
        PREFLIGHT,
        "refused",
        apply=lambda part: part.end("kube-apiserver"),
        mend=Kubernetes.start_control_plane,
        settings=QUICK,
    ),
    Fault(
        "kubernetes-api-silent",
        "the API server accepts connections and never answers",
        PREFLIGHT,
        "not answer|no answer",
        apply=lambda part: part.children["kube-apiserver"].send_signal(signal.SIGSTOP),
        mend=lambda part: part.children["kube-apiserver"].send_signal(signal.SIGCONT),
        settings=QUICK,
    ),
    Fault(
        "kubernetes-token-revoked",
        "the kubeconfig's token is no longer accepted",
        PREFLIGHT,
        "401",
        apply=lambda part: part.write_kubeconfig(token="revoked-token"),
        mend=Kubernetes.write_kubeconfig,
    ),
    Fault(
        "kubernetes-wrong-certificate",
        "the API server's certificate is not from the authority in the kubeconfig",
        PREFLIGHT,
        "certificate",
        apply=_trust_a_stranger,
        mend=Kubernetes.write_kubeconfig,
    ),
]
