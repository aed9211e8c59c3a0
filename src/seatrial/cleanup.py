"""Removes what runs have created: from a ledger, or from the cluster's own listing."""

import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from seatrial import naming, waiting
from seatrial.errors import Blocked, Failed, Trouble
from seatrial.ledger import Thing
from seatrial.run import RunFolder
from seatrial.systems import Systems
from seatrial.text import duration, listing, printable


@dataclass(frozen=True)
class Stuck:
    """Things of one system that could not be removed, and why."""

    things: list[Thing]
    reason: str
    hint: str = ""

    def __str__(self) -> str:
        return printable(f"could not remove {listing(map(str, self.things), 4)}: {self.reason}")


class UnknownKind(Failed):
    """A system removed the things that it knows, and left `things`."""

    def __init__(self, things: list[Thing]) -> None:
        kinds = listing(dict.fromkeys(repr(thing.kind) for thing in things))
        super().__init__(
            f"seatrial cannot remove an object of kind {kinds} from {things[0].system}", hint="Remove it by hand."
        )
        self.things = things


def refuse_others(things: Sequence[Thing], *kinds: str) -> None:
    """For the end of `System.remove`: raise if any of `things` is not of the `kinds` that it has removed."""
    if others := [thing for thing in things if thing.kind not in kinds]:
        raise UnknownKind(others)


def remove(systems: Systems, things: Sequence[Thing]) -> list[Stuck]:
    """Remove `things`, systems side by side, striking from the ledger what went. One failure stops no other system."""

    def remove_from(system: str) -> Stuck | None:
        batch = [thing for thing in things if thing.system == system]
        stuck = attempt(systems, system, batch)
        left = set(stuck.things if stuck else ())
        with suppress(Blocked):  # a ledger that cannot be written to must not stop the clean-up
            systems.run.ledger.strike(thing for thing in batch if thing not in left)
        return stuck

    return [stuck for stuck in waiting.side_by_side(remove_from, dict.fromkeys(t.system for t in things)) if stuck]


def attempt(systems: Systems, system: str, things: list[Thing]) -> Stuck | None:
    """Remove `things` from one system, and say which of them are not known to be gone."""
    try:
        systems[system].remove(things)
    except UnknownKind as error:
        return Stuck(error.things, error.reason, error.hint)
    except Trouble as trouble:
        return Stuck(things, trouble.reason, trouble.hint)
    except Exception as error:
        return Stuck(things, f"{type(error).__name__}: {error}")
    return None


def of_run(things: Iterable[Thing], run_id: str) -> list[Thing]:
    """Those of a system's `leftovers` that this run made."""
    return [t for t in things if (stamp := naming.read_name(t.name)) and stamp.run == run_id and naming.is_ours(t.name)]


def judge(thing: Thing, *, only_run: str | None = None) -> tuple[bool, str]:
    """Whether `seatrial clean` may take `thing`, one of a system's `leftovers`, and why."""
    stamp = naming.read_name(thing.name)
    if stamp is None or not naming.is_ours(thing.name):
        return False, "its name is not one that seatrial gives"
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
