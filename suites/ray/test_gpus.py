from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.clients.ray.findings import GpuView, gpu_views

if TYPE_CHECKING:
    from seatrial.clients.ray import Ray

pytestmark = pytest.mark.ray


def tasks_with_a_gpu_each(ray: Ray, count: int) -> list[GpuView]:
    """What `count` tasks are shown that run on one node at the same time."""
    seen = ray.probe("gpus", count=count, patience=ray.timeouts.gpu)
    tasks = gpu_views(seen, ray.nodes(), count, waited=ray.timeouts.gpu)
    for task in tasks:
        task.confirm_card("Ray", simulated=ray.settings.simulated_gpus)
    return tasks


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("1 job or ray:// session", "1 actor with a GPU")
def test_a_gpu_task_is_given_a_gpu(ray: Ray) -> None:
    """Work that asks for one GPU is shown exactly one, on a node whose driver has cards."""
    (task,) = tasks_with_a_gpu_each(ray, 1)

    assert len(task.devices) == 1, f"a task that asked for 1 GPU was shown {len(task.devices)}: {task}"


@pytest.mark.gpu(needs=2, per_node=2)
@pytest.mark.creates("1 job or ray:// session", "2 actors with a GPU each")
def test_concurrent_gpu_tasks_get_distinct_devices(ray: Ray) -> None:
    """Two pieces of work that each hold a GPU on one node at the same time are shown different devices."""
    first, second = tasks_with_a_gpu_each(ray, 2)

    for task in (first, second):
        assert task.devices, f"a task that asked for 1 GPU was shown 0: {task}"
    shared = sorted(set(first.devices) & set(second.devices))
    assert not shared, f"two tasks at once were both shown GPU {', '.join(shared)} on {first.node}"
