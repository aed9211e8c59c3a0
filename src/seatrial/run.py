"""One run: its id, its profile, and the folder through which its processes agree."""

import fcntl
import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar, cast

from filelock import FileLock, Timeout

from seatrial import errors, naming, waiting
from seatrial.allocator import Allocator
from seatrial.files import state_folder, write_atomically
from seatrial.ledger import Ledger
from seatrial.text import printable

if TYPE_CHECKING:
    from seatrial.profile import Profile

T = TypeVar("T")


class RunFolder:
    """A run's private folder on this machine. It outlives the run only if the run was killed or left something."""

    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self.path = state_folder() / "runs" / run_id
        self._alive: IO[bytes] | None = None

    @classmethod
    def dead(cls, site: str) -> "list[RunFolder]":
        """The folders of this machine's ended runs on `site`."""
        marks = (state_folder() / "runs").glob("*/site")
        folders = [cls(mark.parent.name) for mark in marks if _read(mark) == site]
        return [folder for folder in folders if folder.is_alive() is False]

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.path / "ledger.jsonl")

    def belongs_to(self, site: str) -> None:
        write_atomically(self.path / "site", site)

    def enter(self) -> None:
        """Create the folder if need be, and count this process as alive in it until it ends."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._alive = (self.path / "alive").open("ab")
        fcntl.flock(self._alive, fcntl.LOCK_SH)

    def leave(self, *, remove: bool) -> None:
        if remove:
            shutil.rmtree(self.path, ignore_errors=True)
        if self._alive:
            self._alive.close()

    def is_alive(self) -> bool | None:
        """Whether a process of the run is left; None if this machine does not know the run."""
        try:
            with (self.path / "alive").open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except OSError:
            return None
        return False

    def stop(self, reason: str) -> None:
        """Stop the run in all its processes. The first reason given stands."""
        if not self.stopped():
            write_atomically(self.path / "stop", printable(reason))

    def stopped(self) -> str:
        """Why the run was stopped, or an empty string."""
        return _read(self.path / "stop")


class Run:
    """What clients need from the run that they serve."""

    def __init__(self, folder: RunFolder, profile: "Profile") -> None:
        self.id = folder.id
        self.folder = folder
        self.profile = profile
        self.timeouts = profile.timeouts
        self.ledger = folder.ledger
        self.gpus = Allocator(folder.path / "gpus", budget=profile.gpu_budget, timeouts=profile.timeouts)

    def name(self, purpose: str, *, shared: bool = False) -> str:
        """A cluster-unique name that carries the run id and an expiry. A `shared` thing lasts as long as a run may."""
        lifetime = self.timeouts.run + self.timeouts.lifetime if shared else self.timeouts.lifetime
        return naming.make_name(naming.Stamp(self.id, int(time.time() + lifetime)), purpose)

    @property
    def labels(self) -> dict[str, str]:
        """For every Kubernetes object of the run."""
        return {naming.RUN_LABEL: self.id, "app.kubernetes.io/managed-by": naming.PREFIX}

    def stop(self, reason: str) -> None:
        """Stop the whole run: running checks are interrupted and cleaned up, the rest are blocked."""
        self.folder.stop(reason)

    def once(self, key: str, work: Callable[[], T]) -> T:
        """Do `work` in one process of the run, and give every caller its result, or raise its `Trouble` again.

        The result must survive a round trip through JSON, and is stored on disk: keep secrets out of it.
        """
        path = self.folder.path / f"once-{key}.json"
        if not path.exists():
            lock = FileLock(path.with_suffix(".lock"))
            if not _try(lock):
                what = f"another worker to finish {key}"
                waiting.wait(what, lambda: _try(lock), within=self.timeouts.check, seen=_spell, pause=_briefly)
            try:
                if not path.exists():
                    write_atomically(path, json.dumps(_attempt(work)))
            finally:
                lock.release()
        stored = json.loads(path.read_bytes())
        if "trouble" in stored:
            raise getattr(errors, stored["trouble"])(stored["reason"], hint=stored["hint"])
        return cast("T", stored["result"])

    def has_done(self, key: str) -> bool:
        """Whether `once` has an answer for `key`."""
        return (self.folder.path / f"once-{key}.json").exists()


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except FileNotFoundError:
        return ""


def _try(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True


def _spell(done: bool) -> str:
    return "done" if done else "at work"


def _briefly(_: float) -> None:
    waiting.sleep(0.05)


def _attempt(work: Callable[[], object]) -> dict[str, object]:
    try:
        return {"result": work()}
    except errors.Trouble as trouble:
        known = next(kind for kind in type(trouble).__mro__ if kind.__module__ == errors.__name__)
        kind = errors.Unreachable if known is errors.Transient else known
        return {"trouble": kind.__name__, "reason": printable(trouble.reason), "hint": printable(trouble.hint)}
