from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.errors import NodesFailed
from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.ray import Ray

pytestmark = pytest.mark.ray


@pytest.mark.smoke
@pytest.mark.creates("1 job or ray:// session for all of Ray's basic probes", "1 task on each node")
def test_every_node_runs_work(ray: Ray) -> None:
    """Every live node runs a task that is pinned to it, as shown by the node's id."""
    ray.roll_call().require_everyone()


@pytest.mark.smoke
@pytest.mark.requires("ray.inventory")
def test_inventory_is_all_there(ray: Ray) -> None:
    """The live nodes, their CPUs and their GPUs are no fewer than the profile declares."""
    ray.inventory().require_all(ray.declared)


@pytest.mark.creates("1 job or ray:// session for all of Ray's basic probes")
def test_versions_agree(ray: Ray) -> None:
    """Every node runs tasks under the same Ray and the same Python, down to the patch level."""
    versions = ray.versions()

    if versions.odd:
        reason = f"{listing(versions.odd, separator='; ')}, where the other nodes have {versions.usual}"
        raise NodesFailed(reason, nodes=versions.odd_nodes)
