"""What is new in a run. Each thing is held against the last run that looked at it, which may not be the last run."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import median

from seatrial.records import CheckRecord, Measurement
from seatrial.reports import fleet, node_changes
from seatrial.reports.check_changes import CheckChange
from seatrial.reports.past import Past
from seatrial.reports.wording import about, amount, full_title, natural, system_title
from seatrial.text import listing

KINDS = {  # in the order shown, with what each means for the site
    "new failure": "worse",
    "node lost": "worse",
    "node failing": "worse",
    "node closed": "worse",
    "node refuses": "worse",
    "node suspect": "worse",
    "node reserved": "worse",
    "newly blocked": "worse",
    "slower": "worse",
    "lower": "worse",
    "version": "other",
    "node changed": "other",
    "card replaced": "other",
    "still failing": "open",
    "node still out": "open",
    "not rechecked": "open",
    "no longer checked": "open",
    "recovered": "better",
    "node recovered": "better",
    "node added": "other",
}
USUAL_OF = 10  # the usual value is the median of so many earlier ones
SLOWER_TIMES, SLOWER_SECONDS = 2.0, 1.0  # both must be passed: a quick thing doubles by chance
LOWER_SHARE = 0.8

_SECONDS = {"ms": 0.001, "s": 1.0, "seconds": 1.0, "min": 60.0}
_VERSION_FACT = re.compile("version|driver|firmware", re.IGNORECASE)


@dataclass(frozen=True)
class Change:
    """`check` is the id of the check that shows it, if one does."""

    kind: str
    subject: str
    detail: str
    check: str = ""

    @property
    def direction(self) -> str:
        return KINDS[self.kind]


def find(past: Past) -> list[Change]:
    if not past.earlier:
        return []
    found = [*of_checks(past.changed_checks), *_versions(past), *of_nodes(past.changed_nodes), *_measurements(past)]
    return sorted(found, key=lambda change: list(KINDS).index(change.kind))


def remark(past: Past, found: list[Change]) -> str:
    """What to say beside the changes, or in their place, where there is an earlier run."""
    if not past.comparable:
        return "These runs cannot be compared: they have no check in common."
    return "" if found else "Nothing has changed."


def usual(values: list[float]) -> float | None:
    finite = [value for value in values if math.isfinite(value)]
    return median(finite[-USUAL_OF:]) if finite else None


def drift(measurement: Measurement, earlier: list[float]) -> str:
    """The kind of change, if a time or a rate is clearly worse than usual."""
    before, value = usual(earlier), measurement.value
    if before is None:
        return ""
    if measurement.unit in _SECONDS:
        lost = (value - before) * _SECONDS[measurement.unit]
        return "slower" if value >= before * SLOWER_TIMES and lost >= SLOWER_SECONDS else ""
    more_is_better = measurement.floor is not None or measurement.unit.endswith("/s")
    return "lower" if more_is_better and value < before * LOWER_SHARE else ""


def of_checks(found: Iterable[CheckChange]) -> Iterator[Change]:
    """Checks that were blocked, freed or dropped for one reason are one change: a dead system does that to them all."""
    alike: dict[tuple[str, str], list[CheckRecord]] = defaultdict(list)
    for change in found:
        if change.is_unblocked or change.kind in ("newly blocked", "no longer checked"):
            alike[change.kind, change.detail].append(change.check)
        else:
            yield Change(change.kind, full_title(change.check), change.detail, change.check.id)
    for (kind, detail), checks in alike.items():
        yield Change(kind, listing(map(full_title, checks), 1), detail, checks[0].id)


def _versions(past: Past) -> Iterator[Change]:
    for name, info in past.run.systems.items():
        known = [old.systems[name] for old in past.earlier if name in old.systems and old.systems[name].version]
        if not (known and info.version):
            continue
        if about(known[-1]) != about(info):
            same_marks = (known[-1].stand_in, known[-1].simulated_gpus) == (info.stand_in, info.simulated_gpus)
            then, now = (side.version if same_marks else about(side) for side in (known[-1], info))
            yield Change("version", system_title(name), f"{then} → {now}")
        for fact, value in info.facts.items():
            if _VERSION_FACT.search(fact) and known[-1].facts.get(fact, value) != value:
                yield Change("version", f"{system_title(name)}: {fact}", f"{known[-1].facts[fact]} → {value}")
    if (before := past.earlier[-1].seatrial) and past.run.seatrial not in ("", before):
        yield Change("version", "seatrial", f"{before} → {past.run.seatrial}")


def of_nodes(found: Iterable[node_changes.NodeChange]) -> Iterator[Change]:
    """Nodes of one system that changed in the same way are one change."""
    for group in node_changes.alike(found):
        kind, node, detail = min(group, key=lambda change: natural(change.node.name))
        names = fleet.folded(change.node.name for change in group)
        if any(change.detail != detail for change in group):
            detail = f"{node.name}: {detail}"
        yield Change(kind, f"{system_title(node.system)}: {names}", detail, next(iter(node.checks), ""))


def _measurements(past: Past) -> Iterator[Change]:
    for check in past.run.checks:
        for measurement in check.measurements:
            earlier = past.values.get((check.id, measurement.name, measurement.unit), [])
            if kind := drift(measurement, earlier):
                yield of_drift(kind, check, measurement, earlier)


def of_drift(kind: str, check: CheckRecord, measurement: Measurement, earlier: list[float]) -> Change:
    now, before = (amount(value, measurement.unit) for value in (measurement.value, usual(earlier) or 0))
    return Change(kind, full_title(check), f"{measurement.name}: {now}, usually {before}", check.id)
