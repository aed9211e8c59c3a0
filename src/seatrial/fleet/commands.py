"""A site's own command on each node, and a floor for the number that it prints."""

import contextlib
import math
import re
import statistics
from collections.abc import Sequence

from seatrial import evidence, scripts
from seatrial.errors import CannotRun, Failed
from seatrial.fleet.census import GRACE
from seatrial.fleet.findings import NOT_NEEDED, FaultText, Row
from seatrial.fleet.route import Route
from seatrial.launcher import Node
from seatrial.profile.gpus import SiteCommand
from seatrial.run import Run
from seatrial.sweep import Sweep
from seatrial.text import first

_NOT_FOUND = 127
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+(\.\d+)?")


def run_everywhere(run: Run, route: Route, nodes: Sequence[Node], command: SiteCommand) -> list[Row]:
    script = scripts.script("command", limit=command.timeout, command=command.run)

    def work(node: Node, gpus: int) -> tuple[float | None, str]:
        output = scripts.part(route.run(node.name, gpus, script, command.timeout + GRACE), "command")
        number, fault = judge_output(command, output)
        if fault or node is nodes[0]:
            evidence.attach(f"{command.name} on {node.name}", output.text)
        if output.status == _NOT_FOUND:
            raise CannotRun(fault, hint="Correct its `run` in gpus.commands, or install the program on the nodes.")
        return number, fault

    rows, numbers = [], []
    for stop in Sweep(run, route, work, exactly=command.gpus).over(nodes):
        number, fault = stop.result or (None, stop.failure)
        row = Row(stop.node, stop.given, stop.gap, stop.why, hint=stop.trouble.hint if stop.trouble else "")
        if fault:
            row.faults.append(
                FaultText.of(stop.node.name, "work" if isinstance(stop.trouble, Failed) else "command", fault)
            )
        if stop.given and command.gpus:
            row.gap = NOT_NEEDED
        if number is not None:
            numbers.append(number)
            evidence.sample(command.name, number, command.unit, node=stop.node.name)
            row.detail = f"{command.name}: {_amount(number, command)}"
        rows.append(row)
    if numbers:
        evidence.measure(f"{command.name}, median node", statistics.median(numbers), command.unit)
        with contextlib.suppress(Failed):  # the rows name each node that is under it
            evidence.measure(f"{command.name}, lowest node", min(numbers), command.unit, floor=command.floor)
    return rows


def judge_output(command: SiteCommand, output: scripts.Part) -> tuple[float | None, str]:
    """The number, and what is wrong."""
    if output.status != 0:
        return None, f"{command.name} {output.ending(command.timeout)}"
    if command.pattern is None:
        return None, ""
    found = [text.strip() for text in re.findall(command.pattern, output.text, re.MULTILINE)]
    if not found:
        return None, f"{command.name} printed nothing that matches {command.pattern}"
    numbers = [_number(text) for text in found]
    if odd := [text for text, number in zip(found, numbers, strict=True) if not math.isfinite(number)]:
        return None, f"{command.name} printed {first(odd[0], 40)!r} where a number should be"
    lowest = min(numbers)
    if command.floor is not None and lowest < command.floor:
        return lowest, f"{command.name} is {_amount(lowest, command)}, under the floor of {command.floor:,g}"
    return lowest, ""


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "") if _THOUSANDS.fullmatch(text) else text)
    except ValueError:
        return math.nan


def _amount(number: float, command: SiteCommand) -> str:
    return f"{number:,g} {command.unit}".rstrip()
