"""A batch scheduler's login host: its shell, its nodes, and the removal of what runs left on it."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import ClassVar, TypeVar

from seatrial import cleanup, waiting
from seatrial.clients.batch.folders import Folders
from seatrial.clients.batch.model import Node, Status
from seatrial.clients.batch.scheduler import Scheduler
from seatrial.clients.shell import Environment, Shell
from seatrial.ledger import Thing
from seatrial.profile.batch import BatchSection
from seatrial.run import Run
from seatrial.systems import System
from seatrial.text import listing, plural

T = TypeVar("T")

CANCEL_AGAIN_AFTER = 3.0


class Connection(System):
    """The part of a `BatchSystem` that jobs and launchers use."""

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

    def retrying(self, ask: Callable[[], T]) -> T:
        """Repeat a question that fails in a passing way."""
        return waiting.retrying(ask, within=self.run.timeouts.retry)

    patiently = retrying  # its name in the first release

    def nodes(self) -> list[Node]:
        """The nodes that the profile does not ignore, as they are now."""
        return [node for node in self.retrying(self.scheduler.nodes) if not self.section.ignores(node.name)]

    def known_nodes(self) -> list[Node]:
        """`nodes` as they were when first asked for in this run."""
        rows = self.run.once(f"{self.name}-nodes", lambda: [asdict(node) for node in self.nodes()])
        return [Node(**row) for row in rows]

    def gpu_nodes(self) -> list[Node]:
        """The known nodes that have GPUs, usable or not."""
        return [node for node in self.known_nodes() if node.gpus]

    def free_gpus(self) -> Mapping[str, int]:
        return {node.name: node.free_gpus for node in self.nodes() if node.usable and node.gpus}

    def remove(self, things: Sequence[Thing]) -> None:
        try:
            self._end_jobs({thing.name for thing in things if thing.kind == "job"} - self.seen_ended)
        finally:
            # Even if a job remains: without its folder it ends as soon as it starts, and a heartbeat stops.
            self.retrying(lambda: self.folders.remove([thing for thing in things if thing.kind == "folder"]))
        cleanup.refuse_others(things, "job", "folder")

    def leftovers(self) -> list[Thing]:
        jobs = self.folders.jobs_among(self.retrying(self.scheduler.unfinished), self.scheduler.details)
        return jobs + self.retrying(self.folders.existing)

    def close(self) -> None:
        self.shell.close()

    def _end_jobs(self, names: set[str]) -> None:
        """By name, since a submission that gave no id may have made a job, or several."""
        if not names:
            return
        self.retrying(lambda: self.scheduler.cancel(sorted(names)))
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
