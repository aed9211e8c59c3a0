"""A site's own script on each node."""

from collections import defaultdict
from collections.abc import Sequence

from seatrial import evidence
from seatrial.errors import Blocked, Failed
from seatrial.launcher import Launcher, Node
from seatrial.records import NodeResult
from seatrial.run import Run
from seatrial.sweep import Stop, WorkloadSweep
from seatrial.text import listing, plural
from seatrial.workload import RankResult, Workload


def run_everywhere(run: Run, launcher: Launcher, nodes: Sequence[Node], workload: Workload) -> list[RankResult]:
    """The results of the nodes that were reached. Every node gets a row in the report."""
    fitting = [node for node in nodes if node.gpus >= workload.gpus or node.shared]
    if nodes and not fitting:
        most = max(node.gpus for node in nodes)
        raise Blocked(f"the script needs {plural(workload.gpus, 'GPU')}, and no {launcher.name} node has over {most}")
    stops = WorkloadSweep(run, launcher, workload).over(fitting)
    missed = defaultdict(list)
    for stop in stops:
        evidence.node(_row(stop))
        if stop.result is None:
            missed["could not run it" if stop.failure else stop.gap].append(stop.node.name)
    results = [stop.result for stop in stops if stop.result]
    gaps = "".join(f"; {gap}: {listing(names)}" for gap, names in sorted(missed.items()))
    account = f"the script ran on {len(results):,} of {plural(len(stops), f'{launcher.name} node')}{gaps}"
    if not results:
        example = next((f" ({s.node.name}: {s.failure or s.why})" for s in stops if s.failure or s.why), "")
        hint = next((stop.trouble.hint for stop in stops if stop.trouble), "")
        raise (Failed if any(stop.failure for stop in stops) else Blocked)(account + example, hint=hint)
    (evidence.caveat if missed else evidence.note)(account)
    return results


def _row(stop: Stop[RankResult]) -> NodeResult:
    if stop.result is None:
        return stop.without_result()
    return NodeResult(stop.node.name, "passed", f"ran the script, which exited with code {stop.result.exit_code}")
