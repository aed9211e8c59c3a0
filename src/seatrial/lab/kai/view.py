"""What the stand-in's components know of the cluster, and how they change it."""

import asyncio
from collections.abc import Callable

from seatrial.lab.kai import names
from seatrial.lab.kubernetes.api import Api, Mirror
from seatrial.lab.kubernetes.nodes import LAB_LABEL, NODES
from seatrial.lab.kubernetes.objects import Object, collection, dig, name_of


class View:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.changed = asyncio.Event()
        self.mirrors: dict[str, Mirror] = {}
        self.pods = self._mirror("Pod", wanted=lambda pod: pod["spec"].get("nodeName") in (None, *NODES))
        self.nodes = self._mirror("Node", query=f"?labelSelector={LAB_LABEL}")
        self.queues = self._mirror("Queue")
        self.groups = self._mirror("PodGroup")
        self.bind_requests = self._mirror("BindRequest", wanted=lambda item: "ownerReferences" in item["metadata"])
        self.classes = self._mirror("PriorityClass")
        self.configs = self._mirror("Config")
        self.shards = self._mirror("SchedulingShard")
        self.topologies = self._mirror("Topology")
        self.deployments = self._mirror("Deployment")
        for kind in ("Job", *names.CONTROLLERS):
            self._mirror(kind)

    @property
    def in_step(self) -> bool:
        return all(mirror.in_step for mirror in self.mirrors.values())

    @property
    def namespace(self) -> str:
        return str(self.setting("namespace", default=names.NAMESPACE))

    @property
    def scheduler_name(self) -> str:
        return str(self.setting("global", "schedulerName", default=names.SCHEDULER_NAME))

    @property
    def uses_nvfractions(self) -> bool:
        return self.setting("global", "gpuSharingMode") == "NvFractions"

    def scheduler_of(self, shard: Object) -> str:
        return f"{self.scheduler_name}-{name_of(shard)}"

    def is_up(self, component: str, namespace: str = "") -> bool:
        deployment = self.deployments.get(f"{namespace or self.namespace}/{component}")
        return bool(dig(deployment, "spec", "replicas") and dig(deployment, "status", "readyReplicas"))

    def setting(self, *keys: str, default: object = None) -> object:
        return dig(self.configs.get("kai-config"), "spec", *keys, default=default)

    async def create(self, item: Object) -> Object:
        return self._learn(await self.api.create(item))

    async def patch(self, item: Object, change: Object, part: str = "") -> Object:
        return self._learn(await self.api.patch(item, change, part))

    async def set_status(self, item: Object, **fields: object) -> None:
        """Make these fields of the status so, writing only if they differ. An empty value removes one."""
        now = item.get("status", {})
        if change := {k: _merge_patch(now.get(k), v or None) for k, v in fields.items() if now.get(k) != (v or None)}:
            await self.patch(item, {"status": change}, "status")

    async def delete(self, item: Object, **options: object) -> None:
        self._learn(await self.api.delete(item, **options))

    def _learn(self, item: Object) -> Object:
        if item["kind"] in self.mirrors:
            self.mirrors[item["kind"]].learn(item)
        return item

    def _mirror(self, kind: str, *, query: str = "", wanted: Callable[[Object], bool] = lambda _: True) -> Mirror:
        path = collection(names.API_VERSIONS[kind], kind) + query
        self.mirrors[kind] = Mirror(self.api, path, self.changed.set, wanted)
        return self.mirrors[kind]


def _merge_patch(old: object, new: object) -> object:
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: _merge_patch(old.get(key), new.get(key)) for key in old | new}
    return new
