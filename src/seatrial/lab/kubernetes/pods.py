"""The life of one pod on a node."""

import asyncio
import os
import shutil
import signal
from collections.abc import Awaitable, Callable
from pathlib import Path

from seatrial.lab.home import is_broken
from seatrial.lab.kubernetes.api import RETRY_PAUSE, Api, ApiError
from seatrial.lab.kubernetes.containers import Container
from seatrial.lab.kubernetes.objects import Object, is_ending, name_of, timestamp

ADDRESSES = {"hostIP": "127.0.0.1", "podIP": "127.0.0.1"}


class Pod:
    def __init__(self, api: Api, pod: Object, folder: Path, env: dict[str, str], devices: list[str]) -> None:
        self.object = pod
        self.devices = devices
        self.holds_room = True
        self._api, self._folder = api, folder
        self._changed, self._deleted, self._gone = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._began = timestamp()
        self._failure: Object = {}
        self._conditions: dict[str, Object] = {}
        own = {"HOME": str(folder), "TMPDIR": str(folder), "HOSTNAME": name_of(pod)}
        env = {**env, **own, **_handed(devices, env, folder.parents[1] / "fake-gpu-operator")}
        pod = {**pod, "status": {**pod.get("status", {}), **ADDRESSES}}  # a container may ask for its pod's address
        self.containers = [Container(spec, pod, folder, env, self._changed.set) for spec in pod["spec"]["containers"]]

    def update(self, pod: Object | None) -> None:
        """Take note of the object's new state; None if it is gone."""
        if pod is None:
            self.holds_room = False
            self._gone.set()
            self._stop(signal.SIGKILL)
        else:
            self.object = pod
        if pod is None or is_ending(pod):
            self._deleted.set()

    def refuse(self, reason: str, message: str) -> None:
        self._failure = {"reason": reason, "message": f"Pod was rejected: {message}"}
        self.containers, self.holds_room = [], False

    async def live(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        if self.containers:
            reporting = asyncio.create_task(self._keep_reporting())
            await self._run()
            reporting.cancel()
        self.holds_room = False
        await self._insist(self._report)
        if self._failure:
            await self._api.event(
                self.object, "kubelet", self._failure["reason"], self._failure["message"], warning=True
            )
        await self._deleted.wait()
        if not ("resourceClaims" in self.object["spec"] and is_broken("kubernetes-dra-device-not-returned")):
            await self._insist(lambda: self._api.delete(self.object, gracePeriodSeconds=0))
        await self._gone.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _run(self) -> None:
        async def run_all() -> None:
            await asyncio.gather(*(container.live(self._api) for container in self.containers))

        spec = self.object["spec"]
        running, deleted = asyncio.create_task(run_all()), asyncio.create_task(self._deleted.wait())
        deadline = spec.get("activeDeadlineSeconds")
        done, _ = await asyncio.wait([running, deleted], timeout=deadline, return_when=asyncio.FIRST_COMPLETED)
        deleted.cancel()
        if not done:
            message = "Pod was active on the node longer than the specified deadline"
            self._failure = {"reason": "DeadlineExceeded", "message": message}
        self._stop(signal.SIGTERM)
        grace = self.object["metadata"].get("deletionGracePeriodSeconds", spec["terminationGracePeriodSeconds"])
        await asyncio.wait([running], timeout=grace)
        self._stop(signal.SIGKILL)
        await running

    def _stop(self, how: signal.Signals) -> None:
        for container in self.containers:
            container.stop(how)

    async def _keep_reporting(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            await self._insist(self._report)

    async def _report(self) -> None:
        if self.holds_room and all("terminated" in container.state for container in self.containers):
            return  # the last report follows, once the pod's room is free
        statuses = [container.status() for container in self.containers]
        ready = bool(statuses) and all(status["ready"] for status in statuses)
        for kind, holds in {
            "PodScheduled": True,
            "Initialized": True,
            "ContainersReady": ready,
            "Ready": ready,
        }.items():
            if self._conditions.get(kind, {}).get("status") != str(holds):
                self._conditions[kind] = {"type": kind, "status": str(holds), "lastTransitionTime": timestamp()}
        status = {
            "phase": self._phase(statuses),
            "startTime": self._began,
            **ADDRESSES,
            "conditions": list(self._conditions.values()),
            "containerStatuses": statuses,
            **self._failure,
        }
        await self._api.patch(self.object, {"status": status}, "status")

    def _phase(self, statuses: list[Object]) -> str:
        if not self.holds_room:
            codes = {status["state"].get("terminated", {}).get("exitCode") for status in statuses}
            return "Succeeded" if codes == {0} and not self._failure else "Failed"
        never_ran = any("waiting" in status["state"] and not status["lastState"] for status in statuses)
        return "Pending" if never_ran else "Running"

    async def _insist(self, call: Callable[[], Awaitable[object]]) -> None:
        """Repeat a call for as long as the API server is away and the pod is not known to be gone."""
        while not self._gone.is_set():
            try:
                await call()
                return
            except ApiError as error:
                if not error.may_pass:
                    if error.status not in (404, 409):
                        print(error, flush=True)
                    return
            await asyncio.sleep(RETRY_PAUSE)


def _handed(devices: list[str], env: dict[str, str], simulator: Path) -> dict[str, str]:
    """What the device plugin gives a container. While the folder `simulator` exists, it is fake-gpu-operator's."""
    if not simulator.exists():
        return {"NVIDIA_VISIBLE_DEVICES": ",".join(dict.fromkeys(devices)) or "void"}
    if not devices:
        return {"PATH": os.defpath}
    bare = ",".join(device.removeprefix("GPU-") for device in devices)
    node = env["SEATRIAL_LAB_NODE"]
    return {"PATH": f"{simulator}:{os.defpath}", "MOCK_NVIDIA_VISIBLE_DEVICES": bare, "NODE_NAME": node}
