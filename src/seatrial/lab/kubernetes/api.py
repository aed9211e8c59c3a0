"""How the lab's own programs talk to its API server. The suite has its own client, and shares nothing with this."""

import asyncio
import contextlib
import json
import logging
import ssl
import time
from base64 import b64decode
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import Any

import aiohttp
import yaml

from seatrial.lab.kubernetes import objects
from seatrial.lab.kubernetes.objects import Object, key_of, path_of, uid_of

CALL_LIMIT = 15.0
RETRY_PAUSE = 0.25
MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"

log = logging.getLogger(__name__)


class ApiError(OSError):
    """A call failed. `status` is 0 if there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        # While it starts, the API server answers 403 until it has read its roles.
        return self.status in (0, 403, 429) or self.status >= 500


class Api:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def call(self, method: str, path: str, body: object = None, *, form: str = "application/json") -> Any:
        """The answer, decoded if it is JSON."""
        data = None if body is None else json.dumps(body)
        async with self._request(method, path, CALL_LIMIT, data=data, headers={"Content-Type": form}) as response:
            return await (response.json() if response.content_type == "application/json" else response.text())

    async def watch(self, path: str, version: str) -> AsyncIterator[Object]:
        async with self._request("GET", path, None, params={"watch": "1", "resourceVersion": version}) as response:
            async for line in response.content:
                yield json.loads(line)

    async def create(self, item: Object) -> Object:
        return dict(await self.call("POST", objects.collection_of(item), item))

    async def patch(self, item: Object, change: Object, part: str = "") -> Object:
        """Merge `change` into this very object, never a later one of its name. A pod's conditions merge by type."""
        change = {**change, "metadata": {**change.get("metadata", {}), "uid": uid_of(item)}}
        form = STRATEGIC if item["kind"] == "Pod" else MERGE
        return dict(await self.call("PATCH", f"{path_of(item)}/{part}".rstrip("/"), change, form=form))

    async def delete(self, item: Object, **options: object) -> Object:
        return dict(await self.call("DELETE", path_of(item), {"preconditions": {"uid": uid_of(item)}, **options}))

    async def event(
        self, about: Object, source: str, reason: str, message: str, *, warning: bool = False, notes: object = None
    ) -> None:
        """Record an event. Like the real ones, it is lost if the API server does not take it."""
        namespace, now = objects.namespace_of(about), objects.timestamp()
        name = f"{objects.name_of(about)}.{time.time_ns():x}"
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, "namespace": namespace, "annotations": notes},
            "involvedObject": {**objects.reference_to(about), "namespace": namespace},
            "reason": reason,
            "message": message,
            "type": "Warning" if warning else "Normal",
            "source": {"component": source},
            "reportingComponent": source,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with contextlib.suppress(ApiError):
            await self.create(event)

    @contextlib.asynccontextmanager
    async def _request(
        self, method: str, path: str, limit: float | None, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._session.request(method, path, timeout=aiohttp.ClientTimeout(limit), **options) as response:
                if response.status >= 400:
                    raise ApiError(response.status, f"{method} {path}: {await response.text()}")
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"{method} {path}: {error!r}") from None


@contextlib.asynccontextmanager
async def connect(kubeconfig: Path) -> AsyncIterator[Api]:
    config = yaml.safe_load(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    trust = ssl.create_default_context(cadata=b64decode(cluster["certificate-authority-data"]).decode())
    async with aiohttp.ClientSession(
        cluster["server"],
        connector=aiohttp.TCPConnector(ssl=trust),
        headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
        read_bufsize=2**21,  # a watch sends each object as one line
    ) as session:
        yield Api(session)


class Admin:
    """Blocking calls, for parts, faults and tests."""

    def __init__(self, kubeconfig: Path | str) -> None:
        self._kubeconfig = Path(kubeconfig)

    def call(self, method: str, path: str, body: object = None, *, form: str = "application/json") -> Any:
        async def once() -> Any:
            async with connect(self._kubeconfig) as api:
                return await api.call(method, path, body, form=form)

        return asyncio.run(once())

    def get(self, path: str) -> Any:
        return self.call("GET", path)

    def patch(self, path: str, change: Object) -> Any:
        return self.call("PATCH", path, change, form=MERGE)

    def put(self, item: Object) -> Any:
        """Create the object, or replace the one that is there."""
        try:
            return self.call("POST", objects.collection_of(item), item)
        except ApiError as error:
            if error.status != 409:
                raise
        changes = [{"op": "add", "path": f"/{key}", "value": item[key]} for key in item if key != "metadata"]
        return self.call("PATCH", path_of(item), changes, form="application/json-patch+json")

    def delete(self, path: str) -> None:
        try:
            self.call("DELETE", path)
        except ApiError as error:
            if error.status != 404:
                raise


class Mirror:
    """A live copy of a collection. It outlasts restarts of the API server."""

    def __init__(
        self,
        api: Api,
        path: str,
        changed: Callable[[], object],
        wanted: Callable[[Object], bool] = lambda _: True,
    ) -> None:
        self.in_step = False
        self._api, self._path, self._changed, self._wanted = api, path, changed, wanted
        self._items: dict[str, Object] = {}
        self._deleted: deque[str] = deque(maxlen=500)

    def __iter__(self) -> Iterator[Object]:
        return iter(list(self._items.values()))

    def get(self, key: str) -> Object | None:
        return self._items.get(key)

    def saw_deleted(self, uid: str) -> bool:
        return uid in self._deleted

    def learn(self, item: Object) -> None:
        """Take in what a write returned, so that no decision rests on the state before it."""
        known = self._items.get(key_of(item))
        if uid_of(item) in self._deleted or (known and _version(known) >= _version(item)):
            return
        if self._wanted(item):
            self._items[key_of(item)] = item
        elif not self._items.pop(key_of(item), None):
            return
        self._changed()

    async def follow(self) -> None:
        while True:
            try:
                await self._list_and_watch()
            except ApiError as error:
                log.debug("%s", error)
            self.in_step = False
            await asyncio.sleep(RETRY_PAUSE)

    async def _list_and_watch(self) -> None:
        listing = await self._api.call("GET", self._path)
        kind = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
        self._items = {key_of(item): item | kind for item in listing["items"] if self._wanted(item)}
        self.in_step = True
        self._changed()
        async for event in self._api.watch(self._path, listing["metadata"]["resourceVersion"]):
            item = event["object"]
            if event["type"] == "ERROR":
                return
            if event["type"] != "DELETED":
                self.learn(item)
                continue
            self._deleted.append(uid_of(item))
            if (known := self._items.get(key_of(item))) and uid_of(known) == uid_of(item):
                del self._items[key_of(item)]
                self._changed()


def _version(item: Object) -> int:
    return int(item["metadata"]["resourceVersion"])
