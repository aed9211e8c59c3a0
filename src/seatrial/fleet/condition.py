"""The rows of the health and compute checks, from the visits to the nodes."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from seatrial import blame, evidence
from seatrial.errors import CannotRun
from seatrial.fleet import health, inventory, links, readings
from seatrial.fleet.census import Visit
from seatrial.fleet.findings import FaultText, Row
from seatrial.fleet.peers import Differences
from seatrial.fleet.readings.events import address
from seatrial.profile.gpus import GpusSection
from seatrial.records import GpuResult
from seatrial.registry import TITLES
from seatrial.text import listing, plural

REMEDY = "Drain the node and have the card looked at."
REMEDIES = {
    **readings.REMEDIES,
    health.PCIE_WIDTH: "Have the card reseated. If its slot has fewer lanes, set pcie_width in gpus.inventory.",
    health.FABRIC: "Look at the fabric manager, or at the NVLink switches of the rack.",
    links.NVLINK: "Look at the fabric manager and the card. If that is intended, set nvlinks in gpus.inventory.",
}


def health_rows(system: str, visits: Sequence[Visit], settings: GpusSection) -> list[Row]:
    """Also records the notes, and what is not proven."""
    title, found = TITLES[system], Differences()
    healths = [gpu.health for visit in visits for gpu in visit.gpus]
    for aspect, count in Counter(aspect for each in healths for aspect in each.unreported).items():
        evidence.caveat(f"Not proven on {title}: {aspect}, which {count:,} of {len(healths):,} GPUs do not report")
    links.compare_cards(inventory.members_of(system, visits, settings), found)
    for visit in visits:
        for gpu, mebibytes in visit.held.items():
            heading = "Memory is in use on cards that the scheduler calls free"
            found.remark(heading, f"{mebibytes:,} MiB on {gpu}", visit.node.name)
    for note in found.notes():
        evidence.caveat(f"{title}: {note}")
    readings.report({visit.node.name: visit.readings for visit in visits}, title)
    return [_health_row(visit, found.faults[visit.node.name]) for visit in visits]


def _health_row(visit: Visit, faults: list[str]) -> Row:
    for remark in visit.readings.faults:
        cards = [gpu for gpu in visit.gpus if gpu.id in remark.gpus or (remark.bus and address(gpu.bus) == remark.bus)]
        for gpu in cards:
            gpu.add_fault(remark.kind, remark.text)
        if not cards:
            faults.append(FaultText.of(visit.node.name, remark.kind, remark.text, remark.gpus))
    gpus = [GpuResult(gpu.id, gpu.health.standing, gpu.model, str(gpu.health), gpu.serial) for gpu in visit.gpus]
    judged = sum(gpu.standing != "unproven" for gpu in gpus)
    gap = "reporting nothing" if judged < len(gpus) else visit.gap_in_sight
    found = [(gpu.id, *fault) for gpu in visit.gpus for fault in zip(gpu.health.kinds, gpu.health.faults, strict=True)]
    faults = visit.reading_faults + _card_faults(visit, found) + faults
    notes = listing((note.text for note in visit.readings.notes), 5, "; ")
    return Row(visit.in_cards, judged, gap, visit.why, faults, notes, gpus)


def compute_row(visit: Visit, *, peers_ran: bool, in_pods: bool) -> Row:
    """Whether a pod has Python depends on its image, and not on its node."""
    name, computation = visit.node.name, visit.computation
    if computation is None:
        return Row(visit.node, 0, visit.gap, visit.why, visit.reading_faults if visit.failure else [])
    lacks_python = not computation.started and not (in_pods and computation.is_absent)
    if lacks_python and blame.cause_of(CannotRun(computation.obstacle), peers_ran=peers_ran) == "faulty":
        text = f"the CUDA probe starts on other nodes, but here {computation.obstacle}"
        return Row(visit.node, faults=[FaultText.of(name, "Python", text)])
    if computation.obstacle:
        return Row(visit.node, 0, "where the probe cannot run", computation.obstacle)
    read = {gpu.id: gpu for gpu in visit.gpus}
    gpus = [
        GpuResult(gpu.id, card.standing, gpu.model, card.detail, gpu.serial) if (gpu := read.get(card.id)) else card
        for card in computation.cards
    ]
    contrast = "nvidia-smi works, but " if visit.gpus and not visit.reading_faults else ""
    faults = _card_faults(visit, [(gpu.id, "compute", gpu.detail) for gpu in gpus if gpu.standing == "failed"])
    if computation.fault:
        faults.insert(0, FaultText.of(name, "compute", contrast + computation.fault))
    gap = visit.gap if visit.given < visit.node.gpus or visit.is_sliced else "missing"
    return Row(visit.in_cards, len({gpu.id for gpu in gpus}), gap, visit.why, faults, gpus=gpus)


def _card_faults(visit: Visit, found: Sequence[tuple[str, str, str]]) -> list[str]:
    """From each card's id, kind of fault and text. Cards with the very same fault share a sentence."""
    alike, name = defaultdict(list), visit.node.name
    for gpu, kind, text in found:
        alike[kind, text].append(gpu)
    faults: list[str] = []
    for (kind, text), ids in alike.items():
        cards = listing(ids) if len(ids) < 3 else plural(len(ids), "GPU")
        faults.append(FaultText.of(name, kind, text, ids, sentence=f"{name}, {cards}: {text}"))
    return faults
