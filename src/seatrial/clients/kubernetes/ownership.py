"""Records the objects that a check creates, and marks them so that they can be told from anyone else's.

A check may choose an object's name, and someone else may have that name before or after it. So the ledger holds a name
of the run's own instead, and the object carries that in a label. Only an object with the label is ever removed.
"""

import secrets

from seatrial import naming
from seatrial.clients.kubernetes.api import Api, Forbidden, Refused
from seatrial.clients.kubernetes.resources import Json, Resource, dig
from seatrial.ledger import Thing
from seatrial.profile.kubernetes import KubernetesSection
from seatrial.run import Run

ID_LABEL = "seatrial.io/id"
CORE = "core"  # the ledger has a marked object's kind with its group, as in `Job.batch` and `Secret.core`
_NAME_ANNOTATION = "seatrial.io/name"  # a copy of our object has our labels, but another name


class RecordingApi(Api):
    """An `Api` whose `create` goes through the ledger."""

    def __init__(self, run: Run, section: KubernetesSection) -> None:
        super().__init__(run, section)
        self._run = run

    def create(self, resource: Resource, body: Json, namespace: str = "", *, dry_run: bool = False) -> Json:
        """The object is removed when the check ends. One that was there already is returned, and left alone."""
        metadata = dict(body.get("metadata") or {})
        if not metadata.get("name") and metadata.get("generateName"):
            metadata["name"] = metadata.pop("generateName")[:57] + secrets.token_hex(3)  # so that a retry makes no twin
        if dry_run or "/" in resource.plural or not metadata.get("name"):  # nothing is stored
            return self.post(resource, body, namespace, dry_run=dry_run)
        return self.create_recorded(resource, {**body, "metadata": metadata}, namespace)[0]

    def create_recorded(
        self,
        resource: Resource,
        body: Json,
        namespace: str,
        *,
        shared: bool = False,
        system: str = "kubernetes",
        strict: bool = False,
    ) -> tuple[Json, bool]:
        """The object of that name, and whether this call made it."""
        run, metadata = self._run, dict(body["metadata"])
        name = metadata["name"]
        stamp = naming.read_name(name)
        is_unique = stamp is not None and stamp.run == run.id
        mark = name if is_unique and len(name) < 64 else run.name(name, shared=shared)
        metadata["labels"] = self._section.labels | (metadata.get("labels") or {}) | run.labels | {ID_LABEL: mark}
        metadata["annotations"] = (metadata.get("annotations") or {}) | {_NAME_ANNOTATION: name}

        by_hand = [t for t in run.ledger.pending() if (t.kind, t.name, t.where) == (resource.kind, name, namespace)]
        things = by_hand or [run.ledger.record(Thing(system, _kind(resource), mark, namespace), shared=shared)]
        try:
            stored = self.post(resource, {**body, "metadata": metadata}, namespace, strict=strict)
        except (Forbidden, Refused) as refusal:
            if not by_hand and (isinstance(refusal, Forbidden) or refusal.status < 500):
                run.ledger.strike(things)
            raise
        is_ours = mark_of(stored) == mark
        if not is_ours and not (by_hand and dig(stored, "metadata", "labels", naming.RUN_LABEL) == run.id):
            run.ledger.strike(things)
        return stored, is_ours


def mark_of(item: Json) -> str:
    """The name under which the ledger has this very object, or an empty string."""
    if dig(item, "metadata", "annotations", _NAME_ANNOTATION) != item["metadata"]["name"]:
        return ""
    return str(dig(item, "metadata", "labels", ID_LABEL, default=""))


def thing_of(system: str, resource: Resource, item: Json) -> Thing | None:
    """An object with a run's label, as a ledger would have it; None if no run made it."""
    name, namespace = item["metadata"]["name"], item["metadata"].get("namespace", "")
    if naming.read_name(mark := mark_of(item)):
        return Thing(system, _kind(resource), mark, namespace)
    return Thing(system, resource.kind, name, namespace) if naming.read_name(name) else None


def _kind(resource: Resource) -> str:
    return f"{resource.kind}.{resource.group or CORE}"
