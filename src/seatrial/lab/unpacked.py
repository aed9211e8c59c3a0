"""Programs that come from PATH if all of them are there, and otherwise from unpacked Debian packages."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from seatrial.lab import programs
from seatrial.lab.part import Unavailable


@dataclass(frozen=True)
class Bundle:
    """`commands` that belong together, and the `packages` that hold them and their less common libraries."""

    name: str
    commands: Sequence[str]
    packages: Sequence[str]

    @property
    def on_path(self) -> bool:
        return all(map(on_path, self.commands))

    def install(self, console: Console) -> None:
        if not self.on_path:
            programs.from_debian(self.name, self.packages, console)

    def find(self, *patterns: str) -> list[Path]:
        """The unpacked files that match; none if the commands come from PATH."""
        root = programs.location(self.name)
        return [] if self.on_path else [path for pattern in patterns for path in sorted(root.glob(pattern))]

    def command(self, name: str) -> str:
        """Its absolute path. Debian gives Slurm's daemons a suffix, and links to them only when installing."""
        unpacked = self.find(f"usr/*bin/{name}", f"usr/*bin/{name}-wlm")
        if path := str(unpacked[0]) if unpacked else on_path(name):
            return path
        raise Unavailable(f"{name} is neither on PATH nor in {programs.location(self.name)}")

    def environment(self) -> dict[str, str]:
        """What the commands need to find their libraries."""
        folders = self.find("lib/*-linux-*", "usr/lib/*-linux-*", "usr/lib/*-linux-*/slurm-wlm")
        return {"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))} if folders else {}


def on_path(name: str) -> str | None:
    """Where `name` is, looking also where daemons are kept off an ordinary user's PATH."""
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    return found and str(Path(found).absolute())


def write_script(path: Path, body: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
