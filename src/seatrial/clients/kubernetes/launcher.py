"""Runs workloads in pods put straight onto their nodes. No scheduler sees them pending, so they can evict no one.

Where a site forbids that, or gives out GPUs through DRA, a pod is pinned to its node and given to the scheduler, but
only when the node has room.
"""

import random
from collections.abc import Mapping
from typing import Protocol

from seatrial import evidence, waiting
from seatrial.clients.kubernetes import manifests, nodes
from seatrial.clients.kubernetes.devices import Offer
from seatrial.clients.kubernetes.ownership import RecordingApi
from seatrial.clients.kubernetes.pinned import ClaimingPod, PinnedPod
from seatrial.clients.kubernetes.pods import NoRoom, Pod, wait_until_started
from seatrial.clients.kubernetes.ranks import RankHost, Ranks, blaming
from seatrial.clients.kubernetes.resources import PODS, Json
from seatrial.errors import Blocked
from seatrial.launcher import Launcher, Node, Request
from seatrial.ledger import Thing
from seatrial.text import plural

_RETRIES = 3


class LauncherHost(RankHost, Protocol):
    """What the launcher needs from `Kubernetes`."""

    name: str

    @property
    def api(self) -> RecordingApi: ...

    @property
    def gpu_pool(self) -> str: ...

    def free_gpus(self) -> Mapping[str, int]: ...

    def gpu_nodes(self) -> list[nodes.GpuNode]: ...

    def gpu_node(self, name: str) -> nodes.GpuNode | None: ...

    def submit(self, pod: Pod) -> Pod: ...


class KubernetesLauncher(Launcher):
    def __init__(self, cluster: LauncherHost) -> None:
        super().__init__(cluster)
        self._cluster = cluster

    def nodes(self) -> list[Node]:
        scope = self._cluster.scope
        return [scope.describe(node, named=scope.named) for node in scope.objects()]

    def nodes_outside_scope(self) -> list[Node]:
        return self._cluster.scope.outside()

    def gpu_nodes(self) -> list[Node]:
        """As one process of the run listed them."""
        return [nodes.describe(node) for node in self._cluster.gpu_nodes()]

    def idle_nodes(self) -> list[Node]:
        cluster = self._cluster
        pods = cluster.api.items(PODS, fields=nodes.UNFINISHED)
        taken = {pod["spec"]["nodeName"] for pod in pods if nodes.is_others_work(pod, cluster.section, cluster.run.id)}
        return [node for node in self.nodes() if not node.unusable and node.name not in taken]

    def most_gpus(self) -> int | None:
        return self._cluster.fitting.fit.most_gpus or self._cluster.section.gpus_per_pod

    def draft(self, request: Request, node: str) -> Json:
        """The pod that `start` would submit for a request of one rank, for a dry run."""
        ranks = _DirectPods(self._cluster, request, [node])
        manifest, fitting = ranks.as_rank(ranks.manifest_for(node), 0), self._cluster.fitting
        is_claiming = request.gpus and self._cluster.scope.offer_to_claim(node)
        return (fitting.place_with_claim if is_claiming else fitting.place)(manifest, node)

    def start(self, request: Request) -> Ranks:
        known = self.idle_nodes if request.exclusive else self.nodes
        launch = _DirectPods(self._cluster, request, list(request.nodes) or candidates(known(), request.size))
        with launch.removed_on_trouble():
            launch.submit()
        return launch


class _DirectPods(Ranks):
    """The ranks go onto the first of `candidates`. The others stand in for a node that has no room."""

    def __init__(self, cluster: LauncherHost, request: Request, candidates: list[str]) -> None:
        super().__init__(cluster, request, cluster.name)
        self._cluster, self._candidates = cluster, candidates

    def submit(self) -> None:
        request = self.request
        self.require_idle(self._candidates[: request.size])
        self.create_address_map()
        for rank, node in enumerate(self._candidates[: request.size]):
            with blaming(node):
                manifest = self.as_rank(self.manifest_for(node), rank)
                self.pods.append(pod_on(self._cluster, node, manifest, request.purpose))

    def wait_until_admitted(self) -> None:
        """A scheduler may put another pod of this run on the cards that were reserved here; those are waited for."""
        for retries in range(_RETRIES, -1, -1):
            try:
                wait_until_started(self.pods, or_held=True)
                break
            except NoRoom as refusal:
                self.remove()
                has_spare = len(self._candidates) > self.request.size
                if not retries or not (has_spare or self.request.gpus):
                    raise
                evidence.retry(refusal.reason)
                if has_spare:
                    self._candidates.remove(refusal.node)
                else:
                    self._wait_for_cards(refusal)
                self.submit()

    def _wait_for_cards(self, refusal: NoRoom) -> None:
        """Wait until the run's other pods have left enough cards of the node; give up if other people took them."""
        cluster, section, node, gpus = self._cluster, self._cluster.section, refusal.node, self.request.gpus

        def idle() -> float:
            known, pods = cluster.gpu_node(node), list(nodes.pods_on(cluster.api, node))
            if known is None or nodes.take_census([known], pods, section, cluster.run.id).free.get(node, 0) < gpus:
                raise refusal
            return known.allocatable - sum(nodes.requests_of(pod).get(section.gpu_resource, 0) for pod in pods)

        waiting.wait(
            f"this run's other pods to leave {node}",
            idle,
            lambda cards: cards >= gpus,
            within=cluster.run.timeouts.gpu,
            seen=lambda cards: f"{plural(cards, 'GPU')} idle",
            explain=lambda _: refusal,
            shortest_pause=0.5,
        )


def candidates(known: list[Node], size: int) -> list[str]:
    """The usable nodes, for `size` ranks that take any: GPU nodes first, and in an order that spreads our pods."""
    usable = [node for node in known if not node.unusable]
    if len(usable) < size:
        raise Blocked(f"needs {plural(size, 'node')}, and only {len(usable)} take work")
    random.shuffle(usable)
    return [node.name for node in sorted(usable, key=lambda node: not node.gpus)]


def pod_on(cluster: LauncherHost, node: str, manifest: Json, purpose: str) -> Pod:
    """Submit `manifest` to `node`. If `--nodes` names that node, the pod tolerates its taints."""
    cluster.scope.require(node)
    if manifests.gpus_of(manifest, cluster.section) and (offer := cluster.scope.offer_to_claim(node)):
        return claiming_pod_on(cluster, node, manifest, purpose, offer)
    thing = Thing(cluster.name, PODS.kind, manifest["metadata"]["name"], cluster.namespace)
    if cluster.fitting.place(manifest, node)["spec"].get("nodeName"):
        return cluster.submit(Pod(cluster, thing, f"{purpose} on {node}", manifest))
    return cluster.submit(PinnedPod(cluster, thing, purpose, manifest, node))


def claiming_pod_on(cluster: LauncherHost, node: str, manifest: Json, purpose: str, offer: Offer) -> ClaimingPod:
    """As `pod_on`, with a ResourceClaim in place of the GPUs that `manifest` asks for."""
    name, gpus = manifest["metadata"]["name"], manifests.gpus_of(manifest, cluster.section)
    thing, claim = Thing(cluster.name, PODS.kind, name, cluster.namespace), cluster.fitting.claim(name, offer, gpus)
    pod = ClaimingPod(cluster, thing, purpose, cluster.fitting.place_with_claim(manifest, node), node, claim, gpus)
    cluster.submit(pod)
    return pod
