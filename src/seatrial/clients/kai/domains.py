"""A Topology's domains, and where in them a gang can be tried. Nothing here does I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from seatrial.clients.kubernetes.nodes import HOSTNAME


@dataclass(frozen=True)
class Topology:
    """One of the site's Topologies, with the GPU nodes of our node pool.

    Attributes:
        levels: node labels, widest first.
        aliases: other names by which a workload may ask for a level.
        labels: the labels of each GPU node, as far as they are levels of any Topology.
    """

    name: str
    levels: list[str]
    aliases: list[str]
    labels: Mapping[str, Mapping[str, str]]

    def __str__(self) -> str:
        return f"Topology {self.name}"

    def lacks(self, node: str) -> list[str]:
        return [level for level in self.levels if level not in self.labels[node]]

    @property
    def nodes(self) -> list[str]:
        """KAI leaves out a node that lacks the label of any level, also of one that a workload does not ask for."""
        return [node for node in self.labels if not self.lacks(node)]

    def domain(self, node: str, level: str) -> str:
        """Such as `zone-a/rack-1`: racks of one name in two zones are two domains. Empty for a node that is in none."""
        if node not in self.labels or self.lacks(node):
            return ""
        return "/".join(self.labels[node][each] or '""' for each in self.levels[: self.levels.index(level) + 1])

    def levels_to_try(self) -> list[str]:
        """Narrowest first. Single nodes come last, since they show the least."""
        return sorted(self.levels, key=lambda level: (level == HOSTNAME, -self.levels.index(level)))


@dataclass(frozen=True)
class Room:
    """GPUs for one gang, by node: `inside` one domain of a level, and `outside` it."""

    level: str
    inside: dict[str, int]
    outside: dict[str, int]

    @property
    def nodes(self) -> dict[str, int]:
        return self.inside | self.outside

    @property
    def count(self) -> int:
        return sum(self.nodes.values())


def room_for_a_pair(topology: Topology, free: Mapping[str, int], *, and_outside: bool) -> Room | None:
    """Two GPUs in one domain. With `and_outside`, also one in another domain, if any level has that."""
    rooms = []
    for level in topology.levels_to_try():
        domains = _by_domain(topology, level, free)
        if home := next((nodes for nodes in domains if sum(map(free.__getitem__, nodes)) >= 2), None):
            inside = dict.fromkeys(home[:2], 1) if len(home) > 1 else {home[0]: 2}
            away = [nodes[0] for nodes in domains if nodes is not home and and_outside]
            rooms.append(Room(level, inside, dict.fromkeys(away[:1], 1)))
    return max(rooms, key=lambda room: room.count, default=None)


def room_beyond_a_domain(topology: Topology, free: Mapping[str, int], most: Mapping[str, int]) -> Room | None:
    """The smallest gang that fits two nodes of different domains together, and neither alone.

    `most` is the number of GPUs that KAI could give us on each node, by evicting others if it may.
    """

    def rooms(level: str) -> Iterator[Room]:
        alike: dict[tuple[int, int], dict[int, str]] = defaultdict(dict)
        for domain, nodes in enumerate(_by_domain(topology, level, free)):
            for node in nodes:
                alike[free[node], most[node]].setdefault(domain, node)
        samples = [pair for nodes in alike.values() for pair in list(nodes.items())[:2]]  # two domains are enough
        for (here, one), (there, other) in product(samples, repeat=2):
            size = max(most[one], most[other]) + 1
            if here != there and free[one] >= free[other] and free[one] + free[other] >= size:
                yield Room(level, {one: free[one]}, {other: size - free[one]})

    found = (room for level in topology.levels_to_try() for room in rooms(level))
    return min(found, key=lambda room: room.count, default=None)


def unlabelled(topologies: Sequence[Topology], models: Mapping[str, str], *, each: bool) -> dict[str, list[Topology]]:
    """For each node that is at fault, the Topologies whose labels it lacks. `models` has every node's kind of GPU.

    Unless `each` is to have every node, Topologies may share the nodes out. A node is then at fault if it is in none,
    or if a node with the same GPUs is in all that it is in, and more.
    """
    homes = {node: frozenset(t.name for t in topologies if not t.lacks(node)) for node in models}
    seen = {(models[node], names) for node, names in homes.items()}
    faults = {}
    for node, names in homes.items():
        due = {name for model, more in seen if model == models[node] and more > names for name in more}
        if each or not (names or due):
            due = {topology.name for topology in topologies}
        if missing := [topology for topology in topologies if topology.name in due - names]:
            faults[node] = missing
    return faults


def _by_domain(topology: Topology, level: str, free: Mapping[str, int]) -> list[list[str]]:
    """The nodes with a free GPU, fullest first, so that whole nodes stay free."""
    domains = defaultdict(list)
    for node in sorted(filter(free.get, topology.nodes), key=lambda node: (free[node], node)):
        domains[topology.domain(node, level)].append(node)
    return list(domains.values())
