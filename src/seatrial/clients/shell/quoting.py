"""Turns data into shell text that means only that data."""

import base64
import re
import shlex
from collections.abc import Sequence

Command = str | Sequence[str]
"""A list of arguments, which is quoted; or a string, which is POSIX shell text and is run as it is."""


def line(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(command)


def remote_path(path: str) -> str:
    """A path as one shell word, in which only a leading `~` and `$NAME` are expanded. An unset name is an error."""
    pieces = re.split(r"\$([A-Za-z_][A-Za-z0-9_]*)", re.sub(r"^~(?=/|$)", "$HOME", path))
    return "".join(f'"${{{piece}:?}}"' if at % 2 else piece and shlex.quote(piece) for at, piece in enumerate(pieces))


def write_file(path: str, content: str | bytes) -> str:
    """Shell text that writes a file of any size."""
    if isinstance(content, str):
        return f"printf %s {shlex.quote(content)} >{shlex.quote(path)}"
    return f"printf %s '{base64.encodebytes(content).decode()}' | base64 -d >{shlex.quote(path)}"
