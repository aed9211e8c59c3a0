"""Pods that are pinned to their node and go through a scheduler: where a site demands that, and for DRA."""

import time
from collections import Counter
from typing import Protocol

from seatrial.clients.kubernetes import nodes, removal
from seatrial.clients.kubernetes.ownership import RecordingApi, thing_of
from seatrial.clients.kubernetes.pods import NoRoom, Pod, PodHost, PodState
from seatrial.clients.kubernetes.resources import Json, condition, dig, quantity
from seatrial.clients.kubernetes.scope import Scope
from seatrial.errors import NotAllowed
from seatrial.ledger import Thing
from seatrial.text import plural

_NO_DEVICE = (
    "Look for a DeviceTaintRule, and at the selectors of the DeviceClass. Set kubernetes.device_class to a class "
    "that has this node's GPUs."
)


class ClaimHost(PodHost, Protocol):
    """What a pod with a claim needs from `Kubernetes`."""

    scope: Scope

    @property
    def api(self) -> RecordingApi: ...


class PinnedPod(Pod):
    """It goes through a scheduler, and never waits there."""

    def __init__(self, cluster: PodHost, thing: Thing, purpose: str, manifest: Json, node: str) -> None:
        super().__init__(cluster, thing, f"{purpose} on {node}", manifest)
        self._node, self._submitted = node, time.monotonic()

    @property
    def node(self) -> str:
        return self._node

    def before_submitting(self) -> None:
        """A scheduler would preempt pods of a lower priority to make room, so there must be room already."""
        api, used = self._cluster.api, Counter[str]()
        offered = dig(nodes.find_node(api, self.node), "status", "allocatable", default={})
        for pod in nodes.pods_on(api, self.node):
            used.update(nodes.requests_of(pod))
        asked = nodes.requests_of(self.state.raw).items()
        if short := [key for key, amount in asked if used[key] + amount > quantity(offered.get(key, 0))]:
            raise NoRoom(f"{self.node} has no room for {self}: too little {', '.join(short)}", node=self.node)
        self._submitted = time.monotonic()

    def require_no_trouble(self, state: PodState) -> None:
        super().require_no_trouble(state)
        scheduled = condition(state.raw, "PodScheduled")
        if scheduled.get("reason") == "Unschedulable":
            self._judge_refusal(scheduled.get("message", ""))
        elif not state.node and self._is_overdue:
            raise self._not_scheduled(scheduled.get("message", "no scheduler has answered"))

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() - self._submitted > self._cluster.run.timeouts.react

    def _judge_refusal(self, said: str) -> None:
        if "Insufficient" in said or "Too many pods" in said:
            raise NoRoom(f"{self.node} had no room for {self}: {said}", node=self.node)
        raise self._not_scheduled(said)

    def _not_scheduled(self, said: str, hint: str = "") -> NotAllowed:
        usual = "Name the site's queue in kubernetes.labels or its scheduler in pod_spec, or raise timeouts.react."
        return NotAllowed(f"{self} was not scheduled: {said}", hint=hint or usual, node=self.node)


class ClaimingPod(PinnedPod):
    """It gets `gpus` through a ResourceClaim of its own name, which is made before it and removed after it.

    Kubernetes' scheduler preempts no pod for a claim.
    """

    def __init__(
        self, cluster: ClaimHost, thing: Thing, purpose: str, manifest: Json, node: str, claim: Json, gpus: int
    ) -> None:
        super().__init__(cluster, thing, purpose, manifest, node)
        self._host, self._claim, self._gpus = cluster, claim, gpus
        self._has_counted = False
        self.start_hint = f"Look at the DRA driver's pod, the kubelet and the container runtime of {node}"

    def before_submitting(self) -> None:
        super().before_submitting()
        if self.companion is None:
            claims = self._host.scope.dra.claims
            stored, _ = self._host.api.create_recorded(claims, self._claim, self.namespace)
            self.companion = thing_of(self.thing.system, claims, stored)

    def after_removal(self) -> None:
        """Its GPUs are free only once the claim has gone."""
        if thing := self.companion:
            removal.remove(self._host, self._host.scope.dra.claims, [thing], {})
            self._host.run.ledger.strike([thing])
            self.companion = None

    def claim(self) -> Json:
        """Its ResourceClaim as it is now; empty if that is gone."""
        return self._host.api.find(self._host.scope.dra.claims, self.name, self.namespace) or {}

    def _judge_refusal(self, said: str) -> None:
        """The scheduler may not yet know of our claim, or that an earlier one has gone. It then tries again."""
        if "device class" in said and "does not exist" in said:
            raise self._not_scheduled(said, "Set kubernetes.device_class to one in `kubectl get deviceclasses`.")
        if not any(words in said.lower() for words in ("cannot allocate", "resourceclaim", "resource claim")):
            super()._judge_refusal(said)
        is_overdue = self._is_overdue
        if is_overdue or not self._has_counted:
            self._has_counted = True
            if (free := self._host.scope.dra.free([self.node])[self.node]) < self._gpus:
                room = f"only {plural(free, 'GPU')} can be claimed there now"
                raise NoRoom(f"{self.node} had no room for {self}, as {room}: {said}", node=self.node)
        if is_overdue:
            raise self._not_scheduled(said, _NO_DEVICE)
