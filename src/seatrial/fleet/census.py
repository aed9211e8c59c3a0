"""One visit to each node, which serves inventory, health and compute alike."""

import copy
import pickle
import sys
import time
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from seatrial import evidence, scripts, waiting
from seatrial.errors import Blocked, Trouble
from seatrial.files import write_atomically
from seatrial.fleet import readings
from seatrial.fleet.advice import what_to_set
from seatrial.fleet.compute import Computation, read_probe
from seatrial.fleet.findings import FaultText
from seatrial.fleet.grants import read_grant
from seatrial.fleet.health import HELD_MIB, Health, Limits, judge, narrow_width
from seatrial.fleet.host import Host, gibibytes, read_host
from seatrial.fleet.nvidia_smi import Card, Unreadable
from seatrial.fleet.readings import Readings
from seatrial.fleet.route import Reader, Route
from seatrial.fleet.similar_cards import ReportReader
from seatrial.launcher import Node
from seatrial.run import Run
from seatrial.sweep import HOPELESS, NOT_SAMPLED, REFUSED, SHARED, Stop, Sweep, time_limit
from seatrial.text import listing, printable

T = TypeVar("T")

GRACE = 10  # seconds for a script to report that one of its commands ran out of time
_IN_A_PACK = 250  # visits; to pickle thousands at once takes as much memory again
NO_GPU = "the scheduler offers no GPU on it"


@dataclass(slots=True)
class Gpu:
    """What is kept of a card. To be small enough for thousands, like cards share `health` and `settings`."""

    id: str
    model: str
    memory_mib: int | None
    is_split: bool
    health: Health
    serial: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    bus: str = ""
    width: int | None = None
    narrow: str = ""
    """Such as "x8 of x16", if it could use more PCIe lanes and the profile declares no width."""
    replays: int = 0
    used_mib: int = 0

    def add_fault(self, kind: str, fault: str) -> None:
        self.health = copy.deepcopy(self.health)
        self.health.add(kind, fault)


@dataclass
class Sight:
    """What a node showed of its cards and its `host`. `whole` is a view of all its cards, whoever holds them."""

    gpus: list[Gpu] = field(default_factory=list)
    driver: str = ""
    problem: str = ""
    whole: bool = False
    host: Host = field(default_factory=Host)
    hint: str = ""
    """What to set if every node has this `problem`, which is then our request's."""


@dataclass
class Visit:
    """All that is known of one node. See `sweep.Stop` for `given`, `failure`, `gap` and `why`.

    Attributes:
        held: the MiB that were in use on each card that we were given, where that is more than an idle card uses.
        got_slices: we were given slices of cards, though the scheduler does not say that it has any.
    """

    node: Node
    given: int = 0
    failure: str = ""
    gap: str = ""
    why: str = ""
    sight: Sight | None = None
    computation: Computation | None = None
    hint: str = ""
    readings: Readings = field(default_factory=Readings)
    held: dict[str, int] = field(default_factory=dict)
    got_slices: bool = False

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
        return self.node.shared or self.got_slices or any(gpu.is_split for gpu in self.gpus)

    @property
    def in_cards(self) -> Node:
        """The node with its count of cards, if the scheduler counts slices and all the cards were seen."""
        cards = len(self.gpus) if self.is_sliced and self.sight and self.sight.whole else 0
        if 0 < cards < self.node.gpus and (self.node.gpus % cards == 0 or any(gpu.is_split for gpu in self.gpus)):
            return replace(self.node, gpus=cards, withheld=0)
        return self.node

    @property
    def gap_in_sight(self) -> str:
        """Why cards were not listed: those that we were entitled to see are missing."""
        entitled = self.sight and (self.sight.whole or self.given >= self.node.gpus - self.node.withheld)
        return SHARED if self.is_sliced and self.sight else "missing" if entitled else self.gap

    @property
    def reading_faults(self) -> list[str]:
        problem = self.failure or (self.sight.problem if self.sight else "")
        return [FaultText.of(self.node.name, "work" if self.failure else "nvidia-smi", problem)] if problem else []


class Census:
    def __init__(self, run: Run, route: Route, reader: Reader | None) -> None:
        self._run, self._route, self._reader = run, route, reader
        self._settings = run.profile.gpus
        self._reads: list[bool] = []
        self._reports = ReportReader()
        self._alike: dict[str, Any] = {}

    def visits(self, nodes: list[Node]) -> list[Visit]:
        """Taken by whichever check of the run asks first. Each caller gets a copy of its own."""
        key = f"gpu-census-{self._route.name}"
        file = self._run.folder.path / f"{key}.pickle"  # unlike JSON, it stores once what many cards share

        def store() -> int:
            visits = self._take(nodes)
            starts = range(0, len(visits), _IN_A_PACK)
            write_atomically(file, (pickle.dumps(visits[at : at + _IN_A_PACK]) for at in starts))
            return len(starts)

        packs = self._run.once(key, store)
        with file.open("rb") as stored:
            return [visit for _ in range(packs) for visit in pickle.load(stored)]

    def _take(self, nodes: list[Node]) -> list[Visit]:
        sweep = Sweep(self._run, self._route, self._visit, patient=self._reader is None)
        stops = {stop.node.name: stop for stop in sweep.over([node for node in nodes if _is_worth_a_visit(node)])}
        visits = [_visit_of(stops[node.name]) if node.name in stops else Visit(node, gap=NO_GPU) for node in nodes]
        _excuse_what_our_request_lacks(visits)
        if self._reader:
            unseen = [visit for visit in visits if _is_worth_reading(visit)]
            if self._route.name != "machines":  # there the direct way is the same way
                unseen += [v for v in visits if readings.CLOSED_LOG in v.readings.unproven and not _is_worth_reading(v)]
            deadline = time.monotonic() + time_limit(self._run)
            waiting.side_by_side(
                lambda visit: self._read_directly(visit, deadline), unseen, at_once=self._settings.at_once
            )
            if unread := [f"{visit.node.name} ({visit.why})" for visit in unseen if _is_worth_reading(visit)]:
                evidence.caveat(f"Busy cards could not be read on {listing(unread, 3)}")
        return visits

    def _visit(self, node: Node, gpus: int) -> Visit:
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
        output = self._route.run(node.name, gpus, readings.around(script), 2 * limit + readings.LONGEST + GRACE)
        parts = scripts.Parts(output)
        sight, grant = self._sight(node, parts, sent), read_grant(parts, gpus)
        visit = Visit(node, grant.gpus, sight=sight, readings=self._readings(node, parts))
        expected = 1 if visit.is_sliced else min(grant.gpus, len(sight.gpus))
        visit.computation = read_probe(parts["compute"], given=grant.gpus, expected=expected, limit=limit)
        in_pod = self._route.name == "kubernetes" and not sight.problem
        visit.got_slices = in_pod and grant.is_of_slices(node, len(sight.gpus))
        unconfined = len(sight.gpus) > grant.gpus
        sight.whole = unconfined or (visit.is_sliced and not node.shared and grant.gpus >= node.gpus)
        if not visit.is_sliced:
            ours = {card.id for card in (visit.computation.cards if unconfined else sight.gpus)}
            visit.held = {gpu.id: gpu.used_mib for gpu in sight.gpus if gpu.id in ours and gpu.used_mib > HELD_MIB}
        return visit

    def _read_directly(self, visit: Visit, deadline: float) -> None:
        """For the cards that the visit did not show or, if it showed them all, for the kernel's log."""
        for_cards, sent = _is_worth_reading(visit), time.time()
        try:
            output = scripts.Parts(self._direct_output(visit.node.name, deadline))
        except Trouble as trouble:
            visit.why = printable(trouble.reason, 400) if for_cards else visit.why
            return
        visit.readings = visit.readings.joined(self._readings(visit.node, output))
        if for_cards:
            visit.sight = self._sight(visit.node, output, sent)
            visit.sight.whole = True

    def _direct_output(self, node: str, deadline: float) -> str:
        assert self._reader
        if time.monotonic() > deadline:
            raise Blocked("not tried, as gpus.sweep_time was over")
        if len(self._reads) >= HOPELESS and not any(self._reads):
            raise Blocked(f"not tried, after {HOPELESS} nodes could not be read")
        limit, has_read = self._settings.probe_time, False
        try:
            script = readings.around(scripts.script("read", limit=limit))
            output = self._reader(node, script, limit + readings.LONGEST + GRACE)
            report = scripts.part(output, "report")
            if report.status in (None, 127):  # our way in is at fault, not the node
                raise Blocked(f"nvidia-smi {report.ending(limit)}")
            has_read = True
        finally:
            self._reads.append(has_read)
        return output

    def _readings(self, node: Node, output: scripts.Parts) -> Readings:
        found = readings.read(output, recent=time.time() - self._run.started)
        if found.faults:
            evidence.attach(f"links and logs on {node.name}", output.text)
        found.ports = self._shared(found.ports)
        return found

    def _sight(self, node: Node, output: scripts.Parts, sent: float) -> Sight:
        host = read_host(output, sent=sent, received=time.time())
        report, settings = output["report"], self._settings
        try:
            reading = self._reports.read(report.text)
        except Unreadable as error:
            evidence.attach(f"output on {node.name}", output.text)
            cause = f"gave no report: {error}" if report.status == 0 else report.ending(settings.probe_time)
            hint = what_to_set(self._route.name, report)
            return Sight(problem=printable(f"nvidia-smi {cause}"), host=host, hint=hint)
        group = settings.group_of(self._route.name, node.name, node.group)
        limits = Limits(settings.max_temperature, settings.max_retired_pages, group.pcie_width if group else None)
        gpus = [self._gpu_of(card, limits) for card in reading.cards]
        problem = "; ".join(f"nvidia-smi says: {complaint}" for complaint in reading.complaints)
        if report.status and not problem:
            problem = f"nvidia-smi ended with status {report.status}"
        if problem or any(gpu.health.faults for gpu in gpus):
            evidence.attach(f"nvidia-smi -q -x on {node.name}", report.text)
        return Sight(gpus, reading.driver, problem, host=host)

    def _gpu_of(self, card: Card, limits: Limits) -> Gpu:
        health, settings = self._shared(judge(card, limits)), self._shared(card.settings)
        known = (
            sys.intern(card.uuid or card.bus),
            sys.intern(card.model),
            card.memory_mib,
            card.is_split,
            health,
            card.serial,
        )
        replays, used = int(card.number("pci/replay_counter") or 0), int(card.number("fb_memory_usage/used") or 0)
        return Gpu(*known, settings, sys.intern(card.bus), card.width, narrow_width(card, limits), replays, used)

    def _shared(self, value: T) -> T:
        """One object for all that are equal. It must never be changed."""
        return cast("T", self._alike.setdefault(repr(value), value))


def _visit_of(stop: Stop[Visit]) -> Visit:
    failure, why, hint = map(printable, (stop.failure, stop.why, stop.trouble.hint if stop.trouble else ""))
    return replace(stop.result or Visit(stop.node), failure=failure, gap=stop.gap, why=why, hint=hint)


def _excuse_what_our_request_lacks(visits: list[Visit]) -> None:
    """A program or a right that our work has on no node is missing from our request, and no node is at fault."""
    sights = [(visit, visit.sight) for visit in visits if visit.sight]
    if all(sight.hint for _, sight in sights):
        for visit, sight in sights:
            visit.gap, visit.why, visit.hint = REFUSED, sight.problem, sight.hint
            visit.given, visit.sight = 0, None
            if not (visit.computation and visit.computation.cards):
                visit.computation = None


def _is_worth_a_visit(node: Node) -> bool:
    """A node that offers no GPU would look busy, and be waited for. The sweep itself passes over unusable ones."""
    return bool(node.gpus or node.shared or node.unusable)


def _is_worth_reading(visit: Visit) -> bool:
    if visit.node.unusable or visit.gap == NOT_SAMPLED or visit.reading_faults:
        return False
    return not (visit.sight and visit.sight.whole) and (visit.given < visit.node.gpus or visit.node.shared)
