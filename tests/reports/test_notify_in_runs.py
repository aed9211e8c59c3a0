"""`notify` in whole runs."""

import json
import subprocess
import sys

import pytest

from seatrial import verdict
from seatrial.lab import visiting

CHECKS = """\
import os, signal
def test_site():
    if os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
"""


def seatrial(folder, *arguments):
    command = [sys.executable, "-m", "seatrial", "run", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False)


@pytest.fixture
def own_check(tmp_path, webhook):
    """Runs one check of the site's own, with the address on the command line and every log turned on."""
    (tmp_path / "site.yaml").write_text("machines: {host: 'local://'}")
    (tmp_path / "test_site.py").write_text(CHECKS)
    hook = f"notify=[{{url: '{webhook.url}'}}]"
    logs = "--log-file", "run.log", "--log-level", "DEBUG"
    return lambda: seatrial(
        tmp_path, "--site", "site.yaml", "--set", hook, "--also", "test_site.py", "-k", "test_site", *logs
    )


def test_a_webhook_that_fails_is_reported_and_changes_no_verdict_and_is_shown_nowhere(own_check, webhook, tmp_path):
    webhook.answer = lambda path: (404, {}, f"no {path}")
    done = own_check()
    run = verdict.load(tmp_path / "seatrial-reports")
    assert (done.returncode, run.verdict) == (0, "accepted"), done.stdout
    assert done.stdout.splitlines()[-1].startswith("seatrial on site: accepted")
    for text in (done.stdout, *run.notices, (tmp_path / "seatrial-reports/report.html").read_text()):
        assert "notify.0: the message was not sent: the webhook answered HTTP 404" in text
    texts = [done.stdout, done.stderr, json.dumps(webhook.bodies)]
    texts += [file.read_text(errors="replace") for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(webhook.key in text for text in texts)


def test_a_run_whose_pytest_dies_is_posted(own_check, webhook, monkeypatch):
    monkeypatch.setenv("DIE", "1")
    done = own_check()
    assert done.returncode == 2, done.stdout
    (body,) = webhook.bodies
    assert "• run stopped: `the pytest process was killed by signal 9" in body["text"]
    assert "note: notify.0: the message was sent." in done.stdout


@pytest.mark.lab("slurm")
def test_four_nights_on_the_lab_send_one_message_after_the_first(lab, tmp_path, webhook):
    lab("slurm")
    hook = f"notify=[{{url: '{webhook.url}', when: change}}]"

    def night():
        done = seatrial(
            tmp_path, "--site", "lab", "--set", hook, "slurm/test_cluster.py::test_no_node_is_down_or_drained"
        )
        return done.returncode, len(webhook.posts)

    healthy = [night(), night()]
    visiting.put_in("slurm-node-drained")
    try:
        broken = [night(), night()]
    finally:
        visiting.mend(["slurm"])
    assert healthy + broken == [(0, 1), (0, 1), (1, 2), (1, 2)]
    changes = webhook.bodies[1]["seatrial"]["changes"]
    assert [(change["kind"], change["nodes"]) for change in changes] == [
        ("new failure", []),
        ("node failing", ["slurm-2"]),
    ]
    assert night() == (0, 3)
    assert [change["kind"] for change in webhook.bodies[2]["seatrial"]["changes"]] == ["recovered", "node recovered"]
