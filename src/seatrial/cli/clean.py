"""`seatrial clean`: remove what dead runs left, and spare everything else."""

import argparse
from collections import Counter
from dataclasses import dataclass, field

from seatrial import cleanup, naming, waiting
from seatrial.cli import add_site_options
from seatrial.cli.connecting import visited
from seatrial.errors import BadInput, Trouble
from seatrial.ledger import Thing
from seatrial.run import RunFolder
from seatrial.sites import Site
from seatrial.systems import Systems
from seatrial.text import plural, printable

PASSES = 3  # a request that was on its way when the run died may land after the first look
_UNLISTED = "a dead run's ledger has it, though it may be gone already"


@dataclass
class _Swept:
    taken: dict[Thing, str] = field(default_factory=dict)
    spared: Counter[str] = field(default_factory=Counter)
    problem: str = ""


def configure(parser: argparse.ArgumentParser) -> None:
    add_site_options(parser)
    parser.add_argument("--run", metavar="ID", help="take this run's objects, expired or not, and no others")
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")


def main(args: argparse.Namespace) -> int:
    site = Site.choose(args.site, args.set)
    if args.run is not None and not naming.RUN_ID.fullmatch(args.run):
        raise BadInput(f"{args.run!r} is not a run id", hint="A run prints its id in its first line.")
    if args.run and RunFolder(args.run).is_alive():
        raise BadInput(
            f"run {args.run} is still going on this machine", hint="Interrupt it; it cleans up after itself."
        )
    dead = [folder for folder in RunFolder.dead(site.name) if args.run in (None, folder.id)]
    parts = _running_parts() if site.profile is None else []
    swept: dict[str, _Swept] = {}
    if site.profile or parts:
        with visited(site, parts) as systems:
            names = systems.run.profile.systems
            results = waiting.side_by_side(lambda name: _sweep(systems, name, dead, args), names)
            swept = dict(zip(names, results, strict=True))
    _tell(swept, dry_run=args.dry_run)

    unsettled = {name for name, result in swept.items() if result.problem}
    for folder in [] if args.dry_run else dead:
        used = folder.ledger.systems()
        if not used & unsettled and (site.profile is None or used <= set(swept)):
            folder.leave(remove=True)
    return 1 if unsettled else 0


def _running_parts() -> list[str]:
    """A lab that is down holds nothing, and is not started to be cleaned."""
    from seatrial.lab import visiting

    return [part for part, description in visiting.status().items() if part in description["profile"]]


def _sweep(systems: Systems, name: str, dead: list[RunFolder], args: argparse.Namespace) -> _Swept:
    result = _Swept()
    written = [t for folder in dead for t in (*folder.ledger.pending(), *folder.ledger.kept()) if t.system == name]
    try:
        for _ in range(PASSES):
            found = systems[name].leftovers()
            listed = {(thing.kind, thing.name) for thing in found}
            verdicts = {thing: cleanup.judge(thing, only_run=args.run) for thing in found}
            verdicts |= {t: (True, _UNLISTED) for t in written if (t.kind, t.name) not in listed}
            result.spared = Counter(why for take, why in verdicts.values() if not take)
            doomed = {thing: why for thing, (take, why) in verdicts.items() if take and thing not in result.taken}
            if doomed and not args.dry_run:
                systems[name].remove(list(doomed))
            result.taken |= doomed
            if args.dry_run or not doomed:
                break
    except Trouble as trouble:
        result.problem = f"{trouble.reason} {trouble.hint}".strip()
    return result


def _tell(swept: dict[str, _Swept], *, dry_run: bool) -> None:
    verb = "would remove" if dry_run else "removed"
    for name, result in swept.items():
        for thing, why in result.taken.items():
            print(printable(f"{verb} {thing}: {why}"))
        for why, count in result.spared.items():
            print(printable(f"spared {plural(count, f'{name} object')}: {why}"))
        if result.problem:
            print(printable(f"could not clean {name}: {result.problem}"))
    total = sum(len(result.taken) for result in swept.values())
    if total or any(result.problem for result in swept.values()):
        print(f"{verb.capitalize()} {plural(total, 'object')}.")
    else:
        print("Nothing to remove.")
