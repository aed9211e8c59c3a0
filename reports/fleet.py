"""The nodes of a run. Several checks may sweep one node; its standing is the worst that any of them gave it."""

from dataclasses import dataclass, field

from seatrial.records import CheckRecord, GpuResult, NodeResult, RunRecord, Standing

NodeKey = tuple[str, str]  # system and name
WORST_FIRST: tuple[Standing, ...] = ("failed", "unproven", "passed")


@dataclass
class Node:
    """`check` is the one that gave the node its standing."""

    system: str
    name: str
    standing: Standing
    detail: str
    check: CheckRecord
    gpus: dict[str, GpuResult] = field(default_factory=dict)


def nodes_of(run: RunRecord) -> dict[NodeKey, Node]:
    nodes: dict[NodeKey, Node] = {}
    for check in run.checks:
        for seen in check.nodes:
            node = nodes.setdefault(
                (check.system, seen.name), Node(check.system, seen.name, seen.standing, seen.detail, check)
            )
            if _is_worse(seen, node):
                node.standing, node.detail, node.check = seen.standing, seen.detail, check
            for gpu in seen.gpus:
                if gpu.id not in node.gpus or _is_worse(gpu, node.gpus[gpu.id]):
                    node.gpus[gpu.id] = gpu
    return nodes


def _is_worse(one: NodeResult | GpuResult, other: Node | GpuResult) -> bool:
    return WORST_FIRST.index(one.standing) < WORST_FIRST.index(other.standing)
