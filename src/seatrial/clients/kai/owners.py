"""Submits Jobs, JobSets and other owners of pods, under the rules that keep our own pods from evicting anyone."""

import copy
from collections.abc import Callable

from seatrial import evidence
from seatrial.clients.kai import availability, templates
from seatrial.clients.kai.kinds import KINDS, Kind
from seatrial.clients.kai.owner import OWNER_LABEL, Owner, OwnerContext
from seatrial.clients.kai.queues import Queue
from seatrial.clients.kubernetes.api import Refused
from seatrial.clients.kubernetes.resources import Json
from seatrial.errors import Failed

_PRIORITY_LABELS = ("priorityClassName", "ray.io/priority-class-name")  # on an owner, they outrank its pods' class


class Owners:
    """Workloads whose pods a controller makes, and whose PodGroup KAI's pod grouper makes. `kai.owners` gives it.

    Example:
        kind = kai.owners.require("JobSet")
        jobset = kai.owners.submit(kind, kai.owners.example(kind), kai.queue(gpu_limit=2))
        jobset.wait_until_running()
    """

    def __init__(self, kai: OwnerContext) -> None:
        self._kai = kai
        self._submitted: list[str] = []

    def require(self, name: str) -> Kind:
        """The kind of that name, if it can be tried here.

        Raises:
            NotApplicable: it is not installed, not known to this release of KAI, or not permitted.
            Failed: in place of that if `kai.kinds` lists it; `NotAllowed` for a missing right.
        """
        kind = KINDS[name]
        if obstacle := availability.obstacle_to(self._kai.system, kind):
            raise obstacle.error(self._kai.system, kind)
        return kind

    def template(self, kind: Kind, *, gpus: int = 1) -> Json:
        """A pod template for that kind, whose pods hold their GPUs until they are deleted."""
        pod = self._kai.manifest("", "member", gpus=gpus)
        pod["spec"]["containers"][0]["name"] = kind.container
        return {"metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")}, "spec": pod["spec"]}

    def example(self, kind: Kind) -> Json:
        """A manifest for `submit`: a gang of two pods with one GPU each."""
        spec = kind.example(lambda: self.template(kind))
        return {"metadata": {"annotations": dict(kind.annotations)}, "spec": spec}

    def submit(
        self,
        kind: Kind,
        manifest: Json,
        queue: Queue,
        *,
        purpose: str = "",
        runs: bool | None = None,
        adjust: Callable[[Json], None] | None = None,
    ) -> Owner:
        """Create a copy of `manifest` in the run's namespace and under a name of the run. Do not wait for its pods.

        Each pod template goes through `Kai.pod_template`. Images, commands and volumes stay as they are.

        Args:
            purpose: a short word, for the name. Controllers add to the name, and allow 63 characters in all.
            runs: whether a pod that cannot start, or ends, is an error. By default, as the kind says.
            adjust: edits each pod template last. No rule of safety is applied to what it does.

        Raises:
            NotAllowed: a quota or a policy of the site refused it.
            Failed: it is malformed, or its webhook is down.
        """
        kai, manifest = self._kai, self.addressed(kind, manifest, queue.name, purpose or str(kind))
        name = manifest["metadata"]["name"]
        for part in kind.parts(manifest["spec"]):
            part.template.update(kai.pod_template(queue, part.template))
            part.template["metadata"]["labels"][OWNER_LABEL] = name
            if adjust:
                adjust(part.template)
        self._submitted.append(name)
        kai.cluster.quotas.hold(name, in_turn=kai.cluster.fitting.takes_turns)
        owner = Owner(kai, kind, manifest, queue, runs=kind.runs if runs is None else runs)
        owner.wait_for_room()
        evidence.on_failure(lambda: evidence.attach(f"manifest of {owner}", manifest))
        try:
            owner.stored = kai.create(manifest, strict=False)  # an older CRD may lack one of its fields
        except Refused as refusal:
            if refusal.status < 500:
                raise
            trouble = kai.cluster.not_admitted(f"{owner}", refusal)
            stopped = availability.verdict_on(owner.controllers or [], kind, kai.cluster.namespace)
            if isinstance(stopped, Failed):
                raise Failed(f"{stopped.reason}; {trouble.reason}", hint=stopped.hint) from None
            raise trouble from None
        return owner

    def addressed(self, kind: Kind, manifest: Json, queue: str, purpose: str) -> Json:
        """A copy with our name, queue and deadlines. KAI reads the owner's labels before those of its pods."""
        kai, manifest = self._kai, copy.deepcopy(manifest)
        section, settings, given = kai.cluster.section, kai.settings, manifest.get("metadata") or {}
        labels = section.labels | (given.get("labels") or {}) | settings.pool_labels | {settings.queue_label: queue}
        labels["kai.scheduler/preemptibility"] = "preemptible"  # a site's default for the kind may need quota
        metadata = {
            "name": kai.run.name(purpose),
            "labels": {key: value for key, value in labels.items() if key not in _PRIORITY_LABELS},
            "annotations": section.annotations | (given.get("annotations") or {}),
        }
        resource, spec = kind.resource, manifest["spec"]
        manifest = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec}
        if settings.preemption_delay:
            templates.delay_preemption(manifest)
        kind.limit(manifest, max(1, int(kai.run.timeouts.lifetime)))
        return manifest

    def close(self) -> None:
        while self._submitted:
            self._kai.cluster.quotas.release(self._submitted.pop())
