"""Runs a workload as a gang, in a private queue that cannot reclaim, with each rank pinned to its node."""

from dataclasses import replace
from typing import Protocol

from seatrial.allocator import Need, Pool, Reservation
from seatrial.clients.kai.capacity import NOT_ON_CLOSED
from seatrial.clients.kai.client import Kai
from seatrial.clients.kai.context import Shared
from seatrial.clients.kai.workloads import KaiPod
from seatrial.clients.kubernetes import nodes, states
from seatrial.clients.kubernetes.launcher import candidates
from seatrial.clients.kubernetes.pods import wait_until_started
from seatrial.clients.kubernetes.ranks import Ranks, blaming
from seatrial.clients.kubernetes.resources import NODES, Json, dig
from seatrial.errors import NotAllowed
from seatrial.launcher import Launcher, Node, Request
from seatrial.ledger import Thing
from seatrial.workload import Workload

_OTHER_POOL = "it is in another node pool than our pods"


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
            node = nodes.describe_any(raw, cluster.section)
            if cluster.scope.named and node.cause in ("closed", "reserved"):
                node = replace(node, unusable=f"{node.unusable}; {NOT_ON_CLOSED}")
            elif not (node.unusable or self._is_in_pool(raw)):
                node = replace(node, unusable=_OTHER_POOL, cause="reserved")
            found.append(node)
        return found

    def need(self, workload: Workload, among: tuple[str, ...]) -> Need:
        """Without a delay, the run's other pods roam, and our pinned gang could have them consolidated away."""
        in_pool = among or tuple(node.name for node in self.gpu_nodes() if not node.unusable)
        return replace(super().need(workload, in_pool), alone=not self._system.install.settings.preemption_delay)

    def start(self, request: Request) -> Ranks:
        names = request.nodes or candidates(self.nodes(), request.size)[: request.size]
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
        raw = self._system.cluster.api.find(NODES, name)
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
        held = dict.fromkeys(hostnames, request.gpus) if request.gpus else {}
        self.kai = Kai(system, lambda: Reservation("", held), patience=request.patience)

    def submit(self) -> None:
        kai, request = self.kai, self.request
        kai.capacity.pin_as_reserved()
        kai.capacity.wait_until_free()
        queue = kai.queue_for(request.size * request.gpus)
        group = kai.pod_group(queue, request.size)
        self.create_address_map()
        for rank, (node, hostname) in enumerate(self._hostnames.items()):
            if rank and rank == request.size - 1:  # KAI acts on a gang once it has its last member
                kai.capacity.wait_until_free()
            manifest = kai.cluster.manifest(request.purpose, request.script, gpus=request.gpus, image=request.image)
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
