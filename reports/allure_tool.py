"""Runs the Allure tool, version 2 or 3, to make one HTML file that reports to no one."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from seatrial.errors import BadInput, Failed
from seatrial.text import duration, printable

HOW_TO_GET = (
    "Install it with `npm install -g allure` (Node 20.19 or later) or `npm install -g allure-commandline` (Java), "
    "or name it with --allure. report.html needs neither."
)
TIME_LIMIT = 300.0

# Only "true" turns analytics off, and of Allure 3's pages only the `allure2` plugin's heeds it.
_QUIET = {"ALLURE_NO_ANALYTICS": "true", "NO_COLOR": "1"}
_ANALYTICS = re.compile(rb"googletagmanager\.com|google-analytics\.com")


def find(name: str) -> str:
    if program := shutil.which(name):
        return str(Path(program).absolute())
    raise BadInput(f"the Allure tool was not found: {name}", hint=HOW_TO_GET)


def build(program: str, results: Path, title: str) -> bytes:
    """The page. It is built in an empty folder, where no `allurerc` of the user's can ask for an upload."""
    with tempfile.TemporaryDirectory(prefix="seatrial-allure-") as name:
        scratch = Path(name)
        shutil.copytree(results, scratch / "results")
        said = _run([program, "--version"], scratch)
        if not (version := re.search(r"^(\d+)\.\d+", said, re.MULTILINE)):
            raise BadInput(f"{program} is not the Allure tool: its version is {said[:80]!r}", hint=HOW_TO_GET)
        title = re.sub(r"[^\w .,:()=/-]+", " ", title)  # it passes through a shell script, and lands in HTML
        if int(version[1]) < 3:
            options = ["--single-file", "--name", title]
        else:
            config = {"name": title, "plugins": {"allure2": {"options": {"singleFile": True, "reportName": title}}}}
            for file in (scratch / "results/history").glob("*.json"):
                file.rename(scratch / "results" / file.name)  # Allure 3 reads no subfolder
            (scratch / "allurerc.json").write_text(json.dumps(config))
            options = ["--config", "allurerc.json"]
        said = _run([program, "generate", "results", "--output", "report", *options], scratch)
        pages = [
            path for path in (scratch / "report/allure2/index.html", scratch / "report/index.html") if path.exists()
        ]
        if not pages:
            raise Failed(f"Allure wrote no page: {said}", hint=HOW_TO_GET)
        page = pages[0].read_bytes()
    if _ANALYTICS.search(page):
        raise Failed("this version of Allure cannot leave its analytics out, so no page was written", hint=HOW_TO_GET)
    return page


def _run(command: list[str], folder: Path) -> str:
    try:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | _QUIET,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise BadInput(f"cannot run {command[0]}: {error.strerror}", hint=HOW_TO_GET) from None
    with process:
        try:
            output = process.communicate(timeout=TIME_LIMIT)[0]
        except subprocess.TimeoutExpired:
            raise Failed(f"`allure {command[1]}` did not end within {duration(TIME_LIMIT)}") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # the launcher's Java too
    said = printable(output.decode(errors="replace"), 2000).strip()
    if process.returncode:
        raise Failed(f"`allure {command[1]}` ended with status {process.returncode}: {said}", hint=HOW_TO_GET)
    return said
