"""Sends a job to each node by name."""

from dataclasses import dataclass

from seatrial import evidence
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.model import JobSpec, Node, Outcome, OutOfReach
from seatrial.errors import Blocked, Trouble
from seatrial.records import NodeResult
from seatrial.text import listing, plural

AT_ONCE = 200  # of our jobs in the queue, which sites limit


@dataclass(frozen=True)
class Sweep:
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


def reach_each_node(jobs: Jobs) -> Sweep:
    """Run a job on every node that is up, and record a row for every node."""
    nodes = jobs.system.nodes()
    usable = [node for node in nodes if node.usable]
    results: dict[str, Outcome | Trouble] = {}
    for at in range(0, len(usable), AT_ONCE):
        batch = usable[at : at + AT_ONCE]
        specs = [JobSpec("reach", "uname -n", node=node.name, queue=node.queue) for node in batch]
        results.update(zip((node.name for node in batch), jobs.attempt(specs), strict=True))

    sweep = Sweep([], {}, {}, {})
    for node in nodes:
        _judge(sweep, node, results.get(node.name))
    if sweep.closed:
        evidence.caveat(f"no job was sent to {_spell(sweep.closed)}")
    return sweep


def same_host(one: str, other: str) -> bool:
    """Whether two names are of one host. Schedulers differ in whether they keep the domain."""
    one, other = one.lower(), other.lower()
    return one == other or one.startswith(f"{other}.") or other.startswith(f"{one}.")


def _judge(sweep: Sweep, node: Node, result: Outcome | Trouble | None) -> None:
    if result is None:
        group, why = sweep.failed if node.condition == "down" else sweep.closed, f"it is {node.why}"
    elif isinstance(result, OutOfReach):
        group, why = sweep.closed, result.reason
    elif isinstance(result, Trouble):
        group, why = sweep.busy if isinstance(result, Blocked) else sweep.failed, result.reason
    elif not result.ok:
        group, why = sweep.failed, str(result)
    elif not same_host(result.node, node.name):
        group, why = sweep.failed, f"{result.job} was sent to it and ran on {result.node or 'an unnamed node'}"
    else:
        sweep.reached.append(node.name)
        evidence.node(NodeResult(node.name, "passed", f"ran {result.job}; uname -n says {result.stdout.strip()}"))
        return
    group[node.name] = why
    evidence.node(NodeResult(node.name, "failed" if group is sweep.failed else "unproven", why))


def _spell(nodes: dict[str, str]) -> str:
    return listing((f"{name}: {why}" for name, why in nodes.items()), 5, "; ")
