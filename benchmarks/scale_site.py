"""A site with two simulated schedulers, `north` and `south`, which seatrial meets as it would any plugin's.

Their jobs end at once. Each is named and entered in the ledger like a real one.
"""

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import seatrial
from benchmarks import scale_nodes
from seatrial import Finding, Node, Output, Request, SystemInfo, Thing

SYSTEMS = ("north", "south")
CHECKS = "test_every_gpu"


def names(system: str, count: int) -> list[str]:
    return [f"{system}-r{number // 250:02}-n{number % 250:03}" for number in range(count)]


def install(folder: Path, nodes: int, night: int = 0) -> tuple[list[str], dict[str, str]]:
    """The command and the environment for one night on so many nodes, half on each scheduler. Run it in `folder`.

    The reports go to `seatrial-reports` there, and the simulator's own CPU seconds to `simulator-SYSTEM`.
    """
    files = {
        "simulated-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: simulated\nVersion: 1\n",
        "simulated-1.dist-info/entry_points.txt": "[seatrial.systems]\n"
        + "".join(f"{name} = {__name__}:{name.upper()}\n" for name in SYSTEMS),
    }
    profile: dict[str, object] = {"name": "simulated", "gpu_budget": 64}
    inventory = [  # as `seatrial init` writes it
        {"system": name, "count": scale_nodes.GPUS, "model": build[0], "nodes": members}
        for name in SYSTEMS
        for build in scale_nodes.BUILDS
        if (members := [node for node in names(name, nodes // 2) if scale_nodes.build_of(node) == build])
    ]
    profile |= {"gpus": {"sweep_time": "1h", "inventory": inventory}, "timeouts": {"check": "3h", "run": "8h"}}
    for name in SYSTEMS:
        files[f"{name}_suite/__init__.py"] = ""
        files[f"{name}_suite/test_fleet.py"] = f"import seatrial\nglobals().update(seatrial.shared_checks({name!r}))\n"
        profile[name] = {"count": nodes // len(SYSTEMS), "night": night}
    for path, text in {**files, "site.yaml": json.dumps(profile)}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    path = os.pathsep.join([str(folder), str(Path(__file__).parent.parent)])
    token = "hf_" + "Zq8xV2mK9pLw" * 3  # so that redaction has a secret to look for
    command = [sys.executable, "-m", "seatrial", "run", "--site", "site.yaml", "-k", CHECKS, "-m", " or ".join(SYSTEMS)]
    return command, {**os.environ, "PYTHONPATH": path, "XDG_STATE_HOME": str(folder / "state"), "HF_TOKEN": token}


class Section(seatrial.SystemSection):
    """A simulated scheduler."""

    count: int
    """How many nodes it has."""

    night: int = 0
    """Decides which of them are faulty, down or busy."""


class Scheduler(seatrial.System):
    def __init__(self, run: seatrial.Run) -> None:
        super().__init__(run)
        section = cast("Section", run.profile.section(self.name))
        self.states = {node: scale_nodes.state_of(node, section.night) for node in names(self.name, section.count)}
        self.spent: list[float] = []

    def preflight(self) -> SystemInfo:
        return SystemInfo("1.0", stand_in=True)

    def examine(self) -> Iterator[Finding]:
        yield Finding("ok", f"{len(self.states)} nodes")

    def survey(self) -> dict[str, Any]:
        return {"count": len(self.states)}

    def free_gpus(self) -> dict[str, int]:
        return {node: scale_nodes.GPUS * (state != "busy") for node, state in self.states.items() if state != "down"}

    def leftovers(self) -> list[Thing]:
        return []

    def remove(self, things: Sequence[Thing]) -> None:
        seatrial.refuse_others(things, "job")

    def launcher(self) -> seatrial.Launcher:
        return Launcher(self)

    def close(self) -> None:
        with Path(f"simulator-{self.name}").open("a") as file:
            print(sum(self.spent), file=file)
        super().close()


class Launcher(seatrial.Launcher):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._scheduler = scheduler

    def nodes(self) -> list[Node]:
        return [
            Node(node, scale_nodes.GPUS, unusable="not responding" * (state == "down"), broken=state == "down")
            for node, state in self._scheduler.states.items()
        ]

    def start(self, request: Request) -> seatrial.Launch:
        return Job(self._scheduler, request)


class Job(seatrial.Launch):
    def __init__(self, scheduler: Scheduler, request: Request) -> None:
        self._scheduler, self._request = scheduler, request
        self._thing = scheduler.run.ledger.record(Thing(scheduler.name, "job", scheduler.run.name(request.purpose)))

    def wait_until_running(self) -> None:
        raise seatrial.DidNotFinish(f"{self._thing} has ended already")

    def wait(self) -> list[Output]:
        return self.read()

    def read(self) -> list[Output]:
        [node], began = self._request.nodes, time.thread_time()
        text = scale_nodes.answer(node, self._scheduler.states[node], self._request.script)
        self._scheduler.spent.append(time.thread_time() - began)
        return [Output(node, text)]

    def remove(self) -> None:
        self._scheduler.run.ledger.strike([self._thing])


def _entry(name: str) -> seatrial.SystemEntry:
    client = type(name.title(), (Scheduler,), {"name": name})
    return seatrial.SystemEntry(name, name.title(), section=Section, client=client, suite=f"{name}_suite", fleet=True)


NORTH, SOUTH = map(_entry, SYSTEMS)
