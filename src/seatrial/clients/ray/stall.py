"""Tells a run's later checks that work does not start, so that they are blocked at once and do not each wait."""

from seatrial.errors import Blocked
from seatrial.files import write_atomically
from seatrial.run import Run
from seatrial.text import printable


class Stall:
    """A note in the run's folder, which all its processes see. `work` is a noun, such as "job"."""

    def __init__(self, run: Run, system: str, work: str) -> None:
        self._path = run.folder.path / f"{system}-stalled"
        self._work = work

    def report(self, reason: str) -> None:
        """The first reason given stands."""
        if not self._path.exists():
            write_atomically(self._path, printable(reason))

    def block_if_reported(self) -> None:
        if self._path.exists():
            raise Blocked(f"an earlier {self._work} did not start: {self._path.read_text(encoding='utf-8')}")
