"""The queues that a check submits to: private ones, or ones that an admin made for us."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from seatrial import evidence, waiting
from seatrial.clients.kai import pools
from seatrial.clients.kai.capacity import Capacity
from seatrial.clients.kai.context import Context
from seatrial.clients.kai.locks import acquire_lock
from seatrial.clients.kai.objects import QUEUES
from seatrial.clients.kai.site_queues import UNLIMITED, QueueTree
from seatrial.clients.kubernetes import manifests
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.resources import Json, dig, quantity
from seatrial.errors import Blocked, NotAllowed, NotApplicable
from seatrial.text import listing, plural

# Non-preemptible pods need quota for everything that they request. In millicores and in millions of bytes.
_ROOM_FOR_OUR_PODS = {"cpu": 16_000, "memory": 64_000}
_ADMIN_HINT = "Have an admin apply deploy/queues.yaml, and list its leaf queues in kai.admin_queues."


class _Kai(Context, Protocol):
    capacity: Capacity


@dataclass(frozen=True)
class Usage:
    """GPUs in a queue's status."""

    allocated: float
    requested: float

    def __str__(self) -> str:
        return f"{plural(self.allocated, 'GPU')} allocated and {self.requested:g} requested"


class Queue:
    """A queue to submit to, and the root above it."""

    def __init__(self, kai: _Kai, name: str, parent: "Queue | None" = None) -> None:
        self._kai = kai
        self.name = name
        self.parent = parent

    def __str__(self) -> str:
        return f"queue {self.name}"

    def set(self, **amounts: float) -> None:
        """Change amounts such as `gpu_limit=2` or `cpu_quota=1000`. A quota is set on the root too."""
        _require_own(self._kai)
        if amounts.get("gpu_quota"):
            self._kai.capacity.allow_quota(amounts["gpu_quota"])
        if self.parent and (quotas := {key: value for key, value in amounts.items() if key.endswith("_quota")}):
            self.parent.set(**quotas)
        with evidence.step(f"Set {_spell(amounts)} on {self}"):
            try:
                self._kai.cluster.api.patch(QUEUES, self.name, {"spec": {"resources": _resources(amounts)}})
            except Refused as refusal:
                if refusal.status == 404:
                    raise
                raise self._kai.cluster.not_admitted(f"the change to {self}", refusal) from None

    def stored(self, *keys: str) -> dict[str, float]:
        """What the API server holds for amounts named as in `set`."""
        resources = dig(self._kai.cluster.api.get(QUEUES.path(name=self.name)), "spec", "resources")
        return {key: dig(resources, *key.split("_"), default=0) for key in keys}

    def wait_until_it_counts(self, *, allocated: float, requested: float) -> None:
        """The status of this queue and of its root must both come to these numbers of GPUs."""
        wanted, gpu = Usage(allocated, requested), self._kai.cluster.section.gpu_resource
        for queue in filter(None, (self, self.parent)):
            mirror = self._kai.watch(QUEUES, fields=f"metadata.name={queue.name}")
            waiting.wait(
                f"the status of {queue} to show {wanted}",
                lambda: self._kai.guarded(read_usage(mirror.find(queue.name) or {}, gpu)),  # noqa: B023
                wanted.__eq__,
                within=self._kai.run.timeouts.react,
                hint="Look at KAI's queue-controller and podgroup-controller.",
                pause=self._kai.cluster.changes.pause,
            )


class Queues:
    """Makes a check's queues, always as leaves under a root of their own, since older releases run nothing else."""

    def __init__(self, kai: _Kai) -> None:
        self._kai = kai
        self._admin_made = kai.section.admin_queues

    def single(self, amounts: dict[str, float]) -> Queue:
        """The root has the leaf's quota and no limit, so every refusal by a limit is the leaf's."""
        if self._admin_made and set(amounts) == {"gpu_limit"}:
            return self._borrow(amounts["gpu_limit"])
        quotas = {key: value for key, value in amounts.items() if key.endswith("_quota")}
        return self.family(quotas, [amounts])[0]

    def with_room_for(self, gpus: int) -> Queue:
        """A leaf with that limit or, of an admin's queues, the smallest that is large enough."""
        if not self._admin_made:
            return self.single({"gpu_limit": gpus})
        limits = [limit for limit in self._admin_limits().values() if limit >= gpus]
        return self._borrow(min(limits, default=gpus))

    def family(self, root: dict[str, float], leaves: list[dict[str, float]]) -> list[Queue]:
        if self._admin_made and set(root) == {"gpu_limit"} and not any(leaves):
            return self._borrow_siblings(root["gpu_limit"], len(leaves))
        self.require_own()
        if root.get("gpu_quota"):
            self._kai.capacity.allow_quota(root["gpu_quota"])
        parent = self._create("root", root, None)
        return [self._create("leaf", amounts, parent) for amounts in leaves]

    def require_own(self) -> None:
        _require_own(self._kai)

    def tree(self) -> QueueTree:
        return QueueTree(self._kai.cluster.api.items(QUEUES))

    def require_in_pool(self, names: Iterable[str], key: str, tree: QueueTree | None = None) -> None:
        """Raise `Blocked` if our shard does not see one of these queues, which the profile lists under `key`."""
        settings = self._kai.settings
        if not settings.node_pools:
            return
        if unseen := (tree or self.tree()).outside_pool(names, settings.pool_label, settings.pool):
            raise Blocked(
                f"our pods go to {pools.title(settings.pool)}, whose scheduler does not see queue {listing(unseen)}",
                hint=f"In {key}, list queues whose label {settings.pool_label} is that pool's, or set kai.node_pool.",
            )

    def manifest(self, purpose: str, amounts: dict[str, float]) -> Json:
        manifest = manifests.load("kai/queue.yaml")
        manifest["metadata"] = self._kai.cluster.metadata(self._kai.run.name(purpose))
        manifest["metadata"]["labels"] |= self._kai.settings.pool_labels
        for resource, values in _resources(amounts).items():
            manifest["spec"]["resources"][resource] |= values
        return manifest

    def _create(self, purpose: str, amounts: dict[str, float], parent: Queue | None) -> Queue:
        manifest = self.manifest(purpose, amounts)
        manifest["spec"] |= {"parentQueue": parent.name} if parent else {}
        name = manifest["metadata"]["name"]
        with evidence.step(f"Create a {purpose} queue with {_spell(amounts) or 'no limit and no quota'}") as step:
            step.detail = name
            try:
                self._kai.create_own(QUEUES, manifest)
            except Forbidden as refusal:
                raise NotAllowed(refusal.reason, hint=_ADMIN_HINT) from None
            except Refused as refusal:
                raise self._kai.cluster.not_admitted(f"a {purpose} queue", refusal) from None
        return Queue(self._kai, name, parent)

    def _borrow(self, limit: float) -> Queue:
        for name, its_limit in self._admin_limits().items():
            if its_limit == limit:
                acquire_lock(self._kai, name)
                return Queue(self._kai, name)
        raise Blocked(f"kai.admin_queues has no queue with a GPU limit of {limit:g}", hint=_ADMIN_HINT)

    def _borrow_siblings(self, limit: float, count: int) -> list[Queue]:
        tree = self.admin_tree()
        unlimited = [name for name in self._admin_made if tree.amount(name, "gpu", "limit") == UNLIMITED]
        for parent in filter(None, map(tree.parent, unlimited)):
            children = [name for name in unlimited if tree.parent(name) == parent]
            if len(children) >= count and tree.amount(parent, "gpu", "limit") == limit:
                acquire_lock(self._kai, parent)
                return [Queue(self._kai, name, Queue(self._kai, parent)) for name in children[:count]]
        raise Blocked(f"kai.admin_queues has no {count} queues under a parent with limit {limit:g}", hint=_ADMIN_HINT)

    def _admin_limits(self) -> dict[str, float]:
        """The GPU limit of each of the admin's queues whose ancestors have none."""
        tree = self.admin_tree()
        lines = {name: [tree.amount(up, "gpu", "limit") for up in tree.lineage(name)] for name in self._admin_made}
        return {name: limits[0] for name, limits in lines.items() if set(limits[1:]) == {UNLIMITED}}

    def admin_tree(self) -> QueueTree:
        """Every queue, if those of `kai.admin_queues` can be used."""
        tree = self.tree()
        risky = [f"queue {name} has a GPU quota or weight" for name in self._admin_made if tree.can_reclaim(name)]
        if problems := tree.gaps(self._admin_made) + risky:
            raise Blocked(f"kai.admin_queues cannot be used safely: {'; '.join(problems)}", hint=_ADMIN_HINT)
        self.require_in_pool(self._admin_made, "kai.admin_queues", tree)
        return tree


class RoomyQueues:
    """Queues whose limit is not in the way, for a check that submits several times. An admin's can be had only once."""

    def __init__(self, make: Callable[[int], Queue]) -> None:
        self._make = cache(make)

    def at_least(self, gpus: int) -> Queue:
        return self._make(max(gpus, 32))  # deploy/queues.yaml has that limit


def read_usage(queue: Json, gpu: str) -> Usage:
    return Usage(*(quantity(dig(queue, "status", key, gpu, default=0)) for key in ("allocated", "requested")))


def _require_own(kai: Context) -> None:
    if kai.section.admin_queues:
        raise NotApplicable("it must create or edit a queue, and the profile names queues that an admin made")


def _resources(amounts: dict[str, float]) -> Json:
    """From `gpu_limit=1` to a queue's `spec.resources`. A `weight` applies to all three resources."""
    resources: Json = {"gpu": {}, "cpu": {}, "memory": {}}
    if "gpu_quota" in amounts:
        for resource, room in _ROOM_FOR_OUR_PODS.items():
            resources[resource]["quota"] = room
    for key, value in amounts.items():
        if key == "weight":
            for values in resources.values():
                values["overQuotaWeight"] = value
        else:
            resource, _, kind = key.partition("_")
            if resource not in resources or kind not in ("quota", "limit"):
                raise TypeError(f"{key} is not an amount of a queue, such as gpu_limit, memory_quota or weight")
            resources[resource][kind] = value
    return resources


def _spell(amounts: dict[str, float]) -> str:
    return ", ".join(f"{key.replace('_', ' ')} {value:g}" for key, value in amounts.items())
