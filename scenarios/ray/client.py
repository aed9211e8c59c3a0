"""Connects to ray:// and runs a scenario. It is a child process: a Ray client can hang beyond all its time-outs.

The first line of standard input is the request. The end of standard input, which is also what the parent's death
looks like, ends the process.
"""

from __future__ import annotations

import json
import logging
import os
import platform
import sys
import threading
from pathlib import Path
from typing import Any, NoReturn


def say(answer: dict[str, Any]) -> None:
    sys.stdout.write(f"\nseatrial-says {json.dumps(answer)}\n")
    sys.stdout.flush()


def give_up(why: str, detail: object) -> NoReturn:
    say({"probe": "connect", "why": why, "error": str(detail), "python": platform.python_version()})
    os._exit(1)


def leave_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(1)


def credentials(tls: dict[str, str | None] | None) -> Any:
    import grpc

    if tls is None:
        return None
    return grpc.ssl_channel_credentials(**{key: Path(path).read_bytes() for key, path in tls.items() if path})


def working_token(request: dict[str, Any]) -> str | None:
    """Ping the server, which tells apart what `ray.init` would report as one time-out."""
    import grpc

    secure, address = credentials(request["tls"]), request["address"]
    with grpc.secure_channel(address, secure) if secure else grpc.insecure_channel(address) as channel:

        def ping(token: str | None) -> Any:
            headers = [*map(tuple, request["headers"]), *([("authorization", f"Bearer {token}")] if token else [])]
            try:
                call = channel.unary_unary("/ray.rpc.RayletDriver/ClusterInfo")
                call(b"\x08\x06", timeout=request["call"], metadata=headers)  # ClusterInfoRequest(type=PING)
            except grpc.RpcError as error:
                return error
            return None

        token: str | None = request["token"]
        if (refusal := ping(token)) is None:
            return token
        if token and refusal.code() == grpc.StatusCode.UNAUTHENTICATED and ping(None) is None:
            return None  # a cluster without authentication refuses a token
    give_up(refusal.code().name, refusal.details())


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=leave_with_parent, daemon=True).start()
    try:
        token = working_token(request)
        os.environ.update(
            {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token} if token else {"RAY_AUTH_MODE": "disabled"}
        )
        import ray
    except ImportError as error:
        give_up("missing", error)
    if request["version"] not in ("", ray.__version__):
        give_up("mismatch", f"Ray {ray.__version__}")
    options = {"_credentials": credentials(request["tls"]), "_metadata": list(map(tuple, request["headers"]))}
    try:
        session = ray.init(
            f"ray://{request['address']}",
            logging_level=logging.ERROR,
            log_to_driver=False,
            **{name: value for name, value in options.items() if value},
        )
    except Exception as error:
        give_up("mismatch" if "version mismatch" in str(error).lower() else "session", error)
    say({"probe": "connect", "value": {"ray": session.ray_version, "python": session.python_version}})

    probes: dict[str, Any] = {"__name__": "seatrial_probes"}  # not importable, so its functions travel by value
    exec(compile(request["source"], "probes.py", "exec"), probes)
    probes["serve"](request, say)
    ray.shutdown()
    os._exit(0)


if __name__ == "__main__":
    main()
