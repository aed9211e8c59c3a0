"""A run together with the runs before it, indexed by check, node and measurement."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from seatrial.records import CheckRecord, RunRecord
from seatrial.reports import fleet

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
        self.nodes = fleet.nodes_of(run)
        self.tries: dict[str, list[Try]] = defaultdict(list)
        self.values: dict[MeasurementKey, list[float]] = defaultdict(list)
        self.check_proven: dict[str, float] = {}
        self.node_proven: dict[fleet.NodeKey, float] = {}
        for old in earlier:
            self._note_proofs(old, fleet.nodes_of(old))
            for check in old.checks:
                self.tries[check.id].append(Try(old.start, check))
                for measurement in check.measurements:
                    self.values[check.id, measurement.name, measurement.unit].append(measurement.value)
        self._note_proofs(run, self.nodes)

    @property
    def previous(self) -> RunRecord | None:
        return self.earlier[-1] if self.earlier else None

    def every_check(self) -> list[str]:
        """Those that applied to the site when they were last selected."""
        latest = {check.id: check for run in (*self.earlier, self.run) for check in run.checks}
        return [name for name, check in latest.items() if check.outcome != "not_applicable"]

    def every_node(self) -> list[fleet.NodeKey]:
        """Those of this run, and those that an earlier one proved."""
        return list(dict.fromkeys([*self.nodes, *self.node_proven]))

    def _note_proofs(self, run: RunRecord, nodes: dict[fleet.NodeKey, fleet.Node]) -> None:
        self.check_proven |= {check.id: run.start for check in run.checks if check.outcome == "passed"}
        self.node_proven |= {key: run.start for key, node in nodes.items() if node.standing == "passed"}
