"""One visit to each node, which serves inventory, health and compute alike."""

import time
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from seatrial import evidence, scripts, waiting
from seatrial.errors import Trouble
from seatrial.fleet.compute import Computation, read_probe
from seatrial.fleet.findings import FaultText
from seatrial.fleet.health import Health, Limits, judge
from seatrial.fleet.nvidia_smi import Unreadable, read_all
from seatrial.fleet.route import Reader, Route
from seatrial.launcher import Node
from seatrial.run import Run
from seatrial.sweep import HOPELESS, NOT_SAMPLED, SHARED, Stop, Sweep, time_limit
from seatrial.text import listing, printable

GRACE = 10  # seconds for a script to report that one of its commands ran out of time


@dataclass
class Gpu:
    """What is kept of a card, small enough for thousands of them."""

    id: str
    model: str
    memory_mib: int | None
    is_split: bool
    health: Health


@dataclass
class Sight:
    """What `nvidia-smi` showed on a node. `whole` is a view of all its cards, whoever holds them."""

    gpus: list[Gpu] = field(default_factory=list)
    driver: str = ""
    problem: str = ""
    whole: bool = False


@dataclass
class Visit:
    """All that is known of one node. See `sweep.Stop` for `given`, `failure`, `gap` and `why`."""

    node: Node
    given: int = 0
    failure: str = ""
    gap: str = ""
    why: str = ""
    sight: Sight | None = None
    computation: Computation | None = None
    hint: str = ""

    @property
    def gpus(self) -> list[Gpu]:
        return self.sight.gpus if self.sight else []

    @property
    def is_sliced(self) -> bool:
        return self.node.shared or any(gpu.is_split for gpu in self.gpus)

    @property
    def gap_in_sight(self) -> str:
        """Why cards were not listed: those that we were entitled to see are missing."""
        entitled = self.sight and (self.sight.whole or self.given >= self.node.gpus - self.node.withheld)
        return SHARED if self.is_sliced else "missing" if entitled else self.gap

    @property
    def reading_faults(self) -> list[str]:
        problem = self.failure or (self.sight.problem if self.sight else "")
        return [FaultText.of(self.node.name, "work" if self.failure else "nvidia-smi", problem)] if problem else []


_VISITS = TypeAdapter(list[Visit])


class Census:
    def __init__(self, run: Run, route: Route, reader: Reader | None) -> None:
        self._run, self._route, self._reader = run, route, reader
        self._settings = run.profile.gpus
        self._reads: list[bool] = []

    def visits(self, nodes: list[Node]) -> list[Visit]:
        """Taken by whichever check of the run asks first."""
        stored = self._run.once(f"gpu-census-{self._route.name}", lambda: _VISITS.dump_python(self._take(nodes)))
        return _VISITS.validate_python(stored)

    def _take(self, nodes: list[Node]) -> list[Visit]:
        sweep = Sweep(self._run, self._route, self._visit, patient=self._reader is None)
        visits = [_visit_of(stop) for stop in sweep.over(nodes)]
        if self._reader:
            unseen = [visit for visit in visits if _is_worth_reading(visit)]
            deadline = time.monotonic() + time_limit(self._run)
            waiting.side_by_side(
                lambda visit: self._read_directly(visit, deadline), unseen, at_once=self._settings.at_once
            )
            if unread := [f"{visit.node.name} ({visit.why})" for visit in unseen if _is_worth_reading(visit)]:
                evidence.caveat(f"Busy cards could not be read on {listing(unread, 3)}")
        return visits

    def _visit(self, node: Node, gpus: int) -> tuple[Sight, Computation]:
        limit = self._settings.probe_time
        script = scripts.script(
            "visit",
            limit=limit,
            gpus=gpus,
            python=self._settings.python or "",
            probe=scripts.source("cuda_probe.py"),
            ptx=scripts.source("mix.ptx"),
        )
        output = self._route.run(node.name, gpus, script, 2 * limit + GRACE)
        sight = self._sight(node, output)
        sight.whole = len(sight.gpus) > gpus  # nothing confines work here
        sliced = node.shared or any(gpu.is_split for gpu in sight.gpus)
        expected = 1 if sliced else min(gpus, len(sight.gpus))
        return sight, read_probe(scripts.part(output, "compute"), given=gpus, expected=expected, limit=limit)

    def _read_directly(self, visit: Visit, deadline: float) -> None:
        assert self._reader
        if time.monotonic() > deadline:
            visit.why = "not tried, as gpus.sweep_time was over"
            return
        if len(self._reads) >= HOPELESS and not any(self._reads):
            visit.why = f"not tried, after {HOPELESS} nodes could not be read"
            return
        limit = self._settings.probe_time
        try:
            output = self._reader(visit.node.name, scripts.script("read", limit=limit), limit + GRACE)
        except Trouble as trouble:
            visit.why = printable(trouble.reason, 400)
            self._reads.append(False)
            return
        report = scripts.part(output, "report")
        if report.status in (None, 127):  # our way in is at fault, not the node
            visit.why = f"nvidia-smi {report.ending(limit)}"
        else:
            visit.sight = self._sight(visit.node, output)
            visit.sight.whole = True
        self._reads.append(report.status not in (None, 127))

    def _sight(self, node: Node, output: str) -> Sight:
        report, settings = scripts.part(output, "report"), self._settings
        try:
            reading = read_all(report.text)[-1]
        except Unreadable as error:
            evidence.attach(f"output on {node.name}", output)
            cause = f"gave no report: {error}" if report.status == 0 else report.ending(settings.probe_time)
            return Sight(problem=printable(f"nvidia-smi {cause}"))
        group = settings.group_of(self._route.name, node.name)
        limits = Limits(settings.max_temperature, settings.max_retired_pages, group.pcie_width if group else None)
        gpus = [
            Gpu(card.uuid or card.bus, card.model, card.memory_mib, card.is_split, judge(card, limits))
            for card in reading.cards
        ]
        problem = "; ".join(f"nvidia-smi says: {complaint}" for complaint in reading.complaints)
        if report.status and not problem:
            problem = f"nvidia-smi ended with status {report.status}"
        if problem or any(gpu.health.faults for gpu in gpus):
            evidence.attach(f"nvidia-smi -q -x on {node.name}", report.text)
        return Sight(gpus, reading.driver, problem)


def _visit_of(stop: Stop[tuple[Sight, Computation]]) -> Visit:
    sight, computation = stop.result or (None, None)
    failure, why, hint = map(printable, (stop.failure, stop.why, stop.trouble.hint if stop.trouble else ""))
    return Visit(stop.node, stop.given, failure, stop.gap, why, sight, computation, hint)


def _is_worth_reading(visit: Visit) -> bool:
    if visit.node.unusable or visit.gap == NOT_SAMPLED or visit.reading_faults:
        return False
    return not (visit.sight and visit.sight.whole) and (visit.given < visit.node.gpus or visit.node.shared)
