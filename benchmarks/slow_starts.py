"""The default suite, with xdist and serial, on a lab where every job and pod takes 3 s to start."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.measuring import PYTHON, Row, lab, output, race
from seatrial import verdict
from seatrial.lab import visiting
from seatrial.lab.setups import START_DELAY

WORKERS = 8
PARTS = ("ray", "kubernetes", "lsf", "slurm", "machines")  # the queue's tasks are Ray's jobs, and KAI's work is pods


def measure(_rounds: int) -> Iterator[Row]:
    """One round, since the serial run takes ten minutes."""
    with lab(), tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stack.callback(visiting.mend, PARTS)
        for part in PARTS:
            visiting.arrange(f"{part}-slow-start")
        busy: dict[int, float] = {}
        passed: dict[int, set[str]] = {}

        def run(workers: int) -> None:
            psutil.cpu_percent()
            output([PYTHON, "-m", "pytest", "--site", "lab", "--report-dir", folder, "-n", str(workers)])
            busy[workers] = psutil.cpu_percent()
            passed[workers] = {check.id for check in verdict.load(Path(folder)).checks if check.outcome == "passed"}

        times = race({"parallel": lambda: run(WORKERS), "serial": lambda: run(0)}, 1)
    assert passed[WORKERS] == passed[0]
    gain = times["serial"] / times["parallel"]
    measured = (
        f"{times['parallel']:.0f} s, with {os.cpu_count()} cores {busy[WORKERS]:.0f}% busy; "
        f"serial {times['serial']:.0f} s, {busy[0]:.0f}% busy; {len(passed[0])} checks; {gain:.1f} times as fast"
    )
    work = f"The default suite, `-n {WORKERS}`, where every job and pod takes {START_DELAY} s to start"
    yield Row(work, measured, "3 times as fast as serial", gain >= 3)
