"""Which nodes a run is about: those that each system lists when the run begins, less what the profile leaves out."""

from collections.abc import Collection
from dataclasses import asdict

from seatrial import nodenames, waiting
from seatrial.errors import BadInput, Trouble
from seatrial.launcher import Node
from seatrial.registry import TITLES
from seatrial.systems import Systems
from seatrial.text import listing


def nodes_of(systems: Systems, name: str) -> list[Node]:
    """The system's nodes in scope, listed once in a run."""
    run = systems.run

    def ask() -> list[dict[str, object]]:
        return [asdict(node) for node in systems[name].nodes_in_scope() if not run.profile.leaves_out(name, node.name)]

    return [Node(**row) for row in run.once(f"scope-{name}", ask)]  # type: ignore[arg-type]


def so_far(systems: Systems) -> dict[str, list[Node]]:
    """The nodes of the systems that have listed them. Contacts nothing."""
    run = systems.run
    return {name: nodes_of(systems, name) for name in run.profile.systems if run.has_done(f"scope-{name}")}


def require_named_nodes(systems: Systems, names: Collection[str]) -> None:
    """Raise `BadInput` if `--nodes` names a node that none of these systems has. One that is down may have any."""
    profile = systems.run.profile
    asked = [name for name in profile.systems if name in names]

    def listed(name: str) -> list[Node] | None:
        try:
            systems.preflight(name)
            return nodes_of(systems, name)
        except Trouble:
            return None  # its own checks will say why

    answers = waiting.side_by_side(listed, asked) if profile.only_nodes else [None]
    if None not in answers:
        known = [node.name for nodes in answers for node in nodes or []]
        if unknown := nodenames.unmatched(profile.only_nodes, known):
            where = listing((TITLES[name] for name in asked), separator=" or ") or "a system of the selected checks"
            raise BadInput(
                f"--nodes: there is no node {listing(unknown)} on {where}",
                hint="Give the scheduler's names, of nodes within the profile's partitions, queues or selector. "
                "For hardware that has not joined a scheduler yet, add a `machines` section.",
            )
