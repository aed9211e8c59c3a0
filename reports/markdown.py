"""`summary.md`, for a CI job's page."""

import re
from collections.abc import Iterator

from seatrial.records import RunRecord
from seatrial.reports import changes, node_wording, wording
from seatrial.reports.past import Past
from seatrial.text import duration, plural, printable

_MOST = 30  # of each list; GitHub drops a summary of more than 1 MiB
_SIGNS = {"accepted": "✅", "rejected": "❌", "inconclusive": "⚠️"}


def render(past: Past) -> str:
    run = past.run
    blocks = [
        f"## {_SIGNS[run.verdict]} {_text(run.site)}: {_text(wording.result(run))}",
        _text(f"{wording.explanation(run)} {wording.when(run.start)}, {duration(run.seconds)}, run {run.run}."),
        f"> {_text(warning)}" if (warning := wording.not_real(run)) else "",
        "\n".join(_systems(run)),
        _section("Left behind", [_text(problem) for problem in run.left_behind]),
        _section("Nodes that did not pass", list(_nodes(past))),
        _section("Findings", list(_findings(run))),
        _section("Not tested", [_text(line) for line in wording.not_tested(run)]),
        _since(past),
        _section("Caveats and notices", [_text(remark) for remark in wording.remarks(run)]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _systems(run: RunRecord) -> Iterator[str]:
    if run.checks:
        yield "| System | Version | Checks |\n|---|---|---|"
    for name in dict.fromkeys(check.system for check in run.checks):
        about = wording.about(run.systems[name]) if name in run.systems else ""
        counts = wording.counts([check for check in run.checks if check.system == name])
        yield f"| {_text(wording.system_title(name))} | {_text(about)} | {counts} |"


def _nodes(past: Past) -> Iterator[str]:
    for group in node_wording.groups(past.run, past.records):
        heading = f"**{group.first.standing.capitalize()}:** {_text(wording.node_heading(group))}"
        yield "  \n  ".join([heading, *map(_text, filter(None, [*group.reasons(), group.first.excuse]))])


def _findings(run: RunRecord) -> Iterator[str]:
    for first, *others in wording.causes(run):
        more = f" and {plural(len(others), 'other check')}" if others else ""
        lines = [f"**{first.outcome.capitalize()}: {_text(wording.full_title(first))}**{more}", _text(first.reason)]
        lines += [_text(first.waiver), first.hint and f"Try: {_text(first.hint)}"]
        yield "  \n  ".join(filter(None, [*lines, first.rerun and f"Rerun: {_code(first.rerun)}"]))


def _since(past: Past) -> str:
    if not past.previous:
        return ""
    found = changes.find(past)
    items = [f"**{c.kind.capitalize()}:** {_text(c.subject)}: {_text(c.detail)}" for c in found]
    heading = f"Since {wording.when(past.previous.start)} ({past.previous.verdict})"
    return _section(heading, [*filter(None, [changes.remark(past, found)]), *items])


def _section(heading: str, items: list[str]) -> str:
    more = [f"and {len(items) - _MOST:,} more, in report.html"] * (len(items) > _MOST)
    return "\n".join([f"### {heading}\n", *(f"- {item}" for item in items[:_MOST] + more)]) if items else ""


def _text(text: str) -> str:
    """One line in which nothing is markup, but for what stands in backticks."""
    parts = re.split(r"`([^`|]+)`", " ".join(printable(text, 1000).split()))
    return "".join(_code(part) if index % 2 else _escape(part) for index, part in enumerate(parts))


def _escape(text: str) -> str:
    text = re.sub(r"[\\`*_\[\]|~#$]|^[-+]", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _code(text: str) -> str:
    text = " ".join(printable(text).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
