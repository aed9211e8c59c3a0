"""Does something on every node: side by side, within the GPU budget, and never waiting for a busy node."""

import json
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from seatrial import blame, evidence, waiting
from seatrial.allocator import Need, Pool, Reservation
from seatrial.errors import Blocked, CannotRun, DidNotStart, Failed, Trouble, Unreachable
from seatrial.launcher import Launcher, Node, Output
from seatrial.nodenames import same_host
from seatrial.records import Cause, Fault, NodeResult
from seatrial.run import Run
from seatrial.text import duration, plural
from seatrial.workload import RankResult, Workload

T = TypeVar("T")

BUSY = "busy"
CORDONED = "cordoned"
REFUSED = "refused"
NOT_SAMPLED = "not sampled"
NOT_REACHED = "not reached"
OVER_BUDGET = "beyond gpu_budget"
OVER_LIMIT = "beyond the site's limit for one job"
SHARED = "shared out in slices"
WITHHELD = "taken out of use"
HOPELESS = 8  # failures without one success, after which the cause is not a node's
LAST_PASSED = "last-passed.json"  # in the run's folder: for each check, when each node last passed it

_GAPS: dict[Cause, str] = {"no_access": REFUSED, "not_sampled": NOT_SAMPLED, "not_reached": NOT_REACHED}
_CAUSES: dict[str, Cause] = {gap: cause for cause, gap in _GAPS.items()}
_CAUSES |= {BUSY: "busy", "reserved": "reserved", "asleep": "asleep"}


def cause_of_gap(gap: str) -> Cause:
    """The standing's cause for one of this module's words for a gap."""
    return _CAUSES.get(gap, "not_reached")


def with_remedy(detail: str, gap: str, hint: str) -> str:
    """Where the site kept our work off a node, the node's standing names the key that would let it in."""
    return f"{detail.rstrip('.')}. {hint}" if hint and cause_of_gap(gap) in ("no_access", "reserved") else detail


def time_limit(run: Run) -> float:
    """For starting on nodes. It leaves the check time to end by itself, with direct readings after the sweep."""
    return min(run.profile.gpus.sweep_time, run.timeouts.check / 3)


@dataclass
class Stop(Generic[T]):
    """What came of one node. `gap` is why the cards beyond the `given` ones were not reached, and `why` says more."""

    node: Node
    given: int = 0
    result: T | None = None
    failure: str = ""
    gap: str = BUSY
    why: str = ""
    trouble: Trouble | None = None

    def without_result(self) -> NodeResult:
        """The row of a node on which the work did not run."""
        name = self.node.name
        if self.node.unusable:
            return self.node.as_listed()
        if self.failure:
            return NodeResult(name, "failed", self.failure, faults=[Fault(name, "work", self.failure)], cause="faulty")
        detail = with_remedy(self.why or self.gap, self.gap, self.trouble.hint if self.trouble else "")
        return NodeResult(name, "unproven", detail, cause=cause_of_gap(self.gap))


class Sweep(Generic[T]):
    """`work(node, gpus)` on each node, with all its free GPUs or with `exactly` so many.

    A `patient` sweep that finds every node busy waits, once, for any of them. A `whole` one tries every usable node,
    whatever `gpus.sample` and `gpus.sweep_time` say, and so does every sweep under `--nodes`.
    """

    def __init__(
        self,
        run: Run,
        route: Pool,
        work: Callable[[Node, int], T],
        *,
        exactly: int | None = None,
        patient: bool = True,
        whole: bool = False,
    ) -> None:
        self._run, self._pool, self._work = run, route, work
        self._exactly, self._patient, self._whole = exactly, patient, whole or bool(run.profile.only_nodes)
        self._settings = run.profile.gpus
        self._limit = time_limit(run)
        self._deadline = time.monotonic() + self._limit
        self._room, self._next_in_line = threading.Condition(), threading.Lock()
        self._held = self._successes = self._failures = 0
        self._lost: Unreachable | None = None
        self._most: int | None = None

    def over(self, nodes: Sequence[Node]) -> list[Stop[T]]:
        """A stop for each of `nodes`, in their order. Nodes whose GPUs were busy get a second look at the end."""
        stops = [Stop[T](node, gap=_first_gap(node), why=node.unusable) for node in nodes]
        with evidence.step(f"Sweep {plural(len(nodes), 'node')}") as step:
            self._visit_all([stop for stop in stops if not stop.node.unusable])
            step.detail = f"visited {plural(self._successes, 'node')}"
        for stop in stops:
            if stop.trouble:
                self._blame(stop, stop.trouble)
        return stops

    def _visit_all(self, usable: list[Stop[T]]) -> None:
        free = self._pool.free_gpus()
        most_gpus = getattr(self._pool, "most_gpus", None)  # a released route has none
        if most_gpus and not self._exactly and self._run.gpus.budget:  # to ask may create the run's namespace
            self._most = most_gpus()
        chosen = self._choose(usable, free)
        self._round(chosen, free)
        busy = [stop for stop in chosen if stop.gap == BUSY and not (stop.given or stop.why or stop.trouble)]
        if busy and (len(busy) < len(chosen) or (self._patient and self._wait_for_room())):
            self._round(busy, self._pool.free_gpus())

    def _choose(self, usable: list[Stop[T]], free: Mapping[str, int]) -> list[Stop[T]]:
        """Longest without proof first, so that samples and sweeps cut short cover the fleet over time."""
        if self._whole:
            return usable
        random.Random(self._run.id).shuffle(usable)
        path = self._run.folder.path / LAST_PASSED
        passed = json.loads(path.read_bytes()).get(evidence.current().id, {}) if path.exists() else {}
        usable.sort(key=lambda stop: (not free.get(stop.node.name), passed.get(stop.node.name, 0)))
        count = self._settings.sample or len(usable)
        for stop in usable[count:]:
            stop.gap = NOT_SAMPLED
        return usable[:count]

    def _wait_for_room(self) -> bool:
        least = self._exactly or 1
        try:
            self._run.gpus.release(self._run.gpus.reserve(self._pool, Need(least, per_node=least)))
        except Blocked:
            return False
        return True

    def _round(self, stops: list[Stop[T]], free: Mapping[str, int]) -> None:
        waiting.side_by_side(
            lambda stop: self._visit(stop, free.get(stop.node.name, 0)), stops, at_once=self._settings.at_once
        )
        if self._lost:
            raise self._lost

    def _visit(self, stop: Stop[T], free: int) -> None:
        node, budget = stop.node, self._run.gpus.budget
        wanted = self._exactly or (1 if node.shared else max(1, min(free, budget)))
        stop.gap = WITHHELD if node.withheld and free + node.withheld >= node.gpus else BUSY
        if budget < (self._exactly or free):
            stop.gap = OVER_BUDGET
        if self._most and self._most < wanted:
            wanted, stop.gap = self._most, OVER_LIMIT
        if wanted > min(free, budget):
            return
        with self._share_of_budget(wanted):
            if self._may_start([stop]):
                with self._settling(stop):
                    self._occupy(stop, self._reserve(node, wanted))

    def _occupy(self, stop: Stop[T], reservation: Reservation) -> None:
        try:
            stop.result = self._work(stop.node, reservation.count)
        finally:
            self._run.gpus.release(reservation)
        stop.given = reservation.count
        if stop.node.shared:
            stop.gap = SHARED

    def _reserve(self, node: Node, wanted: int) -> Reservation:
        """Wait for the cards that this run's other checks hold, and not for any that other people have taken since."""
        try:
            return self._run.gpus.reserve(self._pool, Need(wanted, node=node.name), patience=0)
        except Blocked:
            if self._exactly:
                raise
            return self._run.gpus.reserve(self._pool, Need(wanted, node=node.name, at_least=1), patience=0)

    @contextmanager
    def _settling(self, stop: Stop[T]) -> Iterator[None]:
        """Keep what the block raises. Whose fault it is can be told only when the node's peers have been tried."""
        try:
            yield
        except Unreachable as error:
            self._lost = error
        except (Blocked, Failed) as error:
            stop.trouble = error
            with self._room:
                self._failures += isinstance(error, Failed | CannotRun)
        else:
            with self._room:
                self._successes += 1

    def _blame(self, stop: Stop[T], trouble: Trouble) -> None:
        cause = blame.cause_of(trouble, peers_ran=self._successes > 0)
        if cause == "faulty":
            stop.failure = trouble.reason
        else:
            stop.gap, stop.why = _GAPS.get(cause, cause), trouble.reason

    def _may_start(self, stops: Sequence[Stop[T]]) -> bool:
        if why := self._reason_to_stop():
            for stop in stops:
                stop.gap, stop.why = NOT_REACHED, why
        return not why

    def _reason_to_stop(self) -> str:
        if self._lost:
            return self._lost.reason
        if self._whole:
            return ""
        if self._failures >= HOPELESS and not self._successes:
            return f"the first {HOPELESS} nodes all failed"
        if time.monotonic() > self._deadline:
            return f"the sweep had used its {duration(self._limit)}"
        return ""

    @contextmanager
    def _share_of_budget(self, gpus: int) -> Iterator[None]:
        """Our own threads queue here rather than at the allocator, where they would stand before every other check.

        Only the next in line is woken when room comes.
        """
        with self._next_in_line, self._room:
            self._room.wait_for(lambda: self._held + gpus <= self._run.gpus.budget)
            self._held += gpus
        try:
            yield
        finally:
            with self._room:
                self._held -= gpus
                self._room.notify_all()


def _first_gap(node: Node) -> str:
    if not node.unusable:
        return BUSY
    return _GAPS.get(node.cause, node.cause) or ("unavailable" if node.broken else CORDONED)


class WorkloadSweep(Sweep[RankResult]):
    """The sweep of one workload, as a single rank on each node. Without GPUs, many nodes share each call."""

    def __init__(self, run: Run, launcher: Launcher, workload: Workload, *, whole: bool = False) -> None:
        super().__init__(run, launcher, self._run_on, exactly=workload.gpus, whole=whole)
        self._launcher = launcher
        self._request = launcher.request(workload)

    def _run_on(self, node: Node, _: int) -> RankResult:
        return self._result(node, self._launcher.finish(replace(self._request, nodes=(node.name,))))

    def _visit_all(self, usable: list[Stop[RankResult]]) -> None:
        if self._exactly:
            super()._visit_all(usable)
            return
        chosen, overlap = self._choose(usable, {}), self._launcher.overlap
        size = max(1, self._launcher.per_call // overlap)
        groups = [chosen[at : at + size] for at in range(0, len(chosen), size)]
        waiting.side_by_side(self._visit_together, groups, at_once=max(overlap, self._settings.at_once // size))
        if self._lost:
            raise self._lost

    def _visit_together(self, stops: list[Stop[RankResult]]) -> None:
        if not self._may_start(stops):
            return
        try:
            answers = self._launcher.finish_each([replace(self._request, nodes=(stop.node.name,)) for stop in stops])
        except Unreachable as error:
            self._lost = error
            return
        for stop, answer in zip(stops, answers, strict=True):
            with self._settling(stop):
                if isinstance(answer, Trouble):
                    raise answer
                stop.result = self._result(stop.node, answer)

    def _result(self, node: Node, outputs: list[Output]) -> RankResult:
        [result] = self._launcher.results(outputs)
        if not same_host(result.node, node.name):
            raise DidNotStart(f"work was sent to it and ran on {result.node or 'an unnamed node'}", node=node.name)
        return replace(result, node=node.name)
