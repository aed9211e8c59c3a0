"""Compares each node's PCIe lanes, NVLinks and RDMA ports with the profile and, for the rest, with its peers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_low

from seatrial.fleet import health
from seatrial.fleet.census import Gpu
from seatrial.fleet.minority import is_rare, shortfalls
from seatrial.fleet.peers import UNREAD, Differences, Member, peer_groups
from seatrial.fleet.readings import Port
from seatrial.text import listing, plural

NVLINK, RDMA_PORTS = "NVLink", "RDMA ports"
FEW_REPLAYS, MANY_REPLAYS = 100, 1000  # healthy cards have been seen with nearly 200 each

# These have NVLink built in. Others have it only with a bridge, and say that all links are inactive without one.
_ON_A_BOARD = re.compile(r"SXM|HBM3|\b(G?B[23]00|H200?)\b(?! NVL)")


def compare_cards(members: Sequence[Member], found: Differences) -> None:
    """A card's fault goes into its health."""
    for peers in peer_groups(members, guess=True):
        _compare_widths(peers, found)
        _compare_replays(peers, found)
        _compare_nvlinks(peers, found)
        _compare_pairs(peers, found)


def compare_ports(members: Sequence[Member], found: Differences, *, in_pods: bool) -> None:
    """Uncabled ports and slower ones for storage are usual, so what counts is the active ports at each rate."""
    for group in peer_groups(members, guess=True):
        peers = [member for member in group if member.visit.readings.ports is not None]
        hidden = in_pods and not any(member.visit.readings.ports for member in peers)
        for member in group:
            if member.declared.rdma_ports and (hidden or member.visit.readings.ports is None):
                found.remark(UNREAD, RDMA_PORTS, member.name)
            elif member.declared.rdma_ports:
                _compare_with_the_profile(member, found)
        _compare_rates(peers, found)
        _compare_interfaces(peers, found)


def _own(member: Member) -> list[Gpu]:
    """The cards that are of the node's usual model."""
    return [gpu for gpu in member.visit.gpus if gpu.model == member.model]


def _compare_widths(peers: Sequence[Member], found: Differences) -> None:
    narrow = shortfalls([[gpu.width for gpu in _own(member) if gpu.width] for member in peers])
    for member in (member for member in peers if not member.declared.pcie_width):
        for gpu in _own(member):
            if gpu.width in narrow:
                gpu.add_fault(
                    health.PCIE_WIDTH, f"{health.narrowed(gpu.width, narrow[gpu.width])}, which its peers have"
                )
        for lanes in {gpu.narrow for gpu in member.visit.gpus if gpu.narrow and gpu.width not in narrow}:
            found.remark("Narrow PCIe links, assumed to be intended (pcie_width can demand more)", lanes, member.name)


def _compare_replays(peers: Sequence[Member], found: Differences) -> None:
    usual = median_low([gpu.replays for member in peers for gpu in member.visit.gpus] or [0])
    for member in peers:
        for gpu in member.visit.gpus:
            if gpu.replays >= min(MANY_REPLAYS, max(FEW_REPLAYS, 10 * usual)):
                heading = "Cards with many PCIe replays since the driver was loaded"
                found.remark(heading, f"{gpu.replays:,} on {gpu.id}", member.name)


def _linked(member: Member) -> list[tuple[Gpu, int]]:
    """Each card that has NVLink, and its links that are up. MIG switches them off."""
    links = member.visit.readings.links
    return [(gpu, links[gpu.id]) for gpu in _own(member) if gpu.id in links and not gpu.is_split]


def _compare_nvlinks(peers: Sequence[Member], found: Differences) -> None:
    few = shortfalls([[links for _, links in _linked(member)] for member in peers])
    if not _ON_A_BOARD.search(peers[0].model) and len(peers) < 3:
        few.pop(0, None)
    for member in peers:
        declared, cards = member.declared.nvlinks, _linked(member)
        if declared and not cards:
            found.remark(UNREAD, NVLINK, member.name)
        for gpu, links in cards:
            if links < (expected := few.get(links, 0) if declared is None else declared):
                source = "its peers have" if declared is None else "the profile declares"
                gpu.add_fault(NVLINK, f"it has {plural(links, 'NVLink')} up, and {source} {expected}")
        down = [gpu for gpu, links in cards if not links and NVLINK not in gpu.health.kinds]
        if down and declared is None and member.visit.node.gpus > 1 and _ON_A_BOARD.search(member.model):
            heading = "Cards with every NVLink down (nvlinks in gpus.inventory can make that a fault)"
            found.remark(heading, plural(len(down), "GPU"), member.name)


def _compare_pairs(peers: Sequence[Member], found: Differences) -> None:
    """Links may be up and lead nowhere, as when the fabric manager has not started."""
    whole = [member for member in peers if len(_linked(member)) == member.visit.node.gpus]
    pairs = [(member, member.visit.readings.pairs) for member in whole if member.visit.readings.pairs is not None]
    few = shortfalls([[count] for _, count in pairs]) if len(pairs) > 2 else {}
    for member, count in pairs:
        is_named = any(NVLINK in gpu.health.kinds for gpu in member.visit.gpus)
        if count in few and member.declared.nvlinks != 0 and not is_named:
            text = f"has {plural(count, 'pair')} of GPUs joined by NVLink, and its peers have {few[count]}"
            found.fault(member.name, NVLINK, text)


def _compare_with_the_profile(member: Member, found: Differences) -> None:
    declared, rate = member.declared.rdma_ports or 0, member.declared.rdma_rate or 0
    if _count(_rates(member), rate) < declared:
        found.fault(member.name, RDMA_PORTS, f"has {_short_of(member, rate, 'the profile declares', declared)}")


def _compare_rates(peers: Sequence[Member], found: Differences) -> None:
    alike = Counter(_rates(member) for member in peers)
    usual = max(alike, key=lambda rates: (alike[rates], sum(rates)), default=())
    model = next((member for member in peers if _rates(member) == usual), None)
    for member in (member for member in peers if member.declared.rdma_ports is None):
        rates, ports = _rates(member), member.visit.readings.ports or []
        rate = next((rate for rate in usual if _count(rates, rate) < _count(usual, rate)), None)
        if rate is not None and model:
            text = _short_of(member, rate, "its peers have", _count(usual, rate))
            is_built_alike = alike[rates] == 1 or len(ports) == len(model.visit.readings.ports or [])
            if alike[usual] > 1 and is_built_alike and is_rare(alike[rates], alike[usual]):
                found.fault(member.name, RDMA_PORTS, f"has {text}")
            else:
                found.remark("Nodes that differ from their peers in RDMA ports", text, member.name)
        elif waiting := [port.name for port in ports if port.waits_for_a_manager]:
            found.remark("RDMA ports that have a link and wait for a subnet manager", listing(waiting), member.name)


def _compare_interfaces(peers: Sequence[Member], found: Differences) -> None:
    """RDMA works without IP over InfiniBand, and many sites leave that down on purpose."""
    down = [[port.name for port in member.visit.readings.active_ports if port.interface_down] for member in peers]
    alike = Counter(map(len, down))
    usual = min(alike, key=lambda count: (-alike[count], count), default=0)
    for member, names in zip(peers, down, strict=True):
        if len(names) > usual and alike[usual] > 1 and is_rare(alike[len(names)], alike[usual]):
            text = f"has the network interface of RDMA port {listing(names)} down, unlike its peers"
            found.fault(member.name, RDMA_PORTS, text)
        elif 0 < 2 * len(names) < len(member.visit.readings.active_ports):
            found.remark("Active RDMA ports whose network interface is down", listing(names), member.name)


def _rates(member: Member) -> tuple[float, ...]:
    return tuple(sorted((port.rate for port in member.visit.readings.active_ports), reverse=True))


def _count(rates: Sequence[float], least: float) -> int:
    return sum(rate >= least for rate in rates)


def _short_of(member: Member, rate: float, source: str, expected: int) -> str:
    speed = f" at {rate:g} Gb/s" if rate else ""
    others = listing(map(str, _others(member.visit.readings.ports or [], rate)), 4, "; ")
    text = f"{plural(_count(_rates(member), rate), 'active RDMA port')}{speed}, and {source} {expected}"
    return f"{text} ({others})" if others else text


def _others(ports: Sequence[Port], rate: float) -> Iterator[Port]:
    """The ports that do not count, with the likeliest cause first."""
    yield from (port for port in ports if port.waits_for_a_manager)
    yield from sorted((port for port in ports if port.is_active and port.rate < rate), key=lambda port: -port.rate)
    yield from (port for port in ports if not (port.is_active or port.waits_for_a_manager))
