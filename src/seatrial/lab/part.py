"""What a part of the lab is. Part NAME is the class `PART` in `seatrial.lab.NAME.part`."""

import contextlib
import importlib
import os
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import psutil

from seatrial import waiting
from seatrial.errors import Failed
from seatrial.lab.home import home
from seatrial.processes import die_with_parent

if TYPE_CHECKING:
    from rich.console import Console

PARTS = ("gpus", "ray", "queue", "kubernetes", "kai", "sshd", "lsf", "slurm", "machines")
START_LIMIT = 180.0
_INHERITED = ("PATH", "USER", "LOGNAME", "LANG", "SEATRIAL_LAB_DIR", "XDG_CACHE_HOME")


class Unavailable(Failed):
    """A part's programs cannot be had on this machine."""


class Part(ABC):
    """One system of the lab. It lives in its own keeper process, on that process's only thread.

    Whatever it starts, directly or not, is ended when the keeper ends.
    """

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    """Parts that start first, and stay up while this one does."""

    def __init__(self, others: Mapping[str, Mapping[str, Any]]) -> None:
        self.folder = home() / self.name
        self.others = others
        """The `facts` of each part that this one needs."""
        self.children: dict[str, subprocess.Popen[bytes]] = {}

    @classmethod
    def install(cls, console: "Console") -> None:
        """Get the programs, showing progress; quick if they are there. Runs in the caller's process.

        Raises:
            Unavailable: they cannot be had here.
        """

    @abstractmethod
    def start(self) -> None:
        """Start in the empty `folder`, and return when ready for work."""

    @abstractmethod
    def profile(self) -> dict[str, Any]:
        """This part's sections of the lab's profile."""

    def facts(self) -> dict[str, Any]:
        """What other parts and tests need to know about this one, as JSON."""
        return {}

    def stop(self) -> None:
        """Anything to do before the keeper kills what is left."""

    def spawn(self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        """Start a program in a clean environment with `folder` as its home, logging to `folder/NAME.log`."""
        inherited = {key: os.environ[key] for key in _INHERITED if key in os.environ}
        with (self.folder / f"{name}.log").open("ab") as log:
            self.children[name] = subprocess.Popen(
                command,
                env={**inherited, "HOME": str(self.folder), "NO_PROXY": "*", **(env or {})},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )

    def end(self, name: str) -> None:
        """Kill a program that `spawn` started, with its descendants."""
        if child := self.children.pop(name, None):
            with contextlib.suppress(psutil.NoSuchProcess):
                kill([psutil.Process(child.pid), *psutil.Process(child.pid).children(recursive=True)])
            child.wait()

    def wait_until(self, what: str, ready: Callable[[], object], *, within: float = START_LIMIT) -> None:
        """Wait for `ready`, taking `OSError` as "not yet". A spawned program's death ends the wait."""

        def look() -> bool:
            for name, child in self.children.items():
                if child.poll() is not None:
                    raise Failed(f"{name} ended with status {child.returncode}: {self.last_words(name)}")
            try:
                return bool(ready())
            except OSError:
                return False

        waiting.wait(what, look, within=within, seen=lambda _: "not ready", pause=lambda s: waiting.sleep(min(s, 0.2)))

    def last_words(self, name: str) -> str:
        return "\n".join((self.folder / f"{name}.log").read_text(errors="replace").splitlines()[-8:])


def part_class(name: str) -> type[Part]:
    part: type[Part] = importlib.import_module(f"seatrial.lab.{name}.part").PART
    return part


def kill(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
