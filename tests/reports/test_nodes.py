"""Nodes in the reports, in the history, in `compare` and in `seatrial nodes`."""

import csv
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from seatrial import cli, standings, verdict
from seatrial.profile import parse_profile
from seatrial.records import GpuResult, NodeResult
from seatrial.reports import changes, fleet, history, terminal, wording
from seatrial.reports.past import Past

RELEASED = Path(__file__).parents[1] / "compat/releases/0.1.0/reports"
PROFILE = parse_profile({"name": "staging", "slurm": {"host": "local://"}}, source="test")


def row(name, state="passed", **fields):
    standing = state if state == "passed" else "failed" if state in ("faulty", "unavailable") else "unproven"
    return NodeResult(name, standing, f"it is {state}", cause="" if state == "passed" else state, **fields)


@pytest.fixture
def judged(make):
    """A run whose nodes are judged from its checks. A list of rows stands for a sweep that passed."""

    def run(*checks, named="", **fields):
        checks = [make.check("sweep", system="slurm", nodes=each) if type(each) is list else each for each in checks]
        run = make.run(*checks, **fields)
        run.nodes, run.selection.nodes = standings.of_nodes(checks, {}, PROFILE), named
        run.verdict = verdict.decide(checks, nodes=run.nodes, named=bool(named))
        return run

    return run


def found(*runs):
    return [change for change in changes.find(Past(runs[-1], runs[:-1])) if change.subject.startswith("Slurm: gpu")]


@pytest.mark.parametrize(
    ("state", "ending", "tag", "status", "words"),
    [
        ("unavailable", "rejected", "failure", "failed", "unavailable"),
        ("closed", "inconclusive", "error", "broken", "closed"),
        ("no_access", "inconclusive", "error", "broken", "refusing our work"),
    ],
)
def test_nodes_alone_leave_no_report_green(judged, publish, state, ending, tag, status, words):
    run = judged([row("gpu-0"), *(row(f"gpu-{n}", state) for n in (1, 2, 3))])
    folder, screen = publish(run), io.StringIO()
    terminal.summary(terminal.console(screen), run, folder, "staging")
    last = f"seatrial on staging: {ending}, 1 check passed; 3 of 4 nodes are {words}, 1 passed"
    assert screen.getvalue().splitlines()[-1] == last
    results = [json.loads(file.read_bytes()) for file in folder.glob("allure-results/*-result.json")]
    (entry,) = [result for result in results if result["status"] == status]
    for text in (
        screen.getvalue(),
        entry["statusDetails"]["message"],
        ElementTree.parse(folder / "junit.xml").find(f".//{tag}").get("message"),
        (folder / "summary.md").read_text().replace("\\", ""),
        (folder / "report.html").read_text(),
    ):
        assert f"3 nodes are {words} on Slurm: gpu-[1-3]" in text
        assert f"it is {state}" in text
    metric = f'seatrial_node_cause{{cause="{state}",node="gpu-1",site="staging",system="slurm"}} 1.0'
    assert metric in (folder / "metrics.prom").read_text()


def test_an_accepted_run_tells_of_the_nodes_that_it_allowed_for(judged):
    run = judged([row("gpu-0"), row("gpu-1", "unavailable")])
    run.nodes[1].excuse, run.verdict = "within max_unavailable (1)", "accepted"
    assert wording.result(run).endswith("1 of 2 nodes is unavailable, 1 passed, within max_unavailable")
    assert wording.entries(run) == run.checks


def test_what_was_not_tested_is_listed(judged, make):
    cards = [GpuResult("a", "passed"), GpuResult("?", "unproven")]
    compute = make.check("computes", "not_applicable", "slurm", caveats=["GPU compute is not proven on Slurm"])
    run = judged([row("gpu-1", gpus=cards), row("gpu-2", "busy")], compute, named="gpu-[1-2]", of=9)
    assert wording.not_tested(run) == [
        "Any node but gpu-[1-2], and the checks that cannot be limited to named nodes.",
        "7 checks not selected by -m gpu",
        "1 check not applicable: Slurm: Computes.",
        "1 unproven node: gpu-2.",
        "1 GPU in nodes that passed: gpu-1.",
        "GPU compute is not proven on Slurm",
    ]


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("gpu-10 gpu-9 gpu-8 gpu-12 viz", "gpu-[8-10,12], viz"),
        ("r1n01.x r1n02.x r1n03.x r2n01.x", "r1n[01-03].x, r2n01.x"),
        ("n1 n01 n001", "n[1,01,001]"),
        ("a[1 @b", "@b, a[1"),
        (" ".join(f"n{n}" for n in range(0, 40, 2)), "n[0,2,4,6,8,10,12,14] and 12 more"),
    ],
)
def test_names_are_folded(names, text):
    assert fleet.folded(names.split()) == text


@pytest.mark.parametrize(
    ("states", "kind"),
    [
        ("passed faulty", "node failing"),
        ("closed unavailable", "node failing"),
        ("passed closed", "node closed"),
        ("busy reserved", "node reserved"),
        ("passed no_access", "node refuses"),
        ("closed busy closed", "node closed"),
        ("faulty closed", "node still out"),
        ("closed passed", "node recovered"),
        ("faulty not_sampled passed", "node recovered"),
        ("passed absent", "node lost"),
        ("absent passed", "node added"),
        *((f"{then} {now}", None) for then in ("passed", "faulty") for now in ("busy", "not_sampled", "not_selected")),
        ("faulty busy faulty", None),
        ("closed not_selected", "node recovered"),
        ("closed not_selected closed", "node closed"),
        ("faulty unavailable", None),
        ("passed absent absent", None),
    ],
)
def test_a_node_is_compared_with_the_last_run_that_looked_at_it(judged, tmp_path, states, kind):
    runs = [
        judged([row("gpu-0"), *[row("gpu-1", state)] * (state != "absent")], night=night)
        for night, state in enumerate(states.split())
    ]
    stored = [history.add(run, tmp_path, pytest.fail) for run in runs][-1]
    for earlier in (runs[:-1], stored):
        assert [change.kind for change in found(*earlier, runs[-1])] == [kind] * bool(kind)


def test_a_partial_run_loses_and_recovers_no_node(judged, make):
    rows = [row("gpu-0"), row("gpu-1", "faulty"), row("gpu-2", "closed")]
    other = make.check("jobs_run", system="slurm", nodes=[row("gpu-1")])
    for partial in (judged(other, of=9), judged([row("gpu-2")], named="gpu-2")):
        assert found(judged(rows), partial) == found(judged(rows), partial, judged(rows)) == []
    (change,) = found(judged(rows), judged([row("gpu-1")], named="gpu-1"))
    assert change.kind == "node recovered"


def test_the_upgrade_invents_no_change(judged, make):
    old = [NodeResult("gpu-0", "passed"), NodeResult("gpu-1", "unproven"), NodeResult("gpu-9", "failed")]
    before = make.run(make.check("sweep", system="slurm", nodes=old))
    now = judged([row("gpu-0", facts={"driver": "550"}), row("gpu-1", "closed"), row("gpu-2", "reserved")])
    assert found(before, now) == found(before, now, now) == []


def test_runs_with_no_check_in_common_cannot_be_compared(make, publish, capsys):
    runs = [
        make.run(make.check("reachable", markers=["preflight"]), make.check(name), night=night, of=9)
        for night, name in enumerate("ab")
    ]
    folder = publish(*runs)
    assert cli.main(["compare", str(folder)]) == 0
    for text in (capsys.readouterr().out, *((folder / name).read_text() for name in ("summary.md", "report.html"))):
        assert "cannot be compared" in text
        assert "Nothing has changed" not in text


def test_each_node_has_its_last_proof(judged, publish):
    first = judged([row("gpu-0"), row("gpu-1"), row("gpu-2", "busy")])
    second = judged([row("gpu-0"), row("gpu-1", "busy"), row("gpu-2", "busy")], night=1)
    assert [node.last_proven for node in verdict.load(publish(first, second)).nodes] == [
        second.start,
        first.start,
        None,
    ]


def test_the_history_of_a_large_site_is_small(judged, tmp_path):
    facts = {f"fact {n}": "a value of some length" for n in range(9)}
    rows = [
        row(f"gpu-{n:05}", facts=facts, gpus=[GpuResult(f"GPU-{n:032}-{i}", "passed") for i in range(8)])
        for n in range(1000)
    ]
    run = judged(rows)
    run.checks[0].blamed = ["gpu-00007"]
    history.add(run, tmp_path, pytest.fail)
    (file,) = tmp_path.glob("history/*/*")
    assert file.stat().st_size < 110 * len(rows)
    stored = verdict.load(file)
    assert [(node.name, node.standing, node.facts) for node in stored.nodes] == [
        (r.name, "passed", facts) for r in rows
    ]
    assert stored.checks[0].blamed == ["gpu-00007"]


@pytest.fixture
def listed(judged, make, publish, capsys):
    slurm = [row("gpu-10"), row("gpu-9"), row("both"), row("Long.example.org"), row("idle"), row("w", "faulty")]
    other = [row("gpu-9"), row("both", "faulty"), row("long", "closed"), row("idle", "not_selected"), row("w")]
    run = judged(slurm, make.check("sweep", system="lsf", nodes=other))
    run.nodes[5] = replace(run.nodes[5], standing="waived", excuse="ticket 7")
    folder = publish(run)

    def nodes(*words):
        assert cli.main(["nodes", str(folder), *words]) == 0
        return capsys.readouterr().out

    return nodes


def test_names_are_chosen_by_the_worst_that_any_system_found(listed):
    for flags, names in {
        "--passed": "gpu-9 gpu-10 idle",
        "--failed": "both",
        "--unproven": "long",
        "--waived": "w",
        "--failed --unproven": "both long",
        "": "Long.example.org both gpu-9 gpu-10 idle long w",
    }.items():
        assert listed("--format", "names", *flags.split()) == "".join(f"{name}\n" for name in names.split())


def test_nodes_as_a_table_and_as_json(listed):
    line = " ".join(listed("--waived").splitlines()[1].split())
    assert line == "slurm w waived faulty - never it is faulty (ticket 7)"
    (node,) = json.loads(listed("--failed", "--format", "json"))
    assert [node[key] for key in ("system", "name", "standing", "cause")] == ["lsf", "both", "failed", "faulty"]


def test_odd_names_reach_no_pipe_and_no_formula(judged, publish, capsys):
    odd = ["--all", "ALL", "gpu-[1-9]", "a,b", "a b", "a\nb", "*", "=1+1", "\t@SUM(A1)", "+1"]
    folder = str(publish(judged([row(name) for name in [*odd, "gpu-1"]])))
    assert cli.main(["nodes", folder, "--format", "names"]) == 4
    printed = capsys.readouterr()
    assert printed.out == "gpu-1\n"
    assert "'--all'" in printed.err
    assert cli.main(["nodes", folder, "--format", "csv"]) == 0
    names = [line["name"] for line in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    assert len(names) == 11
    assert {"'--all", "'=1+1", "'@SUM(A1)", "'+1", "a,b"} < set(names)


def test_nodes_needs_a_run(tmp_path, capsys):
    assert cli.main(["nodes", str(tmp_path)]) == 4
    assert "has no verdict.json" in capsys.readouterr().err


def test_a_report_of_the_first_release_has_nodes_too(tmp_path, capsys):
    folder = str(shutil.copytree(RELEASED, tmp_path / "old"))
    for flag, name in {"--passed": "a", "--unproven": "b", "--failed": "c"}.items():
        assert cli.main(["nodes", folder, flag, "--format", "names"]) == 0
        assert capsys.readouterr().out == f"{name}\n"
    assert cli.main(["compare", folder, folder, "--exit-code"]) == 0


def test_the_page_lists_every_card_and_is_signed_under_its_summary(judged, publish, visit):
    cards = [[GpuResult(f"GPU-{n}-{i}", "passed", "H100", serial=f"16{n:03}{i}") for i in range(2)] for n in range(70)]
    rows = [row(f"gpu-{n}", gpus=own) for n, own in enumerate(cards)]
    page = visit(publish(judged([*rows, row("gpu-70", "closed"), row("gpu-71", "unavailable")])) / "report.html")
    assert "70 of 72 nodes passed" in page.inner_text("#coverage")
    signs = "nodes => new Set(nodes.map(node => getComputedStyle(node, '::before').content)).size"
    assert page.locator(".node b").evaluate_all(signs) == 3
    page.fill("[name=text]", "160421")
    assert page.locator("#inventory tbody:visible td").all_inner_texts()[4:] == ["H100", "160421", "GPU-42-1", "passed"]
    page.emulate_media(media="print")
    assert page.locator("#inventory tbody:visible").count() == 72
    tops = [page.locator(part).bounding_box()["y"] for part in ("#summary", "#sign-off", "#nodes", "#inventory")]
    assert tops == sorted(tops)
