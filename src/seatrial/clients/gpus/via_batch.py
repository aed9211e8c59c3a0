"""The route through LSF or Slurm: jobs sent to their node by name."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from seatrial.clients.batch import BatchSystem, Job, JobSpec
from seatrial.clients.gpus.route import Node
from seatrial.errors import Blocked, Failed, NotApplicable, Trouble, Unreachable


class BatchRoute:
    def __init__(self, system: BatchSystem) -> None:
        self.name, self.gpu_pool = system.name, system.gpu_pool
        self._system = system
        self._jobs = system.jobs()

    def free_gpus(self) -> Mapping[str, int]:
        return self._system.free_gpus()

    def nodes(self) -> list[Node]:
        return [
            Node(node.name, node.gpus, unusable="" if node.usable else node.why) for node in self._system.gpu_nodes()
        ]

    def run(self, node: str, gpus: int, script: str, within: float) -> str:
        section = self._system.section
        job = self._jobs.submit(self._spec("probe", node, gpus, script, max(within, section.time_limit)))
        [outcome] = self._jobs.settle([job], patience=section.node_patience, limit=within)
        if not job.status.ended:
            self._jobs.discard([job])
        if isinstance(outcome, Trouble):
            raise outcome
        return outcome.stdout + outcome.stderr

    def run_together(self, node: str, gpus: Sequence[int], script: str, ready: Callable[[str], bool]) -> list[str]:
        script = f'exec >"$SEATRIAL_STEM.look" 2>&1\n{script}'  # LSF shows a job's own output only at its end
        jobs = [self._submit_look(node, count, script) for count in gpus]
        outputs = [self._output_when(job, ready) for job in jobs]
        for job, status in zip(jobs, self._system.patiently(lambda: self._jobs.look(jobs)), strict=True):
            if status.phase != "running":
                raise Failed(f"{job} is {status}, when it should have kept running")
        return outputs

    def _submit_look(self, node: str, gpus: int, script: str) -> Job:
        try:
            return self._jobs.submit(self._spec("look", node, gpus, script))
        except (Failed, Blocked) as refusal:
            if gpus or isinstance(refusal, Unreachable):
                raise
            raise NotApplicable(f"work without a GPU is not let onto {node}: {refusal.reason}") from None

    def _output_when(self, job: Job, ready: Callable[[str], bool]) -> str:
        self._jobs.wait_until_running(job)
        run = self._system.run
        return self._jobs.watch(
            f"{job} to list its GPUs",
            lambda: self._jobs.read(f"{job.stem}.look"),
            ready,
            within=run.profile.gpus.probe_time + run.timeouts.react,
            seen=lambda output: "listed" if ready(output) else "no list yet",
        )

    def _spec(self, purpose: str, node: str, gpus: int, script: str, time_limit: float | None = None) -> JobSpec:
        queue = self._queues.get(node)
        return JobSpec(purpose, script, node=node, gpus=gpus, queue=queue, wrapped=False, time_limit=time_limit)

    @cached_property
    def _queues(self) -> dict[str, str | None]:
        return {node.name: node.queue for node in self._system.gpu_nodes()}
