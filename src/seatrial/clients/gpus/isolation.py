"""Which cards can work reach that runs side by side on one node?"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from seatrial import evidence
from seatrial.allocator import Need
from seatrial.clients.gpus import scripts
from seatrial.clients.gpus.route import Node, Route
from seatrial.errors import Blocked, NotApplicable
from seatrial.run import Run
from seatrial.text import listing, plural

_DEVICE = re.compile(r"\(UUID: ((?:GPU|MIG)-[^\s)]+)\)|^opened (\S+)$", re.MULTILINE)
_NO_ACCESS = re.compile(r"No devices|there is no nvidia-smi|Failed to initialize NVML|NVIDIA-SMI|^\s*$")


@dataclass(frozen=True)
class Workload:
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


def side_by_side(run: Run, route: Route, nodes: Sequence[Node], gpus: Sequence[int]) -> list[Workload]:
    """Workloads with so many GPUs each, all running on one node at one moment."""
    node, limit = _reserve(run, route, nodes, sum(gpus)), run.profile.gpus.probe_time
    script = scripts.script("look", limit=limit, stay=int(run.timeouts.lifetime))
    outputs = route.run_together(node, gpus, script, lambda output: scripts.part(output, "cards").status is not None)
    workloads = [read_look(node, asked, output, limit) for asked, output in zip(gpus, outputs, strict=True)]
    for workload in workloads:
        evidence.note(str(workload))
    return workloads


def read_look(node: str, asked: int, output: str, limit: float) -> Workload:
    cards, mask = scripts.part(output, "cards"), scripts.part(output, "mask").text.strip()
    devices = [uuid or path for uuid, path in _DEVICE.findall(cards.text)]
    devices = [device for device in devices if device.startswith("MIG-")] or devices
    said = f"nvidia-smi {cards.ending(limit)}" if cards.status else " ".join(cards.text.split())[:200]
    if not (asked or devices or _NO_ACCESS.search(cards.text)) or (not asked and cards.timed_out):
        raise Blocked(f"cannot tell what work without a GPU sees on {node}: {said}")
    # Confined work has its cards numbered afresh, so the mask says something only where more are in sight.
    uses = devices if mask == "unset" or len(devices) <= asked else _masked(devices, mask)
    return Workload(node, asked, frozenset(devices), frozenset(uses), said)


def _masked(devices: list[str], mask: str) -> list[str]:
    entries = [entry.strip() for entry in mask.split(",") if entry.strip()]
    return [
        device
        for index, device in enumerate(devices)
        if any(entry == str(index) or device.startswith(entry) for entry in entries)
    ]


def _reserve(run: Run, route: Route, nodes: Sequence[Node], gpus: int) -> str:
    fitting = [node for node in nodes if node.gpus >= gpus and not node.shared]
    if not fitting:
        raise NotApplicable(f"no node has {plural(gpus, 'whole GPU')} to give out")
    pin = None
    if any(node.shared for node in nodes):
        free = route.free_gpus()
        pin = max((node.name for node in fitting), key=lambda name: free.get(name, -1))
    return next(iter(run.gpus.reserve(route, Need(gpus, per_node=gpus, node=pin)).nodes))
