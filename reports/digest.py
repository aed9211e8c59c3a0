"""A run as later runs need it. Its nodes are held in columns, so that a month of a large site is small and quick."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, compress, repeat
from typing import Any

from seatrial import verdict
from seatrial.records import CheckRecord, NodeRecord, NodeResult, RunRecord, Standing
from seatrial.reports import fleet, wording

Rows = dict[str, dict[str, str]]
"""By check and node, the standing that the check gave the node."""
Samples = dict[str, dict[str, dict[str, float]]]
"""By system, sample name and node."""

_ABSENT, _NO_ROW = object(), " "
_LETTERS = {"passed": "p", "failed": "f", "unproven": "u", _ABSENT: _NO_ROW}
_STANDINGS: dict[str, Standing] = {"p": "passed", "f": "failed", "u": "unproven"}


@dataclass
class Roll:
    """One system's nodes in one run.

    Attributes:
        names: in sorted order. `kind_of` and each text in `rows` have one item for each name.
        kinds: the different records of the nodes, without names, reasons, cards or facts.
        kind_of: the place of the node's record in `kinds`; -1 for a node that has rows but is out of scope.
        rows: by check, the first letter of the standing that it gave each node.
        hardware: the nodes' facts and card marks, as JSON. Few runs are asked for them.
    """

    names: list[str] = field(default_factory=list)
    kinds: list[NodeRecord] = field(default_factory=list)
    kind_of: list[int] = field(default_factory=list)
    rows: dict[str, str] = field(default_factory=dict)
    hardware: str = "[]"

    def nodes(self) -> Iterator[tuple[str, NodeRecord]]:
        """Each node in scope, with the record that it shares with others."""
        return ((name, self.kinds[kind]) for name, kind in zip(self.names, self.kind_of, strict=True) if kind >= 0)

    def passed(self) -> Iterator[str]:
        wanted = {place for place, kind in enumerate(self.kinds) if kind.standing == "passed"}
        return compress(self.names, map(wanted.__contains__, self.kind_of))

    def record(self, name: str) -> NodeRecord | None:
        place = self._place(name)
        return None if place is None or self.kind_of[place] < 0 else self.kinds[self.kind_of[place]]

    def row(self, check: str, name: str) -> Standing | None:
        place = self._place(name)
        return None if place is None or check not in self.rows else _STANDINGS.get(self.rows[check][place])

    def with_row(self, check: str, standing: Standing) -> Iterator[str]:
        """The nodes to which that check gave that standing."""
        return compress(self.names, map(_LETTERS[standing].__eq__, self.rows.get(check, "")))

    def facts_and_cards(self) -> list[tuple[dict[str, str], dict[str, str]]]:
        """Each set of facts, with the names and card marks of the nodes that have it."""
        return [(facts, cards) for facts, cards in json.loads(self.hardware)]

    def _place(self, name: str) -> int | None:
        place = bisect_left(self.names, name)
        return place if self.names[place : place + 1] == [name] else None


@dataclass
class Digest:
    """A run.

    Attributes:
        run: without its nodes, and without its checks' rows and samples.
        rolls: by system.
        has_causes: False for a run of release 0.1.0, whose nodes are known only from its checks' rows.
        itself: the entry that stands for the whole run among `wording.entries`, if it needs one.
        samples: its `Samples`, as JSON.
    """

    run: RunRecord
    rolls: dict[str, Roll]
    has_causes: bool
    itself: list[CheckRecord]
    samples: str

    @property
    def named(self) -> bool:
        """Whether it was run with `--nodes`."""
        return bool(self.run.selection.nodes)

    @property
    def entries(self) -> list[CheckRecord]:
        """What `wording.entries` gives for the whole record."""
        return [*self.run.checks, *self.itself]

    def roll(self, system: str) -> Roll:
        return self.rolls.get(system) or Roll()


def of_record(run: RunRecord) -> Digest:
    rows: Rows = {check.id: {} for check in run.checks}
    for check in run.checks:
        worst_last = sorted(check.nodes, key=lambda row: fleet.WORST_FIRST.index(row.standing), reverse=True)
        rows[check.id].update((row.name, row.standing) for row in worst_last)
    return _digest(run, grouped(run.nodes), rows)


def of_stored(data: Any) -> Digest:
    """As `of_record`, from the JSON of a history file, but without an object for each node and row. It empties `data`.

    Raises:
        Exception: of any type, if `data` is not as seatrial writes it. `verdict.load` can then say what is wrong.
    """
    rows: Rows = {}
    for check in data["checks"]:
        listed = check.pop("nodes", [])
        rows[check["id"]] = {row["name"]: row["standing"] for row in listed}
        if len(rows[check["id"]]) != len(listed):
            raise ValueError("a node has two rows")
    stored = data.pop("node_groups", [])
    run = verdict.of_data(data | {"nodes": [group["like"] for group in stored]}, "the history")
    if data.get("nodes") or len(rows) != len(run.checks):
        raise ValueError("it is a whole verdict, or has a check twice")
    groups = [verdict.NodeGroup(like, group["cards"]) for like, group in zip(run.nodes, stored, strict=True)]
    "".join(chain(*rows.values(), *(group.cards.values() for group in groups)))  # raises unless all are text
    return _digest(run, groups, rows)


def grouped(nodes: list[NodeRecord]) -> list[verdict.NodeGroup]:
    """Nodes with the same standing and facts together, as a history file has them."""
    groups: dict[Hashable, verdict.NodeGroup] = {}
    for node in nodes:
        checks = node.checks if node.standing != "passed" else []
        key = node.system, node.standing, node.cause, node.excuse, *checks, *node.facts.items()
        if key not in groups:
            like = NodeRecord(node.system, "", node.standing, node.cause, "", node.excuse, checks, facts=node.facts)
            groups[key] = verdict.NodeGroup(like)
        groups[key].cards[node.name] = verdict.card_marks(node)
    return list(groups.values())


def _digest(run: RunRecord, groups: list[verdict.NodeGroup], rows: Rows) -> Digest:
    bare = replace(run, nodes=[], checks=[replace(check, nodes=[], samples=[], blamed=[]) for check in run.checks])
    rolls = {}
    for system in dict.fromkeys([*(g.like.system for g in groups), *(c.system for c in run.checks if rows[c.id])]):
        own_rows = {check.id: rows[check.id] for check in run.checks if check.system == system and rows[check.id]}
        rolls[system] = _roll([group for group in groups if group.like.system == system], own_rows)
        if not groups:
            _judge_by_rows(rolls[system], bare)
    holding = [replace(g.like, name=name) for g in groups if fleet.holds_back(run, g.like) for name in g.cards]
    itself = wording.entries(replace(bare, nodes=holding))[len(run.checks) :]
    samples: Samples = defaultdict(lambda: defaultdict(dict))
    for check in run.checks:
        for sample in check.samples:
            samples[check.system][sample.name][sample.node] = sample.value
    return Digest(bare, rolls, bool(groups), itself, json.dumps(samples))


def _roll(groups: list[verdict.NodeGroup], rows: Rows) -> Roll:
    roll = Roll(sorted(dict.fromkeys(chain(*(group.cards for group in groups), *rows.values()))))
    places: dict[Hashable, int] = {}
    kind_of: dict[str, int] = {}
    for like, cards in ((group.like, group.cards) for group in groups):
        key = like.standing, like.cause, like.excuse, *like.checks
        if places.setdefault(key, len(places)) == len(roll.kinds):
            roll.kinds.append(NodeRecord(like.system, "", like.standing, like.cause, "", like.excuse, like.checks))
        kind_of |= dict.fromkeys(cards, places[key])
    roll.kind_of = list(map(kind_of.get, roll.names, repeat(-1)))
    for check, own in rows.items():
        roll.rows[check] = "".join(map(_LETTERS.__getitem__, map(own.get, roll.names, repeat(_ABSENT))))
    roll.hardware = json.dumps([(g.like.facts, g.cards) for g in groups if g.like.facts or any(g.cards.values())])
    return roll


def _judge_by_rows(roll: Roll, run: RunRecord) -> None:
    """Nodes that have the same rows have the same record, so `fleet.records_of` is asked once for each such set."""
    checks = {check.id: check for check in run.checks}
    patterns = list(map("".join, zip(*roll.rows.values(), strict=True)))
    places = {pattern: place for place, pattern in enumerate(dict.fromkeys(patterns))}
    for pattern in places:
        own = [(check, letter) for check, letter in zip(roll.rows, pattern, strict=True) if letter != _NO_ROW]
        one_node = [replace(checks[check], nodes=[NodeResult("", _STANDINGS[letter])]) for check, letter in own]
        roll.kinds += fleet.records_of(replace(run, checks=one_node))
    roll.kind_of = list(map(places.__getitem__, patterns))
