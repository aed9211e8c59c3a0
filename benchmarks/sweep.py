"""A sweep of 100 and of 1,000 simulated nodes, with its reports. Nodes answer at once, so all the time is ours."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from benchmarks.measuring import Row, facts, lab, output, race
from seatrial import evidence, reports, standings, verdict
from seatrial.cli.connecting import connected
from seatrial.fleet.fleet import Fleet
from seatrial.lab.gpus.fleet import PER_NODE, uuids
from seatrial.launcher import Node
from seatrial.profile import parse_profile
from seatrial.records import SCHEMA, CheckRecord, RunRecord, Selection

SIZES = (100, 1000)
SLACK = 1.25  # for the noise in two timings
_ORIGINAL = "gpu-1"


@cache
def _answer(script: str) -> str:
    path = f"{facts('gpus')['bin']}:{os.environ['PATH']}"
    return output(
        ["sh", "-c", script], env={"PATH": path, "SEATRIAL_LAB_NODE": _ORIGINAL, "NVIDIA_VISIBLE_DEVICES": "all"}
    )


class Copies:
    """Nodes that each answer as one of the lab's does, with cards of their own."""

    name = gpu_pool = "slurm"

    def __init__(self, size: int) -> None:
        self._nodes = [Node(f"node-{number}", PER_NODE) for number in range(size)]

    def nodes(self) -> list[Node]:
        return self._nodes

    def free_gpus(self) -> dict[str, int]:
        return {node.name: node.gpus for node in self._nodes}

    def run(self, node: str, gpus: int, script: str, within: float) -> str:
        answer = _answer(script)
        for original, own in zip(uuids(_ORIGINAL), uuids(node), strict=True):
            answer = answer.replace(original, own)
        return answer

    def run_together(self, node: str, gpus: Sequence[int], script: str, ready: Callable[[str], bool]) -> list[str]:
        return [self.run(node, count, script, 0) for count in gpus]


def _sweep(size: int) -> None:
    site = {"name": "copies", "slurm": {"host": "local://"}}
    checks = []
    with connected(parse_profile(site, source="benchmark")) as systems, tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(systems.run, Copies(size))
        for question in (fleet.inventory, fleet.health, fleet.compute):
            evidence.begin(check := CheckRecord(f"slurm/test_fleet.py::test_{question.__name__}", "slurm", "passed"))
            assert not question().faults
            assert sum(node.standing == "passed" for node in check.nodes) == size
            checks.append(check)
        run = RunRecord(SCHEMA, systems.run.id, "copies", verdict.decide(checks), Selection("", 3, 3), {}, checks)
        run.nodes = standings.of_nodes(checks, {}, systems.run.profile)
        assert not reports.write_all(run, Path(folder))


def measure(rounds: int) -> Iterator[Row]:
    with lab("gpus"):
        _sweep(1)  # imports and templates
        small, large = race({str(size): partial(_sweep, size) for size in SIZES}, rounds).values()
    work = f"A sweep of {SIZES[0]:,} and {SIZES[1]:,} nodes, with reports"
    yield Row(work, f"{small:.1f} s and {large:.1f} s", "linear", large / small <= SLACK * SIZES[1] / SIZES[0])
