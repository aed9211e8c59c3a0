"""From outcomes to a verdict, and `verdict.json` on disk."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from pydantic import TypeAdapter, ValidationError

from seatrial.errors import BadInput
from seatrial.files import write_atomically
from seatrial.records import SCHEMA, CheckRecord, Outcome, RunRecord, Verdict

EXIT_CODES: dict[Verdict, int] = {"accepted": 0, "rejected": 1, "inconclusive": 2}
FILE_NAME = "verdict.json"


def decide(checks: Sequence[CheckRecord], *, whole: bool = True) -> Verdict:
    """The verdict on `checks`. A run that is not `whole` (stopped, or with objects left) is never accepted."""
    outcomes = {check.outcome for check in checks}
    if "failed" in outcomes:
        return "rejected"
    proven = any(check.outcome == "passed" and not check.is_preflight for check in checks)
    return "accepted" if whole and proven and "blocked" not in outcomes else "inconclusive"


def headline(run: RunRecord) -> str:
    """The verdict with its selection: "accepted, 18 of 90 checks (-m gpu)"."""
    selection = run.selection
    expression = f" ({selection.expression})" if selection.expression else ""
    return f"{run.verdict}, {selection.selected} of {selection.of} checks{expression}"


def tally(checks: Sequence[CheckRecord]) -> dict[Outcome, int]:
    """How many checks ended each way, leaving out the ways that none did."""
    counts = Counter(check.outcome for check in checks)
    return {outcome: counts[outcome] for outcome in get_args(Outcome) if counts[outcome]}


def save(run: RunRecord, folder: Path) -> None:
    write_atomically(folder / FILE_NAME, json.dumps(asdict(run), indent=1, ensure_ascii=False) + "\n")


def load(path: Path) -> RunRecord:
    """Read a `verdict.json`, or the one in a report folder."""
    file = path / FILE_NAME if path.is_dir() else path
    try:
        data = json.loads(file.read_bytes())
        if isinstance(data, dict) and isinstance(data.get("schema"), int) and data["schema"] > SCHEMA:
            raise BadInput(
                f"{file} has schema {data['schema']}; this seatrial reads {SCHEMA}", hint="Upgrade seatrial."
            )
        return TypeAdapter(RunRecord).validate_python(data)
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "top level"
        raise BadInput(f"{file} is not a seatrial verdict: {where}: {first['msg']}") from None
    except ValueError as error:
        raise BadInput(f"{file} is not JSON: {error}") from None
