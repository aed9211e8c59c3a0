"""`junit.xml`: a suite for each system."""

from collections import defaultdict
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from seatrial.records import CheckRecord, RunRecord
from seatrial.reports import wording
from seatrial.text import printable

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}
_OUTPUT_LIMIT = 16_000


def render(run: RunRecord) -> bytes:
    systems: dict[str, list[CheckRecord]] = defaultdict(list)
    for check in wording.entries(run):
        systems[check.system].append(check)
    root = Element("testsuites", name=printable(f"seatrial on {run.site}"), time=f"{run.seconds:.3f}")
    started = datetime.fromtimestamp(run.start, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    environment = wording.environment(run)
    for system, checks in systems.items():
        seconds = sum(check.seconds for check in checks)
        suite = _add(root, "testsuite", name=system, time=f"{seconds:.3f}", timestamp=started)
        properties = _add(suite, "properties")
        for name, value in environment.items():
            _add(properties, "property", name=name, value=value)
        for check in checks:
            _add_case(suite, check)
        _count(suite)
    _count(root)
    indent(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _add_case(suite: Element, check: CheckRecord) -> None:
    file, _, name = check.id.partition("::")
    classname = file.removesuffix(".py").replace("/", ".")
    case = _add(suite, "testcase", classname=classname, name=name or file, time=f"{check.seconds:.3f}")
    if check.outcome != "passed":
        tag = "failure" if check.outcome == "failed" else "error" if check.id == wording.RUN_ENTRY else "skipped"
        message = wording.message(check)
        _add(case, tag, f"{message}\n{wording.advice(check)}".strip(), message=message, type=check.outcome)
    lines = [
        *(f"{'ok ' if step.ok else 'NOT'} {step.title}  {step.detail}".rstrip() for step in check.steps),
        *map(wording.reading, check.measurements),
        *(f"node {node.name} {node.standing}: {node.detail}" for node in check.nodes if node.standing != "passed"),
        *(f"retried: {retry}" for retry in check.retries),
        *(f"caveat: {caveat}" for caveat in check.caveats),
    ]
    if lines:
        _add(case, "system-out", "\n".join(lines))


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    element.text = printable(text, _OUTPUT_LIMIT) or None
    return element


def _count(element: Element) -> None:
    for attribute, tag in {"tests": "testcase", **_COUNTED}.items():
        element.set(attribute, str(sum(1 for _ in element.iter(tag))))
