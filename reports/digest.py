"""A run as later runs need it. Its nodes are held in columns, so that a month of a large site is small and quick."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, count, repeat
from operator import itemgetter

from pydantic_core import from_json

from seatrial import verdict
from seatrial.records import CheckRecord, NodeRecord, NodeResult, RunRecord, Standing
from seatrial.reports import fleet, wording

Rows = dict[str, tuple[list[str], str]]
"""By check, the names of its nodes, and a letter for the standing that it gave each."""
Samples = dict[str, dict[str, dict[str, float]]]
"""By system, sample name and node."""

_NO_ROW, _CUT = " ", "\x7f"
_LETTERS = {"passed": "p", "failed": "f", "unproven": "u"}
_STANDINGS: dict[str, Standing] = {"p": "passed", "f": "failed", "u": "unproven"}


@dataclass
class Roll:
    """One system's nodes in one run.

    Attributes:
        names: in sorted order. `kind_of` and each text in `rows` have one item for each name.
        kinds: the different records of the nodes, without names, reasons, cards or facts.
        kind_of: the place of the node's record in `kinds`; -1 for a node that has rows but is out of scope.
        rows: by check, the first letter of the standing that it gave each node.
        facts: the sets of facts and the place of each node's set, as JSON. Few runs are ever asked for them.
        cards: each node's card marks, with commas between the nodes.
    """

    names: list[str] = field(default_factory=list)
    kinds: list[NodeRecord] = field(default_factory=list)
    kind_of: list[int] = field(default_factory=list)
    rows: dict[str, str] = field(default_factory=dict)
    facts: str = "[[], []]"
    cards: str = ""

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

    def hardware(self) -> Iterator[tuple[str, dict[str, str], str]]:
        """Each node with its facts and card marks, unless the run read none at all."""
        facts, places = json.loads(self.facts)
        return zip(self.names, map(facts.__getitem__, places), self.cards.split(","), strict=False)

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

    def passed_by_list(self, check: CheckRecord) -> bool:
        """Whether it passed and proved no node. It then reads the scheduler's list, and has judged each node in it."""
        rows = self.roll(check.system).rows.get(check.id)
        return check.outcome == "passed" and rows is not None and _LETTERS["passed"] not in rows


def of_record(run: RunRecord) -> Digest:
    rows: Rows = {}
    for check in run.checks:
        worst_last = sorted(check.nodes, key=lambda row: fleet.WORST_FIRST.index(row.standing), reverse=True)
        letters = {row.name: _LETTERS[row.standing] for row in worst_last}
        rows[check.id] = list(letters), "".join(letters.values())
    return _digest(run, grouped(run.nodes), rows)


def of_stored(content: bytes) -> Digest:
    """As `of_record`, from a history file, but without an object for each node and row.

    Rows are most of a file. So before it is parsed, each check's rows are run together into the name of a single one.

    Raises:
        Exception: of any type, if the file is not as seatrial writes it. `verdict.load` can then say what is wrong.
    """
    if _CUT.encode() in content or b"\\u007" in content:
        raise ValueError("it may hold the sign that sets rows apart")
    for standing, letter in _LETTERS.items():
        content = content.replace(f'","standing":"{standing}"}},{{"name":"'.encode(), f"{_CUT}{letter}{_CUT}".encode())
    data = from_json(content, allow_inf_nan=False)
    rows: Rows = {}
    for check in data["checks"]:
        listed = (row["name"] + _CUT + _LETTERS[row["standing"]] for row in check.pop("nodes", []))
        parts = _CUT.join(listed).split(_CUT)
        rows[check["id"]] = parts[:-1:2], "".join(parts[1::2])
    stored = data.pop("node_groups", [])
    run = verdict.of_data(data | {"nodes": [group["like"] for group in stored]}, "the history")
    if data.get("nodes") or len(rows) != len(run.checks):
        raise ValueError("it is a whole verdict, or has a check twice")
    groups = [verdict.NodeGroup(like, group["cards"]) for like, group in zip(run.nodes, stored, strict=True)]
    return _digest(run, groups, rows)


def last_passed(runs: Sequence[Digest]) -> dict[str, dict[str, float]]:
    """For each check, when each node last passed it. `runs` has the oldest first."""
    passed: dict[str, dict[str, float]] = {}
    untold: dict[str, tuple[list[str], list[int]]] = {}  # a roll's names, and the places of those not in `passed`
    for start, roll in ((old.run.start, roll) for old in reversed(runs) for roll in old.rolls.values()):
        for check, letters in roll.rows.items():
            own, (names, places) = passed.setdefault(check, {}), untold.get(check, ([], []))
            if names != roll.names:
                places = [place for place, name in enumerate(roll.names) if name not in own]
            own |= {roll.names[place]: start for place in places if letters[place] == "p"}
            untold[check] = roll.names, [place for place in places if letters[place] != "p"]
    return passed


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
    bare = replace(run, nodes=[], checks=list(map(_bare, run.checks)))
    rolls, rows = {}, {check: own for check, own in rows.items() if own[0]}
    for system in dict.fromkeys([*(g.like.system for g in groups), *(c.system for c in run.checks if c.id in rows)]):
        own_rows = {check.id: rows[check.id] for check in run.checks if check.system == system and check.id in rows}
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


def _bare(check: CheckRecord) -> CheckRecord:
    return replace(check, nodes=[], samples=[], blamed=[]) if check.nodes or check.samples or check.blamed else check


def _roll(groups: list[verdict.NodeGroup], rows: Rows) -> Roll:
    group_of: dict[str, int] = {}
    cards: dict[str, str] = {}
    for number, group in enumerate(groups):
        group_of |= dict.fromkeys(group.cards, number)
        cards |= group.cards
    lists: list[list[str]] = []
    for names, _ in rows.values():  # the sweeps of a run mostly list the same nodes in the same order
        lists += [names] * (names not in lists)
    roll = Roll(sorted(dict.fromkeys(chain(*lists, cards))))
    for names in lists:
        places = dict(zip(names, count(), strict=False))
        if len(places) != len(names):
            raise ValueError("a node has two rows")
        order = itemgetter(*map(places.get, roll.names, repeat(-1)))
        roll.rows |= {
            check: "".join(order(letters + _NO_ROW)) for check, (own, letters) in rows.items() if own == names
        }
    roll.rows = {check: roll.rows[check] for check in rows}
    kinds: dict[Hashable, int] = {}
    kind_of_group = []
    for like in (group.like for group in groups):
        kind_of_group.append(kinds.setdefault((like.standing, like.cause, like.excuse, *like.checks), len(kinds)))
        if len(kinds) > len(roll.kinds):
            roll.kinds.append(NodeRecord(like.system, "", like.standing, like.cause, "", like.excuse, like.checks))
    numbers = list(map(group_of.get, roll.names, repeat(-1)))
    roll.kind_of = list(map([*kind_of_group, -1].__getitem__, numbers))
    if any(cards.values()) or any(group.like.facts for group in groups):
        roll.facts = json.dumps([[*(group.like.facts for group in groups), {}], numbers])
        roll.cards = ",".join(map(cards.get, roll.names, repeat("")))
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
