"""The fault matrix: every fault in turn, and whether the suite catches it, names it and blames no other system."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from seatrial.errors import BadInput, Trouble
from seatrial.lab import proving, visiting
from seatrial.lab.faults import Fault, all_faults
from seatrial.lab.part import part_class
from seatrial.systems import TITLES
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


def prove_all(parts: Collection[str], pattern: str, markdown: Path | None, console: Console) -> int:
    """Print a line for each fault. Returns 0 if all were caught and named, and no other system was blamed."""
    faults = [(p, f) for p, f in all_faults().values() if (not parts or p in parts) and pattern in f.name]
    if not faults:
        raise BadInput("no fault matches", hint="`seatrial lab faults` lists them.")
    rows = []
    with visiting.visit((), console, lambda _: None) as profile:
        visiting.mend()
        for part, fault in faults:
            rows.append(row := _prove(part, fault, [system for system in TITLES if system in profile]))
            words = ("caught" if row.caught else "MISSED", "named" if row.named else "UNNAMED")
            console.print(f"{fault.name:36} {words[0]:7}{words[1]:8}{row.seconds:5.1f}s  {listing(row.by, 3)}")
            if not row.good:
                console.print(row.account, style="red")
    good = sum(row.good for row in rows)
    console.print(f"{good} of {len(rows)} faults were caught and named, with no other system blamed.")
    if markdown:
        markdown.write_text(_table(rows), encoding="utf-8")
    return 0 if good == len(rows) else 1


def _prove(part: str, fault: Fault, systems: list[str]) -> Row:
    bystanders = [s for s in systems if s not in proving.systems_of(fault) and not _depends(s, part)]
    try:
        proof = proving.prove(fault.name, [f"{system}/test_preflight.py" for system in bystanders])
    except Trouble as trouble:
        return Row(fault, False, False, [], [], 0, trouble.reason)
    strays = [check.id for check in proof.failed if check.system in bystanders]
    by = [check.id for check in proof.failed]
    return Row(fault, proof.caught, proof.named, by, strays, proof.seconds, proof.account())


def _depends(system: str, part: str) -> bool:
    return system == part or any(_depends(needed, part) for needed in part_class(system).needs)


def _table(rows: list[Row]) -> str:
    lines = ["| Fault | What is wrong | Caught by | Cause named | Seconds |", "|---|---|---|---|--:|"]
    for row in rows:
        by = "<br>".join(f"`{check}`" for check in row.by) if row.caught else "**missed**"
        named = "yes" if row.named else "**no**"
        lines.append(f"| `{row.fault.name}` | {row.fault.summary} | {by} | {named} | {row.seconds:.0f} |")
    return "\n".join(lines) + "\n"
