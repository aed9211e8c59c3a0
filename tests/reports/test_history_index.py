"""The index only saves time: with it, without it or with a wrong one, a run reads what the files say."""

import json
import os
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from seatrial import verdict
from seatrial.records import GpuResult, NodeRecord, NodeResult, Sample
from seatrial.reports import changes, digest, history, wording
from seatrial.reports.past import Past

RELEASED = Path(__file__).parents[1] / "compat/releases/0.1.0/reports"


@pytest.fixture
def runs(make):
    """Two runs as release 0.1.0 stored them, and three with records of their nodes."""
    made = [make.run(make.sweep(4, failed=[night % 4]), night=night) for night in range(5)]
    for night, run in enumerate(made[2:], 2):
        (sweep,) = run.checks
        sweep.markers, sweep.samples = ["fabric"], [Sample("rate", night, "GB/s", row.name) for row in sweep.nodes]
        for row in sweep.nodes:
            cause, cards = "faulty" * (row.standing == "failed"), [GpuResult(f"{row.name}-{night // 4}", "passed")]
            facts = {"driver": f"55{night}"}
            run.nodes.append(NodeRecord("slurm", row.name, row.standing, cause, "", "", [sweep.id], cards, facts=facts))
    return made


@pytest.fixture
def index(runs, tmp_path):
    for run in runs[:-1]:
        history.keep(run, tmp_path, pytest.fail)
    return tmp_path / "history/staging.index"


def told(past):
    return changes.find(past), past.node_proven, past.check_proven, [old.run.run for old in past.digests]


def flip_a_standing(index):
    content = index.read_bytes()
    assert b'"fppp"' in content
    index.write_bytes(content.replace(b'"fppp"', b'"pppp"'))


def replace_a_file(index):
    file = max(index.parent.glob("staging/*.json"))
    then = file.stat()
    file.write_text(file.read_text().replace('"553"', '"554"'))
    os.utime(file, ns=(then.st_atime_ns, then.st_mtime_ns))


def copy_a_file_in(index):
    data = json.loads(min(index.parent.glob("staging/*.json")).read_text())
    (index.parent / "staging/copy.json").write_text(json.dumps(data | {"run": "copied01", "start": data["start"] + 9}))


MISHAPS = {
    "none": lambda index: None,
    "missing": Path.unlink,
    "empty": lambda index: index.write_bytes(b""),
    "cut": lambda index: index.write_bytes(index.read_bytes()[:-30]),
    "altered": flip_a_standing,
    "a folder": lambda index: (index.unlink(), index.mkdir()),
    "a pipe": lambda index: (index.unlink(), os.mkfifo(index)),
    "a file deleted": lambda index: max(index.parent.glob("staging/*.json")).unlink(),
    "a file replaced": replace_a_file,
    "a file copied in": copy_a_file_in,
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_the_files_are_the_truth(runs, index, tmp_path, mishap):
    MISHAPS[mishap](index)
    whole = history.before(runs[-1], tmp_path, pytest.fail)
    rows = [(run.start, row) for run in whole for row in run.checks[0].nodes]
    passed = {row.name: start for start, row in rows if row.standing == "passed"}
    assert history.last_passed(tmp_path, "staging") == {runs[0].checks[0].id: passed}
    assert told(history.keep(runs[-1], tmp_path, pytest.fail)) == told(Past(runs[-1], whole))


def test_each_file_is_parsed_once(runs, index, tmp_path, monkeypatch):
    index.unlink()
    parsed, of_stored = [], digest.of_stored
    monkeypatch.setattr(digest, "of_stored", lambda data: parsed.append(json.loads(data)["run"]) or of_stored(data))
    monkeypatch.setattr(verdict, "load", lambda file: pytest.fail(f"{file} was read whole"))
    history.last_passed(tmp_path, "staging")
    assert history.last_samples(tmp_path, "staging") == {
        "slurm": {"rate": {"gpu-0": 3, "gpu-1": 3, "gpu-2": 3, "gpu-3": 2}}
    }
    history.keep(runs[-1], tmp_path, pytest.fail)
    history.recall(runs[-1], tmp_path, pytest.fail)
    assert parsed == [run.run for run in runs]


def test_a_deleted_file_leaves_nothing_in_the_index(runs, index, tmp_path):
    min(tmp_path.glob("history/staging/*.json")).unlink()
    history.keep(runs[-1], tmp_path, pytest.fail)
    assert runs[0].run.encode() not in index.read_bytes()


def test_a_run_that_ends_meanwhile_is_not_lost(runs, index, tmp_path):
    history.keep(replace(runs[-2], run="meantime"), tmp_path, pytest.fail)
    shutil.copy(index, tmp_path / "without")
    history.keep(replace(runs[-2], run="another1"), tmp_path, pytest.fail)
    shutil.copy(tmp_path / "without", index)
    assert {"meantime", "another1"} < {old.run for old in history.keep(runs[-1], tmp_path, pytest.fail).earlier}


def test_a_file_read_quickly_is_the_same_as_one_read_whole(make, index, tmp_path):
    history.keep(make.hostile(), tmp_path, pytest.fail)
    for file in (*tmp_path.glob("history/*/*.json"), *RELEASED.glob("history/*/*.json")):
        whole, quick = verdict.load(file), digest.of_stored(file.read_bytes())
        assert quick == digest.of_record(whole)
        assert [(c.id, c.reason) for c in quick.entries] == [(c.id, c.reason) for c in wording.entries(whole)]


@pytest.mark.parametrize("row", [{"name": 7, "standing": "passed"}, {"name": "a", "standing": " "}, {"name": "a"}, 7])
def test_a_file_with_a_wrong_row_is_damaged(make, tmp_path, row):
    data, notices = asdict(make.run(make.check("a"))), []
    data["checks"][0]["nodes"] = [row]
    (tmp_path / "history/staging").mkdir(parents=True)
    (tmp_path / "history/staging/a.json").write_text(json.dumps(data))
    assert history.keep(make.run(night=1), tmp_path, notices.append).earlier == []
    assert "is damaged" in notices[0]


def test_of_two_rows_for_a_node_the_worse_counts(make, tmp_path):
    rows = [NodeResult("a", "failed"), NodeResult("a", "passed")]
    history.keep(make.run(make.check("a", nodes=rows)), tmp_path, pytest.fail)
    assert history.keep(make.run(night=1), tmp_path, pytest.fail).node_proven == {}
