"""The fault matrix: every fault in turn, and whether the suite catches it, names it and blames no other system."""

import json
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console

from seatrial.errors import BadInput, Trouble
from seatrial.lab import lanes, proving, visiting
from seatrial.lab.faults import Fault, all_faults, find_fault
from seatrial.lab.part import part_class
from seatrial.registry import TITLES
from seatrial.text import listing


@dataclass(frozen=True)
class Row:
    fault: Fault
    caught: bool
    named: bool
    by: list[str]
    strays: list[str]
    seconds: float
    account: str

    @property
    def good(self) -> bool:
        return self.caught and self.named and not self.strays


def prove_all(
    parts: Collection[str],
    pattern: str,
    markdown: Path | None,
    console: Console,
    *,
    thorough: bool,
    quick: bool = False,
) -> int:
    """Print a line for each fault. Returns 0 if all were caught and named, and no other system was blamed.

    Beside a fault's own checks run the unaffected systems' checks that create nothing or, if `thorough`, all of theirs.
    If `quick`, none do, and the faults of different systems are in at the same time.
    """
    faults = [
        (p, f)
        for p, f in all_faults().values()
        if (not parts or p in parts) and any(w in f.name for w in pattern.split(","))
    ]
    if not faults:
        raise BadInput("no fault matches", hint="`seatrial lab faults` lists them.")
    others: list[str] = []

    def attempt(name: str) -> Row:
        row = _prove(*find_fault(name), others)
        words = ("caught" if row.caught else "MISSED", "named" if row.named else "UNNAMED")
        line = f"{name:36} {words[0]:7}{words[1]:8}{row.seconds:5.1f}s  {listing(row.by, 3)}"
        console.print(line if row.good else f"{line}\n{row.account}", style=None if row.good else "red")
        return row

    if quick:
        rows = lanes.side_by_side({f.name: (part, *proving.systems_of(f)) for part, f in faults}, attempt, console)
    else:
        with visiting.visit((), console, lambda _: None):
            visiting.mend()
            others += [check["id"] for check in _planned() if thorough or not check["creates"]]
            rows = [attempt(fault.name) for _, fault in faults]
    good, blamed = sum(row.good for row in rows), "" if quick else ", with no other system blamed"
    console.print(f"{good} of {len(rows)} faults were caught and named{blamed}.")
    if markdown:
        markdown.write_text(_page(rows), encoding="utf-8")
    return 0 if good == len(rows) else 1


def _planned() -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "seatrial", "plan", "--site", "lab", "--json"]
    return list(json.loads(subprocess.check_output(command, timeout=proving.RUN_LIMIT))["checks"])


def _prove(part: str, fault: Fault, others: list[str]) -> Row:
    spared = {system for system in set(TITLES) - proving.systems_of(fault) if not _depends(system, part)}
    try:
        proof = proving.prove(fault.name, [check for check in others if check.partition("/")[0] in spared])
    except Trouble as trouble:
        return Row(fault, False, False, [], [], 0, trouble.reason)
    strays = [check.id for check in proof.failed if check.system in spared]
    by = [check.id for check in proof.failed]
    return Row(fault, proof.caught, proof.named, by, strays, proof.seconds, proof.account())


def _depends(system: str, part: str) -> bool:
    return system == part or any(_depends(needed, part) for needed in part_class(system).needs)


def _page(rows: list[Row]) -> str:
    lines = [
        "<!-- Written by `seatrial lab prove --markdown FILE`. -->",
        "# The fault matrix\n",
        "Seconds run from the start of the suite to its verdict. See [the method](evidence.md#no-false-green).\n",
        "| Fault | What is wrong | Caught by | Cause named | Seconds |",
        "|---|---|---|---|--:|",
    ]
    for row in rows:
        by = "<br>".join(f"`{check}`" for check in row.by) if row.caught else "**missed**"
        named = "yes" if row.named else "**no**"
        lines.append(f"| `{row.fault.name}` | {row.fault.summary} | {by} | {named} | {row.seconds:.0f} |")
    return "\n".join(lines) + "\n"
