"""Builds the scripts that run on nodes, and takes their output apart."""

import math
import re
import shlex
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from seatrial import scenarios
from seatrial.text import duration, printable

_TIMED_OUT = (124, 143)  # the statuses of GNU's `timeout` and of BusyBox's
_MARK = re.compile(r"@seatrial (?:begin (\S+)\n|(?<=\n@seatrial )end (\S+) (\d+)$)", re.MULTILINE)


class Part(NamedTuple):
    """What one command of a script printed. `status` is None if the script never got to its end."""

    text: str
    status: int | None

    @property
    def timed_out(self) -> bool:
        return self.status in _TIMED_OUT

    def ending(self, limit: float) -> str:
        """How it ended, to follow the command's name."""
        if self.timed_out:
            return f"did not end within {duration(limit)}"
        how = "did not run to its end" if self.status is None else f"ended with status {self.status}"
        last_lines = " ".join(" ".join(self.text.strip().splitlines()[-3:]).split())
        return f"{how}: {printable(last_lines, 2000)[-300:]}" if last_lines else how


@cache
def source(name: str) -> str:
    return scenarios.read(f"gpus/{name}")


def script(name: str, *, limit: float, **given: object) -> str:
    """A scenario with its variables set. `limit` is the seconds that each of its commands may take."""
    return variables(limit=math.ceil(limit), **given) + source("common.sh") + source("python.sh") + source(f"{name}.sh")


def variables(**given: object) -> str:
    """Shell lines that set them."""
    return "".join(f"{key}={shlex.quote(str(value))}\n" for key, value in given.items())


def exports(env: Mapping[str, object], *, end: str = "; ") -> str:
    """Shell commands that export the variables. By default they add no line, so a script keeps its line numbers."""
    return "".join(f"export {name}={shlex.quote(str(value))}{end}" for name, value in env.items())


class Parts:
    """A script's output, searched once for all its parts."""

    def __init__(self, output: str) -> None:
        self.text = output = output.replace("\r\n", "\n") if "\r" in output else output
        self._starts: dict[str, int] = {}
        self._ends: dict[str, tuple[int, int]] = {}
        at = -1
        while (at := output.find("@", at + 1)) >= 0:  # many times as fast as a search for the whole mark
            if not (mark := _MARK.match(output, at)):
                continue
            if mark[1]:
                self._starts.setdefault(mark[1], mark.end())
            elif self._starts.get(mark[2], at) < at:
                self._ends.setdefault(mark[2], (at - 1, int(mark[3])))

    def __getitem__(self, name: str) -> Part:
        end, status = self._ends.get(name, (None, None))
        return Part(self.text[self._starts.get(name, 0) : end], status)


def part(output: str | Parts, name: str) -> Part:
    """If the command never began, the text is the whole output, which may say why."""
    return (output if isinstance(output, Parts) else Parts(output))[name]
