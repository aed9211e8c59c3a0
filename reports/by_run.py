"""Checks and nodes by run: the rows of the picture that shows what comes and goes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby, repeat

from seatrial.records import CheckRecord, NodeRecord, RunRecord
from seatrial.reports import fleet, wording
from seatrial.reports.digest import Digest
from seatrial.reports.past import Past
from seatrial.text import listing, plural

MOST_RUNS = 31
MOST_ROWS = 30
ROOMY = 16  # up to so many nodes, each has a row of its own

PASSED, FAILED, DOWN, CLOSED, WAIVED, BLOCKED, MISSING, UNTRIED, PARTLY, LEFT_OUT = "✓✗↓!~?∅·◐ "
MEANINGS = {
    PASSED: "passed",
    FAILED: "failed",
    DOWN: "unavailable",
    CLOSED: "closed, reserved, suspect or refusing our work",
    WAIVED: "waived",
    BLOCKED: "blocked",
    MISSING: "not listed",
    UNTRIED: "busy or not tested",
    PARTLY: "some passed, others were not tested",
    LEFT_OUT: "not in that run",
}
TROUBLE = FAILED + DOWN + CLOSED + WAIVED + BLOCKED + MISSING

_OUTCOMES = {"passed": PASSED, "failed": FAILED, "blocked": BLOCKED, "waived": WAIVED, "not_applicable": LEFT_OUT}
_CAUSES = {"unavailable": DOWN, **dict.fromkeys(("closed", "reserved", "suspect", "no_access"), CLOSED)}
_ONLY_TROUBLE = str.maketrans(dict.fromkeys(UNTRIED + LEFT_OUT, PASSED))
_GOOD_OR_BAD = str.maketrans({**dict.fromkeys(TROUBLE, FAILED), PARTLY: PASSED, UNTRIED: None, LEFT_OUT: None})


@dataclass(frozen=True)
class Row:
    """Checks or nodes that had the same trouble in the same runs. `signs` has one sign for each run."""

    names: list[str]
    signs: str

    @property
    def _good_or_bad(self) -> str:
        """A node that was unavailable, and then only untested, has come back."""
        return self.signs.replace(DOWN + UNTRIED, DOWN + PASSED).translate(_GOOD_OR_BAD)

    @property
    def changes(self) -> int:
        """How often it went from good to bad, or back."""
        return max(0, len(list(groupby(self._good_or_bad))) - 1)

    @property
    def is_troubled(self) -> bool:
        return FAILED in self._good_or_bad

    @property
    def ends_badly(self) -> bool:
        return self._good_or_bad.endswith(FAILED)


@dataclass(frozen=True)
class Picture:
    """The checks, or one system's nodes.

    Attributes:
        system: whose nodes they are; None for the checks.
        rows: those that changed most often first, and those that never had trouble last.
        troubled: for each run, how many had trouble in it.
    """

    system: str | None
    runs: list[RunRecord]
    rows: list[Row]
    troubled: list[int]

    @property
    def noun(self) -> str:
        return "check" if self.system is None else "node"

    @property
    def title(self) -> str:
        return "Checks" if self.system is None else f"Nodes of {wording.system_title(self.system)}"

    def label(self, row: Row, in_full: bool = False) -> str:
        if len(row.names) > 1 and not row.is_troubled:
            return f"{plural(len(row.names), self.noun)} with no trouble"
        if self.system is None:
            return listing(row.names, len(row.names) if in_full else 1, "; ")
        return fleet.folded(row.names, len(row.names) if in_full else 3)

    def shown(self, most: int | None = MOST_ROWS) -> list[Row]:
        """The first `most` rows with trouble, and those with none."""
        troubled = [row for row in self.rows if row.is_troubled]
        return troubled[:most] + self.rows[len(troubled) :]

    def hidden(self, most: int | None = MOST_ROWS) -> int:
        """How many checks or nodes `shown` leaves out."""
        return sum(len(row.names) for row in self.rows) - sum(len(row.names) for row in self.shown(most))


def pictures(past: Past) -> list[Picture]:
    """That of the checks, and one for each system whose nodes at least two runs looked at."""
    if not past.earlier:
        return []
    digests = [*past.digests, past.digest]
    systems = dict.fromkeys(system for old in reversed(digests) for system in old.rolls if system)
    found = [_checks([old.run for old in digests][-MOST_RUNS:]), *(_nodes(system, digests) for system in systems)]
    return [picture for picture in found if len(picture.runs) > 1 and picture.rows]


def legend(shown: Iterable[Row]) -> dict[str, str]:
    used = {sign for row in shown for sign in row.signs}
    return {sign: meaning for sign, meaning in MEANINGS.items() if sign in used}


def _checks(runs: list[RunRecord]) -> Picture:
    latest: dict[str, CheckRecord] = {check.id: check for run in runs for check in run.checks}
    columns = [{check.id: _OUTCOMES[check.outcome] for check in run.checks} for run in runs]
    signs = [(wording.full_title(c), "".join(own.get(name, LEFT_OUT) for own in columns)) for name, c in latest.items()]
    return _picture(None, runs, [(title, own) for title, own in signs if own.strip(LEFT_OUT)], alone=False)


def _nodes(system: str, digests: list[Digest]) -> Picture:
    looked = [old for old in digests if any(k.cause != "not_selected" or k.checks for k in old.roll(system).kinds)]
    looked = looked[-MOST_RUNS:]
    names = sorted(set().union(*(old.roll(system).names for old in looked)))
    columns, seen = [], set[str]()
    for old, last in zip(looked, [None, *looked], strict=False):
        roll = old.roll(system)
        if last and last.has_causes != old.has_causes:
            seen.clear()  # the scope of release 0.1.0 was another one
        signs = dict.fromkeys(() if old.named else seen, MISSING)
        signs.update(zip(roll.names, map([*map(_sign, roll.kinds), LEFT_OUT].__getitem__, roll.kind_of), strict=True))
        seen.update(() if old.named else roll.names)
        columns.append("".join(map(signs.get, names, repeat(LEFT_OUT))))
    by_node = zip(names, map("".join, zip(*columns, strict=True)), strict=True)
    return _picture(system, [old.run for old in looked], by_node, alone=len(names) <= ROOMY)


def _sign(node: NodeRecord) -> str:
    if node.standing == "waived":
        return WAIVED
    return _CAUSES.get(node.cause) or {"passed": PASSED, "failed": FAILED}.get(node.standing, UNTRIED)


def _picture(system: str | None, runs: list[RunRecord], signs: Iterable[tuple[str, str]], *, alone: bool) -> Picture:
    alike: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name, own in signs:
        alike[name if alone else own.translate(_ONLY_TROUBLE)].append((name, own))
    rows = [Row([name for name, _ in group], _merged({own for _, own in group})) for group in alike.values()]
    rows.sort(key=_rank)
    troubled = [sum(len(row.names) for row in rows if row.signs[run] in TROUBLE) for run in range(len(runs))]
    return Picture(system, runs, rows, troubled)


def _rank(row: Row) -> tuple[object, ...]:
    """Trouble that is over and came only once is the least urgent."""
    changes = row.changes
    urgent = changes > 2 or row.ends_badly
    return not row.is_troubled, not urgent, -changes, -len(row.names), wording.natural(row.names[0])


def _merged(patterns: set[str]) -> str:
    """They differ only in the runs in which they had no trouble."""
    if len(patterns) == 1:
        return patterns.pop()
    columns = (set(column) - {LEFT_OUT} or {LEFT_OUT} for column in zip(*patterns, strict=True))
    return "".join(column.pop() if len(column) == 1 else PARTLY for column in columns)
