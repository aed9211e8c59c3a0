import json

import pytest

from seatrial import verdict
from seatrial.reports import history
from seatrial.reports.past import Past


def add(folder, *runs):
    notices = []
    earlier = [history.add(run, folder, notices.append) for run in runs][-1]
    return earlier, notices


def test_sites_are_kept_apart_and_inside_the_folder(make, tmp_path):
    sites = ["a", "A", "../a", "a/", "..", "é" * 300]
    add(tmp_path, *(make.run(make.check("a"), site=site, night=night) for night, site in enumerate(sites)))
    for night, site in enumerate(sites):
        earlier, _ = add(tmp_path, make.run(site=site, night=99))
        assert [run.run for run in earlier] == [f"run{night:05}"]
    assert len(list(tmp_path.glob("history/*/*.json"))) == 2 * len(sites)


def test_a_stored_run_is_a_verdict_without_evidence(make, tmp_path):
    add(tmp_path, make.varied())
    (file,) = tmp_path.glob("history/staging/*.json")
    assert [check.outcome for check in verdict.load(file).checks] == [check.outcome for check in make.varied().checks]
    assert "gang-0" not in file.read_text()


def test_partial_runs_do_not_push_out_the_last_proof(make, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "RECENT", 3)
    whole = make.run(make.check("a"), make.check("rare"), make.sweep(2))
    runs = [make.run(make.check("a"), night=night, of=3) for night in range(1, 9)]
    earlier, _ = add(tmp_path, whole, *runs)
    assert len(list(tmp_path.glob("history/*/*"))) == 4
    past = Past(runs[-1], earlier)
    assert past.check_proven[whole.checks[1].id] == past.node_proven["slurm", "gpu-1"] == whole.start


def test_it_is_bounded_even_if_every_run_differs(make, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "RECENT", 2)
    monkeypatch.setattr(history, "MOST", 4)
    add(tmp_path, *(make.run(make.check(f"n{night}"), night=night) for night in range(9)))
    assert sorted(path.stem[-1] for path in tmp_path.glob("history/*/*")) == list("5678")


@pytest.mark.parametrize("damage", [b"", b'{"schema": 1, "ru', b"[]", b"\xff\x00", b"[" * 100_000], ids=range(5))
def test_a_damaged_file_costs_no_other_and_fails_no_run(make, publish, damage):
    folder = publish(make.run(make.check("a")), make.run(make.check("a"), night=1))
    file = max(folder.glob("history/*/*.json"))
    file.write_bytes(damage)
    publish(make.run(make.check("a", "failed"), night=2))
    assert "is damaged" in verdict.load(folder).notices[0]
    assert "New failure" in (folder / "summary.md").read_text()
    assert file.with_suffix(".damaged").read_bytes() == damage
    assert verdict.load(publish(make.run(night=3))).notices == []


def test_a_newer_format_is_left_alone(make, tmp_path):
    file = tmp_path / "history/staging/later.json"
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"schema": 2}))
    earlier, (notice,) = add(tmp_path, make.run())
    assert earlier == []
    assert "newer seatrial" in notice
    assert file.exists()


def test_a_history_that_cannot_be_written_fails_no_run(make, publish, tmp_path):
    (tmp_path / "history").touch()
    run = verdict.load(publish(make.run(make.check("a")), folder=tmp_path))
    assert run.verdict == "accepted"
    assert "could not be updated" in run.notices[0]
