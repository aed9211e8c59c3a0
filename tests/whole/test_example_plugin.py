"""examples/tinyq, built into a folder of its own and used as a site would, with the lab's stand-in for nvidia-smi."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

from seatrial import verdict, waiting
from seatrial.lab.gpus.faults import DAMAGE
from seatrial.lab.gpus.part import Gpus

NODES = ("gpu-1", "gpu-2")  # names for which the stand-in has cards


@pytest.fixture(scope="module")
def installed(tmp_path_factory, pytestconfig):
    """The package and its metadata as setuptools builds them, which needs no network."""
    folder = tmp_path_factory.mktemp("tinyq")
    source = shutil.copytree(pytestconfig.rootpath / "examples/tinyq", folder / "source")
    (target := folder / "installed").mkdir()
    build = ["egg_info", f"--egg-base={target}", "build_py", f"--build-lib={target}"]
    subprocess.run([sys.executable, "-c", "import setuptools; setuptools.setup()", *build], cwd=source, check=True)
    return target


class Site:
    def __init__(self, folder, installed):
        self.folder, self.spool = folder, folder / "spool"
        self.spool.mkdir()
        self.env = os.environ | {"PYTHONPATH": str(installed)}
        self.gpus = Gpus({})
        self.gpus.folder.mkdir()
        self.gpus.start()
        setup = f'export PATH="{self.gpus.folder}/bin:$PATH" SEATRIAL_LAB_NODE=$TINYQ_NODE'
        section = {"spool": "spool", "nodes": {node: [0, 1, 2, 3] for node in NODES}, "setup": setup}
        gpus = {"stand_in": True, "inventory": [{"system": "tinyq", "count": 4}]}
        gpus["commands"] = self.gpus.profile()["gpus"]["commands"]
        (folder / "tiny.yaml").write_text(yaml.safe_dump({"tinyq": section, "gpus": gpus}))

    def start(self, *words):
        command = [sys.executable, "-m", "seatrial", *words]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **streams)

    def __call__(self, *words, status=0):
        with self.start(*words) as process:
            output = process.communicate(timeout=600)[0]
        assert process.returncode == status, output
        return output

    @property
    def checks(self):
        return {check.id: check for check in verdict.load(self.folder / "seatrial-reports").checks}


@pytest.fixture
def site(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("SEATRIAL_LAB_DIR", str(tmp_path / "lab"))
    return Site(tmp_path, installed)


def test_init_doctor_and_plan_know_it(site):
    site("init", "new", "--tinyq-spool", "spool", "--set", "tinyq.nodes={left: [0], right: [1]}")
    written = (site.folder / "profiles/new.yaml").read_text()
    assert "# The folder that holds the jobs." in written
    assert yaml.safe_load(written)["gpus"]["inventory"] == [{"system": "tinyq", "nodes": ["left", "right"], "count": 1}]
    assert "TinyqSection" in (site.folder / "profiles/profile.schema.json").read_text()

    assert "Tiny queue\n  ok      reached" in site("doctor", "--site", "new")
    planned = [check["id"] for check in json.loads(site("plan", "--site", "new", "--json", "-m", "smoke"))["checks"]]
    assert planned == ["tinyq/test_shared.py::test_is_reachable", "tinyq/test_jobs.py::test_job_runs_on_two_nodes"]


def test_its_checks_and_the_sweep_run_on_workers_and_are_reported(site):
    site("run", "--site", "tiny.yaml", "tinyq", "-n", "2")

    assert {check.outcome for check in site.checks.values()} == {"passed"}
    swept = site.checks["tinyq/test_shared.py::test_every_gpu_computes"]
    assert [(node.name, node.standing, len(node.gpus)) for node in swept.nodes] == [(n, "passed", 4) for n in NODES]
    assert "Tiny queue" in (site.folder / "seatrial-reports/report.html").read_text("utf-8")
    assert list(site.spool.iterdir()) == []


def test_the_sweep_names_a_bad_card_and_its_rerun_line_works(site):
    site.gpus.render_node("gpu-2", [next(damage for damage in DAMAGE.values() if "ecc_errors" in damage.card)])
    name = "tinyq/test_shared.py::test_every_gpu_is_healthy"
    site("run", "--site", "tiny.yaml", name, status=1)

    assert {node.name: node.standing for node in site.checks[name].nodes} == {"gpu-1": "passed", "gpu-2": "failed"}
    assert site.checks[name].rerun == f"seatrial run --site tiny.yaml {name}"


def test_when_it_is_down_its_preflight_fails_and_its_checks_are_blocked(site):
    site.spool.rmdir()
    site("run", "--site", "tiny.yaml", "-m", "smoke and tinyq", status=1)

    assert [check.outcome for check in site.checks.values()] == ["failed", "blocked"]


def test_a_bug_in_it_is_blamed_on_its_package(site, installed):
    copy = shutil.copytree(installed, site.folder / "installed")
    site.env["PYTHONPATH"] = str(copy)
    source = next(path for path in copy.rglob("*.py") if "def preflight" in path.read_text())
    sound, says = source.read_text(), "cannot use the system tinyq of the package seatrial-tinyq: "

    source.write_text(sound + "\nTinyq.examine = lambda self: {}['lost']\n")
    assert says + "KeyError: 'lost'" in site("doctor", "--site", "tiny.yaml", status=1)

    source.write_text(sound + "\nTinyq.preflight = lambda self: None\n")
    site("run", "--site", "tiny.yaml", "-m", "smoke and tinyq", status=2)
    assert [(check.outcome, says in check.reason) for check in site.checks.values()] == [("blocked", True)] * 2


def test_clean_removes_its_jobs_after_kill_9(site):
    (site.folder / "test_site.py").write_text(
        "from seatrial import Workload\n"
        "def test_long(tinyq): tinyq.launcher().run(Workload('touch $SEATRIAL_RANK.up; sleep 200', nodes=2, gpus=1))\n"
    )
    (site.spool / "seatrial-of-someone-else").mkdir()
    with site.start("run", "--site", "tiny.yaml", "test_site.py") as run:
        try:
            waiting.wait("both ranks", lambda: len(list(site.spool.glob("seatrial-*/*.up"))) == 2, within=120)
        finally:
            run.send_signal(signal.SIGKILL)
    shells = [psutil.Process(int(file.read_text())) for file in site.spool.glob("seatrial-*/*.pid")]
    processes = [process for shell in shells for process in (shell, *shell.children(recursive=True))]
    assert len(shells) == 2

    assert "Removed 1 object." in site("clean", "--site", "tiny.yaml")
    waiting.wait("the ranks to be gone", lambda: not any(map(is_alive, processes)), within=60)
    assert [path.name for path in site.spool.iterdir()] == ["seatrial-of-someone-else"]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
