"""Run the suite on each site in turn: [SITE ...] [options] [arguments for `seatrial run`].

Sites come from the command line, or else from SEATRIAL_SITES (separated by commas or spaces). Each gets a report
folder of its own and is cleaned whatever became of its run. The exit code is the worst of them all.
"""

import argparse
import contextlib
import fcntl
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import NoReturn

from seatrial import reports
from seatrial.errors import BadInput
from seatrial.nightly.variables import read_variables

MEANINGS = {0: "accepted", 2: "inconclusive", 1: "rejected", 3: "broke off", 4: "bad profile or command line"}
BEST_FIRST = list(MEANINGS)
INCONCLUSIVE, BROKE_OFF, USAGE_ERROR = 2, 3, 4


class Seatrial:
    """Runs seatrial's commands. A signal stops the run in progress, and never a clean-up."""

    def __init__(self) -> None:
        self.stopped = False
        self._run: subprocess.Popen[bytes] | None = None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._stop)

    def __call__(self, command: str, *arguments: str) -> int:
        sys.stdout.flush()
        words = [sys.executable, "-m", "seatrial", command, *arguments]
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, start_new_session=True) as process:
            self._run = process if command == "run" else None
            if self._run and self.stopped:
                process.terminate()
            return process.wait()

    def _stop(self, number: int, frame: FrameType | None) -> None:
        if self._run and not self.stopped:
            self._run.terminate()
        self.stopped = True


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR, f"nightly: {message}\n")


def main(words: Sequence[str], default_folder: str, start: Callable[[], Seatrial] = Seatrial) -> int:
    parser = Parser(usage=argparse.SUPPRESS, description=__doc__, allow_abbrev=False)
    default = os.environ.get("SEATRIAL_REPORTS") or default_folder
    parser.add_argument("--report-dir", type=Path, default=default, help="holds a folder per site (%(default)s)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a profile key")
    parser.add_argument("--env-file", type=Path, metavar="FILE", help="lines of NAME='value' to set, if it exists")
    given = list(takewhile(lambda word: not word.startswith("-"), words))
    args, for_run = parser.parse_known_args(words[len(given) :])
    sites = list(dict.fromkeys(given or os.environ.get("SEATRIAL_SITES", "").replace(",", " ").split()))
    if any(word.partition("=")[0] == "--site" for word in for_run):
        parser.error("name the sites first, without --site")
    if not sites:
        parser.error("no site is given: name some, or set SEATRIAL_SITES")
    if shared := [name for name, count in Counter(map(folder_name, sites)).items() if count > 1]:
        parser.error(f"two sites would share the report folder {shared[0]}: rename one profile")

    try:
        os.environ.update(read_variables(args.env_file) if args.env_file and args.env_file.exists() else {})
    except BadInput as error:
        for site in sites:
            forget_last_run(args.report_dir / folder_name(site))
        parser.error(error.reason)

    seatrial = start()
    results = {}
    for site in sites:
        print(f"\n=== {site}")
        choice = [f"--site={site}", *(f"--set={setting}" for setting in args.set)]
        results[site] = try_site(seatrial, choice, args.report_dir / folder_name(site), for_run)
    print()
    for site, (_, said) in results.items():
        print(f"{site}: {said}")
    return max((code for code, _ in results.values()), key=BEST_FIRST.index)


def folder_name(site: str) -> str:
    return re.sub(r"[^\w.-]+", "-", re.sub(r"\.ya?ml$", "", Path(site).name)).strip(".") or "site"


def try_site(seatrial: Seatrial, choice: list[str], folder: Path, for_run: list[str]) -> tuple[int, str]:
    """One job at a time has a site. Its lock file is not empty from the start of a run until a clean-up succeeds."""
    lock = folder.with_name(f".{folder.name}.lock")
    with contextlib.ExitStack() as held:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return INCONCLUSIVE, "not run: an earlier job for this site is still going"
        except OSError as error:
            return USAGE_ERROR, f"not run: cannot write reports to {lock.parent}: {error.strerror}"
        forget_last_run(folder)
        if lock.stat().st_size and not seatrial.stopped:
            print("The last job did not finish its clean-up, so that comes first.")
            if seatrial("clean", *choice) == 0:
                lock.write_text("")
        if seatrial.stopped:
            return INCONCLUSIVE, "not run: the job was stopped"
        return _run_and_clean(seatrial, choice, folder, for_run, lock)


def _run_and_clean(
    seatrial: Seatrial, choice: list[str], folder: Path, words: list[str], lock: Path
) -> tuple[int, str]:
    was_clean = not lock.stat().st_size
    with contextlib.suppress(OSError):  # the run reports a full disk
        lock.write_text("not cleaned yet\n")
    code = seatrial("run", *choice, f"--report-dir={folder}", *words)
    has_verdict = (folder / "verdict.json").exists()
    if code not in MEANINGS or not (has_verdict or code == USAGE_ERROR):
        code = BROKE_OFF
    said = MEANINGS[code]
    unclean = code != USAGE_ERROR and seatrial("clean", *choice) != 0
    if unclean:
        code, said = max(code, INCONCLUSIVE, key=BEST_FIRST.index), f"{said}; clean-up failed"
    elif code != USAGE_ERROR or was_clean:
        lock.write_text("")
    if has_verdict and not seatrial.stopped:
        seatrial("compare", str(folder))
        if shutil.which("allure"):
            seatrial("report", str(folder))
    if page := os.environ.get("GITHUB_STEP_SUMMARY"):
        summary = (folder / "summary.md").read_bytes() if (folder / "summary.md").exists() else b""
        note = f"\n**{folder.name}: {said}**\n" if unclean or not summary else ""
        with Path(page).open("ab") as file:
            file.write(summary + note.encode() + b"\n")
    return code, said


def forget_last_run(folder: Path) -> None:
    """A run that never starts, as with a bad profile, must not leave last night's reports to speak for it."""
    try:
        reports.prepare(folder)
    except BadInput as error:
        print(error.reason, file=sys.stderr)
