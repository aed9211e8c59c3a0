"""The part of a kubelet's HTTPS interface that serves logs and exec."""

import asyncio
import json
from collections.abc import Callable
from subprocess import DEVNULL, PIPE

from aiohttp import WSMsgType, web

from seatrial.lab.kubernetes.containers import Container, exit_code, kill_group
from seatrial.lab.kubernetes.objects import Object

STDIN, STDOUT, STDERR, STATUS, CLOSE = b"\0", b"\1", b"\2", b"\3", b"\xff"
PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")


def application(find: Callable[[str, str], Container | None]) -> web.Application:
    """`find` takes `namespace/pod` and a container's name."""

    def container_of(request: web.Request) -> Container:
        pod, name = request.match_info["pod"], request.match_info["container"]
        if not (container := find(pod, name)):
            raise web.HTTPNotFound(text=f'container "{name}" of pod "{pod}" does not exist')
        return container

    async def logs(request: web.Request) -> web.StreamResponse:
        return await _logs(request, container_of(request))

    async def execute(request: web.Request) -> web.StreamResponse:
        return await _execute(request, container_of(request))

    app = web.Application()
    app.router.add_get("/containerLogs/{pod:[^/]+/[^/]+}/{container}", logs)
    app.router.add_route("*", "/exec/{pod:[^/]+/[^/]+}/{container}", execute)
    return app


async def _logs(request: web.Request, container: Container) -> web.StreamResponse:
    if not container.log.exists():
        reason = container.state.get("waiting", {}).get("reason", "")
        raise web.HTTPBadRequest(text=f'container "{container.name}" is waiting to start: {reason}')
    response = web.StreamResponse()
    with container.log.open("rb") as log:
        await response.prepare(request)
        lines = log.readlines()
        kept = int(request.query.get("tailLines", len(lines)))
        await response.write(b"".join(lines[-kept:] if kept else [])[: int(request.query.get("limitBytes", 2**31))])
        while request.query.get("follow") == "true" and "running" in container.state:
            await asyncio.sleep(0.1)
            await response.write(log.read())
    return response


async def _execute(request: web.Request, container: Container) -> web.StreamResponse:
    if "running" not in container.state:
        raise web.HTTPInternalServerError(text=f'container not found ("{container.name}")')
    socket = web.WebSocketResponse(protocols=PROTOCOLS)
    await socket.prepare(request)
    streams = {"stdin": "input", "stdout": "output", "stderr": "error"}
    pipes = {stream: PIPE if request.query.get(option) == "1" else DEVNULL for stream, option in streams.items()}
    command = request.query.getall("command")
    try:
        process = await container.execute(command, **pipes)
    except OSError:
        message = f'unable to start container process: exec: "{command[0]}": executable file not found in $PATH'
        status: Object = {"status": "Failure", "reason": "InternalError", "message": message, "code": 500}
    else:
        feeding = asyncio.create_task(_feed(socket, process))
        try:
            await asyncio.gather(_relay(process.stdout, socket, STDOUT), _relay(process.stderr, socket, STDERR))
            status = _status(exit_code(await process.wait()))
        finally:
            feeding.cancel()
            kill_group(process)
    if not socket.closed:
        await socket.send_bytes(STATUS + json.dumps({"metadata": {}, **status}).encode())
        await socket.close()
    return socket


async def _feed(socket: web.WebSocketResponse, process: asyncio.subprocess.Process) -> None:
    async for message in socket:
        data = message.data.encode() if message.type == WSMsgType.TEXT else message.data
        if process.stdin and data == CLOSE + STDIN:
            process.stdin.close()
        elif process.stdin and isinstance(data, bytes) and data.startswith(STDIN):
            process.stdin.write(data[1:])
    kill_group(process)


async def _relay(source: asyncio.StreamReader | None, socket: web.WebSocketResponse, channel: bytes) -> None:
    while source and (data := await source.read(32768)):
        await socket.send_bytes(channel + data)


def _status(code: int) -> Object:
    if not code:
        return {"status": "Success"}
    return {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code: {code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }
