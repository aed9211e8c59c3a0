"""The wheel, in a virtual environment of its own, used from a folder outside the checkout."""

import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml

from seatrial import shipped, verdict

pytestmark = pytest.mark.lab


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def installed(tmp_path_factory, pytestconfig):
    """The environment's `bin`. The wheel is built from the sdist, so both are proven complete."""
    folder, root = tmp_path_factory.mktemp("installed"), pytestconfig.rootpath
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, root, cwd=folder)
    call(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-compile"]
    call(*pip, "-c", root / "constraints.txt", *folder.glob("*.whl"), cwd=folder)
    return folder / "venv/bin"


def test_the_wheel_runs_the_smoke_checks_on_the_lab(lab, installed, tmp_path):
    lab()
    call(installed / "seatrial", "run", "--site", "lab", "-m", "smoke and not queue", "-n", "2", cwd=tmp_path)
    checks = verdict.load(tmp_path / "seatrial-reports").checks
    assert {check.outcome for check in checks} == {"passed"}
    assert checks[0].rerun == "seatrial run --site lab kai/test_preflight.py::test_is_reachable"


def test_a_sites_own_checks_get_the_same_fixtures_and_reports(lab, installed, tmp_path, pytestconfig):
    shutil.copytree(pytestconfig.rootpath / "examples/site-checks", tmp_path, dirs_exist_ok=True)
    (tmp_path / "ours.yaml").write_text(yaml.safe_dump(lab("kai", "slurm")))
    own = {"test_our_site.py::test_scratch_has_room", "test_our_site.py::test_training_pod_gets_two_gpus"}

    for command in (["pytest"], ["seatrial", "run", "lsf/test_preflight.py", "--also", "."]):
        call(installed / command[0], *command[1:], "--site", "ours.yaml", cwd=tmp_path)
        checks = {check.id: check for check in verdict.load(tmp_path / "seatrial-reports").checks}
        assert {checks[name].outcome for name in (*own, "kai/test_preflight.py::test_is_reachable")} == {"passed"}
        assert all("Clean up" in {step.title for step in checks[name].steps} for name in own)


def test_the_wheel_writes_jobs_that_install_the_same_files(installed, tmp_path):
    (tmp_path / "ours.yaml").write_text("kubernetes: {in_cluster: true}\nkai:\n")
    call(installed / "seatrial", "nightly", "kubernetes", "--site", "ours.yaml", "--image", "ours:1", cwd=tmp_path)

    def files(folder):
        with zipfile.ZipFile(*folder.glob("*.whl")) as wheel:
            return {
                name: wheel.read(name) for name in wheel.namelist() if not name.endswith(("RECORD", "WHEEL", ".txt"))
            }

    built = files(installed.parents[1])
    assert files(tmp_path / "nightly/ours") == built
    assert {f"seatrial/{name}" for name in shipped.names()} <= set(built)
