"""The five job pages: their commands run on the lab's Slurm, and print what the pages show.

A page is one shell session, as on a login host. These parts of it count:

- A `console` block: each `$ command`, and its output. A line of `...` stands for any number of lines.
- `<!-- $ command -->`: what happens off the page, such as a node breaking. It must succeed. A block on the very next
  line is its output.
- A block whose first line is `# Add to FILE`.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import pytest

from seatrial.files import cache_folder
from seatrial.lab import visiting

DOCS = Path(__file__).parents[2] / "docs"
ON_SLURM = ["check-a-cluster", "every-night", "return-a-node", "own-checks"]
PAGES = [
    *(pytest.param(name, marks=pytest.mark.lab("slurm")) for name in ON_SLURM),
    # It breaks a GPU, which every part of the lab sees, so no other test can use the lab meanwhile.
    pytest.param("accept-nodes", marks=[pytest.mark.lab, pytest.mark.long]),
]
PARTS = re.compile(
    r"^```console\n(?P<session>.*?)^```$"
    r"|^<!-- \$ (?P<hidden>[^\n]*) -->$(?:\n```\w+\n(?P<output>.*?)^```$)?"
    r"|^```\w+\n# Add to (?P<file>\S+)\n(?P<text>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)
# What differs from one run or machine to the next, or whenever the suite gains a check.
VARYING = {
    r"\b\d{4}-\d\d-\d\d \d\d:\d\d( UTC)?": "DATE",
    r"\b(\d+[hm] ?)?\d+(\.\d+)?s\b": "SECONDS",
    r"\b\d+\.\d\d\.\d+\b": "VERSION",
    r"\b[Rr]un `?[a-z][0-9a-z]{7}\b": "run ID",
    r"\b\d+ of \d+ checks selected": "SOME checks selected",
    r"\b\d+ not applicable": "SOME not applicable",
    r"\[ *\d+/\d+\]": "[PROGRESS]",
    r"(?<=\S) +": " ",
}


class Step(NamedTuple):
    command: str
    shown: str | None


def steps_of(page):
    for part in PARTS.finditer(page):
        if part["session"]:
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", part["session"], re.MULTILINE):
                yield Step(command, shown)
        elif part["hidden"]:
            yield Step(part["hidden"], part["output"])
        else:
            yield Step(f"printf %s {shlex.quote(part['text'])} >>{part['file']}", None)


def steady(text):
    for pattern, word in VARYING.items():
        text = re.sub(pattern, word, text)
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def is_shown_rightly(shown, printed):
    pattern = "".join(r"(?:.*\n)*?" if line.strip() == "..." else re.escape(line) + "\n" for line in steady(shown))
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in steady(printed))))


def follow(steps, home, env):
    """What each step prints, and its exit code."""
    script = "".join(f"{{ {step.command}\n}} </dev/null; printf '\\0%s\\0' $?\n" for step in steps)
    session = ["bash", "-o", "pipefail", "-c", f"exec 2>&1\n{script}"]
    done = subprocess.run(session, cwd=home, env=env, capture_output=True, text=True, timeout=900, check=False)
    pieces = done.stdout.replace(str(home), "/home/tester").split("\0")
    return list(zip(pieces[:-1:2], map(int, pieces[1::2]), strict=True))


def exit_code_for(printed):
    """That of a rejected run, or of a `doctor` that found problems. The pages show no other failing command."""
    return int(bool(re.search(r"^seatrial on hpc: rejected,|^[1-9]\d* problems?, ", printed, re.MULTILINE)))


@pytest.fixture
def webhook(tmp_path):
    """An address that writes the text of each message to `channel.txt`."""

    class Channel(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with (tmp_path / "channel.txt").open("a", encoding="utf-8") as channel:
                print(message["text"], file=channel)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Channel) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hooks/channel"
        server.shutdown()


@pytest.fixture
def login_host(lab, tmp_path, webhook):
    """The environment of an operator who has Slurm's commands and seatrial on PATH."""
    lab("slurm")
    commands = visiting.status(["slurm"])["slurm"]["facts"]["bin"]
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "XDG_CONFIG"))}
    env |= {
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": str(cache_folder().parent),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), commands, env["PATH"]]),
        "SEATRIAL_WEBHOOK": webhook,
    }
    env["USER"] = subprocess.check_output(["srun", "--quiet", "id", "-un"], env=env, cwd=tmp_path, text=True).strip()
    yield env
    visiting.mend(["gpus"])
    reopen = "scontrol delete ReservationName=acceptance; scontrol update NodeName=ALL State=RESUME"
    subprocess.run(["sh", "-c", reopen], env=env, capture_output=True, timeout=60, check=False)


@pytest.mark.parametrize("name", PAGES)
def test_the_commands_print_what_the_page_shows(name, login_host, tmp_path):
    steps = list(steps_of((DOCS / f"{name}.md").read_text("utf-8")))
    assert any(step.shown and "seatrial on hpc: " in step.shown for step in steps)

    for step, (printed, code) in zip(steps, follow(steps, tmp_path, login_host), strict=True):
        account = f"docs/{name}.md: `{step.command}` exited with {code}, and printed:\n{printed}"
        assert step.shown is None or is_shown_rightly(step.shown, printed), account
        assert code == exit_code_for(printed), account


def test_other_output_than_a_page_shows_is_noticed():
    shown = "[1/2] passed  a  0.3s\n...\nseatrial on hpc: accepted, 2 checks passed\n"
    printed = "[1/2] passed  a  12s\n[2/2] passed  b  1s\nseatrial on hpc: accepted, 2 checks passed\n"
    assert is_shown_rightly(shown, printed)
    for other in (printed.replace("2 checks", "3 checks"), printed.replace("passed  a", "failed  a"), printed + "more"):
        assert not is_shown_rightly(shown, other)
