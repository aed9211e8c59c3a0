"""The site's own manifests."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai

pytestmark = pytest.mark.kai


@pytest.mark.gpu
@pytest.mark.requires("kai.workloads")
@pytest.mark.creates(
    "queues", "up to 2 copies of each workload in kai.workloads, with our image and at most 1 GPU a pod"
)
def test_site_workloads_are_scheduled_as_gangs(kai: Kai) -> None:
    """KAI makes a gang of a harmless copy of each of the site's workloads, and within the budget binds it as one."""
    from seatrial.clients.kai.rehearsal import Rehearsal

    rehearsal = Rehearsal(kai)
    for workload in rehearsal.read():
        with rehearsal.trying(workload):
            minimum = rehearsal.require_a_gang(workload)
            rehearsal.see_it_bind(workload, minimum)
    rehearsal.require_no_trouble()
