"""Runs a `Workload` on Slurm or LSF, as one job."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from seatrial import waiting
from seatrial.allocator import Need
from seatrial.clients.batch import launches, model
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.model import JobSpec, NeedsGpu
from seatrial.errors import Busy, NotAllowed, Trouble, Unreachable
from seatrial.launcher import Launch, Launcher, Node, Output, Request
from seatrial.text import listing


class BatchLauncher(Launcher):
    """The launcher of both schedulers. Given a check's `jobs`, it shares their work folder."""

    per_call = 200  # of our jobs in the queue at once, which sites limit
    overlap = 8

    def __init__(self, system: Connection, jobs: Jobs | None = None) -> None:
        super().__init__(system)
        self._system = system
        self._jobs = jobs or Jobs(system)
        self._listed: dict[str, model.Node] = {}

    def nodes(self) -> list[Node]:
        return self._remember([*self._system.nodes(), *self._system.absent_nodes()])

    def gpu_nodes(self) -> list[Node]:
        return self._remember(self._system.gpu_nodes() + self._system.nodes_without_their_gpus())

    def idle_nodes(self) -> list[Node]:
        return self._remember([node for node in self._system.nodes() if node.usable and node.idle])

    def free_gpus(self) -> Mapping[str, int]:
        """With those of `fabric.partner`, which may be outside the scope. It is only ever held whole and idle."""
        free, fabric = super().free_gpus(), self._run.profile.fabric
        if not (fabric and fabric.partner):
            return free
        partners = [node for node in self.nodes_outside_scope() if node.name == fabric.partner and not node.unusable]
        return {**free, **{node.name: node.gpus for node in partners}}

    def nodes_outside_scope(self) -> list[Node]:
        return [node.for_launcher() for node in self._system.every_node() if not self._system.is_in_scope(node)]

    def start(self, request: Request) -> Launch:
        with launches.about(request.nodes):
            return launches.of(self._jobs, self._jobs.submit(self._spec(request)))

    def finish(self, request: Request) -> list[Output]:
        """Work that needs no GPU is given one, within the budget, on a node that admits no other."""
        if not self._needs_gpu(request):
            try:
                return super().finish(request)
            except NeedsGpu:
                if not self._could_take_gpu(request):
                    raise
        return self._finish_with_a_gpu(request)

    def finish_each(self, requests: Sequence[Request]) -> list[list[Output] | Trouble]:
        """With one status command for all of them at each look. Trouble with the work folder is raised."""
        batches = (requests[at : at + self.per_call] for at in range(0, len(requests), self.per_call))
        results = [result for batch in batches for result in self._finish_together(batch)]

        def again(at: int) -> None:
            try:
                results[at] = self._finish_with_a_gpu(requests[at])
            except Unreachable:
                raise
            except Trouble as trouble:
                results[at] = trouble

        refused = [at for at, result in enumerate(results) if isinstance(result, NeedsGpu)]
        at_once = min(self._run.profile.gpus.at_once, self._run.gpus.budget)
        waiting.side_by_side(again, [at for at in refused if self._could_take_gpu(requests[at])], at_once=at_once)
        return results

    def _could_take_gpu(self, request: Request) -> bool:
        return not request.gpus and request.size == 1 and any(node.gpus for node in self._named(request))

    def _needs_gpu(self, request: Request) -> bool:
        return self._could_take_gpu(request) and self._named(request)[0].needs_gpu

    def _finish_with_a_gpu(self, request: Request) -> list[Output]:
        with launches.about(request.nodes):
            reservation = self._run.gpus.reserve(self, Need(1, node=request.nodes[0]), patience=0)
        try:
            return super().finish(replace(request, gpus=1))
        finally:
            self._run.gpus.release(reservation)

    def _finish_together(self, requests: Sequence[Request]) -> list[list[Output] | Trouble]:
        specs: dict[int, JobSpec] = {}
        results: dict[int, list[Output] | Trouble] = {}
        for at, request in enumerate(requests):
            try:
                with launches.about(request.nodes):
                    if self._needs_gpu(request):
                        raise NeedsGpu("it takes only jobs that ask for a GPU")
                    specs[at] = self._spec(request)
            except (NotAllowed, Busy) as refusal:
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

    def _named(self, request: Request) -> list[model.Node]:
        if not self._listed.keys() >= set(request.nodes):
            self._listed = {node.name: node for node in self._system.every_node()} | self._listed
        return [self._listed[name] for name in request.nodes if name in self._listed]

    def _spec(self, request: Request) -> JobSpec:
        section, scheduler = self._system.section, self._system.scheduler
        if request.exclusive and request.nodes:
            self._remember(self._system.retrying(scheduler.nodes))
        nodes = self._named(request)
        if request.exclusive and (taken := [node.name for node in nodes if not node.idle]):
            hint = "Run when the cluster is less busy."
            raise Busy(f"other people's work is on {listing(taken)}", hint=hint, node=taken[0])
        usual = section.node_patience if len(request.nodes) == 1 else self._jobs.patience
        # Whole nodes were seen idle just now, but a job can have such a reason as Priority until the next pass.
        least = section.node_patience if request.exclusive and request.nodes else 0
        spec = replace(
            launches.spec_for(request, self._system),
            gpus=request.gpus,
            time_limit=max(request.within, section.time_limit),
            patience=usual if request.patience is None else max(request.patience, least),
            within=request.within,
            exclusive=request.exclusive,
            between_nodes=request.between_nodes,
        )
        spec = scheduler.fitted(spec, nodes)
        scheduler.require_possible(spec)
        return spec
