"""Deletes objects and sees them gone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from seatrial import naming, waiting
from seatrial.clients.kubernetes.api import Api
from seatrial.clients.kubernetes.pods import Pod, PodHost
from seatrial.clients.kubernetes.resources import Resource
from seatrial.errors import Trouble
from seatrial.ledger import Thing
from seatrial.text import listing, plural

_TRUST_THE_WATCH_FOR = 20.0  # seconds; it never hears of a pod that came and went while it was down


def labelled(api: Api, resource: Resource, namespace: str) -> list[tuple[str, str]]:
    """The name and namespace of each such object that any run made."""
    found = api.items(resource, namespace, labels=naming.RUN_LABEL, brief=True)
    return [(item["metadata"]["name"], item["metadata"].get("namespace", "")) for item in found]


def remove(cluster: PodHost, resource: Resource, things: Sequence[Thing], followed: Mapping[str, Pod]) -> None:
    """`followed` are the pods whose going a watch will report."""
    api, within = cluster.api, cluster.run.timeouts.cleanup
    gone = waiting.side_by_side(lambda thing: api.delete(resource, thing.name, thing.where), things)
    left = [thing for thing, is_gone in zip(things, gone, strict=True) if not is_gone]
    what = f"{plural(len(left), resource.kind.lower())} to be gone"
    if not left:
        return

    def by_watch() -> list[str]:
        cluster.require_fresh()
        return [thing.name for thing in left if not followed[thing.name].state.gone]

    def by_list() -> list[str]:
        present = {found for where in {thing.where for thing in left} for found in labelled(api, resource, where)}
        return [thing.name for thing in left if (thing.name, thing.where) in present]

    if all(thing.name in followed for thing in left):
        patience = min(within / 2, _TRUST_THE_WATCH_FOR)
        with suppress(Trouble):
            waiting.wait(what, by_watch, _is_empty, within=patience, seen=_spell, pause=cluster.changes.pause)
            return
    hint = "A finalizer, or a node that is down, keeps an object from going."
    waiting.wait(what, by_list, _is_empty, within=within, seen=_spell, hint=hint, shortest_pause=0.5)


def _is_empty(names: list[str]) -> bool:
    return not names


def _spell(names: list[str]) -> str:
    return f"still there: {listing(names, 3)}" if names else "gone"
