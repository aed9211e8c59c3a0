"""Does something on every node: side by side, within the GPU budget, and never waiting for a busy node."""

import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from seatrial import evidence, waiting
from seatrial.allocator import Need, Reservation
from seatrial.clients.gpus.route import Node, Route
from seatrial.errors import Blocked, Failed, Unreachable
from seatrial.run import Run
from seatrial.text import duration, plural

T = TypeVar("T")

BUSY = "busy"
CORDONED = "cordoned"
NOT_SAMPLED = "not sampled"
NOT_REACHED = "not reached"
OVER_BUDGET = "beyond gpu_budget"
SHARED = "shared out in slices"
WITHHELD = "taken out of use"
HOPELESS = 8  # failures without one success, after which the cause is not a node's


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


class Sweep(Generic[T]):
    """`work(node, gpus)` on each node, with all its free GPUs or with `exactly` so many.

    A `patient` sweep that finds every node busy waits, once, for any of them.
    """

    def __init__(
        self,
        run: Run,
        route: Route,
        work: Callable[[Node, int], T],
        *,
        exactly: int | None = None,
        patient: bool = True,
    ) -> None:
        self._run, self._route, self._work = run, route, work
        self._exactly, self._patient = exactly, patient
        self._settings = run.profile.gpus
        self._limit = time_limit(run)
        self._deadline = time.monotonic() + self._limit
        self._room = threading.Condition()
        self._held = self._successes = self._failures = 0
        self._lost: Unreachable | None = None

    def over(self, nodes: Sequence[Node]) -> list[Stop[T]]:
        """A stop for each of `nodes`, in their order. Nodes that were busy get a second look at the end."""
        stops = [Stop[T](node, gap=CORDONED if node.unusable else BUSY, why=node.unusable) for node in nodes]
        with evidence.step(f"Sweep {plural(len(nodes), 'node')}") as step:
            free = self._route.free_gpus()
            chosen = self._choose([stop for stop in stops if not stop.node.unusable], free)
            self._round(chosen, free)
            busy = [stop for stop in chosen if stop.gap == BUSY and not (stop.given or stop.why or stop.failure)]
            if busy and (len(busy) < len(chosen) or (self._patient and self._wait_for_room())):
                self._round(busy, self._route.free_gpus())
            step.detail = f"visited {plural(self._successes, 'node')}"
        return stops

    def _choose(self, usable: list[Stop[T]], free: Mapping[str, int]) -> list[Stop[T]]:
        """In another order in each run, so that samples and sweeps cut short cover the fleet over time."""
        random.Random(self._run.id).shuffle(usable)
        usable.sort(key=lambda stop: not free.get(stop.node.name))
        count = self._settings.sample or len(usable)
        for stop in usable[count:]:
            stop.gap = NOT_SAMPLED
        return usable[:count]

    def _wait_for_room(self) -> bool:
        least = self._exactly or 1
        try:
            self._run.gpus.release(self._run.gpus.reserve(self._route, Need(least, per_node=least)))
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
        if wanted > min(free, budget):
            return
        with self._share_of_budget(wanted):
            if why := self._reason_to_stop():
                stop.gap, stop.why = NOT_REACHED, why
                return
            try:
                self._occupy(stop, self._reserve(node, wanted))
            except Blocked as error:
                stop.gap, stop.why = BUSY, error.reason
            except Unreachable as error:
                self._lost = error
            except Failed as error:
                stop.failure = error.reason
                with self._room:
                    self._failures += 1

    def _occupy(self, stop: Stop[T], reservation: Reservation) -> None:
        try:
            stop.result = self._work(stop.node, reservation.count)
        finally:
            self._run.gpus.release(reservation)
        stop.given = reservation.count
        if stop.node.shared:
            stop.gap = SHARED
        with self._room:
            self._successes += 1

    def _reserve(self, node: Node, wanted: int) -> Reservation:
        """Wait for the cards that this run's other checks hold, and not for any that other people have taken since."""
        try:
            return self._run.gpus.reserve(self._route, Need(wanted, node=node.name), patience=0)
        except Blocked:
            if self._exactly:
                raise
            return self._run.gpus.reserve(self._route, Need(wanted, node=node.name, at_least=1), patience=0)

    def _reason_to_stop(self) -> str:
        if self._lost:
            return self._lost.reason
        if self._failures >= HOPELESS and not self._successes:
            return f"the first {HOPELESS} nodes all failed"
        if time.monotonic() > self._deadline:
            return f"the sweep had used its {duration(self._limit)}"
        return ""

    @contextmanager
    def _share_of_budget(self, gpus: int) -> Iterator[None]:
        """Our own threads queue here rather than at the allocator, where they would stand before every other check."""
        with self._room:
            self._room.wait_for(lambda: self._held + gpus <= self._run.gpus.budget)
            self._held += gpus
        try:
            yield
        finally:
            with self._room:
                self._held -= gpus
                self._room.notify_all()
