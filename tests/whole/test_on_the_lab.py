"""The whole suite on one shared lab: healthy, and with faults."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from seatrial import verdict
from seatrial.lab import accepting, proving
from seatrial.lab.faults import find_fault
from seatrial.lab.setups import all_setups, find_setup
from seatrial.waiting import side_by_side

pytestmark = pytest.mark.lab

# One for each of the seven smoke checks, and for each other system. `make prove` runs them all.
FAULTS = [
    "ray-worker-killed",
    "kai-gang-ignored",
    "slurm-exclusive-partition",
    "kubernetes-token-revoked",
    "gpus-ecc-error",
]
MORE_FAULTS = ["queue-black-hole", "kai-binder-stopped", "kai-no-preempt", "kai-cards-not-shared", "lsf-stop-ignored"]


def in_their_lanes(names, *marks):
    """The name of a fault or a set-up starts with its part."""
    return [pytest.param(name, marks=[pytest.mark.lab(name.partition("-")[0]), *marks]) for name in names]


def seatrial(folder, *arguments):
    command = [sys.executable, "-m", "seatrial", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900, check=False)


def test_the_healthy_lab_is_accepted_with_no_secret_in_any_report_and_nothing_left(lab, tmp_path):
    profile = lab()
    settings = ("--set=disruptive=true", "--set=kai.ray_image=lab/ray")
    done = seatrial(tmp_path, "run", "--site", "lab", "-n", "4", *settings)
    assert done.returncode == 0, done.stdout

    run = verdict.load(tmp_path / "seatrial-reports")
    assert run.selection.selected == run.selection.of
    assert {name for name, info in run.systems.items() if info.stand_in} == {"queue", "kai", "lsf"} & set(profile)
    opt_in = [c for c in run.checks if {"load", "fabric"} & set(c.markers) or c.id.startswith("kubernetes/test_dra.py")]
    assert {c.outcome for c in opt_in} == {"not_applicable"}
    assert [c.id for c in run.checks if c.system in profile and c.outcome != "passed" and c not in opt_in] == []
    assert all(run.calls[system] for system in ("ray", "queue", "lsf", "slurm"))

    secrets = [yaml.safe_load(Path(profile["kubernetes"]["kubeconfig"]).read_text())["users"][0]["user"]["token"]]
    secrets += [Path(profile[system]["token_file"]).read_text().strip() for system in ("ray", "queue")]
    texts = [done.stdout, done.stderr, *(f.read_text(errors="replace") for f in tmp_path.rglob("*") if f.is_file())]
    assert not any(secret in text for secret in secrets for text in texts)
    left = seatrial(tmp_path, "clean", "--site", "lab", "--run", run.run, "--dry-run").stdout
    assert left.endswith("Nothing to remove.\n"), left


@pytest.mark.parametrize("name", in_their_lanes(name for name, (_, setup) in all_setups().items() if setup.quick))
def test_an_unusual_but_healthy_site_is_judged_rightly(lab, name):
    part, setup = find_setup(name)
    lab(part, *setup.systems)
    assert accepting.try_setup(name).mistake == ""


@pytest.mark.parametrize("name", in_their_lanes(FAULTS) + in_their_lanes(MORE_FAULTS, pytest.mark.long))
def test_a_fault_turns_its_checks_red_with_the_cause(lab, name):
    lab(find_fault(name)[0], *proving.systems_of(find_fault(name)[1]))
    proof = proving.prove(name)
    assert proof.caught, proof.account()
    assert proof.named, proof.account()


@pytest.mark.long
def test_two_runs_at_once_do_not_disturb_each_other(lab):
    lab()
    runs = side_by_side(proving.run_suite, [["-m", "smoke", "-n", "2"]] * 2)
    assert [[c.reason for c in run.checks if c.outcome in ("failed", "blocked")] for run in runs] == [[], []]


def test_first_contact_with_the_lab_as_a_foreign_site(lab, tmp_path):
    site = lab()
    options = {
        "--ray-dashboard": site["ray"]["dashboard"],
        "--ray-token-file": site["ray"]["token_file"],
        "--queue": site["queue"]["url"],
        "--queue-token-file": site["queue"]["token_file"],
        "--kubeconfig": site["kubernetes"]["kubeconfig"],
        "--context": site["kubernetes"]["context"],
    }
    for system in ("lsf", "slurm"):
        options |= {f"--{system}-host": "local://", f"--{system}-profile": site[system]["profile"]}
    folders = [f"--set={system}.work_dir={site[system]['work_dir']}" for system in ("lsf", "slurm")]
    for arguments in (
        ["init", "foreign", *(word for option in options.items() for word in option), *folders],
        ["doctor", "--site", "foreign"],
        ["run", "--site", "foreign", "-n", "4", "-m", "smoke or gpu"],
    ):
        done = seatrial(tmp_path, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr

    assert "stand-ins for nvidia-smi and CUDA" in done.stdout

    written = yaml.safe_load((tmp_path / "profiles/foreign.yaml").read_text())
    assert written["ray"]["inventory"]["nodes"] == 3
    assert {group["system"] for group in written["gpus"]["inventory"]} == {"kubernetes", "lsf", "slurm"}
    plan = json.loads(seatrial(tmp_path, "plan", "--site", "foreign", "-m", "gpu", "--json").stdout)
    assert "image" not in written["kubernetes"]  # or else the default image with Python would not be tried
    assert [image.rpartition("/")[2].partition(":")[0] for image in plan["images"]] == ["python", "ubuntu"]
