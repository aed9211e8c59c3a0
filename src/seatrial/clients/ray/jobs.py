"""Ray jobs of our own: submitted, followed and stopped."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seatrial import evidence, waiting
from seatrial.clients.http.service import steadily
from seatrial.clients.ray.dashboard import Dashboard, JobState, Refused
from seatrial.clients.ray.scripts import without_output
from seatrial.clients.ray.stall import Stall
from seatrial.errors import Failed
from seatrial.ledger import Thing
from seatrial.run import Run
from seatrial.text import plural

BEAT = "seatrial-beat"
QUIET_FOR = 1.0  # five of the heartbeat's beats
PYTHON_HINT = "ray.cluster_python must start a Python that has Ray, in a job on the head."


class Job:
    """A job, submitted on construction. `Ray.submit` makes it, and `id` is its submission id."""

    def __init__(self, run: Run, dashboard: Dashboard, purpose: str, entrypoint: str) -> None:
        self._stall = Stall(run, "ray", "job")
        self._stall.block_if_reported()
        self.id = run.name(purpose)
        self._lane = f"{purpose} job"
        self._seen_to_start = False
        self._run = run
        self._dashboard = dashboard
        run.ledger.record(Thing("ray", "job", self.id))
        with evidence.step(f"Submit job {self.id}"), self._stalling_others():
            self._submitted = time.monotonic()
            dashboard.submit(self.id, entrypoint)
        evidence.moment(self._lane, "PENDING", "waiting")
        evidence.on_failure(lambda: evidence.attach(f"log of {self._lane}", without_output(self.log())))

    def log(self) -> str:
        """What the job has printed so far, on both streams."""
        return self._dashboard.log(self.id)

    def state(self) -> JobState:
        """The job as Ray reports it now."""
        return steadily(self._look, self._run)()

    def wait_until_started(self) -> JobState:
        """Our jobs ask for no resources, so nobody's work can be in their way."""
        with self._stalling_others():
            state = self._wait("to start", lambda state: state.status != "PENDING", self._run.timeouts.start)
        self._seen_to_start = True
        evidence.measure("time for a Ray job to start", round(time.monotonic() - self._submitted, 2), "s")
        return state

    def wait_until_over(self, within: float | None = None) -> JobState:
        state = self.wait_until_started()
        return state if state.over else self._wait("to end", lambda now: now.over, within or self._run.timeouts.start)

    def wait_for_line(self, line: str, *, called: str = "line") -> None:
        """Return when the job has printed `line`, within `timeouts.react`. Messages say what the line is `called`."""

        def times() -> int:
            if not (count := self._count(line)) and (state := self._look()).over and not (count := self._count(line)):
                raise Failed(f"the job ended before its log showed it running: {state}")
            return count

        self.wait_until_started()
        within = self._run.timeouts.react
        waiting.wait(f"the job's {called} in its log", times, within=within, seen=lambda count: plural(count, called))

    def stop(self) -> JobState:
        """Ask Ray to stop the job, and return once Ray says that it is over."""

        def stopped(state: JobState) -> bool:
            if not state.over and not self._seen_to_start:  # Ray drops a stop that meets a pending job
                self._dashboard.stop(self.id)
            return state.over

        waiting.retrying(lambda: self._dashboard.stop(self.id), within=self._run.timeouts.retry)
        return self._wait("to stop", stopped, self._run.timeouts.react)

    def further_lines(self, line: str, *, called: str = "line") -> int:
        """How many more times the job prints `line` in the next second."""
        before, began = self._count(line), time.monotonic()
        return waiting.wait(
            f"a second without a {called}",
            lambda: self._count(line) - before,
            lambda more: more or time.monotonic() - began >= QUIET_FOR,
            within=QUIET_FOR + self._run.timeouts.retry,
            seen=lambda more: plural(more, f"more {called}"),
            shortest_pause=QUIET_FOR,
        )

    def wait_until_beating(self) -> None:
        """`wait_for_line`, for `Ray.heartbeat_job`."""
        self.wait_for_line(BEAT, called="heartbeat")

    def further_beats(self) -> int:
        """`further_lines`, for `Ray.heartbeat_job`."""
        return self.further_lines(BEAT, called="heartbeat")

    @contextmanager
    def _stalling_others(self) -> Iterator[None]:
        """If this job cannot get going, later checks are blocked at once rather than each waiting as long."""
        try:
            yield
        except (Refused, waiting.TimedOut) as trouble:
            self._stall.report(trouble.reason)
            raise

    def _count(self, line: str) -> int:
        return self.log().splitlines().count(line)

    def _look(self) -> JobState:
        if (state := self._dashboard.job(self.id)) is None:
            raise Failed(f"Ray accepted job {self.id} and no longer knows it", hint="Was the head restarted?")
        evidence.moment(self._lane, state.status, state.tone)
        return state

    def _wait(self, what: str, until: Callable[[JobState], bool], within: float) -> JobState:
        hint = "Look at dashboard_agent.log and raylet.out on the head."
        return waiting.wait(
            f"the {self._lane} {what}",
            self.state,
            until,
            within=within,
            hint=hint,
            shortest_pause=0.15,
        )
