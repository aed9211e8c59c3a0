"""Where seatrial keeps things on this machine, and how it writes them."""

import glob
import os
import secrets
from collections.abc import Iterable
from pathlib import Path


def state_folder() -> Path:
    """Holds a folder for each run that is alive or has left something behind."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "seatrial"


def cache_folder() -> Path:
    """Holds the programs that the lab installs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "seatrial"


def matching(folder: Path, pattern: str) -> list[Path]:
    """For a folder that may be removed at any moment, on which `Path.glob` of Python 3.11 can raise."""
    return [folder / name for name in glob.glob(pattern, root_dir=folder)]  # noqa: PTH207


def write_atomically(path: Path, content: str | bytes | Iterable[bytes]) -> None:
    """Readers see the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        if isinstance(content, str | bytes):
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            with draft.open("wb", buffering=2**20) as file:
                file.writelines(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
