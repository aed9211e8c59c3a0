"""Our own cost for a night on 1,000 and on 10,000 simulated nodes: `seatrial run`, from its start to its exit."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import scale_nodes, scale_site
from benchmarks.measuring import Row

SIZES = (1000, 10_000)
MOST_SECONDS, MOST_MB, MOST_TO_OPEN = 20, 300, 3
SLACK = 1.25  # for the noise in two timings
_STANDINGS = {"": "passed", "busy": "unproven"}


@dataclass(frozen=True)
class Cost:
    """CPU `seconds` are those of all the run's processes, less the `simulator`'s."""

    seconds: float
    simulator: float
    megabytes: float


def night(folder: Path, nodes: int, number: int = 0) -> Cost:
    """Run one night in `folder`, and see that it found each planted fault and no other."""
    command, env = scale_site.install(folder, nodes, number)
    with tempfile.TemporaryFile("w+") as log:
        process, peak = psutil.Popen(command, cwd=folder, env=env, stdout=log, stderr=subprocess.STDOUT), 0
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):  # PSS counts once what the supervisor and its child share
                peak = max(peak, sum(each.memory_full_info().pss for each in (process, *process.children())))
            time.sleep(0.1)
        log.seek(0)
        assert os.waitstatus_to_exitcode(ended[1]) == 1, log.read()[-3000:]
    states = {
        node: scale_nodes.state_of(node, number) for s in scale_site.SYSTEMS for node in scale_site.names(s, nodes // 2)
    }
    found = json.loads((folder / "seatrial-reports/verdict.json").read_bytes())["nodes"]
    wrong = [node for node in found if node["standing"] != _STANDINGS.get(states.pop(node["name"]), "failed")]
    assert not wrong, wrong[:3]
    assert not states, f"{len(states)} nodes have no standing"
    simulator, usage = 0.0, ended[2]
    for file in folder.glob("simulator-*"):
        simulator += sum(map(float, file.read_text().split()))
        file.unlink()
    return Cost(usage.ru_utime + usage.ru_stime - simulator, simulator, max(peak, usage.ru_maxrss * 1024) / 1e6)


def seconds_to_open(page: Path, rounds: int) -> float:
    """In a new tab of Chromium, until the page has loaded, run its script and been drawn. The median."""
    from playwright.sync_api import sync_playwright

    times = []
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    quiet = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=quiet) as browser:
        for _ in range(rounds):
            with browser.new_page(offline=True) as tab:
                began = time.perf_counter()
                tab.goto(page.as_uri(), timeout=120_000)
                tab.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
                times.append(time.perf_counter() - began)
    return sorted(times)[rounds // 2]


def measure(rounds: int) -> Iterator[Row]:
    """The large site runs once, whatever `rounds` says."""
    with tempfile.TemporaryDirectory() as temporary:
        smalls = [night(Path(temporary, str(number)), SIZES[0]) for number in range(rounds)]
        small = sorted(smalls, key=lambda cost: cost.seconds)[rounds // 2]
        large, reports = night(Path(temporary), SIZES[1]), Path(temporary, "seatrial-reports")
        sizes = {name: (reports / name).stat().st_size / 1e6 for name in ("verdict.json", "report.html")}
        opening = seconds_to_open(reports / "report.html", rounds)
    measured = f"{large.seconds:.1f} CPU s; the simulator {large.simulator:.1f} s more"
    work = f"A night on {SIZES[1]:,} nodes of 8 GPUs, half on each of two schedulers"
    yield Row(work, measured, f"{MOST_SECONDS} CPU s", large.seconds <= MOST_SECONDS)
    measured = f"{large.megabytes:.0f} MB; verdict.json is {sizes['verdict.json']:.0f} MB"
    yield Row("Peak memory of the same", measured, f"{MOST_MB} MB", large.megabytes <= MOST_MB)
    measured, growth = f"{small.seconds:.1f} CPU s and {small.megabytes:.0f} MB", large.seconds / small.seconds
    yield Row(f"The same on {SIZES[0]:,} nodes", measured, "linear", growth <= SLACK * SIZES[1] / SIZES[0])
    measured = f"{opening:.1f} s; it is {sizes['report.html']:.0f} MB"
    yield Row(f"Opening the report of {SIZES[1]:,} nodes", measured, f"{MOST_TO_OPEN} s", opening <= MOST_TO_OPEN)
