"""`seatrial doctor`: is this site ready to be checked? Creates nothing."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

from rich.text import Text

from seatrial import cleanup, registry, scope, standings, waiting
from seatrial.cli import add_nodes_option, add_site_options
from seatrial.cli.connecting import site_of, visited
from seatrial.errors import Blocked, Trouble
from seatrial.fleet import site as gpus
from seatrial.profile import Profile
from seatrial.records import CheckRecord
from seatrial.reports.terminal import console
from seatrial.systems import TITLES, Finding, Systems
from seatrial.text import listing, plural, printable

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red"}


def configure(parser: argparse.ArgumentParser) -> None:
    add_site_options(parser)
    add_nodes_option(parser)
    parser.epilog = "Exits 0 if a run can go ahead, 1 if there is a problem, 4 if the profile is wrong."


def main(args: argparse.Namespace) -> int:
    with visited(site_of(args)) as systems:
        profile = systems.run.profile
        scope.require_named_nodes(systems, profile.systems)
        examined = waiting.side_by_side(lambda name: list(_examine(systems, name)), profile.systems)
    sections = {"Profile": list(_examine_profile(profile))}
    sections |= {TITLES[name]: findings for name, findings in zip(profile.systems, examined, strict=True)}

    out = console()
    for title, findings in sections.items():
        out.print(title, style="bold")
        for finding in findings:
            out.print(Text.assemble((f"  {finding.level:8}", _STYLES[finding.level]), printable(finding.text)))
            if finding.remedy:
                out.print(f"{'':10}Remedy: {printable(finding.remedy)}")
    levels = [finding.level for findings in sections.values() for finding in findings]
    out.print(f"{plural(levels.count('problem'), 'problem')}, {plural(levels.count('warning'), 'warning')}.")
    return 1 if "problem" in levels else 0


def _examine_profile(profile: Profile) -> Iterator[Finding]:
    yield Finding("ok", f"{profile.name} is valid, and declares {', '.join(profile.systems)}")
    if profile.disruptive:
        remedy = "Remove `disruptive: true` if others are using the cluster."
        yield Finding("warning", "checks that may evict other people's work will run", remedy)
    for waiver in profile.waivers:
        if waiver.expired:
            yield Finding(
                "warning", f"the waiver for {waiver.subject} expired on {waiver.expires}", "Renew or remove it."
            )


def _examine(systems: Systems, name: str) -> Iterator[Finding]:
    try:
        info = systems.preflight(name)
        about = [info.version, *(f"{key}: {fact}" for key, fact in info.facts.items())]
        yield Finding("ok", "; ".join(filter(None, ["reached, and our credentials are accepted", *about])))
        with registry.blamed_on_plugin(name):
            yield from systems[name].examine()
        yield from _examine_nodes(systems, name)
        yield from gpus.examine(systems, name)
        yield from gpus.examine_holding(systems, name)
        if litter := [thing for thing in systems[name].leftovers() if cleanup.judge(thing)[0]]:
            yield Finding("warning", f"earlier runs left {plural(len(litter), 'object')}", "Run `seatrial clean`.")
    except Trouble as trouble:
        yield Finding("problem", trouble.reason, trouble.hint or f"Check the profile's {name} section, and the system.")


def _examine_nodes(systems: Systems, name: str) -> Iterator[Finding]:
    """The standings that the scheduler's own list would give, by the rules of a run."""
    profile = systems.run.profile
    try:
        rows = [node.as_listed() for node in scope.nodes_of(systems, name)]
    except Blocked:
        return  # a missing permission, which the system's own findings name
    groups = defaultdict(list)
    for node in standings.of_nodes([CheckRecord("", name, nodes=rows)], {}, profile):
        if node.cause != "not_selected":
            holds_back = node.rejects or node.leaves_doubt or bool(profile.only_nodes)
            groups[node.cause, holds_back].append(f"{node.name}: {'; '.join(filter(None, [node.reason, node.excuse]))}")
    for (cause, holds_back), nodes in groups.items():
        text = f"{len(nodes):,} of {plural(len(rows), 'node')} {cause.replace('_', ' ')}: {listing(nodes, 4, '; ')}"
        if holds_back:
            allow = "" if profile.only_nodes else f" Or use a waiver, max_unavailable or {name}.ignore_nodes."
            yield Finding("problem", text, f"A run is not accepted until they take our work.{allow}")
        else:
            yield Finding("warning", text, "They will not be tested.")
