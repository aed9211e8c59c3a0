"""`seatrial nodes`: the nodes of a run, for people, spreadsheets, scripts and pipes."""

import argparse
import csv
import json
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from seatrial.errors import BadInput
from seatrial.nodenames import natural
from seatrial.records import UNREACHED, NodeRecord, NodeStanding, RunRecord
from seatrial.reports import fleet, folder, node_wording, wording
from seatrial.text import listing, printable

_PLAIN_NAME = re.compile(r"(?!all$)\w[\w.-]*", re.ASCII | re.IGNORECASE)  # to scontrol, ALL is every node
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_COLUMNS = "system name standing cause reason excuse last_proven gpus gpus_passed models serials uuids"


def configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "folder", nargs="?", type=Path, metavar="DIR", help="default: seatrial-reports, or reports/out in a checkout"
    )
    where.add_argument("--report-dir", type=Path, metavar="DIR", help="the same")
    for standing in get_args(NodeStanding):
        parser.add_argument(
            f"--{standing}", action="append_const", const=standing, dest="standings", help=f"the {standing} nodes"
        )
    parser.add_argument("--format", choices=_FORMATS, default="table", help="names: one a line, for a pipe")
    parser.epilog = "You can combine these options. A node that is in several systems counts with its worst standing."


def main(args: argparse.Namespace) -> int:
    run = folder.read(args.folder or args.report_dir or folder.default())
    nodes = fleet.in_order(fleet.records_of(run))
    for node in nodes:
        if node.standing == "passed":  # the history and release 0.1.0 do not store this
            node.last_proven = run.start
    _FORMATS[args.format](run, _chosen(run, nodes, args.standings) if args.standings else nodes)
    return 0


def _chosen(run: RunRecord, nodes: Sequence[NodeRecord], standings: Collection[str]) -> list[NodeRecord]:
    machines = fleet.machines(run, nodes)
    out = {node.name.lower() for node in nodes if fleet.is_out(node) or fleet.holds_back(run, node)}
    short = {name.partition(".")[0] for name in out}

    def is_out_by_another_name(name: str) -> bool:
        """Schedulers differ in whether they keep the domain."""
        return name in out or name in short or name.partition(".")[0] in out

    return [
        node
        for node in nodes
        if node.standing in standings
        and node.standing == machines[node.name].standing
        and not (node.standing == "passed" and is_out_by_another_name(node.name.lower()))
    ]


def _table(run: RunRecord, nodes: Sequence[NodeRecord]) -> None:
    rows = [["SYSTEM", "NODE", "STANDING", "CAUSE", "GPUS PASSED", "LAST PROVEN", "REASON"]]
    for node in nodes:
        gpus = f"{_passed(node)} of {len(node.gpus)}" if node.gpus else ""
        proven = "never" if node.last_proven is None else wording.when(node.last_proven)
        reason = node_wording.reason(node) + (f" ({node.excuse})" if node.excuse else "")
        cells = node.system, node.name, node.standing, node.cause, gpus, proven, reason * (node.standing != "passed")
        rows.append([_line(cell) or "-" for cell in cells])
    widths = [min(63, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows if nodes else []:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    if not nodes:
        print("No node has that standing." if fleet.records_of(run) else "This run looked at no node.")
    print(_line(f"{run.site}, {wording.when(run.start)}: {wording.result(run)}"))


def _names(_: RunRecord, nodes: Sequence[NodeRecord]) -> None:
    names = sorted({node.name for node in nodes}, key=natural)
    print("".join(f"{name}\n" for name in names if _PLAIN_NAME.fullmatch(name)), end="")
    if odd := [name for name in names if not _PLAIN_NAME.fullmatch(name)]:
        raise BadInput(
            f"left out, as another program could take it for an option or a pattern: {listing(map(repr, odd))}",
            hint="--format json gives every name.",
        )


def _csv(_: RunRecord, nodes: Sequence[NodeRecord]) -> None:
    print(",".join(_COLUMNS.split()))
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for node in nodes:
        cards = [gpu for gpu in node.gpus if gpu.id != UNREACHED]
        proven = "" if node.last_proven is None else wording.when(node.last_proven)
        cells = [node.system, node.name, node.standing, node.cause, node.reason, node.excuse, proven]
        cells += [str(len(node.gpus)), str(_passed(node)), ", ".join(sorted({gpu.model for gpu in node.gpus} - {""}))]
        cells += [", ".join(gpu.serial or "unknown" for gpu in cards), ", ".join(gpu.id for gpu in cards)]
        writer.writerow("'" + cell if cell.startswith(_FORMULA) else cell for cell in map(_line, cells))


def _json(_: RunRecord, nodes: Sequence[NodeRecord]) -> None:
    print(json.dumps([asdict(node) for node in nodes], indent=1))


def _passed(node: NodeRecord) -> int:
    return sum(gpu.standing == "passed" for gpu in node.gpus)


def _line(text: str) -> str:
    return " ".join(printable(text).split())


_FORMATS = {"table": _table, "names": _names, "csv": _csv, "json": _json}
