"""The site's Topologies, and gangs that must keep to one domain of them. No node is ever labelled."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from seatrial import evidence, waiting
from seatrial.allocator import Need
from seatrial.clients.kai import domains, dra
from seatrial.clients.kai.capacity import BUSY_HINT
from seatrial.clients.kai.client import Kai
from seatrial.clients.kai.context import Shared
from seatrial.clients.kai.domains import Room, Topology
from seatrial.clients.kai.objects import NO_ROOM, POD_GROUPS, TOPOLOGIES
from seatrial.clients.kai.queues import Queue, RoomyQueues
from seatrial.clients.kai.workloads import Gang, KaiPod
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.nodes import POD_GROUP, describe
from seatrial.clients.kubernetes.resources import NODES, Json, dig
from seatrial.errors import Blocked, Busy, Failed, NodesFailed, NotAllowed, NotApplicable, Trouble
from seatrial.systems import Finding
from seatrial.text import duration, listing, plural

_PLUGIN_HINT = "See whether the SchedulingShard switches the topology plugin off, and read the scheduler's log."


def read_all(system: Shared) -> list[Topology] | None:
    """Every Topology of the cluster, or None if we may not list them."""
    found = system.run.once("kai-topologies", partial(_list, system))
    if found is None:
        return None
    return [Topology(name, levels, aliases, found["labels"]) for name, levels, aliases in found["topologies"]]


def _list(system: Shared) -> Json | None:
    api, settings = system.cluster.api, system.install.settings
    try:
        levels = {item["metadata"]["name"]: dig(item, "spec", "levels") or [] for item in api.items(TOPOLOGIES)}
    except Forbidden:
        return None
    except Refused as refusal:
        if refusal.status != 404:
            raise
        levels = {}
    topologies = [
        (name, [level["nodeLabel"] for level in each], [level["alias"] for level in each if level.get("alias")])
        for name, each in levels.items()
        if each
    ]
    keys = {key for _, each, _ in topologies for key in each}
    ours = {node.name for node in system.cluster.gpu_nodes() if settings.in_pool(node.name)} if keys else set()
    labels = {
        node["metadata"]["name"]: {k: v for k, v in dig(node, "metadata", "labels", default={}).items() if k in keys}
        for node in (api.items(NODES, brief=True) if ours else ())
        if node["metadata"]["name"] in ours
    }
    return {"topologies": topologies, "labels": labels}


def examine(kai: Kai) -> Iterator[Finding]:
    """For `doctor`. It only reads."""
    topologies = Topologies(kai)
    try:
        with suppress(NotApplicable, NotAllowed):  # a missing right has a finding of its own
            topologies.require_labels()
            yield Finding("ok", f"the GPU nodes have the labels of {listing(map(str, topologies.all))}")
    except Trouble as trouble:
        yield Finding("problem", trouble.reason, trouble.hint)


class Topologies:
    """The Topologies that a check is to try: those of `kai.topologies`, or else all.

    Raises:
        NotApplicable: from any method, if the site has none, or we may not list them and the profile names none.
    """

    def __init__(self, kai: Kai) -> None:
        self._kai = kai
        self._roomy = RoomyQueues(kai.queue_for)
        self._tried = False
        self._untried: list[str] = []

    @cached_property
    def all(self) -> list[Topology]:
        found, wanted = read_all(self._kai.system), self._kai.section.topologies
        if found is None:
            kind = NotAllowed if wanted else NotApplicable
            hint = "Grant that right, as deploy/rbac.yaml does, or take kai.topologies out of the profile."
            raise kind(f"the user may not list {TOPOLOGIES} cluster-wide", hint=hint if wanted else "")
        if absent := [name for name in wanted if name not in {topology.name for topology in found}]:
            raise Failed(f"the cluster has no Topology {listing(absent)}", hint="Create it, or correct kai.topologies.")
        if not found:
            raise NotApplicable("the cluster has no Topology")
        if not found[0].labels:
            raise NotApplicable("the node pool has no GPU node")
        return [topology for topology in found if topology.name in wanted or not wanted]

    def require_labels(self) -> None:
        """Raise `NodesFailed` for the GPU nodes that KAI leaves out of a Topology to which they belong."""
        known = self._kai.capacity.inventory
        models = {node: describe(known[node]).kind for node in self.all[0].labels}
        faults = domains.unlabelled(self.all, models, each=bool(self._kai.section.topologies))
        lacking: dict[str, list[str]] = {}
        for node, topologies in faults.items():
            for topology in topologies:
                lacking.setdefault(f"{' and '.join(topology.lacks(node))} of {topology}", []).append(node)
        if lacking:
            said = (f"{listing(nodes)} lack{'s' * (len(nodes) == 1)} the label {of}" for of, nodes in lacking.items())
            raise NodesFailed(
                f"{listing(said, separator='; ')}; KAI gives such a node no gang that requires a level",
                nodes=faults,
                hint="Label the nodes, or correct the Topology's levels. If a Topology is for other nodes, list the "
                "right ones in kai.topologies, or narrow kubernetes.node_selector.",
            )

    def pairs(self) -> Iterator["DomainGang"]:
        """For each Topology a gang of two, as yet without members. It has room in one domain, and if it can outside."""
        and_outside = self._kai.run.gpus.budget > 2
        for topology in self._in_use():
            find = partial(domains.room_for_a_pair, topology, and_outside=and_outside)
            if not find(self._sizes):
                self._pass_over(topology, "no domain has 2 usable GPUs")
                continue
            room = self._wait_for(f"2 free GPUs in one domain of {topology}", find)
            yield from self._gang(topology, room, minimum=2, alone=not self._kai.settings.preemption_delay)
        self._require_one_tried()

    def oversized_gangs(self) -> Iterator["DomainGang"]:
        """For each Topology a gang, as yet without members, that fits two nodes of different domains and not one."""

        def find(topology: Topology, free: Mapping[str, int]) -> Room | None:
            # Without a delay, KAI would evict others from a node if the gang could then fit there.
            most = free if self._kai.settings.preemption_delay else self._sizes
            return domains.room_beyond_a_domain(topology, free, most)

        for topology in self._in_use():
            if not (room := find(topology, self._free()) or find(topology, self._sizes)):
                self._pass_over(topology, "its usable GPU nodes are all in one domain")
                continue
            if not self._beyond_our_means(room):
                room = self._wait_for(f"free GPUs in two domains of {topology}", partial(find, topology))
            if bound := self._beyond_our_means(room):
                self._pass_over(topology, f"a gang that fits no domain needs {room.count} GPUs, and {bound}")
                continue
            yield from self._gang(topology, room, minimum=room.count, alone=True)  # it may land in other shares
        self._require_one_tried()

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: node.allocatable for name, node in self._kai.capacity.inventory.items() if not node.unusable}

    def _free(self) -> dict[str, int]:
        return {node: count for node, count in self._kai.cluster.census().free.items() if node in self._sizes}

    def _in_use(self) -> list[Topology]:
        dra.keep_off(Need(1), self._kai.cluster)
        if not (used := [topology for topology in self.all if topology.nodes]):
            raise NotApplicable(f"no GPU node has the labels of {listing(map(str, self.all))}")
        self._kai.capacity.require_safe_to("keep a gang to one domain")
        return used

    def _pass_over(self, topology: Topology, why: str) -> None:
        self._untried.append(f"{topology} was not tried: {why}")

    def _require_one_tried(self) -> None:
        if not self._tried:
            raise NotApplicable("; ".join(self._untried))
        for reason in self._untried:
            evidence.caveat(f"{reason}.")

    def _beyond_our_means(self, room: Room) -> str:
        if room.count > (budget := self._kai.run.gpus.budget):
            return f"gpu_budget is {budget}"
        quota = self._kai.cluster.fitting.fit.room
        return f"the namespace's quota allows {quota}" if quota is not None and room.count > quota else ""

    def _wait_for(self, what: str, find: Callable[[Mapping[str, int]], Room | None]) -> Room:
        patience = self._kai.run.timeouts.gpu
        room = waiting.wait(
            what,
            lambda: find(self._free()),
            within=patience,
            seen=lambda room: listing(room.nodes) if room else "other people's pods hold them",
            explain=lambda _: Busy(f"needs {what}, and there was no room within {duration(patience)}", hint=BUSY_HINT),
            shortest_pause=1,
        )
        assert room
        return room

    def _gang(self, topology: Topology, room: Room, *, minimum: int, alone: bool) -> Iterator["DomainGang"]:
        kai = self._kai
        kai.capacity.exchange(_Exactly(room.count, alone=alone, among=tuple(room.nodes), shares=room.nodes), pin=True)
        self._tried = True
        yield (gang := DomainGang(kai, self._roomy.at_least(minimum), topology, room, minimum))
        gang.remove(*gang.members)


@dataclass(frozen=True, kw_only=True)
class _Exactly(Need):
    """So many GPUs on each node. One request, since two checks that each hold a part would wait for each other."""

    shares: Mapping[str, int]

    def place(self, free: Mapping[str, int], budget: int) -> dict[str, int] | None:
        fits = self.count <= budget and all(free.get(node, 0) >= count for node, count in self.shares.items())
        return dict(self.shares) if fits else None

    def __str__(self) -> str:
        return f"{plural(self.count, 'GPU')} on {listing(self.shares)}"


class DomainGang(Gang):
    """A gang that requires one level of a Topology. Its members may use only the nodes of its `room`."""

    def __init__(self, kai: Kai, queue: Queue, topology: Topology, room: Room, minimum: int) -> None:
        constraint = {"topology": topology.name, "requiredTopologyLevel": room.level}
        group = kai.pod_group(queue, minimum, topology=constraint)
        super().__init__(kai, group, "member", lambda lane: kai.pod(queue, lane, annotations={POD_GROUP: group}))
        self._client, self._queue = kai, queue
        self.topology, self.room = topology, room

    def __str__(self) -> str:
        return f"a gang that requires one {self.room.level} of {self.topology}"

    def add_member_for(self, node: str) -> KaiPod:
        """A member that may use only that node."""
        kai, lane = self._client, f"for {node}"
        kai.capacity.wait_until_free()
        manifest = kai.manifest(self._queue.name, "member", gpus=1, annotations={POD_GROUP: self.name})
        self.members.append(kai.pinned_pod(self._queue, lane, manifest, kai.capacity.inventory[node].hostname))
        return self.members[-1]

    def remove(self, *members: KaiPod) -> None:
        things = [pod.thing for pod in members]
        self._client.cluster.remove(things)
        self._client.run.ledger.strike(things)
        self.members = [pod for pod in self.members if pod not in members]

    def domains(self) -> dict[str, list[str]]:
        """The nodes that members were given, by domain."""
        found: dict[str, list[str]] = {}
        for node in sorted({node for pod in self.members if (node := pod.placed_on())}):
            found.setdefault(self.topology.domain(node, self.room.level) or "no domain", []).append(node)
        return found

    def wait_until_held_back(self) -> None:
        """Wait for KAI to find no room for it. Being placed fails, unless other people's pods have made room."""

        def decided() -> bool:
            refusals = (refusal for pod in self.members for refusal in pod.refusals())
            return any(pod.node for pod in self.members) or any(refusal.reason == NO_ROOM for refusal in refusals)

        self._client.await_scheduler(f"KAI to hold back {self}", self.members, decided)
        if not self.domains():
            evidence.note(f"KAI held back {self}: {next(r for pod in self.members for r in pod.refusals())}")
            return
        self._client.wait_until_bound(self.members, count=len(self.members))
        self.require_one_domain()
        raise Blocked(f"other people's pods made room during the check, so that {self} fitted", hint=BUSY_HINT)

    def require_one_domain(self) -> None:
        if len(found := self.domains()) > 1:
            where = " and ".join(f"{listing(nodes)} in {domain}" for domain, nodes in found.items())
            raise Failed(f"KAI placed {self} in {len(found)} domains: {where}", hint=_PLUGIN_HINT)

    def drop_requirement(self) -> None:
        cluster = self._client.cluster
        self._client.capacity.wait_until_free()
        with evidence.step("Take the topology constraint off the gang"):
            try:
                cluster.api.patch(POD_GROUPS, self.name, {"spec": {"topologyConstraint": None}}, cluster.namespace)
            except Refused as refusal:
                raise cluster.not_admitted("the change to our PodGroup", refusal) from None
