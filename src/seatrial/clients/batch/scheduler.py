"""What the shared layer asks of one scheduler's commands."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from seatrial.clients.batch.model import Job, JobSpec, Node, Status
from seatrial.clients.shell import Command, Result, Shell
from seatrial.errors import NotAllowed, Trouble


class Scheduler(ABC):
    """Each method asks once, and raises `Transient` if asking again may help."""

    title: ClassVar[str]
    programs: ClassVar[tuple[str, ...]]
    """What must be on the login host's PATH."""
    node_variable: ClassVar[str]
    """The variable in which a job finds the scheduler's name for its node."""

    def __init__(self, shell: Shell) -> None:
        self.shell = shell

    def queue_for(self, nodes: Sequence[Node]) -> str | None:
        """The queue or partition for a job on all of `nodes`, if not the profile's."""
        return next((node.queue for node in nodes if node.queue), None)

    def fitted(self, spec: JobSpec, nodes: Sequence[Node]) -> JobSpec:
        """A launcher's job for these named nodes, with the queue and whatever else gets it there."""
        return replace(spec, queue=self.queue_for(nodes))

    def routed(self, spec: JobSpec) -> JobSpec:
        """Any job as it will be submitted. Raises `NotAllowed` if the site has no queue for it."""
        return spec

    def reconsider(self, spec: JobSpec) -> bool:
        """The site has refused this job. Whether `routed` would now send it another way."""
        return False

    def time_to_boot(self, job: Job) -> float:
        """The seconds that the job may wait besides, for a node that is waking. Contacts nothing."""
        return 0

    def will_never_start(self, job: Job) -> bool:
        """Whether a pending job's status shows that waiting is of no use. Contacts nothing."""
        return False

    def allows_few_jobs(self) -> bool:
        """Whether the site says that our user may queue only a handful of jobs."""
        return False

    def first_lines(self, job: Job) -> str:
        """Shell text that the job runs before its script."""
        return ""

    def against_strays(self) -> str:
        """Shell text to go before a rank's script. It ends the processes that the scheduler would leave running."""
        return ""

    def cycle(self) -> float | None:
        """The seconds between two of the scheduler's passes over the queue, if the site's settings tell."""
        return None

    def ranks_script(self) -> str:
        """Shell text for a job that spans nodes, which starts `scenarios/batch/rank.sh` on each of them."""
        raise NotAllowed(f"seatrial cannot run one job on several nodes of {self.title}")

    def require_possible(self, spec: JobSpec) -> None:
        """Raise `NotAllowed` for a job that would be accepted and could never run."""

    @abstractmethod
    def submit_command(self, job: Job) -> Command:
        """Submits the script on its standard input, with the job's name, time limit, output paths and `spec`."""

    @abstractmethod
    def submitted_id(self, job: Job, result: Result) -> str:
        """The new job's id.

        Raises:
            Transient: there is no telling whether the job exists. It is then looked for by name.
            NotSent: the controller was not reached.
            QueueFull: the job was refused until others have left the queue.
            Trouble: the job was refused.
        """

    @abstractmethod
    def statuses(self, jobs: Sequence[Job]) -> Mapping[str, Status]:
        """By id, with one command, finished jobs included. Jobs that are not listed are left out."""

    @abstractmethod
    def named(self, name: str) -> list[Status]:
        """Our user's jobs of this name, finished ones included."""

    @abstractmethod
    def unfinished(self) -> list[Status]:
        """Our user's unfinished jobs, with their names; at least those whose names start with `seatrial-`."""

    def all_unfinished(self) -> list[Status]:
        """Our user's unfinished jobs, whatever their names."""
        return self.unfinished()

    @abstractmethod
    def cancel(self, names: Sequence[str]) -> None:
        """Ask for the end of our user's jobs of these names. There may be none."""

    def cancel_again(self, survivors: Sequence[Status]) -> None:
        """These are still listed some time after `cancel`."""
        self.cancel(list(dict.fromkeys(status.name for status in survivors)))

    @abstractmethod
    def why_waiting(self, jobs: Sequence[Job], waited: str) -> list[Trouble]:
        """For each job that has not started in `waited`, the scheduler's reason.

        `Blocked` where other people's work is or may be in its way; `Failed` where a fault is; `Unscheduled` where
        the scheduler has yet to look at it; `OwnLimit` where our user's other jobs are.
        """

    def lost_with_their_nodes(self, jobs: Sequence[Job]) -> Mapping[Job, Trouble]:
        """Of jobs that seem to hang or to have lost their output, those whose node is dead, with that reason."""
        return {}

    @abstractmethod
    def details(self, jobs: Sequence[Job]) -> str:
        """The scheduler's long account of jobs, as evidence."""

    @abstractmethod
    def nodes(self) -> list[Node]:
        """Every node, in scope or not, with its GPUs and the queue that reaches it."""

    def how_to_reserve(self, nodes: Sequence[str], user: str) -> str:
        """What an administrator can do so that our jobs run on these closed nodes, and nobody else's."""
        return ""
