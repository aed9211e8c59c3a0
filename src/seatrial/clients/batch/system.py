"""A batch scheduler as a whole: its shell, its nodes, and the removal of what runs left on it."""

import shlex
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, TypeVar

from seatrial import cleanup, waiting
from seatrial.clients.batch.folders import Folders
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.launcher import BatchLauncher
from seatrial.clients.batch.model import Node, Status
from seatrial.clients.batch.scheduler import Scheduler
from seatrial.clients.shell import Environment, Shell
from seatrial.errors import Blocked, Unreachable
from seatrial.ledger import Thing
from seatrial.profile.batch import BatchSection
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Finding, System
from seatrial.text import listing, plural

T = TypeVar("T")

CANCEL_AGAIN_AFTER = 3.0


class BatchSystem(System):
    """A subclass sets `scheduler` after this `__init__`, and extends `examine` and `survey`."""

    scheduler: Scheduler
    unset: ClassVar[tuple[str, ...]] = ()
    """Shell patterns for the variables that would change what the scheduler's commands do or print."""
    export: ClassVar[Mapping[str, str]] = {}

    def __init__(self, run: Run, section: BatchSection) -> None:
        super().__init__(run)
        self.section = section
        environment = Environment(section.profile, section.setup, self.unset, self.export)
        self.shell = Shell(section.host, system=self.name, limit=run.timeouts.call, environment=environment)
        self.folders = Folders(run, self.name, self.shell, section.work_dir)
        self.seen_ended: set[str] = set()
        """Names of jobs that this process saw end, which need no cancelling."""

    @abstractmethod
    def identify(self) -> SystemInfo:
        """Ask the scheduler's controller who it is, once, raising `Transient` if it does not answer."""

    def jobs(self) -> Jobs:
        """A new work folder's worth of jobs, for one check."""
        return Jobs(self)

    def launcher(self) -> BatchLauncher:
        return BatchLauncher(self)

    def patiently(self, ask: Callable[[], T]) -> T:
        """Repeat a question that fails in a passing way."""
        return waiting.retrying(ask, within=self.run.timeouts.retry)

    def nodes(self) -> list[Node]:
        """The nodes that the profile does not ignore, as they are now."""
        return [node for node in self.patiently(self.scheduler.nodes) if not self.section.ignores(node.name)]

    def known_nodes(self) -> list[Node]:
        """`nodes` as they were when first asked for in this run."""
        rows = self.run.once(f"{self.name}-nodes", lambda: [asdict(node) for node in self.nodes()])
        return [Node(**row) for row in rows]

    def gpu_nodes(self) -> list[Node]:
        """The known nodes that have GPUs, usable or not."""
        return [node for node in self.known_nodes() if node.gpus]

    def free_gpus(self) -> Mapping[str, int]:
        return {node.name: node.free_gpus for node in self.nodes() if node.usable and node.gpus}

    def preflight(self) -> SystemInfo:
        def reach() -> SystemInfo:
            programs = shlex.join(self.scheduler.programs)
            user, absent = self.shell.run_all(
                ["id -un || id -u", f'for name in {programs}; do command -v "$name" >/dev/null || echo "$name"; done']
            )
            if missing := absent.stdout.split():
                raise Unreachable(
                    f"{listing(missing)}: not found on the PATH of a non-interactive shell on {self.shell.name}",
                    hint=f"Set {self.name}.profile or {self.name}.setup to what puts {self.scheduler.title} on PATH.",
                )
            info = self.identify()
            info.facts |= {"login host": self.shell.name, "user": user.stdout.strip()}
            return info

        return self.patiently(reach)

    def remove(self, things: Sequence[Thing]) -> None:
        try:
            self._end_jobs({thing.name for thing in things if thing.kind == "job"} - self.seen_ended)
        finally:
            # Even if a job remains: without its folder it ends as soon as it starts, and a heartbeat stops.
            self.patiently(lambda: self.folders.remove([thing for thing in things if thing.kind == "folder"]))
        cleanup.refuse_others(things, "job", "folder")

    def leftovers(self) -> list[Thing]:
        jobs = self.folders.jobs_among(self.patiently(self.scheduler.unfinished), self.scheduler.details)
        return jobs + self.patiently(self.folders.existing)

    def examine(self) -> Iterator[Finding]:
        try:
            yield Finding("ok", f"the work folder {self.folders.root()} is writable")
        except Blocked as trouble:
            yield Finding("problem", trouble.reason, trouble.hint)
        if not self.patiently(lambda: self.shell.run("command -v timeout")).ok:
            yield Finding(
                "warning", f"{self.shell.name} has no `timeout`, so a hung command stays there", "Install coreutils."
            )
        nodes = self.nodes()
        usable = [node for node in nodes if node.usable]
        if down := [node for node in nodes if node.condition == "down"]:
            yield Finding("problem", listing(map(str, down)), f"Repair them, or list them in {self.name}.ignore_nodes.")
        if not usable:
            yield Finding("problem", "no node takes our jobs", "Open a node, or name another queue in the profile.")
        elif all(node.busy for node in usable):
            yield Finding("warning", "every node is full, so jobs will wait", "Run later, or raise timeouts.pending.")
        else:
            yield Finding("ok", f"there is room on {sum(not n.busy for n in usable)} of {plural(len(nodes), 'node')}")
        if gpus := sum(node.gpus for node in usable):
            free = sum(node.free_gpus for node in usable)
            remedy = "" if free else "Run later, or raise timeouts.gpu."
            yield Finding("ok" if free else "warning", f"{free} of {plural(gpus, 'GPU')} are free", remedy)

    def survey(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:
        self.shell.close()

    def _end_jobs(self, names: set[str]) -> None:
        """By name, since a submission that gave no id may have made a job, or several."""
        if not names:
            return
        self.patiently(lambda: self.scheduler.cancel(sorted(names)))
        asked = time.monotonic()

        def survivors() -> list[Status]:
            nonlocal asked
            left = [status for status in self.scheduler.unfinished() if status.name in names]
            if left and time.monotonic() - asked > CANCEL_AGAIN_AFTER:
                self.scheduler.cancel_again(left)
                asked = time.monotonic()
            return left

        waiting.wait(
            f"{plural(len(names), 'cancelled job')} to end",
            survivors,
            lambda left: not left,
            within=self.run.timeouts.cleanup,
            seen=lambda left: listing(f"job {status.id} is {status}" for status in left) or "none is left",
            shortest_pause=0.1,
        )
