"""Follows jobs to their end and fetches their output, with one status command for all of them at each look."""

import shlex
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Protocol

from seatrial import waiting
from seatrial.clients.batch import scripts
from seatrial.clients.batch.calls import SharedQuery
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.model import UNLISTED, Job, Outcome, OwnLimit, Status, Unscheduled
from seatrial.clients.batch.turns import Turns
from seatrial.errors import Busy, DidNotFinish, DidNotStart, Failed, Transient, Trouble, Unreachable
from seatrial.text import duration, last, listing, plural

PER_TRIP = 100


class NotShared(DidNotStart):
    """A job left no trace in its work folder."""


class _Owner(Protocol):
    system: Connection
    turns: Turns
    statuses: SharedQuery[Mapping[str, Status]]

    @property
    def patience(self) -> float: ...

    def look(self, jobs: Sequence[Job]) -> list[Status]: ...

    def why_waiting(self, jobs: Sequence[Job], waited: float) -> list[Trouble]: ...


def _displaced(job: Job) -> Busy:
    hint = "Run when the cluster is less busy, or name a partition, queue or QOS whose jobs are not preempted."
    return Busy(f"other people's work displaced {job}: it is {job.status}", hint=hint)


class Finishing:
    """Each job has `patience` to start, `limit` to run, and `timeouts.react` to be accounted for after that."""

    def __init__(self, owner: _Owner, jobs: Sequence[Job], *, patience: float, limit: float) -> None:
        self._owner = owner
        self._system = owner.system
        self._timeouts = owner.system.run.timeouts
        self._jobs = jobs
        self._patience = patience
        self._limit = limit
        self._began = self._answered = self._listed = time.monotonic()
        self._since: dict[Job, tuple[str, float]] = {}
        self._reprieved: dict[Job, float] = {}
        self._asked_about: set[Job] = set()
        self._settled: dict[Job, Outcome | Trouble] = {}

    def wait(self) -> list[Outcome | Trouble]:
        what = str(self._jobs[0]) if len(self._jobs) == 1 else plural(len(self._jobs), "job")
        longest = max(max(self._patience, self._to_start(job)) + (job.spec.within or 0) for job in self._jobs)
        longest += max(map(self._system.scheduler.time_to_boot, self._jobs))
        waiting.wait(
            f"{what} to finish",
            self._look,
            lambda left: not left,
            within=max(self._timeouts.check, longest + self._owner.patience + 2 * self._timeouts.react),
            seen=lambda _: listing(f"{n} {s}" for s, n in Counter(job.status.state for job in self._jobs).items()),
            pause=self._pause,
            shortest_pause=0.1,
        )
        return [self._settled[job] for job in self._jobs]

    def _pause(self, seconds: float) -> None:
        """The scheduler has been resting while the output was read. In a crowd, more looks cost no more commands."""
        if self._owner.statuses.is_crowded:
            seconds /= 4
        waiting.sleep(max(0, self._listed + seconds - time.monotonic()))

    def _left(self) -> list[Job]:
        return [job for job in self._jobs if job not in self._settled]

    def _look(self) -> list[Job]:
        began = time.monotonic()
        try:
            self._system.retrying(lambda: self._owner.look([job for job in self._left() if not job.status.ended]))
            if (lost := time.monotonic() - began) > self._timeouts.call:  # a stall is not held against the jobs
                self._since = {job: (stage, at + lost) for job, (stage, at) in self._since.items()}
            self._listed = time.monotonic()
            over = [job for job in self._left() if job.status.ended or job.status is UNLISTED]
            for at in range(0, len(over), PER_TRIP):
                self._collect(over[at : at + PER_TRIP])
            self._judge_the_slow([job for job in self._left() if job not in over])
        except Transient as error:
            self._listed = time.monotonic()
            if time.monotonic() - self._answered > self._timeouts.react:
                raise Unreachable(error.reason, hint=error.hint) from error
            raise
        self._answered = time.monotonic()
        return self._left()

    def _lasted(self, job: Job, stage: str) -> float:
        """For how long `job` has been at this stage."""
        if self._since.get(job, ("", 0))[0] != stage:
            self._since[job] = (stage, time.monotonic())
        return time.monotonic() - self._since[job][1]

    def _judge_the_slow(self, jobs: Sequence[Job]) -> None:
        scheduler = self._system.scheduler
        waiters: dict[float, list[Job]] = {}
        if hopeless := [job for job in jobs if job.status.phase == "pending" and scheduler.will_never_start(job)]:
            waited = max(self._lasted(job, "waiting") for job in hopeless)
            self._settled |= zip(hopeless, self._owner.why_waiting(hopeless, waited), strict=True)
        for job in (job for job in jobs if job not in self._settled):
            patience, limit = self._to_start(job), job.spec.within or self._limit
            if job.status.phase in ("pending", "held"):
                if self._lasted(job, "waiting") >= patience + scheduler.time_to_boot(job):
                    waiters.setdefault(patience, []).append(job)
            elif self._lasted(job, "started") < limit:
                continue
            elif job.status.state in ("SSUSP", "SUSPENDED"):
                self._settled[job] = _displaced(job)
            else:
                self._settled[job] = DidNotFinish(f"{job} did not finish within {duration(limit)}: it is {job.status}")
        for waited, group in waiters.items():
            self._judge_the_waiting(group, waited)

    def _judge_the_waiting(self, jobs: Sequence[Job], waited: float) -> None:
        troubles = self._owner.why_waiting(jobs, waited)
        has_time = time.monotonic() - self._began + waited < self._timeouts.check / 2
        in_turn = has_time and any(isinstance(why, OwnLimit) for why in troubles) and self._owner.turns.is_moving()
        for job, trouble in zip(jobs, troubles, strict=True):
            if in_turn and isinstance(trouble, OwnLimit):
                del self._since[job]
            # Nobody is in its way, and the scheduler may not have looked at it yet.
            elif isinstance(trouble, Unscheduled) and waited < self._owner.patience:
                self._reprieved[job] = min(self._owner.patience, 1.5 * waited + 1)
            elif isinstance(trouble, Failed) and waited < self._patience:
                self._reprieved[job] = self._patience
            else:
                self._settled[job] = trouble

    def _to_start(self, job: Job) -> float:
        return self._reprieved.get(job, self._patience if job.spec.patience is None else job.spec.patience)

    def _collect(self, jobs: Sequence[Job]) -> None:
        # Listing a folder makes an NFS client forget that a file was not there.
        refresh = f"ls {shlex.join({job.folder for job in jobs})} >/dev/null"
        reads = [scripts.reading(path) for job in jobs for path in (job.stdout_path, job.stderr_path)]
        texts = [result.stdout for result in self._system.shell.run_all([refresh, *reads], what="reading output")[1:]]
        silent = []
        for job, stdout, stderr in zip(jobs, texts[::2], texts[1::2], strict=True):
            outcome = scripts.outcome(job, stdout, stderr)
            unlisted = job.status is UNLISTED
            lasted = self._lasted(job, "unlisted" if unlisted else "ended")
            # One listing may miss a job; and the output of one that failed is not going to be completed.
            hopeless = job.status.phase == "failed" and bool(stdout or stderr) and not outcome
            if job.status.phase == "failed" and job.status.node and not (stdout or stderr or job in self._asked_about):
                silent.append(job)
            if job.status.state == "PREEMPTED":
                self._settled[job] = _displaced(job)
            elif lasted >= (self._timeouts.retry if hopeless or outcome else self._timeouts.react):
                self._settled[job] = outcome or self._without_output(job, stdout, stderr)
            elif outcome and not unlisted:
                self._settled[job] = outcome
        if silent := [job for job in silent if job not in self._settled]:  # as when a prolog has failed
            self._settled |= self._system.scheduler.lost_with_their_nodes(silent)
            self._asked_about.update(silent)

    def _without_output(self, job: Job, stdout: str, stderr: str) -> Failed:
        title = self._system.scheduler.title
        if job.status is UNLISTED:
            return DidNotFinish(f"{title} accepted {job} and no longer lists it, and it was not seen to finish")
        words = f"; its last words: {last(stderr.strip(), 400)}" if stderr.strip() else ""
        if scripts.has_begun(job, stdout):
            return DidNotFinish(f"{job} is {job.status}, but its script did not run to the end{words}")
        if (stdout or stderr) and "does not see" not in stderr:
            return DidNotStart(f"{job} is {job.status}, but its script never ran{words}")
        if not job.status.node:
            return DidNotStart(f"{job} is {job.status} without having started on any node")
        return NotShared(
            f"{job} is {job.status} and left no output in {job.folder}: "
            f"the work folder is not shared with {job.status.node}, or the job could not be started there",
            hint=self._system.folders.hint,
        )
