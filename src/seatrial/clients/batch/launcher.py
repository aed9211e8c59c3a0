"""Runs a `Workload` on Slurm or LSF, as one job."""

from collections.abc import Sequence
from dataclasses import replace

from seatrial.clients.batch import launches, model
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.model import JobSpec
from seatrial.errors import NotAllowed, Trouble, Unreachable
from seatrial.launcher import Launch, Launcher, Node, Output, Request


class BatchLauncher(Launcher):
    """The launcher of both schedulers. Given a check's `jobs`, it shares their work folder."""

    per_call = 200  # of our jobs in the queue at once, which sites limit

    def __init__(self, system: Connection, jobs: Jobs | None = None) -> None:
        super().__init__(system)
        self._system = system
        self._jobs = jobs or Jobs(system)
        self._listed: dict[str, model.Node] = {}

    def nodes(self) -> list[Node]:
        return self._remember([*self._system.nodes(), *self._system.absent_nodes()])

    def gpu_nodes(self) -> list[Node]:
        return self._remember(self._system.gpu_nodes() + self._system.nodes_without_their_gpus())

    def nodes_outside_scope(self) -> list[Node]:
        return [node.for_launcher() for node in self._system.every_node() if not self._system.is_in_scope(node)]

    def start(self, request: Request) -> Launch:
        with launches.about(request.nodes):
            return launches.of(self._jobs, self._jobs.submit(self._spec(request)))

    def finish_each(self, requests: Sequence[Request]) -> list[list[Output] | Trouble]:
        """With one status command for all of them at each look. Trouble with the work folder is raised."""
        batches = (requests[at : at + self.per_call] for at in range(0, len(requests), self.per_call))
        return [result for batch in batches for result in self._finish_together(batch)]

    def _finish_together(self, requests: Sequence[Request]) -> list[list[Output] | Trouble]:
        specs: dict[int, JobSpec] = {}
        results: dict[int, list[Output] | Trouble] = {}
        for at, request in enumerate(requests):
            try:
                with launches.about(request.nodes):
                    specs[at] = self._spec(request)
            except NotAllowed as refusal:
                results[at] = refusal
        for at, ending in zip(specs, self._jobs.attempt(list(specs.values())), strict=True):
            try:
                with launches.about(requests[at].nodes):
                    if isinstance(ending, Trouble):
                        raise ending
                    results[at] = launches.of(self._jobs, ending.job).outputs(ending)
            except Unreachable:
                raise
            except Trouble as trouble:
                results[at] = trouble
        return [results[at] for at in range(len(requests))]

    def _remember(self, nodes: Sequence[model.Node]) -> list[Node]:
        self._listed |= {node.name: node for node in nodes}
        return [node.for_launcher() for node in nodes]

    def _spec(self, request: Request) -> JobSpec:
        section, scheduler = self._system.section, self._system.scheduler
        if not self._listed.keys() >= set(request.nodes):
            self._remember(self._system.known_nodes())
        usual = section.node_patience if len(request.nodes) == 1 else self._jobs.patience
        spec = replace(
            launches.spec_for(request, self._system),
            gpus=request.gpus,
            queue=scheduler.queue_for([self._listed[name] for name in request.nodes if name in self._listed]),
            time_limit=max(request.within, section.time_limit),
            patience=usual if request.patience is None else request.patience,
            within=request.within,
        )
        scheduler.require_possible(spec)
        return spec
