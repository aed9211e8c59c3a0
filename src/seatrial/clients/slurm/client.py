"""What a check can do with Slurm."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from seatrial import evidence, scenarios
from seatrial.clients.batch import Heartbeat, Job, JobSpec, Outcome, Reach, Status, reach_each_node
from seatrial.clients.batch.model import UNLISTED
from seatrial.clients.slurm import health, overlap, resources, scatter
from seatrial.clients.slurm.parsing import Controller
from seatrial.clients.slurm.system import SlurmSystem
from seatrial.errors import Blocked, Failed

T = TypeVar("T")
R = TypeVar("R")


class Slurm:
    """The `slurm` fixture. `jobs` has the general verbs: submit, wait, hold, cancel, read."""

    def __init__(self, system: SlurmSystem) -> None:
        self.system = system
        self.section = system.section
        self.cluster = system.cluster
        self.jobs = system.jobs()

    def controllers(self) -> list[Controller]:
        return self.system.retrying(self.cluster.controllers)

    def partition_problems(self) -> list[str]:
        return health.partition_problems(self.cluster)

    def broken_nodes(self) -> list[str]:
        return health.broken_nodes(self.system.nodes())

    def missing_nodes(self) -> list[str]:
        """Those of the profile that Slurm does not list."""
        listed = {node.name for node in self.system.known_nodes()}
        return [name for name in self.section.nodes if name not in listed and not self.section.ignores(name)]

    def submit(self, purpose: str, script: str = ":", *args: str) -> Job:
        """Submit a shell script, with more arguments for `sbatch`."""
        return self.jobs.submit(JobSpec(purpose, script, args=args))

    def submit_after(self, parent: Job, purpose: str, script: str = ":") -> Job:
        """Submit a job that may run only once `parent` has succeeded."""
        return self.submit(purpose, script, f"--dependency=afterok:{parent.id}")

    def submit_gated(self, purpose: str) -> Job:
        """Submit a job that runs until `open_gate`, and then writes its id to the file `result`."""
        return self.submit(purpose, scenarios.read("slurm/gated.sh"))

    def open_gate(self) -> None:
        self.jobs.write("go")

    def finish(self, job: Job) -> Outcome:
        return self.jobs.finish([job])[0]

    def run(self, purpose: str, script: str = ":", *args: str) -> Outcome:
        """Submit a script and see it end, with whatever exit code."""
        return self.finish(self.submit(purpose, script, *args))

    def record_of(self, outcome: Outcome) -> Status:
        """How Slurm says that the job ended."""
        if outcome.status is UNLISTED:
            age = self.cluster.configuration.get("MinJobAge")
            raise Blocked(f"Slurm forgot {outcome.job} before we saw how it ended (MinJobAge is {age})")
        return outcome.status

    def run_waiting(self, purpose: str, script: str) -> tuple[int, Outcome]:
        """Run a script with `sbatch --wait`. Returns that command's exit status too."""
        return self.jobs.run_waiting(JobSpec(purpose, script))

    def run_in_each(self, partitions: Sequence[str]) -> dict[str, Outcome]:
        """A job for each partition, which prints the partition that it finds itself in."""
        specs = [
            JobSpec(partition, 'echo "$SLURM_JOB_PARTITION"', queue=partition, wrapped=False)
            for partition in partitions
        ]
        return dict(zip(partitions, self.jobs.finish(self.jobs.submit_all(specs)), strict=True))

    def heartbeat(self) -> Heartbeat:
        """A running job that writes timestamps."""
        return Heartbeat(self.jobs)

    def reach_each_node(self) -> Reach:
        return reach_each_node(self.jobs)

    def run_two_tasks_together(self) -> list[Outcome]:
        """Two tasks of an array that overlap on one node, or `Failed` with why they do not."""
        return overlap.run_together(self.jobs)

    def gpus_of_two_tasks(self, node: str) -> list[resources.Gpus]:
        """What each of two overlapping array tasks with one GPU sees."""
        outcomes = overlap.run_together(self.jobs, node=node, gpus=1, script=resources.gpu_script())
        return [resources.gpus_seen(outcome) for outcome in outcomes]

    def gpus_seen(self, node: str, count: int) -> tuple[int, resources.Gpus]:
        """How many GPUs Slurm grants a job that asks for `count` on `node`, and what that job sees."""
        queue = next(known.queue for known in self.system.gpu_nodes() if known.name == node)
        spec = JobSpec("gpus", resources.gpu_script(), node=node, gpus=count, queue=queue)
        outcome = self.jobs.run(spec)
        if not outcome.ok:
            raise Failed(str(outcome))
        return resources.gpus_granted(outcome, count), resources.gpus_seen(outcome)

    def cpus_seen(self) -> resources.Cpus:
        """What a job with the profile's `cpus_per_task` may run on."""
        cpus = resources.cpus_seen(self.jobs, self.section.cpus_per_task)
        if cpus.bare_step < cpus.step:
            evidence.caveat(
                f"`srun` without --cpus-per-task gets {cpus.bare_step} of its job's {cpus.granted} CPUs, "
                "as Slurm 22.05 introduced; job scripts must repeat the option"
            )
        return cpus

    def scatter(self, function: Callable[[T], R], inputs: Sequence[T], *, tasks: int = 4) -> list[R]:
        """`function` of each input, computed by a job array in the site's Python."""
        return scatter.scatter(self.jobs, function, inputs, tasks=tasks)
