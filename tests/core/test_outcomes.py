import base64
from datetime import date, timedelta

import pytest

EVERY_WAY = """
def test_passes(toy): toy.create()
def test_fails(toy):
    toy.create()
    assert 1 == 2, "the cause, in words"
def test_blocked(): raise Blocked("no room", hint="Wait.")
def test_not_declared(): raise NotApplicable("not declared")
def test_breaks(): {}["key"]
@pytest.mark.disruptive
def test_disruptive(): raise AssertionError
@pytest.mark.requires("queue.token")
def test_needs_a_key(): raise AssertionError
"""


@pytest.mark.parametrize("workers", ["0", "2"])
def test_each_way_to_end_has_its_outcome(project, workers):
    project.checks(EVERY_WAY)
    assert project.run("-n", workers) == 1
    assert project.outcomes == {
        "is_reachable": "passed",
        "passes": "passed",
        "fails": "failed",
        "blocked": "blocked",
        "not_declared": "not_applicable",
        "breaks": "failed",
        "disruptive": "not_applicable",
        "needs_a_key": "not_applicable",
    }
    assert project.records["fails"]["reason"] == "the cause, in words"
    assert project.records["fails"]["rerun"] == "pytest --site toy.yaml test_site.py::test_fails"
    assert project.output.splitlines()[-1].startswith("seatrial on toy: rejected, ")
    assert "Traceback" not in project.output
    assert project.objects == []
    assert (project.world / "preflights").read_text() == "reached\n"
    assert {"verdict.json", "junit.xml", "report.html", "allure-results"} <= {p.name for p in project.reports.iterdir()}


@pytest.mark.parametrize(
    ("selection", "status", "verdict"),
    [("passes", 0, "accepted"), ("passes or blocked", 2, "inconclusive"), ("not_declared", 2, "inconclusive")],
)
def test_the_verdict_sets_the_exit_code_and_the_preflight_runs_whatever_the_selection(
    project, selection, status, verdict
):
    project.checks(EVERY_WAY)
    assert project.run("-k", selection) == status
    assert project.verdict["verdict"] == verdict
    assert project.verdict["checks"][0]["id"] == "queue/test_preflight.py::test_is_reachable"
    assert selection in project.verdict["selection"]["expression"]


def test_an_empty_selection_is_not_accepted(project):
    project.checks(EVERY_WAY)
    assert project.run("-m", "nothing") == 2
    assert "No check matches" in project.output


def test_checks_that_x_leaves_unrun_are_blocked(project):
    project.checks(EVERY_WAY)
    assert project.run("-x") == 1
    assert project.records["breaks"]["outcome"] == "blocked"
    assert project.records["breaks"]["reason"] == "it was not run"


def test_a_file_that_cannot_be_collected_is_not_accepted(project):
    project.checks("def test_passes(): pass")
    (project.folder / "test_broken.py").write_text("import no_such_module")
    assert project.run("--continue-on-collection-errors") == 2
    assert "test_broken.py could not be collected" in project.verdict["stopped"]
    assert "no_such_module" in project.output


def test_a_dead_system_fails_once_and_blocks_the_rest(project):
    project.checks("def test_a(): pass\ndef test_b(): pass")
    (project.world / "down").touch()
    assert project.run() == 1
    assert project.outcomes == {"is_reachable": "failed", "a": "blocked", "b": "blocked"}
    assert "the toy is down" in project.records["b"]["reason"]


def test_a_system_lost_in_mid_run_blocks_the_rest_and_is_swept_when_it_returns(project):
    project.checks("""
        def test_a(toy):
            toy.create()
            (WORLD / "down").touch()
            toy.reach()
        def test_b(): pass
    """)
    (project.folder / "conftest.py").write_text(
        "import os, pathlib\ndef pytest_sessionfinish(): pathlib.Path(os.environ['TOY'], 'down').unlink()"
    )
    assert project.run() == 1
    assert project.outcomes == {"is_reachable": "passed", "a": "failed", "b": "blocked"}
    assert "lost during the run" in project.records["b"]["reason"]
    assert project.objects == []


def test_a_failed_clean_up_fails_its_check_and_no_waiver_hides_it(project):
    project.profile("waivers: [{check: '*', reason: known, expires: 2999-01-01}]")
    project.checks("def test_a(toy): toy.create()")
    (project.world / "sticky").touch()
    assert project.run() == 1
    assert "clean-up failed" in project.records["a"]["reason"]
    assert project.objects[0] in project.verdict["left_behind"][0]
    assert "seatrial clean" in project.output


def test_keep_failed_leaves_only_a_failed_checks_objects(project):
    project.checks("def test_a(toy): toy.create('good')\ndef test_b(toy): assert not toy.create('bad'), 'no'")
    assert project.run("--keep-failed") == 1
    assert [name.rpartition("-")[2] for name in project.objects] == ["bad"]
    assert project.seatrial("clean", "--site", "toy.yaml", "--run", project.verdict["run"]) == 0
    assert project.objects == []


def test_waivers(project):
    today = date.today()
    project.profile(f"""
        waivers:
          - {{check: "*test_fails", reason: ticket 12, expires: {today + timedelta(1)}}}
          - {{check: "*test_blocked", reason: busy, expires: {today + timedelta(1)}, covers: [blocked]}}
          - {{check: "*test_breaks", reason: old, expires: {today - timedelta(1)}}}
          - {{check: "*test_passes", reason: fixed, expires: {today + timedelta(1)}}}
    """)
    project.checks(EVERY_WAY)
    assert project.run() == 1
    assert [project.outcomes[name] for name in ("fails", "blocked", "breaks")] == ["waived", "waived", "failed"]
    assert "2 xfailed" in project.output
    assert "*test_breaks expired" in project.output
    assert "*test_passes was not needed" in project.output
    assert project.run("-k", "not breaks") == 0


def test_a_waiver_whose_check_passes_is_no_longer_needed(project):
    project.profile("waivers: [{check: 'test_site.py::test_a', reason: known, expires: 2999-01-01}]")
    project.checks("def test_a(): pass")
    assert project.run() == 0
    assert "is no longer needed" in project.verdict["notices"][0]


def test_secrets_reach_no_output(project):
    secret = "planted/+" + "0123456789" * 4 + "&planted"
    project.env["SOME_VARIABLE"] = secret
    project.profile("  token: ${SOME_VARIABLE}\nname: toy")
    project.checks("""
        import base64, logging
        def test_leaks(profile):
            token = profile.queue.read_token()
            print(token)
            logging.error(token)
            evidence.attach(token, {"token": base64.b64encode(token.encode()).decode()})
            evidence.attach("cut in the middle of it", "x" * 31_990 + token + "x" * 50_000)
            evidence.note(token)
            assert token == "other"
        def test_breaks(profile): raise ValueError(profile.queue.read_token())
    """)
    assert project.run("-n1", "--tb=long", "--showlocals", "-rA", "--junitxml=seatrial-reports/pytest.xml") == 1
    texts = [project.output, *(f.read_text(errors="replace") for f in project.reports.rglob("*") if f.is_file())]
    assert not [text for text in texts if "planted" in text or base64.b64encode(secret.encode()).decode() in text]
    assert "***" in project.records["breaks"]["reason"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--set", "queue.ur=x"], "Did you mean url?"),
        (["--site", ""], "--site is empty"),
        (["--site", "stagin"], "there is no site 'stagin'"),
        (["--site", "lab", "--set", "timeout.call=1"], "Did you mean timeouts?"),
        (["--report-dir", "toy.yaml/x"], "cannot write reports"),
        (["test_missing.py"], "not found"),
    ],
)
def test_bad_input_exits_4_before_any_contact(project, arguments, cause):
    project.checks("def test_a(): pass")
    assert project.run(*arguments) == 4
    assert cause in project.output
    assert not (project.world / "preflights").exists()


def test_in_an_unrelated_project_the_plugin_does_nothing(project):
    del project.env["PYTEST_PLUGINS"]
    (project.folder / "test_theirs.py").write_text(
        "import sys\ndef test_light(): assert not {'pydantic', 'kubernetes', 'rich', 'seatrial.run'} & set(sys.modules)"
    )
    assert project.finish(project.spawn("-m", "pytest")) == 0
    assert not project.reports.exists()


def test_a_slow_check_says_what_it_is_waiting_for(project):
    (project.folder / "conftest.py").write_text("from seatrial.fixtures import display\ndisplay.FIRST_NEWS = 0.5")
    project.checks("""
        def test_a(): waiting.wait("the tide", (WORLD / "tide").exists, within=120, seen=lambda _: "low water")
    """)
    process = project.start("-n1")
    assert any("waiting for the tide (low water)" in line for line in process.stdout)
    (project.world / "tide").touch()
    assert project.finish(process) == 0
