"""From outcomes to a verdict, and `verdict.json` on disk."""

import json
import math
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, SchemaValidator

from seatrial import reading
from seatrial.errors import BadInput
from seatrial.files import write_atomically
from seatrial.records import SCHEMA, UNREACHED, CheckRecord, NodeRecord, Outcome, RunRecord, Verdict
from seatrial.text import printable

EXIT_CODES: dict[Verdict, int] = {"accepted": 0, "rejected": 1, "inconclusive": 2}
FILE_NAME = "verdict.json"
LARGEST_FILE = 512 * 2**20

_TIGHTER = {"float": {"allow_inf_nan": False}, "list": {"fail_fast": True}, "dict": {"fail_fast": True}}


class Newer(BadInput):
    """The file is from a later release, in a format that this one does not read."""


@dataclass
class NodeGroup:
    """How the history stores nodes: those that are `like` one another once, with their names and `card_marks`."""

    like: NodeRecord
    cards: dict[str, str] = field(default_factory=dict)


@dataclass
class _StoredNode(NodeRecord):
    cards: str = ""


def decide(
    checks: Sequence[CheckRecord], *, whole: bool = True, nodes: Sequence[NodeRecord] = (), named: bool = False
) -> Verdict:
    """The verdict on `checks` and `nodes`. A run that is not `whole` (stopped, or with objects left) is never accepted.

    Where the nodes were `named` with `--nodes`, each of them must have passed.
    """
    outcomes = {check.outcome for check in checks}
    if "failed" in outcomes or any(node.rejects for node in nodes):
        return "rejected"
    proven = any(check.outcome == "passed" and not check.is_preflight for check in checks)
    proven |= any(node.standing == "passed" for node in nodes)  # a check that is waived for one node proves the others
    doubt = "blocked" in outcomes or any(node.leaves_doubt for node in nodes)
    if named:
        doubt |= {node.standing for node in nodes} != {"passed"}
    return "accepted" if whole and proven and not doubt else "inconclusive"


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
    checks = [replace(c, measurements=[m for m in c.measurements if math.isfinite(m.value)]) for c in run.checks]
    write_atomically(folder / FILE_NAME, chain(_lines(replace(run, checks=checks), b"\n"), [b"\n"]))


def _lines(record: RunRecord | CheckRecord, newline: bytes) -> Iterator[bytes]:
    """A line for each field of the run and of its checks, and one for each item of their lists, such as a node."""
    for at, name in enumerate(each.name for each in fields(record)):
        yield b'%s%s "%s": ' % (b"," if at else b"{", newline, name.encode())
        value = getattr(record, name)
        if not (isinstance(value, list) and value):
            yield _one_line(value)
            continue
        for number, item in enumerate(value):
            yield (b"," if number else b"[") + newline + b"  "
            yield from _lines(item, newline + b"  ") if isinstance(item, CheckRecord) else [_one_line(item)]
        yield newline + b" ]"
    yield newline + b"}"


def _one_line(value: Any) -> bytes:
    kind: Any = type(value) if is_dataclass(value) else Any
    try:
        return _adapter(kind).dump_json(value, warnings=False)
    except PydanticSerializationError:  # a lone surrogate, which only the slow way can spell
        return as_json(json.loads(json.dumps(value, default=asdict)), ensure_ascii=False).encode(
            errors="backslashreplace"
        )


def card_mark(uuid: str) -> str:
    """Enough of a card's identity to tell it from the others that have been in its node."""
    return f"{zlib.crc32(uuid.encode(errors='replace')) & 0xFFFFF:x}"


def card_marks(node: NodeRecord) -> str:
    """The marks of all its cards, or nothing if the run did not learn every UUID."""
    if isinstance(node, _StoredNode):
        return node.cards
    if any(gpu.id == UNREACHED or gpu.id.startswith("device ") for gpu in node.gpus):
        return ""
    return " ".join(sorted(card_mark(gpu.id) for gpu in node.gpus))


def as_json(run: dict[str, Any], **layout: Any) -> str:
    """A run as strict JSON. A measurement that is NaN or infinite is left out, and any other such number is null."""
    try:
        return json.dumps(run, allow_nan=False, **layout)
    except ValueError:
        return json.dumps(_measured(json.loads(json.dumps(run), parse_constant=lambda _: None)), **layout)


def load(path: Path) -> RunRecord:
    """Read a `verdict.json`, the one in a report folder, or a file of the history.

    Raises:
        BadInput: it cannot be read, is beyond the limits, is not a verdict, or is from a newer seatrial.
    """
    file = path / FILE_NAME if path.is_dir() else path
    data = reading.read_json(file, limit=LARGEST_FILE, what="seatrial verdict", keys=("schema", "checks"))
    return of_data(data, str(file))


def of_data(data: Any, file: str) -> RunRecord:
    """As `load`, for JSON that has been read from `file` already."""
    if isinstance(data, dict) and isinstance(data.get("schema"), int) and data["schema"] > SCHEMA:
        raise Newer(f"{file} has schema {data['schema']}; this seatrial reads {SCHEMA}", hint="Upgrade seatrial.")
    try:
        run: RunRecord = _validator(RunRecord).validate_python(_measured(data))
        groups: list[NodeGroup] = _validator(list[NodeGroup]).validate_python(data.get("node_groups", []))
    except ValidationError as error:
        first = error.errors()[0]
        where = printable(".".join(map(str, first["loc"])), 200) or "top level"
        raise reading.Malformed(f"{file} is not a seatrial verdict: {where}: {first['msg']}") from None
    for group in groups:
        shared = {name: value for name, value in vars(group.like).items() if name != "name"}
        run.nodes += [_StoredNode(name=name, cards=cards, **shared) for name, cards in group.cards.items()]
    return run


def _measured(run: Any) -> Any:
    """`run` without the measurements that have no value. The first release wrote NaN and Infinity there."""
    checks = run.get("checks") if isinstance(run, dict) else None
    for check in checks if isinstance(checks, list) else []:
        match check:
            case {"measurements": list(every)}:
                check["measurements"] = [m for m in every if not (isinstance(m, dict) and m.get("value", 0) is None)]
    return run


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _validator(kind: Any) -> SchemaValidator:
    """It takes no "NaN" for a number, and stops at a list's first mistake: millions of them would fill the memory."""

    def tightened(schema: Any) -> Any:
        if isinstance(schema, list):
            return [tightened(part) for part in schema]
        if not isinstance(schema, dict):
            return schema
        return {key: tightened(part) for key, part in schema.items()} | _TIGHTER.get(str(schema.get("type")), {})

    return SchemaValidator(tightened(TypeAdapter(kind).core_schema))
