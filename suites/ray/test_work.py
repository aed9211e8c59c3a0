from __future__ import annotations

from itertools import accumulate
from typing import TYPE_CHECKING

import pytest

from seatrial import evidence
from seatrial.errors import NodesFailed
from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.ray import Ray

pytestmark = pytest.mark.ray


@pytest.mark.creates("1 job or ray:// session for all of Ray's basic probes", "a 1 MiB object on each node")
def test_an_object_passes_intact_between_nodes(ray: Ray) -> None:
    """Each node makes an object of random bytes, and the next node reads the same bytes."""
    if spoiled := ray.spoiled_transfers():
        at_fault = [row.name for row in evidence.current().nodes if row.standing == "failed"]
        raise NodesFailed(f"an object did not arrive intact: {listing(spoiled, 4, '; ')}", nodes=at_fault)


@pytest.mark.creates("1 job or ray:// session for all of Ray's basic probes", "1 actor")
def test_an_actor_keeps_state(ray: Ray) -> None:
    """An actor that is given numbers one call at a time answers with their running total."""
    totals = ray.actor_totals()
    told, answered = list(totals), list(totals.values())

    assert answered == list(accumulate(told)), f"an actor lost its state: told to add {told}, it answered {answered}"


@pytest.mark.creates("1 job or ray:// session for all of Ray's basic probes", "1 placement group of up to 8 MiB")
def test_a_placement_group_spreads(ray: Ray) -> None:
    """The bundles of a STRICT_SPREAD placement group each run a task on a node of their own."""
    hosts = ray.strict_spread()

    assert len(set(hosts)) == len(hosts), f"bundles of a STRICT_SPREAD group share a node: they ran on {listing(hosts)}"


@pytest.mark.slow
@pytest.mark.creates("1 job or ray:// session", "10,000 trivial one-CPU tasks (ray.spread.tasks)")
def test_many_tasks_all_come_back(ray: Ray) -> None:
    """Ten thousand small tasks each return their own result, no slower than the profile's floor if it has one."""
    spread = ray.spread()

    assert spread.returned == spread.sent, f"{spread.returned:,} of {spread.sent:,} tasks came back: {spread.losses}"
    spread.hold_rate_to(ray.settings.spread.min_rate)
