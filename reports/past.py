"""A run together with the runs before it, indexed by check, node and measurement."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from seatrial.records import CheckRecord, NodeRecord, RunRecord
from seatrial.reports import fleet, node_changes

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
        self._runs = [*((old, fleet.records_of(old)) for old in earlier), (run, self.records)]
        self.tries: dict[str, list[Try]] = defaultdict(list)
        self.values: dict[MeasurementKey, list[float]] = defaultdict(list)
        self.check_proven: dict[str, float] = {}
        self.node_proven: dict[fleet.NodeKey, float] = {}
        for old in earlier:
            for check in old.checks:
                self.tries[check.id].append(Try(old.start, check))
                for measurement in check.measurements:
                    self.values[check.id, measurement.name, measurement.unit].append(measurement.value)
        for each in self._runs:
            self._note_proofs(*each)

    @cached_property
    def nodes(self) -> dict[fleet.NodeKey, fleet.Node]:
        """By the rows of the checks alone. The standings that the verdict follows from are in `records`."""
        return fleet.nodes_of(self.run)

    @cached_property
    def changed_nodes(self) -> list[node_changes.NodeChange]:
        return node_changes.find(self._runs) if self.earlier else []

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

    def _note_proofs(self, run: RunRecord, nodes: list[NodeRecord]) -> None:
        self.check_proven |= {check.id: run.start for check in run.checks if check.outcome == "passed"}
        self.node_proven |= {(node.system, node.name): run.start for node in nodes if node.standing == "passed"}
