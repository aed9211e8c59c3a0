"""The jobs of one check: submit them, watch them, read what they wrote."""

import itertools
import math
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from seatrial import evidence, waiting
from seatrial.clients.batch import scripts
from seatrial.clients.batch.calls import SharedQuery
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.finishing import Finishing, NotShared
from seatrial.clients.batch.model import (
    UNLISTED,
    Job,
    JobSpec,
    Outcome,
    OwnLimit,
    Phase,
    QueueFull,
    Status,
    Unscheduled,
)
from seatrial.clients.batch.turns import Turns
from seatrial.errors import Blocked, Busy, DidNotFinish, DidNotStart, Failed, NotAllowed, Trouble
from seatrial.files import write_atomically
from seatrial.ledger import Thing
from seatrial.records import Tone
from seatrial.text import duration, printable

T = TypeVar("T")

MOST_LANES = 24
MISSED_CYCLES = 3  # passes of the scheduler that did not look at a job, after which it counts as stalled
_TONES: dict[Phase, Tone] = {
    "pending": "waiting",
    "held": "paused",
    "running": "running",
    "suspended": "paused",
    "done": "done",
    "failed": "bad",
    "unknown": "bad",
}


class Jobs:
    """They share one work folder, which is made with the first of them. Safe to use from several threads."""

    def __init__(self, system: Connection) -> None:
        self.system = system
        self._run = system.run
        self._folder = ""
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._all: list[Job] = []
        self._kept: dict[str, Job] = {}  # those that are not discarded, by name
        self.statuses = SharedQuery(lambda jobs: system.scheduler.statuses(jobs), system.pace)
        self.turns = Turns(system, self._unfinished)

    @property
    def folder(self) -> str:
        with self._lock:
            if not self._folder:
                self._folder = self.system.folders.new()
                evidence.on_failure(self._attach_details)
            return self._folder

    @property
    def patience(self) -> float:
        """How long a job may wait behind other people's work. Once one has waited in vain, later ones wait briefly."""
        timeouts = self._run.timeouts
        return min(timeouts.pending, timeouts.react) if self._flag("slow").exists() else timeouts.pending

    def run(self, spec: JobSpec) -> Outcome:
        """Submit a job and see its script end, with whatever exit code."""
        return self.finish([self.submit(spec)])[0]

    def submit(self, spec: JobSpec) -> Job:
        return self.submit_all([spec])[0]

    def submit_all(self, specs: Sequence[JobSpec]) -> list[Job]:
        """Submit in order, in one round trip. Raises the first refusal."""
        self._require_shared_folder(specs)
        jobs = [self._new(spec) for spec in specs]
        for refusal in self._submit(jobs, specs).values():
            raise refusal
        return jobs

    def finish(self, jobs: Sequence[Job], *, limit: float | None = None) -> list[Outcome]:
        """See each job's script end. `limit` is for running, and is `timeouts.start` by default.

        Raises:
            Blocked: a job waited too long behind other people's work.
            Failed: a job did not start for another reason, did not end, or left no output.
        """
        results = self.settle(jobs, limit=limit)
        troubles = {job: result for job, result in zip(jobs, results, strict=True) if isinstance(result, Trouble)}
        for job, trouble in sorted(troubles.items(), key=lambda item: isinstance(item[1], Blocked)):
            if isinstance(trouble, NotShared) and not job.spec.node:
                write_atomically(self._flag("unshared"), printable(trouble.reason))
            raise trouble
        return [result for result in results if isinstance(result, Outcome)]

    def settle(
        self, jobs: Sequence[Job], *, patience: float | None = None, limit: float | None = None
    ) -> list[Outcome | Trouble]:
        """As `finish`, but with each job's trouble in place of its outcome. `patience` is for starting."""
        if not jobs:
            return []
        patience, limit = patience or self.patience, limit or self._run.timeouts.start
        results = dict(zip(jobs, Finishing(self, jobs, patience=patience, limit=limit).wait(), strict=True))
        if lost := [job for job in jobs if isinstance(results[job], Failed) and job.status.node]:
            results |= self.system.retrying(lambda: self.system.scheduler.lost_with_their_nodes(lost))
        if any(isinstance(result, Outcome) for result in results.values()):
            self._flag("shared").touch()
        return [self._unless_home_is_elsewhere(job, results[job]) for job in jobs]

    def _unless_home_is_elsewhere(self, job: Job, result: Outcome | Trouble) -> Outcome | Trouble:
        """Some sites keep the home folders off their nodes. A node is at fault only if another one sees ours."""
        is_promised = "work_dir" in self.system.section.model_fields_set
        if not isinstance(result, NotShared) or is_promised or self._flag("shared").exists():
            return result
        reason = f"{result.reason}. That is in the home folder, to which no node has been seen to write"
        if not job.spec.node:
            write_atomically(self._flag("unshared"), printable(reason))
        return NotAllowed(reason, hint=f"{result.hint} If the nodes should have the home folder, set it to '~'.")

    def attempt(
        self, specs: Sequence[JobSpec], *, patience: float | None = None, limit: float | None = None
    ) -> list[Outcome | Trouble]:
        """For sweeps: submit and `settle`. A refusal is that job's trouble, and a job that has not ended is removed.

        Where the site limits queued jobs, they go in turn, as many at a time as it takes.
        """
        self._require_shared_folder(specs)
        jobs: dict[int, Job] = {}
        settled: dict[int, Outcome | Trouble] = {}
        for at, spec in enumerate(specs):
            try:
                jobs[at] = self._new(spec)
            except (NotAllowed, Busy) as refusal:
                settled[at] = refusal
        size, deadline = len(jobs), time.monotonic() + self._run.timeouts.check / 2
        while (turn := [at for at in jobs if at not in settled][:size]) and time.monotonic() < deadline:
            sent = [jobs[at] for at in turn]
            refused = self._submit(sent, [specs[at] for at in turn], some_will_do=True)
            accepted = [job for job in sent if job not in refused]
            results = dict(zip(accepted, self._see_out(accepted, patience, limit), strict=True))
            results |= {job: why for job, why in refused.items() if not (accepted and isinstance(why, QueueFull))}
            jobs |= zip(turn, sent, strict=True)
            settled |= {at: results[jobs[at]] for at in turn if jobs[at] in results}
            size = len(accepted) + 1 if accepted else size
        late = "its time ran out under the site's limit on queued jobs"
        return [settled.get(at) or Busy(late, hint="Raise timeouts.check.") for at in range(len(specs))]

    def _see_out(self, jobs: Sequence[Job], patience: float | None, limit: float | None) -> list[Outcome | Trouble]:
        results = self.settle(jobs, patience=patience or self.system.section.node_patience, limit=limit)
        try:
            self.discard([job for job in jobs if not job.status.ended])
        except waiting.TimedOut as stuck:  # on a dead node; the others' results stand, and clean-up tries again
            evidence.note(stuck.reason)
        return results

    def wait_until_running(self, job: Job) -> Status:
        """Wait, behind other people's work if need be, for a job that is meant to run for a while."""
        usual = self.system.section.node_patience if job.spec.node else self.patience
        asked = patience = self.patience if job.spec.patience is None else job.spec.patience
        scheduler, began = self.system.scheduler, time.monotonic()

        def running(status: Status) -> bool:
            if status.ended:
                raise DidNotFinish(f"{self.finish([job])[0]}, when it should have kept running")
            if status.phase == "pending" and scheduler.will_never_start(job):
                raise self.why_waiting([job], time.monotonic() - began)[0]
            return status.phase == "running"

        def explain(status: Status) -> Trouble | None:
            return self.why_waiting([job], patience)[0] if status.phase in ("pending", "held") else None

        def look() -> Status:
            return self.look([job])[0]

        waited = 0.0
        while True:
            try:
                status = self.watch(f"{job} to start", look, running, within=patience - waited, explain=explain)
                break
            except OwnLimit as limit:
                self.turns.require_room_beside(limit)
                if not self.turns.is_moving():
                    raise
                waited = 0
            except (DidNotStart, Blocked) as trouble:
                # Its node is waking; or nobody is in its way, and the scheduler may not have looked at it yet.
                longer = min(self.patience, 1.5 * patience + 1) if isinstance(trouble, Unscheduled) else 0
                longer = max(usual if isinstance(trouble, DidNotStart) else longer, asked + scheduler.time_to_boot(job))
                if longer <= patience or job.status.ended or scheduler.will_never_start(job):
                    raise
                waited, patience = patience, longer
        self.measure_start(job)
        return status

    def wait_for(self, job: Job, *phases: Phase, after: str = "", within: float | None = None) -> Status:
        """Wait for the scheduler to act on a job, as it should `after` some command. Any other end fails at once."""
        what = f"{job} to be {' or '.join(phases)}" + (f" after {after}" if after else "")

        def there(status: Status) -> bool:
            if status.ended and status.phase not in phases:
                raise Failed(f"waited for {what}, and it ended as {status}")
            return status.phase in phases

        def explain(status: Status) -> Trouble | None:
            if status.state != "SSUSP":
                return None
            hint = "LSF resumes it when the host's load and the queue's window allow. Raise timeouts.react."
            return Busy(f"waited for {what}, and the system keeps it suspended: it is {status}", hint=hint)

        return self.watch(what, lambda: self.look([job])[0], there, within=within, explain=explain)

    def watch(
        self,
        what: str,
        look: Callable[[], T],
        until: Callable[[T], object] = bool,
        *,
        within: float | None = None,
        seen: Callable[[T], str] = str,
        explain: Callable[[T], Trouble | None] | None = None,
        hint: str = "",
    ) -> T:
        """`waiting.wait` at a pace that suits a scheduler, within `timeouts.react` by default.

        The time for which the controller gives no answer does not count.
        """
        within = self._run.timeouts.react if within is None else within
        return self.system.outages.wait(what, look, until, within=within, seen=seen, explain=explain, hint=hint)

    def look(self, jobs: Sequence[Job]) -> list[Status]:
        """Ask once how `jobs` are, and note it in each one's `status`. May raise `Transient`."""
        listed = self.statuses.ask(jobs) if jobs else {}
        if listed:
            self.system.outages.over()
        drawn = self._all[:MOST_LANES]
        for job in jobs:
            status = job.status = listed.get(job.id, UNLISTED)
            if job.started is None and status.phase in ("running", "suspended", "done"):
                job.started = time.monotonic()
            if status.ended and job.sole:
                self.system.seen_ended.add(job.name)
            if status is not UNLISTED and any(job.name == other.name for other in drawn):
                evidence.moment(f"{job.spec.purpose} {job.id}", status.state, _TONES[status.phase])
        return [job.status for job in jobs]

    def status(self, job: Job) -> Status:
        """How the job is just now."""
        return self.system.retrying(lambda: self.look([job])[0])

    def why_waiting(self, jobs: Sequence[Job], waited: float) -> list[Trouble]:
        """The scheduler's reasons for jobs that we have given up on."""
        if not jobs:
            return []
        scheduler, in_full = self.system.scheduler, waited >= self._run.timeouts.pending
        troubles = self.system.retrying(lambda: scheduler.why_waiting(jobs, duration(waited)))
        anywhere = [not (job.spec.node or job.spec.gpus or job.spec.size > 1) for job in jobs]
        if in_full and any(anywhere):
            self._flag("slow").touch()
        for at, trouble in enumerate(troubles):
            if not (isinstance(trouble, Unscheduled) and in_full and anywhere[at]):
                continue
            if (cycle := self.system.retrying(scheduler.cycle)) and waited >= MISSED_CYCLES * cycle:
                reason = f"{trouble.reason}; the scheduler should look at the queue every {duration(cycle)}"
                troubles[at] = DidNotStart(reason, hint="No other job is in its way. Read the controller's log.")
        return troubles

    def measure_start(self, job: Job) -> None:
        if job.started is not None:
            evidence.measure("submit to start", round(job.started - job.submitted, 2), "s")

    def read(self, path: str) -> str:
        """A file's text, or nothing if it is not there yet. A relative path starts at the work folder."""
        path = path if path.startswith("/") else f"{self.folder}/{path}"
        return self.system.shell.run(scripts.reading(path), what="reading a job's file").stdout

    def discard(self, jobs: Sequence[Job]) -> None:
        """Remove jobs now rather than at the end of the check."""
        if things := [Thing(self.system.name, "job", job.name) for job in jobs]:
            self.system.remove(things)
            self._run.ledger.strike(things)
            for job in jobs:
                self._kept.pop(job.name, None)

    def _unfinished(self) -> set[str]:
        return {name for name, job in self._kept.copy().items() if job.id and not job.status.ended}

    def _submit(self, jobs: list[Job], specs: Sequence[JobSpec], *, some_will_do: bool = False) -> dict[Job, Trouble]:
        """Returns the refusals. A refused job for which the scheduler finds another way is replaced in `jobs`."""
        refused = self.turns.submit(jobs, some_will_do=some_will_do)
        others = []
        for at, job in enumerate(jobs):
            why = refused.get(job)
            if isinstance(why, NotAllowed) and not isinstance(why, QueueFull):
                with suppress(NotAllowed, Busy):  # the site's own refusal stands
                    if self.system.scheduler.reconsider(specs[at]):
                        jobs[at] = self._new(specs[at])
                        others.append(jobs[at])
                        del refused[job]
        return refused | self.turns.submit(others, some_will_do=some_will_do)

    def _require_shared_folder(self, specs: Sequence[JobSpec]) -> None:
        # A job for a named node is still sent: the fault may have been one node's.
        if self._flag("unshared").exists() and not all(spec.named for spec in specs):
            reason = self._flag("unshared").read_text(encoding="utf-8")
            raise Blocked(
                f"an earlier job showed that jobs cannot write their results: {reason}", hint=self.system.folders.hint
            )

    def _new(self, spec: JobSpec) -> Job:
        spec = self.system.scheduler.routed(self.system.confined(spec))
        self.system.scheduler.require_possible(spec)
        stem = f"{self.folder}/{next(self._numbers)}"
        purpose = f"{spec.gpus}gpu-{spec.purpose}" if spec.gpus else spec.purpose
        name = self._run.ledger.record(Thing(self.system.name, "job", self._run.name(purpose))).name
        minutes = math.ceil((spec.time_limit or self.system.section.time_limit) / 60)
        job = Job(spec, name, stem, minutes, (10_000 + secrets.randbelow(30_000), 10_000 + secrets.randbelow(30_000)))
        self._all.append(job)
        self._kept[name] = job
        return job

    def _flag(self, name: str) -> Path:
        return self._run.folder.path / f"{self.system.name}-{name}"

    def _attach_details(self) -> None:
        jobs = sorted((job for job in self._all if job.id), key=lambda job: job.status.phase == "done")[:4]
        if not jobs:
            return
        evidence.attach(f"{self.system.scheduler.title}'s account", self.system.scheduler.details(jobs))
        paths = [path for job in jobs for path in (job.stdout_path, job.stderr_path)]
        unfinished = [job for job in jobs if job.spec.within and job.status.phase != "done"]
        paths += [f"{job.stem}.rank{rank}" for job in unfinished for rank in range(min(job.spec.size, 4))]
        for path, result in zip(paths, self.system.shell.run_all([scripts.reading(p) for p in paths]), strict=True):
            if result.stdout:
                evidence.attach(path, result.stdout)
