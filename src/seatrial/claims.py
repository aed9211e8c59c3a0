"""Who holds or awaits which GPUs, as all the processes of a run see it."""

import fcntl
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(eq=False)
class Claim:
    ticket: str
    check: str
    pool: str
    alone: bool
    nodes: dict[str, int] | None = None  # None while it waits
    in_line: bool = True  # False while others' work is in its way: it then holds nobody up
    thread: int = 0  # that will release it; 0 if it is held until the check ends
    again: bool = False  # it is asked for by one who holds GPUs, and keeps them while waiting
    named: bool = False  # it is for one named node


class Books:
    """Each change is a line at the end of one file, so that it costs the same however many claims there are.

    Read and change them only while they are `open`.

    Attributes:
        claims: by ticket, oldest first.
        short_since: since when the cluster has had no room, for each need that it has none for.
    """

    def __init__(self, path: Path, *, patience: float) -> None:
        self.claims: dict[str, Claim] = {}
        self.short_since: dict[str, float] = {}
        self._path, self._patience = path, patience
        self._changed = threading.Condition()
        self._file = self._read_to = 0

    @contextmanager
    def open(self) -> Iterator["Books"]:
        """Keep every other thread and process out, and catch up with what they have written."""
        with self._changed:
            if not self._read_to:
                self._path.parent.mkdir(exist_ok=True)
            self._file = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                self._lock()
                self._catch_up()
                yield self
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)  # a child that was forked just now has the file open too
                os.close(self._file)

    def add(self, claim: Claim) -> None:
        self._write("add", claim.ticket, vars(claim))

    def change(self, claim: Claim, **fields: object) -> None:
        if fields := {name: value for name, value in fields.items() if getattr(claim, name) != value}:
            self._write("change", claim.ticket, fields)

    def drop(self, ticket: str) -> None:
        if ticket in self.claims:
            self._write("drop", ticket, None)

    def note_shortage(self, need: str) -> float:
        """Returns since when there has been no room for `need`."""
        if need not in self.short_since:
            self._write("short", need, time.time())
        return self.short_since[need]

    def note_room(self, need: str) -> None:
        if need in self.short_since:
            self._write("room", need, None)

    def pause(self) -> None:
        """Until a thread of this process changes the books, or another process may have."""
        with self._changed:
            self._changed.wait(0.1)

    def _lock(self) -> None:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process of the run keeps {self._path} locked") from None
                time.sleep(0.002)

    def _catch_up(self) -> None:
        news = b""
        while more := os.pread(self._file, 2**16, self._read_to + len(news)):
            news += more
        for line in news.splitlines():
            with suppress(ValueError):  # a kill has cut it short
                self._apply(*json.loads(line))
        self._read_to += len(news)

    def _write(self, event: str, key: str, value: object) -> None:
        # Each entry starts a line, so that one cut short cannot spoil the next.
        line = rest = f"\n{json.dumps([event, key, value])}".encode()
        while rest:
            rest = rest[os.write(self._file, rest) :]
        self._apply(event, key, value)
        self._read_to += len(line)
        self._changed.notify_all()

    def _apply(self, event: str, key: str, value: Any) -> None:
        match event:
            case "add":
                self.claims[key] = Claim(**value)
            case "change" if key in self.claims:
                vars(self.claims[key]).update(value)
            case "drop":
                self.claims.pop(key, None)
            case "short":
                self.short_since[key] = value
            case "room":
                self.short_since.pop(key, None)
