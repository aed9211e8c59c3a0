"""What only Slurm can do with a check's jobs."""

import shlex
import time
from dataclasses import replace

from seatrial import evidence
from seatrial.clients.batch import BatchSystem, Job, Jobs, JobSpec, Outcome, Status, scripts
from seatrial.clients.shell import write_file
from seatrial.clients.slurm import commands
from seatrial.clients.slurm.parsing import JobRow
from seatrial.clients.slurm.scheduler import SlurmScheduler
from seatrial.errors import Failed, NotApplicable, Transient, Unreachable
from seatrial.text import duration

SLOWEST_POLL = 32  # seconds between the looks that `sbatch --wait` takes, in the end


class SlurmJobs(Jobs):
    """One check's jobs, with arrays, dependencies and job control."""

    def __init__(self, system: BatchSystem) -> None:
        super().__init__(system)
        assert isinstance(system.scheduler, SlurmScheduler)
        self._scheduler = system.scheduler
        self.site = system.scheduler.section
        self.cluster = system.scheduler.cluster

    def submit_array(self, spec: JobSpec, count: int) -> list[Job]:
        """Submit an array of the tasks 0 to `count` - 1, and return the tasks."""
        array = self.submit(replace(spec, args=[f"--array=0-{count - 1}", *spec.args]))
        return [array.task(f"{array.id}_{index}", index) for index in range(count)]

    def run_waiting(self, spec: JobSpec) -> tuple[int, Outcome]:
        """Run a job with `sbatch --wait`. Returns that command's exit status, and the job's outcome."""
        system, patience = self.system, self.patience
        job = self._new(replace(spec, args=["--wait", *spec.args]))
        command = system.scheduler.submit_command(job)
        text = scripts.submission(job, command, wrapper=self.site.wrapper, node_variable=system.scheduler.node_variable)
        limit = patience + SLOWEST_POLL
        with evidence.step(f"Run {job} with sbatch --wait") as step:
            job.submitted = time.monotonic()
            try:
                result = system.shell.run(
                    f"mkdir -p -m 700 {shlex.quote(job.folder)} && {text}", limit=limit, what="sbatch --wait"
                )
                job.id = system.scheduler.submitted_id(job, result)
            except Transient as doubt:
                if not (found := system.retrying(lambda: system.scheduler.named(job.name))):
                    raise
                job.id = found[0].id
                if self.status(job).phase in ("pending", "held") and time.monotonic() - job.submitted >= patience:
                    raise self.why_waiting([job], patience)[0] from None
                raise Unreachable(f"{doubt.reason}; {job} is {job.status}", hint=doubt.hint) from None
            step.detail = f"exit status {result.status} after {duration(time.monotonic() - job.submitted)}"
        return result.status, self.finish([job])[0]

    def granted(self, job: Job) -> JobRow:
        """What Slurm gave a job that has started."""
        for row in self.system.retrying(lambda: self._scheduler.rows([job])):
            if row.status.id == job.id:
                return row
        raise Failed(f"Slurm no longer lists {job}", hint="MinJobAge may be too short.")

    def wait_until_decided(self, job: Job, *reasons: str) -> Status:
        """Wait until the job is pending for one of `reasons`, or is no longer pending."""
        return self.watch(
            f"{job} to be pending as {' or '.join(reasons)}",
            lambda: self.look([job])[0],
            lambda status: status.reason in reasons or status.phase not in ("pending", "held", "unknown"),
        )

    def write(self, name: str, text: str = "") -> None:
        """Put a file into the work folder, for a job that waits for it."""
        result = self.system.retrying(lambda: self.system.shell.run(write_file(f"{self.folder}/{name}", text)))
        if not result.ok:
            raise Failed(f"cannot write to the work folder: {result.said}", hint=self.system.folders.hint)

    def release(self, job: Job) -> None:
        self._order("scontrol", "release", job.id)

    def cancel_by_name(self, job: Job) -> None:
        self._order("scancel", f"--name={job.name}")

    def suspend(self, job: Job) -> None:
        """Raises `NotApplicable` if Slurm keeps this for operators, unless the profile says that we are one."""
        try:
            self._order("scontrol", "suspend", job.id)
        except commands.Denied as denial:
            if self.site.operator:
                raise
            raise NotApplicable(f"only Slurm's operators may suspend jobs ({denial.reason})") from None

    def resume(self, job: Job) -> None:
        self._order("scontrol", "resume", job.id)

    def _order(self, *command: str) -> None:
        """An order whose answer was lost may have been carried out, so a complaint about its repeat is no failure."""
        attempts = 0

        def send() -> None:
            nonlocal attempts
            attempts += 1
            result = self.system.shell.run(command)
            if not result.ok:
                trouble = commands.trouble(result, f"`{shlex.join(command)}` failed")
                if attempts == 1 or type(trouble) is not Failed:
                    raise trouble

        with evidence.step(shlex.join(command)):
            self.system.retrying(send)
