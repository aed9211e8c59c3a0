"""Slurm's commands for jobs."""

import math
import re
from collections.abc import Mapping, Sequence

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from seatrial import scenarios
from seatrial.clients.batch import Job, JobSpec, Node, Scheduler, Status
from seatrial.clients.shell import Result, Shell
from seatrial.clients.slurm import commands, parsing, pending
from seatrial.clients.slurm.cluster import OUR_JOBS, Cluster
from seatrial.clients.slurm.parsing import JobRow
from seatrial.errors import DidNotStart, Failed, NotAllowed, Transient, Trouble
from seatrial.profile.slurm import SlurmSection
from seatrial.text import listing


class SlurmScheduler(Scheduler):
    """It needs no accounting: `squeue` lists a job for some minutes after its end."""

    title = "Slurm"
    programs = ("sbatch", "scancel", "scontrol", "sinfo", "squeue")
    node_variable = "SLURMD_NODENAME"

    def __init__(
        self, shell: Shell, cluster: Cluster, section: SlurmSection, lifetime: float, confined: bool = False
    ) -> None:
        super().__init__(shell)
        self.cluster = cluster
        self.section = section
        self._lifetime = lifetime
        self._confined = confined

    def partition_for(self, spec: JobSpec) -> str | None:
        return spec.queue or (self.cluster.gpu_partition if spec.gpus else None) or self.cluster.home_partition

    def queue_for(self, nodes: Sequence[Node]) -> str | None:
        if len(nodes) < 2:
            return super().queue_for(nodes)
        if shared := [name for name in nodes[0].queues if all(name in node.queues for node in nodes)]:
            return shared[0]
        raise NotAllowed(
            f"no open partition that we may use has all of {listing(node.name for node in nodes)}",
            hint="Add one that does to slurm.partitions.",
        )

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
        spec, section, partition = job.spec, self.section, self.partition_for(job.spec)
        known = self.cluster.partitions.get(partition or "")
        minutes = min(job.minutes, (known and known.max_minutes) or job.minutes)
        stem = job.stem + (".%a" if any(argument.startswith("--array=") for argument in spec.args) else "")
        wishes: dict[str, object] = {
            "partition": partition if spec.queue or spec.gpus else section.partition,  # else the site may route it
            "account": section.account,
            "qos": section.qos,
            "reservation": section.reservation,
            "nodes": int(bool(spec.node) and self._confined),  # or submit_args could add a node that was not named
            "nodelist": ",".join(spec.named),
            "gres": spec.gpus and self._gres(spec),
        }
        if spec.size > 1:
            wishes |= {"nodes": spec.size, "ntasks": spec.size, "ntasks-per-node": 1}
        sites = [*section.submit_args, *(section.gpu_submit_args if spec.gpus else ())]
        return [
            "sbatch",
            *sites,
            *(f"--{option}={value}" for option, value in wishes.items() if value),
            *spec.args,
            # These come last, so that no argument of a site can hide a job from clean-up.
            "--parsable",
            "--no-requeue",
            f"--job-name={job.name}",
            f"--time={minutes}",
            *([f"--time-min={minutes}"] if any(word.startswith("--time-") for word in sites) else ()),
            f"--deadline=now+{math.ceil(self._lifetime / 60) + minutes}minutes",
            f"--output={stem}.out",
            f"--error={stem}.err",
        ]

    def submitted_id(self, job: Job, result: Result) -> str:
        if number := parsing.job_id(result.stdout):
            return number
        if result.ok:
            raise Transient(f"sbatch gave no job id for {job}: {result.said}")
        trouble = commands.trouble(result, f"sbatch did not accept {job}")
        if type(trouble) is Failed and re.search("I/O error|No space left", result.stderr):
            raise DidNotStart(trouble.reason, hint="Look at slurmctld's log, and at its StateSaveLocation.")
        if type(trouble) is Failed or isinstance(trouble, NotAllowed):
            raise commands.Denied(trouble.reason, hint=commands.keys_for(result.said))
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
            return [node for node in nodes if node.queue == job.status.queue and node.gpus >= job.spec.gpus]

        return [pending.explain(job, candidates(job), waited, crowded=crowded) for job in jobs]

    def lost_with_their_nodes(self, jobs: Sequence[Job]) -> Mapping[Job, Trouble]:
        silent = {row.name: row for row in self.cluster.read_nodes() if row.silent}
        hint = "Is slurmd running there, and can the controller reach it?"
        return {
            job: DidNotStart(f"{job} was sent to {node}, which is {silent[node].unusable}", hint=hint, node=node)
            for job in jobs
            for node in job.status.nodes
            if node in silent
        }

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

    def _gres(self, spec: JobSpec) -> str:
        """Named nodes that have no type in common are asked for cards of any type."""
        kinds = {self.cluster.gpu_type_for(node) for node in spec.named} or {self.cluster.gpu_type_for(None)}
        kind = kinds.pop() if len(kinds) == 1 else None
        return f"gpu:{kind}:{spec.gpus}" if kind else f"gpu:{spec.gpus}"

    def _list(self, *options: str) -> list[Status]:
        return parsing.named_jobs(_listing(self.shell.run([*OUR_JOBS, *options, parsing.NAME_COLUMNS])))


def _listing(result: Result) -> str:
    """One failed `squeue` says nothing about the jobs, whatever its complaint."""
    if not result.ok:
        trouble = commands.trouble(result)
        raise Transient(trouble.reason, hint=trouble.hint)
    return result.stdout
