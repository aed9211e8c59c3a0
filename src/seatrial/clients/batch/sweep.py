"""Sends a job to each node by name."""

from dataclasses import dataclass, field, replace

from seatrial import evidence
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.launcher import BatchLauncher
from seatrial.errors import Blocked, NodesFailed
from seatrial.records import NodeResult
from seatrial.sweep import Stop, WorkloadSweep
from seatrial.text import listing, plural
from seatrial.workload import RankResult, Workload


@dataclass(frozen=True)
class Reach:
    """Node names, and for those that were not reached, why.

    `closed` ones were not meant to be reached; for the `refused` ones the site did not admit our job.
    """

    reached: list[str]
    failed: dict[str, str]
    busy: dict[str, str]
    closed: dict[str, str]
    refused: dict[str, str] = field(default_factory=dict)
    hint: str = ""

    @property
    def failures(self) -> str:
        """The nodes that failed, in words; empty if none did."""
        return _spell(self.failed)

    def require_proof(self) -> None:
        """Raise `NodesFailed` if any node failed, or `Blocked` if none was reached. Busy nodes stand as unproven."""
        others = _spell(self.refused | self.busy | self.closed) or "none is open"
        shortfall = "" if self.reached else f"no node ran our job: {others}"
        if self.failed:
            raise NodesFailed(self.failures, nodes=self.failed, shortfall=shortfall, hint=self.hint)
        if shortfall:
            later = "Run when the nodes are less busy, or raise node_patience." * bool(self.busy)
            raise Blocked(shortfall, hint=self.hint or later)

    def require_complete(self) -> None:
        """Raise `Blocked` if a node was too busy to be tried, or none was open."""
        if self.refused:
            raise Blocked(f"the site refused our job for {_spell(self.refused)}", hint=self.hint)
        if self.busy:
            total = len(self.reached) + len(self.failed) + len(self.busy)
            raise Blocked(
                f"{len(self.busy)} of {plural(total, 'node')} could not be tried: {_spell(self.busy)}",
                hint="Run when they are less busy, raise node_patience, or list them in ignore_nodes.",
            )
        if not self.reached:
            raise Blocked(f"no node takes our jobs: {_spell(self.closed) or 'none is listed'}")


def reach_each_node(jobs: Jobs) -> Reach:
    """Run a job on every node that is up, and record a row for every node."""
    launcher = BatchLauncher(jobs.system, jobs)
    sweep = WorkloadSweep(jobs.system.run, launcher, Workload("uname -n", purpose="reach"), whole=True)
    reach = Reach([], {}, {}, {})
    stops = sweep.over(launcher.in_scope(launcher.nodes()))
    for stop in stops:
        evidence.node(_judge(reach, stop))
    for gap, nodes in (("no job was sent to", reach.closed), ("no job ran on", reach.refused | reach.busy)):
        if nodes:
            evidence.caveat(f"{gap} {_spell(nodes)}")
    hints = (stop.trouble.hint for stop in stops if stop.trouble and stop.node.name in reach.refused)
    return replace(reach, hint=jobs.system.how_to_test(jobs.system.known_nodes()) or next(hints, ""))


def _judge(reach: Reach, stop: Stop[RankResult]) -> NodeResult:
    name = stop.node.name
    if stop.result and stop.result.ok:
        reach.reached.append(name)
        return NodeResult(name, "passed", f"ran a job; uname -n says {stop.result.stdout.strip()}")
    row = (replace(stop, failure=str(stop.result)) if stop.result else stop).without_result()
    closed = stop.node.unusable or row.cause == "reserved"
    unproven = reach.refused if row.cause == "no_access" else reach.closed if closed else reach.busy
    group = reach.failed if row.standing == "failed" else unproven
    group[name] = f"it is {row.detail}" if stop.node.unusable else row.detail
    return row


def _spell(nodes: dict[str, str]) -> str:
    return listing((f"{name}: {why}" for name, why in nodes.items()), 5, "; ")
