"""A site's own check, for `seatrial run`: take the inventory, and count what is free."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seatrial.clients.kubernetes.system import Kubernetes


def test_every_node_is_counted(kubernetes: Kubernetes) -> None:
    full = [node for node, free in kubernetes.free_gpus().items() if free == 0]
    assert len(kubernetes.gpu_nodes()) >= len(full) == int(os.environ["FULL_NODES"])
