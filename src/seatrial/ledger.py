"""The run's list of what it has created. A thing is written down before it is created."""

import errno
import io
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from seatrial import evidence, reading
from seatrial.errors import Blocked

SCHEMA = 1
LARGEST_FILE = 256 * 2**20
LONGEST_LINE = 2**16

_START = b'{"schema": 1, "event": "'


@dataclass(frozen=True)
class Thing:
    """Something on a cluster, with all that its system needs to remove it.

    Example:
        Thing("slurm", "job", run.name("train"))

    Attributes:
        system: the name of the system whose `remove` gets it.
        kind: one that the system can remove, such as `job` or `Pod`. Any other is reported as left behind.
        name: from `Run.name`, so that `seatrial clean` knows it without the ledger.
        where: the system's to use: a namespace, a folder, a job id.
    """

    system: str
    kind: str
    name: str
    where: str = ""

    def __str__(self) -> str:
        return f"{self.system} {self.kind} {self.name}" + (f" ({self.where})" if self.where else "")


class Ledger:
    """An append-only file that every process of the run writes to."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._known: tuple[bytes, dict[Thing, tuple[str, str]]] = (b"", {})  # whole lines, and what they say

    def record(self, thing: Thing, *, shared: bool = False) -> Thing:
        """Note `thing` for removal when the current check ends or, if `shared`, when the run ends.

        Call it before creating the thing, so that a run that is killed in between loses nothing. Returns `thing`.

        Example:
            thing = run.ledger.record(Thing("slurm", "job", run.name("train")))

        Raises:
            Blocked: the ledger cannot be written to, so the thing must not be created.
        """
        self._append("created", [thing], "" if shared else evidence.current().id)
        return thing

    def strike(self, things: Iterable[Thing]) -> None:
        """Note that `things` are known to be gone."""
        self._append("removed", things)

    def keep(self, things: Iterable[Thing]) -> None:
        """Note that `things` are left for inspection on purpose."""
        self._append("kept", things)

    def pending(self, check: str | None = None) -> list[Thing]:
        """What is still to be removed, newest first: one check's, or the whole run's."""
        return [thing for thing, (event, owner) in self._latest() if event == "created" and check in (None, owner)]

    def shared(self) -> list[Thing]:
        """What is still to be removed and belongs to no one check."""
        return self.pending("")

    def systems(self) -> set[str]:
        """The systems on which anything was ever recorded."""
        return {thing.system for thing, _ in self._latest()}

    def kept(self) -> list[Thing]:
        return [thing for thing, (event, _) in self._latest() if event == "kept"]

    def unreadable(self) -> list[int]:
        """The numbers of the lines that are damaged, or from a newer seatrial. The other methods leave them out."""
        return [number for number, entry in _entries(self._content()) if entry is None]

    def next_serial(self) -> int:
        """A number that no other call in the run gets, in any process: the length of a file that each call extends."""
        return _write_at_end(self._path.with_suffix(".serial"), b".")

    def _append(self, event: str, things: Iterable[Thing], check: str = "") -> None:
        # Each entry starts a line, so that one cut short by a kill cannot spoil the next.
        lines = "".join(
            "\n" + json.dumps({"schema": SCHEMA, "event": event, "check": check, "thing": vars(thing)})
            for thing in things
        )
        if lines:
            _write_at_end(self._path, lines.encode())

    def _latest(self) -> list[tuple[Thing, tuple[str, str]]]:
        """Each check asks, and a sweep leaves two lines for each node, so no line is parsed twice."""
        content, (read, latest) = self._content(), self._known
        if not content.startswith(read):
            read, latest = b"", {}
        whole = content[: content.rfind(b"\n") + 1]  # the last line may still be growing
        latest = latest | _events(whole[len(read) :])
        self._known = whole, latest
        return list(reversed((latest | _events(content[len(whole) :])).items()))

    def _content(self) -> bytes:
        return reading.read_bytes(self._path, limit=LARGEST_FILE, what="ledger") if self._path.exists() else b""


def _events(content: bytes) -> dict[Thing, tuple[str, str]]:
    return dict(entry for _, entry in _entries(content) if entry)


def _entries(content: bytes) -> Iterator[tuple[int, tuple[Thing, tuple[str, str]] | None]]:
    for number, line in enumerate(map(bytes.strip, io.BytesIO(content)), 1):
        try:
            if line:
                yield number, _entry(json.loads(line)) if len(line) <= LONGEST_LINE else None
        except RecursionError:
            yield number, None
        except ValueError:
            if not _START.startswith(line[: len(_START)]):  # else a kill cut it short, before its thing was made
                yield number, None


def _entry(data: object) -> tuple[Thing, tuple[str, str]] | None:
    match data:
        case {
            "schema": int(schema),
            "event": "created" | "removed" | "kept" as event,
            "check": str(check),
            "thing": {"system": str(system), "kind": str(kind), "name": str(name), **rest},
        } if schema <= SCHEMA and name and isinstance(where := rest.get("where", ""), str):
            return Thing(system, kind, name, where), (event, check)
    return None


def _write_at_end(path: Path, content: bytes) -> int:
    """Append in one piece, and give the position after it."""
    try:
        with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if file.write(content) != len(content):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return file.tell()
    except OSError as error:
        raise Blocked(
            f"cannot write the run's ledger in {path.parent}: {error.strerror}",
            hint="Make room there, or set XDG_STATE_HOME to a folder that can be written to.",
        ) from None
