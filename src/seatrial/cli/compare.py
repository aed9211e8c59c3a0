"""`seatrial compare`: what is new in a run, against another or against its history."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.reports import changes, comparison, folder, history
from seatrial.reports.past import Past
from seatrial.reports.terminal import console


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN", help="a report folder or a verdict.json")
    parser.add_argument("--report-dir", type=Path, metavar="DIR", help="the same as one RUN")
    parser.add_argument("--all", action="store_true", help="every trend, and when each check and node was last proven")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if anything is worse")
    parser.epilog = (
        "Two runs are OLD and NEW. One is compared with the history in its folder. "
        "The default is seatrial-reports, or reports/out in a checkout."
    )


def main(args: argparse.Namespace) -> int:
    past = _read([*args.runs, *filter(None, [args.report_dir])] or [folder.default()])
    found = changes.find(past)
    if args.json:
        print(json.dumps(_as_data(past, found), indent=1))
    else:
        out = console()
        for line in comparison.lines(past, found, everything=args.all):
            out.print(line)
    return int(args.exit_code and any(change.direction == "worse" for change in found))


def _read(paths: list[Path]) -> Past:
    if len(paths) > 2:
        raise BadInput(f"{len(paths)} runs are given", hint="Give two (OLD NEW), one, or none.")
    *earlier, run = map(folder.read, paths)
    if earlier:
        return Past(run, earlier)
    reports = paths[0] if paths[0].is_dir() else paths[0].parent
    return history.recall(run, reports, lambda notice: print(f"note: {notice}", file=sys.stderr), whole_previous=True)


def _as_data(past: Past, found: list[changes.Change]) -> dict[str, object]:
    return {
        "schema": 1,
        "site": past.run.site,
        "run": past.run.run,
        "verdict": past.run.verdict,
        "previous": past.previous and {"run": past.previous.run, "verdict": past.previous.verdict},
        "comparable": past.comparable,
        "changes": [{**asdict(change), "direction": change.direction} for change in found],
        "checks_last_proven": {check: past.check_proven.get(check) for check in past.every_check()},
        "nodes_last_proven": {"/".join(key): past.node_proven.get(key) for key in past.every_node()},
    }
