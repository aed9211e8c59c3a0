"""A container, played by a local process. There is no image, no volume and no isolation."""

import asyncio
import contextlib
import os
import re
import secrets
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import DEVNULL, STDOUT
from typing import Any

from seatrial.lab.home import is_broken
from seatrial.lab.kubernetes import dra
from seatrial.lab.kubernetes.api import RETRY_PAUSE, Api, ApiError
from seatrial.lab.kubernetes.nodes import DRIVER_NAMESPACE
from seatrial.lab.kubernetes.objects import Object, collection, dig, namespace_of, timestamp
from seatrial.lab.setups import START_DELAY
from seatrial.processes import die_with_parent

BOGUS_IMAGE = re.compile(r"\.invalid\b|no-?such|not-?exist|non-?existent|missing|bogus")
_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
FIRST_BACKOFF, LONGEST_BACKOFF = 10, 300


class Container:
    """One with no command stands for an image's own server: it runs, without a process, until it is stopped."""

    def __init__(self, spec: Object, pod: Object, folder: Path, env: dict[str, str], changed: Callable[[], object]):
        self.name: str = spec["name"]
        self.image: str = spec["image"]
        self.is_pullable = not BOGUS_IMAGE.search(self.image)
        self.pulls_for_ever = False
        self.log = folder / f"{self.name}.log"
        self.state: Object = {"waiting": {"reason": "ContainerCreating"}}
        self._spec, self._pod, self._folder, self._changed = spec, pod, folder, changed
        self._env = dict(env)
        self._id = f"process://{secrets.token_hex(16)}"
        self._last_state: Object = {}
        self._restarts = 0
        self._process: asyncio.subprocess.Process | None = None
        self._others: list[asyncio.subprocess.Process] = []
        self._stopped = asyncio.Event()

    def status(self) -> Object:
        running = "running" in self.state
        return {
            "name": self.name,
            "image": self._spec["image"],
            "imageID": "",
            "containerID": self._id,
            "state": self.state,
            "lastState": self._last_state,
            "ready": running,
            "started": running,
            "restartCount": self._restarts,
        }

    async def live(self, api: Api) -> None:
        """Run, and run again as the pod's restart policy says, until that is over or `stop` is called."""
        if not await self._prepare(api):
            return
        while not self._stopped.is_set():
            ending = await self._run_once()
            policy = self._pod["spec"]["restartPolicy"]
            if self._stopped.is_set() or policy == "Never" or (policy == "OnFailure" and not ending["exitCode"]):
                self._become("terminated", **ending)
                return
            self._last_state = {"terminated": ending}
            if self._restarts:
                backoff = min(FIRST_BACKOFF * 2 ** (self._restarts - 1), LONGEST_BACKOFF)
                message = f"back-off {backoff}s restarting failed container={self.name}"
                self._become("waiting", reason="CrashLoopBackOff", message=message)
                await self._pause(backoff)
            self._restarts += 1

    def stop(self, how: signal.Signals) -> None:
        self._stopped.set()
        if self._process and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process.pid, how)

    async def execute(self, command: Sequence[str], **streams: Any) -> asyncio.subprocess.Process:
        """Start one more process in the container. It ends with the container at the latest."""
        self._others = [other for other in self._others if other.returncode is None]
        self._others.append(process := await self._spawn(command, **streams))
        return process

    async def _prepare(self, api: Api) -> bool:
        if is_broken("kubernetes-slow-start"):
            await self._pause(START_DELAY)
        if self.pulls_for_ever:
            await api.event(self._pod, "kubelet", "Pulling", f'Pulling image "{self.image}"')
            self._changed()
            await self._stopped.wait()
        if not self.is_pullable:
            image = self.image
            message = f'failed to pull and unpack image "{image}": failed to resolve reference "{image}": not found'
            await api.event(self._pod, "kubelet", "Failed", f'Failed to pull image "{image}": {message}', warning=True)
            self._become("waiting", reason="ErrImagePull", message=message)
            await self._stopped.wait()
        while not self._stopped.is_set():
            try:
                own = await _environment(api, self._pod, self._spec)
                asked = next((e.get("value", "") for e in self._spec.get("env", []) if e["name"] == _VISIBLE), "")
                if asked and namespace_of(self._pod) != DRIVER_NAMESPACE:  # the runtime obeys only privileged pods
                    del own[_VISIBLE]
                self._env |= own | {"SEATRIAL_LAB_ASKED": asked} | await dra.handed(api, self._pod, self._spec)
                return True
            except LookupError as error:
                self._become("waiting", reason="CreateContainerConfigError", message=error.args[0])
                await self._pause(2)
            except ApiError:
                await self._pause(RETRY_PAUSE)
        return False

    async def _run_once(self) -> Object:
        began, note = timestamp(), self._folder / f"{self.name}.termination"
        words = [*self._spec.get("command", []), *self._spec.get("args", [])]
        command = [expand(word, self._env).replace(self._spec["terminationMessagePath"], str(note)) for word in words]
        try:
            with self.log.open("wb") as log:
                if command:
                    self._process = await self._spawn(command, stdin=DEVNULL, stdout=log, stderr=STDOUT)
        except OSError as error:
            message = f'unable to start container process: exec: "{command[0]}": {error.strerror}'
            return {"exitCode": 128, "reason": "StartError", "message": message, "finishedAt": timestamp()}
        self._become("running", startedAt=began)
        if self._process:
            if self._stopped.is_set():
                self.stop(signal.SIGKILL)
            code = exit_code(await self._process.wait())
            kill_group(self._process)
        else:
            await self._stopped.wait()
            code = 0
        for other in self._others:
            if other.returncode is None:
                kill_group(other)
        if code and not note.exists() and self._spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            note = self.log
        return {
            "exitCode": code,
            "reason": "Error" if code else "Completed",
            "message": note.read_bytes()[-2048:].decode(errors="replace") if note.exists() else "",
            "startedAt": began,
            "finishedAt": timestamp(),
        }

    async def _spawn(self, command: Sequence[str], **streams: Any) -> asyncio.subprocess.Process:
        return await asyncio.create_subprocess_exec(
            *command, env=self._env, cwd=self._folder, start_new_session=True, preexec_fn=die_with_parent, **streams
        )

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)

    def _become(self, state: str, **details: object) -> None:
        self.state = {state: details}
        self._changed()


def expand(text: str, env: dict[str, str]) -> str:
    """As a kubelet does: `$(NAME)` becomes a known variable's value, and `$$` becomes `$`."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else env.get(m[1], m[0]), text)


def exit_code(status: int) -> int:
    return status if status >= 0 else 128 - status


def kill_group(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


async def _environment(api: Api, pod: Object, spec: Object) -> dict[str, str]:
    """Raises `LookupError` for a ConfigMap or key that is not there."""

    async def read(source: Object) -> dict[str, str]:
        try:
            found = await api.call("GET", f"{collection('v1', 'ConfigMap', namespace_of(pod))}/{source['name']}")
        except ApiError as error:
            if error.status != 404:
                raise
            if not source.get("optional"):
                raise LookupError(f'configmap "{source["name"]}" not found') from None
            return {}
        return dict(found.get("data", {}))

    env: dict[str, str] = {}
    for entry in spec.get("envFrom", []):
        if source := entry.get("configMapRef"):
            env |= {entry.get("prefix", "") + key: value for key, value in (await read(source)).items()}
    for entry in spec.get("env", []):
        if source := dig(entry, "valueFrom", "configMapKeyRef"):
            if source["key"] in (data := await read(source)):
                env[entry["name"]] = data[source["key"]]
            elif not source.get("optional"):
                raise LookupError(f"couldn't find key {source['key']} in ConfigMap {source['name']}")
        elif field := dig(entry, "valueFrom", "fieldRef", "fieldPath"):
            env[entry["name"]] = str(dig(pod, *re.findall(r"(?<=').+(?=')|\w+", field), default=""))
        else:
            env[entry["name"]] = expand(entry.get("value", ""), env)
    return env
