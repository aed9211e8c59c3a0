"""The terminal's lines. Text from clusters is never read as markup."""

from itertools import groupby
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.text import Text

from seatrial import verdict
from seatrial.records import CheckRecord, RunRecord
from seatrial.registry import TITLES
from seatrial.reports import fleet, node_wording, wording
from seatrial.text import duration, listing, plural, printable

STYLES = {
    "passed": "green",
    "failed": "bold red",
    "blocked": "yellow",
    "unproven": "yellow",
    "waived": "cyan",
    "not_applicable": "dim",
    "accepted": "bold green",
    "rejected": "bold red",
    "inconclusive": "bold yellow",
}


def console(stream: IO[str] | None = None) -> Console:
    return Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)


def check_line(check: CheckRecord, number: int, total: int) -> Text:
    count = f"[{number:>{len(str(total))}}/{total}] "
    line = Text.assemble((count, "dim"), (f"{check.outcome:8}", STYLES[check.outcome]), check.id)
    return line.append(f"  {duration(check.seconds)}", "dim")


def waiting_line(check: str, elapsed: str, awaited: list[str], how_far: str = "") -> Text:
    news = how_far or (f"waiting for {'; '.join(awaited)}" if awaited else "working")
    return Text(f"  ... {check}, {elapsed}: {news}", "dim")


def summary(out: Console, run: RunRecord, folder: Path, site: str) -> None:
    """Causes first, then nodes, systems and notices, and the verdict as the last line."""
    out.print()
    troubled = [check for check in run.checks if check.outcome in ("failed", "blocked", "waived")]
    troubled.sort(key=lambda check: (check.outcome == "failed", check.outcome, check.reason))
    for _, group in groupby(troubled, lambda check: (check.outcome, check.reason, check.waiver)):
        _print_cause(out, list(group))
    _print_nodes(out, run)
    _print_systems(out, run)
    caveats = dict.fromkeys(caveat for check in run.checks for caveat in check.caveats)
    for notice in (*caveats, *run.notices):
        out.print(Text.assemble(("note: ", "yellow"), notice))
    if run.stopped:
        out.print(Text.assemble(("stopped: ", "bold yellow"), run.stopped))
    for problem in run.left_behind:
        out.print(Text.assemble(("left behind: ", "bold red"), problem))
    if run.kept:
        out.print(Text.assemble(("kept: ", "yellow"), listing(run.kept, 20)))
    if run.left_behind or run.kept:
        out.print(f"`seatrial clean --site SITE --run {run.run}` removes these.")
    if (folder / "report.html").exists():
        out.print(f"Report: {folder / 'report.html'}")
    out.print(Text.assemble(f"seatrial on {site}: ", (wording.result(run), STYLES[run.verdict])))


def _print_cause(out: Console, checks: list[CheckRecord]) -> None:
    first = checks[0]
    others = f" and {plural(len(checks) - 1, 'other check')}" if len(checks) > 1 else ""
    out.print(Text.assemble((first.outcome.upper(), STYLES[first.outcome]), f" {first.id}{others}"))
    for label, text in (("", first.reason), ("", first.waiver), ("Try: ", first.hint), ("Rerun: ", first.rerun)):
        if text:
            out.print("  " + (label + text).replace("\n", "\n  "))
    out.print()


def _print_nodes(out: Console, run: RunRecord) -> None:
    groups = node_wording.groups(run, fleet.records_of(run))
    for group in reversed(groups):  # the worst last, as with the checks
        standing = group.first.standing
        out.print(Text.assemble((standing.upper(), STYLES[standing]), " ", printable(wording.node_heading(group))))
        for text in filter(None, [*group.reasons(), group.first.excuse]):
            out.print("  " + printable(text).replace("\n", "\n  "))
    if groups:
        out.print()


def _print_systems(out: Console, run: RunRecord) -> None:
    names = list(dict.fromkeys(check.system for check in run.checks))
    tried = {check.system for check in run.checks if check.outcome != "not_applicable"}
    absent = [name for name in names if name in TITLES and name not in tried]
    for name in names:
        if name not in absent:
            _print_system(out, run, name)
    if absent:
        out.print(Text(f"Not in the profile, so not tested: {', '.join(absent)}", "dim"))


def _print_system(out: Console, run: RunRecord, name: str) -> None:
    counts = verdict.tally([check for check in run.checks if check.system == name])
    tally = Text(", ").join(Text(f"{n} {outcome.replace('_', ' ')}", STYLES[outcome]) for outcome, n in counts.items())
    info = run.systems.get(name)
    facts = [info.version, "stand-in" * info.stand_in, "simulated GPUs" * info.simulated_gpus] if info else []
    about = ", ".join(filter(None, facts))
    out.print(Text.assemble(f"{name:11}", tally, (f"  ({about})" if about else "", "dim")))
