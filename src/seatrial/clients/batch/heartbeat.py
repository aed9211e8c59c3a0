"""Proves that a job really stops, goes on and ends, by the timestamps that the job itself writes."""

import itertools
import re
import time

from seatrial import evidence, scenarios
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.model import Job, JobSpec
from seatrial.errors import Failed
from seatrial.text import duration, plural

QUIET = 2.0  # seconds without a beat that count as a stop: ten beats, or two where `sleep` takes whole seconds
LEAST_GAP = 0.8 * QUIET


def read_beats(text: str) -> list[float]:
    """The times on whole lines. A `date` without %N gives whole seconds."""
    return [float(found[1]) for found in re.finditer(r"^(\d+(?:\.\d+)?)(?:\.%?N?)?\n", text, re.MULTILINE)]


def longest_gap(beats: list[float]) -> float:
    return max((later - earlier for earlier, later in itertools.pairwise(beats)), default=0.0)


class Heartbeat:
    """A running job that writes the time five times a second, under the site's wrapper."""

    def __init__(self, jobs: Jobs, purpose: str = "heartbeat") -> None:
        """Submit it, and wait for its first beats."""
        self._jobs = jobs
        self._timeouts = jobs.system.run.timeouts
        self._hint = (
            "Signals may not reach what runs under the wrapper: a container that a daemon starts escapes them."
            if jobs.system.section.wrapper
            else "Check the queue's job controls, and the scheduler's daemon on that node."
        )
        variables = {"SECONDS_AT_MOST": str(int(jobs.system.section.time_limit))}
        self.job: Job = jobs.submit(JobSpec(purpose, scenarios.read("batch/heartbeat.sh"), variables=variables))
        self._last_before_stop = 0
        jobs.wait_until_running(self.job)
        self._wait_for_first_beats()

    def beats(self) -> list[float]:
        return read_beats(self._jobs.read(f"{self.job.stem}.beats"))

    def wait_until_still(self, after: str) -> None:
        """Wait until no beat has come for a while, as none should `after` a command that stops or ends the job."""
        count, changed = -1, 0.0

        def still_for() -> float:
            nonlocal count, changed
            asked = time.monotonic()
            if (now := len(self.beats())) != count:
                count, changed = now, time.monotonic()
            return max(0.0, asked - changed)

        self._jobs.watch(
            f"the heartbeat of {self.job} to stop",
            still_for,
            lambda seconds: seconds >= QUIET,
            within=self._timeouts.react + QUIET,
            seen=lambda seconds: f"{plural(count, 'beat')}, then none for {duration(seconds)}",
            explain=lambda _: Failed(
                f"{self.job} is {self.job.status} after {after}, but its process kept running: "
                f"it still wrote timestamps {duration(self._timeouts.react)} later",
                hint=self._hint,
            ),
        )
        self._last_before_stop = max(0, count - 1)
        evidence.moment("its process", "still", "paused", at=time.time() - (time.monotonic() - changed))

    def wait_until_beating_again(self, after: str) -> float:
        """Wait for beats that follow a gap, and return the gap in seconds, by the job's own clock.

        A file that only looked frozen, as one on a network file system can, has no gap once it shows in full.
        """

        def explain(beats: list[float]) -> Failed:
            if len(beats) <= 1:
                reason = f"{self.job} is {self.job.status} after {after}, but its process did not go on"
                return Failed(reason, hint=self._hint)
            return Failed(
                f"{self.job} never stopped: its file looked frozen, but the longest gap between its own timestamps "
                f"is {duration(longest_gap(beats))}",
                hint=self._hint,
            )

        beats = self._jobs.watch(
            f"the heartbeat of {self.job} to go on",
            lambda: self.beats()[self._last_before_stop :],
            lambda beats: longest_gap(beats[:-1]) >= LEAST_GAP,
            seen=lambda beats: f"{plural(max(0, len(beats) - 1), 'new beat')}, gap {duration(longest_gap(beats))}",
            explain=explain,
        )
        evidence.moment("its process", "beating", "running")
        evidence.measure("gap in the job's timestamps", round(longest_gap(beats), 2), "s")
        return longest_gap(beats)

    def _wait_for_first_beats(self) -> None:
        def look() -> list[float]:
            beats = self.beats()
            if not beats and self._jobs.look([self.job])[0].ended:
                raise Failed(f"{self._jobs.finish([self.job])[0]}, before it wrote a timestamp")
            return beats

        self._jobs.watch(
            f"the first timestamps of {self.job}",
            look,
            lambda beats: len(beats) >= 2,
            within=self._timeouts.start,
            seen=lambda beats: f"{plural(len(beats), 'beat')} in the work folder; the job is {self.job.status}",
            hint=self._jobs.system.folders.hint,
        )
        evidence.moment("its process", "beating", "running")
