"""A site's own script on each node."""

from collections import defaultdict
from collections.abc import Sequence

from seatrial import evidence
from seatrial.errors import Blocked, Failed
from seatrial.launcher import Launcher, Node
from seatrial.records import Fault, NodeResult
from seatrial.run import Run
from seatrial.sweep import Stop, WorkloadSweep
from seatrial.text import listing, plural
from seatrial.workload import RankResult, Workload


def run_everywhere(run: Run, launcher: Launcher, nodes: Sequence[Node], workload: Workload) -> list[RankResult]:
    """The results of the nodes that were reached. Every node gets a row in the report."""
    stops = WorkloadSweep(run, launcher, workload).over([n for n in nodes if n.gpus >= workload.gpus or n.shared])
    missed = defaultdict(list)
    for stop in stops:
        evidence.node(_row(stop))
        if stop.result is None:
            missed["could not run it" if stop.failure else stop.gap].append(stop.node.name)
    results = [stop.result for stop in stops if stop.result]
    gaps = "".join(f"; {gap}: {listing(names)}" for gap, names in sorted(missed.items()))
    account = f"the script ran on {len(results):,} of {plural(len(stops), f'{launcher.name} node')}{gaps}"
    if not results:
        if failed := next((stop for stop in stops if stop.failure), None):
            raise Failed(f"{account} ({failed.node.name}: {failed.failure})")
        raise Blocked(account + next((f" ({stop.node.name}: {stop.why})" for stop in stops if stop.why), ""))
    (evidence.caveat if missed else evidence.note)(account)
    return results


def _row(stop: Stop[RankResult]) -> NodeResult:
    name = stop.node.name
    if stop.result:
        return NodeResult(name, "passed", f"ran the script, which exited with code {stop.result.exit_code}")
    if stop.failure:
        return NodeResult(name, "failed", stop.failure, faults=[Fault(name, "work", stop.failure)])
    return NodeResult(name, "unproven", stop.why or stop.gap)
