"""`seatrial run --lf`: from a report folder's last run to pytest's arguments.

The folder is the input here, so a refusal because of what it holds leaves it as it is.
"""

import argparse
import json
import sys
from pathlib import Path

from seatrial import verdict
from seatrial.errors import BadInput, Blocked
from seatrial.fixtures import starting, suites
from seatrial.nightly.running import folder_name
from seatrial.profile import find_profile
from seatrial.profile.written import Written
from seatrial.records import RunRecord
from seatrial.reports import folder as report_folder
from seatrial.reports import history
from seatrial.sites import LAB
from seatrial.text import listing, plural, printable

_WHOLE = "Run without --lf."


def arguments(args: argparse.Namespace, site: str) -> list[str]:
    """What makes pytest run those checks again. Empty if the last run was accepted, and there is nothing to run."""
    folder = starting.report_folder(args.report_dir, None, Path.cwd())
    try:
        written = None if site == LAB else Written.read(find_profile(site, Path("profiles")), args.set)
    except BadInput:
        report_folder.forget(folder)
        raise
    if nightly := _newer_night(folder, site):
        print(printable(f"note: the nightly job ran later. For its run, add --report-dir {nightly}"), file=sys.stderr)
    last = _last_run(folder, written.name if written else LAB)
    about = printable(f"run {last.run} on {last.site} ({verdict.headline(last)})")
    if not (wanted := to_run_again(last)):
        if last.verdict != "accepted":
            raise Blocked(f"--lf: no check failed or was blocked in {about}, and yet it was not accepted", hint=_WHOLE)
        if not (folder / verdict.FILE_NAME).exists():
            raise Blocked(f"--lf: nothing failed in {about}, but a later run left no verdict", hint=_WHOLE)
        print(f"Nothing failed or was blocked in {about}, so no check was run. Its reports stay in {args.report_dir}.")
        return []
    holding = [name for name in wanted if name.partition("::")[0].endswith(("/test_load.py", "/test_fabric.py"))]
    if written and not (written.holds_nodes or args.burn_in) and (ours := list(filter(_is_shipped, holding))):
        raise BadInput(
            f"--lf: {listing(ours, 3)} did not pass in {about}, and would not run now",
            hint="Give --burn-in again. --lf starts no load or traffic by itself.",
        )
    print(f"Running {plural(len(wanted), 'check')} again, from {about}.", file=sys.stderr)
    own = dict.fromkeys(name.partition("::")[0] for name in wanted if not _is_shipped(name))
    args.also += [
        file for file in own if file.endswith(".py") and Path(file).is_file() and not _within(file, args.also)
    ]
    args.nodes = args.nodes or [last.selection.nodes] * bool(last.selection.nodes)
    return ["-p", "seatrial.fixtures.again", "--lf", f"--seatrial-again={json.dumps(wanted)}"]


def to_run_again(run: RunRecord) -> list[str]:
    """The checks that failed or were blocked, and those that judged a node which held back the verdict."""
    wanted = {check.id for check in run.checks if check.outcome in ("failed", "blocked")}
    unexplained = set()
    for node in run.nodes:
        if node.rejects or node.leaves_doubt or (run.selection.nodes and node.standing != "passed"):
            wanted.update(node.checks)
            unexplained |= set() if node.checks else {node.system}
    return sorted(wanted | {check.id for check in run.checks if check.nodes and check.system in unexplained})


def _last_run(folder: Path, site: str) -> RunRecord:
    """A run that was refused or killed has removed the verdict before it. The history still has that one."""
    latest = folder / verdict.FILE_NAME
    stored = sorted(history.site_folder(folder, site).glob("2*Z-*.json"))
    if not (files := [latest] if latest.exists() else stored[-1:]):
        hint = "Give that run's --report-dir, or run without --lf."
        raise BadInput(f"--lf: {folder} holds no run on {site}", hint=hint)
    run = verdict.load(files[0])
    if run.site != printable(site):
        hint = "Give each site its own --report-dir, or run without --lf."
        raise BadInput(f"--lf: the last run in {folder} was on {run.site}, not on {site}", hint=hint)
    return run


def _newer_night(folder: Path, site: str) -> Path | None:
    """A nightly job keeps its reports one folder further down."""
    own, night = (each / verdict.FILE_NAME for each in (folder, folder / folder_name(site)))
    is_newer = night.exists() and not (own.exists() and own.stat().st_mtime > night.stat().st_mtime)
    return night.parent if is_newer else None


def _is_shipped(check: str) -> bool:
    return bool(suites.path_of(check))


def _within(file: str, paths: list[str]) -> bool:
    return any(Path(file).resolve().is_relative_to(Path(path).resolve()) for path in paths)
