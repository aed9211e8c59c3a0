"""From what was found among the nodes to a row for each, and the outcome of the check."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from seatrial import blame, evidence
from seatrial.errors import Blocked, Busy, DidNotFinish, Failed, NodesFailed, NotAllowed, Trouble
from seatrial.fleet import readings
from seatrial.fleet.fabric.culprits import Diagnosis, Finding, names_of
from seatrial.fleet.fabric.engine import ERROR, HANG, REACH, Engine, Trial
from seatrial.profile import Profile
from seatrial.records import Cause, Fault, NodeResult
from seatrial.registry import TITLES
from seatrial.sweep import with_remedy
from seatrial.text import listing, plural

_REMEDIES = {
    REACH: "Check the node's cable, switch port, address and firewall.",
    HANG: "Look at the node's kernel log, and at the MTU and the error counters of its ports.",
    ERROR: "Look at the node's kernel log.",
}
_PATH = "Both ends are good with other nodes, so look at the switches and links between them."
_LATE = "its rank and the others did not start at the same time; raise fabric.join_time"


class Conclusion:
    """Gathers the findings of one check. `require_no_faults` records the rows and ends it."""

    def __init__(self, profile: Profile, system: str, engine: Engine) -> None:
        self._profile, self._engine = profile, engine
        self._subject = f"{engine.title} on {TITLES[system]}"
        self._remedies = {**readings.REMEDIES, **_REMEDIES, **engine.remedies}
        self._rows: dict[str, NodeResult] = {}
        self._missed: dict[str, Trouble] = {}
        self._faults: list[Trouble] = []  # those that are not any one node's
        self._shortfalls: list[Trouble] = []

    def fall_short(self, trouble: Trouble | None) -> None:
        if trouble:
            (self._faults if isinstance(trouble, Failed) else self._shortfalls).append(trouble)

    def missed(self, nodes: Sequence[str], trouble: Trouble) -> None:
        """A launch on these nodes failed, and not because of any one of them."""
        self._missed |= dict.fromkeys(nodes, trouble)

    def add(self, nodes: Sequence[str], answered: Sequence[Trial], found: Diagnosis) -> None:
        """The findings among like nodes."""
        for node in {node for trial in answered for node in trial.nodes}.intersection(nodes):
            self._rows[node] = NodeResult(node, "passed", f"no fault was found in {self._engine.title}")
        for node, finding in found.suspects.items():
            self._rows[node] = NodeResult(
                node, "unproven", f"{finding.text}; {_doubt(finding, found)}", cause="suspect"
            )
        for node, finding in found.blamed.items():
            self.blame(node, finding.kind, finding.text)
        for kind, finding in found.shared.items():
            if obstacle := self._engine.obstacles.get(kind):
                self.fall_short(Blocked(f"{obstacle.reason} ({finding.text})", hint=obstacle.hint))
            else:
                self.fall_short(Failed(f"{finding.text}; {_doubt(finding, found)}", hint=self._remedies[kind]))
        for path in found.paths:
            self.fall_short(Failed(f"the path between {names_of(path.nodes)} is at fault: {path.text}", hint=_PATH))
        alone = [finding for finding in found.suspects.values() if finding.kind not in found.shared]
        for finding in dict.fromkeys([*alone, *found.unconfirmed]):
            self.fall_short(Blocked(f"{finding.text}; {_doubt(finding, found)}", hint="Run the check again."))
        if found.passing:
            evidence.caveat(f"Seen once, and not on a retry alone: {listing((f.text for f in found.passing), 3, '; ')}")

    def blame(self, node: str, kind: str, text: str) -> None:
        self._rows[node] = NodeResult(node, "failed", text, faults=[Fault(node, kind, text)], cause="faulty")

    def blame_if_passed(self, node: str, kind: str, text: str) -> None:
        if node in self._rows and self._rows[node].standing == "passed":
            self.blame(node, kind, text)

    def add_the_rest(
        self,
        nodes: Sequence[str],
        left_out: Sequence[NodeResult],
        troubles: Mapping[str, Trouble],
        late: Collection[str],
    ) -> None:
        """Give each of `nodes` its row, in that order."""
        peers_ran = any(row.standing == "passed" for row in self._rows.values())
        rows = {row.name: row for row in left_out} | self._rows
        self._rows = {}
        for node in nodes:
            trouble, missed = troubles.get(node), self._missed.get(node)
            cause = blame.cause_of(trouble, peers_ran=peers_ran) if trouble else ""
            if trouble and cause == "faulty" and not (node in rows and rows[node].faults):
                self.blame(node, HANG if isinstance(trouble, DidNotFinish) else blame.kind_of(trouble), trouble.reason)
            elif node in rows:
                self._rows[node] = rows[node]
            elif trouble := trouble or missed:
                detail = with_remedy(trouble.reason, "refused", trouble.hint)
                self._rows[node] = NodeResult(node, "unproven", detail, cause=cause or _cause_for_all(trouble))
            else:
                detail = _LATE if node in late else "it failed with every partner"
                self._rows[node] = NodeResult(node, "unproven", detail, cause="not_reached")
        if refused := {n: troubles[n] for n, row in self._rows.items() if n in troubles and row.cause == "no_access"}:
            reason = _grouped((node, trouble.reason) for node, trouble in refused.items())
            self.fall_short(Blocked(reason, hint=next(iter(refused.values())).hint))

    def require_no_faults(self) -> None:
        """Record the rows.

        Raises:
            NodesFailed: some nodes are at fault, and nothing else is.
            Failed: a path is at fault, or the nodes cannot be told apart.
            Blocked: nothing is wrong, but too little is proven.
        """
        for row in self._rows.values():
            evidence.node(row)
        self._cover()
        shortfall = listing(dict.fromkeys(trouble.reason for trouble in self._shortfalls), 3, "; ")
        faults = [fault for row in self._rows.values() for fault in row.faults if row.cause == "faulty"]
        if faults or self._faults:
            if shortfall:
                evidence.caveat(f"Not proven: {shortfall}")
            reasons = [_grouped((fault.node, fault.text) for fault in faults), *(each.reason for each in self._faults)]
            hints = [blame.remedy(faults, "", self._remedies), *(each.hint for each in self._faults)]
            reason, hint = (
                listing(dict.fromkeys(filter(None, reasons)), 5, "; "),
                " ".join(dict.fromkeys(hints)).strip(),
            )
            if self._faults:
                raise Failed(reason, hint=hint)
            raise NodesFailed(reason, hint=hint, nodes=[fault.node for fault in faults], shortfall=shortfall)
        if shortfall:
            raise Blocked(shortfall, hint=" ".join(dict.fromkeys(trouble.hint for trouble in self._shortfalls)))

    def _cover(self) -> None:
        missed = [row for row in self._rows.values() if row.cause not in ("", "faulty", "suspect")]
        covered, total = len(self._rows) - len(missed), len(self._rows)
        line = f"the check of {self._subject} covers {covered:,} of {plural(total, 'node')}"
        line += f"; {_grouped((row.name, row.detail) for row in missed)}" if missed else ""
        (evidence.caveat if missed else evidence.note)(line)
        floor = 100 if self._profile.only_nodes else self._profile.gpus.min_coverage
        if (not covered or 100 * covered < floor * total) and not self._shortfalls:
            self.fall_short(Blocked(line, hint="The check needs idle nodes, and never queues for busy ones."))


def _cause_for_all(trouble: Trouble) -> Cause:
    return "busy" if isinstance(trouble, Busy) else "no_access" if isinstance(trouble, NotAllowed) else "not_reached"


def _doubt(finding: Finding, found: Diagnosis) -> str:
    if finding.kind not in found.shared:
        return "it could not be tried again alone"
    if sum(each.kind == finding.kind for each in found.suspects.values()) > 2:
        return "every pair has this fault, so the faulty node is unknown; the cause may be shared, such as a switch"
    return f"{names_of(finding.nodes)} need a third node to show which one is faulty"


def _grouped(reasons: Iterable[tuple[str, str]]) -> str:
    """Nodes with the same reason share a sentence."""
    alike = defaultdict(list)
    for node, reason in reasons:
        alike[reason].append(node)
    return listing((f"{listing(nodes)}: {reason.rstrip('.')}" for reason, nodes in alike.items()), 5, "; ")
