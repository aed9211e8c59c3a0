"""Runs a `Workload` on one system. What is the same everywhere is here; a system supplies `nodes` and `start`."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from seatrial import evidence, scripts, waiting
from seatrial.allocator import Need, Pool
from seatrial.errors import Blocked, DidNotFinish, NotAllowed, NotApplicable, Trouble, Unreachable
from seatrial.records import Cause, Fault, NodeResult
from seatrial.run import Run
from seatrial.text import listing, plural
from seatrial.visibility import VisibleGpus
from seatrial.workload import RankResult, Workload, last_words


@dataclass(frozen=True)
class Node:
    """A node as its scheduler knows it.

    Attributes:
        gpus: the cards that it is said to have.
        withheld: how many of those the scheduler has taken out of use.
        unusable: why no work can go there, such as "cordoned".
        kind: the scheduler's word for its cards, if it has one.
        shared: the scheduler hands out slices of cards here, not whole ones.
        broken: it is unusable because it is down, and not because someone closed it.
        cause: the kind of reason why it is unusable. By default `unavailable` if it is `broken`, or else `closed`.
        group: its instance type and pool, where the scheduler knows them. Only nodes of one group are peers.
        comes_and_goes: an autoscaler or the cloud adds, replaces or powers down such nodes, so no profile names them.
    """

    name: str
    gpus: int
    withheld: int = 0
    unusable: str = ""
    kind: str = ""
    shared: bool = False
    broken: bool = False
    cause: Cause = field(default="", compare=False)
    group: str = ""
    comes_and_goes: bool = False

    def as_listed(self) -> NodeResult:
        """Its row for a check that ran no work on it. To be listed as healthy proves nothing."""
        if not self.unusable:
            return NodeResult(self.name, "unproven", "it is listed, and ran no work of ours", cause="not_selected")
        cause = self.cause or ("unavailable" if self.broken else "closed")
        if cause in ("unavailable", "faulty"):
            fault = Fault(self.name, cause, self.unusable)
            return NodeResult(self.name, "failed", self.unusable, faults=[fault], cause=cause)
        return NodeResult(self.name, "unproven", self.unusable, cause=cause)


@dataclass(frozen=True)
class Request:
    """What a launcher is asked to start: `script` under `sh`, once on each of `size` distinct nodes, all or none.

    The launcher exports `SEATRIAL_RANK`, `SEATRIAL_SIZE` and `SEATRIAL_FIRST` to each rank. The script prints only to
    standard output, and exits with 0 however the workload's own script ends.

    Attributes:
        nodes: their names in the order of their ranks; none if any will do. Work with GPUs always names them.
        gpus: for each node. They are reserved already.
        within: seconds for the script, once it has started.
        patience: seconds to wait behind other people's work, or None for the launcher's usual time.
        exclusive: hold the nodes whole. If other people's work is on one, raise `Busy`; never queue or preempt.
        between_nodes: add what the site needs for work on its fabric, such as RDMA devices and shared memory.
        container_env: variables for the container's own spec, which its runtime reads before the script starts.
    """

    script: str
    size: int
    nodes: tuple[str, ...]
    gpus: int
    within: float
    patience: float | None = None
    purpose: str = "work"
    image: str | None = None
    wrapped: bool = True
    exclusive: bool = False
    between_nodes: bool = False
    container_env: Mapping[str, str] = field(default_factory=dict, hash=False)


class Output(NamedTuple):
    """What one rank has printed, and the node on which the scheduler says that it ran."""

    node: str
    text: str


class Launch(ABC):
    """A request that was submitted. Its waits raise `Busy`, `NotAllowed`, `DidNotStart` or `DidNotFinish`."""

    @abstractmethod
    def wait_until_running(self) -> None:
        """Return when every rank is running now. Raise if one has ended."""

    @abstractmethod
    def read(self) -> list[Output]:
        """What each rank has printed so far, in the order of the ranks. A workload's own output may come late."""

    @abstractmethod
    def wait(self) -> list[Output]:
        """See every rank start and end, and return what each printed, in the order of the ranks."""

    @abstractmethod
    def remove(self) -> None:
        """End whatever still runs or waits, so that its GPUs are free when this returns."""

    @contextmanager
    def removed_on_trouble(self) -> Iterator[None]:
        """Call `remove` if the block raises `Trouble`, unless the system cannot be reached."""
        try:
            yield
        except Unreachable:
            raise
        except Trouble:
            with suppress(Trouble):  # the first reason stands, and the check's clean-up tries again
                self.remove()
            raise


class _System(Pool, Protocol):
    name: str
    run: Run


class Launcher(ABC):
    """Runs workloads for one check, under the ledger and the GPU budget, and evicts no one. Threads may share it.

    Example:
        def test_two_nodes_answer(launcher):
            for rank in launcher.run(Workload("uname -n", nodes=2)):
                assert rank.ok, str(rank)
    """

    per_call = 1
    """How many of a sweep's requests `finish_each` is given at once."""

    overlap = 1
    """Into how many calls a sweep splits those, so that some run while others are submitted or wait for a slow node."""

    def __init__(self, system: _System) -> None:
        self.name, self.gpu_pool = system.name, system.gpu_pool
        self.counts_own_work = getattr(system, "counts_own_work", False)
        self._pool, self._run = system, system.run
        self._mark = f"seatrial-{secrets.token_hex(8)}"

    @abstractmethod
    def nodes(self) -> list[Node]:
        """Every node that the profile does not leave out, usable or not, as it is now."""

    @abstractmethod
    def start(self, request: Request) -> Launch:
        """Record what will be created in the ledger, and submit it. Ranks that wait for each other hold nothing."""

    def gpu_nodes(self) -> list[Node]:
        """The nodes that have GPUs, or should have."""
        return [node for node in self.nodes() if node.gpus]

    def idle_nodes(self) -> list[Node]:
        """The usable nodes on which nobody outside this run has work. By default, those whose GPUs are all free."""
        free = self.free_gpus()
        return [node for node in self.nodes() if not node.unusable and free.get(node.name, 0) >= node.gpus]

    def most_gpus(self) -> int | None:
        """The most GPUs that the site lets one job have on a node, if it has such a limit."""
        return None

    def nodes_outside_scope(self) -> list[Node]:
        """The nodes that the scheduler has and the profile leaves out, so that a declared one is not called absent."""
        return []

    def in_scope(self, nodes: Iterable[Node]) -> list[Node]:
        """`nodes` without those that `--nodes` does not name, or that `ignore_nodes` does."""
        return [node for node in nodes if not self._run.profile.leaves_out(self.gpu_pool, node.name)]

    def free_gpus(self) -> Mapping[str, int]:
        """For each usable GPU node, the cards that nobody outside this run holds."""
        return self._pool.free_gpus()

    def run(self, workload: Workload) -> list[RankResult]:
        """Reserve the workload's GPUs, run it to its end, remove it, and return a result for each rank, in order.

        Raises:
            Busy: other people's work left no room in time, or displaced ours.
            NotAllowed: the site refused the request, or a named node is unknown or closed.
            Blocked: it needs more than `gpu_budget`, or more nodes than take work now.
            NotApplicable: the system does not have that many nodes with that many GPUs.
            DidNotStart: it was not started, though nothing stood in its way.
            DidNotFinish: it ran for longer than `within`, was killed, or did not have one rank on each node.
        """
        if not isinstance(workload, Workload):
            raise TypeError(f'run takes a Workload, such as Workload("uname -n"), not a {type(workload).__name__}')
        usable = self._require_nodes(workload)
        where = listing(workload.names) or plural(workload.size, "node")
        with evidence.step(f"Run {workload.purpose} on {where}"), self._reserved(workload, usable) as placed:
            outputs = self.finish(self.request(placed))
            ran_on = [output.node for output in outputs]
            if not len(set(ran_on)) == len(ran_on) == workload.size:
                raise DidNotFinish(
                    f"the workload needs one rank on each of {plural(workload.size, 'node')}, and {self.name} "
                    f"returned {plural(len(ran_on), 'rank')}" + (f", from {listing(ran_on)}" if ran_on else "")
                )
            return self.results(outputs)

    def need(self, workload: Workload, among: tuple[str, ...]) -> Need:
        """The GPUs to reserve for `workload`, on any nodes or `among` these."""
        return Need(workload.size * workload.gpus, per_node=workload.gpus, spread=True, among=among)

    def request(self, workload: Workload) -> Request:
        """`workload` as `start` takes it. Whoever calls this has reserved its GPUs, and named its nodes."""
        lists = workload.gpus > 0 if workload.list_gpus is None else workload.list_gpus
        script = scripts.script(
            "rank",
            limit=self._run.profile.gpus.probe_time,
            lists="yes" * lists,
            mark=self._mark,
            exports=scripts.exports(workload.env),
            script=workload.script,
        )
        within = workload.within or self._run.timeouts.start
        rest = (workload.patience, workload.purpose, workload.image, workload.wrapped)
        holds = (workload.exclusive, workload.between_nodes)
        return Request(script, workload.size, workload.names, workload.gpus, within, *rest, *holds)

    def finish(self, request: Request) -> list[Output]:
        """Start `request` and see it end. Whether this returns or raises, its GPUs are free again."""
        launch = self.start(request)
        with launch.removed_on_trouble():
            outputs = launch.wait()
        launch.remove()
        return outputs

    def finish_each(self, requests: Sequence[Request]) -> list[list[Output] | Trouble]:
        """`finish` for a sweep's requests, with each one's trouble in its place. A system may do it in fewer calls."""

        def attempt(request: Request) -> list[Output] | Trouble:
            try:
                return self.finish(request)
            except Unreachable:
                raise
            except Trouble as trouble:
                return trouble

        return waiting.side_by_side(attempt, requests, at_once=self._run.profile.gpus.at_once)

    def results(self, outputs: Sequence[Output]) -> list[RankResult]:
        """Take apart what the ranks of one of this launcher's requests printed."""
        return [self._result(rank, output) for rank, output in enumerate(outputs)]

    def close(self) -> None:
        """End threads and connections that the check used. Its objects are removed through the ledger."""

    def _result(self, rank: int, output: Output) -> RankResult:
        before, _, rest = output.text.partition(f"\n@{self._mark} stdout\n")
        stdout, _, rest = rest.partition(f"\n@{self._mark} stderr\n")
        stdout = stdout.partition(f"\n@{self._mark} end\n")[0]
        if not (end := re.search(rf"\n@{self._mark} exit (\d+)$", rest, re.MULTILINE)):
            raise DidNotFinish(
                f"the output on {output.node} stops before the script's end: {last_words(stdout or before) or 'none'}",
                hint="The script was killed, as for lack of memory, or by a `kill 0` of its own.",
                node=output.node,
            )
        return RankResult(output.node, stdout, rest[: end.start()], int(end[1]), rank, gpus_seen(before).usable)

    def _require_nodes(self, workload: Workload) -> tuple[str, ...]:
        """The nodes that the workload must keep to; none if the scheduler may choose any."""
        listed, fabric = self.nodes(), self._run.profile.fabric
        nodes = {node.name: node for node in self.in_scope(listed)}
        if workload.between_nodes and fabric and fabric.partner in workload.names:
            nodes |= {node.name: node for node in (*self.nodes_outside_scope(), *listed) if node.name == fabric.partner}
        for name in workload.names:
            if name not in nodes:
                raise NotAllowed(f"{self.name} lists no node {name}, or the profile leaves it out", node=name)
            if nodes[name].unusable:
                raise NotAllowed(f"{name} takes no work: {nodes[name].unusable}", node=name)
            if nodes[name].gpus < workload.gpus and not nodes[name].shared:
                raise NotAllowed(f"{name} has {plural(nodes[name].gpus, 'GPU')}, not {workload.gpus}", node=name)
        fitting = [node for node in nodes.values() if node.gpus >= workload.gpus or node.shared]
        needs = plural(workload.size, "node") + (f" with {plural(workload.gpus, 'GPU')}" if workload.gpus else "")
        if len(fitting) < workload.size:
            raise NotApplicable(f"needs {needs}, and {self.name} has {len(fitting)}")
        closed = [f"{node.name}: {node.unusable}" for node in fitting if node.unusable]
        if len(fitting) - len(closed) < workload.size:
            raise Blocked(f"needs {needs}, and too many take no work: {listing(closed, 4, '; ')}")
        confined = self._run.profile.only_nodes
        return workload.names or tuple(node.name for node in fitting if confined and not node.unusable)

    @contextmanager
    def _reserved(self, workload: Workload, among: tuple[str, ...]) -> Iterator[Workload]:
        """`workload` with the nodes on which its GPUs are held."""
        if not workload.gpus:
            yield replace(workload, nodes=among[: workload.size] or workload.size)
            return
        reservation = self._run.gpus.reserve(self, self.need(workload, among), patience=workload.patience)
        try:
            yield replace(workload, nodes=workload.names or sorted(reservation.nodes))
        except Unreachable:
            raise  # the work may still be there, so its GPUs stay held until the check's clean-up
        except Trouble:
            self._run.gpus.release(reservation)
            raise
        self._run.gpus.release(reservation)


def gpus_seen(output: str) -> VisibleGpus:
    """What a rank that lists its GPUs has printed of them."""
    cards, mask = scripts.part(output, "cards"), scripts.part(output, "mask")
    variable = mask.text.strip() if mask.status is not None else "unset"
    return VisibleGpus.read(cards.text if cards.status is not None else "", None if variable == "unset" else variable)
