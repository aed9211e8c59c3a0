"""The workloads that people submit start as gangs. KAI's pod grouper makes their PodGroups."""

from __future__ import annotations

from typing import TYPE_CHECKING, get_args

import pytest

from seatrial.kind_names import KindName

if TYPE_CHECKING:
    from collections.abc import Callable

    from seatrial.clients.kai import Kai
    from seatrial.clients.kai.kinds import Kind
    from seatrial.clients.kai.queues import Queue

pytestmark = pytest.mark.kai


@pytest.fixture(params=get_args(KindName))
def kind(kai: Kai, request: pytest.FixtureRequest) -> Kind:
    """A fixture, so that a kind which cannot be tried is ruled out before the check waits for GPUs."""
    return kai.owners.require(request.param)


def queue_with_room_for_one(kai: Kai) -> tuple[Queue, Callable[[], None]]:
    """A queue, and what makes room in it for a second pod. An admin's queue cannot be edited, so a pod fills it."""
    if not kai.section.admin_queues:
        queue = kai.queue(gpu_limit=1)
        return queue, lambda: queue.set(gpu_limit=2)
    queue = kai.queue(gpu_limit=2)
    return queue, kai.running_pod(queue, "blocker").delete


@pytest.mark.gpu(needs=2)
@pytest.mark.creates("2 queues", "1 workload of that kind, with the 2 pods, the pod group and any Services made for it")
def test_kind_starts_as_a_gang(kai: Kai, kind: Kind) -> None:
    """No pod of the workload is bound while its queue has room for only one; then all are, and all go with it."""
    queue, make_room = queue_with_room_for_one(kai)
    workload = kai.owners.submit(kind, kai.owners.example(kind), queue)

    workload.wait_until_grouped_as_one_gang()
    workload.wait_until_refused("OverLimit", by=queue)
    bound = workload.ever_bound()
    assert not bound, f"{len(bound)} of 2 pods was bound while the other was refused: {', '.join(bound)}"

    workload.wait_for_room()
    make_room()
    workload.wait_until_bound()
    if kind.runs:
        workload.wait_until_running()

    workload.delete()
