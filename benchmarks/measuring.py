"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seatrial.lab import visiting
from seatrial.reports.terminal import console

ROOT = Path(__file__).resolve().parent.parent
WORKLOADS = ROOT / "benchmarks/workloads"
PYTHON = sys.executable
LIMIT = 1200


@dataclass(frozen=True)
class Row:
    """A line of the results table."""

    work: str
    measured: str
    target: str
    met: bool

    def __str__(self) -> str:
        return f"| {self.work} | {self.measured} | {self.target} | {'yes' if self.met else '**no**'} |"


@contextmanager
def lab(*parts: str) -> Iterator[dict[str, Any]]:
    """The profile of a lab that has these parts (by default, all) running."""
    with visiting.visit(parts, console(sys.stderr), print) as profile:
        yield profile


def facts(part: str) -> dict[str, Any]:
    return dict(visiting.status()[part]["facts"])


def output(command: Sequence[str | Path], *, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> str:
    """Run a whole process, which must succeed."""
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=LIMIT, check=False)
    if done.returncode:
        raise RuntimeError(f"{command} exited {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def race(contestants: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median seconds of each. They take turns, so that a change in the machine's load falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, work in contestants.items():
            began = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds) for name, seconds in times.items()}
