"""`metrics.prom`, for node_exporter's textfile collector or a Pushgateway."""

from collections import Counter
from collections.abc import Iterable
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from seatrial.records import NodeStanding, Outcome, Verdict
from seatrial.reports import fleet
from seatrial.reports.past import Past

_HELP = {
    "verdict": "1 for the verdict of the last run.",
    "run_timestamp_seconds": "When the last run started.",
    "run_duration_seconds": "How long the last run took.",
    "checks_selected": "Checks that the last run selected.",
    "checks_available": "Checks that the suite has.",
    "left_behind": "Clean-ups that failed in the last run.",
    "system_info": "The version of a system, and whether it is real.",
    "checks": "Checks by system and outcome.",
    "check_outcome": "1 for the outcome of a check in the last run.",
    "check_duration_seconds": "How long a check took.",
    "check_last_proven_timestamp_seconds": "The start of the last run in which a check passed.",
    "nodes": "Nodes by system and standing.",
    "node_cause": "For a node that did not pass: 1 if it holds back the verdict, and 0 if it does not.",
    "node_standing": "1 for the standing of a node in the last run.",
    "node_last_proven_timestamp_seconds": "The start of the last run in which a node passed.",
    "measurement": "A number that a check measured, in its unit.",
    "measurement_floor": "The least that a measurement may be.",
    "sample": "A number that a check measured on a node, a card or a pair of nodes, in its unit.",
    "calls": "API requests and scheduler commands of the last run.",
    "retries": "Calls that had to be made again in the last run.",
}


class _Gauges(Collector):
    def __init__(self, site: str) -> None:
        self._site = site
        self._samples: dict[str, dict[tuple[tuple[str, str], ...], float]] = {name: {} for name in _HELP}

    def set(self, gauge: str, value: float, **labels: str) -> None:
        """The same labels again replace the value: a collector refuses a whole file for one duplicate."""
        self._samples[gauge][("site", self._site), *labels.items()] = value

    def collect(self) -> Iterable[Metric]:
        for name, samples in self._samples.items():
            family = GaugeMetricFamily(f"seatrial_{name}", _HELP[name])
            for labels, value in samples.items():
                family.add_sample(family.name, dict(labels), value)
            if samples:
                yield family


def render(past: Past) -> bytes:
    gauges = _Gauges(past.run.site)
    _run(gauges, past)
    _checks(gauges, past)
    _nodes(gauges, past)
    return generate_latest(gauges)


def _nodes(gauges: _Gauges, past: Past) -> None:
    counts = Counter((node.system, node.standing) for node in past.records)
    for system in dict.fromkeys(node.system for node in past.records):
        for standing in get_args(NodeStanding):
            gauges.set("nodes", counts[system, standing], system=system, standing=standing)
    for node in past.records:
        gauges.set("node_standing", 1, system=node.system, node=node.name, standing=node.standing)
        if node.cause:
            holds_back = fleet.holds_back(past.run, node)
            gauges.set("node_cause", holds_back, system=node.system, node=node.name, cause=node.cause)
    for (system, name), at in past.node_proven.items():
        gauges.set("node_last_proven_timestamp_seconds", at, system=system, node=name)


def _run(gauges: _Gauges, past: Past) -> None:
    run = past.run
    for verdict in get_args(Verdict):
        gauges.set("verdict", run.verdict == verdict, verdict=verdict)
    gauges.set("run_timestamp_seconds", run.start)
    gauges.set("run_duration_seconds", run.seconds)
    gauges.set("checks_selected", run.selection.selected)
    gauges.set("checks_available", run.selection.of)
    gauges.set("left_behind", len(run.left_behind))
    for system, info in run.systems.items():
        marks = {"stand_in": str(info.stand_in).lower(), "simulated_gpus": str(info.simulated_gpus).lower()}
        gauges.set("system_info", 1, system=system, version=info.version, **marks)
    for system, count in run.calls.items():
        gauges.set("calls", count, system=system)


def _checks(gauges: _Gauges, past: Past) -> None:
    checks = past.run.checks
    counts = Counter((check.system, check.outcome) for check in checks)
    for system in dict.fromkeys(check.system for check in checks):
        gauges.set("retries", sum(len(check.retries) for check in checks if check.system == system), system=system)
        for outcome in get_args(Outcome):
            gauges.set("checks", counts[system, outcome], system=system, outcome=outcome)
    for check in checks:
        gauges.set("check_outcome", 1, system=check.system, check=check.id, outcome=check.outcome)
        gauges.set("check_duration_seconds", check.seconds, check=check.id)
        for measurement in check.measurements:
            labels = {"check": check.id, "name": measurement.name, "unit": measurement.unit}
            gauges.set("measurement", measurement.value, **labels)
            if measurement.floor is not None:
                gauges.set("measurement_floor", measurement.floor, **labels)
        for sample in check.samples:
            subject = {"node": sample.node, "gpu": sample.gpu, "peer": sample.peer}
            gauges.set("sample", sample.value, check=check.id, name=sample.name, unit=sample.unit, **subject)
    for name, at in past.check_proven.items():
        gauges.set("check_last_proven_timestamp_seconds", at, check=name)
