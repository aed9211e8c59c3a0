"""Ray jobs of our own: submitted, followed and stopped."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from seatrial import evidence, waiting
from seatrial.clients.http.service import steadily
from seatrial.clients.ray.dashboard import Dashboard, JobState, Refused
from seatrial.errors import Blocked, Failed
from seatrial.ledger import Thing
from seatrial.run import Run

BEAT = "seatrial-beat"
QUIET_FOR = 1.0  # five of the heartbeat's beats
_STALLED = "ray-jobs-stalled"


class Job:
    """A job, submitted on construction."""

    def __init__(self, run: Run, dashboard: Dashboard, purpose: str, entrypoint: str) -> None:
        if run.has_done(_STALLED):
            raise Blocked(f"an earlier job did not start: {run.once(_STALLED, str)}")
        self.id = run.name(purpose)
        self._lane = f"{purpose} job"
        self._run = run
        self._dashboard = dashboard
        run.ledger.record(Thing("ray", "job", self.id))
        with evidence.step(f"Submit job {self.id}"), self._stalling_others():
            self._submitted = time.monotonic()
            dashboard.submit(self.id, entrypoint)
        evidence.moment(self._lane, "PENDING", "waiting")
        evidence.on_failure(lambda: evidence.attach(f"log of {self._lane}", self.log()))

    def log(self) -> str:
        return self._dashboard.log(self.id)

    def wait_until_started(self) -> JobState:
        """Our jobs ask for no resources, so nobody's work can be in their way."""
        with self._stalling_others():
            state = self._wait("to start", lambda state: state.status != "PENDING", self._run.timeouts.start)
        evidence.measure("time for a Ray job to start", round(time.monotonic() - self._submitted, 2), "s")
        return state

    def wait_until_over(self, within: float | None = None) -> JobState:
        state = self.wait_until_started()
        return state if state.over else self._wait("to end", lambda now: now.over, within or self._run.timeouts.start)

    def wait_until_beating(self) -> None:
        def beats() -> int:
            if not (count := self._beats()) and (state := self._look()).over:
                raise Failed(f"the job ended before its log showed it running: {state}")
            return count

        self.wait_until_started()
        within = self._run.timeouts.react
        waiting.wait("the job's heartbeat in its log", beats, within=within, seen=lambda count: f"{count} beats")

    def stop(self) -> JobState:
        """Ask Ray to stop the job, and return once Ray says that it is over."""
        waiting.retrying(lambda: self._dashboard.stop(self.id), within=self._run.timeouts.retry)
        return self._wait("to stop", lambda state: state.over, self._run.timeouts.react)

    def further_beats(self) -> int:
        """How many beats the job writes in the next second."""
        before, began = self._beats(), time.monotonic()
        return waiting.wait(
            "a second without a heartbeat",
            lambda: self._beats() - before,
            lambda more: more or time.monotonic() - began >= QUIET_FOR,
            within=QUIET_FOR + self._run.timeouts.retry,
            seen=lambda more: f"{more} more beats",
            shortest_pause=QUIET_FOR,
        )

    @contextmanager
    def _stalling_others(self) -> Iterator[None]:
        """If this job cannot get going, later checks are blocked at once rather than each waiting as long."""
        try:
            yield
        except (Refused, waiting.TimedOut) as trouble:
            self._run.once(_STALLED, partial(str, trouble))
            raise

    def _beats(self) -> int:
        return self.log().splitlines().count(BEAT)

    def _look(self) -> JobState:
        if (state := self._dashboard.job(self.id)) is None:
            raise Failed(f"Ray accepted job {self.id} and no longer knows it", hint="Was the head restarted?")
        evidence.moment(self._lane, state.status, state.tone)
        return state

    def _wait(self, what: str, until: Callable[[JobState], bool], within: float) -> JobState:
        hint = "Look at dashboard_agent.log and raylet.out on the head."
        return waiting.wait(
            f"the {self._lane} {what}",
            steadily(self._look, self._run),
            until,
            within=within,
            hint=hint,
            shortest_pause=0.15,
        )
