"""The lines that `seatrial compare` prints."""

import math
from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from seatrial.records import RunRecord
from seatrial.reports import by_run, changes, wording
from seatrial.reports.past import Past
from seatrial.reports.terminal import STYLES
from seatrial.text import listing, plural, printable

_DIRECTIONS = {"worse": "bold red", "open": "yellow", "better": "green", "other": "cyan"}
_BLOCKS = "▁▂▃▄▅▆▇█"
_MARGIN = 19
_MOST_TRENDS = 8
_MOST_ROWS = 10


def lines(past: Past, found: list[changes.Change], *, everything: bool) -> Iterator[Text]:
    if past.previous:
        yield _run("Before", past.previous)
    yield _run("Now", past.run)
    if past.previous and past.previous.start > past.run.start:
        yield Text("The first run given is the later one.", "yellow")
    yield Text()
    for change in found:
        yield Text.assemble((change.kind.ljust(_MARGIN), _DIRECTIONS[change.direction]), printable(change.subject))
        for text, style in ((change.detail, ""), (change.check, "dim")):
            yield from (Text(" " * _MARGIN + line, style) for line in printable(text).splitlines())
    if not past.previous:
        yield Text("There is no earlier run on this site to compare with.")
    elif remark := changes.remark(past, found):
        yield Text(remark)
    for picture in by_run.pictures(past):
        yield from _section(f"{picture.title} by run, oldest first", _picture(picture, everything))
    yield from _section("Trends, oldest first", _trends(past, everything))
    yield from _section(
        "Last proven" if everything else "Not proven by this run; last proven", _proofs(past, everything)
    )


def _run(label: str, run: RunRecord) -> Text:
    about = printable(f"{label:8}{run.site}, {wording.when(run.start)}, run {run.run}: ")
    return Text.assemble(about, (printable(wording.result(run)), STYLES[run.verdict]))


def _section(heading: str, rows: list[str]) -> list[Text]:
    return [Text(), Text(heading, "bold"), *(Text("  " + printable(row)) for row in rows)] if rows else []


def _picture(picture: by_run.Picture, everything: bool) -> list[str]:
    if not (everything or any(picture.troubled)):
        return []
    most = None if everything else _MOST_ROWS
    shown, hidden = picture.shown(most), picture.hidden(most)
    rows = [f"{row.signs}  {picture.label(row, everything)}" for row in shown]
    rows += [f"and {plural(hidden, f'more {picture.noun}')} with trouble; --all lists them"] * bool(hidden)
    signs = by_run.legend(shown).items()
    return [*rows, "(" + "; ".join(f"{sign.strip() or 'blank:'} {meaning}" for sign, meaning in signs) + ")"]


def _trends(past: Past, everything: bool) -> list[str]:
    rows = []
    for check in past.run.checks:
        for measurement in {(each.name, each.unit): each for each in check.measurements}.values():
            earlier = past.values.get((check.id, measurement.name, measurement.unit), [])
            if (usual := changes.usual(earlier)) is not None and math.isfinite(measurement.value):
                spark = _spark([*earlier, measurement.value][-12:])
                row = f"{spark:12}  {wording.reading(measurement)}, usually {wording.amount(usual, measurement.unit)}"
                rank = not changes.drift(measurement, earlier), -abs(measurement.value - usual) / (abs(usual) + 1)
                rows.append((rank, f"{row}  ({wording.full_title(check)})"))
    shown = [row for _, row in sorted(rows)][: None if everything else _MOST_TRENDS]
    return shown + [f"and {len(rows) - len(shown)} that moved less; --all lists them"] * (len(rows) > len(shown))


def _spark(values: list[float]) -> str:
    finite = [max(value, 0) for value in values if math.isfinite(value)]
    return "".join(_BLOCKS[round(value / (max(finite) or 1) * 7)] for value in finite)


def _proofs(past: Past, everything: bool) -> list[str]:
    groups: dict[tuple[float | None, str], list[str]] = defaultdict(list)
    for check in past.every_check():
        groups[past.check_proven.get(check), "check"].append(check)
    for key in past.every_node():
        groups[past.node_proven.get(key), "node"].append("/".join(key))
    rows = []
    for (at, noun), names in sorted(groups.items(), key=lambda group: group[0][0] or 0):
        date = "never" if at is None else wording.when(at)
        if everything:
            rows += [f"{date:22}{noun} {name}" for name in names]
        elif at != past.run.start:
            rows.append(f"{date:22}{plural(len(names), noun)}: {listing(names, 2 if noun == 'check' else 8)}")
    return rows
