"""The report folder and the state folder: whose files are in them, and what happens when they cannot be used."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from seatrial import reports
from seatrial.errors import BadInput
from seatrial.reports import folder

RELEASED = Path(__file__).parents[1] / "compat/releases/0.1.0/reports"


def files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", [*folder.FILES, "allure-results/a-result.json", "allure-results/notes/mine.txt"])
def test_a_file_of_the_users_with_a_reports_name_is_refused_and_kept(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"verdict": "mine"}')
    before = files(tmp_path)
    with pytest.raises(BadInput, match=f"holds {name.partition('/')[0]}, which seatrial did not write"):
        reports.prepare(tmp_path)
    folder.forget(tmp_path)
    assert files(tmp_path) == before


@pytest.mark.parametrize("lost", ["nothing", "verdict.json", "allure-results/e*", "allure-results/*.json", "*.*"])
def test_what_a_release_wrote_is_ours_whole_or_in_part(tmp_path, lost):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    for path in list(tmp_path.glob(lost)):
        path.unlink()
    (tmp_path / "pytest.xml").write_text("<testsuites/>")
    reports.prepare(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["history", "pytest.xml"]


def test_a_second_run_is_refused_and_touches_nothing(tmp_path):
    with folder.claim(tmp_path):
        shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
        before = files(tmp_path)
        with pytest.raises(BadInput, match="another run"):
            reports.prepare(tmp_path)
        folder.forget(tmp_path)
        assert files(tmp_path) == before


def test_a_run_keeps_others_out_of_its_folder_and_its_reports_are_known_again(project):
    project.checks("def test_a(toy):\n    toy.create()\n    waiting.wait('go', (WORLD / 'go').exists, within=120)")
    first = project.start("--junitxml=seatrial-reports/junit.xml", "--log-file=seatrial-reports/run.log")
    project.wait_for_objects(1)
    assert project.run() == 4
    assert "another run" in project.output
    (project.world / "go").touch()
    assert project.finish(first) == 0, project.output
    reports.prepare(project.reports)
    assert sorted(path.name for path in project.reports.iterdir()) == ["history", "run.log"]


@pytest.mark.parametrize(
    "command",
    [
        "pytest --site toy.yaml --no-such-option",
        "pytest --site toy.yaml -n many",
        "pytest --site toy.yaml broken",
        "pytest --site toy.yaml --set queue.ur=x",
        "seatrial run --site toy.yaml --maxfail=many",
        "seatrial run --site",
        "seatrial run",
    ],
)
def test_a_refused_run_leaves_no_earlier_verdict(project, command):
    shutil.copytree(RELEASED, project.reports)
    (project.folder / "broken").mkdir()
    (project.folder / "broken/conftest.py").write_text("import no_such_module")
    assert project.finish(project.spawn("-m", *command.split())) == 4
    assert [path.name for path in project.reports.iterdir()] == ["history"]


def test_listing_the_checks_leaves_the_reports(project):
    shutil.copytree(RELEASED, project.reports)
    before = files(project.reports)
    assert project.seatrial("run", "--site", "toy.yaml", "--collect-only") == 0
    assert files(project.reports) == before


def test_a_state_folder_that_cannot_be_made_is_bad_input(project):
    project.checks("def test_a(): pass")
    project.env["XDG_STATE_HOME"] = str(project.folder / "toy.yaml")
    assert project.run() == 4
    assert "Set XDG_STATE_HOME" in project.output


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("shutil.rmtree(run.folder.path.rename(WORLD / 'gone'))", "was removed"),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))", "cannot be written"),
    ],
)
def test_a_state_folder_that_is_lost_in_mid_run_rejects_no_cluster(project, harm, cause):
    project.checks(f"""
        import resource, shutil
        def test_a(toy, run):
            toy.create()
            {harm}
            toy.create()
        def test_b(toy): toy.create()
    """)
    (project.folder / "conftest.py").write_text(
        "import resource\ndef pytest_sessionfinish(): resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))"
    )
    assert project.run() == 2, project.output
    assert cause in project.verdict["stopped"]
    assert project.objects == []


def test_a_run_whose_reports_cannot_be_written_is_not_called_accepted(project):
    project.checks("def test_a(): Path('seatrial-reports/report.html').mkdir()")
    assert project.run() == 3
    assert "Could not write" in project.output
    assert "accepted" not in project.output.splitlines()[-1]


def test_no_report_says_accepted_when_the_disk_fills_up_half_way(project):
    project.checks("def test_a(): pass")
    (project.folder / "conftest.py").write_text(
        "import resource\n"
        "from seatrial.reports import page\n"
        "def fill(*_):\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))\n"
        "    return 'page'\n"
        "page.in_pieces = fill"
    )
    assert project.run("-s") == 3, project.output
    assert [file for file, content in files(project.reports).items() if content] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--basetemp=out/reports", "files of the report folder"),
        ("--basetemp=out", "files of the report folder"),
        ("--basetemp=link/reports/history", "files of the report folder"),
        ("--alluredir=out --clean-alluredir", "files of the report folder"),
        ("--basetemp=state", "files of the state folder"),
        ("--basetemp=toy.yaml/a", "cannot write to --basetemp"),
        ("--basetemp=toy.yaml", "cannot write to --basetemp"),
        ("--basetemp=no/such", "cannot write to --basetemp"),
        ("--junitxml=toy.yaml/a", "cannot write to --junitxml"),
        ("--log-file=out", "cannot write to --log-file"),
        ("-o log_file=toy.yaml/a", "cannot write to --log-file"),
        ("-o faulthandler_timeout=abc", "faulthandler_timeout"),
        ("-o tmp_path_retention_count=-1", "tmp_path_retention_count"),
    ],
)
def test_a_pytest_option_that_would_wipe_or_break_is_refused(project, monkeypatch, capsys, arguments, cause):
    project.checks("def test_a(tmp_path): pass")
    (project.folder / "out/reports/history").mkdir(parents=True)
    (project.folder / "out/reports/history/mine").touch()
    (project.folder / "link").symlink_to("out")
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(project.folder / "state"))
    assert pytest.main(["--site=toy.yaml", "--report-dir=out/reports", "-s", *arguments.split()]) == 4
    assert cause in capsys.readouterr().err
    assert (project.folder / "out/reports/history/mine").exists()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("output", ["a full disk", "a closed pipe"])
def test_a_run_goes_on_without_its_output(project, output):
    project.checks("def test_a(toy): toy.create()")
    reading, writing = os.pipe()
    os.close(reading)
    with Path("/dev/full").open("w") as full, os.fdopen(writing, "w") as pipe:
        process = project.start(stdout=full if output == "a full disk" else pipe, stderr=subprocess.PIPE)
    said = process.communicate(timeout=300)[1]
    assert (process.returncode, project.verdict["verdict"]) == (0, "accepted"), said
    assert [line[:34] for line in said.splitlines()] == ["seatrial: cannot write the output:"] * ("full" in output)
