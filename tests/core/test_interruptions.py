import json
import os
import signal
import time

import psutil
import pytest

from seatrial import naming, waiting

SLOW = """
def test_waiting(toy):
    toy.create()
    waiting.wait("nothing", lambda: False, within=600)
def test_stuck_in_a_call(toy):
    toy.create(shared=True)
    time.sleep(600)
def test_later(toy): time.sleep(600)
def test_last(toy): time.sleep(600)
"""


def passed_in_reports(project):
    results = [json.loads(file.read_text()) for file in project.reports.glob("allure-results/*-result.json")]
    junit = (project.reports / "junit.xml").read_text()
    assert junit.count("<skipped") >= 4
    return [result["fullName"] for result in results if result["status"] == "passed"]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGTERM, os.killpg)]
)
def test_a_signal_blocks_what_is_unfinished_and_cleans_up(project, workers, number, send):
    project.checks(SLOW)
    process = project.start(f"-n{workers}")
    project.wait_for_objects(1)
    send(process.pid, number)

    assert project.finish(process) == 2
    assert project.verdict["verdict"] == "inconclusive"
    assert number.name in project.verdict["stopped"]
    assert {outcome for name, outcome in project.outcomes.items() if name != "is_reachable"} == {"blocked"}
    assert all("is_reachable" in name for name in passed_in_reports(project))
    assert project.objects == []


def test_a_signal_does_not_break_into_clean_up(project):
    project.checks("""
        @pytest.fixture
        def signalled():
            yield
            os.kill(os.getpid(), signal.SIGTERM)
        def test_a(toy, signalled): toy.create()
    """)
    assert project.run() == 2
    assert project.outcomes["a"] == "passed"
    assert project.objects == []


def test_a_crashed_worker_blocks_its_check_and_gives_back_its_gpus(project):
    project.checks("""
        @pytest.mark.gpu(needs=4)
        def test_crashes(toy):
            toy.create()
            os.kill(os.getpid(), signal.SIGKILL)
        @pytest.mark.gpu(needs=4)
        def test_next(toy): assert toy.leftovers() == []
    """)
    assert project.run("-n1") == 2
    assert project.outcomes == {"is_reachable": "passed", "crashes": "blocked", "next": "passed"}
    assert project.objects == []


def test_an_overdue_check_is_blocked_and_the_run_goes_on(project):
    project.checks("def test_hangs(toy):\n    toy.create()\n    time.sleep(600)\ndef test_next(): pass")
    assert project.run("--set", "timeouts.check=3s") == 2
    assert project.outcomes == {"is_reachable": "passed", "hangs": "blocked", "next": "passed"}
    assert "timeouts.check" in project.records["hangs"]["reason"]
    assert project.objects == []


def test_a_check_can_stop_the_run(project):
    project.checks("def test_harms(run): run.stop('we evicted someone')\ndef test_next(): pass")
    assert project.run() == 2
    assert "we evicted someone" in project.records["next"]["reason"]


def killed_run(project, *arguments):
    project.checks(SLOW)
    before = set(project.objects)
    process = project.start(*arguments)
    project.wait_for_objects(len(before) + 1)
    workers = psutil.Process(process.pid).children()
    process.kill()
    project.finish(process)
    waiting.wait("the workers to end", lambda: not any(is_live(worker) for worker in workers), within=30)
    return naming.read_name((set(project.objects) - before).pop()).run


def is_live(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_clean_takes_a_killed_run_and_spares_a_live_one_and_other_people(project):
    project.checks(SLOW)
    project.start("--report-dir", "live")
    project.wait_for_objects(1)
    (project.world / "objects/somebody-elses").touch()
    spared = project.objects
    killed_run(project, "-n2")
    assert not (project.reports / "verdict.json").exists()

    assert project.seatrial("clean", "--site", "toy.yaml", "--dry-run") == 0
    assert "would remove" in project.output
    assert project.objects != spared
    assert project.seatrial("clean", "--site", "toy.yaml") == 0
    assert project.objects == spared


def test_clean_on_another_machine_takes_what_has_expired_or_is_named(project):
    run = killed_run(project)
    fresh = project.objects
    (project.world / "objects" / naming.make_name(naming.Stamp("a1234567", int(time.time()) - 1), "old")).touch()
    project.env["XDG_STATE_HOME"] = str(project.folder / "elsewhere")

    assert project.seatrial("clean", "--site", "toy.yaml") == 0
    assert project.objects == fresh
    assert f"--run {run}" in project.output
    assert project.seatrial("clean", "--site", "toy.yaml", "--run", run) == 0
    assert project.objects == []


def test_a_clean_that_fails_says_so_and_can_be_repeated(project):
    killed_run(project)
    (project.world / "down").touch()
    assert project.seatrial("clean", "--site", "toy.yaml") == 1
    assert "the toy is down" in project.output
    (project.world / "down").unlink()
    assert project.seatrial("clean", "--site", "toy.yaml") == 0
    assert project.objects == []
