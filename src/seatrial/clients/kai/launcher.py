"""Runs a workload as a gang, in a private queue that cannot reclaim, with each rank pinned to its node."""

from dataclasses import replace
from typing import Protocol

from seatrial.allocator import Need, Pool, Reservation
from seatrial.clients.kai import dra
from seatrial.clients.kai.capacity import NOT_ON_CLOSED
from seatrial.clients.kai.client import Kai
from seatrial.clients.kai.context import Shared
from seatrial.clients.kai.workloads import KaiPod
from seatrial.clients.kubernetes import manifests, nodes, states
from seatrial.clients.kubernetes.launcher import candidates
from seatrial.clients.kubernetes.pods import wait_until_started
from seatrial.clients.kubernetes.ranks import Ranks, blaming
from seatrial.clients.kubernetes.resources import Json, dig
from seatrial.errors import NotAllowed
from seatrial.launcher import Launcher, Node, Request
from seatrial.ledger import Thing
from seatrial.workload import Workload

_OTHER_POOL = "it is in another node pool than our pods; kai.node_pool chooses the pool"


class _System(Shared, Pool, Protocol):
    def remove(self, things: list[Thing]) -> None: ...


class KaiLauncher(Launcher):
    """Without a preemption delay, it is not applicable while others run preemptible pods, unless `disruptive`."""

    def __init__(self, system: _System) -> None:
        super().__init__(system)
        self._system = system
        self._gangs: list[_Gang] = []

    def nodes(self) -> list[Node]:
        cluster, found = self._system.cluster, []
        for raw in cluster.scope.objects():
            node = dra.as_kai_has_it(cluster, cluster.scope.describe(raw))
            if cluster.scope.named and node.cause in ("closed", "reserved"):
                node = replace(node, unusable=f"{node.unusable}; {NOT_ON_CLOSED}")
            elif not (node.unusable or self._is_in_pool(raw)):
                node = replace(node, unusable=_OTHER_POOL, cause="reserved")
            found.append(node)
        return found

    def nodes_outside_scope(self) -> list[Node]:
        """`fabric.partner` may be one of them."""
        cluster, in_pool = self._system.cluster, self._system.install.settings.in_pool
        return [
            node if node.unusable or in_pool(node.name) else replace(node, unusable=_OTHER_POOL, cause="reserved")
            for node in (dra.as_kai_has_it(cluster, each) for each in cluster.scope.outside())
        ]

    def idle_nodes(self) -> list[Node]:
        idle = {node.name for node in self._system.cluster.launcher().idle_nodes()}
        return [node for node in self.nodes() if node.name in idle and not node.unusable]

    def most_gpus(self) -> int | None:
        return self._system.cluster.launcher().most_gpus()

    def need(self, workload: Workload, among: tuple[str, ...]) -> Need:
        """Without a delay, the run's other pods roam, and our pinned gang could have them consolidated away."""
        in_pool = among or tuple(node.name for node in self.gpu_nodes() if not node.unusable)
        return replace(super().need(workload, in_pool), alone=not self._system.install.settings.preemption_delay)

    def start(self, request: Request) -> Ranks:
        known = self.idle_nodes if request.exclusive else self.nodes
        names = request.nodes or candidates(known(), request.size)[: request.size]
        hostnames = {name: self._hostname(name) for name in names}
        self._gangs.append(gang := _Gang(self._system, request, hostnames))
        with gang.removed_on_trouble():
            gang.submit()
        return gang

    def close(self) -> None:
        while self._gangs:
            self._gangs.pop().kai.close()

    def _hostname(self, name: str) -> str:
        self._system.cluster.scope.require(name)
        raw = nodes.find_node(self._system.cluster.api, name)
        if raw is None or not self._is_in_pool(raw):
            raise NotAllowed(f"{name} takes no work: {_OTHER_POOL if raw else 'there is no such node'}", node=name)
        if self._system.cluster.scope.named and (closed := states.obstacle(raw, self._system.cluster.section).text):
            raise NotAllowed(f"{name} takes no work: {closed}; {NOT_ON_CLOSED}", node=name)
        return str(dig(raw, "metadata", "labels", nodes.HOSTNAME, default=name))

    def _is_in_pool(self, node: Json) -> bool:
        settings = self._system.install.settings
        return bool(dig(node, "metadata", "labels", settings.pool_label, default="") == settings.pool)


class _Gang(Ranks):
    """`hostnames` has each rank's node, in order."""

    def __init__(self, system: _System, request: Request, hostnames: dict[str, str]) -> None:
        super().__init__(system.cluster, request, system.name)
        self._kai_system, self._hostnames = system, hostnames
        self._members: list[KaiPod] = []
        self.kai = self._new_client()

    def submit(self) -> None:
        if self._members:  # again, with another image
            self.kai, self._members = self._new_client(), []
        kai, request = self.kai, self.request
        self.require_idle(self._hostnames)
        kai.capacity.pin_as_reserved()
        kai.capacity.wait_until_free()
        queue = kai.queue_for(request.size * request.gpus)
        group = kai.pod_group(queue, request.size)
        self.create_address_map()
        for rank, (node, hostname) in enumerate(self._hostnames.items()):
            if rank and rank == request.size - 1:  # KAI acts on a gang once it has its last member
                kai.capacity.wait_until_free()
            manifest = self.manifest_for(node)
            if not request.gpus and node not in kai.capacity.inventory:
                manifests.drop_gpu_runtime(manifest["spec"])
            manifest["metadata"]["annotations"][nodes.POD_GROUP] = group
            with blaming(node):
                pod = kai.pinned_pod(queue, f"{request.purpose} on {node}", self.as_rank(manifest, rank), hostname)
            self._members.append(pod)
            self.pods.append(pod)

    def wait_until_admitted(self) -> None:
        self.kai.await_scheduler("the gang to be bound", self._members, lambda: all(pod.node for pod in self.pods))
        wait_until_started(self.pods, or_held=True)

    def remove(self) -> None:
        super().remove()
        if things := self.kai.created:
            self._kai_system.remove(things)
            self.kai.run.ledger.strike(things)
            things.clear()
        self.kai.close()

    def _new_client(self) -> Kai:
        request = self.request
        held = dict.fromkeys(self._hostnames, request.gpus) if request.gpus else {}
        patience = 0 if request.exclusive else request.patience
        return Kai(self._kai_system, lambda: Reservation("", held), patience=patience)
