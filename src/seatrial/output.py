"""The last stop before the terminal: no secret gets out, and no line reads as a command to a CI system."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import IO, Any, TypeVar

from seatrial.redaction import redact

Stream = TypeVar("Stream", bound=IO[str] | None)

# GitHub Actions obeys `::name::` after any indentation; it and Azure Pipelines obey `##[` and `##vso[` anywhere.
_AT_LINE_START = re.compile(r"((?:^|[\r\n])(?:[^\S\r\n]|\x1b\[[0-9;]*m)*+)::(?!\d)")
_ANYWHERE = re.compile(r"(##[A-Za-z]{0,8})\[")
_TICK = 0.1
_CHUNK = 2**20


def fit_for_log(text: str) -> str:
    """`text` without secrets, with `::error::` as `\\::error::` and `##vso[` as `##vso [`."""
    text = redact(text)
    if "::" in text:
        text = _AT_LINE_START.sub(r"\1\\::", text)
    return _ANYWHERE.sub(r"\1 [", text) if "##" in text else text


def guard(stream: Stream) -> Stream:
    """Pass all that is written to `stream` through `fit_for_log`, and return it.

    The stream itself is changed, so that pytest, loggers and whoever else already holds it are covered too.
    """
    if stream is not None and hasattr(stream, "__dict__") and "write" not in vars(stream):
        write = stream.write

        def write_safely(text: str) -> int:
            write(fit_for_log(text))
            return len(text)

        vars(stream)["write"] = write_safely
    return stream


def carry_on_without(stream: Stream) -> Stream:
    """Drop what is written to `stream` once its reader has left or its disk is full. A run must still end in order."""
    if stream is not None and hasattr(stream, "__dict__"):
        for name in ("write", "flush"):
            vars(stream)[name] = partial(_or_drop, stream, getattr(guard(stream), name))
    return stream


def _or_drop(stream: IO[str], act: Callable[..., Any], *text: str) -> Any:
    try:
        return act(*text)
    except BlockingIOError:
        pass
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            _say_once(f"seatrial: cannot write the output: {error.strerror}. The run goes on; see its reports.\n")
    return sum(map(len, text))


@cache
def _say_once(line: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, line.encode())


def guard_terminal() -> None:
    """`guard` this process's output and errors, until it ends."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        guard(stream)


class Relay:
    """Guards a file descriptor, for what child processes and C code write. They write to a file, so never block."""

    def __init__(self, descriptor: int) -> None:
        import tempfile

        self._descriptor = descriptor
        self._target = os.fdopen(os.dup(descriptor), "wb")
        self._file = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - `close` closes it
        self._done = self._seen = 0
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="seatrial-relay", daemon=True)
        self._thread.start()

    @contextlib.contextmanager
    def diverting(self) -> Iterator[None]:
        before = os.dup(self._descriptor)
        try:
            os.dup2(self._file.fileno(), self._descriptor)
            yield
        finally:
            for stream in (sys.__stdout__, sys.__stderr__):
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()  # type: ignore[union-attr]
            os.dup2(before, self._descriptor)
            os.close(before)
            self._pass_on(all_of_it=True)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        with contextlib.suppress(OSError), self._file, self._target:
            self._pass_on(all_of_it=True)

    def _follow(self) -> None:
        while not self._closed.wait(_TICK):
            self._pass_on(all_of_it=False)

    def _pass_on(self, *, all_of_it: bool) -> None:
        """A line that is still growing waits for its end, since a secret may be half written."""
        with self._lock, contextlib.suppress(OSError):
            size = os.fstat(self._file.fileno()).st_size
            settled, self._seen = all_of_it or size == self._seen, size
            while data := os.pread(self._file.fileno(), min(_CHUNK, size - self._done), self._done):
                lines = data[: data.rfind(b"\n") + 1]
                if not (lines or settled or len(data) == _CHUNK):
                    break
                self._done += len(data := lines or data)
                self._target.write(fit_for_log(data.decode(errors="surrogateescape")).encode(errors="surrogateescape"))
                self._target.flush()
