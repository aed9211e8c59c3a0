"""A run together with the runs before it, indexed by check, node and measurement."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from seatrial.records import CheckRecord, RunRecord
from seatrial.reports import check_changes, fleet, node_changes
from seatrial.reports.digest import Digest, of_record

MeasurementKey = tuple[str, str, str]  # check, name and unit


class Try(NamedTuple):
    """A check in an earlier run, and when that run started."""

    at: float
    check: CheckRecord


class Past:
    """`tries` and `values` hold the earlier runs, oldest first. `*_proven` count this run as well."""

    def __init__(self, run: RunRecord, earlier: Sequence[RunRecord] = ()) -> None:
        self.run = run
        self.earlier = earlier
        self.records = fleet.records_of(run)
        self.tries: dict[str, list[Try]] = defaultdict(list)
        self.values: dict[MeasurementKey, list[float]] = defaultdict(list)
        self.check_proven = {
            check.id: each.start for each in (*earlier, run) for check in each.checks if check.outcome == "passed"
        }
        for old in earlier:
            for check in old.checks:
                self.tries[check.id].append(Try(old.start, check))
                for measurement in check.measurements:
                    self.values[check.id, measurement.name, measurement.unit].append(measurement.value)

    @classmethod
    def of_digests(cls, run: RunRecord, earlier: list[Digest], own: Digest | None = None) -> "Past":
        """Its `earlier` runs lack their nodes, which are in `digests`. `own` is the digest of `run`, if one is made."""
        past = cls(run, [old.run for old in earlier])
        past.digests = earlier
        if own:
            past.digest = own
        return past

    @cached_property
    def digests(self) -> list[Digest]:
        """Those of the earlier runs."""
        return list(map(of_record, self.earlier))

    @cached_property
    def digest(self) -> Digest:
        """That of this run."""
        return of_record(self.run)

    @cached_property
    def node_proven(self) -> dict[fleet.NodeKey, float]:
        by_system: dict[str, dict[str, float]] = defaultdict(dict)
        for old in self.digests:
            for system, roll in old.rolls.items():
                by_system[system] |= dict.fromkeys(roll.passed(), old.run.start)
        proven = {(system, name): at for system, own in by_system.items() for name, at in own.items()}
        return proven | {(node.system, node.name): self.run.start for node in self.records if node.standing == "passed"}

    @cached_property
    def nodes(self) -> dict[fleet.NodeKey, fleet.Node]:
        """By the rows of the checks alone. The standings that the verdict follows from are in `records`."""
        return fleet.nodes_of(self.run)

    @cached_property
    def changed_nodes(self) -> list[node_changes.NodeChange]:
        """With no earlier run, all that is wrong is new."""
        return node_changes.find(self.digests, self.digest, self.records)

    @cached_property
    def changed_checks(self) -> list[check_changes.CheckChange]:
        """With no earlier run, all that is wrong is new."""
        return check_changes.find(self.digests, self.digest, self.run.checks)

    @property
    def comparable(self) -> bool:
        """Whether an earlier run had one of this run's checks. Preflights count only in a run that has no other."""
        checks = [check for check in self.run.checks if check.outcome != "not_applicable"] or self.run.checks
        return any(check.id in self.tries for check in [each for each in checks if not each.is_preflight] or checks)

    @property
    def previous(self) -> RunRecord | None:
        return self.earlier[-1] if self.earlier else None

    def every_check(self) -> list[str]:
        """Those that applied to the site when they were last selected."""
        latest = {check.id: check for run in (*self.earlier, self.run) for check in run.checks}
        return [name for name, check in latest.items() if check.outcome != "not_applicable"]

    def every_node(self) -> list[fleet.NodeKey]:
        """Those of this run, and those that an earlier one proved."""
        return list(dict.fromkeys([*((node.system, node.name) for node in self.records), *self.node_proven]))
