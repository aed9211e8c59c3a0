"""Jobs and nodes, in terms that fit any batch scheduler."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from seatrial import launcher
from seatrial.errors import Blocked, Busy, NotAllowed, Transient
from seatrial.records import Cause
from seatrial.text import last, listing

Phase = Literal["pending", "held", "running", "suspended", "done", "failed", "unknown"]


class OutOfReach(NotAllowed):
    """A job was sent to a node that the profile's queue or partition does not use."""

    by_design = True


class QueueFull(NotAllowed):
    """A job was refused because our user, account or group has as many queued jobs as the site allows."""


class NeedsGpu(NotAllowed):
    """A job was refused because it asks for no GPU."""


class NotSent(Transient):
    """The submit command could not connect to the controller, so it made no job."""


class Unscheduled(Blocked):
    """A job waits with nothing in its way, since the scheduler has not looked at it yet."""


class OwnLimit(Busy):
    """A job waits because our user runs as many jobs, or holds as much, as the site allows one user."""


def gpus_of(name: str) -> int:
    """How many GPUs on each node the job of this name asked for. A listing need not say, so the name does."""
    found = re.match(r"(?:[^-]+-){4}(\d+)gpu(?:-|$)", name)
    return int(found[1]) if found else 0


@dataclass(frozen=True)
class JobSpec:
    """What to run.

    Attributes:
        purpose: a short word; it ends the job's name, and names it in messages.
        script: POSIX shell text. It starts in the check's work folder.
        node: the only node that may run it.
        queue: a queue or partition other than the profile's.
        args: more arguments for the submit command.
        variables: shell variables to export to the script.
        files: written into the work folder first, by name.
        wrapped: whether it runs under the profile's `wrapper`.
        time_limit: seconds, instead of the profile's.
        patience: seconds for it to start, instead of what is given to `Jobs.settle`.
        within: seconds for it to run, instead of what is given to `Jobs.settle`.
        size: how many distinct nodes it gets, each with one slot and `gpus`. The script runs on one of them.
        nodes: their names, where `size` is over 1. By default any will do.
        exclusive: whether it holds its nodes whole.
        between_nodes: whether its ranks use the fabric.
        slots: how many job slots it takes on each node, where the scheduler counts so.
    """

    purpose: str
    script: str = ":"
    node: str | None = None
    gpus: int = 0
    queue: str | None = None
    args: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    wrapped: bool = True
    time_limit: float | None = None
    patience: float | None = None
    within: float | None = None
    size: int = 1
    nodes: Sequence[str] = ()
    exclusive: bool = False
    between_nodes: bool = False
    slots: int = 1

    @property
    def named(self) -> Sequence[str]:
        """The nodes that it must run on; none if any will do."""
        return [self.node] if self.node else self.nodes


@dataclass(frozen=True)
class Status:
    """A job as the scheduler lists it. `state` is the scheduler's own word; one that we do not know is `unknown`.

    `nodes` are all the nodes that the job was given, and `node` is the first of them.
    """

    id: str
    state: str
    phase: Phase
    name: str = ""
    node: str = ""
    queue: str = ""
    reason: str = ""
    exit_code: int | None = None
    nodes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.node and not self.nodes:
            object.__setattr__(self, "nodes", (self.node,))

    @property
    def ended(self) -> bool:
        return self.phase in ("done", "failed")

    def __str__(self) -> str:
        where = f" on {listing(self.nodes)}" if self.nodes else ""
        return self.state + where + (f" ({self.reason})" if self.reason else "")


UNLISTED = Status("", "not listed", "unknown")


@dataclass(eq=False)
class Job:
    """A submitted job. Its files are `stem` plus a suffix; `status` is what the last look showed."""

    spec: JobSpec
    name: str
    stem: str
    minutes: int
    factors: tuple[int, int]
    id: str = ""
    status: Status = UNLISTED
    submitted: float = 0.0
    started: float | None = None
    sole: bool = True
    """Nothing else has its name. Not so for a task of an array, or after a submission that gave no id."""
    sent_to: str = ""
    """The queue that the submit command said it went to, if it says."""

    @property
    def folder(self) -> str:
        return self.stem.rpartition("/")[0]

    @property
    def stdout_path(self) -> str:
        return f"{self.stem}.out"

    @property
    def stderr_path(self) -> str:
        return f"{self.stem}.err"

    @property
    def marker(self) -> str:
        """Text that only running the job produces. A scheduler's report repeats the script, which lacks it."""
        return f"seatrial-{self.factors[0] * self.factors[1]}"

    def task(self, task_id: str, index: int) -> "Job":
        """One task of this job, which was submitted as an array whose output goes to `stem.INDEX.out` and `.err`."""
        return replace(self, id=task_id, stem=f"{self.stem}.{index}", sole=False)

    def __str__(self) -> str:
        return f"job {self.id} ({self.spec.purpose})" if self.id else f"the {self.spec.purpose} job"


@dataclass(frozen=True)
class Outcome:
    """A job whose script ran to its end. `exit_code` and `node` are the job's own word; `status` the scheduler's."""

    job: Job
    status: Status
    exit_code: int
    node: str
    stdout: str
    stderr: str

    @property
    def nodes(self) -> tuple[str, ...]:
        """All of the job's nodes. The script ran on `node`."""
        return self.status.nodes or (self.node,)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0 and self.status.phase != "failed"

    def __str__(self) -> str:
        words = last(self.stderr.strip() or self.stdout.strip(), 400)
        ending = f"{self.job} exited with code {self.exit_code} on {self.node} and is {self.status.state}"
        return ending + (f": {words}" if words else "")


@dataclass(frozen=True)
class Node:
    """A node as the scheduler lists it.

    Attributes:
        condition: `up` takes jobs, if only after those that fill it; `closed` is out of use on purpose, or out of
            reach of the profile's queues; `down` is broken.
        reason: why it is not `up`.
        free_gpus: the cards that nobody outside this run holds.
        queue: the queue or partition through which to reach it, if not the profile's.
        queues: all those through which we may reach it, the best first, where the scheduler says.
        cause: the kind of reason why it is not `up`. By default `unavailable` if it is `down`, or else `closed`.
        in_scope: the profile declares it, or it is in a queue that admits our user and that the profile allows.
        for_gpus: it is in the queue that the profile names for GPU jobs.
        slots: how many jobs it takes, where the scheduler counts so and sets a limit.
        idle: nobody outside this run has a job on it.
        group: its instance type or pool, where nodes come and go.
        comes_and_goes: the cloud or power saving adds, removes or stops it.
        needs_gpu: only a job that asks for a GPU is let onto it.
    """

    name: str
    state: str
    condition: Literal["up", "closed", "down"]
    reason: str = ""
    busy: bool = False
    gpus: int = 0
    free_gpus: int = 0
    queue: str | None = None
    queues: Sequence[str] = field(default=(), compare=False)
    cause: Cause = field(default="", compare=False)
    in_scope: bool = field(default=True, compare=False)
    for_gpus: bool = field(default=False, compare=False)
    slots: int = field(default=0, compare=False)
    idle: bool = field(default=False, compare=False)
    group: str = field(default="", compare=False)
    comes_and_goes: bool = field(default=False, compare=False)
    needs_gpu: bool = field(default=False, compare=False)

    @property
    def usable(self) -> bool:
        return self.condition == "up"

    @property
    def why(self) -> str:
        return self.state + (f" ({self.reason})" if self.reason else "")

    def for_launcher(self) -> launcher.Node:
        """The same node, in the terms of every system."""
        unusable, broken = "" if self.usable else self.why, self.condition == "down"
        node = launcher.Node(self.name, self.gpus, unusable=unusable, broken=broken, cause=self.cause)
        return replace(node, group=self.group, comes_and_goes=self.comes_and_goes)

    def __str__(self) -> str:
        return f"{self.name} is {self.why}"
