"""One way to run work, on every system of the lab."""

import json
import operator
import os
import runpy
import signal
import subprocess
import sys

import psutil
import pytest

from seatrial import verdict, waiting
from seatrial.lab.gpus.fleet import NODES, uuids

from .test_on_the_lab import seatrial

pytestmark = pytest.mark.lab

LAUNCHERS = ["kubernetes", "kai", "slurm", "lsf", "ray", "machines"]

ON_EACH_NODE = """
from seatrial import Fleet, evidence, for_each_scheduler

@for_each_scheduler
def test_each_node_sees_a_gpu(fleet: Fleet):
    results = fleet.on_each_node("nvidia-smi -L | wc -l; echo warning >&2; exit 3", gpus=1)
    for result in results:
        evidence.sample("GPUs", int(result.stdout), node=result.node, gpu=result.gpus[0])
    assert {(result.stderr, result.exit_code) for result in results} == {("warning\\n", 3)}
"""

TWO_NODES = """
import pytest
from seatrial import Workload

@pytest.mark.{}
def test_two_nodes(launcher):
    launcher.run(Workload('touch "$MEET/$SEATRIAL_RANK"; exec sleep {}', nodes=2, gpus=1, env={{"MEET": {!r}}}))
"""


def test_one_short_check_runs_on_every_gpu_node_of_each_scheduler(lab, tmp_path):
    lab(*NODES)
    (tmp_path / "test_site.py").write_text(ON_EACH_NODE)
    done = seatrial(tmp_path, "run", "--site", "lab", "test_site.py")
    assert done.returncode == 0, done.stdout

    checks = [check for check in verdict.load(tmp_path / "seatrial-reports").checks if not check.is_preflight]
    assert {check.system: tuple(sample.node for sample in check.samples) for check in checks}.items() >= NODES.items()
    for check in checks:
        listed = 4 if check.system == "machines" else 1  # there only CUDA_VISIBLE_DEVICES confines work
        assert all(sample.value == listed and sample.gpu in uuids(sample.node) for sample in check.samples)
    assert "GPUs, lowest first" in (tmp_path / "seatrial-reports/report.html").read_text()
    assert "seatrial_sample{" in (tmp_path / "seatrial-reports/metrics.prom").read_text()


@pytest.mark.parametrize("system", [pytest.param(name, marks=pytest.mark.lab(name)) for name in LAUNCHERS])
def test_a_two_node_workload_leaves_nothing_after_a_kill_and_clean(lab, tmp_path, pytestconfig, system):
    remains_of = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/audit.py"))["remains_of"]
    site = lab(system)
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    meet, seconds = tmp_path / "meet", str(100_000 + os.getpid())
    meet.mkdir()
    (tmp_path / "test_site.py").write_text(TWO_NODES.format(system, seconds, str(meet)))
    command = [sys.executable, "-m", "seatrial", "run", "--site", "site.yaml", "test_site.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, start_new_session=True) as runner:
        try:
            run = next(line for line in runner.stdout if line.startswith("seatrial: run ")).split()[2]
            waiting.wait("both ranks", lambda: len(sleepers(seconds)) == 2 or runner.poll(), within=180)
            assert sorted(path.name for path in meet.iterdir()) == ["0", "1"], runner.communicate()[0]
        finally:
            os.killpg(runner.pid, signal.SIGKILL)

    cleaned = seatrial(tmp_path, "clean", "--site", "site.yaml")
    assert cleaned.returncode == 0, cleaned.stdout
    waiting.wait("the rest to go", lambda: remains_of(run, site) + sleepers(seconds), operator.not_, within=30)


def sleepers(seconds):
    return [each.pid for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]
