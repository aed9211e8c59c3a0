"""One visit to each node, which serves inventory, health and compute alike."""

import time
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from seatrial import evidence, scripts, waiting
from seatrial.errors import Trouble
from seatrial.fleet.compute import Computation, read_probe
from seatrial.fleet.findings import FaultText
from seatrial.fleet.health import Health, Limits, judge
from seatrial.fleet.host import Host, gibibytes, read_host
from seatrial.fleet.nvidia_smi import Card, Unreadable, read_all
from seatrial.fleet.route import Reader, Route
from seatrial.launcher import Node
from seatrial.run import Run
from seatrial.sweep import HOPELESS, NOT_SAMPLED, SHARED, Stop, Sweep, time_limit
from seatrial.text import listing, printable

GRACE = 10  # seconds for a script to report that one of its commands ran out of time
NO_GPU = "the scheduler offers no GPU on it"


@dataclass
class Gpu:
    """What is kept of a card, small enough for thousands of them."""

    id: str
    model: str
    memory_mib: int | None
    is_split: bool
    health: Health
    serial: str = ""
    settings: dict[str, str] = field(default_factory=dict)


@dataclass
class Sight:
    """What a node showed of its cards and its `host`. `whole` is a view of all its cards, whoever holds them."""

    gpus: list[Gpu] = field(default_factory=list)
    driver: str = ""
    problem: str = ""
    whole: bool = False
    host: Host = field(default_factory=Host)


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
    def host(self) -> Host:
        return self.sight.host if self.sight else Host()

    @property
    def facts(self) -> dict[str, str]:
        """What stays the same from run to run. Cards may differ, so only a view of them all speaks for the node."""
        if self.sight is None:
            return {}
        host = self.host
        facts = {
            "driver": self.sight.driver,
            "kernel": host.kernel,
            "memory": gibibytes(host.memory_mib) if host.memory_mib else "",
            "CPUs": str(host.cpus or ""),
        }
        if self.sight.whole or self.given >= self.node.gpus:
            cards = [{"GPU model": gpu.model, **gpu.settings} for gpu in self.gpus]
            for name in dict.fromkeys(name for card in cards for name in card):
                facts[name] = ", ".join(sorted({card[name] for card in cards if card.get(name)}))
        return {name: value for name, value in facts.items() if value}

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
        stops = {stop.node.name: stop for stop in sweep.over([node for node in nodes if _is_worth_a_visit(node)])}
        visits = [_visit_of(stops[node.name]) if node.name in stops else Visit(node, gap=NO_GPU) for node in nodes]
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
        sent = time.time()
        output = self._route.run(node.name, gpus, script, 2 * limit + GRACE)
        sight = self._sight(node, output, sent)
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
        limit, sent = self._settings.probe_time, time.time()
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
            visit.sight = self._sight(visit.node, output, sent)
            visit.sight.whole = True
        self._reads.append(report.status not in (None, 127))

    def _sight(self, node: Node, output: str, sent: float) -> Sight:
        host = read_host(output, sent=sent, received=time.time())
        report, settings = scripts.part(output, "report"), self._settings
        try:
            reading = read_all(report.text)[-1]
        except Unreadable as error:
            evidence.attach(f"output on {node.name}", output)
            cause = f"gave no report: {error}" if report.status == 0 else report.ending(settings.probe_time)
            return Sight(problem=printable(f"nvidia-smi {cause}"), host=host)
        group = settings.group_of(self._route.name, node.name)
        limits = Limits(settings.max_temperature, settings.max_retired_pages, group.pcie_width if group else None)
        gpus = [_gpu_of(card, limits) for card in reading.cards]
        problem = "; ".join(f"nvidia-smi says: {complaint}" for complaint in reading.complaints)
        if report.status and not problem:
            problem = f"nvidia-smi ended with status {report.status}"
        if problem or any(gpu.health.faults for gpu in gpus):
            evidence.attach(f"nvidia-smi -q -x on {node.name}", report.text)
        return Sight(gpus, reading.driver, problem, host=host)


def _gpu_of(card: Card, limits: Limits) -> Gpu:
    health = judge(card, limits)
    return Gpu(card.uuid or card.bus, card.model, card.memory_mib, card.is_split, health, card.serial, card.settings)


def _visit_of(stop: Stop[tuple[Sight, Computation]]) -> Visit:
    sight, computation = stop.result or (None, None)
    failure, why, hint = map(printable, (stop.failure, stop.why, stop.trouble.hint if stop.trouble else ""))
    return Visit(stop.node, stop.given, failure, stop.gap, why, sight, computation, hint)


def _is_worth_a_visit(node: Node) -> bool:
    """A node that offers no GPU would look busy, and be waited for. The sweep itself passes over unusable ones."""
    return bool(node.gpus or node.shared or node.unusable)


def _is_worth_reading(visit: Visit) -> bool:
    if visit.node.unusable or visit.gap == NOT_SAMPLED or visit.reading_faults:
        return False
    return not (visit.sight and visit.sight.whole) and (visit.given < visit.node.gpus or visit.node.shared)
