"""A launcher's request as a job: what the job runs, and how its ranks are read back.

Ranks write to files in the work folder, since LSF shows a job's own output only at its end.
"""

import secrets
import shlex
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from seatrial import scenarios
from seatrial.clients.batch import scripts
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.model import Job, JobSpec, Outcome
from seatrial.errors import DidNotFinish, DidNotStart, Trouble, Unreachable
from seatrial.launcher import Launch, Output, Request
from seatrial.text import listing
from seatrial.workload import last_words

_ALONE = """export SEATRIAL_RANK=0 SEATRIAL_SIZE=1 SEATRIAL_FIRST=127.0.0.1
(
{script}
) >"$SEATRIAL_STEM.rank0" 2>&1
code=$?
cat "$SEATRIAL_STEM.rank0"
exit "$code"
"""
# A rank is told its number by arguments, which pass through a wrapper that clears the environment.
_ONE_OF_SEVERAL = """export SEATRIAL_RANK="$1" SEATRIAL_SIZE={size} SEATRIAL_FIRST="$2"
(
{script}
)
"""


def spec_for(request: Request, system: Connection) -> JobSpec:
    """The job's script and nodes. With several, the wrapper goes around each rank: a container has no `srun`."""
    tidy = system.scheduler.against_strays()
    if request.size == 1:
        script, node = tidy + _ALONE.format(script=request.script), next(iter(request.nodes), None)
        return JobSpec(request.purpose, script, node=node, wrapped=request.wrapped)
    work = f"work-{secrets.token_hex(8)}"
    return JobSpec(
        request.purpose,
        system.scheduler.ranks_script(),
        size=request.size,
        nodes=request.nodes,
        wrapped=False,
        variables={
            "SEATRIAL_NODES": " ".join(request.nodes),
            "SEATRIAL_WORK": work,
            "SEATRIAL_RANK_WRAPPER": system.section.wrapper or "" if request.wrapped else "",
        },
        files={
            work: tidy + _ONE_OF_SEVERAL.format(size=request.size, script=request.script),
            f"{work}.rank": scenarios.read("batch/rank.sh"),
        },
    )


def of(jobs: Jobs, job: Job) -> "BatchLaunch":
    """The launch of a job that was made from `spec_for`."""
    return _OneRank(jobs, job) if job.spec.size == 1 else _SeveralRanks(jobs, job)


@contextmanager
def about(nodes: Sequence[str]) -> Iterator[None]:
    """If there is only one node, trouble with the job concerns that node."""
    try:
        yield
    except Trouble as trouble:
        if len(nodes) == 1 and not isinstance(trouble, Unreachable):
            trouble.node = trouble.node or nodes[0]
        raise


class BatchLaunch(Launch):
    """A request that has become `job`."""

    def __init__(self, jobs: Jobs, job: Job) -> None:
        self._jobs = jobs
        self.job = job

    @abstractmethod
    def outputs(self, outcome: Outcome) -> list[Output]:
        """What the ranks printed, now that the job has ended. Raises if it failed."""

    def wait_until_running(self) -> None:
        with about(self.job.spec.named):
            if self.job.started is None:
                self._jobs.wait_until_running(self.job)
            elif (status := self._jobs.status(self.job)).phase != "running":
                raise DidNotFinish(f"{self.job} is {status}, when it should have kept running")

    def wait(self) -> list[Output]:
        usual = self._jobs.system.section.node_patience if self.job.spec.node else None
        (ending,) = self._jobs.settle([self.job], patience=usual)
        with about(self._nodes):
            if isinstance(ending, Trouble):
                raise ending
            return self.outputs(ending)

    def remove(self) -> None:
        self._jobs.discard([self.job])

    @property
    def _nodes(self) -> Sequence[str]:
        """In the order of the ranks. None yet if any will do and the job waits."""
        return self.job.spec.named or self.job.status.nodes


class _OneRank(BatchLaunch):
    def read(self) -> list[Output]:
        node = self.job.status.node or self.job.spec.node or ""
        return [Output(node, self._jobs.read(f"{self.job.stem}.rank0"))]

    def outputs(self, outcome: Outcome) -> list[Output]:
        if not outcome.ok:
            raise DidNotFinish(str(outcome))
        return [Output(outcome.node, outcome.stdout)]


class _Rank(NamedTuple):
    """`node` is empty until the rank has begun, and `exit_code` until it has ended."""

    node: str
    exit_code: str
    text: str


class _SeveralRanks(BatchLaunch):
    def wait_until_running(self) -> None:
        if self.job.started is None:
            try:
                super().wait_until_running()
            except DidNotFinish:
                self.wait()  # raises if it can name a node
                raise

        def all_begun(ranks: list[_Rank]) -> bool:
            if (status := self._jobs.status(self.job)).ended:
                self.wait()
            if status.phase not in ("running", "unknown"):
                raise DidNotFinish(f"{self.job} is {status}, when it should have kept running")
            for at, rank in enumerate(ranks):
                if rank.exit_code:
                    reason = f"rank {at} of {self.job} has ended on {rank.node}, when it should have kept running"
                    raise DidNotFinish(f"{reason}: {last_words(rank.text)}", node=rank.node)
            return status.phase == "running" and all(rank.node for rank in ranks)

        self._jobs.watch(
            f"every rank of {self.job} to start",
            self._ranks,
            all_begun,
            within=self._jobs.system.run.timeouts.start,
            seen=lambda ranks: f"{sum(bool(rank.node) for rank in ranks)} of {len(ranks)} have begun",
            explain=lambda ranks: self._absent(ranks, f"it is {self.job.status}"),
        )

    def wait(self) -> list[Output]:
        try:
            return super().wait()
        except DidNotFinish as late:
            if late.node or self.job.status.phase != "running":
                raise
            ranks = zip(self._nodes, self._jobs.system.retrying(self._ranks), strict=False)
            if not (slow := [node for node, rank in ranks if not rank.exit_code]):
                raise
            reason = f"{late.reason}; it has not ended on {listing(slow)}"
            raise DidNotFinish(reason, hint=late.hint) from None  # it may wait for a peer, so no node is blamed

    def read(self) -> list[Output]:
        return [Output(rank.node, rank.text) for rank in self._ranks()]

    def outputs(self, outcome: Outcome) -> list[Output]:
        if not outcome.ok:
            raise self._cause(self._jobs.system.retrying(self._ranks), outcome)
        ranks = self._jobs.watch(
            f"the output of every rank of {self.job}",  # a network file system may show it late
            self._ranks,
            lambda ranks: all(rank.exit_code for rank in ranks),
            seen=lambda ranks: f"{sum(bool(rank.exit_code) for rank in ranks)} of {len(ranks)} are complete",
            explain=lambda ranks: self._cause(ranks, outcome),
        )
        if any(rank.exit_code != "0" for rank in ranks):
            raise self._cause(ranks, outcome)
        return [Output(rank.node, rank.text) for rank in ranks]

    def _cause(self, ranks: Sequence[_Rank], outcome: Outcome) -> Trouble:
        """The first rank to fail ends the others, which leave no exit code or the higher one of a signal."""
        if failed := [(int(rank.exit_code), at) for at, rank in enumerate(ranks) if rank.exit_code not in ("", "0")]:
            code, at = min(failed)
            node, words = ranks[at].node, last_words(ranks[at].text) or "no output"
            return DidNotFinish(f"rank {at} of {self.job} exited with code {code} on {node}: {words}", node=node)
        words = last_words(outcome.stderr) or f"it is {outcome.status}"
        return self._absent(ranks, words) or DidNotFinish(f"{self.job} ended before its ranks did: {words}")

    def _absent(self, ranks: Sequence[_Rank], words: str) -> Trouble | None:
        if not (absent := [node for node, rank in zip(self._nodes, ranks, strict=False) if not rank.node]):
            return None
        return DidNotStart(
            f"{self.job} started no rank on {listing(absent)}: {words}",
            hint="Check the scheduler's daemon there, and that the work folder is mounted.",
            node=absent[0] if len(absent) == 1 else "",
        )

    def _ranks(self) -> list[_Rank]:
        """Each state is read before its output, so the output of a rank that has ended is whole."""
        paths = [f"{self.job.stem}.rank{at}{end}" for at in range(self.job.spec.size) for end in (".state", "")]
        refresh = f"ls {shlex.quote(self.job.folder)} >/dev/null"  # or NFS remembers that a file was not there
        results = self._jobs.system.shell.run_all([refresh, *map(scripts.reading, paths)], what="reading output")
        states = [[*result.stdout.split(), "", ""] for result in results[1::2]]
        return [_Rank(state[0], state[1], text.stdout) for state, text in zip(states, results[2::2], strict=True)]
