"""The cluster as the scheduler sees it in one cycle. Actions try things out on it; nothing here does I/O."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from seatrial.lab.kai import names
from seatrial.lab.kubernetes.objects import (
    GPU,
    Object,
    annotations_of,
    dig,
    has_ended,
    is_ending,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    quantity,
    requested,
    seconds_at,
    uid_of,
)

RESOURCES = {"cpu": "cpu", "memory": "memory", "gpu": GPU}
"""KAI's name for each resource, and Kubernetes's. Amounts are in cores, bytes and GPUs."""
_QUEUE_UNITS = {"cpu": 1e-3, "memory": 1e6, "gpu": 1.0}
EPSILON = 1e-9

State = Literal["pending", "placed", "leaving"]


@dataclass(eq=False)
class Node:
    object: Object

    def __post_init__(self) -> None:
        self.name = name_of(self.object)
        allocatable = dig(self.object, "status", "allocatable", default={})
        self.capacity = {resource: quantity(allocatable.get(name, 0)) for resource, name in RESOURCES.items()}
        label = labels_of(self.object).get("nvidia.com/gpu.memory", "")
        self.gpu_memory = int(label) if label.isdecimal() else 0

    def portion(self, mebibytes: float) -> float:
        """The share of a card that is charged for so much of its memory."""
        return math.ceil(mebibytes / (self.gpu_memory // 100 or 1) - EPSILON) / 100


@dataclass(eq=False)
class Task:
    """A pod that wants or holds room."""

    pod: Object
    state: State = "pending"
    node: Node | None = None
    gpu_group: str = ""
    settled: bool = False
    """It was placed before this cycle."""

    def __post_init__(self) -> None:
        self.asks = {resource: requested(self.pod, name) for resource, name in RESOURCES.items()}
        self.fraction = _number(annotations_of(self.pod).get(names.FRACTION))
        self.gpu_memory = _number(annotations_of(self.pod).get(names.GPU_MEMORY))
        self.shares = bool(self.fraction or self.gpu_memory)

    def charge(self, resource: str, node: Node | None = None) -> float:
        if resource != "gpu" or not self.shares:
            return self.asks[resource]
        node = self.node or node
        return self.fraction or (node.portion(self.gpu_memory) if node and node.gpu_memory else 0)


@dataclass(eq=False)
class Queue:
    object: Object
    parent: "Queue | None" = None
    children: list["Queue"] = field(default_factory=list)
    jobs: list["Job"] = field(default_factory=list)
    """Its own and its descendants'."""
    fair_share: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name = name_of(self.object)
        self.spec: Object = self.object.get("spec", {})
        self.title: str = self.spec.get("displayName") or self.name
        self.priority: int = self.spec.get("priority", 100)
        self.quota, self.limit = self._amounts("quota"), self._amounts("limit")
        self.weight = {r: dig(self.spec, "resources", r, "overQuotaWeight", default=0) for r in RESOURCES}

    def lineage(self) -> Iterator["Queue"]:
        """This queue, then its ancestors."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def allocated(self, resource: str, *, guaranteed_only: bool = False) -> float:
        jobs = (job for job in self.jobs if not (guaranteed_only and job.preemptible))
        return sum(task.charge(resource) for job in jobs for task in job.having("placed"))

    def _amounts(self, key: str) -> dict[str, float]:
        written = {resource: dig(self.spec, "resources", resource, key, default=0) for resource in RESOURCES}
        return {r: math.inf if value < 0 else value * _QUEUE_UNITS[r] for r, value in written.items()}


@dataclass(eq=False)
class Job:
    """A PodGroup with its pods."""

    group: Object
    priority: int
    queue: Queue | None
    tasks: list[Task] = field(default_factory=list)
    succeeded: int = 0

    def __post_init__(self) -> None:
        self.spec: Object = self.group.get("spec", {})
        self.minimum: int = _fewest(self.spec, self.spec.get("subGroups", [])) or 1
        self.created = seconds_at(self.group["metadata"]["creationTimestamp"])
        declared = self.spec.get("preemptibility")
        self.preemptible: bool = declared == "preemptible" if declared else self.priority < 100

    def having(self, *states: State) -> list[Task]:
        return [task for task in self.tasks if task.state in states]

    def next_tasks(self) -> list[Task]:
        """What is placed in one step: the rest of the minimum, or one pod beyond it."""
        return self.having("pending")[: max(1, self.minimum - len(self.having("placed")))]

    @property
    def is_complete(self) -> bool:
        return len(self.having("pending", "placed")) >= self.minimum


class Cluster:
    def __init__(
        self,
        *,
        nodes: Iterable[Object],
        queues: Iterable[Object],
        groups: Iterable[Object],
        pods: Iterable[Object],
        classes: Iterable[Object],
        bind_requests: Iterable[Object] = (),
        scheduler_name: str = names.SCHEDULER_NAME,
        topologies: Iterable[Object] = (),
    ) -> None:
        self._scheduler_name = scheduler_name
        self.levels = {name_of(each): [level["nodeLabel"] for level in each["spec"]["levels"]] for each in topologies}
        self.nodes = {node.name: node for node in map(Node, sorted(nodes, key=name_of))}
        self.largest_card = max(self.nodes.values(), key=lambda node: node.gpu_memory, default=None)
        self.queues: dict[str, Queue] = {}
        self._plant(list(map(Queue, queues)), None)
        priorities = {name_of(item): item["value"] for item in classes}
        self.jobs: dict[str, Job] = {}
        for group in groups:
            queue = self.queues.get(dig(group, "spec", "queue"))
            job = self.jobs[key_of(group)] = Job(
                group, priorities.get(dig(group, "spec", "priorityClassName"), 50), queue
            )
            for ancestor in queue.lineage() if queue else ():
                ancestor.jobs.append(job)
        self.tasks: list[Task] = []
        promised = {request["metadata"]["ownerReferences"][0]["uid"]: request["spec"] for request in bind_requests}
        for pod in sorted(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], uid_of(pod))):
            self._add(pod, promised.get(uid_of(pod), {}))

    def demand(self, tasks: Iterable[Task], resource: str) -> float:
        return sum(task.charge(resource, self.largest_card) for task in tasks)

    def wanted(self, queue: Queue, resource: str) -> float:
        return sum(self.demand(job.having("pending", "placed"), resource) for job in queue.jobs)

    def _plant(self, queues: list[Queue], parent: Queue | None) -> None:
        """Link the queues that descend from a root. An orphan, like a cycle, is left out."""
        for queue in queues:
            if queue.spec.get("parentQueue", "") == (parent.name if parent else ""):
                self.queues[queue.name], queue.parent = queue, parent
                if parent:
                    parent.children.append(queue)
                self._plant(queues, queue)

    def _add(self, pod: Object, promise: Object) -> None:
        ours = pod["spec"].get("schedulerName") == self._scheduler_name
        job = self.jobs.get(f"{namespace_of(pod)}/{annotations_of(pod).get(names.POD_GROUP)}") if ours else None
        node = self.nodes.get(pod["spec"].get("nodeName") or promise.get("selectedNode", ""))
        if job and dig(pod, "status", "phase") == "Succeeded":
            job.succeeded += 1
        if has_ended(pod) or (not node and (is_ending(pod) or pod["spec"].get("schedulingGates"))):
            return
        task = Task(pod)
        if node:
            task.state, task.node, task.settled = "leaving" if is_ending(pod) else "placed", node, True
            task.gpu_group = labels_of(pod).get(names.GPU_GROUP) or "".join(promise.get("selectedGPUGroups", []))
        self.tasks.append(task)
        if job:
            job.tasks.append(task)


def seconds_in(duration: str | None) -> float:
    """A duration as Go writes it, such as `1h30m`."""
    units = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    return sum(float(number) * units[unit] for number, unit in re.findall(r"(\d+\.?\d*)(ms|h|m|s)", duration or ""))


def as_duration(text: str) -> str:
    """With the smaller units that Go adds: `24h` becomes `24h0m0s`."""
    return text + {"h": "0m0s", "m": "0s"}.get(text[-1], "")


def _fewest(level: Object, subgroups: list[Object]) -> int:
    """Only the number counts: real KAI also sees to it that each subgroup has its own share."""
    children = sorted(_fewest(each, subgroups) for each in subgroups if each.get("parent") == level.get("name"))
    return int(level.get("minMember") or sum(children[: level.get("minSubGroup")]))


def _number(text: str | None) -> float:
    try:
        return float(text or 0)
    except ValueError:
        return 0
