"""Compares each node's size and settings with the profile and, for what that does not declare, with its peers.

Peers have the same model and count of GPUs, and the same instance type and pool where the scheduler knows those.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from seatrial.fleet.census import Visit
from seatrial.fleet.findings import FaultText
from seatrial.fleet.host import gibibytes
from seatrial.profile.gpus import NodeGroup
from seatrial.text import listing, plural

FAULTY_UNDER = 0.9  # of the size that a node's peers agree on
UNREAD = "Declared in gpus.inventory, and not reported by the node"


@dataclass(frozen=True)
class Member:
    """A node that was read, with its GPU model and what the profile declares of it."""

    visit: Visit
    model: str
    declared: NodeGroup

    @property
    def name(self) -> str:
        return self.visit.node.name


@dataclass
class Differences:
    """The faults of each node, and the nodes that each remark is about."""

    faults: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    remarks: dict[tuple[str, str], list[str]] = field(default_factory=lambda: defaultdict(list))
    alone: list[str] = field(default_factory=list)
    """The nodes that have no peer."""

    def fault(self, node: str, kind: str, predicate: str, gpus: Sequence[str] = ()) -> None:
        self.faults[node].append(FaultText.saying(node, kind, predicate, gpus))

    def remark(self, heading: str, detail: str, node: str) -> None:
        self.remarks[heading, detail].append(node)

    def notes(self) -> Iterator[str]:
        """One for each heading, however many nodes it concerns. The rarest difference comes first."""
        clauses = defaultdict(list)
        for (heading, detail), nodes in sorted(self.remarks.items(), key=lambda item: len(item[1])):
            clauses[heading].append(f"{listing(nodes)} ({detail})")
        return (f"{heading}: {listing(each, 5, '; ')}" for heading, each in clauses.items())


@dataclass(frozen=True)
class _Size:
    """`least` is the share of a declared size that passes. Sizes within the share `spread` of each other are alike."""

    name: str
    kind: str
    key: str
    of: Callable[[Visit], int | None]
    words: Callable[[int], str]
    least: float = 1.0
    spread: float = 0.0


_SIZES = (
    # Firmware and the kernel keep back a few percent of what is installed.
    _Size(
        "memory",
        "host memory",
        "host_memory",
        lambda v: v.host.memory_mib,
        lambda n: f"{gibibytes(n)} of memory",
        0.93,
        0.02,
    ),
    _Size("CPUs", "CPUs", "cpus", lambda v: v.host.cpus, lambda n: plural(n, "CPU")),
)
SETTINGS = ("kernel", "VBIOS", "ECC mode", "MIG mode", "power limit")


def compare(members: Sequence[Member]) -> Differences:
    found = Differences()
    for peers in peer_groups(members, guess=False):
        for size in _SIZES:
            _compare_size(peers, size, found)
    for peers in peer_groups(members, guess=True):
        found.alone += [peers[0].name] if len(peers) == 1 else []
        for setting in SETTINGS:
            _compare_setting(peers, setting, found)
    return found


def peer_groups(members: Sequence[Member], *, guess: bool) -> list[list[Member]]:
    """A scheduler may count a node's slices and not its cards. A `guess` gives it the usual count of its model."""
    counts: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for member in members:
        if not member.visit.is_sliced:
            counts[member.model, member.visit.node.group][member.visit.node.gpus] += 1
    groups = defaultdict(list)
    for member in members:
        visit, family = member.visit, (member.model, member.visit.node.group)
        count = visit.node.gpus
        if visit.is_sliced and visit.sight and visit.sight.whole:
            count = len(visit.gpus)
        elif visit.is_sliced and guess and counts[family]:
            count = counts[family].most_common(1)[0][0]
        groups[(family, count) if member.model else member.name].append(member)
    return list(groups.values())


def _compare_size(peers: Sequence[Member], size: _Size, found: Differences) -> None:
    sizes = sorted(filter(None, (size.of(member.visit) for member in peers)))

    def alike(value: int) -> int:
        return bisect_right(sizes, value * (1 + size.spread)) - bisect_left(sizes, value * (1 - size.spread))

    usual = max(set(sizes), key=lambda value: (alike(value), value), default=0)
    agreed = alike(usual) > max(1, (len(sizes) - 1) / 2)  # by two or more, and by most of a node's peers
    for member in peers:
        value, declared = size.of(member.visit), getattr(member.declared, size.key)
        if not value:
            if declared:
                found.remark(UNREAD, size.name, member.name)
        elif declared:
            if value < declared * size.least:
                text = f"has {size.words(value)}, and the profile declares {size.words(declared)}"
                found.fault(member.name, size.kind, text)
        elif value < usual * FAULTY_UNDER and agreed and alike(value) == 1:
            text = f"has {size.words(value)}, and {alike(usual):,} of its peers have {size.words(usual)}"
            found.fault(member.name, size.kind, text)
        elif abs(value - usual) > usual * size.spread:
            found.remark(_unlike(size.name), _against(size.words(value), size.words(usual), alike(usual)), member.name)


def _compare_setting(peers: Sequence[Member], setting: str, found: Differences) -> None:
    readings = [_values(member.visit, setting) for member in peers]
    nodes = Counter(value for values in readings for value in values)
    cards = Counter(value for values in readings for value, ids in values.items() for _ in ids)
    usual = max(nodes, key=lambda value: (nodes[value], cards[value], value), default="")
    for member, values in zip(peers, readings, strict=True):
        declared = _declared(member.declared, setting)
        if declared and not values:
            found.remark(UNREAD, setting, member.name)
        for value, ids in values.items():
            where = f" on {len(ids)} of {plural(len(member.visit.gpus), 'GPU')}" if len(values) > 1 else ""
            if declared and not _fits(setting, value, declared):
                text = f"has {setting} {value}{where}, and the profile declares {declared}"
                found.fault(member.name, setting, text, ids)
            elif not declared and value != usual:
                found.remark(_unlike(setting), _against(value + where, usual, nodes[usual]), member.name)


def _values(visit: Visit, setting: str) -> dict[str, list[str]]:
    """Each value that the node has, with the cards that have it."""
    if setting == "kernel":
        return {visit.host.kernel: []} if visit.host.kernel else {}
    values = defaultdict(list)
    for gpu in visit.gpus:
        if setting in gpu.settings:
            values[gpu.settings[setting]].append(gpu.id)
    return values


def _declared(group: NodeGroup, setting: str) -> str | None:
    """As nvidia-smi would put it."""
    modes = {True: "Enabled", False: "Disabled", None: None}
    return {
        "kernel": group.kernel,
        "VBIOS": group.vbios,
        "ECC mode": modes[group.ecc],
        "MIG mode": modes[group.mig],
        "power limit": f"{group.power_limit:g} W" if group.power_limit else None,
    }[setting]


def _fits(setting: str, value: str, declared: str) -> bool:
    if setting == "kernel":  # 5.15 is the start of 5.15.0-91-generic, and 5.1 is not
        return bool(re.match(rf"{re.escape(declared)}(?![0-9A-Za-z])", value))
    return value.lower() == declared.lower()


def _unlike(what: str) -> str:
    return f"Nodes that differ from their peers in {what}"


def _against(value: str, usual: str, nodes: int) -> str:
    return f"{value}; {plural(nodes, 'node')} {'has' if nodes == 1 else 'have'} {usual}"
