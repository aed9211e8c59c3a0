"""Whatever way a site's check fails in, the run is not accepted."""

import textwrap

import pytest

FAILING = """
import asyncio, concurrent.futures, gc, sys, threading, unittest

def in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

def test_subtest(subtests):
    with subtests.test("first"): assert False, "the first part"
    with subtests.test("second"): pass
def test_subtest_and_then_a_skip(subtests):
    with subtests.test(): assert False
    pytest.skip("later")
class TestOld(unittest.TestCase):
    def test_unittest_subtest(self):
        with self.subTest(): self.assertTrue(False)
    def test_unittest_returns(self): return False
    @unittest.expectedFailure
    def test_unittest_expected(self): assert False
    async def test_unittest_coroutine(self): assert False
@pytest.mark.xfail(strict=True)
def test_strict_xfail(): pass
@pytest.mark.xfail
def test_xfail(): assert False
def test_thread(): in_a_thread(lambda: 1 / 0)
def test_finalizer():
    class Careless:
        def __del__(self): assert False, "in a finalizer"
    Careless()
@pytest.mark.filterwarnings("ignore")
def test_returns(): return 1 == 2
def test_never_awaited():
    async def look(): assert False
    look()
def test_asyncio_task():
    async def look(): assert False
    async def main():
        asyncio.create_task(look())
        await asyncio.sleep(0)
    asyncio.run(main())
    gc.collect()
def fail(*_): assert False
def test_asyncio_callback():
    async def main():
        asyncio.get_running_loop().call_soon(fail)
        await asyncio.sleep(0)
    asyncio.run(main())
def test_future_callback():
    future = concurrent.futures.Future()
    future.add_done_callback(fail)
    future.set_result(1)
async def test_coroutine(): assert False
def test_sys_exit(): sys.exit(0)
def test_failed_by_a_hook(): pass
def test_failed_by_a_late_hook(): pass
@pytest.fixture(scope="module")
def untidy():
    yield
    raise OSError("no")
def test_module_teardown(untidy): pass
"""
HOOKS = """
import pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if item.name == "test_failed_by_a_hook" and report.when == "call":
        report.outcome, report.longrepr = "failed", "a soft assertion"
    return report
@pytest.hookimpl(tryfirst=True)
def pytest_runtest_logreport(report):
    if report.nodeid.endswith("late_hook") and report.when == "teardown":
        report.outcome, report.longrepr = "failed", "second thoughts"
"""


def outcomes(project):
    return {check["id"].rpartition("::")[2]: check["outcome"] for check in project.verdict["checks"]}


@pytest.mark.parametrize(
    "arguments",
    [
        "-n1 -W ignore",
        "--assert=plain -p no:terminal -p no:warnings -p no:threadexception -p no:unraisableexception -p no:logging",
    ],
)
def test_each_kind_of_failure_is_a_failed_check(project, arguments):
    project.checks(FAILING)
    (project.folder / "conftest.py").write_text(HOOKS)
    (project.folder / "test_doc.txt").write_text(">>> 1\n2\n")
    assert project.run(*arguments.split()) == 1, project.output
    ended = outcomes(project)
    assert ended.pop("test_is_reachable") == "passed"
    assert ended == dict.fromkeys(ended, "failed")
    assert len(ended) == 21
    assert project.records["subtest"]["reason"] == "the first part"
    assert project.records["failed_by_a_hook"]["reason"] == "a soft assertion"
    assert project.output.splitlines()[-1].startswith("seatrial on toy: rejected")


def test_parts_that_do_not_fail_reject_nothing(project):
    project.profile("waivers: [{check: '*test_waived', reason: known, expires: 2999-01-01}]")
    project.checks("""
        def test_skips_a_part(subtests):
            with subtests.test(): pytest.skip("not here")
        def test_waived(subtests):
            with subtests.test(): assert False
        class TestClient:
            def __init__(self): pass
    """)
    (project.folder / "test_optional.py").write_text("import pytest\npytest.importorskip('no_such_module')")
    assert project.run() == 0, project.output
    assert outcomes(project) == {
        "test_is_reachable": "passed",
        "test_skips_a_part": "passed",
        "test_waived": "waived",
        "test_optional.py": "not_applicable",
    }
    assert "no_such_module" in (project.reports / "junit.xml").read_text()


@pytest.mark.parametrize(
    ("check", "conftest", "cause"),
    [
        ("pytest.exit('enough', returncode=0)", "", "called pytest.exit"),
        ("toy.create(); os._exit(0)", "", "exited with code 0"),
        ("__import__('threading').Timer(1, lambda: 1 / 0).start()", "", "ZeroDivisionError"),
        ("pass", "def pytest_sessionfinish(session): session.exitstatus = 1", "exit code"),
        ("pass", "def pytest_sessionfinish(): raise ValueError('late')", "late"),
        ("pass", "def pytest_terminal_summary(): raise ValueError('later')", "later"),
        ("pass", "import sys; sys.exit(1)", "exited with code 1"),
        ("__import__('atexit').register(os._exit, 5)", "", "exited with code 5"),
        ("import helper", "", "helper.py:1: this assertion is always true"),
    ],
)
def test_a_failure_outside_the_checks_holds_back_the_verdict(project, check, conftest, cause):
    project.checks(f"def test_a(): pass\ndef test_b(toy): {check}")
    (project.folder / "conftest.py").write_text(conftest)
    (project.folder / "helper.py").write_text("def look(): assert (False, 'why')")
    assert project.run() in ((1, 2) if "Timer" in check else (2,)), project.output
    assert project.verdict["verdict"] != "accepted"
    assert cause in project.output
    assert project.objects == []


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("register", ["request.config.add_cleanup", "atexit.register"])
def test_a_failure_after_the_last_hook_holds_back_the_verdict(project, register, workers):
    project.checks(f"import atexit\ndef test_a(request): {register}(lambda: 1 / 0)")
    assert project.run(f"-n{workers}") == 2, project.output
    assert "ZeroDivisionError" in project.verdict["stopped"]
    assert project.output.splitlines()[-1].startswith("seatrial on toy: inconclusive")
    assert "Traceback" not in project.output


def test_checks_that_could_never_fail_and_mistaken_markers_are_refused(project):
    project.checks("""
        import helper
        def test_tuple(): assert (1 == 2, "why")
        def test_twice(): assert False
        def test_twice(): pass
        class TestBuilt:
            def __init__(self): pass
            def test_a(self): assert False
        @pytest.mark.gpu(needs=3, per_node=2)
        def test_uneven(): pass
        @pytest.mark.gpu(need=1)
        def test_keyword(): pass
        @pytest.mark.gpu(needs="2")
        def test_text(): pass
        @pytest.mark.requires("queue.tokn")
        def test_typo(): pass
        @pytest.mark.requires(["queue.token"])
        def test_list(): pass
    """)
    (project.folder / "helper.py").write_text("def look(): assert (False, 'why')")
    assert project.run("-n1", "-Wignore") == 4
    for cause in (
        "helper.py:1: this assertion",
        *("always true", "test_twice never runs", "TestBuilt never runs", "a multiple of per_node=2"),
        *("argument 'need'", "whole number", "Did you mean token?", "takes only strings"),
    ):
        assert cause in project.output
    assert "Traceback" not in project.output
    assert not (project.world / "preflights").exists()


def test_a_run_without_assertions_is_refused(project):
    project.checks("def test_a(): pass")
    assert project.finish(project.spawn("-O", "-m", "pytest", "--site", "toy.yaml")) == 4
    assert "removes assertions" in project.output


def test_markers_and_fixtures_decide_the_system(project):
    (project.folder / "test_site.py").write_text(
        textwrap.dedent("""
            import pytest
            @pytest.mark.queue
            @pytest.mark.gpu(2)
            def test_by_position(reservation): assert reservation.count == 2
            @pytest.mark.parametrize("lsf", ["short"])
            def test_parameter(lsf): pass
            class TestOwn:
                @pytest.fixture
                def slurm(self): return "ours"
                def test_fixture(self, slurm): pass
            @pytest.mark.queue
            def test_second_system(lsf): assert False
            @pytest.mark.queue
            def test_second_system_late(systems): systems["slurm"]
        """)
    )
    assert project.run() == 0, project.output
    assert {name for name, outcome in outcomes(project).items() if outcome == "passed"} >= {
        "test_by_position",
        "test_parameter[short]",
        "test_fixture",
    }
    assert project.records["second_system"]["reason"] == "the profile has no lsf section"
    assert project.outcomes["second_system_late"] == "not_applicable"


def test_what_narrowed_the_run_is_recorded_and_shown(project):
    project.checks("def test_a(): pass\ndef test_b(): assert False\ndef test_c(): assert False")
    (project.folder / "test_other.py").write_text("def test_d(): assert False")
    (project.folder / "conftest.py").write_text(
        "collect_ignore = ['test_other.py']\n"
        "def pytest_collection_modifyitems(items): items[:] = [i for i in items if i.name != 'test_c']"
    )
    project.env["PYTEST_ADDOPTS"] = "--deselect test_site.py::test_b"
    assert project.run() == 0
    selection = project.verdict["selection"]
    assert selection["deselected"] == ["test_site.py::test_b", "test_site.py::test_c"]
    assert selection["ignored"] == ["test_other.py"]
    for text in (project.output, *((project.reports / name).read_text() for name in ("junit.xml", "report.html"))):
        assert "--deselect test_site.py::test_b" in text
        assert "left out 1 check; not collected: test_other.py" in text


def test_what_an_ini_file_or_a_folders_name_leaves_out_is_recorded(project):
    for folder in ("ours/build", "ours/gpu", "ours/.cache", "ours/dist/env"):
        (project.folder / folder).mkdir(parents=True)
        (project.folder / folder / "test_a.py").write_text("def test_ok(): assert False")
    (project.folder / "ours/dist/env/pyvenv.cfg").touch()
    (project.folder / "ours/ok.py").write_text("def test_ok(): pass\ndef test_bad(): assert False")
    settings = ["python_files=ok.py", "python_classes=Ok", "python_functions=test_ok", "testpaths=ours"]
    (project.folder / "pytest.ini").write_text("\n".join(["[pytest]", *settings]))
    assert project.run() == 0, project.output
    assert project.verdict["selection"]["ignored"] == ["ours/build"]
    assert project.verdict["selection"]["of"] > 50
    assert all(f"-o {setting}" in project.output for setting in settings), project.output
    assert project.run("-o", "norecursedirs=gpu") == 0
    assert project.verdict["selection"]["ignored"] == ["ours/gpu"]
    assert "-o norecursedirs=gpu" in project.output


def test_pytest_decides_which_words_are_paths(project):
    for folder in ("queue", "empty"):
        (project.folder / folder).mkdir()
    (project.folder / "queue/test_ours.py").write_text("import beside\ndef test_a(): from queue import LifoQueue")
    (project.folder / "queue/beside.py").touch()
    (project.folder / "run.log").touch()
    common = ["--site", "toy.yaml", "--also", "queue", "--log-file", "run.log"]
    assert project.seatrial("run", *common, "-k", "lsf or test_ours") == 0, project.output
    assert {check["system"] for check in project.verdict["checks"]} >= {"lsf", "site"}
    assert project.seatrial("plan", *common, "--junit-prefix", "lsf") == 0
    assert "queue/test_round_trip.py" in project.output
    assert project.seatrial("run", *common, "slurm") == 0
    assert {check["system"] for check in project.verdict["checks"]} == {"slurm", "site"}
    assert project.seatrial("run", *common, "--also", "empty") == 4
    assert "--also empty has no checks" in project.output
