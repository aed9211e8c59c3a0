"""Compares each node with what the profile declares and, for what it does not, with its peers."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from seatrial import evidence
from seatrial.fleet import clocks, links
from seatrial.fleet.census import Visit
from seatrial.fleet.findings import FaultText, Row
from seatrial.fleet.peers import SETTINGS, Differences, Member, compare
from seatrial.launcher import Node
from seatrial.nodenames import same_host
from seatrial.profile.gpus import GpusSection, NodeGroup
from seatrial.records import GpuResult
from seatrial.registry import TITLES
from seatrial.text import listing, plural

T = TypeVar("T", int, str)

LEAST_MEMORY = 0.93  # of what is declared: ECC takes a sixteenth on cards with GDDR memory
MOST_MEMORY = 1.02
PEER_MEMORY = 0.99  # driver versions reserve slightly different amounts

_UNDECLARED = NodeGroup()
REMEDY = "Look for Xid errors in the node's kernel log; if it is meant to differ, say so in gpus.inventory."
_AS_DECLARED = "Give the node the settings that gpus.inventory declares, or correct the profile."
_HOST_SIZE = "Look for memory or CPUs that are switched off, or declare the node's size in gpus.inventory."
REMEDIES = {
    **dict.fromkeys(SETTINGS, _AS_DECLARED),
    "host memory": _HOST_SIZE,
    "CPUs": _HOST_SIZE,
    links.RDMA_PORTS: "Look at the cables and the switch. If that is intended, set rdma_ports in gpus.inventory.",
    "clock": "Look at the node's time service, such as chrony.",
    "driver": "Install the driver that is expected; if the node is meant to differ, say so in gpus.inventory.",
}


def judge_nodes(system: str, visits: Sequence[Visit], settings: GpusSection, *, named: bool = False) -> list[Row]:
    """A row for each visit. Differences that are no faults become notes. The nodes may be those `named` by --nodes."""
    groups, models = _groups(system, visits, settings), _models(visits)
    keys = [(model, id(group)) for model, group in zip(models, groups, strict=True)]
    members = defaultdict(list)
    for key, visit in zip(keys, visits, strict=True):
        if not visit.node.unusable:
            members[key].append(visit)
    peers = {key: _Peers(alike if key[0] else []) for key, alike in members.items()}
    everyone = _Peers([visit for visit in visits if visit.node.gpus])  # for a node that shows no card to know it by

    undeclared = Counter(model for model, group in zip(models, groups, strict=True) if model and not group.model)
    if len(undeclared) > 1:
        mix = listing(f"{model} in {plural(count, 'node')}" for model, count in undeclared.most_common())
        evidence.caveat(f"The {system} nodes have different GPUs, and gpus.inventory does not say which: {mix}")
    differences = _differences(system, members_of(system, visits, settings), named=named)
    rows = []
    for visit, group, key in zip(visits, groups, keys, strict=True):
        if visit.node.unusable:
            rows.append(_unusable_row(visit))
        else:
            row = _row(system, visit, group, peers[key] if visit.node.gpus else everyone)
            rows.append(_with_faults(row, differences.faults[visit.node.name]))
    return rows


def members_of(system: str, visits: Sequence[Visit], settings: GpusSection) -> list[Member]:
    """The nodes that were read."""
    every = zip(visits, _models(visits), _groups(system, visits, settings), strict=True)
    return [Member(visit, model, group) for visit, model, group in every if visit.sight]


def _groups(system: str, visits: Sequence[Visit], settings: GpusSection) -> list[NodeGroup]:
    return [settings.group_of(system, visit.node.name, visit.node.group) or _UNDECLARED for visit in visits]


def absent_nodes(
    system: str,
    nodes: Sequence[Node],
    groups: Sequence[NodeGroup],
    left_out: Callable[[str], bool] = lambda _: False,
    *,
    count: bool = True,
    without_gpus: Collection[str] = (),
) -> list[Row]:
    """A row for each node that `groups` name or `count`, and that is not among `nodes`.

    Nodes that are `left_out` are not missed, and count as there. Those `without_gpus` are there, and faulty.
    """
    known = {node.name for node in nodes}
    rows = []
    for group in groups:
        named = [name for name in group.nodes if name not in known and not re.search(r"[*?[]", name)]
        named = [name for name in named if not any(same_host(name, other) for other in known)]
        for name in (name for name in named if not left_out(name)):
            if any(same_host(name, other) for other in without_gpus):
                amount = f"0 of {plural(group.count, 'GPU')}" if group.count else "no GPU"
                fault = FaultText.saying(name, "count", f"has {amount} ({_counts(system)} 0)")
            else:
                text = f"is declared in gpus.inventory, but {TITLES[system]} does not list it"
                fault = FaultText.saying(name, "absent", text)
            rows.append(Row(Node(name, group.count or 0), faults=[fault]))
        found = sum(group.covers(system, node.name, node.group) for node in nodes)
        least = group.node_count or (0 if group.group else 1)  # a pool may be scaled to zero
        if count and found + len(named) < least:
            label = group.group or ", ".join(group.nodes)
            text = f"{system} has {found} of the {plural(least, 'GPU node')} declared as {label}"
            fault = FaultText.of(label, "absent", text, sentence=text)
            rows.append(Row(Node(label, (least - found - len(named)) * (group.count or 0)), faults=[fault]))
    return rows


def count_of(visit: Visit) -> int | None:
    """The node's working cards: the scheduler's figure, less those that did not show. None if it counts slices."""
    offered = visit.node.gpus - visit.node.withheld
    if visit.sight is None or (visit.sight.problem and not visit.gpus):
        return None if visit.node.shared else offered
    if visit.is_sliced:
        return len(visit.gpus) if visit.sight.whole else None
    if visit.sight.whole:
        return min(offered, len(visit.gpus))
    return offered - max(0, visit.given - len(visit.gpus))


def _differences(system: str, read: Sequence[Member], *, named: bool) -> Differences:
    """Records the notes, and the numbers that were compared."""
    found = compare(read)
    clocks.compare(read, found)
    links.compare_ports(read, found, in_pods=system == "kubernetes")
    _remark_on_drivers(read, found)
    for member in read:
        host = member.visit.host
        if host.memory_mib:
            evidence.sample("host memory", round(host.memory_mib / 1024, 1), "GiB", node=member.name)
        if host.cpus:
            evidence.sample("CPUs", host.cpus, node=member.name)
        if not member.declared.model and len(models := sorted({gpu.model for gpu in member.visit.gpus})) > 1:
            found.remark("Nodes with more than one model of GPU", listing(models), member.name)
    for note in found.notes():
        evidence.caveat(f"{TITLES[system]}: {note}")
    if named and found.alone:
        evidence.caveat(f"Compared with the profile only, as --nodes names no peer: {listing(found.alone)}")
        counted = {member.name for member in read if member.declared.count}
        if uncounted := [name for name in found.alone if name not in counted]:
            evidence.caveat(f"gpus.inventory gives no count for {listing(uncounted)}, so a missing GPU may go unseen")
    return found


def _remark_on_drivers(read: Sequence[Member], found: Differences) -> None:
    """Each pool has its own image, and is upgraded in its own time."""
    drivers: dict[str, Counter[str]] = defaultdict(Counter)
    for member in read:
        if member.visit.sight and member.visit.sight.driver and not member.declared.driver:
            drivers[member.visit.node.group][member.visit.sight.driver] += 1
    usual = {group: _usual(counts) or "" for group, counts in drivers.items()}
    if len(set(usual.values())) > 1:
        for group, driver in usual.items():
            found.remark("Instance types and pools have different drivers", driver, group or "the other nodes")


def _with_faults(row: Row, faults: list[str]) -> Row:
    texts = {gpu: f.fault.text for f in faults if isinstance(f, FaultText) for gpu in f.fault.gpus}
    gpus = [replace(gpu, standing="failed", detail=texts[gpu.id]) if gpu.id in texts else gpu for gpu in row.gpus]
    return replace(row, faults=row.faults + faults, gpus=gpus)


def _models(visits: Sequence[Visit]) -> list[str]:
    """Each node's usual model. One that was not read goes with the read nodes that the scheduler calls the same."""
    read = [Counter(gpu.model for gpu in visit.gpus).most_common(1)[0][0] if visit.gpus else "" for visit in visits]
    by_kind = defaultdict(set)
    for visit, model in zip(visits, read, strict=True):
        if model and visit.node.kind:
            by_kind[visit.node.kind].add(model)
    known = {kind: min(models) for kind, models in by_kind.items() if len(models) == 1}
    return [model or known.get(v.node.kind, v.node.kind) for v, model in zip(visits, read, strict=True)]


class _Peers:
    """What is usual among the nodes of one model in one group of the inventory, by instance type and pool."""

    def __init__(self, visits: Sequence[Visit]) -> None:
        self.counts: dict[str, Counter[int]] = defaultdict(Counter)
        self.drivers: dict[str, Counter[str]] = defaultdict(Counter)
        self.memories: dict[str, Counter[int]] = defaultdict(Counter)
        for visit in visits:
            if visit.sight and visit.sight.driver:
                self.drivers[visit.node.group][visit.sight.driver] += 1
            self.memories[visit.node.group].update(gpu.memory_mib for gpu in visit.gpus if gpu.memory_mib)
            if visit.node.gpus and not visit.is_sliced:
                self.counts[visit.node.group][visit.node.gpus] += 1

    def count_for(self, node: Node) -> int:
        """A low count is assumed to be intended if several nodes share it, or one of two has half the other's."""
        counts = self.counts[node.group]
        usual = _usual(counts) or 0
        divides = node.gpus > 0 and usual % node.gpus == 0
        if counts[node.gpus] > 1 and node.gpus:
            is_a_build = divides or usual - node.gpus > 1
        else:
            is_a_build = divides and counts[usual] == 1
        return node.gpus if is_a_build else max(usual, node.gpus)


def _usual(counter: Counter[T]) -> T | None:
    """The commonest value; of equally common ones, the greatest."""
    return max(counter, key=lambda value: (counter[value], value), default=None)


def _unusable_row(visit: Visit) -> Row:
    faults: list[str] = [FaultText.of(f.node, f.kind, f.text) for f in visit.node.as_listed().faults]
    return Row(visit.node, gap=visit.gap, why=visit.why, faults=faults)


def _row(system: str, visit: Visit, group: NodeGroup, peers: _Peers) -> Row:
    name = visit.node.name
    row = Row(visit.in_cards, len(visit.gpus), visit.gap_in_sight, visit.why, visit.reading_faults, facts=visit.facts)
    row.faults += [FaultText.saying(name, "count", text) for text in _count_faults(system, visit, group, peers)]
    row.faults += [FaultText.saying(name, "driver", text) for text in _driver_faults(visit, group, peers)]
    differing, usual_memory = defaultdict(list), _usual(peers.memories[visit.node.group])
    for gpu in visit.gpus:
        kind, difference = _difference(gpu.model, gpu.memory_mib, group, usual_memory)
        row.gpus.append(GpuResult(gpu.id, "failed" if difference else "passed", gpu.model, difference, gpu.serial))
        if difference:
            differing[kind, difference].append(gpu.id)
    for (kind, difference), ids in differing.items():
        row.faults.append(FaultText.saying(name, kind, f"has {listing(ids, 2)} with {difference}", ids))
    if not visit.is_sliced:
        row.node = replace(row.node, gpus=max(row.node.gpus, group.count or peers.count_for(row.node)))
    if visit.sight:
        cards = Counter(f"{gpu.model}, {gpu.memory_mib or 'unknown'} MiB" for gpu in visit.gpus)
        row.detail = "; ".join([*(f"{n} x {card}" for card, n in cards.items()), f"driver {visit.sight.driver}"])
        if visit.got_slices or visit.in_cards.gpus != visit.node.gpus:
            row.detail += f"; the scheduler counts {plural(visit.node.gpus, 'slice')}"
    return row


def _counts(system: str) -> str:
    return "nvidia-smi lists" if system == "machines" else "the scheduler counts"


def _count_faults(system: str, visit: Visit, group: NodeGroup, peers: _Peers) -> Iterator[str]:
    node, count = visit.node, count_of(visit)
    if count is None or (visit.is_sliced and not node.shared and group.count == node.gpus):
        return  # `init` cannot tell such a node's slices from cards
    is_unlabelled = system == "kubernetes" and not node.kind
    if is_unlabelled and group.count and len(visit.gpus) <= group.count < count and count % group.count == 0:
        return  # it may be time-sliced, which shows only to a pod with several of its slices
    expected = group.count or (count if visit.is_sliced else peers.count_for(node))
    if not expected and not visit.is_sliced:
        yield "offers no GPU, and the scheduler lists it as a GPU node"
    elif count > expected:
        yield f"has {plural(count, 'GPU')}, and the profile declares {expected}"
    elif count < expected:
        causes = [
            f"{_counts(system)} {node.gpus}" if node.gpus < expected else "",
            f"the scheduler has taken {node.withheld} out of use" if node.withheld else "",
            "nvidia-smi lists fewer than the scheduler gives out" if count < node.gpus - node.withheld else "",
            f"its peers have {expected}" if node.gpus < expected and not group.count else "",
        ]
        yield f"has {count} of {plural(expected, 'GPU')} ({', '.join(filter(None, causes))})"


def _driver_faults(visit: Visit, group: NodeGroup, peers: _Peers) -> Iterator[str]:
    driver = visit.sight.driver if visit.sight else ""
    drivers = peers.drivers[visit.node.group]
    usual = _usual(drivers) or driver
    if not driver:
        return
    if group.driver:
        if not f"{driver}.".startswith(f"{group.driver}."):
            yield f"has driver {driver}, and the profile declares {group.driver}"
    elif driver != usual:
        yield f"has driver {driver}, and its peers have {usual} ({plural(drivers[usual], 'node')})"


def _difference(model: str, memory: int | None, group: NodeGroup, usual: int | None) -> tuple[str, str]:
    """The kind of fault that a card has, if any, and the fault in words."""
    if group.model and _words(group.model) not in _words(model):
        return "model", f"model {model or 'unknown'}, and the profile declares {group.model}"
    if memory and group.memory and not LEAST_MEMORY <= memory / group.memory <= MOST_MEMORY:
        return "memory", f"{memory} MiB, and the profile declares {group.memory}"
    if memory and usual and not group.memory and memory < usual * PEER_MEMORY:
        return "memory", f"{memory} MiB, and its peers have {usual}"
    return "", ""


def _words(model: str) -> str:
    """`A10` is not part of `A100`; Kubernetes' labels have hyphens for spaces."""
    return f" {' '.join(re.findall(r'[a-z0-9]+', model.lower()))} "
