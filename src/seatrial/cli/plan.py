"""`seatrial plan`: what a run would do, for change review and for filling an image mirror."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import pytest

from seatrial import burn_in, nodenames
from seatrial.cli import add_site_options
from seatrial.cli.connecting import site_of, visited
from seatrial.cli.run import add_selection_options, pytest_arguments
from seatrial.fixtures import gate
from seatrial.fixtures.collecting import collect
from seatrial.fixtures.selection import describe
from seatrial.fleet import site as gpus
from seatrial.profile import Profile
from seatrial.records import CheckRecord
from seatrial.systems import TITLES, Systems
from seatrial.text import duration, plural, printable

_USUAL_GPUS = 8


@dataclass
class Plan:
    """`largest_check` is the most GPUs that one check reserves. Sweeps and workers together stay within `peak_gpus`."""

    site: str
    checks: list[dict[str, Any]]
    not_applicable: dict[str, str]
    largest_check: int
    peak_gpus: int
    images: list[str]
    nodes: str = ""
    burn_in: list[dict[str, Any]] = field(default_factory=list)


def configure(parser: argparse.ArgumentParser) -> None:
    add_site_options(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the plan as JSON")
    form.add_argument("--images", action="store_true", help="print only the images, one a line")
    add_selection_options(parser)


def main(args: argparse.Namespace) -> int:
    site = site_of(args)
    items = collect(pytest_arguments(args))
    with visited(site, {describe(item).system for item in items} & set(TITLES)) as systems:
        plan = _plan(items, systems)
    if args.json:
        print(json.dumps(asdict(plan), indent=1))
    elif args.images:
        print("".join(f"{image}\n" for image in plan.images), end="")
    else:
        _print(plan)
    return 0


def _plan(items: list[pytest.Item], systems: Systems) -> Plan:
    profile = systems.run.profile
    records = [describe(item) for item in items]
    reasons = {r.id: gate.inapplicable(item, r, profile) for item, r in zip(items, records, strict=True)}
    running = [record for record in records if not reasons[record.id]]
    sweeps = any("gpu" in record.markers and record.creates and not record.gpus for record in running)
    creating = {record.system for record in running if record.creates} & set(TITLES)
    images = [image for name in creating for image in systems[name].images()]
    images += gpus.images(profile) if "kubernetes" in creating else []
    return Plan(
        site=profile.name,
        checks=[{key: getattr(r, key) for key in ("id", "system", "proves", "creates", "gpus")} for r in running],
        not_applicable={check: reason for check, reason in reasons.items() if reason},
        largest_check=max((record.gpus for record in running), default=0),
        peak_gpus=profile.gpu_budget if sweeps else min(profile.gpu_budget, sum(record.gpus for record in running)),
        images=sorted(set(map(printable, images))),
        nodes=profile.only_nodes,
        burn_in=list(_burn_in(profile, running)),
    )


def _burn_in(profile: Profile, running: list[CheckRecord]) -> Iterator[dict[str, Any]]:
    """The time and budget for load and traffic. What the profile does not say of the nodes is assumed, and marked."""
    for system in profile.systems:
        markers = {marker for check in running if check.system == system for marker in check.markers}
        for nodes, cards in _declared(profile, system) or [(None, None)]:
            assumed = ["nodes"] * (not nodes) + ["gpus"] * (not cards)
            count = nodes or burn_in.batch_size(profile, 0)
            for estimate in burn_in.estimates(profile, markers, count, cards or _USUAL_GPUS):
                yield {"system": system, **asdict(estimate), "assumed": assumed}


def _declared(profile: Profile, system: str) -> list[tuple[int | None, int | None]]:
    """How many nodes with how many GPUs each, as far as `--nodes` or else `gpus.inventory` says."""
    if not profile.only_nodes:
        groups = [group for group in profile.gpus.inventory if group.system in (None, system)]
        return [(group.node_count or _count(group.nodes), group.count) for group in groups]
    names = nodenames.expand(profile.only_nodes)
    cards = Counter(group.count if (group := profile.gpus.group_of(system, name)) else None for name in names)
    return [(_count(names) and count, each) for each, count in cards.items()]


def _count(names: list[str]) -> int | None:
    return None if any(mark in name for name in names for mark in "*?[") else len(names)


def _print_burn_in(rows: list[dict[str, Any]]) -> None:
    print("Load and traffic, on idle nodes that are held whole:")
    for row in rows:
        nodes = f"{plural(row['nodes'], 'node')} with {plural(row['gpus'], 'GPU')} each" + " (assumed)" * bool(
            row["assumed"]
        )
        time = (
            f"about {duration(row['seconds'])}, {row['at_once']} at once" if row["at_once"] else "blocked by gpu_budget"
        )
        print(f"    {row['system']}, {row['marker']}, {nodes}: {time}.")
        print(f"        It needs gpu_budget {row['least_budget']}, and is quickest with {row['full_budget']}.")
    if any(row["assumed"] for row in rows):
        print("    For exact figures, name the nodes with --nodes and give their GPU count in gpus.inventory.")


def _print(plan: Plan) -> None:
    for check in plan.checks:
        holds = f"; holds {plural(check['gpus'], 'GPU')}" if check["gpus"] else ""
        print(f"{check['id']}\n    {check['proves']}\n    Creates {', '.join(check['creates']) or 'nothing'}{holds}.")
    if plan.not_applicable:
        print("\nNot applicable:")
    reasons = list(plan.not_applicable.values())
    for reason in dict.fromkeys(reasons):
        print(f"    {plural(reasons.count(reason), 'check')}: {reason}")
    print(f"\n{plural(len(plan.checks), 'check')} would run on {plan.site}.")
    if plan.nodes:
        print(f"Nodes: only {plan.nodes}. Checks that cannot be limited to them are left out.")
    print(f"Peak GPUs: {plan.peak_gpus} over all workers and sweeps; the largest check needs {plan.largest_check}.")
    if plan.burn_in:
        _print_burn_in(plan.burn_in)
    print("Images:" + ("".join(f"\n    {image}" for image in plan.images) or " none"))
