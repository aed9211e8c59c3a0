"""A gang starts together or not at all."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial import evidence

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai

pytestmark = pytest.mark.kai


@pytest.mark.gpu(needs=2)
@pytest.mark.smoke
@pytest.mark.creates("2 queues", "1 pod group", "3 pods")
def test_gang_starts_together_or_not_at_all(kai: Kai) -> None:
    """No member of a gang is bound while its queue has room for only one; then all are."""
    queue = kai.queue(gpu_limit=2)
    blocker = kai.running_pod(queue, "blocker")
    gang = kai.gang(queue, members=2)

    gang.wait_until_refused("OverLimit", by=queue)
    bound = gang.ever_bound()
    assert not bound, f"{len(bound)} of 2 members was bound while the other was refused: {', '.join(bound)}"

    blocker.delete()
    gang.wait_until_running()


@pytest.mark.gpu(needs=2)
@pytest.mark.creates("2 queues", "1 pod group", "2 pods")
def test_incomplete_gang_waits_for_its_last_member(kai: Kai) -> None:
    """A pod is not bound while its gang lacks a member, though there is room; with that member, both run."""
    gang = kai.gang(kai.queue(gpu_limit=2), members=1, minimum=2)

    evidence.note(gang.wait_until_seen_incomplete())
    bound = gang.ever_bound()
    assert not bound, f"a member was bound while the gang was incomplete: {', '.join(bound)}"

    gang.add_member()
    gang.wait_until_running()


@pytest.mark.gpu(needs=2)
@pytest.mark.creates("2 queues", "1 pod group", "3 pods")
def test_elastic_gang_runs_as_many_members_as_fit(kai: Kai) -> None:
    """Of three members with a minimum of one, two run under a limit of two, and the third when one of them goes."""
    queue = kai.queue(gpu_limit=2)
    gang = kai.gang(queue, members=3, minimum=1)

    bound = kai.wait_until_bound(gang.members, count=2, otherwise="an elastic gang did not start the members that fit")
    assert len(bound) == 2, "all 3 members of an elastic gang were bound under a limit of 2 GPUs"
    (extra,) = (pod for pod in gang.members if pod not in bound)
    extra.wait_until_refused("OverLimit", by=queue)

    bound[0].delete()
    extra.wait_until_running()


@pytest.mark.gpu(needs=2, alone=True)
@pytest.mark.disruptive
@pytest.mark.creates("2 queues", "1 pod group", "3 pods, which take every free GPU of one node")
def test_gang_waits_until_all_members_fit_the_nodes(kai: Kai) -> None:
    """A gang whose members each fit a node, but not all together, is held back whole, and starts when they do."""
    kai.capacity.take_whole_nodes()
    queue = kai.queue(gpu_limit=32)
    blocker = kai.running_pod(queue, "blocker", gpus=kai.capacity.count - 1)
    gang = kai.gang(queue, members=2)

    gang.wait_until_refused("PodSchedulingErrors", of="required for gang scheduling")
    bound = gang.ever_bound()
    assert not bound, f"{len(bound)} of 2 members was bound while the other found no room: {', '.join(bound)}"

    blocker.delete()
    gang.wait_until_running()
