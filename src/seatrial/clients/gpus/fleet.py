"""The GPU nodes of one scheduler, and the questions that the checks ask about them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property

from seatrial import evidence
from seatrial.clients.gpus import commands, inventory, isolation
from seatrial.clients.gpus.census import Census, Visit
from seatrial.clients.gpus.findings import Findings, Row, tally
from seatrial.clients.gpus.route import Node, Reader, Route
from seatrial.errors import Blocked, NotApplicable
from seatrial.profile.gpus import SCHEDULERS, NodeGroup
from seatrial.records import GpuResult
from seatrial.run import Run
from seatrial.systems import TITLES
from seatrial.text import listing, plural

_STAND_INS = "The GPU fleet checks ran against stand-ins for nvidia-smi and CUDA: no hardware is proven"
_CONFINEMENT = {
    "kubernetes": "Have the container runtime ignore NVIDIA_VISIBLE_DEVICES in unprivileged containers.",
    "lsf": "Add gpu to LSB_RESOURCE_ENFORCE, or set `gpus.confined: false` if the site does without.",
    "slurm": "Set ConstrainDevices=yes in cgroup.conf, or `gpus.confined: false` if the site does without.",
}


class Fleet:
    """Each question records a row for every node, and raises `Blocked` if too few GPUs could be covered."""

    def __init__(self, run: Run, route: Route, reader: Reader | None = None) -> None:
        self._run, self._route = run, route
        self._census = Census(run, route, reader)
        self._settings = run.profile.gpus
        self._system = route.name
        self._title = TITLES[route.name]
        self.how_to_confine = _CONFINEMENT[route.name]

    def inventory(self) -> Findings:
        """Count, model, memory and driver of each node, against the profile and against its peers."""
        if self._declared and not self._simulated and not self._listed:
            rows = []
        else:
            rows = inventory.judge_nodes(self._system, self._visits(), self._settings)
        rows += inventory.absent_nodes(self._system, self._listed, self._declared)
        remedy = "Look for Xid errors in the node's kernel log; if it is meant to differ, say so in gpus.inventory."
        return self._conclude("the GPU inventory", rows, remedy)

    def health(self) -> Findings:
        """What each card reports of its own state."""
        visits = self._visits()
        healths = [gpu.health for visit in visits for gpu in visit.gpus]
        for aspect, count in Counter(aspect for health in healths for aspect in health.unreported).items():
            evidence.caveat(
                f"Not proven on {self._title}: {aspect}, which {count:,} of {len(healths):,} GPUs do not report"
            )
        rows = [_health_row(visit) for visit in visits]
        remedy = "Drain the node and have the card looked at."
        if any("PCIe" in fault for row in rows for fault in row.faults):
            remedy += " If its slot is wired with fewer lanes, set pcie_width in gpus.inventory."
        return self._conclude("GPU health", rows, remedy)

    def compute(self) -> Findings:
        """A kernel on each card, with its results checked."""
        try:
            visits = self._visits()
            self._require_python(visits)
            remedy = "Look at the driver's libraries, the nvidia-uvm module and, with NVSwitch, the fabric manager."
            return self._conclude("GPU compute", [_compute_row(visit) for visit in visits], remedy)
        except (Blocked, NotApplicable) as trouble:
            if self._simulated or self._run.has_done(f"gpu-census-{self._system}"):
                evidence.caveat(f"GPU compute is not proven on {self._title}: {trouble.reason}")
            raise

    def commands(self) -> Findings:
        """Each of the site's own commands on each node that it is meant for."""
        wanted = [command for command in self._settings.commands if command.system in (None, self._system)]
        if not wanted:
            raise NotApplicable(f"gpus.commands has no command for {self._system}")
        faults: list[str] = []
        shortfalls: list[Blocked] = []
        for command in wanted:
            nodes = [n for n in self._nodes() if command.covers(self._system, n.name) and n.gpus >= (command.gpus or 1)]
            if not nodes:
                shortfalls.append(Blocked(f"no {self._system} node fits the nodes and gpus of {command.name}"))
                continue
            try:
                rows = commands.run_everywhere(self._run, self._route, nodes, command)
                faults += self._conclude(command.name, rows, "").faults
            except Blocked as shortfall:
                shortfalls.append(shortfall)
        if shortfalls and not faults:
            raise shortfalls[0]
        return Findings(faults, "The report has the command's output.")

    def side_by_side(self, *, gpus: Sequence[int]) -> list[isolation.Workload]:
        """Workloads with so many GPUs each, all running on one node at one moment."""
        return isolation.side_by_side(self._run, self._route, self._nodes(), gpus)

    def reach_of(self, workload: isolation.Workload) -> frozenset[str]:
        """The cards that count as open to a workload, by what the profile says confines it."""
        if self._settings.confined:
            return workload.sees
        if workload.sees != workload.uses:
            evidence.caveat(f"On {self._title} only CUDA_VISIBLE_DEVICES keeps work from other people's GPUs")
        return workload.uses

    def _conclude(self, subject: str, rows: list[Row], remedy: str) -> Findings:
        tally(f"{subject} on {self._title}", rows, self._settings.min_coverage)
        return Findings([fault for row in rows for fault in row.faults], remedy)

    def _visits(self) -> list[Visit]:
        visits = self._census.visits(self._nodes())
        if any("stand-in" in gpu.model for visit in visits for gpu in visit.gpus):
            evidence.caveat(_STAND_INS)
        return visits

    def _nodes(self) -> list[Node]:
        if self._simulated:
            raise NotApplicable(f"the GPUs are simulated ({self._system}.simulated_gpus)")
        if not self._listed:
            if self._declared or self._system == "kubernetes":
                raise Blocked(f"{self._title} lists no node with GPUs")
            raise NotApplicable(f"{self._title} has no GPUs, and gpus.inventory declares none")
        if self._settings.stand_in:
            evidence.caveat(_STAND_INS)
        return self._listed

    @cached_property
    def _listed(self) -> list[Node]:
        stored = self._run.once(f"gpu-nodes-{self._system}", lambda: list(map(asdict, self._route.nodes())))
        return sorted((Node(**node) for node in stored), key=lambda node: _naturally(node.name))

    @property
    def _simulated(self) -> bool:
        return self._settings.skips(self._run.profile.section(self._system))

    @property
    def _declared(self) -> list[NodeGroup]:
        """The groups whose nodes must be on this scheduler rather than on another."""
        alone = not (set(self._run.profile.systems) & set(SCHEDULERS)) - {self._system}
        return [g for g in self._settings.inventory if g.system == self._system or (g.system is None and alone)]

    def _require_python(self, visits: Sequence[Visit]) -> None:
        tried = [visit.computation for visit in visits if visit.computation]
        if tried and not any(computation.has_python for computation in tried):
            reason = f"the CUDA probe cannot run on the nodes: {tried[0].obstacle}"
            if self._settings.python:
                raise Blocked(reason, hint="Correct gpus.python.")
            raise NotApplicable(f"{reason}; set gpus.{'image' if self._system == 'kubernetes' else 'python'}")


def _health_row(visit: Visit) -> Row:
    gpus = [GpuResult(gpu.id, gpu.health.standing, gpu.model, str(gpu.health)) for gpu in visit.gpus]
    judged = sum(gpu.standing != "unproven" for gpu in gpus)
    gap = "reporting nothing" if judged < len(gpus) else visit.gap_in_sight
    return Row(visit.node, judged, gap, visit.why, visit.reading_faults + _card_faults(visit, gpus), gpus=gpus)


def _compute_row(visit: Visit) -> Row:
    name, computation = visit.node.name, visit.computation
    if computation is None:
        return Row(visit.node, 0, visit.gap, visit.why, [f"{name}: {visit.failure}"] if visit.failure else [])
    if computation.obstacle:
        return Row(visit.node, 0, "where the probe cannot run", computation.obstacle)
    models = {gpu.id: gpu.model for gpu in visit.gpus}
    gpus = [GpuResult(card.id, card.standing, models.get(card.id, ""), card.detail) for card in computation.cards]
    contrast = " nvidia-smi works, but" if visit.gpus and not visit.reading_faults else ""
    faults = [f"{name}:{contrast} {computation.fault}"] if computation.fault else []
    gap = visit.gap if visit.given < visit.node.gpus or visit.is_sliced else "missing"
    return Row(visit.node, len(gpus), gap, visit.why, faults + _card_faults(visit, gpus), gpus=gpus)


def _card_faults(visit: Visit, gpus: Sequence[GpuResult]) -> list[str]:
    alike = defaultdict(list)
    for gpu in gpus:
        if gpu.standing == "failed":
            alike[gpu.detail].append(gpu.id)
    return [
        f"{visit.node.name}, {listing(ids) if len(ids) < 3 else plural(len(ids), 'GPU')}: {detail}"
        for detail, ids in alike.items()
    ]


def _naturally(name: str) -> list[str]:
    """Sorts gpu-2 before gpu-10."""
    return [piece.zfill(12) if piece.isdigit() else piece for piece in re.split(r"(\d+)", name)]
