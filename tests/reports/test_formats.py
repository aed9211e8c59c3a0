import hashlib
import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

from seatrial import reports, verdict
from seatrial.records import Measurement
from seatrial.reports import junit, wording


def junit_cases(folder):
    root = ElementTree.parse(folder / "junit.xml").getroot()
    return root, {case.get("name"): case for case in root.iter("testcase")}


def allure_results(folder):
    return {r["name"]: r for r in (json.loads(f.read_bytes()) for f in folder.glob("allure-results/*-result.json"))}


def samples(folder):
    families = text_string_to_metric_families((folder / "metrics.prom").read_text())
    return [sample for family in families for sample in family.samples]


def test_junit_tells_the_outcomes_apart(make, publish):
    root, cases = junit_cases(publish(make.varied()))
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["7", "1", "0", "3"]
    failure = cases["test_gang_starts_together"].find("failure")
    assert failure.get("message") == "1 of 2 members was bound to gpu-3 while the other was refused"
    assert "Rerun: seatrial run --site staging" in failure.text
    assert cases["test_gpu_is_shared"].find("skipped").get("message") == "blocked: no GPU came free in 5m"
    assert "ticket 7" in cases["test_job_resumes"].find("skipped").get("message")
    assert [child.tag for child in cases["test_urgent_pod_preempts"]] == ["system-out"]


@pytest.mark.parametrize(
    ("outcome", "fields", "said"),
    [
        ("passed", {"stopped": "it got SIGTERM"}, "The run was stopped: it got SIGTERM."),
        ("passed", {"left_behind": ["pod x: 403"]}, "pod x: 403"),
        ("blocked", {}, "1 check could not be tried"),
        ("not_applicable", {}, "nothing is proven"),
    ],
)
def test_a_run_that_proves_too_little_is_green_in_no_report(make, publish, outcome, fields, said):
    folder = publish(make.run(make.check("a", outcome), **fields))
    root, cases = junit_cases(folder)
    assert root.get("errors") == "1"
    assert said in cases["test_run_is_conclusive"].find("error").get("message")
    result = allure_results(folder)["Run is conclusive"]
    assert result["status"] == "broken"
    for text in (
        result["statusDetails"]["message"],
        *((folder / n).read_text() for n in ("report.html", "summary.md")),
    ):
        assert said in text
    assert [s.labels["verdict"] for s in samples(folder) if s.name == "seatrial_verdict" and s.value] == [
        "inconclusive"
    ]


def test_an_accepted_run_has_only_its_checks(make, publish):
    folder = publish(make.run(make.check("a")))
    assert list(junit_cases(folder)[1]) == ["test_a"]
    assert [result["status"] for result in allure_results(folder).values()] == ["passed"]


def test_a_run_without_checks_is_reported(make, publish):
    assert junit_cases(publish(make.run()))[0].get("errors") == "1"


def test_allure_results_carry_the_evidence(make, publish):
    folder = publish(make.varied())
    results = allure_results(folder)
    gang = results["Gang starts together"]
    labels = {label["name"]: label["value"] for label in gang["labels"]}
    assert (labels["parentSuite"], labels["suite"]) == ("KAI Scheduler (stand-in)", "Things")
    assert [(step["name"], step["status"]) for step in gang["steps"]] == [("Wait for the refusal", "failed")]
    assert (folder / "allure-results" / gang["attachments"][0]["source"]).read_text() == "Scheduled: gang-0 to gpu-3"
    assert {"name": "severity", "value": "blocker"} in results["Is reachable"]["labels"]
    assert results["GPU is shared"]["status"] == "broken"
    assert "kai=v0.17.0, stand-in, simulated GPUs\n" in (folder / "allure-results/environment.properties").read_text()


def test_allure_history_ids_follow_the_site_and_the_check(make, publish):
    def history_id(**fields):
        return allure_results(publish(make.run(make.check("a"), **fields)))["A"]["historyId"]

    assert history_id() == history_id(night=1) != history_id(site="production")


def test_hostile_text_stays_text(make, publish):
    folder = publish(make.hostile(), make.hostile(1))
    assert next(junit_cases(folder)[0].iter("failure")).get("message") == make.HOSTILE
    assert {sample.labels["site"] for sample in samples(folder)} == {make.HOSTILE}
    prose = [line for line in (folder / "summary.md").read_text().splitlines() if not line.startswith("  Rerun: `")]
    assert not [line for line in prose if "<" in line or "[a](b)" in line]
    assert not [r for r in allure_results(folder).values() if "<" in r["description"]]


def test_control_codes_do_not_break_the_xml(make):
    xml = junit.render(make.run(make.check("a\x00", "failed", reason="\x1b[31mred\x07\ud800")))
    assert ElementTree.fromstring(xml).find(".//failure").get("message") == "red\ufffd\ufffd"


def test_metrics_have_no_duplicate_series_and_remember_proofs(make, publish):
    twice = [Measurement("latency", 1, "s"), Measurement("latency", 2, "s")]
    first = make.run(make.check("old"))
    found = samples(publish(first, make.run(make.check("new", "failed", measurements=twice), night=1, of=2)))
    series = [(sample.name, *sorted(sample.labels.items())) for sample in found]
    assert len(series) == len(set(series))
    proven = {s.labels["check"]: s.value for s in found if s.name == "seatrial_check_last_proven_timestamp_seconds"}
    assert proven == {first.checks[0].id: first.start}


def test_the_summary_gives_verdict_causes_and_changes(make, publish):
    text = (publish(make.run(make.check("gang_starts_together")), make.varied(1)) / "summary.md").read_text()
    assert text.startswith(
        "## ❌ staging: rejected, 1 check failed, 1 blocked, 3 passed, 1 waived, 1 not applicable; "
        "4 of 4 nodes passed (7 of 90 checks selected: -m gpu)\n"
    )
    assert "Stand-ins, not the real systems: KAI Scheduler." in text
    assert "Try: Look at the pod group's `minMember`." in text
    assert "**New failure:** KAI Scheduler: Gang starts together: 1 of 2 members" in text


def test_a_long_list_of_checks_does_not_hide_the_verdict_and_is_kept_whole(make, publish):
    run = make.varied()
    run.selection.expression = " ".join(f"slurm/test_a.py::test_{number}" for number in range(100))
    line = wording.result(run)
    assert len(line) < 500
    assert "checks selected: slurm/test_a.py::test_0 " in line
    assert line.endswith(" ...)")
    assert verdict.load(publish(run)).selection.expression == run.selection.expression


def test_the_page_names_the_verdict_file_that_it_was_made_with(make, publish):
    folder = publish(make.varied())
    assert hashlib.sha256((folder / "verdict.json").read_bytes()).hexdigest() in (folder / "report.html").read_text()


def test_prepare_leaves_only_the_history_and_other_files(make, publish):
    folder = publish(make.varied())
    for name in ("allure.html", "notes.txt"):
        (folder / name).touch()
    reports.prepare(folder)
    assert sorted(path.name for path in folder.iterdir()) == ["history", "notes.txt"]


def test_one_report_that_cannot_be_written_stops_no_other(make, tmp_path):
    (tmp_path / "junit.xml").mkdir()
    (problem,) = reports.write_all(make.varied(), tmp_path)
    assert "junit.xml" in problem
    assert verdict.load(tmp_path).verdict == "rejected"
    assert (tmp_path / "metrics.prom").exists()


def test_importing_the_package_loads_no_writer():
    code = "import sys, seatrial.reports; print(*{'jinja2', 'allure_commons', 'prometheus_client'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize(
    ("check", "title"),
    [
        ("kai/test_a.py::test_gpus_are_seen_by_kai", "GPUs are seen by KAI"),
        ("test_a.py::TestB::test_mount[/a::b_c]", "Mount [/a::b_c]"),
        ("test_a.py::test_", "Test_a.py::test_"),
    ],
)
def test_titles(check, title):
    assert wording.title(check) == title
