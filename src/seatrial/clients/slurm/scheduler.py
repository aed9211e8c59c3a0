"""Slurm's commands for jobs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from seatrial import scenarios
from seatrial.clients.batch import Job, JobSpec, Node, Scheduler, Status
from seatrial.clients.batch.model import QueueFull
from seatrial.clients.shell import Result, Shell
from seatrial.clients.slurm import commands, parsing, pending, sbatch
from seatrial.clients.slurm.cluster import OUR_JOBS, Cluster
from seatrial.clients.slurm.parsing import JobRow
from seatrial.clients.slurm.router import Router
from seatrial.clients.slurm.sbatch import Route, Routed
from seatrial.errors import DidNotStart, Failed, NotAllowed, Transient, Trouble
from seatrial.profile.slurm import SlurmSection
from seatrial.text import listing


class SlurmScheduler(Scheduler):
    """It needs no accounting: `squeue` lists a job for some minutes after its end."""

    title = "Slurm"
    programs = ("sbatch", "scancel", "scontrol", "sinfo", "squeue")
    node_variable = "SLURMD_NODENAME"

    def __init__(
        self,
        shell: Shell,
        cluster: Cluster,
        section: SlurmSection,
        lifetime: float,
        confined: bool = False,
        router: Router | None = None,
    ) -> None:
        super().__init__(shell)
        self.cluster = cluster
        self.section = section
        self._lifetime = lifetime
        self._confined = confined
        self._router = router
        self._booted: set[str] = set()

    def partition_for(self, spec: JobSpec) -> str | None:
        for_gpus = spec.gpus and not isinstance(spec, Routed)
        return spec.queue or (self.cluster.gpu_partition if for_gpus else None) or self.cluster.home_partition

    def routed(self, spec: JobSpec) -> JobSpec:
        self.require_possible(spec)  # or the job would go to another partition, and hide that this one is down
        return self._router.routed(spec) if self._router else spec

    def reconsider(self, spec: JobSpec) -> bool:
        return self._router is not None and self._router.reconsider(spec)

    def against_arrays(self) -> str:
        """The site's words, if it refuses every array."""
        return self._router.against_arrays() if self._router else ""

    def time_to_boot(self, job: Job) -> float:
        if job.status.state == "CONFIGURING" or self.cluster.sleeping & set(job.spec.named):
            self._booted.add(job.name)
        if job.name not in self._booted:
            return 0
        return self.cluster.time_to_wake(job.spec.named or job.status.nodes)

    def will_never_start(self, job: Job) -> bool:
        return pending.is_final(job.status.reason)

    def cycle(self) -> float | None:
        found = re.search(
            r"(?:^|,)sched_interval=(-?[0-9]+)", self.cluster.configuration.get("SchedulerParameters", "")
        )
        return (max(0, int(found[1])) or None) if found else 60

    def queue_for(self, nodes: Sequence[Node]) -> str | None:
        if len(nodes) < 2:
            return super().queue_for(nodes)
        if shared := [name for name in nodes[0].queues if all(name in node.queues for node in nodes)]:
            return shared[0]
        raise NotAllowed(
            f"no open partition that we may use has all of {listing(node.name for node in nodes)}",
            hint="Add one that does to slurm.partitions.",
        )

    def against_strays(self) -> str:
        return scenarios.read("slurm/strays.sh")

    def ranks_script(self) -> str:
        return scenarios.read("slurm/ranks.sh")

    def require_possible(self, spec: JobSpec) -> None:
        """Slurm would accept a job for a stopped partition or a later reservation, and we would wait in vain."""
        if problem := self.cluster.layout.reservation_problem(self.section.reservation):
            raise NotAllowed(problem, hint="See `scontrol show reservation`.")
        partition = self.cluster.partitions.get(self.partition_for(spec) or "")
        if partition and partition.state != "UP":
            raise NotAllowed(f"partition {partition.name} is {partition.state}", hint="Bring it up, or name another.")

    def submit_command(self, job: Job) -> list[str]:
        spec = job.spec if isinstance(job.spec, Routed) else self._as_it_is(job.spec)
        minutes = min(job.minutes, spec.most_minutes or job.minutes)
        stem = job.stem + (".%a" if any(argument.startswith("--array=") for argument in spec.args) else "")
        return [
            *sbatch.command(self.section, spec, minutes, confined=self._confined),
            f"--job-name={job.name}",
            f"--deadline=now+{math.ceil(self._lifetime / 60) + minutes}minutes",
            f"--output={stem}.out",
            f"--error={stem}.err",
        ]

    def submitted_id(self, job: Job, result: Result) -> str:
        if number := parsing.job_id(result.stdout):
            return number
        if result.ok:
            raise Transient(f"sbatch gave no job id for {job}: {result.said}")
        trouble = commands.refusal(result, f"sbatch did not accept {job}")
        if type(trouble) is Failed and re.search("I/O error|No space left", result.stderr):
            raise DidNotStart(trouble.reason, hint="Look at slurmctld's log, and at its StateSaveLocation.")
        if type(trouble) is Failed or (isinstance(trouble, NotAllowed) and not isinstance(trouble, QueueFull)):
            raise commands.Denied(trouble.reason, hint=commands.keys_for(result.said, gpus=bool(job.spec.gpus)))
        raise trouble

    def rows(self, jobs: Sequence[Job]) -> list[JobRow]:
        """The jobs that Slurm lists; of an array, every task."""
        numbers = ",".join(dict.fromkeys(job.id.partition("_")[0] for job in jobs))
        result = self.shell.run([*OUR_JOBS, "--array", "--states=all", f"--jobs={numbers}", parsing.JOB_COLUMNS])
        if not result.ok and "Invalid job id" in result.stderr:
            return []
        return parsing.jobs(_listing(result))

    def statuses(self, jobs: Sequence[Job]) -> Mapping[str, Status]:
        return {status.id: status for status in (row.status for row in self.rows(jobs))}

    def named(self, name: str) -> list[Status]:
        return self._list("--states=all", f"--name={name}")

    def unfinished(self) -> list[Status]:
        return self._list()

    def cancel(self, names: Sequence[str]) -> None:
        """By id, since `scancel` takes only one name at a time."""
        self.cancel_again([status for status in self.unfinished() if status.name in names])

    def cancel_again(self, survivors: Sequence[Status]) -> None:
        if numbers := list(dict.fromkeys(status.id for status in survivors)):
            result = self.shell.run(["scancel", "--quiet", *numbers])
            # A job may end under it, which some releases complain of. The next listing shows who is left.
            if not result.ok and type(trouble := commands.trouble(result)) is not Failed:
                raise trouble

    def why_waiting(self, jobs: Sequence[Job], waited: str) -> list[Trouble]:
        nodes = [node for node in self.nodes() if node.in_scope]
        crowded = not all(job.status.reason for job in jobs) and self.cluster.others_are_waiting()

        def candidates(job: Job) -> list[Node]:
            if job.spec.named:
                return [node for node in nodes if node.name in job.spec.named]
            return [node for node in nodes if job.status.queue in node.queues and node.gpus >= job.spec.gpus]

        return [pending.explain(job, candidates(job), waited, crowded=crowded) for job in jobs]

    def lost_with_their_nodes(self, jobs: Sequence[Job]) -> Mapping[Job, Trouble]:
        """A prolog that fails drains its node, and Slurm then ends the job as if someone had cancelled it."""
        rows = {row.name: row for row in self.cluster.read_nodes() if row.broken}
        lost: dict[Job, Trouble] = {}
        for job, row in [(each, rows[node]) for each in jobs for node in each.status.nodes if node in rows]:
            if row.silent:
                hint = "Is slurmd running there, and can the controller reach it?"
            elif job.status.state in ("CANCELLED", "NODE_FAIL", "BOOT_FAIL") or "prolog" in row.reason.lower():
                hint = "Read slurmd's log there, and the controller's."
            else:
                continue
            lost[job] = DidNotStart(f"{job} was sent to {row.name}, which is {row.unusable}", hint=hint, node=row.name)
        return lost

    def details(self, jobs: Sequence[Job]) -> str:
        results = self.shell.run_all([["scontrol", "--details", "show", "job", job.id] for job in jobs])
        return "\n".join(result.text.strip() for result in results)

    def nodes(self) -> list[Node]:
        return self.cluster.nodes()

    def how_to_reserve(self, nodes: Sequence[str], user: str) -> str:
        names = NodeSet.fromlist(nodes, resolver=RESOLVER_NOGROUP)
        return (
            "Slurm starts no job on a drained node, in a partition that is not up, or in another's reservation. "
            "To test without letting users on, an administrator runs `scontrol create reservation "
            f"ReservationName=acceptance Nodes={names} Users={user} StartTime=now Duration=120 Flags=MAINT,IGNORE_JOBS`"
            f" and then opens what is closed, as with `scontrol update NodeName={names} State=RESUME`. "
            "Then run with `--set slurm.reservation=acceptance`, or with the name of a reservation that they are in."
        )

    def _as_it_is(self, spec: JobSpec) -> Routed:
        """A job for which no route was sought."""
        name = self.partition_for(spec)
        route = Route(name if spec.queue or spec.gpus else self.section.partition, spec.gpus)
        known = self.cluster.partitions.get(name or "")
        routed = Routed.of(spec, route, self.cluster.gpu_type_of(spec.named) if spec.gpus else None)
        return replace(routed, most_minutes=known.max_minutes if known else None)

    def _list(self, *options: str) -> list[Status]:
        return parsing.named_jobs(_listing(self.shell.run([*OUR_JOBS, *options, parsing.NAME_COLUMNS])))

    def allows_few_jobs(self) -> bool:
        """Each task of an array counts against `MaxSubmitJobs`, also in a dry run."""
        if not self.cluster.has_accounting:
            return False
        words = sbatch.command(self.section, self._as_it_is(JobSpec("test", args=["--array=0-7"])), 1)
        result = self.shell.run([*words, "--test-only", "--wrap=true"], what="sbatch --test-only")
        return not result.ok and isinstance(commands.trouble(result), QueueFull)


def _listing(result: Result) -> str:
    """One failed `squeue` says nothing about the jobs, whatever its complaint."""
    if not result.ok:
        trouble = commands.trouble(result)
        raise Transient(trouble.reason, hint=trouble.hint)
    return result.stdout
