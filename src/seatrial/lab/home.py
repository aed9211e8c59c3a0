"""The lab's folder, which every process of this user finds in the same place."""

import os
import stat
from pathlib import Path

from seatrial.errors import Failed


def home() -> Path:
    """Private to this user, and short enough for Unix sockets. `SEATRIAL_LAB_DIR` moves it."""
    path = Path(os.environ.get("SEATRIAL_LAB_DIR") or f"/tmp/seatrial-lab-{os.getuid()}").absolute()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise Failed(f"{path} is not a folder of yours", hint="Set SEATRIAL_LAB_DIR to one that is.")
    if status.st_mode & 0o077:
        path.chmod(0o700)
    return path


def fault_flag(name: str) -> Path:
    """The file that exists while a fault is in. Stand-ins look for it, shell scripts too."""
    return home() / "faults" / name


def is_broken(name: str) -> bool:
    return fault_flag(name).exists()
