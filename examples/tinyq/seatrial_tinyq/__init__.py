"""Adds tinyq to seatrial: a scheduler whose nodes are sets of this machine's GPUs, and whose jobs are processes.

In the spool folder a job is a folder, and a GPU that is in use is a link to its job.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import psutil
from pydantic import Field

import seatrial
from seatrial import Busy, DidNotFinish, Finding, Node, Output, Request, SystemInfo, Thing, Unreachable, waiting

# The rank's outer shell stays in the job's folder, and by that we know it. `timeout` ends the rank even if we die.
START = '(timeout -s KILL "$1" sh -c "$2" >$0.out 2>&1; touch $0.done) </dev/null >/dev/null 2>&1 & echo $! >$0.pid'


class TinyqSection(seatrial.SystemSection):
    """The tinyq scheduler on this machine."""

    spool: seatrial.LocalPath
    """The folder that holds the jobs."""

    nodes: dict[str, list[int]] = Field(default={"local": []})
    """Each node's name, and the numbers of its GPUs."""

    setup: str = ""
    """Shell text to run before each job. `$TINYQ_NODE` is the node."""


class Tinyq(seatrial.System):
    name = "tinyq"

    def __init__(self, run: seatrial.Run) -> None:
        super().__init__(run)
        self.section = cast("TinyqSection", run.profile.section(self.name))
        self.spool = self.section.spool.resolve()

    def preflight(self) -> SystemInfo:
        if not os.access(self.spool, os.W_OK):
            raise Unreachable(f"cannot write to {self.spool}", hint="Create the folder, or set tinyq.spool.")
        return SystemInfo("1.0")

    def examine(self) -> Iterator[Finding]:
        yield Finding("ok", f"{sum(self.free_gpus().values())} GPUs are free")

    def survey(self) -> dict[str, Any]:
        return {"nodes": self.section.nodes}

    def free_gpus(self) -> dict[str, int]:
        theirs = {link.name for link in self.spool.glob("*.gpu") if self.run.id not in link.resolve().name}
        return {node: sum(f"{node}-{n}.gpu" not in theirs for n in gpus) for node, gpus in self.section.nodes.items()}

    def leftovers(self) -> list[Thing]:
        return [Thing(self.name, "job", path.name) for path in self.spool.glob("seatrial-*")]

    def remove(self, things: Sequence[Thing]) -> None:
        for job in (self.spool / thing.name for thing in things if thing.kind == "job"):
            waiting.wait(f"{job.name} to end", partial(_kill, job), within=self.run.timeouts.cleanup)
            for link in self.spool.glob("*.gpu"):
                if link.resolve() == job:
                    link.unlink()
            with suppress(FileNotFoundError):
                shutil.rmtree(job)
        seatrial.refuse_others(things, "job")

    def launcher(self) -> seatrial.Launcher:
        return TinyqLauncher(self)


class TinyqLauncher(seatrial.Launcher):
    def __init__(self, tinyq: Tinyq) -> None:
        super().__init__(tinyq)
        self.tinyq = tinyq

    def nodes(self) -> list[Node]:
        return [Node(name, len(gpus)) for name, gpus in self.tinyq.section.nodes.items()]

    def start(self, request: Request) -> seatrial.Launch:
        return Job(self.tinyq, request)


class Job(seatrial.Launch):
    def __init__(self, tinyq: Tinyq, request: Request) -> None:
        self.tinyq, self.request = tinyq, request
        self.nodes = request.nodes or list(tinyq.section.nodes)[: request.size]
        self.thing = tinyq.run.ledger.record(Thing(tinyq.name, "job", tinyq.run.name(request.purpose)))
        self.folder = tinyq.spool / self.thing.name
        self.folder.mkdir()
        gpus = [self._take_gpus(node) for node in self.nodes]  # every rank's, before any rank starts
        for rank, node in enumerate(self.nodes):
            env = {"SEATRIAL_RANK": str(rank), "SEATRIAL_SIZE": str(request.size), "SEATRIAL_FIRST": "127.0.0.1"}
            env |= {"PATH": os.environ["PATH"], "TINYQ_NODE": node, "CUDA_VISIBLE_DEVICES": gpus[rank]}
            command = ["sh", "-c", START, str(rank), str(request.within), f"{tinyq.section.setup}\n{request.script}"]
            subprocess.run(command, cwd=self.folder, env=env, start_new_session=True, check=True)

    def _take_gpus(self, node: str) -> str:
        taken: list[int] = []
        for number in self.tinyq.section.nodes[node]:
            if len(taken) < self.request.gpus:
                with suppress(FileExistsError):
                    (self.tinyq.spool / f"{node}-{number}.gpu").symlink_to(self.folder)
                    taken.append(number)
        if len(taken) < self.request.gpus:
            self.remove()
            raise Busy(f"other jobs hold the GPUs of {node}", node=node)
        return ",".join(map(str, taken))

    def wait_until_running(self) -> None:
        if self._ended():
            raise DidNotFinish(f"{self.thing} has ended already")

    def wait(self) -> list[Output]:
        limit = self.request.within + self.tinyq.run.timeouts.react
        waiting.wait(f"{self.thing} to end", self._ended, lambda count: count == len(self.nodes), within=limit)
        return self.read()

    def read(self) -> list[Output]:
        files = {node: self.folder / f"{rank}.out" for rank, node in enumerate(self.nodes)}
        return [Output(node, file.read_text(errors="replace") if file.exists() else "") for node, file in files.items()]

    def remove(self) -> None:
        self.tinyq.remove([self.thing])

    def _ended(self) -> int:
        return len(list(self.folder.glob("*.done")))


def _kill(job: Path) -> bool:
    """Kill the job's processes; true once there are none. A process id alone is not trusted, as ids are used again."""
    found = []
    for file in job.glob("*.pid"):
        with suppress(psutil.Error, ValueError):
            if Path((shell := psutil.Process(int(file.read_text()))).cwd()) == job:
                found += [shell, *shell.children(recursive=True)]
    for process in found:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return not found


TINYQ = seatrial.SystemEntry(
    "tinyq",
    "Tiny queue",
    section=TinyqSection,
    client=Tinyq,
    suite="seatrial_tinyq.suite",
    fleet=True,
    options={"--tinyq-spool": ("spool", "DIR")},
)
