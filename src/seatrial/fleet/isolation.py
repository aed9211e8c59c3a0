"""Which cards can work reach that runs side by side on one node?"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from seatrial import evidence, scripts
from seatrial.allocator import Need
from seatrial.errors import Blocked, DidNotFinish, DidNotStart, NodesFailed, NotApplicable
from seatrial.fleet.census import GRACE
from seatrial.fleet.grants import read_grant
from seatrial.fleet.route import Route
from seatrial.launcher import Node, gpus_seen
from seatrial.run import Run
from seatrial.text import first, listing, plural

_NO_ACCESS = re.compile(r"No devices|there is no nvidia-smi|Failed to initialize NVML|NVIDIA-SMI|^\s*$")


@dataclass(frozen=True)
class WorkloadView:
    """A pod or job that asked for `asked` GPUs.

    `sees` is what it can reach; `uses` is what is left of that to a program that honours CUDA_VISIBLE_DEVICES.

    Attributes:
        extra: the GPUs that the site granted it beyond those that it asked for.
        sees_on_demand: what a pod sees only when it sets NVIDIA_VISIBLE_DEVICES=all.
    """

    node: str
    asked: int
    sees: frozenset[str]
    uses: frozenset[str]
    said: str
    extra: int = 0
    sees_on_demand: frozenset[str] = frozenset()

    @property
    def granted(self) -> int:
        return self.asked + self.extra

    def __str__(self) -> str:
        what = f"{len(self.sees)}: {listing(sorted(self.sees), 2)}" if self.sees else f"none ({self.said})"
        asked = plural(self.asked, "GPU") if self.asked else "no GPU"
        granted = f", and was granted {self.granted}," if self.extra else ""
        return f"work on {self.node} that asked for {asked}{granted} sees {what}"


def side_by_side(run: Run, route: Route, nodes: Sequence[Node], gpus: Sequence[int]) -> list[WorkloadView]:
    """Workloads with so many GPUs each, all running on one node at one moment."""
    if len(gpus) > 1 and not getattr(run.profile.section(route.name), "shared_nodes", True):
        raise NotApplicable(f"each job gets whole nodes ({route.name}.shared_nodes), so no other job shares its node")
    node, limit = _reserve(run, route, nodes, sum(gpus)), run.profile.gpus.probe_time

    def has_listed(output: str) -> bool:
        if len(gpus) > 1 and read_grant(output, 0).gpus >= max(node.gpus, max(gpus) + 1):
            raise NotApplicable(f"a job on {node.name} is granted all the node's GPUs, so no other job shares its node")
        return scripts.part(output, "cards").status is not None

    try:
        script = scripts.script("look", limit=limit, stay=int(run.timeouts.lifetime))
        outputs = route.run_together(node.name, gpus, script, has_listed)
        workloads = [read_look(node.name, asked, output, limit) for asked, output in zip(gpus, outputs, strict=True)]
        if route.name == "kubernetes":
            _require_whole_cards(node, workloads, outputs)
            workloads = [_without_the_variable(route, workload, limit) for workload in workloads]
    except (DidNotStart, DidNotFinish) as trouble:
        raise NodesFailed(trouble.reason, hint=trouble.hint, node=node.name) from trouble
    for workload in workloads:
        evidence.note(str(workload))
    return workloads


def _require_whole_cards(node: Node, workloads: Sequence[WorkloadView], outputs: Sequence[str]) -> None:
    """Without feature discovery, a time-sliced node shows itself only by giving one card to several pods."""
    holders = [(each, read_grant(output, 0)) for each, output in zip(workloads, outputs, strict=True) if each.asked]
    given = {(workload.sees, grant.named) for workload, grant in holders}
    if not node.kind and len(holders) > 1 and len(given) == 1 and len(holders[0][0].sees) == 1:
        raise NotApplicable(
            f"{node.name} gives one card to several pods, and has no labels from GPU Feature Discovery; "
            "it is assumed to be time-sliced"
        )


def _without_the_variable(route: Route, workload: WorkloadView, limit: float) -> WorkloadView:
    """A pod without GPUs has set NVIDIA_VISIBLE_DEVICES=all. If it saw cards, another pod shows whether that is why."""
    if workload.asked or not workload.sees:
        return workload
    output = route.run(workload.node, 0, scripts.script("look", limit=limit, stay=0), limit + GRACE)
    plain = read_look(workload.node, 0, output, limit)
    return replace(plain, sees_on_demand=workload.sees - plain.sees)


def read_look(node: str, asked: int, output: str, limit: float) -> WorkloadView:
    cards, visible = scripts.part(output, "cards"), gpus_seen(output)
    said = f"nvidia-smi {cards.ending(limit)}" if cards.status else first(" ".join(cards.text.split()), 200)
    if not (asked or visible.listed or _NO_ACCESS.search(cards.text)) or (not asked and cards.timed_out):
        raise Blocked(f"cannot tell what work without a GPU sees on {node}: {said}")
    extra = read_grant(output, asked).gpus - asked
    return WorkloadView(node, asked, frozenset(visible.listed), frozenset(visible.usable), said, extra)


def _reserve(run: Run, route: Route, nodes: Sequence[Node], gpus: int) -> Node:
    fitting = [node for node in nodes if node.gpus >= gpus and not node.shared]
    if not fitting:
        raise NotApplicable(f"no node has {plural(gpus, 'whole GPU')} to give out")
    among = tuple(node.name for node in fitting if not node.unusable and node.gpus - node.withheld >= gpus)
    if not among:
        states = (f"{node.name}: {node.unusable or f'{node.withheld} taken out of use'}" for node in fitting)
        hint = "Set wake_nodes: true to start one." if any(node.cause == "asleep" for node in fitting) else ""
        raise Blocked(f"no node that takes work has {plural(gpus, 'GPU')} ({listing(states, 4, '; ')})", hint=hint)
    reserved = run.gpus.reserve(route, Need(gpus, per_node=gpus, among=among)).nodes
    return next(node for node in fitting if node.name in reserved)
