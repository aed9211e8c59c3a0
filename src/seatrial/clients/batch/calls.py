"""How a run treats a scheduler's controller: one rate of calls for all its workers, and patience when it stalls."""

import copy
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, TypeVar

from filelock import FileLock

from seatrial import waiting
from seatrial.clients.batch.model import Job
from seatrial.errors import Transient, Trouble, Unreachable
from seatrial.files import write_atomically
from seatrial.run import Run
from seatrial.text import duration

T = TypeVar("T")

GAP_PER_THREAD = 0.02  # seconds between two status commands, for each thread beyond the first
LONGEST_GAP = 0.5
SHARE_OF_PACE = 0.2  # of a limited rate, so that the rest is left for submissions


class Outages:
    """A controller that has answered in this run may be away for `timeouts.restart`, counted once for all workers."""

    def __init__(self, run: Run, system: str) -> None:
        self._run, self._system = run, system
        self._mark = run.folder.path / f"{system}-silent-since"

    @property
    def patience(self) -> float:
        """For how much longer to try. One that is gone for good costs later checks only `timeouts.retry`."""
        timeouts = self._run.timeouts
        if not self._run.has_done(f"preflight-{self._system}"):
            return timeouts.retry
        try:
            away = time.time() - self._mark.stat().st_mtime
        except OSError:
            away = 0
        return max(timeouts.retry, timeouts.restart - away)

    def retrying(self, ask: Callable[[], T]) -> T:
        """Repeat `ask` while it raises `Transient`, for as long as `patience` allows."""

        def noted() -> T:
            try:
                return ask()
            except Transient:
                with suppress(OSError):
                    self._mark.touch(exist_ok=False)
                raise

        was_silent = self._mark.exists()
        began = time.monotonic()
        answer = waiting.retrying(noted, within=self.patience)
        # An answer may have come from the login host alone, so only the end of an outage that we sat through counts.
        if not was_silent or time.monotonic() - began > self._run.timeouts.call:
            self.over()
        return answer

    def wait(
        self,
        what: str,
        look: Callable[[], T],
        until: Callable[[T], object],
        *,
        within: float,
        seen: Callable[[T], str],
        explain: Callable[[T], Trouble | None] | None,
        hint: str,
    ) -> T:
        """`waiting.wait`, in which the time for which the controller gives no answer does not count."""
        deadline = time.monotonic() + within

        def answer() -> T:
            nonlocal deadline
            began = time.monotonic()
            try:
                state = self.retrying(look)
            except Transient as error:
                if time.monotonic() < deadline:
                    raise
                raise Unreachable(f"while waiting for {what}: {error.reason}", hint=error.hint) from error
            if (took := time.monotonic() - began) > self._run.timeouts.call:
                deadline = min(deadline + took, last_deadline)
            return state

        def over(state: T) -> bool:
            if (done := bool(until(state))) or time.monotonic() < deadline:
                return done
            late = waiting.TimedOut(f"waited {duration(within)} for {what}; last seen: {seen(state)}", hint=hint)
            raise (explain and explain(state)) or late

        def pause(seconds: float) -> None:
            waiting.sleep(max(0, min(seconds, deadline - time.monotonic())))

        last_deadline = deadline + 2 * self._run.timeouts.restart
        return waiting.wait(what, answer, over, within=math.inf, seen=seen, pause=pause, shortest_pause=0.1)

    def over(self) -> None:
        """The controller has just answered."""
        with suppress(OSError):
            self._mark.unlink()


class Pace:
    """A token bucket in the run's folder. Until `limit` is called, nothing waits."""

    def __init__(self, run: Run, system: str) -> None:
        self._path = run.folder.path / f"{system}-pace"

    def limit(self, per_second: float, burst: int) -> None:
        """From now on the whole run makes at most `burst` calls at once, and `per_second` after that."""
        with FileLock(f"{self._path}.lock"):
            if not self._path.exists():
                write_atomically(self._path, f"{per_second} {max(1, burst)} {time.monotonic()}")

    @property
    def burst(self) -> int | None:
        return int(self._path.read_text().split()[1]) if self._path.exists() else None

    @property
    def per_second(self) -> float:
        return float(self._path.read_text().split()[0]) if self._path.exists() else math.inf

    def before(self, commands: Sequence[str], programs: Sequence[str]) -> None:
        """Wait for the turn of those `commands` that run one of the scheduler's `programs`."""
        if not self._path.exists():
            return
        pattern = re.compile(rf"(?:^|[;&|] )(?:{'|'.join(programs)})\b")
        if not (calls := sum(bool(pattern.search(command)) for command in commands)):
            return
        with FileLock(f"{self._path}.lock", poll_interval=0.005):
            rate, burst, full_at = map(float, self._path.read_text().split())
            now = time.monotonic()
            full_at = max(full_at, now) + calls / rate
            write_atomically(self._path, f"{rate} {int(burst)} {full_at}")
        if (pause := full_at - now - burst / rate) > 0:
            waiting.sleep(pause)
            waiting.stop_if_interrupted()


class SharedQuery(Generic[T]):
    """One status command for all threads of a sweep. Each gets the answer of a command that began after it asked."""

    def __init__(self, command: Callable[[list[Job]], T], pace: Pace) -> None:
        self._command, self._pace = command, pace
        self._joining, self._asking = threading.Lock(), threading.Lock()
        self._next: tuple[list[Job], Future[T]] | None = None
        self._threads: set[int] = set()
        self._asked = -math.inf

    @property
    def is_crowded(self) -> bool:
        """So many threads ask that the gap alone sets the rate of commands."""
        return GAP_PER_THREAD * (len(self._threads) - 1) >= LONGEST_GAP

    def ask(self, jobs: Sequence[Job] = ()) -> T:
        with self._joining:
            self._threads.add(threading.get_ident())
            is_first = self._next is None
            wanted, answer = self._next = self._next or ([], Future())
            wanted += jobs
        if not is_first:
            if error := answer.exception():
                raise copy.copy(error)  # each thread may add its own node to it
            return answer.result()
        try:
            with self._asking:
                waiting.sleep(max(0, self._asked + self._gap() - time.monotonic()))
                self._close(answer)
                self._asked = time.monotonic()
                answer.set_result(self._command(list(dict.fromkeys(wanted))))
        except BaseException as error:
            self._close(answer)
            if not answer.done():
                answer.set_exception(error)
            raise
        return answer.result()

    def _close(self, answer: Future[T]) -> None:
        with self._joining:
            if self._next and self._next[1] is answer:
                self._next = None

    def _gap(self) -> float:
        if not (others := len(self._threads) - 1):
            return 0
        return max(min(GAP_PER_THREAD * others, LONGEST_GAP), 1 / (SHARE_OF_PACE * self._pace.per_second))
