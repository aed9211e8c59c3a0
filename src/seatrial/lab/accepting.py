"""The second matrix: every unusual but healthy site in turn, and whether `doctor` and the suite judge it rightly."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from seatrial.errors import BadInput, Failed, Trouble
from seatrial.lab import lanes, proving, visiting
from seatrial.lab.setups import Setup, all_setups, find_setup
from seatrial.records import RunRecord

WORKERS = 3


@dataclass(frozen=True)
class Row:
    setup: Setup
    mistake: str
    seconds: float


def accept_all(parts: Collection[str], pattern: str, markdown: Path | None, console: Console, *, quick: bool) -> int:
    """Print a line for each set-up, and return 0 if all were right. Systems that share no part go side by side."""
    chosen = [
        (part, setup)
        for part, setup in all_setups().values()
        if (not parts or part in parts) and (setup.quick or not quick)
        if any(word in setup.name for word in pattern.split(","))
    ]
    if not chosen:
        raise BadInput("no set-up matches", hint="`seatrial lab setups` lists them.")

    def attempt(name: str) -> Row:
        row = try_setup(name)
        line = f"{name:44} {'WRONG' if row.mistake else 'right':6}{row.seconds:6.1f}s"
        console.print(f"{line}\n{row.mistake}".strip(), style="red" if row.mistake else None)
        return row

    rows = lanes.side_by_side({setup.name: (part, *setup.systems) for part, setup in chosen}, attempt, console)
    right = sum(not row.mistake for row in rows)
    console.print(f"{right} of {len(rows)} set-ups were judged rightly.")
    if markdown:
        markdown.write_text(_page(rows), encoding="utf-8")
    return 0 if right == len(rows) else 1


def try_setup(name: str) -> Row:
    """Put the set-up in, run `doctor` and the checks as a user would, and take it out. Its parts must be up."""
    part, setup = find_setup(name)
    began = time.monotonic()
    with ExitStack() as stack:
        stack.callback(visiting.mend, [part])
        try:
            visiting.arrange(name)
            _judge(part, setup, _site(part, setup, Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        except Trouble as trouble:
            return Row(setup, trouble.reason, time.monotonic() - began)
    return Row(setup, "", time.monotonic() - began)


def _site(part: str, setup: Setup, folder: Path) -> str:
    """A profile file with the set-up's systems alone, as the site's engineer would have it."""
    profile = visiting.profile_of(visiting.status(visiting.with_needs([part, *setup.systems])))
    (file := folder / "site.yaml").write_text(json.dumps(setup.profile(profile) if setup.profile else profile))
    return str(file)


def _judge(part: str, setup: Setup, site: str) -> None:
    systems, settings = setup.systems or (part,), list(setup.settings)
    checks = setup.checks or (f"-n{WORKERS}", *systems)
    if setup.key:
        status, said = _doctor(site, settings)
        if setup.foreseen and not (status and setup.key in said):
            raise Failed(f"doctor did not find a problem that names {setup.key}:\n{said}")
        run = _run(site, settings, checks)
        blocked = [f"{check.reason} {check.hint}" for check in run.checks if check.outcome == "blocked"]
        blocked += [node.reason for node in run.nodes if node.leaves_doubt]
        if run.verdict != "inconclusive" or not any(setup.key in text for text in blocked):
            raise Failed(f"it is not blocked naming {setup.key}: {_account(run)}")
        settings += setup.remedy
    status, said = _doctor(site, settings)
    if status:
        raise Failed(f"doctor finds a problem:\n{said}")
    run = _run(site, settings, checks)
    if run.verdict != "accepted":
        raise Failed(_account(run))
    if setup.demand and (mistake := setup.demand(run, visiting.status([part])[part]["facts"])):
        raise Failed(mistake)


def _doctor(site: str, settings: Sequence[str]) -> tuple[int, str]:
    command = [sys.executable, "-m", "seatrial", "doctor", f"--site={site}", *(f"--set={each}" for each in settings)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=proving.RUN_LIMIT, check=False)
    return done.returncode, done.stdout + done.stderr


def _run(site: str, settings: Sequence[str], checks: Sequence[str]) -> RunRecord:
    return proving.run_suite([*(f"--set={setting}" for setting in settings), *checks], site)


def _account(run: RunRecord) -> str:
    checks = [f"{c.outcome} {c.id}: {c.reason} {c.hint}" for c in run.checks if c.outcome in ("failed", "blocked")]
    nodes = [f"{node.name} is {node.cause}: {node.reason}" for node in run.nodes if node.rejects or node.leaves_doubt]
    return "\n".join([f"the run is {run.verdict}. {run.stopped}", *checks, *nodes, *run.left_behind])


def _page(rows: list[Row]) -> str:
    lines = [
        "<!-- Written by `seatrial lab accept --markdown FILE`. -->",
        "# The set-up matrix\n",
        "Healthy but unusual sites. [Evidence](evidence.md#no-false-red) gives the method.\n",
        "| Set-up | What is unusual | Demanded | Right |",
        "|---|---|---|---|",
    ]
    for row in rows:
        demanded = f"Blocked until `{row.setup.key}` is set" if row.setup.key else "Accepted"
        lines.append(
            f"| `{row.setup.name}` | {row.setup.summary} | {demanded} | {'**no**' if row.mistake else 'yes'} |"
        )
    return "\n".join(lines) + "\n"
