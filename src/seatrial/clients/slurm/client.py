"""What a check can do with Slurm."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from seatrial import evidence, scenarios
from seatrial.clients.batch import Heartbeat, Job, JobSpec, Outcome, Reach, Status, reach_each_node
from seatrial.clients.batch import health as listed
from seatrial.clients.batch.model import UNLISTED
from seatrial.clients.slurm import health, overlap, resources, scatter
from seatrial.clients.slurm.parsing import Controller
from seatrial.clients.slurm.system import SlurmSystem
from seatrial.errors import Blocked, Failed

T = TypeVar("T")
R = TypeVar("R")


class Slurm:
    """The `slurm` fixture: Slurm through its login host, as one check uses it.

    Every job carries the profile's account, QOS and time limit. The check's jobs and their work folder are removed when
    it ends. For work on several nodes, or with GPUs, give a `Workload` to `slurm.system.launcher()`.

    Example:
        def test_scratch_is_mounted(slurm):
            outcome = slurm.run("scratch", "test -d /scratch")
            assert outcome.ok, str(outcome)

    Attributes:
        jobs: more verbs for this check's jobs, such as `wait_until_running`, `release`, `suspend` and `read`.
        cluster: the partitions, nodes and settings that Slurm lists.
        section: the profile's `slurm` section.
    """

    def __init__(self, system: SlurmSystem) -> None:
        self.system = system
        self.section = system.section
        self.cluster = system.cluster
        self.jobs = system.jobs()

    def controllers(self) -> list[Controller]:
        """The primary and backup controllers, by `scontrol ping`. Raises `Unreachable` if none is up."""
        return self.system.retrying(self.cluster.controllers)

    def partition_problems(self) -> list[str]:
        """In words, each partition that the profile relies on and that is absent, not up or empty."""
        return health.partition_problems(self.cluster)

    def broken_nodes(self) -> list[str]:
        """In words, each node that is down, drained or silent. Every node gets a row in the report."""
        return health.broken_nodes(self.system.nodes())

    def require_no_node_down(self) -> None:
        """Raise `NodesFailed` if a node is down, drained or silent, or `Failed` if Slurm lists none."""
        listed.require_none_down(self.system)

    def missing_nodes(self) -> list[str]:
        """Those of the profile that Slurm does not list. Each gets a row in the report."""
        return [node.name for node in listed.record(self.system.absent_nodes())]

    def submit(self, purpose: str, script: str = ":", *args: str) -> Job:
        """Submit a shell script, and return without waiting for it.

        Example:
            job = slurm.submit("later", "uname -n", "--hold")
            slurm.jobs.release(job)
            outcome = slurm.finish(job)

        Args:
            purpose: a short word, for the job's name and for messages.
            script: POSIX shell text. It starts in the check's work folder, under the profile's `wrapper`.
            args: more arguments for `sbatch`. They cannot change the job's name, time limit or output files.

        Raises:
            Blocked: the site does not let our user submit it, or its partition is not up.
            Failed: `sbatch` refused it for another reason, or did not answer.
        """
        return self.jobs.submit(JobSpec(purpose, script, args=args))

    def submit_after(self, parent: Job, purpose: str, script: str = ":") -> Job:
        """Submit a job that may run only once `parent` has succeeded."""
        return self.submit(purpose, script, f"--dependency=afterok:{parent.id}")

    def submit_gated(self, purpose: str) -> Job:
        """Submit a job that runs until `open_gate`, and then writes its id to the file `result`."""
        return self.submit(purpose, scenarios.read("slurm/gated.sh"))

    def open_gate(self) -> None:
        """Let the jobs from `submit_gated` end."""
        self.jobs.write("go")

    def finish(self, job: Job) -> Outcome:
        """Wait for a job's script to end, and return its output and exit code, whatever that is.

        Raises:
            Busy: it waited behind other people's work for `timeouts.pending`.
            DidNotStart: it was not started, though nothing stood in its way.
            DidNotFinish: it ran for longer than `timeouts.start`, or was killed.
        """
        return self.jobs.finish([job])[0]

    def run(self, purpose: str, script: str = ":", *args: str) -> Outcome:
        """`submit` a script and `finish` it. An exit code other than 0 raises nothing.

        Example:
            outcome = slurm.run("cpus", "nproc", "--cpus-per-task=4")
            assert outcome.stdout.strip() == "4", str(outcome)

        Returns:
            The job's `stdout`, `stderr`, `exit_code` and `node`. Its `ok` is true if it succeeded.

        Raises:
            Blocked: it waited too long behind other people's work, or the site does not let our user submit it.
            Failed: it was refused or not started for another reason, ran past `timeouts.start`, or left no output.
        """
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
        """Send a job to each node that is up, and say which were reached. Every node gets a row in the report."""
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
        """`function` of each input, in order, computed by a job array in the site's Python.

        Example:
            assert slurm.scatter(square, range(100), tasks=4) == [n * n for n in range(100)]

        Args:
            function: made with `def`. It travels as source, so it imports what it needs in its body. It returns plain
                data: numbers, text, bytes and their containers.
            inputs: anything that can be pickled here and loaded there.
            tasks: how many array tasks share the inputs.

        Raises:
            Blocked: the tasks waited too long behind other people's work.
            Failed: the function raised, the site's Python is absent or incompatible, or a task did not run.
        """
        return scatter.scatter(self.jobs, function, inputs, tasks=tasks)
