from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.errors import NodesFailed

if TYPE_CHECKING:
    from seatrial.clients.ray import Ray

pytestmark = pytest.mark.ray


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("1 job or ray:// session", "1 actor with a GPU")
def test_a_gpu_task_is_given_a_gpu(ray: Ray) -> None:
    """Work that asks for one GPU is shown exactly one, on a node whose driver has cards."""
    (task,) = ray.gpu_tasks(1)

    if len(task.devices) != 1:
        raise NodesFailed(f"a task that asked for 1 GPU was shown {len(task.devices)}: {task}", node=task.node)


@pytest.mark.gpu(needs=2, per_node=2)
@pytest.mark.creates("1 job or ray:// session", "2 actors with a GPU each")
def test_concurrent_gpu_tasks_get_distinct_devices(ray: Ray) -> None:
    """Two pieces of work that each hold a GPU on one node at the same time are shown different devices."""
    first, second = ray.gpu_tasks(2)

    for task in (first, second):
        if not task.devices:
            raise NodesFailed(f"a task that asked for 1 GPU was shown 0: {task}", node=task.node)
    if shared := sorted(set(first.devices) & set(second.devices)):
        raise NodesFailed(f"two tasks at once were both shown GPU {', '.join(shared)} on {first.node}", node=first.node)
