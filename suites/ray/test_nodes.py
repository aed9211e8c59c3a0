from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.clients.ray.findings import RollCall, Versions
from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.ray import Ray

pytestmark = pytest.mark.ray


@pytest.mark.smoke
@pytest.mark.creates("1 job or ray:// session for all of Ray's basic probes", "1 task on each node")
def test_every_node_runs_work(ray: Ray) -> None:
    """Every live node runs a task that is pinned to it, as shown by the node's id."""
    roll_call = RollCall(ray.basic_probe("roll_call")).record()

    assert not roll_call.silent, f"Ray counts these nodes as alive, but they ran no task: {listing(roll_call.silent)}"
    assert roll_call.versions, "Ray has no live node"


@pytest.mark.smoke
@pytest.mark.requires("ray.inventory")
def test_inventory_is_all_there(ray: Ray) -> None:
    """The live nodes, their CPUs and their GPUs are no fewer than the profile declares."""
    nodes = ray.nodes()
    nodes.record(ray.declared)

    missing = nodes.shortfalls(ray.declared)
    assert not missing, f"Ray has {listing(missing)}; {nodes.suspects()}"


@pytest.mark.creates("1 job or ray:// session for all of Ray's basic probes")
def test_versions_agree(ray: Ray) -> None:
    """Every node runs tasks under the same Ray and the same Python, down to the patch level."""
    versions = Versions(ray.require_working_nodes(1))

    assert not versions.odd, f"{listing(versions.odd, separator='; ')}, where the other nodes have {versions.usual}"
