"""What 30 stored nights of a 10,000-node site add to a run, in CPU time and memory."""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import PYTHON, ROOT, Row
from seatrial import reports, verdict
from seatrial.records import (
    SCHEMA,
    Cause,
    CheckRecord,
    GpuResult,
    NodeRecord,
    NodeResult,
    RunRecord,
    Selection,
    Standing,
)
from seatrial.reports import history

NODES, NIGHTS, SWEEPS, OTHER_CHECKS = 10_000, 30, 6, 50
SYSTEMS = ("slurm", "kubernetes")  # each has half the nodes, and its own sweeps and other checks
SITE = "large"

_FACTS = {"driver": "570.10", "kernel": "6.8.0", "memory": "2 TiB", "CPUs": "224", "GPU model": "NVIDIA H100"}
_CHECK = "import pytest\n@pytest.mark.machines\n@pytest.mark.nodes\ndef test_trivial(): pass\n"


def night(number: int) -> RunRecord:
    """Each night other nodes are busy (one in ten), down or faulty (one in a thousand each)."""
    chance = random.Random(number)
    checks, nodes = [], []
    for system in SYSTEMS:
        sweeps = [CheckRecord(f"{system}/test_gpus.py::test_sweep_{n}", system, "failed") for n in range(SWEEPS)]
        checks += [
            *sweeps,
            *(CheckRecord(f"{system}/test_jobs.py::test_{n}", system, "passed") for n in range(OTHER_CHECKS)),
        ]
        for name in (f"{system[0]}-gpu-{n:05}" for n in range(NODES // len(SYSTEMS))):
            standing, cause = _state(chance.random())
            cards = [GpuResult(f"GPU-{name}-{n}", standing, "NVIDIA H100") for n in range(8 * (cause != "busy"))]
            ids, facts = [sweep.id for sweep in sweeps], _FACTS if cards else {}
            nodes.append(NodeRecord(system, name, standing, cause, cause, "", ids, cards, facts=facts))
            for sweep in sweeps:
                sweep.nodes.append(NodeResult(name, standing, cause=cause))
    start = time.time() - (NIGHTS + 1 - number) * 86_400
    selection = Selection("", len(checks), len(checks))
    return RunRecord(SCHEMA, f"night{number:03}", SITE, "rejected", selection, {}, checks, start, nodes=nodes)


def _state(draw: float) -> tuple[Standing, Cause]:
    if draw < 0.002:
        return "failed", "faulty" if draw < 0.001 else "unavailable"
    return ("unproven", "busy") if draw < 0.1 else ("passed", "")


def store(root: Path) -> None:
    """Write the nights twice: as they are stored now, and as release 0.1.0 stored them."""
    for number in range(NIGHTS):
        history.keep(night(number), root / "one", print)
        for file in history.site_folder(root / "one", SITE).glob("*.json"):
            data = json.loads(file.read_bytes())
            for kind, content in (("now", data), ("released", data | {"node_groups": None})):
                (folder := history.site_folder(root / kind, SITE)).mkdir(parents=True, exist_ok=True)
                kept = {key: value for key, value in content.items() if value is not None}
                (folder / file.name).write_text(verdict.as_json(kept, separators=(",", ":")))
            file.unlink()


def measure(rounds: int) -> Iterator[Row]:
    costs: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        root, out = Path(name), Path(name, "out")
        _cost([PYTHON, "-m", "benchmarks.history", "store", name], ROOT)
        (root / f"{SITE}.yaml").write_text("machines: {host: 'local://'}")
        (root / "test_trivial.py").write_text(_CHECK)
        one = [PYTHON, "-m", "pytest", "--site", f"{SITE}.yaml", "--report-dir", "out", "test_trivial.py"]
        for _ in range(rounds):
            for kind in ("none", "released", "now"):
                shutil.rmtree(out, ignore_errors=True)
                shutil.copytree(root / kind, out) if kind != "none" else None
                costs[kind, "first"].append(_cost(one, root))
                costs[kind, "next"].append(_cost(one, root))
                costs[kind, "whole"].append(_cost([PYTHON, "-m", "benchmarks.history", "report", str(out)], ROOT))
    for work, key in {
        "One check beside 30 nights of 10,000 nodes": ("now", "next"),
        "The same, with no index yet": ("now", "first"),
        "The same, the first run to meet a history of release 0.1.0": ("released", "first"),
        "The same, the run after that": ("released", "next"),
        "Making and reporting a run of 10,000 nodes beside those 30 nights": ("now", "whole"),
    }.items():
        (cpu, memory), (bare_cpu, bare_memory) = (
            map(statistics.median, zip(*costs[each], strict=True)) for each in (key, ("none", key[1]))
        )
        measured = f"{cpu:.1f} CPU s and {memory:.0f} MB; with no history {bare_cpu:.1f} s and {bare_memory:.0f} MB"
        yield Row(work, measured, "under 3 CPU s more", cpu - bare_cpu < 3)


def _cost(command: list[str], folder: Path) -> tuple[float, float]:
    """The CPU seconds of a process and its children, and the peak memory of the largest in MB."""
    with tempfile.TemporaryFile() as said:
        process = subprocess.Popen(command, cwd=folder, stdout=said, stderr=said)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        said.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} exited {process.returncode}:\n{said.read()[-3000:].decode()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


if __name__ == "__main__":  # in a process of its own, since a child starts with the peak memory of its parent
    if sys.argv[1] == "store":
        store(Path(sys.argv[2]))
    else:
        reports.prepare(Path(sys.argv[2]))
        sys.exit("\n".join(reports.write_all(night(NIGHTS), Path(sys.argv[2]))) or None)
