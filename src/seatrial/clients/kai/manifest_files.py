"""Finds the workloads in the files of `kai.workloads`. Only what `allow_list` names leaves this module."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seatrial.clients.kai import allow_list
from seatrial.clients.kai.allow_list import RENDER_HINT
from seatrial.clients.kai.kinds import KINDS, MIN_MEMBER, RAY_CLUSTER
from seatrial.clients.kai.objects import FRACTION, GPU_MEMORY
from seatrial.clients.kai.site_workload import SiteWorkload
from seatrial.clients.kubernetes.resources import Json, dig
from seatrial.errors import BadInput, Blocked
from seatrial.profile.document import Text, read_documents
from seatrial.text import first, listing

_HOLD_A_RAY_CLUSTER = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}
_MAKES_PODS = re.compile(r"(?i)(job|set|cluster|application|workflow|deployment|inferenceservice|run)$")
_A_GPU = re.compile(r"gpu|/mig-")
_SKIP_GROUPER = "kai.scheduler/skip-podgrouper"
_LONGEST_JOB_NAME = 12  # beside our name and the indexes, in the 63 characters of a JobSet's pod
_KNOWN = listing([*KINDS, *_HOLD_A_RAY_CLUSTER], 20)
_ABOUT_OTHER_KINDS = {
    "CronJob": "KAI v0.17 gives the Jobs of a CronJob a minimum of 1, whatever their annotations. ",
    "Pod": "Bare pods are a gang only by the annotation pod-group-name, as in the check of gangs. ",
}


@dataclass
class Contents:
    """What a file holds: workloads, a reason for each thing that cannot be tried, and the kinds of the rest."""

    workloads: list[SiteWorkload] = field(default_factory=list)
    obstacles: list[Blocked] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


def read(path: Path, *, queue_label: str, gpu_resource: str) -> Contents:
    """It raises nothing, so no traceback can show the file's text."""
    found, reader = Contents(), _Reader(queue_label, gpu_resource)
    try:
        documents = list(_flattened(read_documents(path, what="manifest")))
    except BadInput as error:
        return Contents(obstacles=[Blocked(error.reason, hint=f"{error.hint} {RENDER_HINT}".strip())])
    listed = {uid for document in documents if isinstance(uid := dig(document, "metadata", "uid"), Text)}
    for document in documents:
        if _is_made_by(document, listed):
            continue
        kind, version = dig(document, "kind"), dig(document, "apiVersion")
        if not (isinstance(kind, Text) and isinstance(version, Text) and re.fullmatch(r"\w{1,63}", kind)):
            place = kind.origin.label if isinstance(kind, Text) else path
            reason = f"{place} holds something without a valid apiVersion and kind, which is not a Kubernetes object"
            found.obstacles.append(Blocked(reason, hint=RENDER_HINT))
            continue
        name = dig(document, "metadata", "name") or dig(document, "metadata", "generateName")
        title = f"{kind} {first(name, 63)}" if isinstance(name, Text) else str(kind)
        title += f" ({kind.origin.label})"
        try:
            if workload := reader.workload(document, title):
                found.workloads.append(workload)
            else:
                found.others.append(str(kind))
        except BadInput as error:
            found.obstacles.append(Blocked(f"{title} cannot be tried: {error.reason}", hint=error.hint))
    if not (found.workloads or found.obstacles):
        holds = f"only {listing(dict.fromkeys(found.others))}" if found.others else "it is empty"
        hint = f"In kai.workloads, list files with one of {_KNOWN}. {RENDER_HINT}"
        found.obstacles.append(Blocked(f"{path} holds no workload: {holds}", hint=hint))
    return found


def _is_made_by(document: Any, uids: set[Text]) -> bool:
    """`kubectl get` lists a JobSet's Jobs and their pods too. KAI groups those by the JobSet."""
    owners = dig(document, "metadata", "ownerReferences")
    return isinstance(owners, list) and any(str(dig(owner, "uid")) in uids for owner in owners)


def _flattened(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        if isinstance(document, list):
            yield from _flattened(document)
        elif str(dig(document, "kind")).endswith("List") and isinstance(document.get("items"), list):
            yield from _flattened(document["items"])
        elif document not in (None, {}):
            yield document


@dataclass
class _Reader:
    queue_label: str
    gpu_resource: str

    def workload(self, document: Json, title: str) -> SiteWorkload | None:
        """None for an object that could be no gang."""
        word, group = str(document["kind"]), document["apiVersion"].rpartition("/")[0]
        inner = _HOLD_A_RAY_CLUSTER.get(word, "")
        kind, spec = (RAY_CLUSTER, dig(document, "spec", inner)) if inner else (KINDS.get(word), document.get("spec"))
        templates: list[Json] = []

        def pod(template: Any, path: str) -> Json:
            templates.append(template)
            return self._pod(template, path)

        shapes = allow_list.specs(pod)
        if not kind or kind.resource.group != group or str(kind) not in shapes:
            is_one_server = group == "apps" and dig(document, "spec", "replicas") in (None, "0", "1")  # such as a Redis
            if is_one_server or not (_MAKES_PODS.search(word) or _has_containers(document.get("spec"))):
                return None
            hint = f"{_ABOUT_OTHER_KINDS.get(word, '')}Take it out of kai.workloads. The known kinds are {_KNOWN}."
            raise BadInput(f"seatrial does not know the kind {word} of {first(group, 80) or 'v1'}", hint=hint)
        if inner and spec is None:
            raise BadInput(f"it has no spec.{inner}", hint="List the manifest of the RayCluster that it uses.")
        manifest = {
            "metadata": allow_list.keep(document.get("metadata") or {}, allow_list.METADATA, "metadata"),
            "spec": allow_list.keep(spec, shapes[str(kind)], f"spec.{inner}".rstrip(".")),
        }
        if any(dig(each, "metadata", "annotations", _SKIP_GROUPER) == "true" for each in (document, *templates)):
            hint = "Take it out of kai.workloads. The checks of gangs cover PodGroups that are made by hand."
            raise BadInput(f"it has {_SKIP_GROUPER}, so its gang is a PodGroup that is made by hand", hint=hint)
        _shorten_job_names(manifest["spec"])
        queues = (dig(each, "metadata", "labels", self.queue_label) for each in (document, *templates))
        queue = next((first(name, 63) for name in queues if name and isinstance(name, Text)), "")
        workload = SiteWorkload(title, kind, manifest, queue, _misplaced(document, templates), _untried(document))
        if not workload.size:
            raise BadInput("it makes no pod", hint="Give it the size at which it runs.")
        return workload

    def _pod(self, template: Any, path: str) -> Json:
        kept: Json = allow_list.keep(template, allow_list.POD, path)
        containers = template["spec"].get("containers")
        if not (containers and isinstance(containers, list)):
            raise BadInput(f"{path}.spec has no containers", hint="Check its indentation.")
        amounts = (dig(each, "resources", part) for each in containers for part in ("limits", "requests"))
        asked = [key for each in amounts if isinstance(each, dict) for key in each if each[key] not in ("0", None)]
        shares = any(dig(template, "metadata", "annotations", key) for key in (FRACTION, GPU_MEMORY))
        whole = any(key == self.gpu_resource or _A_GPU.search(key) for key in asked)
        return kept | {"gpus": int(bool(whole or shares or template["spec"].get("resourceClaims")))}


def _has_containers(value: Any) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or _has_containers(list(value.values()))
    return isinstance(value, list) and any(map(_has_containers, value))


def _shorten_job_names(spec: Json) -> None:
    jobs = spec.get("replicatedJobs", [])
    names = {job["name"]: f"seatrial-{at}" for at, job in enumerate(jobs) if len(job["name"]) > _LONGEST_JOB_NAME}
    for named in (each for job in jobs for each in (job, *job.get("dependsOn", []))):
        named["name"] = names.get(named["name"], named["name"])


def _misplaced(document: Json, templates: list[Json]) -> str:
    """Where the manifest has the annotation for a gang, and KAI does not look for it."""
    if any(dig(each, "metadata", "labels", MIN_MEMBER) for each in (document, *templates)):
        return "as a label"
    return "on the pod template" * any(dig(each, "metadata", "annotations", MIN_MEMBER) for each in templates)


def _untried(document: Json) -> str:
    if document["kind"] not in _HOLD_A_RAY_CLUSTER:
        return ""
    submits = document["kind"] == "RayJob" and dig(document, "spec", "submissionMode") in (None, "K8sJobMode")
    warning = "; a KubeRay whose batchScheduler is KAI refuses its submissionMode, K8sJobMode"
    return "only its RayCluster was tried" + warning * submits
