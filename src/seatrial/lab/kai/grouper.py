"""The pod grouper: gives each pod the PodGroup of its top owner, with the minimum that KAI v0.17 gives that kind."""

from collections.abc import Awaitable, Callable, Iterator

from seatrial.lab.home import is_broken
from seatrial.lab.kai import names
from seatrial.lab.kai.installation import make
from seatrial.lab.kai.model import as_duration
from seatrial.lab.kai.view import View
from seatrial.lab.kubernetes.objects import (
    Object,
    annotations_of,
    dig,
    has_ended,
    is_ending,
    key_of,
    labels_of,
    name_of,
    namespace_of,
    reference_to,
    uid_of,
)

_TOPOLOGY = {
    "topology": "kai.scheduler/topology",
    "requiredTopologyLevel": "kai.scheduler/topology-required-placement",
    "preferredTopologyLevel": "kai.scheduler/topology-preferred-placement",
}


def work(view: View) -> Iterator[Awaitable[object]]:
    for pod in view.pods:
        ours = pod["spec"].get("schedulerName") == view.scheduler_name
        if ours and names.POD_GROUP not in annotations_of(pod) and not is_ending(pod) and not has_ended(pod):
            yield _group(view, pod)


def group_for(pod: Object, queue_label: str = names.QUEUE_LABEL, owner: Object | None = None) -> Object:
    """Raises ValueError if the owner states a minimum that makes no sense."""
    owner = owner or pod
    labels, annotations = labels_of(pod) | labels_of(owner), annotations_of(pod) | annotations_of(owner)
    spec: Object = {
        **_MINIMUMS.get(owner["kind"], lambda _: {"minMember": 1})(owner),
        "queue": labels.get(queue_label, "default-queue"),
        "priorityClassName": labels.get("priorityClassName") or pod["spec"].get("priorityClassName") or "train",
        "topologyConstraint": {
            key: note for key, name in _TOPOLOGY.items() if (note := annotations_of(owner).get(name))
        },
    }
    if preemptibility := labels.get("kai.scheduler/preemptibility"):
        spec["preemptibility"] = preemptibility
    if delay := annotations.get("kai.scheduler/preemption-delay"):
        spec["preemptionDelay"] = as_duration(delay)
    group = make("PodGroup", f"pg-{name_of(owner)}-{uid_of(owner)}", namespace_of(pod), spec=spec)
    group["metadata"] |= {"labels": labels_of(owner), "annotations": annotations_of(owner)}
    group["metadata"]["ownerReferences"] = [reference_to(owner)]
    return group


async def _group(view: View, pod: Object) -> None:
    if not (owner := pod if is_broken("kai-owners-ignored") else _top_owner(view, pod)):
        return
    try:
        group = group_for(pod, str(view.setting("global", "queueLabelKey", default=names.QUEUE_LABEL)), owner)
    except ValueError as error:
        await view.api.event(pod, names.GROUPER, "PodGrouperWarning", str(error), warning=True)
        return
    if owner is not pod and is_broken("kai-groups-not-owned"):
        del group["metadata"]["ownerReferences"]
    if not view.groups.get(key_of(group)):
        await view.create(group)
    await view.patch(pod, {"metadata": {"annotations": {names.POD_GROUP: name_of(group)}}})


def _top_owner(view: View, item: Object) -> Object | None:
    """None until the owner has been seen. A kind that the stand-in does not follow counts as no owner."""
    for reference in item["metadata"].get("ownerReferences", []):
        if reference["kind"] in _MINIMUMS:
            owner = view.mirrors[reference["kind"]].get(f"{namespace_of(item)}/{reference['name']}")
            return owner and _top_owner(view, owner)
    return item


def _stated(item: Object, default: int) -> int:
    if not (stated := str(dig(item, "metadata", "annotations", names.MIN_MEMBER, default=default))).isdecimal():
        raise ValueError(f'invalid min-member annotation value: strconv.ParseInt: parsing "{stated}": invalid syntax')
    return int(stated)


def _job_set(owner: Object) -> Object:
    jobs, subgroups = owner["spec"]["replicatedJobs"], []
    for job in jobs:
        name, replicas, template = job["name"], job.get("replicas", 1), job["template"]
        leaf = {"minMember": _stated(template, template["spec"].get("parallelism", 1)), "parent": name}
        subgroups += [{"name": name, "minSubGroup": replicas}]
        subgroups += [{"name": f"{name}-replica-{index}", **leaf} for index in range(replicas)]
    in_order = dig(owner, "spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
    return {"minSubGroup": min(len(jobs), _stated(owner, 1 if in_order else len(jobs))), "subGroups": subgroups}


def _pytorch_job(owner: Object) -> Object:
    spec = owner["spec"]
    counts = {role.lower(): each.get("replicas", 1) for role, each in spec["pytorchReplicaSpecs"].items()}
    elastic = dig(spec, "elasticPolicy", "minReplicas", default=sum(counts.values()))
    minimum = dig(spec, "runPolicy", "schedulingPolicy", "minAvailable", default=elastic)
    if "worker" in counts:
        counts["worker"] = max(0, minimum - counts.get("master", 0))
    return {"minMember": minimum, "subGroups": [{"name": name, "minMember": n} for name, n in sorted(counts.items())]}


def _ray_cluster(owner: Object) -> Object:
    groups = owner["spec"].get("workerGroupSpecs", [])
    if any(group.get("minReplicas", 0) > group.get("replicas", 0) for group in groups):
        raise ValueError("ray-cluster replicas for a workerGroupsSpec can't be less than minReplicas")
    counts = {"headgroup": 1} | {
        group["groupName"]: (group.get("minReplicas") or group.get("replicas", 0)) * group.get("numOfHosts", 1)
        for group in groups
    }
    subgroups = [{"name": name, "minMember": count} for name, count in counts.items() if count]
    return {"minMember": sum(counts.values()), "subGroups": subgroups}


_MINIMUMS: dict[str, Callable[[Object], Object]] = {
    "Job": lambda job: {"minMember": _stated(job, 1)},
    "JobSet": _job_set,
    "PyTorchJob": _pytorch_job,
    "RayCluster": _ray_cluster,
}
