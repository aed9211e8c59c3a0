from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.clients.ray.findings import RollCall
from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.ray import Ray

pytestmark = pytest.mark.ray


@pytest.mark.smoke
@pytest.mark.requires("ray.client")
@pytest.mark.creates("a ray:// session", "1 task on each node")
def test_a_fresh_session_reaches_every_node(ray: Ray) -> None:
    """A new ray:// session opens, and through it every live node runs a task, as shown by the node's id."""
    roll_call = RollCall(ray.client_probe("roll_call")).record()

    assert not roll_call.silent, f"Ray counts these nodes as alive, but they ran no task: {listing(roll_call.silent)}"
    assert roll_call.versions, "Ray has no live node"
