"""The default suite on a running lab: with xdist, serial, and the smoke checks alone."""

import os
import statistics
import tempfile
from collections.abc import Iterator

import psutil

from benchmarks.measuring import PYTHON, Row, lab, output, race

WORKERS = "6"


def measure(rounds: int) -> Iterator[Row]:
    with lab(), tempfile.TemporaryDirectory() as folder:
        command = [PYTHON, "-m", "pytest", "--site", "lab", "--report-dir", folder]
        busy: list[float] = []

        def in_parallel() -> None:
            psutil.cpu_percent()
            output([*command, "-n", WORKERS])
            busy.append(psutil.cpu_percent())

        times = race(
            {
                "smoke": lambda: output([*command, "-n", WORKERS, "-m", "smoke"]),
                "parallel": in_parallel,
                "serial": lambda: output(command),
            },
            rounds,
        )
    parallel, gain = times["parallel"], times["serial"] / times["parallel"]
    measured = (
        f"{parallel:.0f} s, with {os.cpu_count()} cores {statistics.median(busy):.0f}% busy; "
        f"serial {times['serial']:.0f} s; {gain:.1f} times as fast"
    )
    yield Row(f"The default suite, `-n {WORKERS}`, against serial", measured, "3 times as fast", gain >= 3)
    yield Row(f"The default suite, `-n {WORKERS}`", f"{parallel:.0f} s", "under 2 minutes", parallel < 120)
    yield Row(f"`-m smoke -n {WORKERS}`", f"{times['smoke']:.0f} s", "under 30 s", times["smoke"] < 30)
