"""What a queue may have: its limit, its quota and its fair share."""

import math
from dataclasses import dataclass
from decimal import Decimal

from seatrial.lab.home import is_broken
from seatrial.lab.kai.model import EPSILON, RESOURCES, Cluster, Job, Queue, Task
from seatrial.lab.kubernetes.objects import Object

_WORDS = {
    "gpu": ("GPUs", "GPUs", "GPUs"),
    "cpu": ("CPU cores", "CPU cores", "cores"),
    "memory": ("memory", "GB memory", "GB"),
}


@dataclass(frozen=True)
class Reason:
    """One entry of a PodGroup's `reasons`."""

    reason: str
    message: str
    details: Object | None = None


def over_capacity(cluster: Cluster, job: Job, tasks: list[Task]) -> Reason | None:
    """The first limit, or else the first quota, that these tasks would exceed, from the job's queue upward."""
    assert job.queue
    asked = {resource: amount for resource in RESOURCES if (amount := cluster.demand(tasks, resource))}
    pairs = [(queue, resource) for queue in job.queue.lineage() for resource in asked]
    for queue, resource in pairs:
        used, limit, (what, _, unit) = queue.allocated(resource), queue.limit[resource], _WORDS[resource]
        if used + asked[resource] > limit + EPSILON and not _overlooked(queue, resource):
            message = (
                f"{queue.title} quota has reached the allowable limit of {what}. "
                f"Limit is {figure(limit, resource)} {unit}, currently {figure(used, resource)} {unit} allocated "
                f"and workload requested {figure(asked[resource], resource)} {unit}"
            )
            return Reason("OverLimit", message, _details(cluster, queue, job, asked))
    for queue, resource in [] if job.preemptible or is_broken("kai-quota-ignored") else pairs:
        used, quota = queue.allocated(resource, guaranteed_only=True), queue.quota[resource]
        if used + asked[resource] > quota + EPSILON:
            _, what, unit = _WORDS[resource]
            message = (
                f"Non-preemptible workload is over quota. Workload requested {figure(asked[resource], resource)} {what}"
                f", but {queue.title} quota is {figure(quota, resource)} {unit}, while {figure(used, resource)} {unit} "
                "are already allocated for non-preemptible pods. Use a preemptible workload to go over quota."
            )
            return Reason("NonPreemptibleOverQuota", message, _details(cluster, queue, job, asked))
    return None


def _overlooked(queue: Queue, resource: str) -> bool:
    return (
        is_broken("kai-limit-ignored")
        or (bool(queue.children) and is_broken("kai-parent-limit-ignored"))
        or (resource != "gpu" and is_broken("kai-only-gpus-limited"))
    )


def divide(cluster: Cluster) -> None:
    """Set every queue's fair share, from the roots downward."""
    ours = {task for job in cluster.jobs.values() for task in job.tasks}
    foreign = [task for task in cluster.tasks if task.node and task not in ours and not task.gpu_group]
    roots = [queue for queue in cluster.queues.values() if not queue.parent]
    for resource in RESOURCES:
        total = sum(node.capacity[resource] for node in cluster.nodes.values()) - cluster.demand(foreign, resource)
        _divide_among(cluster, roots, resource, total)


def _divide_among(cluster: Cluster, queues: list[Queue], resource: str, total: float) -> None:
    """Each gets its quota as far as it wants it. The rest goes by priority, then by weight, in whole GPUs."""
    wants = {queue: min(cluster.wanted(queue, resource), queue.limit[resource]) for queue in queues}
    share = {queue: min(queue.quota[resource], wants[queue]) for queue in queues}
    weight = {queue: queue.weight[resource] for queue in queues}
    if is_broken("kai-weights-ignored"):
        weight = {queue: min(value, 1) for queue, value in weight.items()}
    for priority in sorted({queue.priority for queue in queues}, reverse=True):
        peers = [queue for queue in queues if queue.priority == priority and weight[queue] > 0]
        while hungry := [queue for queue in peers if wants[queue] - share[queue] > EPSILON]:
            if (left := total - sum(share.values())) <= EPSILON * max(1, total):
                break
            due = {queue: left * weight[queue] / sum(weight[other] for other in hungry) for queue in hungry}
            if resource == "gpu":
                whole: dict[Queue, float] = {queue: math.floor(amount + EPSILON) for queue, amount in due.items()}
                neediest = max(hungry, key=lambda queue: due[queue] / (1 + share[queue]))
                due = whole if any(whole.values()) else {neediest: min(1, left)}
            for queue, amount in due.items():
                share[queue] = min(wants[queue], share[queue] + amount)
    for queue in queues:
        queue.fair_share[resource] = share[queue]
        _divide_among(cluster, queue.children, resource, share[queue])


def figure(amount: float, resource: str) -> str:
    return f"{amount / (1e9 if resource == 'memory' else 1):.6f}"[:-3].rstrip("0").rstrip(".")


def as_quantity(amount: float) -> str:
    """As Kubernetes writes a decimal quantity, rounding up: `2k`, `1`, `500m`, `24522126n`."""
    number, units = math.ceil(Decimal(f"{amount:.12f}").scaleb(9)), ["n", "u", "m", "", "k", "M", "G", "T"]
    while number and number % 1000 == 0 and len(units) > 1:
        number, units = number // 1000, units[1:]
    return f"{number}{units[0]}" if number else "0"


def _details(cluster: Cluster, queue: Queue, job: Job, asked: dict[str, float]) -> Object:
    def listed(amounts: dict[str, float]) -> dict[str, str]:
        unlimited = {"cpu": "-1m", "memory": "-1", "gpu": "-1"}
        return {
            name: unlimited[r] if amounts.get(r) == math.inf else as_quantity(amounts.get(r, 0))
            for r, name in RESOURCES.items()
        }

    amounts = {
        "podGroupRequestedResources": asked,
        "podGroupRequestedNonPreemptibleResources": {} if job.preemptible else asked,
        "queueAllocatedResources": {r: queue.allocated(r) for r in RESOURCES},
        "queueAllocatedNonPreemptibleResources": {r: queue.allocated(r, guaranteed_only=True) for r in RESOURCES},
        "queueRequestedResources": {r: cluster.wanted(queue, r) for r in RESOURCES},
        "queueDeservedResources": queue.quota,
        "queueResourceLimits": queue.limit,
    }
    return {"queueDetails": {"name": queue.name, **{key: listed(value) for key, value in amounts.items()}}}
