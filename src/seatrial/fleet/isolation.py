"""Which cards can work reach that runs side by side on one node?"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from seatrial import evidence, scripts
from seatrial.allocator import Need
from seatrial.errors import Blocked, DidNotFinish, DidNotStart, NodesFailed, NotApplicable
from seatrial.fleet.route import Route
from seatrial.launcher import Node, gpus_seen
from seatrial.run import Run
from seatrial.text import first, listing, plural

_NO_ACCESS = re.compile(r"No devices|there is no nvidia-smi|Failed to initialize NVML|NVIDIA-SMI|^\s*$")


@dataclass(frozen=True)
class WorkloadView:
    """A pod or job that asked for `asked` GPUs.

    `sees` is what it can reach; `uses` is what is left of that to a program that honours CUDA_VISIBLE_DEVICES.
    """

    node: str
    asked: int
    sees: frozenset[str]
    uses: frozenset[str]
    said: str

    def __str__(self) -> str:
        what = f"{len(self.sees)}: {listing(sorted(self.sees), 2)}" if self.sees else f"none ({self.said})"
        return f"work on {self.node} that asked for {plural(self.asked, 'GPU') if self.asked else 'no GPU'} sees {what}"


def side_by_side(run: Run, route: Route, nodes: Sequence[Node], gpus: Sequence[int]) -> list[WorkloadView]:
    """Workloads with so many GPUs each, all running on one node at one moment."""
    node, limit = _reserve(run, route, nodes, sum(gpus)), run.profile.gpus.probe_time
    script = scripts.script("look", limit=limit, stay=int(run.timeouts.lifetime))
    try:
        outputs = route.run_together(node, gpus, script, _has_listed)
    except (DidNotStart, DidNotFinish) as trouble:
        raise NodesFailed(trouble.reason, hint=trouble.hint, node=node) from trouble
    workloads = [read_look(node, asked, output, limit) for asked, output in zip(gpus, outputs, strict=True)]
    for workload in workloads:
        evidence.note(str(workload))
    return workloads


def read_look(node: str, asked: int, output: str, limit: float) -> WorkloadView:
    cards, visible = scripts.part(output, "cards"), gpus_seen(output)
    said = f"nvidia-smi {cards.ending(limit)}" if cards.status else first(" ".join(cards.text.split()), 200)
    if not (asked or visible.listed or _NO_ACCESS.search(cards.text)) or (not asked and cards.timed_out):
        raise Blocked(f"cannot tell what work without a GPU sees on {node}: {said}")
    return WorkloadView(node, asked, frozenset(visible.listed), frozenset(visible.usable), said)


def _has_listed(output: str) -> bool:
    return scripts.part(output, "cards").status is not None


def _reserve(run: Run, route: Route, nodes: Sequence[Node], gpus: int) -> str:
    fitting = [node for node in nodes if node.gpus >= gpus and not node.shared]
    if not fitting:
        raise NotApplicable(f"no node has {plural(gpus, 'whole GPU')} to give out")
    among = tuple(node.name for node in fitting if not node.unusable and node.gpus - node.withheld >= gpus)
    if not among:
        states = (f"{node.name}: {node.unusable or f'{node.withheld} taken out of use'}" for node in fitting)
        raise Blocked(f"no node that takes work has {plural(gpus, 'GPU')} ({listing(states, 4, '; ')})")
    return next(iter(run.gpus.reserve(route, Need(gpus, per_node=gpus, among=among)).nodes))
