"""`seatrial run --lf`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from seatrial import verdict
from seatrial.records import SCHEMA, CheckRecord, NodeRecord, NodeResult, RunRecord, Selection
from seatrial.reports import history

HEALTH, LOAD = "slurm/test_preflight.py::test_is_reachable", "slurm/test_load.py::test_load"


@pytest.fixture
def last(operator):
    operator.put("here.yaml", "machines: {host: 'local://'}\n")

    def store(outcomes, nodes=(), named="", site="here", **fields):
        checks = [CheckRecord(name, "slurm", outcome) for name, outcome in outcomes.items()]
        checks[0].nodes = [NodeResult(node.name, "passed") for node in nodes]
        decided = verdict.decide(checks, nodes=nodes, named=bool(named), whole=not fields)
        selection = Selection("", len(checks), 9, nodes=named)
        run = RunRecord(SCHEMA, "earlier1", site, decided, selection, {}, checks, 1.7e9, nodes=list(nodes), **fields)
        history.add(run, Path("seatrial-reports"), print)
        verdict.save(run, Path("seatrial-reports"))

    return store


@pytest.fixture
def again(operator, monkeypatch):
    """The ids and the other arguments that pytest would get."""

    def again_(*words):
        given = []
        monkeypatch.setattr(pytest, "main", lambda arguments, plugins: given.extend(arguments) or 0)
        assert operator.seatrial("run", "--site", "here.yaml", "--lf", *words) == 0, operator.said
        (ids,) = (word.partition("=")[2] for word in given if word.startswith("--seatrial-again="))
        return json.loads(ids), given

    return again_


@pytest.mark.parametrize(
    ("run", "status", "said"),
    [
        (None, 4, "holds no run on here"),
        ({"outcomes": {"a": "failed"}, "site": "there"}, 4, "was on there, not on here"),
        ({"outcomes": {"a": "passed", "b": "waived", "c": "not_applicable"}}, 0, "no check was run"),
        ({"outcomes": {"a": "passed"}, "left_behind": ["a pod"]}, 2, "it was not accepted"),
        ({"outcomes": {LOAD: "failed"}}, 4, "Give --burn-in again"),
    ],
)
def test_with_nothing_to_run_it_says_why_and_keeps_the_reports(operator, last, run, status, said):
    if run:
        last(**run)
    assert operator.seatrial("run", "--site", "here.yaml", "--lf") == status
    assert said in operator.said
    assert Path("seatrial-reports/verdict.json").exists() == bool(run)


def test_a_node_brings_back_the_checks_that_judged_it(last, again):
    closed = NodeRecord("slurm", "gpu-1", "unproven", "closed", checks=["b"])
    busy = NodeRecord("slurm", "gpu-2", "unproven", "busy", checks=["c"])
    uncovered = NodeRecord("slurm", "gpu-3", "unproven", "not_selected")
    outcomes = {"a": "passed", "b": "passed", "c": "passed", "d": "passed", "e": "blocked"}
    last(outcomes, [closed, busy, uncovered])
    assert again()[0] == ["b", "e"]
    last(outcomes, [closed, busy, uncovered], named="gpu-[1-3]")
    ids, words = again()
    assert ids == ["a", "b", "c", "e"]
    assert "--nodes=gpu-[1-3]" in words
    assert [word for word in again("--nodes", "gpu-1")[1] if word.startswith("--nodes")] == ["--nodes=gpu-1"]


def test_after_a_refused_run_the_history_tells(operator, last, again):
    last({HEALTH: "failed", LOAD: "blocked"})
    assert operator.seatrial("run", "--site", "here.yaml", "--lf", "--set", "typo=1") == 4
    assert not Path("seatrial-reports/verdict.json").exists()
    assert again("--burn-in", "1m")[0] == [LOAD, HEALTH]
    last({HEALTH: "passed"})
    Path("seatrial-reports/verdict.json").unlink()
    assert operator.seatrial("run", "--site", "here.yaml", "--lf") == 2


def seatrial(*words):
    done = subprocess.run([sys.executable, "-m", "seatrial", "run", "--site", "here.yaml", *words], capture_output=True)
    return done.returncode, (done.stdout + done.stderr).decode()


@pytest.mark.parametrize("workers", ["0", pytest.param("2", marks=pytest.mark.long)])
def test_only_those_checks_run_and_the_report_says_so(operator, last, workers):
    body = "import pytest\n@pytest.mark.parametrize('x', ['a b', 'c', 'd'])\ndef test_a(x):\n    assert x != 'c'\n"
    operator.put("ours/test_ours.py", body)
    operator.put("ours/test_mended.py", "def test_b():\n    assert True\n")
    outcomes = {"a[a b]": "failed", "a[c]": "passed", "a[d]": "blocked", "renamed": "failed"}
    last({f"ours/test_ours.py::test_{k}": v for k, v in outcomes.items()} | {"ours/test_mended.py": "failed"})
    status, said = seatrial("--lf", "-n", workers)
    assert status == 0, said
    run = verdict.load(Path("seatrial-reports"))
    ran = {check.id.partition("::test_")[2]: check.outcome for check in run.checks}
    assert ran == {"a[a b]": "passed", "a[d]": "passed", "b": "passed", "renamed": "not_applicable"}
    assert run.selection.selected < run.selection.of
    assert run.selection.expression.startswith("--lf")
    assert "no longer found: ours/test_ours.py::test_renamed" in Path("seatrial-reports/report.html").read_text()


@pytest.mark.long
@pytest.mark.parametrize("workers", ["0", "2"])
def test_it_is_no_success_if_all_those_checks_are_gone(last, workers):
    last({"ours/test_gone.py::test_a": "failed"})
    status, said = seatrial("--lf", "-n", workers)
    assert status == 4, said
    assert "no longer exist: ours/test_gone.py::test_a" in said


def test_a_later_nightly_run_is_pointed_at(operator, last):
    last({"a": "passed"})
    operator.put("seatrial-reports/here/verdict.json", "{}")
    assert operator.seatrial("run", "--site", "here.yaml", "--lf") == 0
    assert "add --report-dir" in operator.said
