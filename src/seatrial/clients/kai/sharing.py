"""Pods that share a GPU, and the reservation pods that hold the card for them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Protocol

from seatrial import evidence, waiting
from seatrial.clients.kai.admission import NO_SHARING_HINT
from seatrial.clients.kai.capacity import Capacity
from seatrial.clients.kai.context import Context
from seatrial.clients.kai.locks import acquire_lock
from seatrial.clients.kai.objects import FRACTION, GPU_MEMORY
from seatrial.clients.kai.queues import Queue
from seatrial.clients.kai.workloads import KaiPod
from seatrial.clients.kubernetes.nodes import GPU_GROUP, UNFINISHED, GpuNode, describe, gpu_groups, pods_on
from seatrial.clients.kubernetes.resources import PODS, Json, dig
from seatrial.errors import Blocked, Failed, NotAllowed, NotApplicable, Trouble
from seatrial.naming import RUN_LABEL
from seatrial.text import duration, listing

_MEMORY_LABEL = "nvidia.com/gpu.memory"
_MOST = 0.97  # of a card, so that a second pod still fits


class _Kai(Context, Protocol):
    capacity: Capacity

    def pod(self, queue: Queue, name: str, *, gpus: int, annotations: dict[str, str]) -> KaiPod: ...


class Sharing:
    def __init__(self, kai: _Kai) -> None:
        self._kai = kai
        self.in_use = False

    def pod(self, queue: Queue, name: str, *, fraction: float | None = None, mib: int | None = None) -> KaiPod:
        """A pod with a `fraction` of a card or `mib` of its memory. KAI denies one that asks for a whole GPU too."""
        if not self.in_use:  # two checks' pods would be packed onto each other's cards
            self._kai.capacity.keep_to_whole_cards()
            acquire_lock(self._kai, f"GPU sharing in run {self._kai.run.id}")
            self.in_use = True
        annotations = {GPU_MEMORY: str(mib)} if mib else {FRACTION: str(fraction)}
        try:
            return self._kai.pod(queue, name, gpus=0, annotations=annotations)
        except NotAllowed as refusal:
            refusal.hint = f"{refusal.hint} {NO_SHARING_HINT}".strip()
            raise

    def fraction_for_own_card(self, least: float) -> float:
        """`least`, or as much as keeps a pod, and the small one after it, off others' cards on the reserved nodes."""
        self._kai.capacity.keep_to_whole_cards()
        shares: list[float] = []
        for node in self._kai.capacity.nodes:
            pods = pods_on(self._kai.cluster.api, node)
            sharers = (pod for pod in pods if pod["metadata"]["namespace"] != self._kai.settings.reservation_namespace)
            shares += shares_by_card(sharers, self._memory(node))
        return fraction_beside(shares, least)

    def require_packing(self) -> None:
        if self._kai.settings.spreads:
            raise NotApplicable(
                "KAI's placement strategy is spread, so it puts sharing pods on different cards while it can"
            )

    def card_memory(self, node: str) -> int:
        """MiB, as KAI reads it. 0 if no node of its kind says, as without feature discovery or with unified memory."""
        if memory := self._memory(node):
            return memory
        lack = f"{node} has no usable {_MEMORY_LABEL} label, without which KAI places no gpu-memory pod there"
        inventory = self._kai.capacity.inventory
        if node in inventory and (peers := labelled_peers(inventory[node], inventory.values())):
            raise Failed(f"{lack}; {peers[0]} has one", hint="GPU feature discovery sets that label.")
        evidence.caveat(f"Sharing by gpu-memory is not proven: {lack}. GPU feature discovery sets that label.")
        return 0

    def card(self, pod: KaiPod) -> str:
        """KAI's name for the card that a bound pod is on."""
        groups = gpu_groups(pod.state.labels)
        if not groups:
            raise Failed(f"{pod} runs on {pod.node} without a {GPU_GROUP} label: KAI reserved no card for it")
        return groups[0]

    def require_no_strangers(self, *pods: KaiPod) -> None:
        """KAI packs onto any shared card with room, so other people's pods there may have kept ours apart."""
        if strangers := [name for pod in pods for name in self._strangers(self.card(pod))]:
            raise Blocked(f"KAI packed our pods onto cards that others use: {listing(strangers, 3)}")

    def holders(self, card: str) -> dict[str, str]:
        """The reservation pods of a card, each with the UUID that it holds."""
        mirror = self._kai.watch(PODS, self._kai.settings.reservation_namespace, labels=f"{GPU_GROUP}={card}")
        return {
            pod["metadata"]["name"]: dig(pod, "metadata", "annotations", "run.ai/reserve_for_gpu_index", default="")
            for pod in mirror.objects()
        }

    def wait_until_released(self, card: str) -> None:
        patience = self._kai.run.timeouts.react

        def explain(holders: dict[str, str]) -> Trouble:
            if strangers := self._strangers(card):
                return Blocked(f"the card stays reserved for other people's pods: {listing(strangers, 3)}")
            return Failed(
                f"the reservation pod {listing(holders)} still holds its GPU {duration(patience)} after the last "
                "sharing pod was deleted, so nobody can use the card",
                hint="Look at the log of KAI's binder.",
            )

        waiting.wait(
            "the reservation of the shared card to be released",
            lambda: self.holders(card),
            lambda holders: not holders,
            within=patience,
            seen=lambda holders: f"held by {listing(holders)}" if holders else "released",
            explain=explain,
            pause=self._kai.cluster.changes.pause,
        )

    def _memory(self, node: str) -> int:
        known = self._kai.capacity.inventory.get(node)
        label = known.labels.get(_MEMORY_LABEL, "") if known else ""
        return int(label) if label.isdecimal() else 0

    def _strangers(self, card: str) -> list[str]:
        selector = f"{GPU_GROUP}={card},{RUN_LABEL}!={self._kai.run.id}"
        found = (
            pod["metadata"] for pod in self._kai.cluster.api.items(PODS, labels=selector, fields=UNFINISHED, brief=True)
        )
        holders = self._kai.settings.reservation_namespace
        return [f"{pod['namespace']}/{pod['name']}" for pod in found if pod["namespace"] != holders]


def labelled_peers(node: GpuNode, others: Iterable[GpuNode]) -> list[str]:
    """Those of its type, pool and model that say how much memory their cards have."""
    model = describe(node).kind
    alike = (other for other in others if other.group == node.group and model in ("", describe(other).kind))
    return [other.name for other in alike if other.labels.get(_MEMORY_LABEL, "").strip("0").isdecimal()]


def shares_by_card(pods: Iterable[Json], memory: int) -> list[float]:
    """How much of each shared card these pods hold. A request in a form that we do not know counts as nothing."""
    shares: dict[str, float] = defaultdict(float)
    for pod in pods:
        asked = dig(pod, "metadata", "annotations", default={})
        try:
            share = float(asked.get(FRACTION) or 0) or int(asked.get(GPU_MEMORY) or 0) / memory
        except (ValueError, ZeroDivisionError):
            share = 0
        for card in gpu_groups(dig(pod, "metadata", "labels", default={})):
            shares[card] += share
    return list(shares.values())


def fraction_beside(shares: Iterable[float], least: float) -> float:
    """More than is left of any card with these shares, and more than is taken: KAI packs onto the fullest that fits."""
    return round(min(_MOST, max([least, *(max(share, 1 - share) + 0.02 for share in shares)])), 2)
