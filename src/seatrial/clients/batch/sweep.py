"""Sends a job to each node by name."""

from dataclasses import dataclass

from seatrial import evidence
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.launcher import BatchLauncher
from seatrial.clients.batch.model import OutOfReach
from seatrial.errors import Blocked
from seatrial.records import Fault, NodeResult
from seatrial.sweep import Stop, WorkloadSweep
from seatrial.text import listing, plural
from seatrial.workload import RankResult, Workload


@dataclass(frozen=True)
class Reach:
    """Node names, and for those that were not reached, why. `closed` ones were not meant to be."""

    reached: list[str]
    failed: dict[str, str]
    busy: dict[str, str]
    closed: dict[str, str]

    @property
    def failures(self) -> str:
        """The nodes that failed, in words; empty if none did."""
        return _spell(self.failed)

    def require_complete(self) -> None:
        """Raise `Blocked` if a node was too busy to be tried, or none was open."""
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
    for stop in sweep.over(launcher.nodes()):
        evidence.node(_judge(reach, stop))
    if reach.closed:
        evidence.caveat(f"no job was sent to {_spell(reach.closed)}")
    return reach


def _judge(reach: Reach, stop: Stop[RankResult]) -> NodeResult:
    name = stop.node.name
    if stop.result and stop.result.ok:
        reach.reached.append(name)
        return NodeResult(name, "passed", f"ran a job; uname -n says {stop.result.stdout.strip()}")
    why = f"it is {stop.why}" if stop.node.unusable else stop.failure or stop.why or str(stop.result)
    if stop.result or stop.failure or stop.node.broken:
        reach.failed[name] = why
        return NodeResult(name, "failed", why, faults=[Fault(name, "down" if stop.node.broken else "work", why)])
    (reach.closed if stop.node.unusable or isinstance(stop.trouble, OutOfReach) else reach.busy)[name] = why
    return NodeResult(name, "unproven", why)


def _spell(nodes: dict[str, str]) -> str:
    return listing((f"{name}: {why}" for name, why in nodes.items()), 5, "; ")
