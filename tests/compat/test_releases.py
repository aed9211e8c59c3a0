"""What each release offered and stored still works. `record.py` adds a release."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from seatrial import verdict
from seatrial.profile import load_profile
from seatrial.reports import folder, history
from seatrial.run import RunFolder

HERE = Path(__file__).parent


@pytest.fixture(params=sorted((HERE / "releases").iterdir()), ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def losses(file):
    done = subprocess.run([sys.executable, HERE / "surface.py", file], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def as_stored(read, stored):
    """`read` without the keys that were added since `stored` was written."""
    if isinstance(read, dict) and isinstance(stored, dict):
        return {key: as_stored(value, stored[key]) for key, value in read.items() if key in stored}
    if isinstance(read, list) and isinstance(stored, list) and len(read) == len(stored):
        return list(map(as_stored, read, stored))
    return read


def test_everything_that_it_offered_is_still_there(release):
    lost = losses(release / "surface.txt")
    assert not lost, "\n".join(["Restore these, or give them a row in seatrial/_moved.py:", *lost])


def test_each_kind_of_loss_is_noticed(tmp_path):
    offered = {
        "module seatrial.gone": "No module named",
        "python seatrial.naming:gone()": "has no attribute 'gone'",
        "python seatrial.ledger:Thing.gone": "it is gone",
        "python seatrial.ledger:Ledger.kept": "it is now a method",
        "python seatrial.ledger:Thing.where(self)": "no longer be called",
        "python seatrial.naming:make_name(purpose, stamp)": "purpose has changed its place",
        "python seatrial.naming:make_name(stamp, purpose, more=)": "more is gone",
        "python seatrial.naming:make_name(stamp, purpose=)": "purpose is now required",
        "python seatrial.naming:make_name(stamp)": "purpose is new and required",
        "python seatrial.run:Run.name(self, purpose, shared=)": "shared is now keyword-only",
        "abstract seatrial.systems:System examine free_gpus leftovers preflight remove": "survey is newly abstract",
        **dict.fromkeys(["fixture x", "marker x", "pytest --x", "command seatrial run --x"], "it is gone"),
        **dict.fromkeys(["profile ray.x", "check ray/test_x.py::test_x"], "it is gone"),
    }
    (tmp_path / "surface.txt").write_text("\n".join(offered))
    for (entry, why), loss in zip(offered.items(), losses(tmp_path / "surface.txt"), strict=True):
        assert loss.startswith(entry)
        assert why in loss


def test_its_profile_means_the_same(release):
    stored = json.loads((release / "profile.json").read_text().replace('"/site/', f'"{release}/'))
    assert as_stored(load_profile(release / "profile.yaml").model_dump(mode="json"), stored) == stored


def test_its_verdict_opens_whole(release):
    stored = json.loads((release / "reports/verdict.json").read_text("utf-8"))
    assert as_stored(asdict(verdict.load(release / "reports")), stored) == stored


def test_its_history_opens_whole_and_is_carried_on(release):
    reports, notices = release / "reports", []
    files = sorted(reports.glob("history/*/*.json"))
    stored = sorted((json.loads(file.read_text()) for file in files), key=lambda run: run["start"])
    last = verdict.load(reports)
    run = replace(last, run="nextrun1", start=last.start + 60, notices=notices)

    assert len(stored) == 2
    assert as_stored([asdict(old) for old in history.before(run, reports, notices.append)], stored) == stored
    folder.prepare(reports)
    assert folder.write_all(run, reports) == notices == []
    assert set(files) < set(reports.glob("history/*/*.json"))


def test_its_ledger_opens_whole(release, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(release / "state"))
    (dead,) = RunFolder.dead("toy")
    entries = map(json.loads, (dead.path / "ledger.jsonl").read_text().strip().splitlines())
    latest = {entry["thing"]["name"]: entry for entry in entries}.values()

    for things, count, wanted in (
        (dead.ledger.pending(), 2, lambda entry: entry["event"] == "created"),
        (dead.ledger.shared(), 1, lambda entry: entry["event"] == "created" and not entry["check"]),
        (dead.ledger.kept(), 1, lambda entry: entry["event"] == "kept"),
    ):
        stored = [entry["thing"] for entry in reversed(latest) if wanted(entry)]
        assert len(stored) == count
        assert as_stored([asdict(thing) for thing in things], stored) == stored
