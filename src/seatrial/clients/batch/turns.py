"""Keeps within a site's limits on one user's jobs. Once one is known to be in the way, the run's checks take turns."""

import copy
import itertools
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from filelock import FileLock, Timeout

from seatrial import evidence, naming, waiting
from seatrial.clients.batch import submitting
from seatrial.clients.batch.calls import SharedQuery
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.model import Job, OwnLimit, QueueFull, Status
from seatrial.errors import NotApplicable, Trouble
from seatrial.text import listing, plural

T = TypeVar("T")

TRY_AGAIN_AFTER = 15.0  # seconds; the limit may be shared with jobs that we do not watch


def _running(jobs: Collection[Status]) -> set[str]:
    return {job.name for job in jobs if job.phase in ("running", "suspended")}


class Turns:
    """One check's place in the line. `own` gives the names of its jobs that may still be in the queue."""

    def __init__(self, system: Connection, own: Callable[[], Collection[str]]) -> None:
        self._system, self._own = system, own
        self._timeouts = system.run.timeouts
        self._limited = system.run.folder.path / f"{system.name}-limits-jobs"
        self._ahead: tuple[frozenset[Status], float] = (frozenset(), 0)
        self._unfinished = SharedQuery(lambda _: system.scheduler.unfinished(), system.pace)
        self._refused = threading.Lock()
        self._full: tuple[frozenset[Status], float] | None = None  # the queue that has had no room, and since when

    def submit(self, jobs: Sequence[Job], *, some_will_do: bool = False) -> dict[Job, Trouble]:
        """Returns the refusals. Under a limit on queued jobs it waits for room for all of them, or for some."""
        refused: dict[Job, Trouble] = {}

        def send() -> None:
            rest = [job for job in jobs if not job.id and (job not in refused or isinstance(refused[job], QueueFull))]
            answers = submitting.submit(self._system, rest)
            for job in rest:
                refused.pop(job, None)
            refused.update(answers)
            if full := [why for why in answers.values() if isinstance(why, QueueFull)]:
                self._limited.touch()
                if not (some_will_do and any(job.id for job in jobs)):
                    raise full[0]

        if jobs:
            with evidence.step(f"Submit {jobs[0] if len(jobs) == 1 else plural(len(jobs), 'job')}") as step:
                try:
                    self.take(send)
                except QueueFull as full:
                    refused |= {job: copy.copy(full) for job, why in refused.items() if isinstance(why, QueueFull)}
                step.detail = listing(refused[job].reason if job in refused else str(job) for job in jobs)
        return refused

    def take(self, submit: Callable[[], T]) -> T:
        """Call `submit`, and again whenever room may have come, for as long as it raises `QueueFull`.

        A refusal makes no job, so no job is submitted twice. A check that has jobs in the queue does not stand in
        line: it may need one more before it can end them.
        """
        with self._in_line(), ExitStack() as turn:
            for refusals in itertools.count():
                try:
                    result = submit()
                    break
                except QueueFull as refusal:
                    self._limited.touch()
                    if not refusals:  # or every refused thread of a sweep would try for each place that is freed
                        turn.enter_context(self._refused)
                        waiting.stop_if_interrupted()
                    self._full = self._wait_for_room(refusal, self._full)
        self._full = None
        return result

    def is_moving(self) -> bool:
        """Whether this run's jobs are using up an `OwnLimit` in turn, so that waiting will help."""
        if (queued := self.queued()) != self._ahead[0]:
            self._ahead = (queued, time.monotonic())
        return time.monotonic() - self._ahead[1] < self._timeouts.pending and self._is_in_the_way(queued)

    def require_room_beside(self, limit: OwnLimit) -> None:
        """Raise `NotApplicable` if only this check's own jobs run, since it keeps them until the next has started."""
        running = _running(self._system.retrying(self._system.scheduler.all_unfinished))
        if running and running <= set(self._own()):
            jobs = plural(len(running), "job")
            raise NotApplicable(f"the site's limit on running jobs is reached with this check's {jobs}: {limit.reason}")

    def _is_in_the_way(self, queued: Collection[Status]) -> bool:
        """Between two of this run's jobs none may be running; then the run is in the way if nothing else is."""
        return bool(_running(queued)) or not _running(self._system.retrying(self._system.scheduler.all_unfinished))

    def _is_limited(self) -> bool:
        """The site is asked first: under a small limit, two checks could each get one job and wait for a second."""
        system = self._system
        return self._limited.exists() or system.run.once(
            f"{system.name}-few-jobs", lambda: system.retrying(system.scheduler.allows_few_jobs)
        )

    @contextmanager
    def _in_line(self) -> Iterator[None]:
        if self._own() or not self._is_limited():
            yield
            return
        lock = FileLock(f"{self._limited}.lock")

        def is_our_turn() -> bool:
            if self._own():  # another thread of this check has had the turn
                return True
            with suppress(Timeout):
                if not lock.is_locked:
                    lock.acquire(blocking=False)
                return not self.queued()
            return False

        try:
            with suppress(waiting.TimedOut):  # there may be room all the same
                waiting.wait(
                    "this run's other jobs to end, since the site limits queued jobs",
                    is_our_turn,
                    within=self._timeouts.check / 3,
                    seen=lambda turn: "it is our turn" if turn else "another check of this run goes first",
                    pause=lambda seconds: waiting.sleep(min(seconds, 2) if lock.is_locked else 0.1),
                    shortest_pause=0.25,
                )
            yield
        finally:
            lock.release()

    def queued(self) -> frozenset[Status]:
        """This run's unfinished jobs."""
        listed = self._system.retrying(self._unfinished.ask)
        stamps = ((status, naming.read_name(status.name)) for status in listed)
        return frozenset(status for status, stamp in stamps if stamp and stamp.run == self._system.run.id)

    def _wait_for_room(
        self, refusal: QueueFull, before: tuple[frozenset[Status], float] | None
    ) -> tuple[frozenset[Status], float]:
        """Returns the queue as it is now, and since when. Raises if it has stood still and the job is refused again."""
        queued = self.queued()
        if not before or queued != before[0]:
            return queued, time.monotonic()  # a job may have ended between the refusal and this look
        own = self._own()
        others = [status for status in queued if status.name not in own]
        moving = any(status.phase != "held" for status in queued)
        patience = self._timeouts.pending if moving else self._timeouts.react if others else 0
        if (left := before[1] + patience - time.monotonic()) <= 0:
            fewer = " Other checks of this run fill it: run without -n." if others else ""
            raise QueueFull(
                f"the site's limit on queued jobs leaves no room for this check, with {plural(len(queued), 'job')} "
                f"of this run in the queue: {refusal.reason}",
                hint=f"{refusal.hint}{fewer}",
            ) from None
        with suppress(waiting.TimedOut):
            now = waiting.wait(
                "room under the site's limit on queued jobs",
                self.queued,
                lambda now: now != queued,
                within=min(left, TRY_AGAIN_AFTER),
                seen=lambda now: f"{plural(len(now), 'job')} of this run in the queue",
                shortest_pause=0.25,
            )
            return now, time.monotonic()
        return before
