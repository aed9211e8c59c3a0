"""Ray on KAI: KubeRay starts a cluster through KAI, and Ray uses its GPUs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.errors import Failed

if TYPE_CHECKING:
    from seatrial.clients.kai import Kai

pytestmark = pytest.mark.kai


@pytest.mark.gpu(needs=2)
@pytest.mark.requires("kai.ray_image")
@pytest.mark.creates("2 queues", "1 RayCluster with a head and 2 workers, for which KubeRay makes 3 pods and a Service")
def test_ray_runs_a_gpu_task_on_each_worker(kai: Kai) -> None:
    """A RayCluster starts through KAI as one gang, a task on each worker sees a GPU of its own, and all is removed."""
    from seatrial.clients.kai.ray_cluster import RayCluster

    ray = RayCluster(kai, kai.queue(gpu_limit=2), workers=2)
    ray.owner.wait_until_grouped_as_one_gang()
    ray.wait_until_bound()

    seen = ray.run_on_each_worker()
    for worker, gpus in seen.items():
        if len(gpus.usable) != 1:
            reason = f"a Ray task with one GPU can use {len(gpus.usable)} on {worker.node}"
            raise Failed(reason, hint="Look at the NVIDIA container toolkit of that node.", node=worker.node)
    cards = [gpus.usable[0] for worker, gpus in seen.items() if ray.has_whole_cards(worker)]
    assert len(set(cards)) == len(cards), f"two Ray workers were given the same GPU: {cards[0]}"

    ray.owner.delete()
