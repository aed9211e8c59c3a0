"""Follows KAI's evictions in every namespace, and stops the run if one of its pods has cost anyone else theirs."""

from typing import TYPE_CHECKING

from seatrial import evidence, naming
from seatrial.clients.kai.objects import Eviction
from seatrial.clients.kubernetes.api import Forbidden
from seatrial.clients.kubernetes.mirror import Mirror
from seatrial.clients.kubernetes.resources import EVENTS, Json

if TYPE_CHECKING:
    from seatrial.clients.kubernetes.system import Kubernetes

_EVICTIONS = "reason=Evict"


class Audit:
    def __init__(self, cluster: "Kubernetes") -> None:
        self._cluster = cluster
        self._ours: list[Eviction] = []
        self._scope = ""
        try:
            self._mirror = self._follow()
        except Forbidden:
            self._scope = cluster.namespace
            self._mirror = self._follow()

    def require_running(self) -> None:
        self._mirror.require_fresh()
        if self._scope:
            evidence.caveat("Evictions of other people's pods were not audited: events are not readable cluster-wide.")

    def evictions_of(self, group: str) -> list[Eviction]:
        self._mirror.require_fresh()
        return [eviction for eviction in self._ours if eviction.victim == group]

    def close(self) -> None:
        self._mirror.close()

    def _follow(self) -> Mirror:
        cluster = self._cluster
        return Mirror(cluster.api, cluster.changes, EVENTS, self._scope, fields=_EVICTIONS, listener=self._judge)

    def _judge(self, event: Json, _: bool) -> None:
        eviction, run = Eviction.of(event), self._cluster.run
        if _belongs_to(run.id, eviction.victim):
            self._ours.append(eviction)
        elif _belongs_to(run.id, eviction.evictor):
            run.stop(
                f"KAI evicted someone else's work because of us: pod group {eviction.namespace}/{eviction.victim}, "
                f"by {eviction.action}, for {eviction.evictor}. Tell its owner"
            )


def _belongs_to(run: str, group: str) -> bool:
    """The pod-grouper names a pod's group `pg-POD-UID`."""
    stamp = naming.read_name(group.removeprefix("pg-"))
    return stamp is not None and stamp.run == run
