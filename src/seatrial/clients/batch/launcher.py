"""Runs a `Workload` on Slurm or LSF, as one job."""

from collections.abc import Sequence

from seatrial.clients.batch import model
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.model import Job, JobSpec, Outcome
from seatrial.errors import DidNotFinish, NotApplicable, Trouble
from seatrial.launcher import Launch, Launcher, Node, Output, Request

# LSF shows a job's own output only at its end, so the script writes to a file.
_ONE_RANK = """export SEATRIAL_RANK=0 SEATRIAL_SIZE=1 SEATRIAL_FIRST=127.0.0.1
(
{script}
) >"$SEATRIAL_STEM.rank0" 2>&1
code=$?
cat "$SEATRIAL_STEM.rank0"
exit "$code"
"""


class BatchLauncher(Launcher):
    """The launcher of both schedulers. Given a check's `jobs`, it shares their work folder."""

    per_call = 200  # of our jobs in the queue at once, which sites limit

    def __init__(self, system: Connection, jobs: Jobs | None = None) -> None:
        super().__init__(system)
        self._system = system
        self._jobs = jobs or Jobs(system)
        self._listed: dict[str, model.Node] = {}

    def nodes(self) -> list[Node]:
        return self._remember(self._system.nodes())

    def gpu_nodes(self) -> list[Node]:
        return self._remember(self._system.gpu_nodes())

    def start(self, request: Request) -> Launch:
        try:
            return BatchLaunch(self._jobs, self._jobs.submit(self._spec(request)))
        except Trouble as refusal:
            refusal.node = _only(request.nodes)
            raise

    def finish_each(self, requests: Sequence[Request]) -> list[list[Output] | Trouble]:
        """With one status command for all of them at each look. Trouble with the work folder is raised."""
        results: list[list[Output] | Trouble] = []
        for at in range(0, len(requests), self.per_call):
            batch = requests[at : at + self.per_call]
            for request, result in zip(batch, self._jobs.attempt([self._spec(each) for each in batch]), strict=True):
                results.append(_outputs(result, _only(request.nodes)))
        return results

    def _remember(self, nodes: Sequence[model.Node]) -> list[Node]:
        self._listed |= {node.name: node for node in nodes}
        return [
            Node(node.name, node.gpus, unusable="" if node.usable else node.why, broken=node.condition == "down")
            for node in nodes
        ]

    def _spec(self, request: Request) -> JobSpec:
        if request.size > 1:
            raise NotApplicable(f"{self.name} cannot run a Workload on several nodes")
        section, node = self._system.section, _only(request.nodes)
        if node and node not in self._listed:
            self._remember(self._system.known_nodes())
        usual = section.node_patience if node else self._jobs.patience
        return JobSpec(
            request.purpose,
            _ONE_RANK.format(script=request.script),
            node=node or None,
            gpus=request.gpus,
            queue=self._listed[node].queue if node in self._listed else None,
            wrapped=request.wrapped,
            time_limit=max(request.within, section.time_limit),
            patience=usual if request.patience is None else request.patience,
            within=request.within,
        )


class BatchLaunch(Launch):
    """A request that has become `job`."""

    def __init__(self, jobs: Jobs, job: Job) -> None:
        self._jobs = jobs
        self.job = job

    def wait_until_running(self) -> None:
        job = self.job
        try:
            if job.started is None:
                self._jobs.wait_until_running(job)
            elif (status := self._jobs.status(job)).phase != "running":
                raise DidNotFinish(f"{job} is {status}, when it should have kept running")
        except Trouble as trouble:
            trouble.node = trouble.node or job.spec.node or ""
            raise

    def read(self) -> list[Output]:
        return [Output(self.job.status.node, self._jobs.read(f"{self.job.stem}.rank0"))]

    def wait(self) -> list[Output]:
        outputs = _outputs(self._jobs.settle([self.job])[0], self.job.spec.node or self.job.status.node)
        if isinstance(outputs, Trouble):
            raise outputs
        return outputs

    def remove(self) -> None:
        self._jobs.discard([self.job])


def _outputs(result: Outcome | Trouble, node: str) -> list[Output] | Trouble:
    if isinstance(result, Trouble):
        result.node = result.node or node
        return result
    if not result.ok:
        return DidNotFinish(str(result), node=node or result.node)
    return [Output(result.node, result.stdout)]


def _only(nodes: Sequence[str]) -> str:
    return nodes[0] if len(nodes) == 1 else ""
