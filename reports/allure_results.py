"""`allure-results/`, made from the run's record: Allure's own listener calls an interrupted test passed."""

import hashlib
import json
import re
from collections import defaultdict
from importlib import resources
from pathlib import Path
from typing import Any
from uuid import uuid4

from allure_commons import model2 as model
from allure_commons.logger import AllureFileLogger

from seatrial.records import CheckRecord, RunRecord, Step
from seatrial.reports import wording
from seatrial.reports.past import Past

STATUSES = {
    "passed": "passed",
    "failed": "failed",
    "blocked": "broken",
    "waived": "skipped",
    "not_applicable": "skipped",
}
_SEVERITIES = {"preflight": "blocker", "smoke": "critical", "slow": "minor"}
_MOST_RUNS = 19  # Allure's trends have room for 20


def write(past: Past, folder: Path) -> None:
    run = past.run
    logger = AllureFileLogger(folder, clean=True)
    for check in wording.entries(run):
        logger.report_result(_result(run, check, logger))
    properties = [f"{_property(name)}={_property(value)}\n" for name, value in wording.environment(run).items()]
    executor = {"name": "seatrial", "buildName": _build_name(run), "buildOrder": len(past.earlier) + 1}
    categories = resources.files(__package__).joinpath("allure_categories.json").read_bytes()
    logger.report_attached_data("".join(properties), "environment.properties")
    logger.report_attached_data(categories, "categories.json")
    logger.report_attached_data(json.dumps(executor), "executor.json")
    if past.earlier:
        history = AllureFileLogger(folder / "history")
        for name, content in _history(past).items():
            history.report_attached_data(json.dumps(content), name)


def _history(past: Past) -> dict[str, object]:
    """The earlier runs as Allure keeps them, newest first. So no run is missed, and none is counted twice."""
    items: dict[str, list[dict[str, object]]] = defaultdict(list)
    statuses, durations = [], []
    for number, old in reversed(list(enumerate(past.digests, 1))[-_MOST_RUNS:]):
        run, entries = old.run, old.entries
        for check in entries:
            start, duration = _milliseconds(run.start), _milliseconds(check.seconds)
            item = {"uid": run.run, "status": STATUSES[check.outcome], "statusDetails": wording.message(check)}
            time = {"start": start, "stop": start + duration, "duration": duration}
            items[_history_id(run, check)].append({**item, "time": time})
        build = {"buildOrder": number, "reportName": _build_name(run)}
        statuses.append({**build, "data": _statistic([STATUSES[check.outcome] for check in entries])})
        durations.append({**build, "data": {"duration": _milliseconds(run.seconds)}})
    checks = {
        identity: {"statistic": _statistic([item["status"] for item in own]), "items": own}
        for identity, own in items.items()
    }
    return {"history.json": checks, "history-trend.json": statuses, "duration-trend.json": durations}


def _statistic(statuses: list[object]) -> dict[str, int]:
    return {status: statuses.count(status) for status in (*STATUSES.values(), "unknown")} | {"total": len(statuses)}


def _build_name(run: RunRecord) -> str:
    return f"run {run.run}"


def _case_id(run: RunRecord, check: CheckRecord) -> str:
    return _md5(f"{run.site}\n{check.id}")


def _history_id(run: RunRecord, check: CheckRecord) -> str:
    """Allure 3 ignores the id that it is given and makes this one, from the case's id and its parameters."""
    return f"{_md5(_case_id(run, check))}.{_md5('')}"


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def _result(run: RunRecord, check: CheckRecord, logger: Any) -> Any:
    start = check.start or run.start
    result = model.TestResult(
        uuid=str(uuid4()),
        historyId=_history_id(run, check),
        testCaseId=_case_id(run, check),
        fullName=check.id,
        name=wording.title(check.id),
        description=_description(run, check),
        status=STATUSES[check.outcome],
        stage="finished",
        start=_milliseconds(start),
        stop=_milliseconds(start + check.seconds),
        labels=[model.Label(name, value) for name, value in _labels(run, check)],
        steps=[_step(step, check) for step in check.steps],
    )
    if check.outcome != "passed":
        result.statusDetails = model.StatusDetails(
            known=check.outcome == "waived", message=wording.message(check), trace=wording.advice(check)
        )
    for name, text in _evidence(check):
        source = model.ATTACHMENT_PATTERN.format(prefix=uuid4(), ext="txt")
        logger.report_attached_data(text, source)
        result.attachments.append(model.Attachment(name, source, "text/plain"))
    return result


def _labels(run: RunRecord, check: CheckRecord) -> list[tuple[str, str]]:
    info = run.systems.get(check.system)
    system = wording.system_title(check.system) + (" (stand-in)" if info and info.stand_in else "")
    topic = wording.title(Path(check.id.partition("::")[0]).stem)
    markers = ["preflight"] if check.id == wording.RUN_ENTRY else check.markers
    severity = next((severity for marker, severity in _SEVERITIES.items() if marker in markers), "normal")
    tags = [*check.markers, *(["simulated GPUs"] if info and info.simulated_gpus else [])]
    return [
        *{"parentSuite": system, "suite": topic, "epic": system, "feature": topic, "severity": severity}.items(),
        *{"framework": "pytest", "language": "python", "host": run.site, "thread": check.system}.items(),
        *(("tag", tag) for tag in tags),
    ]


def _description(run: RunRecord, check: CheckRecord) -> str:
    paragraphs = [check.proves, *(f"Caveat: {caveat}" for caveat in check.caveats)]
    # Allure reads a description as Markdown, and lets HTML through.
    return "\n\n".join(re.sub(r"[&<>\[\]\\*_]", lambda m: f"&#{ord(m[0])};", p.replace("`", "")) for p in paragraphs)


def _step(step: Step, check: CheckRecord) -> Any:
    return model.TestStepResult(
        name=step.title,
        status="passed" if step.ok else "failed" if check.outcome == "failed" else "broken",
        stage="finished",
        parameters=[model.Parameter("seen", step.detail)] if step.detail else [],
        start=_milliseconds(step.start),
        stop=_milliseconds(max(step.start, step.stop)),
    )


def _evidence(check: CheckRecord) -> list[tuple[str, str]]:
    nodes = []
    for node in check.nodes:
        nodes.append(f"{node.standing:9}{node.name}  {node.detail}".rstrip())
        nodes += [f"  {gpu.standing:9}{gpu.id}  {gpu.model}  {gpu.detail}".rstrip() for gpu in node.gpus]
    lists = {
        "measurements": [wording.reading(measurement) for measurement in check.measurements],
        "timeline": [f"{m.at - check.start:8.2f}s  {m.lane}: {m.state}" for m in check.timeline],
        "nodes": nodes,
        "retries": check.retries,
    }
    attached = [(attachment.name, attachment.text) for attachment in check.attachments]
    return attached + [(name, "\n".join(lines)) for name, lines in lists.items() if lines]


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def _property(text: str) -> str:
    """Escaped as a Java properties file needs, in ASCII."""
    return json.dumps(text)[1:-1].replace('\\"', '"')
