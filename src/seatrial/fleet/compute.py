"""Reads what the CUDA probe printed."""

import json
import sys
from dataclasses import dataclass, field
from typing import Any

from seatrial.records import GpuResult
from seatrial.scripts import Part
from seatrial.text import plural


@dataclass
class Computation:
    """The probe on one node. `fault` concerns no one card. `obstacle` is why it could not be tried.

    It has not `started` if Python `is_absent`, is broken or hangs.
    """

    cards: list[GpuResult] = field(default_factory=list)
    fault: str = ""
    obstacle: str = ""
    has_python: bool = True
    started: bool = True
    is_absent: bool = False


def read_probe(output: Part, *, given: int, expected: int, limit: float) -> Computation:
    """The work was `given` so many GPUs, and CUDA should see `expected`."""
    events = [event for line in output.text.splitlines() if (event := _event(line))]
    last = {event["event"]: event for event in events}
    if "started" not in last:
        absent = output.status == 127 and output.text.startswith("there is no")
        obstacle = output.text.strip() if absent else f"Python {output.ending(limit)}"
        has_python = output.status is None or output.timed_out
        return Computation(obstacle=obstacle, has_python=has_python, started=False, is_absent=absent)

    tried = [event for event in events if event["event"] == "tried"]
    outcome = Computation([_card(event, event["problem"]) for event in tried])
    seen = last.get("counted", {}).get("count", 0)
    if "failed" in last:
        outcome.fault = last["failed"]["problem"]
    elif "ended" not in last:
        other_lines = "\n".join(line for line in output.text.splitlines() if not _event(line))
        ending = f"the CUDA probe {Part(other_lines, output.status).ending(limit)}"
        if events[-1]["event"] == "trying":
            outcome.cards.append(_card(events[-1], ending))
        else:
            outcome.fault = ending
    elif seen > given:
        outcome.obstacle = (
            f"CUDA shows {plural(seen, 'GPU')} to work that was given {given}, so some belong to other jobs"
        )
    elif seen < expected:
        outcome.fault = f"CUDA sees {seen} of {plural(expected, 'GPU')}"
    return outcome


def _card(event: dict[str, Any], problem: str) -> GpuResult:
    name = sys.intern(str(event["uuid"] or f"device {event['device']}"))  # a visit holds each UUID three times
    return GpuResult(name, "failed" if problem else "passed", detail=problem)


def _event(line: str) -> dict[str, Any] | None:
    try:
        event = json.loads(line)
    except ValueError:
        return None
    return event if isinstance(event, dict) and "event" in event else None
