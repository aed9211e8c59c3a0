"""Keeps a check from evicting anyone: where its pods may go, and whether there is room for them just now.

A pending pod makes KAI evict others in two ways. With quota it can reclaim. If it fits no node that it may use while
GPUs are idle elsewhere, as a pinned or multi-GPU pod may, KAI consolidates. A preemption delay rules out both.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from seatrial import evidence, waiting
from seatrial.allocator import Need, Reservation
from seatrial.clients.kai import dra
from seatrial.clients.kai.context import Context
from seatrial.clients.kubernetes.nodes import Census, GpuNode, describe, pods_on, requests_of, take_census
from seatrial.clients.kubernetes.resources import quantity
from seatrial.errors import Blocked, Busy, Failed, NotAllowed, NotApplicable
from seatrial.text import duration, listing, plural

_MOST_HOSTNAMES = 200  # in one pod's affinity


class Capacity:
    """The GPUs that the allocator holds for one check. If others take them, it waits for `patience` seconds."""

    def __init__(self, kai: Context, reserved: Callable[[], Reservation], patience: float | None = None) -> None:
        self._kai, self._cluster, self._reserved = kai, kai.cluster, reserved
        self._pinned = False
        self._patience = kai.run.timeouts.gpu if patience is None else patience

    @cached_property
    def _held(self) -> list[Reservation]:
        return [self._reserved()]

    @property
    def nodes(self) -> dict[str, int]:
        return {node: count for reservation in self._held for node, count in reservation.nodes.items()}

    @property
    def count(self) -> int:
        return sum(self.nodes.values())

    @cached_property
    def inventory(self) -> dict[str, GpuNode]:
        return {node.name: node for node in self._cluster.gpu_nodes()}

    @cached_property
    def _first_census(self) -> Census:
        return self._cluster.census()

    @property
    def _tenants(self) -> int:
        return self._first_census.preemptible

    @property
    def may_take_risks(self) -> bool:
        """Whether a pod may have quota or be pinned: it has a delay, nobody can be evicted, or the site agrees."""
        return self._kai.settings.preemption_delay or self._kai.run.profile.disruptive or not self._tenants

    @property
    def most_in_one_pod(self) -> int:
        """The GPUs that the site lets one pod have, up to the whole budget."""
        if any(describe(self.inventory[node]).shared for node in self.nodes if node in self.inventory):
            return 1  # two slices may be of one card, or be refused
        return min(self._cluster.launcher().most_gpus() or self._kai.run.gpus.budget, self._kai.run.gpus.budget)

    def require_safe_to(self, risk: str) -> None:
        """Raise `NotApplicable` if doing `risk`, such as "pin a pod to a node", could evict someone here."""
        if not self.may_take_risks:
            raise NotApplicable(
                f"it could evict others here: it must {risk}, this KAI has no preemption delay, others run "
                f"{plural(self._tenants, 'preemptible pod')}, and the profile does not say `disruptive: true`"
            )

    def allow_quota(self, gpus: float) -> None:
        """Quota is the right to reclaim, so a queue gets only as much as we hold free GPUs for."""
        self.require_safe_to("give a queue quota")
        if gpus > self.count:
            raise Failed(f"the check gives a queue a quota of {gpus:g}, more than its gpu marker reserves")
        self.wait_until_free()

    def pin(self) -> None:
        """Keep the check's pods on the reserved nodes. Call it before the first pod."""
        self.require_safe_to("pin a pod to a node")
        if not self._kai.settings.preemption_delay:  # the run's other pods roam, and could be consolidated away
            self._exchange([Need(self.count, alone=True)])
        self._move_into_shard()
        self._pinned = True

    def keep_to_whole_cards(self) -> None:
        """Where some nodes of the pool hand out slices, keep the check's pods on the others."""
        usable = [node for node in self.inventory.values() if not node.unusable and self._in_shard({node.name: 0})]
        whole = tuple(node.name for node in usable if not describe(node).shared)
        if len(whole) == len(usable):
            return
        if not whole:
            raise NotApplicable("every GPU node hands out MIG or time slices, and KAI shares only whole cards")
        self.require_safe_to("pin a pod to a node")
        if not self.nodes.keys() <= set(whole):
            self._exchange([Need(self.count, among=whole, alone=not self._kai.settings.preemption_delay)])
        self._pinned = True

    def pin_as_reserved(self) -> None:
        """As `pin`, for a caller that has itself reserved the right nodes, in the right way."""
        self.require_safe_to("pin a pod to a node")
        self._pinned = True

    def exchange(self, need: Need, *, pin: bool = False) -> None:
        """Give up the reservation for `need`, or for nothing if its count is 0. No pod of the check may hold a GPU."""
        if pin:
            self.require_safe_to("pin a pod to a node")
        self._exchange([self._kai.system.confine(need)] if need.count else [])
        self._pinned = pin

    def take_whole_nodes(self) -> None:
        """Exchange the reservation for every free GPU of the fewest nodes that have two in all, and pin to them."""
        self.require_safe_to("fill a node")
        self._cluster.census(fresh=True)
        free = self._free_in_shard()

        def drawback(node: str) -> tuple[bool, bool, int]:
            """A node that others use may come to have more room than was counted."""
            idle = node in self.inventory and self.inventory[node].allocatable == free[node]
            return free[node] > self._kai.run.gpus.budget, not idle, free[node]

        roomy = [node for node, count in free.items() if count >= 2]
        chosen = [min(roomy, key=drawback)] if roomy else [node for node, count in free.items() if count][:2]
        if sum(free[node] for node in chosen) < 2:
            raise Blocked("needs 2 free GPUs in the node pool, and others have just taken them")
        self._exchange([Need(free[node], node=node, alone=len(chosen) == 1) for node in chosen])
        self._pinned = True

    def require_no_surplus(self) -> None:
        """A check that has filled its nodes proves nothing once others have left room on them."""
        for node, count in self.nodes.items():
            if self._cluster.census_of(node).free.get(node, 0) > count:
                raise Blocked(f"other people's pods left {node} during the check, so it was no longer full")

    def hostnames_for(self, *, harmless: bool) -> list[str]:
        """The nodes that a pod must run on, or none if it may roam.

        A pod that cannot evict is held to the reserved nodes while nobody else competes, which keeps the allocator's
        books exact. Among other people's work, a pod that roams is both safer and likelier to find room.
        With `--nodes`, no pod roams beyond the named nodes.
        """
        if self._cluster.scope.named:
            self.require_safe_to("pin a pod to a node")
            named = [self.inventory[node] for node in self.nodes or self.inventory]
            if closed := [node for node in named if node.closed]:
                raise NotAllowed(f"{closed[0].name} takes no work: {closed[0].closed}; {NOT_ON_CLOSED}")
            return [node.hostname for node in named]
        if self._pinned or (harmless and self.nodes and not self._tenants and self._in_shard(self.nodes)):
            return self._hostnames(self.nodes)
        return []

    def running_hostnames(self) -> list[str]:
        """The pool's usable GPU nodes, or the freest of very many. No new node can serve a pod that is kept to them."""
        free = {node: count for node, count in self._first_census.free.items() if self._kai.settings.in_pool(node)}
        freest = sorted(free, key=free.__getitem__, reverse=True)[:_MOST_HOSTNAMES]
        return self._hostnames(sorted({*freest, *self.nodes}))

    def wait_until_free(self) -> None:
        """Before each submit: what was reserved must still be free of other people's pods."""
        patience = self._patience
        if self.nodes and self.shortage():
            waiting.wait(
                "other people's pods to free the reserved GPUs",
                lambda: self._kai.guarded(self.shortage()),
                lambda shortage: not shortage,
                within=patience,
                explain=lambda shortage: Busy(f"{shortage}, for {duration(patience)}", hint=BUSY_HINT),
                shortest_pause=1,
            )

    def require_room_for(self, requests: Mapping[str, str], what: str) -> None:
        """Where a pod that fits no node could evict someone, each reserved GPU needs this much free beside it."""
        if self.may_take_risks:
            return
        section, api = self._cluster.section, self._cluster.api
        ours = requests_of({"spec": {"containers": [{"resources": section.resources}]}})
        for name, count in self.nodes.items():
            needs = {key: str(count * max(quantity(text), ours.get(key, 0))) for key, text in requests.items()}
            larger = section.model_copy(update={"resources": {"requests": needs}})
            nodes = filter(None, [self._cluster.gpu_node(name)])
            if not take_census(nodes, pods_on(api, name), larger, self._kai.run.id).free.get(name):
                amounts = " and ".join(f"{text} {key}" for key, text in requests.items())
                raise Busy(f"other people's pods leave no room on {name} for {what} ({amounts})", hint=BUSY_HINT)

    def shortage(self) -> str:
        """How other people's pods have cut into the reservation, or an empty string."""
        short = [node for node, count in self.nodes.items() if self._cluster.census_of(node).free.get(node, 0) < count]
        if not short or (not self._pinned and sum(self._free_in_shard().values()) >= self.count):
            return ""
        return f"other people's pods have taken the room reserved on {listing(short)}"

    def is_contested(self) -> bool:
        """Whether others may be the reason that a pod finds no room."""
        return bool(self.shortage() or self._cluster.census().preemptible)

    require_leave_to = require_safe_to  # the names of the first release
    wait_until_there = wait_until_free

    def _hostnames(self, nodes: Iterable[str]) -> list[str]:
        return [self.inventory[node].hostname if node in self.inventory else node for node in nodes]

    def _free_in_shard(self) -> dict[str, int]:
        return {node: count for node, count in self._cluster.census().free.items() if self._in_shard({node: count})}

    def _in_shard(self, nodes: dict[str, int]) -> bool:
        return all(map(self._kai.settings.in_pool, nodes))

    def _move_into_shard(self) -> None:
        if not self._in_shard(self.nodes):
            free = self._free_in_shard()
            if not free:
                raise Blocked("no usable GPU node is in the node pool of our pods", hint="Check kai.node_pool.")
            alone = not self._kai.settings.preemption_delay
            self._exchange([Need(self.count, node=max(free, key=free.__getitem__), alone=alone)])

    def _exchange(self, needs: list[Need]) -> None:
        allocator = self._kai.run.gpus
        while self._held:
            allocator.release(self._held.pop())
        self._held.extend(allocator.reserve(self._cluster, dra.keep_off(need, self._cluster)) for need in needs)
        evidence.current().gpus = self.count or evidence.current().gpus


NOT_ON_CLOSED = "KAI does not use closed nodes, also with --nodes, but the `kubernetes` launcher does"
BUSY_HINT = "Run when the cluster is less busy, or raise timeouts.gpu."
