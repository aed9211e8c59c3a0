"""The page's map of nodes, and its counts of nodes, cards and checks."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from seatrial import verdict
from seatrial.records import NodeRecord, RunRecord
from seatrial.reports import fleet
from seatrial.reports.past import Past

ROOMY = 60  # up to so many nodes, each has a tile with its name and its cards
VAST = 1000  # beyond so many, a node whose cards all passed is one row of the inventory
_MOST_FAMILIES = 80
_STANDINGS = ("passed", "failed", "unproven", "waived")


class Cell(NamedTuple):
    """A node, and its name in three parts. A dense map shows only `number`."""

    node: NodeRecord
    before: str
    number: str
    after: str


@dataclass(frozen=True)
class Map:
    """One system's nodes. `families` are those whose names differ only in their last number, such as a rack's.

    `wanting` are those that did not pass, or have a card that did not; the worst first.
    """

    system: str
    nodes: list[NodeRecord]
    families: dict[str, list[Cell]]
    wanting: list[NodeRecord]
    standings: dict[str, int]
    models: Counter[str]
    holding_back: int

    @cached_property
    def passed(self) -> str:
        return fleet.folded(node.name for node in self.nodes if node.standing == "passed")

    @property
    def dense(self) -> bool:
        return len(self.nodes) > ROOMY

    def in_columns(self, node: NodeRecord) -> list[str]:
        """The inventory's cells for all its cards at once, or none. A browser is slow to build a row for each."""
        if len(self.nodes) <= VAST or any(gpu.standing != "passed" for gpu in node.gpus):
            return []
        cards = ((gpu.model, gpu.serial, gpu.id, gpu.standing) for gpu in node.gpus)
        return ["\n".join(text.replace("\n", " ") for text in column) for column in zip(*cards, strict=True)]


def maps(past: Past) -> list[Map]:
    by_system = groupby(fleet.in_order(past.records), lambda node: node.system)
    return [_map(past.run, system, list(own)) for system, own in by_system]


def tallies(past: Past) -> dict[str, dict[str, int]]:
    """How many nodes, cards and checks ended each way. A machine that two systems share counts once."""
    run = past.run
    machines = fleet.machines(run, past.records).values()
    checks = {str(outcome): count for outcome, count in verdict.tally(run.checks).items()}
    if run.selection.of > run.selection.selected:
        checks["unselected"] = run.selection.of - run.selection.selected
    cards = _tally(gpu.standing for node in machines for gpu in node.gpus)
    return {"node": _tally(node.standing for node in machines), "GPU": cards, "check": checks}


def _tally(standings: Iterable[str]) -> dict[str, int]:
    counts = Counter(standings)
    return {standing: counts[standing] for standing in _STANDINGS if counts[standing]}


def _map(run: RunRecord, system: str, nodes: list[NodeRecord]) -> Map:
    families: dict[str, list[Cell]] = defaultdict(list)
    for node in nodes:
        cell = Cell(node, *fleet.split(node.name))
        families[f"{cell.before}{'…' * bool(cell.number)}{cell.after}"].append(cell)
    if len(nodes) <= ROOMY or len(families) > min(_MOST_FAMILIES, len(nodes) / 4):
        families = {"": [Cell(node, node.name, "", "") for node in nodes]}
    wanting = [n for n in nodes if n.standing != "passed" or any(gpu.standing != "passed" for gpu in n.gpus)]
    wanting.sort(key=lambda node: (node.standing != "failed", not fleet.is_out(node), node.standing == "passed"))
    models = Counter(gpu.model for node in nodes for gpu in node.gpus if gpu.model)
    holding_back = sum(fleet.holds_back(run, node) for node in wanting)
    return Map(system, nodes, families, wanting, _tally(node.standing for node in nodes), models, holding_back)
