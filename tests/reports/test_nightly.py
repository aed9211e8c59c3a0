import importlib.util
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from seatrial import verdict

CI = Path(__file__).parents[2] / "ci"


@pytest.fixture
def nightly():
    spec = importlib.util.spec_from_file_location("nightly", CI / "nightly.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def start(tmp_path):
    """Starts the script on one check of a site's own, for sites whose Ray refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ray = {"dashboard": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        for name in ("one", "two"):
            profile = {"name": name, "ray": ray, "timeouts": {"call": "1s", "retry": "0.2s"}}
            (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(profile))
        (tmp_path / "bad.yaml").write_text("rey: {}")

        def start_(sites, body):
            (tmp_path / "test_own.py").write_text(f"import time\ndef test_own():\n    {body}\n")
            variables = {"SEATRIAL_SITES": sites, "GITHUB_STEP_SUMMARY": "page.md", "PATH": os.defpath}
            return subprocess.Popen(
                [sys.executable, CI / "nightly.py", "-s", "test_own.py"],
                cwd=tmp_path,
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                text=True,
            )

        yield start_


def test_a_bad_site_stops_no_other_and_keeps_no_old_verdict(start, make, publish, tmp_path):
    stale = publish(make.run(make.check("a"), site="bad"), folder=tmp_path / "reports/out/bad")
    with start("bad.yaml, one.yaml", "pass") as job:
        said = job.communicate(timeout=120)[0]
    assert job.returncode == 4
    assert said.endswith("bad.yaml: bad profile or command line\none.yaml: accepted; clean-up failed\n")
    assert [path.name for path in stale.iterdir()] == ["history"]
    page = (tmp_path / "page.md").read_text()
    assert "bad: bad profile" in page
    assert "one: accepted, 1 check passed (1 of" in page


def test_a_signal_ends_the_run_and_clean_up_still_follows(start, tmp_path):
    with start("one.yaml two.yaml", "print('under way', flush=True); time.sleep(100)") as job:
        assert any("under way" in line for line in job.stdout)
        job.send_signal(signal.SIGTERM)
        said = job.stdout.read()
    assert job.returncode == 2
    assert verdict.load(tmp_path / "reports/out/one").stopped
    assert "could not clean ray" in said
    assert said.endswith("two.yaml: not run: the job was stopped\n")


@pytest.mark.parametrize(
    ("runs", "clean", "worst"),
    [([0, 0], 0, 0), ([0, 2], 0, 2), ([1, 2], 0, 1), ([-9, 1], 0, 3), ([0], 1, 2), ([1], 1, 1)],
)
def test_the_worst_exit_code_wins(nightly, tmp_path, monkeypatch, runs, clean, worst):
    commands = []

    class Recorded:
        stopped = False

        def __call__(self, command, *arguments):
            commands.append([command, *arguments])
            if command != "run":
                return clean if command == "clean" else 0
            number = arguments[0].removeprefix("--site=")
            (tmp_path / number / "verdict.json").touch()
            return runs[int(number)]

    monkeypatch.setattr(nightly, "Seatrial", Recorded)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    sites = [str(number) for number in range(len(runs))]
    assert nightly.main([*sites, "--report-dir", str(tmp_path), "--set", "a=b", "-m", "gpu"]) == worst
    assert commands[0] == ["run", "--site=0", "--set=a=b", f"--report-dir={tmp_path / '0'}", "-m", "gpu"]
    assert [words[1:] for words in commands if words[0] == "clean"] == [[f"--site={s}", "--set=a=b"] for s in sites]


@pytest.mark.parametrize(
    ("words", "said"),
    [([], "no site"), (["a/x.yaml", "b/x.yml"], "share the report folder x"), (["a", "--site=b"], "without --site")],
)
def test_a_bad_command_line_is_refused(nightly, monkeypatch, capsys, words, said):
    monkeypatch.delenv("SEATRIAL_SITES", raising=False)
    with pytest.raises(SystemExit, match="4"):
        nightly.main(words)
    assert said in capsys.readouterr().err


def test_the_github_workflow_passes_actionlint(program):
    result = subprocess.run([program("actionlint"), CI / "github-actions.yml"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_job_cleans_up_and_keeps_its_reports_whatever_happens():
    for job in yaml.safe_load((CI / "github-actions.yml").read_text())["jobs"].values():
        always = " ".join(step.get("run") or step["uses"] for step in job["steps"] if step.get("if") == "always()")
        assert "seatrial clean" in always or "seatrial lab down" in always
        assert "cache/save" in always
        assert "upload-artifact" in always
    gitlab = yaml.safe_load((CI / "gitlab-ci.yml").read_text())
    assert gitlab[".seatrial"]["cache"]["when"] == gitlab[".seatrial"]["artifacts"]["when"] == "always"
    assert "seatrial clean" in gitlab["site"]["after_script"][0]
    assert "seatrial lab down" in gitlab["kind"]["after_script"][0]


def test_a_night_overlaps_no_other_and_cleans_first_after_one_that_was_killed(nightly, tmp_path):
    commands, folder = [], tmp_path / "site"

    class Recorded:
        stopped = False
        dies = True

        def __call__(self, command, *arguments):
            commands.append(command)
            if command == "run" and self.dies:
                raise SystemExit
            if command == "run":
                (folder / "verdict.json").write_text("tonight's")
                assert nightly.try_site(self, [], folder, []) == (
                    2,
                    "not run: an earlier job for this site is still going",
                )
                assert (folder / "verdict.json").read_text() == "tonight's"
                (folder / "verdict.json").unlink()
            return 0

    seatrial = Recorded()
    with pytest.raises(SystemExit):
        nightly.try_site(seatrial, [], folder, [])
    seatrial.dies = False
    for _ in range(2):
        nightly.try_site(seatrial, [], folder, [])
    assert commands == ["run", "clean", "run", "clean", "run", "clean"]
