"""Which node, and which shared card, a pod gets."""

import uuid
from collections import Counter
from collections.abc import Mapping
from typing import Any

from seatrial.lab.home import is_broken
from seatrial.lab.kai.model import EPSILON, RESOURCES, Cluster, Job, Node, State, Task
from seatrial.lab.kai.shares import figure
from seatrial.lab.kubernetes.objects import Object, condition_of, dig, key_of, labels_of, namespace_of

_SHORT_OF = {"gpu": "GPUs", "cpu": "CPU cores", "memory": "memory"}


def domains(cluster: Cluster, job: Job) -> list[list[Node]]:
    """The sets of nodes, of which the job's pods must keep to one. With no such set, one that is empty."""
    constraint = job.spec.get("topologyConstraint") or {}
    levels, required = cluster.levels.get(constraint.get("topology", ""), []), constraint.get("requiredTopologyLevel")
    if not required or is_broken("kai-topology-ignored"):
        return [list(cluster.nodes.values())]
    found: dict[tuple[str, ...], list[Node]] = {}
    for node in cluster.nodes.values():
        labels = labels_of(node.object)
        if required in levels and labels.keys() >= set(levels):
            found.setdefault(tuple(labels[level] for level in levels[: levels.index(required) + 1]), []).append(node)
    return [nodes for nodes in found.values() if all(task.node in nodes for task in job.having("placed"))] or [[]]


def place(cluster: Cluster, task: Task, *, after_leavers: bool, among: list[Node] | None = None) -> str:
    """Put the task on the fullest node that has room, or return why none has.

    With `after_leavers`, room that is held by terminating pods counts as free.
    """
    if too_big := _too_big(cluster, task):
        return too_big
    holding: tuple[State, ...] = ("placed",) if after_leavers else ("placed", "leaving")
    complaints: Counter[str] = Counter()
    options = []
    for node in cluster.nodes.values() if among is None else among:
        others = [other for other in cluster.tasks if other.node is node and other.state in holding]
        card = _card_with_room(task, node, others)
        free = {resource: node.capacity[resource] - _used(others, resource) for resource in RESOURCES}
        needs = {**task.asks, "gpu": not card} if task.shares else task.asks
        short = [
            f"node(s) didn't have enough resources: {_SHORT_OF[r]}" for r in RESOURCES if needs[r] > max(0, free[r])
        ]
        if problems := short or _mismatches(cluster, task, node):
            complaints.update(problems)
        else:
            options.append(((not card, not needs["gpu"] and node.capacity["gpu"], free["gpu"], node.name), node, card))
    if not options:
        counted = ". \n".join(sorted(f"{count} {complaint}" for complaint, count in complaints.items()))
        return f"no nodes with enough resources were found: {counted}."
    _, task.node, card = min(options, key=lambda option: option[0])
    task.state, task.gpu_group = "placed", (card or str(uuid.uuid4())) if task.shares else ""
    return ""


def _used(tasks: list[Task], resource: str) -> float:
    if resource != "gpu":
        return sum(task.asks[resource] for task in tasks)
    # A shared card counts once, however many pods are on it, its reservation pod among them.
    return sum(t.asks["gpu"] for t in tasks if not t.gpu_group) + len({t.gpu_group for t in tasks if t.gpu_group})


def _card_with_room(task: Task, node: Node, others: list[Task]) -> str:
    if not task.shares or is_broken("kai-cards-not-shared"):
        return ""
    load = {other.gpu_group: 0.0 for other in others if other.shares and other.state == "placed"}
    for other in others:
        if other.shares and other.gpu_group in load:
            load[other.gpu_group] += other.charge("gpu")
    whole = 2 if is_broken("kai-cards-overpacked") else 1
    roomy = [card for card, used in load.items() if used + task.charge("gpu", node) <= whole + EPSILON]
    return max(roomy, key=load.__getitem__, default="")


def _too_big(cluster: Cluster, task: Task) -> str:
    for resource, word in (("gpu", "GPU"), ("cpu", "CPU"), ("memory", "memory")):
        most = max((node.capacity[resource] for node in cluster.nodes.values()), default=0)
        if task.asks[resource] > most:
            gpus, cores, memory = (figure(task.asks[r], r) for r in ("gpu", "cpu", "memory"))
            return (
                f"Scheduling conditions were not met for pod {key_of(task.pod)}:\n"
                f"MaxNodePoolResources: The pod {key_of(task.pod)} requires GPU: {gpus}, CPU: {cores} (cores), "
                f"memory: {memory} (GB), pods: 1. Max {word} resources available in a single node in the default "
                f"node-pool is topped at {figure(most, resource)}.\n"
            )
    return ""


def _mismatches(cluster: Cluster, task: Task, node: Node) -> list[str]:
    spec = task.pod["spec"]
    if task.gpu_memory and not node.gpu_memory:
        return ["node is not gpu memory synced: its GPU memory is not synced yet"]
    if task.gpu_memory > node.gpu_memory:
        return ["node(s) didn't have enough resources: GPU memory"]
    if dig(node.object, "spec", "unschedulable"):
        return ["node(s) were unschedulable"]
    if condition_of(node.object, "Ready").get("status") != "True":
        return ["node(s) were not ready"]
    if not _suits(spec, node):
        return ["node(s) didn't match Pod's node affinity/selector"]
    taints = [t for t in dig(node.object, "spec", "taints", default=[]) if t["effect"] != "PreferNoSchedule"]
    if not all(any(_tolerates(toleration, taint) for toleration in spec.get("tolerations", [])) for taint in taints):
        return ["node(s) had untolerated taint(s)"]
    if any(_repelled(cluster, task, node, term) for term in _required(spec, "podAntiAffinity") or []):
        return ["node(s) didn't match pod anti-affinity rules"]
    return []


def _required(spec: Object, kind: str) -> Any:
    return dig(spec, "affinity", kind, "requiredDuringSchedulingIgnoredDuringExecution")


def _suits(spec: Object, node: Node) -> bool:
    labels = labels_of(node.object)
    terms = dig(_required(spec, "nodeAffinity"), "nodeSelectorTerms", default=[{}])
    return _selects({"matchLabels": spec.get("nodeSelector", {})}, labels) and any(
        _selects(term, labels)
        and _selects({"matchExpressions": term.get("matchFields", [])}, {"metadata.name": node.name})
        for term in terms
    )


def _repelled(cluster: Cluster, task: Task, node: Node, term: Object) -> bool:
    domain = labels_of(node.object).get(term["topologyKey"])
    return domain is not None and any(
        labels_of(other.node.object).get(term["topologyKey"]) == domain
        and namespace_of(other.pod) in term.get("namespaces", [namespace_of(task.pod)])
        and _selects(term.get("labelSelector", {}), labels_of(other.pod))
        for other in cluster.tasks
        if other.node and other.state == "placed"
    )


def _selects(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(rule: Object) -> bool:
        value, values = labels.get(rule["key"]), rule.get("values", [])
        if rule["operator"] in ("Gt", "Lt"):
            sign = 1 if rule["operator"] == "Gt" else -1
            return value is not None and value.isdecimal() and sign * (int(value) - int(values[0])) > 0
        present = value in values if rule["operator"] in ("In", "NotIn") else value is not None
        return present == (rule["operator"] in ("In", "Exists"))

    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        map(holds, selector.get("matchExpressions", []))
    )


def _tolerates(toleration: Object, taint: Object) -> bool:
    same_value = toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value")
    return same_value and all(toleration.get(key) in (None, taint[key]) for key in ("key", "effect"))
