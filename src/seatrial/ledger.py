"""The run's list of what it has created. A thing is written down before it is created."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from seatrial import evidence

SCHEMA = 1


@dataclass(frozen=True)
class Thing:
    """Something on a cluster, with all that its system needs to remove it.

    `name` comes from `Run.name`. `where` is the system's to use: a namespace, a folder, a job id.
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

    def record(self, thing: Thing, *, shared: bool = False) -> Thing:
        """Note `thing` for removal when the current check ends or, if `shared`, when the run ends."""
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

    def _append(self, event: str, things: Iterable[Thing], check: str = "") -> None:
        # Each entry starts a line, so that one cut short by a kill cannot spoil the next.
        lines = "".join(
            "\n" + json.dumps({"schema": SCHEMA, "event": event, "check": check, "thing": asdict(thing)})
            for thing in things
        )
        descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, lines.encode())
        finally:
            os.close(descriptor)

    def _latest(self) -> list[tuple[Thing, tuple[str, str]]]:
        latest: dict[Thing, tuple[str, str]] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            latest[Thing(**entry["thing"])] = (entry["event"], entry["check"])
        return list(reversed(latest.items()))
