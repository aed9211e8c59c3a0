"""What is new about the checks. The runs are replayed in order, so each check meets the last run that tried it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from seatrial.records import CheckRecord
from seatrial.reports import fleet
from seatrial.reports.digest import Digest
from seatrial.reports.wording import when


class CheckChange(NamedTuple):
    """`before` is the earlier record that `check` is compared with, if there is one."""

    kind: str
    check: CheckRecord
    detail: str
    before: CheckRecord | None = None

    @property
    def is_unblocked(self) -> bool:
        return self.kind == "recovered" and bool(self.before and is_blocked(self.before))


@dataclass
class _Failure:
    """A failure that has not been seen to end. To pass on other nodes, such as those of `--nodes`, does not end it.

    Attributes:
        nodes: those that failed the check, and have not passed it since.
        of_site: a run without `--nodes` failed it, and blamed no node.
        hidden: the check has passed since, on other nodes.
    """

    since: float
    check: CheckRecord
    nodes: set[str] = field(default_factory=set)
    of_site: bool = False
    hidden: bool = False


@dataclass
class _Known:
    """`last_of_site` is its last record from a run without `--nodes`."""

    last: CheckRecord | None = None
    last_of_site: CheckRecord | None = None
    failure: _Failure | None = None


def has_failed(check: CheckRecord) -> bool:
    """Waived or not."""
    return check.outcome == "failed" or check.waived == "failed"


def is_blocked(check: CheckRecord) -> bool:
    """Waived or not."""
    return check.outcome == "blocked" or check.waived == "blocked"


def find(earlier: Sequence[Digest], now: Digest, checks: Sequence[CheckRecord]) -> list[CheckChange]:
    """The changes in `checks`, which are those of the run `now`. `earlier` has the oldest first."""
    known: dict[str, _Known] = defaultdict(_Known)
    for old in earlier:
        for check in old.run.checks:
            own = known[check.id]
            own.last, own.failure = check, _after(own.failure, check, old)
            own.last_of_site = own.last_of_site if old.named else check
    found = [change for check in checks if (change := _judge(check, known.pop(check.id, _Known()), now))]
    whole = now.run.selection.selected == now.run.selection.of
    latest = {check.id for old in earlier[-1:] for check in old.run.checks}
    for name, own in known.items():
        if own.last and own.failure and own.last.outcome != "not_applicable" and (name in latest or not whole):
            detail = f"failing since {when(own.failure.since)}, and not selected in this run"
            found.append(CheckChange("not rechecked", own.last, detail))
    return found


def _after(failure: _Failure | None, check: CheckRecord, run: Digest) -> _Failure | None:
    """What is left of `failure` after `check`, or the failure that begins with it."""
    if not (failure or has_failed(check)):
        return None
    roll = run.roll(check.system)
    nodes = failure.nodes.difference(roll.with_row(check.id, "passed")) if failure else set()
    if has_failed(check):
        failed = set(roll.with_row(check.id, "failed"))
        same = failure and (not failure.hidden or failed & nodes or (failure.of_site and not failed))
        of_site = bool(failure and failure.of_site) if run.named else not failed
        return _Failure(failure.since if failure and same else run.run.start, check, nodes | failed, of_site)
    assert failure
    if check.outcome != "passed":
        return _Failure(failure.since, failure.check, nodes, failure.of_site, failure.hidden)
    left_out = nodes.difference(roll.names) if run.named else set()
    untried = () if run.passed_by_list(check) else roll.with_row(check.id, "unproven")
    nodes = nodes.intersection(untried) | left_out
    of_site = failure.of_site and run.named and check.id in roll.rows
    return _Failure(failure.since, failure.check, nodes, of_site, hidden=True) if nodes or of_site else None


def _judge(check: CheckRecord, known: _Known, run: Digest) -> CheckChange | None:
    failure, left = known.failure, _after(known.failure, check, run)
    since = when(failure.since) if failure else ""
    last = known.last if run.named else known.last_of_site or known.last
    if has_failed(check):
        reason = check.reason + (f" ({check.waiver})" if check.waiver else "")
        if failure and left and left.since == failure.since:
            return CheckChange("still failing", check, f"since {since}: {reason}", failure.check)
        return CheckChange("new failure", check, reason, last)
    if check.outcome == "not_applicable":
        applied = known.last and known.last.outcome != "not_applicable"
        return CheckChange("no longer checked", check, check.reason, last) if applied else None
    if check.outcome != "passed":
        if failure and not (failure.hidden and last and last.outcome == "passed"):
            return CheckChange("not rechecked", check, f"failing since {since}, and blocked now: {check.reason}", last)
        return None if last and is_blocked(last) else CheckChange("newly blocked", check, check.reason, last)
    if left:
        where = fleet.folded(left.nodes) or "the whole site"
        return CheckChange("not rechecked", check, f"failing since {since}, and not tried on {where} in this run", last)
    if failure:
        return CheckChange("recovered", check, f"it had been failing since {since}", failure.check)
    if last and is_blocked(last) and not (run.named and last is known.last_of_site and not check.is_preflight):
        return CheckChange("recovered", check, "it could not be tried last time", last)
    return None
