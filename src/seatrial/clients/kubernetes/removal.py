"""Deletes objects and sees them gone."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from seatrial import cleanup, evidence, naming, waiting
from seatrial.clients.kubernetes import discovery
from seatrial.clients.kubernetes.api import Api, Refused
from seatrial.clients.kubernetes.ownership import CORE, ID_LABEL, mark_of
from seatrial.clients.kubernetes.pods import Pod, PodHost
from seatrial.clients.kubernetes.resources import NAMESPACES, PODS, Json, Resource, dig
from seatrial.errors import Failed, Trouble, Unreachable
from seatrial.ledger import Thing
from seatrial.run import Run, RunFolder
from seatrial.text import listing, plural

_TRUST_THE_WATCH_FOR = 20.0  # seconds; it never hears of a pod that came and went while it was down
_STUCK = "A finalizer, or a node that is down, prevents the removal."


def labelled(api: Api, resource: Resource, namespace: str) -> list[tuple[str, str]]:
    """The name and namespace of each such object that any run made."""
    found = api.items(resource, namespace, labels=naming.RUN_LABEL, brief=True)
    return [(item["metadata"]["name"], item["metadata"].get("namespace", "")) for item in found]


def emptied_namespaces(api: Api) -> dict[str, str]:
    """Those of any run that stay Terminating only because an aggregated API is down, each with the cluster's words."""
    found = {}
    for item in api.items(NAMESPACES, labels=naming.RUN_LABEL):
        holding = [each for each in dig(item, "status", "conditions", default=[]) if each.get("status") == "True"]
        if [each["type"] for each in holding] == ["NamespaceDeletionDiscoveryFailure"]:
            found[item["metadata"]["name"]] = holding[0].get("message", "")
    return found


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
        names = [thing.name for thing in left if (thing.name, thing.where) in present]
        emptied = emptied_namespaces(api) if names and resource == NAMESPACES else {}
        for name in emptied.keys() & names:
            evidence.caveat(
                f"Namespace {name} is empty, and will be removed when an API that is down works again: {emptied[name]}"
            )
        return [name for name in names if name not in emptied]

    began = time.monotonic()
    if all(thing.name in followed for thing in left):
        patience = min(within / 2, _TRUST_THE_WATCH_FOR)
        with suppress(Trouble):
            waiting.wait(what, by_watch, _is_empty, within=patience, seen=_spell, pause=cluster.changes.pause)
            return

    def see_gone(seconds: float) -> None:
        waiting.wait(what, by_list, _is_empty, within=seconds, seen=_spell, hint=_STUCK, shortest_pause=0.5)

    try:
        see_gone(max(within / 2, within - (time.monotonic() - began)))
    except waiting.TimedOut:
        if resource != PODS:
            raise
        stuck = set(by_list())
        waiting.side_by_side(lambda t: _force(api, t, followed.get(t.name)), [t for t in left if t.name in stuck])
        see_gone(min(within, api.timeouts.call))


def _force(api: Api, thing: Thing, followed: Pod | None) -> None:
    """Or one dead kubelet would hold up each later clean-up and the namespace. It ends the container if it returns."""
    pod = api.find(PODS, thing.name, thing.where)
    if pod and not pod["metadata"].get("finalizers"):
        api.delete(PODS, thing.name, thing.where, uid=pod["metadata"]["uid"], force=True)
        node = dig(pod, "spec", "nodeName")
        evidence.caveat(f"The kubelet of {node} did not end a pod, which was deleted by force. It may still run there.")
        if followed:
            followed.forced = True


class Left(cleanup.UnknownKind):
    """Everything was removed but `things`."""

    def __init__(self, troubles: Mapping[Thing, Trouble]) -> None:
        super().__init__(list(troubles))
        self.reason = listing(dict.fromkeys(trouble.reason for trouble in troubles.values()), 3, "; ")
        self.hint = next((trouble.hint for trouble in troubles.values() if trouble.hint), self.hint)
        self.args = (self.reason,)


class AnyKind:
    """Removes objects of any kind with their dependants, each only if a run can be shown to have made it."""

    def __init__(self, api: Api, run: Run) -> None:
        self._api, self._run = api, run
        self._groups: dict[str, list[discovery.Kind]] = {}
        self._going: list[tuple[Thing, Resource, Json]] = []
        self._troubles: dict[Thing, Trouble] = {}

    def delete(self, things: Iterable[Thing]) -> None:
        """Trouble with one thing stops no other; `require_all_gone` raises it."""
        for thing in things:
            try:
                for kind in self._kinds_of(thing):
                    self._delete(thing, kind)
            except Unreachable as trouble:
                self._api.get("/api")  # raises, unless it is only this kind's add-on that is down
                self._troubles[thing] = trouble
            except Trouble as trouble:
                self._troubles[thing] = trouble

    def wait(self) -> None:
        def look() -> list[str]:
            self._going = [going for going in self._going if self._is_there(*going[1:])]
            return [metadata["name"] for _, _, metadata in self._going]

        if self._going:
            what, within = f"{plural(len(self._going), 'object')} to be gone", self._run.timeouts.cleanup
            try:
                waiting.wait(what, look, _is_empty, within=within, seen=_spell, hint=_STUCK, shortest_pause=0.25)
            except waiting.TimedOut as trouble:
                self._troubles |= {thing: trouble for thing, _, _ in self._going}

    def require_all_gone(self) -> None:
        if self._troubles:
            raise Left(self._troubles)

    def _kinds_of(self, thing: Thing) -> list[discovery.Kind]:
        """A kind that we once created and that is served no more has taken its objects with it."""
        word, _, group = thing.kind.partition(".")
        if group not in self._groups:
            api = self._api
            found = discovery.in_group(api, "" if group == CORE else group) if group else discovery.everything(api)
            self._groups[group] = found
        kinds = [k for k in self._groups[group] if word.lower() in (k.resource.kind.lower(), k.resource.plural)]
        if not kinds and not (group and naming.is_ours(thing.name)):
            raise Failed(f"the API server has no kind {thing.kind}")
        return kinds[:1] if kinds and not kinds[0].resource.group else kinds

    def _delete(self, thing: Thing, kind: discovery.Kind) -> None:
        resource, namespace = kind.resource, thing.where if kind.namespaced else ""
        found = self._list(resource, namespace, fields=f"metadata.name={thing.name}")
        if naming.is_ours(thing.name):
            if not found:
                marked = self._list(resource, namespace, labels=f"{ID_LABEL}={thing.name}")
                found = [item for item in marked if mark_of(item) == thing.name]
        elif not all(map(self._was_made_here, found)):
            raise Failed(
                f"nothing shows that this run made {resource.kind} {thing.name}",
                hint="Remove it by hand if it is yours. Create objects with `kubernetes.create`, which marks them.",
            )
        for metadata in (item["metadata"] for item in found):
            address = (resource, metadata["name"], metadata.get("namespace", ""))
            if "deletionTimestamp" in metadata or not self._api.delete(
                *address, uid=metadata["uid"], dependants_first=True
            ):
                self._going.append((thing, resource, metadata))

    def _was_made_here(self, item: Json) -> bool:
        """By this run or, for `seatrial clean`, by a dead run of this machine."""
        run = dig(item, "metadata", "labels", naming.RUN_LABEL, default="")
        return run == self._run.id or (bool(naming.RUN_ID.fullmatch(run)) and RunFolder(run).is_alive() is False)

    def _is_there(self, resource: Resource, metadata: Json) -> bool:
        found = self._list(resource, metadata.get("namespace", ""), fields=f"metadata.name={metadata['name']}")
        return any(item["metadata"]["uid"] == metadata["uid"] for item in found)

    def _list(self, resource: Resource, namespace: str, *, labels: str = "", fields: str = "") -> list[Json]:
        try:
            return list(self._api.items(resource, namespace, labels=labels, fields=fields, brief=True))
        except Refused as refusal:
            if refusal.status != 404:  # its CRD has just gone
                raise
        return []


def _is_empty(names: list[str]) -> bool:
    return not names


def _spell(names: list[str]) -> str:
    return f"still there: {listing(names, 3)}" if names else "gone"
