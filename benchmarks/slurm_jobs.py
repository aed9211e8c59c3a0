"""Twenty trivial Slurm jobs submitted, awaited and verified, as a whole process: seatrial, ReFrame, bare sbatch."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import yaml

from benchmarks.measuring import PYTHON, WORKLOADS, Row, facts, lab, output, race
from seatrial.lab import programs
from seatrial.reports.terminal import console

REFRAME = "4.10.4"
_PARTITION = {"name": "main", "scheduler": "squeue", "launcher": "local", "environs": ["builtin"], "max_jobs": 20}


def _reframe() -> Path:
    name, out = f"reframe-{REFRAME}", console(sys.stderr)
    if not programs.is_installed(name):
        with programs.installing(name, out) as folder:
            programs.call([PYTHON, "-m", "venv", folder], out, "making an environment")
            programs.call([folder / "bin/pip", "install", f"reframe-hpc=={REFRAME}"], out, "installing ReFrame")
    return programs.location(name) / "bin/reframe"


def measure(rounds: int) -> Iterator[Row]:
    reframe = _reframe()
    with lab("slurm") as profile, tempfile.TemporaryDirectory(dir=facts("slurm")["work_dir"]) as scratch:
        folder = Path(scratch)
        (folder / "site.yaml").write_text(yaml.safe_dump({"slurm": profile["slurm"]}))
        system = {"name": "lab", "hostnames": [".*"], "partitions": [_PARTITION]}
        (folder / "reframe.json").write_text(json.dumps({"systems": [system]}))
        shutil.copy(WORKLOADS / "reframe_jobs.py.txt", folder / "reframe_jobs.py")
        shutil.copy(WORKLOADS / "twenty_jobs.py", folder)
        env = os.environ | {"PATH": f"{facts('slurm')['bin']}:{os.environ['PATH']}", "HOME": scratch}
        commands: dict[str, list[str | Path]] = {
            "seatrial": [PYTHON, "-m", "seatrial", "run", "--site", "site.yaml", "twenty_jobs.py"],
            "reframe": [reframe, "-C", "reframe.json", "-c", "reframe_jobs.py", "--run"],
            "bare": ["sh", WORKLOADS / "twenty_jobs.sh"],
        }
        times = race({name: partial(output, words, cwd=folder, env=env) for name, words in commands.items()}, rounds)
    gain = times["reframe"] / times["seatrial"]
    measured = (
        f"{times['seatrial']:.1f} s; ReFrame {REFRAME} {times['reframe']:.1f} s; bare `sbatch` {times['bare']:.1f} s; "
        f"{gain:.1f} times as fast"
    )
    yield Row("20 Slurm jobs, whole process", measured, "5 times as fast as ReFrame", gain >= 5)
