import json
from pathlib import Path

import pytest

from seatrial import cli
from seatrial.records import Measurement, SystemInfo
from seatrial.reports import changes
from seatrial.reports.past import Past


def found(*runs):
    return changes.find(Past(runs[-1], runs[:-1]))


@pytest.mark.parametrize(
    ("outcomes", "kinds"),
    [
        ("passed passed", []),
        ("passed failed", ["new failure"]),
        ("absent failed", ["new failure"]),
        ("passed waived", ["new failure"]),
        ("failed failed", ["still failing"]),
        ("failed absent failed", ["still failing"]),
        ("failed blocked failed", ["still failing"]),
        ("failed passed", ["recovered"]),
        ("failed absent passed", ["recovered"]),
        ("blocked passed", ["recovered"]),
        ("failed absent", ["not rechecked"]),
        ("failed absent absent", ["not rechecked"]),
        ("failed blocked", ["not rechecked"]),
        ("failed waived", ["still failing"]),
        ("failed not_applicable", ["no longer checked"]),
        ("passed not_applicable", ["no longer checked"]),
        ("failed not_applicable absent", []),
        ("passed blocked", ["newly blocked"]),
        ("blocked blocked", []),
        ("passed absent", []),
    ],
)
def test_a_check_is_held_against_the_last_run_that_tried_it(make, outcomes, kinds):
    runs = [
        make.run(*([] if outcome == "absent" else [make.check("a", outcome)]), night=night, of=9)
        for night, outcome in enumerate(outcomes.split())
    ]
    assert [change.kind for change in found(*runs)] == kinds


def test_a_waived_block_is_no_failure(make):
    waived = make.check("a", "waived", waiver="blocked, waived until 2099-01-01: a busy cluster")
    assert [change.kind for change in found(make.run(make.check("a")), make.run(waived, night=1))] == ["newly blocked"]


def test_a_dead_system_is_one_change(make):
    blocked = [make.check(name, "blocked", reason="the preflight did not pass") for name in "abc"]
    (change,) = found(make.run(*map(make.check, "abc")), make.run(*blocked, night=1))
    assert change.subject == "KAI Scheduler: A and 2 more"


def test_version_drift_is_seen_across_a_night_when_the_system_was_down(make):
    runs = [make.run(make.check("a"), night=n, version=version) for n, version in enumerate(["v1", "", "v2"])]
    assert found(*runs[:2]) == []
    assert [change.detail for change in found(*runs)] == ["v1 → v2"]


def test_of_a_systems_facts_only_versions_drift(make):
    runs = [make.run(make.check("a"), night=night) for night in (0, 1)]
    for number, run in enumerate(runs):
        run.systems["kai"] = SystemInfo("v1", facts={"binder version": f"55{number}", "free GPUs": str(number)})
    assert [change.detail for change in found(*runs)] == ["550 → 551"]


def test_nodes_that_are_lost_fail_and_recover(make):
    runs = make.run(make.sweep(4, failed=[0])), make.run(make.sweep(3, failed=[1]), night=1)
    assert {change.kind: change.subject for change in found(*runs) if "node" in change.kind} == {
        "node lost": "Slurm: gpu-3",
        "node failing": "Slurm: gpu-1",
        "node recovered": "Slurm: gpu-0",
    }


def test_a_sweep_that_was_cut_short_loses_and_adds_no_node(make):
    cut = make.sweep(1)
    cut.outcome = "blocked"
    runs = [make.run(check, night=night) for night, check in enumerate([make.sweep(4), cut, make.sweep(4)])]
    assert not [change for change in found(*runs[:2]) + found(*runs) if "node" in change.kind]


@pytest.mark.parametrize(
    ("values", "unit", "kinds"),
    [
        ([2, 2, 30, 5], "s", ["slower"]),
        ([2, 3.9], "s", []),
        ([0.1, 0.9], "s", []),
        ([100, 1200], "ms", ["slower"]),
        ([5, 1], "s", []),
        ([100, 70], "GB/s", ["lower"]),
        ([100, 90], "GB/s", []),
        ([100, 10], "free GPUs", []),
        ([float("nan"), 5], "s", []),
    ],
)
def test_measurements_are_held_against_their_median(make, values, unit, kinds):
    runs = [make.run(make.check("a", measurements=[Measurement("x", v, unit)]), night=n) for n, v in enumerate(values)]
    assert [change.kind for change in found(*runs)] == kinds


def test_two_runs_side_by_side(make, publish, tmp_path, capsys):
    old = publish(make.run(make.check("gang_starts_together")), folder=tmp_path / "old")
    new = publish(make.varied(1), folder=tmp_path / "new")
    assert cli.main(["compare", str(old / "verdict.json"), str(new)]) == 0
    assert "1 of 2 members was bound to gpu-3" in capsys.readouterr().out
    assert cli.main(["compare", str(old), str(new), "--exit-code"]) == 1
    assert cli.main(["compare", str(new), str(new), "--exit-code"]) == 0


@pytest.mark.parametrize("default", ["seatrial-reports", "reports/out"])
def test_the_latest_run_against_its_history(make, publish, tmp_path, monkeypatch, capsys, default):
    monkeypatch.chdir(tmp_path)
    first = make.run(make.check("a"), make.sweep(2))
    publish(first, make.run(make.check("a", "failed"), night=1, of=2), folder=Path(default))
    assert cli.main(["compare", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert [change["kind"] for change in data["changes"]] == ["new failure"]
    assert data["nodes_last_proven"] == {"slurm/gpu-0": first.start, "slurm/gpu-1": first.start}
    assert cli.main(["compare"]) == 0
    assert "2026-05-28 20:26 UTC  2 nodes: slurm/gpu-0, slurm/gpu-1" in capsys.readouterr().out


def test_trends_and_hostile_text_are_printed(make, publish, capsys):
    assert cli.main(["compare", "--all", str(publish(make.hostile(), make.hostile(1)))]) == 0
    assert f"██            {make.HOSTILE}: 2 " in capsys.readouterr().out


def test_a_first_run_has_nothing_to_compare_with(make, publish, capsys):
    assert cli.main(["compare", str(publish(make.varied()))]) == 0
    assert "no earlier run" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "seatrial-reports does not exist"),
        (["."], "has no verdict.json"),
        (["x"], "not JSON"),
        (["x"] * 3, "3 runs"),
    ],
)
def test_bad_input_is_named(tmp_path, monkeypatch, capsys, words, said):
    monkeypatch.chdir(tmp_path)
    Path("x").write_text("{")
    assert cli.main(["compare", *words]) == 4
    assert said in capsys.readouterr().err
