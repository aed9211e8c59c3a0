from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seatrial.clients.ray import Ray

pytestmark = pytest.mark.ray


@pytest.mark.smoke
@pytest.mark.requires("ray.client")
@pytest.mark.creates("a ray:// session", "1 task on each node")
def test_a_fresh_session_reaches_every_node(ray: Ray) -> None:
    """A new ray:// session opens, and through it every live node runs a task, as shown by the node's id."""
    ray.roll_call_through_client().require_everyone()
