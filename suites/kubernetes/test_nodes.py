from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence
from seatrial.errors import Blocked, NodesFailed
from seatrial.text import listing, plural

if TYPE_CHECKING:
    from seatrial.clients.kubernetes import Kubernetes

pytestmark = [pytest.mark.kubernetes, pytest.mark.gpu, pytest.mark.nodes]


@pytest.mark.smoke
def test_no_node_is_down(kubernetes: Kubernetes) -> None:
    """Every GPU node is Ready, has no taint for pressure or a lost network, and offers GPUs."""
    rows = kubernetes.node_states()
    if not rows:
        hint = "Check the device plugin or kubernetes.dra_driver, and kubernetes.gpu_resource and node_selector."
        raise Blocked("Kubernetes lists no node with GPUs", hint=hint)
    for row in rows:
        evidence.node(row)

    if down := [row for row in rows if row.standing == "failed"]:
        accounts = listing((f"{row.name}: {row.detail}" for row in down), separator="; ")
        raise NodesFailed(
            f"{len(down):,} of {plural(len(rows), 'GPU node')} cannot run GPU work: {accounts}",
            nodes=[row.name for row in down],
            hint="See `kubectl describe node`. To go on without a node, name it in a waiver.",
        )
