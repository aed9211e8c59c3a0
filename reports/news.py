"""Which changes are worth a message: what got worse or recovered, and never the same thing twice."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from seatrial.records import NodeRecord
from seatrial.reports import changes, fleet, node_changes, node_wording, wording
from seatrial.reports.changes import Change
from seatrial.reports.check_changes import CheckChange
from seatrial.reports.node_changes import NodeChange
from seatrial.reports.past import Past
from seatrial.text import first

FEWEST_VALUES = 3  # with fewer earlier values, one odd night decides what is usual
MOST_NAMES = 100
_LONGEST = 500


@dataclass(frozen=True)
class Item:
    """A change, as a message carries it.

    Attributes:
        check: the id of a check that shows it, if one does.
        nodes: up to `MOST_NAMES` of the nodes that it is about; `node_count` counts them all.
        run: the id of the run that found it. `start` is when that run started.
    """

    kind: str
    direction: Literal["worse", "better"]
    subject: str
    detail: str
    run: str
    start: float
    check: str = ""
    system: str = ""
    nodes: list[str] = field(default_factory=list)
    node_count: int = 0


def find(past: Past) -> list[Item]:
    """What got worse, and then what recovered."""
    checks = changes.of_checks(filter(_is_news, past.changed_checks))
    found = [*_of_the_run(past), *(_item(past, change) for change in checks)]
    for group in node_changes.alike(_nodes(past)):
        (change,) = changes.of_nodes(group)
        found.append(_item(past, change, [each.node for each in group]))
    found += [*_waivers_ended(past), *_measurements(past)]
    return sorted(found, key=lambda item: item.direction != "worse")


def _item(past: Past, change: Change, nodes: list[NodeRecord] | None = None, *, better: bool = False) -> Item:
    names = sorted((node.name for node in nodes or ()), key=wording.natural)
    return Item(
        change.kind,
        "better" if better or changes.KINDS.get(change.kind) == "better" else "worse",
        first(change.subject, _LONGEST),
        first(change.detail, _LONGEST),
        past.run.run,
        past.run.start,
        first(change.check, _LONGEST),
        nodes[0].system if nodes else "",
        [first(name, 253) for name in names[:MOST_NAMES]],
        len(names),
    )


def _is_news(change: CheckChange) -> bool:
    """A waiver that covers `blocked` is for a check that comes and goes with the load on the cluster."""
    if change.kind == "newly blocked":
        return not change.check.waived
    if change.is_unblocked:
        return not (change.before and change.before.waived)
    return changes.KINDS[change.kind] in ("worse", "better")


def _nodes(past: Past) -> Iterator[NodeChange]:
    for change in past.changed_nodes:
        node = change.node
        if changes.KINDS[change.kind] in ("worse", "better"):
            yield change
        elif change.kind == "node added" and not fleet.is_out(node) and _was_listed(past, node):
            yield NodeChange("node recovered", node, "missing last time, and listed again")


def _was_listed(past: Past, node: NodeRecord) -> bool:
    return any(old.roll(node.system).record(node.name) for old in reversed(past.digests))


def _of_the_run(past: Past) -> Iterator[Item]:
    run, previous = past.run, past.previous
    if run.stopped and not (previous and previous.stopped):
        yield _item(past, Change("run stopped", run.stopped, ""))
    elif not run.stopped and previous and previous.stopped and not previous.checks:  # or else its checks recover
        yield _item(past, Change("run finished", "the run before it was stopped", previous.stopped), better=True)
    if run.left_behind and not (previous and previous.left_behind):
        yield _item(past, Change("left behind", run.left_behind[0], wording.clean_hint(run)))


def _waivers_ended(past: Past) -> Iterator[Item]:
    """What was waived now holds back the verdict. Waivers of nodes never apply to a run with `--nodes`."""
    if past.digest.named:
        return
    earlier = [old for old in reversed(past.digests) if not old.named]
    told = {change.check.id for change in past.changed_checks if _is_news(change)}
    waived: dict[tuple[str, str], bool] = {}
    for check in (check for old in earlier for check in old.run.checks):
        waived.setdefault((check.id, check.waived or check.outcome), bool(check.waived))
    for check in past.run.checks:
        by_nodes = any(row.standing == "failed" for row in check.nodes)  # then it is waived whenever those are busy
        if check.id not in told and not by_nodes and waived.get((check.id, check.outcome)):
            yield _item(past, Change("no longer waived", wording.full_title(check), check.reason, check.id))
    changed = {(c.node.system, c.node.name) for c in past.changed_nodes if changes.KINDS[c.kind] == "worse"}
    by_system = defaultdict(list)
    for node in past.records:
        if fleet.holds_back(past.run, node) and (node.system, node.name) not in changed:
            records = (old.roll(node.system).record(node.name) for old in earlier)
            last = next((old for old in records if old and fleet.is_out(old) and {*node.checks} <= {*old.checks}), None)
            if last and last.standing == "waived":
                by_system[node.system].append(node)
    for system, nodes in by_system.items():
        subject = f"{wording.system_title(system)}: {fleet.folded(node.name for node in nodes)}"
        yield _item(past, Change("no longer waived", subject, node_wording.reason(nodes[0])), nodes)


def _measurements(past: Past) -> Iterator[Item]:
    """A drift lasts until the usual value has caught up with it. Only its first run is news."""
    for check in past.run.checks:
        for now in check.measurements:
            earlier = past.values.get((check.id, now.name, now.unit), [])
            if len(earlier) < FEWEST_VALUES or not (kind := changes.drift(now, earlier)):
                continue
            last = replace(now, value=earlier[-1])
            if not changes.drift(last, earlier[:-1]):
                yield _item(past, changes.of_drift(kind, check, now, earlier))
