"""Records a release: `CHECKOUT/.venv/bin/python tests/compat/record.py CHECKOUT`, for a checkout of that release.

It writes `releases/VERSION/`: what the release offers, how it reads a profile, and a report folder and a ledger that it
wrote. The runs use the checkout's toy system, so they need no cluster.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import seatrial
from seatrial.profile import load_profile

HERE = Path(__file__).resolve().parent
SITE = """\
queue: {url: "http://toy.invalid"}
waivers: [{check: "*test_is_waived", reason: known, expires: 2999-01-01}]
"""
CHECKS = """\
import os, pytest
from seatrial import evidence
from seatrial.errors import Blocked, Failed, NotApplicable
from seatrial.records import GpuResult, NodeResult
pytestmark = pytest.mark.queue

@pytest.mark.gpu(needs=1)
@pytest.mark.creates("a file")
def test_passes(toy):
    "It records every kind of evidence."
    with evidence.step("create") as step:
        step.detail = toy.create().kind
    evidence.attach("log", "gr\\u00fc\\u00df <dich>")
    evidence.measure("speed", 12.5, "GB/s", floor=10)
    evidence.moment("job", "running", "running")
    evidence.retry("503")
    evidence.caveat("not under load")
    evidence.node(NodeResult("a", "passed", "fine", [GpuResult("0", "passed", "H100", "cool")]))
    evidence.node(NodeResult("b", "unproven", "busy"))

def test_fails(toy):
    toy.create("kept")
    evidence.node(NodeResult("c", "failed", "a card is missing", [GpuResult("1", "failed")]))
    raise Failed("a card is missing", hint="Reseat it.")

def test_is_waived():
    raise Failed("known")

def test_is_blocked():
    raise Blocked("busy")

def test_does_not_apply():
    raise NotApplicable("absent")

def test_is_killed(toy):
    toy.create("pending")
    toy.create("shared", shared=True)
    os._exit(9)
"""


def record_runs(checkout, work, target):
    (work / "objects").mkdir()
    (work / "gpus").write_text('{"a": 2}')
    (work / "toy.yaml").write_text(SITE)
    (work / "test_site.py").write_text(CHECKS)
    toy = {"TOY": str(work), "PYTHONPATH": str(checkout / "tests/core"), "PYTEST_PLUGINS": "toy_system"}

    def run(state, *arguments):
        command = [sys.executable, "-m", "pytest", "--site=toy.yaml", "--keep-failed", "--tb=no", *arguments]
        return subprocess.run(
            command, cwd=work, env=os.environ | toy | {"XDG_STATE_HOME": str(work / state)}
        ).returncode

    assert run("ended", "-k", "passes") == 0
    assert run("ended", "-k", "not killed") == 1
    assert run("killed", "--report-dir=unfinished") == 9
    shutil.copytree(work / "seatrial-reports", target / "reports")
    shutil.copytree(work / "killed", target / "state")


def main(checkout):
    target = HERE / "releases" / seatrial.__version__
    target.mkdir(parents=True)
    with (target / "surface.txt").open("w") as file:
        subprocess.run([sys.executable, HERE / "surface.py"], stdout=file, check=True)
    shutil.copy(HERE / "profile.yaml", target)
    with contextlib.chdir(target):
        read = load_profile(Path("profile.yaml")).model_dump(mode="json", exclude_unset=True)
    (target / "profile.json").write_text(json.dumps(read, indent=1) + "\n")
    with tempfile.TemporaryDirectory() as work:
        record_runs(checkout, Path(work), target)
    for file in filter(Path.is_file, target.rglob("*")):
        text = file.read_text("utf-8")
        for local, neutral in (
            (work, "/site"),
            (target, "/site"),
            (checkout, "/checkout"),
            (sys.base_prefix + "/lib", "/python/lib"),
        ):
            text = text.replace(str(local), neutral)
        file.write_text(text, "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
