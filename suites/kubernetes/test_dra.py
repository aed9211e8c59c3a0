"""Dynamic Resource Allocation. These checks are not applicable where no node gives out its GPUs that way."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence
from seatrial.errors import NodesFailed
from seatrial.text import listing, plural

if TYPE_CHECKING:
    from seatrial.clients.kubernetes import Kubernetes

pytestmark = [pytest.mark.kubernetes, pytest.mark.gpu, pytest.mark.nodes]

_NOT_HANDED_OVER = "Look at the DRA driver's pod on that node, and see that its container runtime has CDI turned on."


def test_every_dra_node_publishes_its_devices(kubernetes: Kubernetes) -> None:
    """Each node that gives out GPUs through DRA publishes all its cards in whole pools, and none is tainted."""
    rows = kubernetes.claims().node_states()
    for row in rows:
        evidence.node(row)

    if faulty := [row for row in rows if row.standing == "failed"]:
        accounts = listing((f"{row.name}: {row.detail}" for row in faulty), separator="; ")
        raise NodesFailed(
            f"GPUs are missing from DRA on {len(faulty):,} of {plural(len(rows), 'node')}: {accounts}",
            nodes=[row.name for row in faulty],
            hint="See `kubectl get resourceslices`, and the log of the DRA driver's pod on that node.",
        )


@pytest.mark.creates("1 pod and 1 ResourceClaim with 1 GPU, where DRA gives out GPUs")
def test_claim_is_allocated_seen_in_the_pod_and_released(kubernetes: Kubernetes) -> None:
    """A claim for a GPU is allocated a device, its pod sees that one and no other, and it is free once the pod goes."""
    claims = kubernetes.claims()
    [holder] = claims.hold(1)
    if not holder.sees_only_its_device:
        raise NodesFailed(str(holder), hint=_NOT_HANDED_OVER, node=holder.node)

    claims.wait_until_released(holder)


@pytest.mark.creates("2 pods and 2 ResourceClaims with 1 GPU each, where DRA gives out GPUs")
def test_two_claims_get_different_devices(kubernetes: Kubernetes) -> None:
    """Two claims on one node at one moment are allocated different devices, and each pod sees only its own."""
    one, other = kubernetes.claims().hold(2)
    assert one.device != other.device, f"the scheduler allocated {one.device.name} on {one.node} to two claims at once"
    if shared := one.sees & other.sees:
        reason = f"two pods on {one.node} each have a claim of their own, and both see {min(shared)}"
        raise NodesFailed(reason, hint=_NOT_HANDED_OVER, node=one.node)
    for holder in (one, other):
        if not holder.sees_only_its_device:
            raise NodesFailed(str(holder), hint=_NOT_HANDED_OVER, node=holder.node)
