"""`allure-results/`, made from the run's record: Allure's own listener calls an interrupted test passed."""

import hashlib
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any
from uuid import uuid4

from allure_commons import model2 as model
from allure_commons.logger import AllureFileLogger

from seatrial import verdict
from seatrial.records import CheckRecord, RunRecord, Step
from seatrial.reports import wording

STATUSES = {
    "passed": "passed",
    "failed": "failed",
    "blocked": "broken",
    "waived": "skipped",
    "not_applicable": "skipped",
}
_SEVERITIES = {"preflight": "blocker", "smoke": "critical", "slow": "minor"}


def categories() -> list[dict[str, Any]]:
    """In Allure 2's form. No result matches two of them."""
    return list(json.loads(resources.files(__package__).joinpath("allure_categories.json").read_bytes()))


def report_name(run: RunRecord) -> str:
    return f"{run.site}: {verdict.headline(run)}"


def write(run: RunRecord, folder: Path) -> None:
    logger = AllureFileLogger(folder, clean=True)
    for check in filter(None, [*run.checks, wording.run_entry(run)]):
        logger.report_result(_result(run, check, logger))
    properties = [f"{_property(name)}={_property(value)}\n" for name, value in wording.environment(run).items()]
    executor = {"name": "seatrial", "buildName": f"{wording.when(run.start)}, run {run.run}"}
    logger.report_attached_data("".join(properties), "environment.properties")
    logger.report_attached_data(json.dumps(categories(), indent=1), "categories.json")
    logger.report_attached_data(json.dumps(executor), "executor.json")


def _result(run: RunRecord, check: CheckRecord, logger: Any) -> Any:
    start = check.start or run.start
    identity = hashlib.sha256(f"{run.site}\n{check.id}".encode()).hexdigest()[:32]
    result = model.TestResult(
        uuid=str(uuid4()),
        historyId=identity,
        testCaseId=identity,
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
