"""Proves that checks can fail: put a fault in, run the suite as a user would, judge the verdict, mend."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from seatrial import verdict
from seatrial.errors import Failed
from seatrial.lab import visiting
from seatrial.lab.faults import Fault, find_fault
from seatrial.records import CheckRecord, RunRecord

RUN_LIMIT = 900.0


@dataclass(frozen=True)
class Proof:
    """What one fault did to a run."""

    fault: Fault
    run: RunRecord
    seconds: float

    @property
    def failed(self) -> list[CheckRecord]:
        return [check for check in self.run.checks if check.outcome == "failed"]

    @property
    def caught(self) -> bool:
        return self.run.verdict == "rejected" and {check.id for check in self.failed} >= set(self.fault.turns_red)

    @property
    def named(self) -> bool:
        expected = [check for check in self.failed if check.id in self.fault.turns_red]
        return bool(expected) and all(re.search(self.fault.says, check.reason) for check in expected)

    def account(self) -> str:
        """How each expected or failed check ended."""
        checks = [c for c in self.run.checks if c.id in self.fault.turns_red or c.outcome == "failed"]
        return "\n".join(f"{check.outcome} {check.id}: {check.reason}" for check in checks)


def systems_of(fault: Fault) -> set[str]:
    """The systems whose checks the fault turns red."""
    return {check.partition("/")[0] for check in fault.turns_red}


def prove(name: str, arguments: Sequence[str] = ()) -> Proof:
    """Run the checks that the fault should turn red, and any that `arguments` add. The lab must be up."""
    part, fault = find_fault(name)
    try:
        visiting.put_in(name)
        began = time.monotonic()
        run = run_suite([*(f"--set={setting}" for setting in fault.settings), *fault.turns_red, *arguments])
        return Proof(fault, run, time.monotonic() - began)
    finally:
        visiting.mend([part])


def run_suite(arguments: Sequence[str], site: str = "lab") -> RunRecord:
    """`seatrial run` in a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "seatrial", "run", "--site", site, "--report-dir", folder, *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=RUN_LIMIT, check=False)
        if not Path(folder, verdict.FILE_NAME).exists():
            raise Failed(f"the run wrote no verdict:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return verdict.load(Path(folder))
