"""Decides, from LSF's queues and advance reservations, which hosts are in scope and how our jobs get to each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from seatrial.clients.batch import Node, routes
from seatrial.clients.batch.routes import Declared, Way, short
from seatrial.profile.lsf import LsfSection


@dataclass(frozen=True)
class QueueDetails:
    """A queue that admits our user. `hosts` are the words of its HOSTS line."""

    name: str
    priority: int
    status: str
    hosts: list[str]
    is_default: bool = False
    preempts: bool = False


@dataclass(frozen=True)
class Reservation:
    """An advance reservation, with its slots on each host. One for the `system` lets no job run."""

    name: str
    system: bool
    active: bool
    slots: dict[str, int]


@dataclass(frozen=True)
class Layout:
    """What is read once in a run. `problem` says why no job can start in the profile's reservation."""

    queues: list[QueueDetails] = field(default_factory=list)
    groups: dict[str, list[str]] = field(default_factory=dict)
    reservations: list[Reservation] = field(default_factory=list)
    problem: str = ""


def read_queues(text: str) -> list[QueueDetails]:
    """`bqueues -l`, less the queues that take only interactive jobs."""
    found = []
    for block in re.split(r"^QUEUE: +", text, flags=re.MULTILINE)[1:]:
        about, _, settings = block.partition("PARAMETERS/STATISTICS")
        state = re.search(r"^ *(\d+) +-?\d+ +((?:Open|Closed):\S+)", settings, re.MULTILINE)
        hosts = re.search(r"^HOSTS: +(.*(?:\n +\S.*)*)", settings, re.MULTILINE)
        if state and hosts and "ONLY_INTERACTIVE" not in settings:
            is_default = bool(re.search(r"This is (the|a) default\s+queue", about))
            name, words = about.split()[0], hosts[1].split()
            found.append(QueueDetails(name, int(state[1]), state[2], words, is_default, "PREEMPTIVE" in settings))
    return found


def read_groups(text: str) -> dict[str, list[str]]:
    """`bmgroup -w -r`: each host group's members."""
    return {words[0]: words[1:] for words in map(str.split, text.split("\n")) if len(words) > 1}


def read_reservations(text: str) -> list[Reservation]:
    """`brsvs -l`."""
    pieces = re.split(r"^(\S+) +(user|group|sys) ", text, flags=re.MULTILINE)[1:]
    return [
        Reservation(
            name,
            kind == "sys",
            bool(re.search(r"Reservation Status: +Active", rest)),
            {short(host): int(slots) for host, slots in re.findall(r"([\w.-]+):(?:\d+|-) */ *(\d+)", rest)},
        )
        for name, kind, rest in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True)
    ]


def route(hosts: Sequence[Node], section: LsfSection, layout: Layout, declared: Declared) -> list[Node]:
    """Each host, in scope or not. A named queue whose hosts we do not know is tried for any host."""
    every = {short(host.name) for host in hosts}
    queues = {queue.name: queue for queue in sorted(layout.queues, key=lambda queue: (queue.priority, queue.name))}
    members = {name: _members(queue.hosts, layout.groups, every) for name, queue in queues.items()}
    home = [section.queue] if section.queue else [name for name, queue in queues.items() if queue.is_default]
    narrowed = bool(section.queue or section.gpu_queue or section.queues)

    def named_for(host: Node) -> list[str]:
        names = [section.gpu_queue if host.gpus else None, *home, *section.queues, section.gpu_queue]
        return [name for name in dict.fromkeys(names) if name and short(host.name) in members.get(name, every)]

    # A profile whose queues are all without GPUs has said nothing about the GPU hosts.
    any_gpu_host = not (section.gpu_queue or any(host.gpus and named_for(host) for host in hosts))

    def one(host: Node) -> Node:
        for_gpus = bool(section.gpu_queue) and short(host.name) in members.get(section.gpu_queue or "", every)
        host, named = replace(_as_reserved(host, section, layout), for_gpus=for_gpus), named_for(host)
        if not queues:
            return replace(host, queue=section.gpu_queue if host.gpus else None)
        if named:
            host = routes.through(host, [_way(queues[n], named=True) if n in queues else Way(n) for n in named])
            # Without -q the site may choose the queue, as it does for its users.
            return replace(host, queue=None) if host.queue in home and not (host.gpus and section.gpu_queue) else host
        own = [_way(queue, named=False) for name, queue in queues.items() if short(host.name) in members[name]]
        if host.name in declared or (own and (not narrowed or (any_gpu_host and host.gpus))):
            return routes.through(host, own or [Way("", "no_access", "no queue that admits our user has it")])
        return replace(host, in_scope=False)

    return list(map(one, hosts))


def _members(words: Sequence[str], groups: Mapping[str, Sequence[str]], every: set[str]) -> set[str]:
    """The hosts in such as `all ~login`, `gpus/ node-1+2` or `others`."""
    chosen: set[str] = set()
    for word in sorted(words, key=lambda word: word.startswith("~")):
        name = re.sub(r"^~|[/!]|\+\d*$", "", word)
        if name in ("all", "others"):
            found = every
        else:
            found = _members(groups[name], {}, every) if name in groups else {short(name)}
        chosen = chosen - found if word.startswith("~") else chosen | found
    return chosen


def _way(queue: QueueDetails, *, named: bool) -> Way:
    name = queue.name
    if queue.status != "Open:Active":
        return Way(
            name, "reserved" if queue.status == "Open:Inact_Win" else "closed", f"queue {name} is {queue.status}"
        )
    if queue.preempts and not named:
        return Way(name, "reserved", f"jobs in queue {name} preempt others; to use it, name it in lsf.queues")
    return Way(name)


def _as_reserved(host: Node, section: LsfSection, layout: Layout) -> Node:
    if layout.problem:
        return routes.closed(host, "no_access", layout.problem)
    holding = [each for each in layout.reservations if each.active and short(host.name) in each.slots]
    if system := [each.name for each in holding if each.system]:
        return routes.closed(host, "closed", f"it is in system reservation {system[0]}, in which no job runs")
    if any(each.name == section.reservation for each in holding):
        return host
    if holding and 0 < host.slots <= sum(each.slots[short(host.name)] for each in holding):
        reason = f"it is in reservation {holding[0].name}; to test it there, set lsf.reservation"
        return routes.closed(host, "reserved", reason)
    if section.reservation and layout.reservations:
        reason = f"it is not in {section.reservation}, where lsf.reservation sends all our jobs"
        return routes.closed(host, "reserved", reason)
    return host
