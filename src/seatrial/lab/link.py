"""A connection to a part's keeper. The part stays up for as long as one is open."""

import contextlib
import json
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from seatrial import waiting
from seatrial.errors import Failed
from seatrial.lab.home import home
from seatrial.lab.part import START_LIMIT

ANSWER_LIMIT = 4 * START_LIMIT  # a first answer waits for the part, and the parts that it needs, to start
STOP_LIMIT = 60.0


def socket_path(part: str) -> Path:
    return home() / f"{part}.sock"


class Link:
    def __init__(self, part: str, connection: socket.socket) -> None:
        self.part = part
        self._connection = connection
        self._answers = connection.makefile("rb")

    @classmethod
    def to_running(cls, part: str) -> "Link | None":
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(ANSWER_LIMIT)
        try:
            connection.connect(str(socket_path(part)))
        except (FileNotFoundError, ConnectionRefusedError):
            connection.close()
            return None
        return cls(part, connection)

    @classmethod
    def to(cls, part: str) -> "Link":
        """Connect, starting the keeper if there is none. The part itself may not be ready yet."""
        with FileLock(home() / f"{part}.start", timeout=ANSWER_LIMIT):
            if link := cls.to_running(part):
                return link
            socket_path(part).unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener, (home() / f"{part}.log").open("wb") as log:
                listener.bind(str(socket_path(part)))
                listener.listen(64)
                link = cls.to_running(part)
                command = [sys.executable, "-P", "-m", "seatrial.lab.keeper", part, str(listener.fileno())]
                subprocess.run(
                    command,
                    pass_fds=[listener.fileno()],
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                    timeout=START_LIMIT,
                    check=False,
                )
        assert link is not None
        return link

    def ask(self, verb: str, **arguments: object) -> dict[str, Any]:
        try:
            self._connection.sendall(json.dumps({"verb": verb, **arguments}).encode() + b"\n")
            line = self._answers.readline()
        except TimeoutError:
            raise Failed(f"the lab's {self.part} does not answer", hint="Run `seatrial lab down`.") from None
        except OSError:
            line = b""
        if not line:
            raise Gone(f"the lab's {self.part} has ended", hint=f"See {home() / self.part}.log.")
        answer: dict[str, Any] = json.loads(line)
        if "error" in answer:
            raise Failed(answer["error"], hint=f"Logs are in {home() / self.part}.")
        return answer

    def close(self, verb: str = "leave") -> None:
        """Let go, and if that ends the part, wait until it has ended. The verb `down` ends it whoever else is there."""
        with contextlib.suppress(Failed), self._connection, self._answers:
            if pid := self.ask(verb).get("stopping"):
                what = f"the lab's {self.part} to stop"
                waiting.wait(what, lambda: _has_ended(pid), within=STOP_LIMIT, shortest_pause=0.02)


class Gone(Failed):
    """The keeper closed the connection: it was stopping, or has died."""


def join(part: str) -> tuple[Link, dict[str, Any]]:
    """A link to `part` once it is ready, with its description."""
    link = Link.to(part)
    try:
        return link, link.ask("describe")
    except Gone:  # its last user left just as we came
        link.close()
        link = Link.to(part)
        return link, link.ask("describe")


def _has_ended(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
