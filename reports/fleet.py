"""The nodes of a run. Several checks may sweep one node; its standing is the worst that any of them gave it."""

from dataclasses import dataclass, field

from seatrial.records import CheckRecord, GpuResult, NodeResult, RunRecord, Standing

NodeKey = tuple[str, str]  # system and name
UNREACHED = "?"  # the id of a card that no probe ran on
WORST_FIRST: tuple[Standing, ...] = ("failed", "unproven", "passed")


@dataclass
class Node:
    """`check` is the one that gave the node its standing."""

    system: str
    name: str
    standing: Standing
    detail: str
    check: CheckRecord
    gpus: list[GpuResult] = field(default_factory=list)


def nodes_of(run: RunRecord) -> dict[NodeKey, Node]:
    nodes: dict[NodeKey, Node] = {}
    for check in run.checks:
        for seen in check.nodes:
            node = nodes.setdefault(
                (check.system, seen.name), Node(check.system, seen.name, seen.standing, seen.detail, check)
            )
            if _is_worse(seen, node):
                node.standing, node.detail, node.check = seen.standing, seen.detail, check
            if seen.gpus:
                node.gpus = _merge(node.gpus, seen.gpus)
    return nodes


def _merge(known: list[GpuResult], seen: list[GpuResult]) -> list[GpuResult]:
    """Two sweeps' views of one node's cards. Cards that were counted but not reached only make up the number."""
    named: dict[str, GpuResult] = {}
    for gpu in (*known, *seen):
        if gpu.id != UNREACHED and (gpu.id not in named or _is_worse(gpu, named[gpu.id])):
            named[gpu.id] = gpu
    missing = max(len(known), len(seen), len(named)) - len(named)
    return [*named.values(), *[gpu for gpu in (*known, *seen) if gpu.id == UNREACHED][:missing]]


def _is_worse(one: NodeResult | GpuResult, other: Node | GpuResult) -> bool:
    return WORST_FIRST.index(one.standing) < WORST_FIRST.index(other.standing)
