"""Removes what runs have created: from a ledger, or from the cluster's own listing."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from seatrial import naming, waiting
from seatrial.errors import Trouble
from seatrial.ledger import Thing
from seatrial.run import RunFolder
from seatrial.systems import Systems
from seatrial.text import duration, listing, printable


@dataclass(frozen=True)
class Stuck:
    """Things of one system that could not be removed, and why."""

    things: list[Thing]
    reason: str

    def __str__(self) -> str:
        return printable(f"could not remove {listing(map(str, self.things), 4)}: {self.reason}")


def remove(systems: Systems, things: Sequence[Thing]) -> list[Stuck]:
    """Remove `things`, systems side by side, striking from the ledger what went. One failure stops no other system."""

    def remove_from(system: str) -> Stuck | None:
        batch = [thing for thing in things if thing.system == system]
        try:
            systems[system].remove(batch)
        except Exception as error:
            return Stuck(batch, error.reason if isinstance(error, Trouble) else f"{type(error).__name__}: {error}")
        systems.run.ledger.strike(batch)
        return None

    return [stuck for stuck in waiting.side_by_side(remove_from, dict.fromkeys(t.system for t in things)) if stuck]


def judge(thing: Thing, *, only_run: str | None = None) -> tuple[bool, str]:
    """Whether `seatrial clean` may take `thing`, and why."""
    stamp = naming.read_name(thing.name)
    if stamp is None:
        return False, "it is not named as seatrial names things"
    alive = RunFolder(stamp.run).is_alive()
    if alive:
        return False, f"run {stamp.run} is still going on this machine"
    if only_run:
        return (True, f"run {only_run} was named") if stamp.run == only_run else (False, f"it is run {stamp.run}'s")
    if alive is False:
        return True, f"run {stamp.run} is dead"
    left = stamp.expires - time.time()
    if left <= 0:
        return True, f"it expired {duration(-left)} ago"
    return False, f"run {stamp.run} may be alive elsewhere; it expires in {duration(left)}, or use --run {stamp.run}"
