"""What is new about the nodes. The runs are replayed in order, so each node meets the last run that looked at it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from seatrial import verdict
from seatrial.records import UNREACHED, NodeRecord
from seatrial.reports import fleet, node_wording
from seatrial.reports.digest import Digest

_KINDS = {"closed": "node closed", "no_access": "node refuses", "reserved": "node reserved", "suspect": "node suspect"}
_FAILED = ("faulty", "unavailable", "failed")
_OPEN = ("busy", "not_sampled")  # only a node that is up and open can be


class NodeChange(NamedTuple):
    kind: str
    node: NodeRecord
    detail: str


class _Run:
    """One system's part of a run. `number` is the run's place among those that are replayed."""

    def __init__(self, run: Digest, system: str, number: int) -> None:
        self.number, self.roll = number, run.roll(system)
        self.has_causes, self.named = run.has_causes, run.named
        self._whole = run.run.selection.selected == run.run.selection.of
        self._outcomes = {check.id: check.outcome for check in run.run.checks}
        self._sweeps = {check for check in self.roll.rows if self._outcomes[check] != "blocked"}
        self._lists = {check.id for check in run.run.checks if run.passed_by_list(check)}

    def would_list(self, name: str, source: "_Run") -> bool:
        """Whether this run looked where `source` found the node. The scope of release 0.1.0 was another one."""
        if self.named or self.has_causes != source.has_causes or not self.roll.kinds:
            return False
        finders = {check for check in source.roll.rows if source.roll.row(check, name)}
        return not finders or bool(finders & self._sweeps)

    def clears(self, name: str, trouble: NodeRecord) -> bool:
        """Whether to pass in this run ends `trouble`. A fault that one check found is not undone by another check."""
        if trouble.cause in ("closed", "reserved") and self.named:
            return False  # --nodes tests a node while it is still closed
        return trouble.cause in ("closed", "unavailable") or all(self.passes(name, check) for check in trouble.checks)

    def passes(self, name: str, check: str) -> bool:
        """Whether the node passed that check, or the check is no longer in the suite."""
        if check not in self._outcomes:
            return self._whole
        return check in self._lists or (self.roll.row(check, name) or self._outcomes[check]) == "passed"


@dataclass(slots=True)
class _Known:
    """A node that the runs from number `first` to `run` have listed, and none has missed.

    `trouble` is the record of what is still wrong with it; `reopened`, that it has been seen open since.
    """

    first: int
    run: _Run
    node: NodeRecord
    trouble: NodeRecord | None = None
    reopened: bool = False

    def see(self, name: str, node: NodeRecord, run: _Run) -> None:
        self.run, self.node = run, node
        now, trouble = _state(node), self.trouble
        if now in _FAILED or now in _KINDS:
            self.trouble, self.reopened = node, False
            if trouble and trouble.cause == now == "faulty" and trouble.checks != node.checks:
                still = [check for check in trouble.checks if not (check in node.checks or run.passes(name, check))]
                self.trouble = replace(node, checks=node.checks + still)
        elif trouble and (now == "passed" or fleet.is_listed_open(node)) and run.clears(name, trouble):
            self.trouble = None
        elif trouble and now in _OPEN:
            self.reopened = trouble.cause in ("unavailable", "closed", "reserved")


def find(earlier: Sequence[Digest], now: Digest, nodes: Sequence[NodeRecord]) -> list[NodeChange]:
    """The changes in `nodes`, which are those of the run `now`. `earlier` has the oldest first."""
    by_system = defaultdict(list)
    for node in nodes:
        by_system[node.system].append(node)
    found: list[NodeChange] = []
    for system, own in by_system.items():
        *before, run = (_Run(each, system, number) for number, each in enumerate([*earlier, now]))
        known = _replay(before)
        found += _changes(known, before, run, own)
        found += _hardware(known, before, own)
    return found


def alike(found: Iterable[NodeChange]) -> list[list[NodeChange]]:
    """Nodes with the same change together. Failing nodes are together whatever their reasons."""
    groups = defaultdict(list)
    for change in found:
        own_reason = change.kind == "node failing" or change.kind in _KINDS.values()
        groups[change.kind, change.node.system, "" if own_reason else change.detail].append(change)
    return list(groups.values())


def _replay(runs: list[_Run]) -> dict[str, _Known]:
    known: dict[str, _Known] = {}
    for run in (run for run in runs if run.roll.kinds):
        for name, node in run.roll.nodes():
            if (before := known.get(name)) is None:
                before = known[name] = _Known(run.number, run, node)
            before.see(name, node, run)
        for name in _lost(known, run):
            del known[name]
    return known


def _lost(known: dict[str, _Known], run: _Run) -> list[str]:
    return [name for name, before in known.items() if before.run is not run and run.would_list(name, before.run)]


def _changes(known: dict[str, _Known], earlier: list[_Run], run: _Run, nodes: list[NodeRecord]) -> Iterator[NodeChange]:
    upgraded = run.has_causes and bool(earlier) and not any(old.has_causes for old in earlier)
    for node in nodes:
        if (before := known.get(node.name)) is None:
            if node.system and any(old.would_list(node.name, run) for old in earlier):
                yield NodeChange("node added", node, "not listed last time")
            before = known[node.name] = _Known(run.number, run, node)
            unknown = upgraded
        else:
            unknown = run.has_causes and not before.run.has_causes and before.node.standing == "unproven"
        trouble, reopened = before.trouble, before.reopened
        before.see(node.name, node, run)
        if trouble and not before.trouble:
            now = "passed" if node.standing == "passed" else "is open"
            yield NodeChange("node recovered", node, f"{node_wording.word(trouble)} last time, and {now} now")
        elif change := _new_trouble(node, _state(trouble) if trouble and not reopened else "", unknown=unknown):
            yield change
    for name in _lost(known, run):
        yield NodeChange("node lost", replace(known[name].node, name=name), "listed last time, and missing now")


def _state(node: NodeRecord) -> str:
    return node.cause or ("failed" if node.standing == "waived" else node.standing)


def _new_trouble(node: NodeRecord, then: str, *, unknown: bool) -> NodeChange | None:
    """`unknown` says that only release 0.1.0 looked before, and did not tell a node that is out from a busy one."""
    now = _state(node)
    if now not in _FAILED and now not in _KINDS:
        return None
    if now == then or (now in _FAILED and then in _FAILED) or (unknown and now != "faulty"):
        return None
    if then in _FAILED:
        return NodeChange("node still out", node, f"failed last time, and is {node_wording.word(node)} now")
    detail = node_wording.reason(node) + (f" ({node.excuse})" if node.excuse else "")
    return NodeChange(_KINDS.get(now, "node failing"), node, detail)


def _hardware(known: dict[str, _Known], earlier: list[_Run], nodes: list[NodeRecord]) -> Iterator[NodeChange]:
    """Each fact, and the set of cards, against the last run that read it. That is mostly the last run of all."""
    by_name = {node.name: node for node in nodes}
    facts = {node.name: node.facts for node in nodes if node.facts}
    cards = {node.name: marks for node in nodes if earlier and (marks := verdict.card_marks(node))}
    for run in reversed(earlier):
        waiting = {name for name in facts.keys() | cards.keys() if known[name].first <= run.number}
        for name, old_facts, old_marks in run.roll.hardware() if waiting else ():
            if name not in waiting:
                continue
            if (asked := facts.pop(name, {})) != old_facts:
                for fact, value in asked.items():
                    if value and (old := old_facts.get(fact)) and old != value:
                        yield NodeChange("node changed", by_name[name], f"{fact}: {old} → {value}")
                if rest := {fact: value for fact, value in asked.items() if value and not old_facts.get(fact)}:
                    facts[name] = rest
            if old_marks and (marks := cards.pop(name, old_marks)) != old_marks:
                yield from _cards(by_name[name], set(old_marks.split()), set(marks.split()))


def _cards(node: NodeRecord, old: set[str], now: set[str]) -> Iterator[NodeChange]:
    if old - now and (marks := now - old):
        new = [gpu for gpu in node.gpus if gpu.id != UNREACHED and verdict.card_mark(gpu.id) in marks]
        named = ", ".join(gpu.id + (f" (serial {gpu.serial})" if gpu.serial else "") for gpu in new)
        yield NodeChange("card replaced", node, f"new: {named or len(marks)}")
