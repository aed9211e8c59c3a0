"""The nodes of a run, whichever release wrote it, and as machines that several systems may share."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ClusterShell.RangeSet import RangeSet

from seatrial.nodenames import natural
from seatrial.records import UNREACHED as UNREACHED
from seatrial.records import CheckRecord, GpuResult, NodeRecord, RunRecord, Standing
from seatrial.standings import merge_cards
from seatrial.text import listing

NodeKey = tuple[str, str]  # system and name
WORST_FIRST: tuple[Standing, ...] = ("failed", "unproven", "passed")

_NUMBERED = re.compile(r"(.*[^0-9]|)([0-9]{1,9})([^0-9]*)")


@dataclass
class Node:
    """A node by the rows of the checks alone. `check` is the one that gave it its standing."""

    system: str
    name: str
    standing: Standing
    detail: str
    check: CheckRecord
    gpus: list[GpuResult] = field(default_factory=list)


def nodes_of(run: RunRecord) -> dict[NodeKey, Node]:
    """The rule of release 0.1.0: a node's standing is the worst that any check gave it."""
    nodes: dict[NodeKey, Node] = {}
    for check in run.checks:
        for seen in check.nodes:
            node = nodes.setdefault(
                (check.system, seen.name), Node(check.system, seen.name, seen.standing, seen.detail, check)
            )
            if WORST_FIRST.index(seen.standing) < WORST_FIRST.index(node.standing):
                node.standing, node.detail, node.check = seen.standing, seen.detail, check
            if seen.gpus:
                node.gpus = merge_cards(node.gpus, seen.gpus)
    return nodes


def records_of(run: RunRecord) -> list[NodeRecord]:
    """`run.nodes`. Release 0.1.0 stored none, so its runs get records without causes, from the rows of their checks."""
    if run.nodes:
        return run.nodes
    unwaived = {
        (check.system, row.name)
        for check in run.checks
        for row in check.nodes
        if row.standing == "failed" and check.outcome != "waived"
    }
    records = []
    for key, node in nodes_of(run).items():
        record = NodeRecord(*key, node.standing, reason=node.detail, checks=[node.check.id], gpus=node.gpus)
        if node.standing == "failed" and key not in unwaived:
            record.standing, record.excuse = "waived", node.check.waiver
        records.append(record)
    return records


def is_listed_open(node: NodeRecord) -> bool:
    """A check saw in the scheduler's list that it takes work, and no check sent it any."""
    return node.cause == "not_selected" and bool(node.checks)


def is_out(node: NodeRecord) -> bool:
    """Whether it is failed, closed or refuses our work, waived or not. To pass on another system does not undo that."""
    if not node.cause:
        return node.standing in ("failed", "waived")
    return node.cause in ("faulty", "unavailable", "closed", "no_access", "suspect")


def holds_back(run: RunRecord, node: NodeRecord) -> bool:
    """Whether this node alone would keep the run from being accepted."""
    return node.rejects or node.leaves_doubt or (bool(run.selection.nodes) and node.standing != "passed")


def machines(run: RunRecord, nodes: Iterable[NodeRecord]) -> dict[str, NodeRecord]:
    """By name, the one record that speaks for a node, however many systems have it."""

    def rank(node: NodeRecord) -> tuple[int, ...]:
        bad = node.rejects, node.standing == "failed", holds_back(run, node), is_out(node)
        return *bad, node.standing == "passed", sum(gpu.id != UNREACHED for gpu in node.gpus)

    chosen: dict[str, NodeRecord] = {}
    for node in nodes:
        if node.name not in chosen or rank(node) > rank(chosen[node.name]):
            chosen[node.name] = node
    return chosen


def in_order(nodes: Iterable[NodeRecord]) -> list[NodeRecord]:
    return sorted(nodes, key=lambda node: (node.system, natural(node.name)))


def split(name: str) -> tuple[str, str, str]:
    """What is before the last number in a name, that number, and what is after it."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], match[2], match[3]) if match else (name, "", "")


def folded(names: Iterable[str], most: int = 8) -> str:
    """Names for people: "gpu-[1-16,20], viz-1 and 3 more"."""
    families = defaultdict(list)
    for name in sorted(set(names), key=natural):
        before, number, after = split(name)
        families[before, after, bool(number)].append(number)
    parts: list[tuple[str, int]] = []
    for (before, after, _), numbers in families.items():
        if len(numbers) < 3:
            parts += [(before + number + after, 1) for number in numbers]
        else:
            ranges = list(RangeSet(",".join(numbers)).contiguous())[:most]
            parts.append((f"{before}[{','.join(map(str, ranges))}]{after}", sum(map(len, ranges))))
    rest = sum(map(len, families.values())) - sum(count for _, count in parts[:most])
    return listing((text for text, _ in parts[:most]), most) + (f" and {rest:,} more" if rest else "")
