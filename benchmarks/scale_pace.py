"""A sweep of 1,000 idle nodes whose work takes 5 s, against the least time that the site's limits allow.

The code that Slurm and LSF share is real: submitting, polling, reading output and keeping to limits. The login host is
simulated, with the delays below, and starts each job as it is submitted.
"""

import math
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

from benchmarks import scale_nodes
from benchmarks.measuring import Row
from seatrial import evidence
from seatrial.clients.batch import BatchSystem, Job, Node, Scheduler, Status
from seatrial.clients.batch.launcher import BatchLauncher
from seatrial.clients.batch.model import QueueFull
from seatrial.clients.shell import Command, Result, Shell, line
from seatrial.clients.shell.shell import AT_ONCE
from seatrial.errors import Trouble
from seatrial.fleet.fleet import Fleet
from seatrial.fleet.route import LauncherRoute
from seatrial.profile import parse_profile
from seatrial.records import CheckRecord, SystemInfo
from seatrial.run import Run
from seatrial.systems import connected

NODES, WORK, MOST = 1000, 5, 1.5
TRIP, COMMAND, LISTING = 0.03, 0.02, 0.5  # seconds for a round trip, a scheduler's command, and its list of all nodes


@dataclass(frozen=True)
class Limits:
    """`jobs` is how many of ours the site lets into its queue, and `rate` its commands a second."""

    words: str
    at_once: int = 128
    budget: int = 1024
    jobs: int = NODES
    rate: int | None = None
    with_gpus: bool = True

    @property
    def bound(self) -> float:
        """As if every job ran from the moment that a place was free, and only submissions counted against the rate."""
        ours = min(self.at_once, self.budget // scale_nodes.GPUS) if self.with_gpus else BatchLauncher.per_call
        by_rate = (NODES - self.rate) / self.rate + WORK if self.rate else 0  # a second's worth may go at once
        return max(math.ceil(NODES / min(ours, self.jobs)) * WORK, by_rate)


CASES = (
    Limits("`gpus.at_once: 128`"),
    Limits("`gpu_budget: 800`", budget=800),
    Limits("100 jobs in the queue", jobs=100),
    Limits("20 commands a second", rate=20),
    Limits("200 jobs at once, for a script without GPUs", with_gpus=False),
    Limits("100 jobs in the queue, for a script without GPUs", jobs=100, with_gpus=False),
)


class LoginHost(Shell):
    def __init__(self, most_jobs: int) -> None:
        super().__init__("local://", system="slurm", limit=60)
        self.jobs: dict[str, Job] = {}  # by stem
        self._ends: dict[str, float] = {}
        self._most_jobs, self._queue, self._logins = most_jobs, threading.Lock(), threading.Semaphore(AT_ONCE)

    def run_all(self, commands: Sequence[Command], **_: Any) -> list[Result]:
        lines = list(map(line, commands))
        self.before(lines)
        with self._logins:
            time.sleep(TRIP)
            return [Result(text, 0, self._answer(text), "") for text in lines]

    def _answer(self, command: str) -> str:
        if called := re.search(r"(?:^|&& )q(sub|stat|nodes) ?(.*)\Z", command):
            evidence.count_call("scheduler")
            time.sleep(LISTING if called[1] == "nodes" else COMMAND)
            with self._queue:
                running = [stem for stem, end in self._ends.items() if end > time.monotonic()]
                if called[1] == "sub" and len(running) < self._most_jobs:
                    self._ends[called[2].split()[0]] = time.monotonic() + WORK
                    return "accepted"
                return " ".join(running)
        if read := re.match(r"\[ -s (\S+)\.out ", command):
            job = self.jobs[read[1]]
            printed = scale_nodes.answer(job.spec.named[0], "", job.spec.script)
            return f"{job.marker} begins on {job.spec.node}\n{printed}\n{job.marker} ends with 0\n"
        return "/work\n" * ("pwd" in command)


class Simulated(Scheduler):
    title, programs, node_variable = "Simulated", ("qsub", "qstat", "qnodes"), "NODE"
    shell: LoginHost

    def submit_command(self, job: Job) -> Command:
        self.shell.jobs[job.stem] = job
        return ["qsub", job.stem]

    def submitted_id(self, job: Job, result: Result) -> str:
        if result.stdout != "accepted":
            raise QueueFull("too many jobs are in the queue")
        return job.stem

    def statuses(self, jobs: Sequence[Job]) -> Mapping[str, Status]:
        running = set(self.shell.run("qstat").stdout.split())
        return {job.id: _status(job, job.id in running) for job in jobs}

    def unfinished(self) -> list[Status]:
        return [_status(self.shell.jobs[stem], True) for stem in self.shell.run("qstat").stdout.split()]

    def named(self, name: str) -> list[Status]:
        return [status for status in self.unfinished() if status.name == name]

    def nodes(self) -> list[Node]:
        self.shell.run("qnodes")
        return [Node(f"n{n}", "idle", "up", gpus=scale_nodes.GPUS, free_gpus=scale_nodes.GPUS) for n in range(NODES)]

    def cancel(self, names: Sequence[str]) -> None:
        raise AssertionError(f"{names} did not end by themselves")

    def why_waiting(self, jobs: Sequence[Job], waited: str) -> list[Trouble]:
        raise AssertionError("no job ever waits here")

    def details(self, jobs: Sequence[Job]) -> str:
        return ""


def _status(job: Job, is_running: bool) -> Status:
    if is_running:
        return Status(job.stem, "RUNNING", "running", job.name, job.spec.named[0])
    return Status(job.stem, "DONE", "done", job.name, job.spec.named[0], exit_code=0)


class Site(BatchSystem):
    name = "slurm"

    def __init__(self, run: Run, limits: Limits) -> None:
        assert run.profile.slurm
        super().__init__(run, run.profile.slurm)
        host = LoginHost(limits.jobs)
        host.before = self.shell.before
        self.shell = self.folders._shell = host
        self.scheduler = Simulated(host)

    def identify(self) -> SystemInfo:
        return SystemInfo()


def sweep(limits: Limits) -> tuple[float, int]:
    """The seconds that it takes, and the scheduler's commands."""
    profile = {"name": "simulated", "gpu_budget": limits.budget, "gpus": {"at_once": limits.at_once}}
    profile["slurm"] = {"host": "local://", "calls_per_second": limits.rate}
    with connected(parse_profile(profile, source="benchmark")) as systems:
        site = Site(systems.run, limits)
        site.preflight()
        fleet = Fleet(systems.run, LauncherRoute(site))
        evidence.begin(check := CheckRecord("sweep", "slurm"))
        began = time.perf_counter()
        if limits.with_gpus:
            fleet.inventory()
        else:
            fleet.on_each_node("true")
        seconds = time.perf_counter() - began
        assert sum(node.standing == "passed" for node in check.nodes) == NODES, check.caveats
        return seconds, evidence.take_calls()["scheduler"]


def measure(rounds: int) -> Iterator[Row]:
    """Once each, whatever `rounds` says, and three side by side: they mostly wait."""
    with ProcessPoolExecutor(3) as pool:
        for limits, (seconds, commands) in zip(CASES, pool.map(sweep, CASES), strict=True):
            work, times = f"{NODES:,} idle nodes, {WORK} s each; limit: {limits.words}", seconds / limits.bound
            measured = (
                f"{seconds:.0f} s, {commands:,} commands; the limit allows {limits.bound:.0f} s; {times:.2f} times"
            )
            yield Row(work, measured, f"{MOST} times", times <= MOST)
