"""From what the checks saw of each node to one standing for it, by the same rules on every system."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from seatrial.launcher import Node
from seatrial.profile.model import Profile, Waiver
from seatrial.records import UNREACHED, Cause, CheckRecord, GpuResult, NodeRecord, NodeResult
from seatrial.text import printable

Listed = Mapping[str, Sequence[Node]]
"""Each system's nodes in scope, as it listed them when the run began."""

_Seen = tuple[CheckRecord, NodeResult]

# A node stands by the first of these that any check gave it. The empty cause is that of a node that passed.
_ORDER: tuple[Cause, ...] = (
    *("faulty", "unavailable", "suspect", "closed", "no_access", ""),
    *("reserved", "asleep", "busy", "not_reached", "not_sampled", "not_selected"),
)
_WORST_FIRST = ("failed", "unproven", "passed")
_ALLOWED_FOR = ("unavailable", "closed")


def of_nodes(checks: Sequence[CheckRecord], listed: Listed, profile: Profile) -> list[NodeRecord]:
    """A record for every node in scope, with waivers and `max_unavailable` applied."""
    seen: dict[tuple[str, str], list[_Seen]] = defaultdict(list)
    known = {(system, node.name): node for system, nodes in listed.items() for node in nodes}
    for check in checks:
        for row in check.nodes:
            seen[check.system, row.name].append((check, row))
    nodes = [
        _merged(system, name, seen.get((system, name), []), known.get((system, name)), strict=bool(profile.only_nodes))
        for system, name in {**known, **seen}
        if not profile.leaves_out(system, name)
    ]
    if not profile.only_nodes:
        waivers = [waiver for waiver in profile.waivers if not waiver.expired]
        for node in nodes if waivers else []:
            _waive(node, waivers)
        _allow_for(nodes, profile)
    return nodes


def excuse(check: CheckRecord, listed: Listed, profile: Profile) -> str:
    """Why a check that has failed only because of some nodes is waived, or an empty string if it is not."""
    if not check.blamed:
        return ""
    states = CheckRecord(check.id, check.system, nodes=[node.as_listed() for node in listed.get(check.system, [])])
    nodes = {node.name: node for node in of_nodes([check, states], {}, profile)}
    excuses = [nodes[name].excuse if name in nodes else "" for name in check.blamed]
    return "; ".join(dict.fromkeys(excuses)) if all(excuses) else ""


def merge_cards(known: list[GpuResult], seen: list[GpuResult]) -> list[GpuResult]:
    """Two checks' views of one node's cards. Cards that were counted but not reached only make up the number."""
    if known == seen and UNREACHED not in (ids := {gpu.id for gpu in seen}) and len(ids) == len(seen):
        return list(known)
    named: dict[str, GpuResult] = {}
    for gpu in (*known, *seen):
        if gpu.id != UNREACHED and (gpu.id not in named or _is_worse(gpu, named[gpu.id])):
            named[gpu.id] = gpu
    missing = max(len(known), len(seen), len(named)) - len(named)
    return [*named.values(), *[gpu for gpu in (*known, *seen) if gpu.id == UNREACHED][:missing]]


def _is_worse(one: GpuResult, other: GpuResult) -> bool:
    return _WORST_FIRST.index(one.standing) < _WORST_FIRST.index(other.standing)


def _merged(system: str, name: str, seen: list[_Seen], listed: Node | None, *, strict: bool) -> NodeRecord:
    unseen = f"no selected check looked at it; {listed.unusable}" if listed and listed.unusable else ""
    node = NodeRecord(system, name, "unproven", "not_selected", unseen or "no selected check has judged it")
    if seen:
        node.cause = min((_cause(row) for _, row in seen), key=_ORDER.index)
        deciding = [(check, row) for check, row in seen if _cause(row) == node.cause]
        node.standing, node.checks = deciding[0][1].standing, list(dict.fromkeys(check.id for check, _ in deciding))
        details = list(dict.fromkeys(row.detail for _, row in deciding if row.detail))
        node.reason = printable("; ".join(details if node.standing == "failed" else details[:1]), 1000)
    for _, row in seen:
        node.gpus = merge_cards(node.gpus, row.gpus) if row.gpus else node.gpus
        node.faults += [fault for fault in row.faults if fault not in node.faults]
        node.facts |= row.facts
    if listed and not node.gpus:
        node.gpus = [GpuResult(UNREACHED, "unproven", listed.kind)] * listed.gpus
    if strict and node.standing == "passed":
        _demand_all_cards(node, seen)
    return node


def _cause(row: NodeResult) -> Cause:
    if row.standing == "failed":
        return "unavailable" if row.cause == "unavailable" else "faulty"
    return "" if row.standing == "passed" else row.cause if row.cause in _ORDER[2:] and row.cause else "not_reached"


def _demand_all_cards(node: NodeRecord, seen: Iterable[_Seen]) -> None:
    """A node that was named passes only if every check that was to cover its cards covered them all."""
    for check, row in seen:
        if row.cause and any(gpu.standing == "unproven" for gpu in row.gpus):
            node.standing, node.cause, node.reason, node.checks = "unproven", row.cause, row.detail, [check.id]
            return
    if missed := sum(gpu.standing != "passed" for gpu in node.gpus):
        node.standing, node.cause, node.checks = "unproven", "not_selected", []
        node.reason = f"work ran there, but no check covered {missed} of its {len(node.gpus)} GPUs"


def _waive(node: NodeRecord, waivers: Sequence[Waiver]) -> None:
    if node.standing not in ("failed", "unproven"):
        return
    covering = [
        next((waiver for waiver in waivers if waiver.covers_node(check, node.name, node.standing)), None)
        for check in node.checks or [""]
    ]
    if all(covering):
        texts = (f"waived until {waiver.expires}: {waiver.reason}" for waiver in covering if waiver)
        node.standing, node.excuse = "waived", printable("; ".join(dict.fromkeys(texts)))


def _allow_for(nodes: Sequence[NodeRecord], profile: Profile) -> None:
    """Beyond `max_unavailable` no node is allowed for, since none of them is the one too many."""
    out = [node for node in nodes if node.cause in _ALLOWED_FOR and node.standing != "waived"]
    totals, counts = Counter(node.system for node in nodes), Counter(node.system for node in out)
    for node in out:
        if counts[node.system] <= profile.most_unavailable(totals[node.system]):
            node.excuse = f"within max_unavailable ({profile.max_unavailable})"
