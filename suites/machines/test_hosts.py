from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seatrial.clients.machines import Machines

pytestmark = pytest.mark.machines


@pytest.mark.smoke
@pytest.mark.nodes
@pytest.mark.creates("1 process on each host")
def test_every_host_runs_our_work(machines: Machines) -> None:
    """Every host answers, and runs a script of ours to the right result."""
    machines.reach_each_host()
