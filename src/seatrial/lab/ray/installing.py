"""Finds or installs the Ray that the lab runs."""

import hashlib
import importlib.metadata
import importlib.util
import platform
import sys
from pathlib import Path

from rich.console import Console

from seatrial.lab import programs

VERSION = "2.61.0"  # exact, because `node.py` and the hooks use Ray's private classes
_EXTRAS = ("aiohttp", "aiohttp_cors", "grpc", "opencensus", "opentelemetry", "prometheus_client")


def python() -> Path:
    """The Python that has, or after `install` will have, the lab's Ray."""
    return Path(sys.executable) if _is_here() else programs.location(_name()) / "bin/python"


def install(console: Console) -> None:
    if _is_here() or programs.is_installed(_name()):
        return
    with programs.installing(_name(), console) as folder:
        bare = [] if importlib.util.find_spec("ensurepip") else ["--without-pip"]
        programs.call([sys.executable, "-m", "venv", *bare, folder], console, "making an environment for Ray")
        pip: list[str | Path] = (
            [_another_pip(console), "-m", "pip", "--python", python()] if bare else [python(), "-m", "pip"]
        )
        wanted = f"ray[default,client]=={VERSION}"
        programs.call([*pip, "install", "--no-input", wanted], console, f"installing {wanted} (about a minute)")


def _is_here() -> bool:
    try:
        return importlib.metadata.version("ray") == VERSION and all(map(importlib.util.find_spec, _EXTRAS))
    except importlib.metadata.PackageNotFoundError:
        return False


def _name() -> str:
    """An environment links to the interpreter that made it, so each interpreter has its own."""
    interpreter = hashlib.sha256(bytes(Path(sys.executable).resolve())).hexdigest()[:8]
    return f"ray-{VERSION}-python-{platform.python_version()}-{interpreter}"


def _another_pip(console: Console) -> Path:
    """A Python with pip, for where the distribution has left `ensurepip` out."""
    if importlib.util.find_spec("pip"):
        return Path(sys.executable)
    programs.from_conda_forge("pip", ["pip>=23"], console)
    return programs.location("pip") / "bin/python"
