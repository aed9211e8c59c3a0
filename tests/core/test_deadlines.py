"""Nothing that a site's code does keeps a run from ending with its reports."""

import signal

import pytest

from seatrial import waiting

SHORT = ("--set", "timeouts.check=4s", "--set", "timeouts.call=1s")
SWALLOWS = """
def hang():
    while True:
        try:
            (WORLD / "hanging").touch()
            time.sleep(600)
        except BaseException: pass
"""


@pytest.fixture
def impatient(project):
    """Where the process is to be killed anyway, the test need not wait as long as a site would."""
    (project.folder / "impatient.py").write_text(
        "from seatrial.fixtures import strays, supervisor\nsupervisor._SLACK = strays._WAIT_FOR_THREADS = 0.1"
    )
    project.env["PYTEST_PLUGINS"] += ",impatient"


def test_each_part_of_a_check_is_broken_into(project):
    project.checks("""
        @pytest.fixture
        def slow_to_leave():
            yield
            time.sleep(600)
        @pytest.fixture
        def tidy():
            yield
            (WORLD / "tidied").touch()
        def test_teardown(toy, tidy, slow_to_leave): toy.create()
        def test_evidence():
            evidence.on_failure(lambda: time.sleep(600))
            assert False, "the cause"
        def test_subtests(subtests):
            for _ in range(3):
                with subtests.test(): time.sleep(600)
        def test_swallows_once():
            try: time.sleep(600)
            except BaseException: pass
        def test_next(): pass
    """)
    assert project.run("--set", "timeouts.check=3s", "-n2") == 1
    assert project.outcomes == {
        **dict.fromkeys(["is_reachable", "next"], "passed"),
        **dict.fromkeys(["teardown", "subtests", "swallows_once"], "blocked"),
        "evidence": "failed",
    }
    assert "in its teardown, it did not finish" in project.records["teardown"]["reason"]
    assert (project.world / "tidied").exists()
    assert project.objects == []


def test_a_worker_that_cannot_be_interrupted_is_killed_and_the_run_goes_on(project):
    project.checks(SWALLOWS + "def test_a(toy):\n    toy.create()\n    hang()\ndef test_next(): pass")
    assert project.run(*SHORT, "-n1") == 2
    assert project.outcomes == {"is_reachable": "passed", "a": "blocked", "next": "passed"}, project.output
    assert "could not be interrupted" in project.records["a"]["reason"]
    assert project.objects == []


@pytest.mark.parametrize("file", ["conftest.py", "test_hangs.py"])
def test_an_import_has_a_deadline(project, file, request):
    if file == "conftest.py":
        request.getfixturevalue("impatient")
    project.checks("def test_a(): pass")
    (project.folder / file).write_text("import time; time.sleep(600)")
    assert project.run(*SHORT) == 2
    assert file in project.verdict["stopped"]


@pytest.mark.parametrize(
    "source",
    [
        "def test_a(toy):\n    toy.create(); (WORLD / 'hanging').touch(); sum(range(10**13))",
        SWALLOWS + "hang()",
    ],
    ids=["in C", "on import"],
)
def test_sigterm_ends_what_cannot_be_interrupted(project, impatient, source):
    project.checks(source)
    process = project.start("--set", "timeouts.call=1s")
    waiting.wait("the hang", (project.world / "hanging").exists, within=120)
    process.send_signal(signal.SIGTERM)
    assert project.finish(process) == 2
    assert "SIGTERM" in project.verdict["stopped"]
    assert project.objects == []


def test_a_thread_that_never_ends_does_not_keep_the_run(project, impatient):
    project.checks("import threading\ndef test_a(): threading.Thread(target=time.sleep, args=[600]).start()")
    assert project.run("--set", "timeouts.call=1s") == 0
    assert project.output.splitlines()[-1].startswith("seatrial on toy: accepted")


def test_slow_preflights_are_waited_for_together(project):
    project.profile("lsf: {host: 'local://'}")
    project.checks("def test_a(): pass\n@pytest.mark.lsf\ndef test_b(): pass")
    (project.folder / "conftest.py").write_text(
        "import toy_system\n"
        "from seatrial import waiting\n"
        "from seatrial.clients.lsf.system import LsfSystem\n"
        "from seatrial.records import SystemInfo\n"
        "def meet(self):\n"
        "    (toy_system.WORLD / 'objects' / self.name).touch()\n"
        "    waiting.wait('the other', lambda: len(list(toy_system.WORLD.glob('objects/*'))) == 2, within=60)\n"
        "    return SystemInfo('1')\n"
        "toy_system.Toy.preflight = LsfSystem.preflight = meet\n"
    )
    assert project.run() == 0, project.output


def test_a_system_that_comes_back_is_used_again(project):
    project.checks("""
        def test_a(toy):
            (WORLD / "down").touch()
            toy.reach()
        def test_b(): pass
        def test_c(): pass
    """)
    (project.folder / "conftest.py").write_text(
        "import time, toy_system\n"
        "def pytest_runtest_logfinish(nodeid):\n"
        "    if nodeid.endswith('test_b'): (toy_system.WORLD / 'down').unlink(); time.sleep(1)"
    )
    assert project.run() == 1
    assert project.outcomes == {"is_reachable": "passed", "a": "failed", "b": "blocked", "c": "passed"}
