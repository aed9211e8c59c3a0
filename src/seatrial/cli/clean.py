"""`seatrial clean`: remove what dead runs left, and spare everything else."""

import argparse
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from seatrial import cleanup, dead_runs, evidence, naming, waiting
from seatrial.cli import add_site_options
from seatrial.cli.connecting import visited
from seatrial.dead_runs import DeadRun
from seatrial.errors import BadInput, Blocked, Trouble
from seatrial.ledger import Thing
from seatrial.profile import Profile
from seatrial.run import RunFolder
from seatrial.sites import Site
from seatrial.systems import Systems
from seatrial.text import listing, plural, printable

PASSES = 3  # a request that was on its way when the run died may land after the first look
_UNLISTED = "a stopped run recorded it; it may already be gone"


@dataclass
class _Swept:
    """One system. `seen` has the names that it listed at any look."""

    taken: dict[Thing, str] = field(default_factory=dict)
    spared: Counter[str] = field(default_factory=Counter)
    seen: set[str] = field(default_factory=set)
    problem: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    add_site_options(parser)
    parser.add_argument("--run", metavar="ID", help="take this run's objects, expired or not, and no others")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    parser.epilog = "Exits 0 if it removed all that it may, 1 if something is left, 4 on a bad profile or ledger."


def main(args: argparse.Namespace) -> int:
    site = Site.choose(args.site, args.set)
    if args.run is not None and not naming.RUN_ID.fullmatch(args.run):
        raise BadInput(f"{args.run!r} is not a run id", hint="A run prints its id in its first line.")
    if args.run and RunFolder(args.run).is_alive():
        raise BadInput(
            f"run {args.run} is still going on this machine", hint="Interrupt it; it cleans up after itself."
        )
    dead = [run for run in dead_runs.find(site.name) if args.run in (None, run.folder.id)]
    parts = _running_parts() if site.profile is None else []
    swept: dict[str, _Swept] = {}
    if site.profile or parts:
        with visited(site, parts) as systems:
            names = systems.run.profile.systems
            results = waiting.side_by_side(lambda name: _sweep(systems, name, dead, args), names)
            swept = dict(zip(names, results, strict=True))
    for run in [] if args.dry_run else dead:
        _settle(run, site.profile, swept)
    _tell(swept, dry_run=args.dry_run)
    for note in evidence.current().caveats:
        print(f"Note: {note}")

    unsettled = any(result.problem for result in swept.values())
    if damage := [printable(run.damage) for run in dead if run.damage]:
        hint = "The ledger is kept. Upgrade seatrial, or remove by hand what it names and then its folder."
        if not unsettled:
            raise BadInput("\n".join(damage), hint=hint)
        print(*damage, hint, sep="\n")
    return 1 if unsettled else 0


def _running_parts() -> list[str]:
    """A lab that is down holds nothing, and is not started to be cleaned."""
    from seatrial.lab import visiting

    return [part for part, description in visiting.status().items() if part in description["profile"]]


def _sweep(systems: Systems, name: str, dead: list[DeadRun], args: argparse.Namespace) -> _Swept:
    result = _Swept()
    recorded = {thing.name: run.folder.id for run in dead for thing in run.things if thing.system == name}
    try:
        for passes_left in range(PASSES, -1, -1):
            found = systems[name].leftovers()
            listed = {(thing.kind, thing.name) for thing in found}
            result.seen |= {thing.name for thing in found}
            verdicts = {thing: cleanup.judge(thing, only_run=args.run) for thing in found}
            verdicts |= {t: (True, f"run {recorded[t.name]} is dead") for t in found if t.name in recorded}
            if passes_left == PASSES:
                here = [run for run in dead if run.used(systems.run.profile, name, result.seen) is not False]
                written = [thing for run in here for thing in run.things if thing.system == name]
                verdicts |= {t: (True, _UNLISTED) for t in written if (t.kind, t.name) not in listed}
            result.spared = Counter(why for take, why in verdicts.values() if not take)
            doomed = {thing: why for thing, (take, why) in verdicts.items() if take}
            if args.dry_run or not doomed:
                result.taken |= doomed
                break
            if passes_left:
                stuck = cleanup.attempt(systems, name, list(doomed))
            else:
                stuck = cleanup.Stuck(list(doomed), f"it is still there after {PASSES} tries")
            left = set(stuck.things if stuck else ())
            result.taken = {thing: why for thing, why in (result.taken | doomed).items() if thing not in left}
            if stuck:
                result.problem = f"{stuck} {stuck.hint}".strip()
                break
    except Trouble as trouble:
        result.problem = f"{trouble.reason} {trouble.hint}".strip()
    return result


def _settle(run: DeadRun, profile: Profile | None, swept: dict[str, _Swept]) -> None:
    """Strike off what is known to be gone, and remove the run's folder once that is everything."""
    left: set[Thing] = set()
    for system in sorted({thing.system for thing in run.things}):
        things = [thing for thing in run.things if thing.system == system]
        result = swept.get(system)
        if result and result.problem:
            left |= set(things)
        elif why := _elsewhere(run, profile, things, result):
            left |= set(things)
            if result:
                result.taken = {thing: why for thing, why in result.taken.items() if thing not in left}
            print(printable(f"kept the ledger of run {run.folder.id}, with {listing(map(str, things), 2)}: {why}"))
    if left or run.damage:
        with suppress(Blocked):
            run.folder.ledger.strike(thing for thing in run.things if thing not in left)
    else:
        run.folder.leave(remove=True)


def _elsewhere(run: DeadRun, profile: Profile | None, things: list[Thing], result: _Swept | None) -> str:
    """Why cleaning this site does not prove that the run's `things`, all of one system, are gone."""
    system = things[0].system
    if profile is None:
        return "it was not made on the lab" if run.addresses else ""
    if result is None:
        return f"this profile does not declare {system}"
    used = run.used(profile, system, result.seen)
    if used is False:
        return f"that run reached {system} at another address"
    if used is None and not dead_runs.have_expired(things):
        return "it may be for another site of this name, so it stays until its objects expire"
    return ""


def _tell(swept: dict[str, _Swept], *, dry_run: bool) -> None:
    verb = "would remove" if dry_run else "removed"
    told: set[tuple[str, str, str]] = set()  # Kubernetes also finds the pods that a ledger has under KAI
    for name, result in swept.items():
        for thing, why in result.taken.items():
            if (key := (thing.kind, thing.name, thing.where)) not in told:
                told.add(key)
                print(printable(f"{verb} {thing}: {why}"))
        for why, count in result.spared.items():
            print(printable(f"spared {plural(count, f'{name} object')}: {why}"))
        if result.problem:
            print(printable(f"could not clean {name}: {result.problem}"))
    if told or any(result.problem for result in swept.values()):
        print(f"{verb.capitalize()} {plural(len(told), 'object')}.")
    else:
        print("Nothing to remove.")
