"""Sites that give out GPUs through DRA, on all their nodes or on some."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from seatrial.lab.kubernetes import dra
from seatrial.lab.kubernetes.nodes import GPU_NODES
from seatrial.lab.kubernetes.objects import GPU, Object
from seatrial.lab.kubernetes.setups.changes import Changes, from_init, item, proves, setup
from seatrial.lab.kubernetes.setups.clusters import NO_DISCOVERY, node_with
from seatrial.lab.kubernetes.setups.policies import IN_DEFAULT, RBAC, as_guest, guest_is, may
from seatrial.records import RunRecord

HALF = GPU_NODES[2:]


def on_dra(
    nodes: Sequence[str], *more: Object, cards: Mapping[str, int] | None = None, labels: Object | None = None
) -> Changes:
    """These nodes have no device plugin, and publish all their cards or so many `cards`."""
    slices = [each for node in nodes for each in dra.slices(node, (cards or {}).get(node, 4))]
    classes = [] if any(each["kind"] == "DeviceClass" for each in more) else [dra.device_class()]
    node = node_with({"nvidia.com/dra-kubelet-plugin": "true"} if labels is None else labels, offers={GPU: None})
    return Changes([*classes, *slices, *more], on_nodes=dict.fromkeys(nodes, node))


def tenant(node: str, gpus: int) -> list[Object]:
    """Someone else's pod, which holds so many GPUs by a claim."""
    request = {"name": "gpus", "exactly": {"deviceClassName": dra.DRIVER, "count": gpus}}
    pod = {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "resourceClaims": [{"name": "gpus", "resourceClaimName": "tenant"}],
        "containers": [{"name": "main", "image": "trainer", "resources": {"claims": [{"name": "gpus"}]}}],
    }
    claim = item(dra.VERSION, "ResourceClaim", "tenant", "default", spec={"devices": {"requests": [request]}})
    return [claim, item("v1", "Pod", "tenant", "default", spec=pod)]


def _claims_are(outcome: str, passed: int = len(GPU_NODES), note: str = "") -> Callable[[RunRecord, Any], str]:
    def demand(run: RunRecord, facts: Any) -> str:
        outcomes = [check.outcome for check in run.checks if "/test_dra.py" in check.id]
        return proves(passed, note)(run, facts) if set(outcomes) == {outcome} else f"the DRA checks are {outcomes}"

    return demand


_NO_GPUS = [each for node in GPU_NODES for each in dra.slices(node, 2, driver="compute-domain.nvidia.com")]
_QUOTA = {"hard": {"h100.deviceclass.resource.k8s.io/devices": "2"}}
_MAY_LIST_SLICES = may("list", "resourceslices") | {"apiGroups": ["resource.k8s.io"]}
_NO_CLAIMS = [
    item(f"{RBAC}/v1", "ClusterRole", "tenant-reads", rules=[may("get list watch", "nodes pods"), _MAY_LIST_SLICES]),
    item(f"{RBAC}/v1", "ClusterRole", "tenant-runs", rules=[may("*", "pods pods/log configmaps events")]),
    guest_is("tenant-reads"),
    guest_is("tenant-runs", "default"),
]

SETUPS = [
    setup(
        "dra",
        "every GPU is given out through DRA, and KAI is installed",
        on_dra(GPU_NODES),
        systems=("kubernetes", "kai"),
        demand=_claims_are("passed", note="KAI's scheduling of GPUs is not proven"),
    ),
    setup(
        "dra-mixed",
        "half the nodes use DRA and have no GPU labels; all have compute domains; a tenant's claim holds three GPUs",
        on_dra(HALF, *_NO_GPUS, *dra.slices("gpu-4", 1, generation=1), *tenant("gpu-3", 3), labels=NO_DISCOVERY),
        systems=("kubernetes", "kai"),
        demand=_claims_are("passed"),
    ),
    setup(
        "dra-own-class",
        "the site has its own DeviceClass in place of NVIDIA's",
        on_dra(GPU_NODES, dra.device_class("h100")),
        key="kubernetes.device_class",
        remedy=("kubernetes.device_class=h100",),
        settings=IN_DEFAULT,
        demand=_claims_are("passed"),
    ),
    setup(
        "dra-quota-after-init",
        "the same class, of which the namespace may claim 2 GPUs; `init` writes the profile",
        on_dra(GPU_NODES, dra.device_class("h100"), item("v1", "ResourceQuota", "team", "default", spec=_QUOTA)),
        profile=from_init,
        settings=IN_DEFAULT,
        demand=_claims_are("passed", note="only 2 GPUs"),
    ),
    setup(
        "dra-without-rights",
        "half the nodes use DRA, and the user may list ResourceSlices and make no claim",
        on_dra(HALF, *_NO_CLAIMS),
        profile=as_guest,
        settings=IN_DEFAULT,
        demand=_claims_are("not_applicable", len(HALF)),
    ),
]
