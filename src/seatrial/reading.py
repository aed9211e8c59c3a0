"""Reads files within a limit of size, time and nesting, so that no file can hang a command or fill the memory."""

import codecs
import itertools
import json
import math
import os
import re
import select
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seatrial.errors import BadInput

WRITER_WITHIN = 2.0  # seconds for a program to open a named pipe
WHOLE_WITHIN = 300.0  # seconds for a pipe to end; its writer may be asking for a password
DEEPEST = 50
MOST_VALUES = 20_000_000

_CHUNK = 2**20
_MOST_HELD = 16 * 2**20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


class NotRead(BadInput):
    """The file could not be read, or not within its limits. `cause` says why, without the file's name."""

    def __init__(self, reason: str, cause: str = "") -> None:
        super().__init__(reason)
        self.cause = cause


class Malformed(BadInput):
    """The file could be read, and holds something other than what was expected."""


def read_bytes(path: Path, *, limit: int, what: str) -> bytes:
    """The content of a file, a pipe or a device. `what` is a noun for messages, such as "profile".

    Raises:
        NotRead: it cannot be read, holds more than `limit` bytes, or is a pipe that nothing writes to.
    """
    return _gathered(path, _chunks(path, limit, what))


def read_json(path: Path, *, limit: int, what: str, keys: tuple[str, ...] = ()) -> Any:
    """The JSON in a file. `NaN`, `Infinity` and numbers too large for a float are None.

    A file of over 1 MiB is refused unread unless its first MiB has one of `keys`.

    Raises:
        Malformed: it is not JSON, or has more nesting or values than `DEEPEST` and `MOST_VALUES`.
        NotRead: as `read_bytes`.
    """

    def checked(chunks: Iterator[bytes]) -> Iterator[bytes]:
        head, shape = next(chunks, b""), _Shape()
        decoder = codecs.getincrementaldecoder(json.detect_encoding(head))()
        for number, chunk in enumerate(itertools.chain([head], chunks)):
            if problem := shape.add(text := decoder.decode(chunk)):
                raise Malformed(f"{path} is not a {what}: {problem}")
            if keys and number == 0 and len(head) == _CHUNK and not _begins_with(text, keys):
                raise Malformed(f'{path} is not a {what}: it does not begin as a JSON object with "{keys[0]}"')
            yield chunk

    try:
        content = _gathered(path, checked(_chunks(path, limit, what)))
        text = content.decode(json.detect_encoding(content))
        del content  # so that a large file is not held twice while its values are built
        return json.loads(text, parse_constant=_finite, parse_float=_finite, parse_int=_whole)
    except ValueError as error:
        raise Malformed(f"{path} is not JSON: {error}") from None


def _gathered(path: Path, chunks: Iterator[bytes]) -> bytes:
    """A pipe or device may turn out to be endless, so much of one waits on disk until its end is seen."""
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a folder that we may not enter)
        return b"".join(chunks)
    try:
        with tempfile.SpooledTemporaryFile(_MOST_HELD) as spool:
            for chunk in chunks:
                spool.write(chunk)
            spool.seek(0)
            return spool.read()
    except OSError as error:
        cause = f"there is no room for it in the temporary folder: {error.strerror}"
        raise NotRead(f"cannot read {path}: {cause}", cause) from None


def _begins_with(text: str, keys: tuple[str, ...]) -> bool:
    return bool(re.match(r"\s*\{", text)) and any(f'"{key}"' in text for key in keys)


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _whole(text: str) -> int | None:
    return None if _finite(text) is None else int(text)


class _Shape:
    """The nesting and number of values in JSON, counted as its text arrives and before any of it is built."""

    def __init__(self) -> None:
        self._depth = self._values = 0
        self._carried = b""  # an open quote and an open escape

    def add(self, text: str) -> str:
        """Which limit is passed with `text`, or an empty string."""
        data = (self._carried + text.encode()).replace(b"\\\\", b"__").replace(b'\\"', b"__")
        pieces = data.translate(None, _NOT_STRUCTURE).split(b'"')
        self._carried = b'"' * (len(pieces) % 2 == 0) + b"\\" * data.endswith(b"\\")
        marks = b"".join(pieces[::2])
        depths = list(itertools.accumulate(map(_STEPS.__getitem__, marks.replace(b",", b"")), initial=self._depth))
        self._depth = depths[-1]
        self._values += len(marks) - marks.count(b"]") - marks.count(b"}")
        if max(depths) > DEEPEST:
            return f"it is nested more than {DEEPEST} levels deep"
        return f"it holds more than {MOST_VALUES:,} values" if self._values > MOST_VALUES else ""


def _chunks(path: Path, limit: int, what: str) -> Iterator[bytes]:
    """The content in pieces, all but the last of `_CHUNK` bytes."""
    size = f"{limit // 2**20} MiB" if limit % 2**20 == 0 else f"{limit / 1e6:g} MB"
    too_large = NotRead(f"{path} is over {size}, too large for a {what}", f"it is larger than {size}")
    try:
        with open(path, "rb", buffering=0, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise too_large
            began, total, chunk = time.monotonic(), 0, bytearray()
            while piece := _next_piece(file.fileno(), _CHUNK - len(chunk), began, first=not total):
                chunk += piece
                if (total := total + len(piece)) > limit:
                    raise too_large
                if len(chunk) == _CHUNK:
                    yield bytes(chunk)
                    chunk.clear()
            if chunk:
                yield bytes(chunk)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise NotRead(f"cannot read the {what} {path}: {cause}", cause) from None


def _next_piece(descriptor: int, size: int, began: float, *, first: bool) -> bytes:
    """A named pipe reads as empty both before a writer has come and after it has gone. Only then is it `ready`."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    while (waited := time.monotonic() - began) < WHOLE_WITHIN:
        ready = poll.poll(100)
        try:
            piece = os.read(descriptor, size)
        except BlockingIOError:
            continue
        if piece or ready or not first:
            return piece
        if waited > WRITER_WITHIN:
            raise TimeoutError("it is a pipe, and no program writes to it")
    raise TimeoutError(f"it did not end within {WHOLE_WITHIN:g} seconds")
