"""The kinds of workload that people submit, as data: where their pods are, and which releases of KAI make them a gang.

To add one, write an entry in `KINDS`, and name it in `KindName` and in deploy/rbac*.yaml.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seatrial.clients.kubernetes.resources import Json, Resource, dig

Release = tuple[int, ...]

MIN_MEMBER = "kai.scheduler/batch-min-member"
MEMBERS = 2
"""The pods of each kind's example."""

_ANNOTATED = ("metadata", "annotations", MIN_MEMBER)
_LIFETIME = object()  # stands for the seconds after which the run's things expire


class Part(NamedTuple):
    """A pod template inside a manifest, and how many pods are made from it at once."""

    name: str
    template: Json
    pods: int


@dataclass(frozen=True)
class Kind:
    """A kind of object whose controller makes pods.

    Attributes:
        parts: finds the pod templates in a `spec`.
        example: the `spec` of a gang of `MEMBERS` pods, given a function that returns a fresh pod template.
        annotations: those of the example.
        controller: part of the name of its controller's Deployment. Empty for a kind of Kubernetes itself.
        since: the first release of KAI that can make it a gang.
        runs: whether its pods run with any image, and without DNS.
        container: the name that its controller demands for the container.
        asks: where a manifest may state its own minimum, strongest first.
        suspend: where a queueing system, such as Kueue, holds it back.
        limits: values that end it after a killed run, and stop it from replacing pods. `*` is each item.
        injects: the requests of an init container that its controller adds.
    """

    resource: Resource
    parts: Callable[[Json], list[Part]]
    example: Callable[[Callable[[], Json]], Json]
    annotations: Mapping[str, str] = field(default_factory=dict)
    controller: str = ""
    since: Release = ()
    runs: bool = False
    container: str = "main"
    asks: tuple[tuple[str, ...], ...] = ()
    suspend: tuple[str, ...] = ("spec", "suspend")
    limits: Mapping[str, object] = field(default_factory=dict)
    injects: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.resource.kind

    def size(self, manifest: Json) -> int:
        """How many pods its controller makes at once."""
        return sum(part.pods for part in self.parts(manifest["spec"]))

    def asked(self, manifest: Json) -> str:
        """The minimum that the manifest itself states, as it is written, or an empty string."""
        return next((str(value) for path in self.asks if (value := dig(manifest, *path)) is not None), "")

    def limit(self, manifest: Json, lifetime: int) -> None:
        for path, value in self.limits.items():
            *parents, key = path.split(".")
            for parent in _walk(manifest["spec"], parents):
                parent[key] = lifetime if value is _LIFETIME else value


def read_release(version: str) -> Release:
    """`v0.16.8` is (0, 16, 8). Empty for a tag that names no release."""
    match = re.match(r"v?(\d+)\.(\d+)\.(\d+)", version)
    release = tuple(map(int, match.groups())) if match else ()
    return release if release >= (0, 1) else ()


def minimum_of(group: Json) -> int:
    """The fewest pods with which KAI starts a PodGroup, whether it counts pods or subgroups."""
    subgroups = dig(group, "spec", "subGroups", default=[])

    def least(level: Json, name: str | None) -> int:
        children = sorted(least(child, child["name"]) for child in subgroups if child.get("parent") == name)
        return max(int(level.get("minMember") or 0), sum(children[: level.get("minSubGroup")]))

    return least(group["spec"], None)


def _walk(value: Any, keys: list[str]) -> Iterator[Json]:
    if not keys:
        yield value
    elif keys[0] == "*":
        for item in value.values() if isinstance(value, dict) else value:
            yield from _walk(item, keys[1:])
    else:
        value[keys[0]] = value.get(keys[0]) or {}
        yield from _walk(value[keys[0]], keys[1:])


def _job(spec: Json, name: str = "pod", times: int = 1) -> Part:
    parallelism = dig(spec, "parallelism", default=1)
    return Part(name, spec["template"], times * min(parallelism, dig(spec, "completions", default=parallelism)))


def _ray_workers(group: Json) -> Part:
    replicas = max(dig(group, "replicas", default=0), dig(group, "minReplicas", default=0))
    replicas = 0 if group.get("suspend") else min(replicas, dig(group, "maxReplicas", default=replicas))
    return Part(group["groupName"], group["template"], replicas * dig(group, "numOfHosts", default=1))


JOB = Kind(
    Resource("Job", "jobs", "batch"),
    parts=lambda spec: [_job(spec)],
    example=lambda pod: {"parallelism": MEMBERS, "completions": MEMBERS, "template": pod()},
    annotations={MIN_MEMBER: str(MEMBERS)},
    since=(0, 14, 1),
    runs=True,
    asks=(_ANNOTATED,),
    limits={"backoffLimit": 0, "activeDeadlineSeconds": _LIFETIME, "ttlSecondsAfterFinished": _LIFETIME},
)
JOB_SET = Kind(
    Resource("JobSet", "jobsets", "jobset.x-k8s.io", "v1alpha2"),
    parts=lambda spec: [
        _job(job["template"]["spec"], job["name"], dig(job, "replicas", default=1)) for job in spec["replicatedJobs"]
    ],
    example=lambda pod: {
        "replicatedJobs": [{"name": "pod", "replicas": MEMBERS, "template": {"spec": {"template": pod()}}}]
    },
    annotations={MIN_MEMBER: str(MEMBERS)},  # only v0.15 needs it
    controller="jobset",
    since=(0, 13, 0),
    runs=True,
    asks=(_ANNOTATED,),
    limits={
        "replicatedJobs.*.template.spec.backoffLimit": 0,
        "replicatedJobs.*.template.spec.activeDeadlineSeconds": _LIFETIME,
        "ttlSecondsAfterFinished": _LIFETIME,
    },
)
PYTORCH_JOB = Kind(
    Resource("PyTorchJob", "pytorchjobs", "kubeflow.org"),
    parts=lambda spec: [
        Part(role.lower(), each["template"], dig(each, "replicas", default=1))
        for role, each in spec["pytorchReplicaSpecs"].items()
    ],
    # With a Master, each worker gets an init container that pulls an image of its own and breaks `restricted`.
    example=lambda pod: {"pytorchReplicaSpecs": {"Worker": {"replicas": MEMBERS, "template": pod()}}},
    controller="training-operator",
    container="pytorch",
    asks=(("spec", "runPolicy", "schedulingPolicy", "minAvailable"), ("spec", "elasticPolicy", "minReplicas")),
    suspend=("spec", "runPolicy", "suspend"),
    limits={
        "pytorchReplicaSpecs.*.restartPolicy": "Never",
        "runPolicy.activeDeadlineSeconds": _LIFETIME,
        "runPolicy.cleanPodPolicy": "All",
        "runPolicy.ttlSecondsAfterFinished": _LIFETIME,
    },
)
RAY_CLUSTER = Kind(
    Resource("RayCluster", "rayclusters", "ray.io"),
    parts=lambda spec: [
        Part("head", spec["headGroupSpec"]["template"], 1),
        *map(_ray_workers, spec.get("workerGroupSpecs") or []),
    ],
    example=lambda pod: {
        "headGroupSpec": {"rayStartParams": {}, "template": pod()},
        "workerGroupSpecs": [
            {"groupName": "worker", "rayStartParams": {}, "template": pod()}
            | dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), MEMBERS - 1)
        ],
    },
    annotations={"ray.io/overwrite-container-cmd": "true"},  # or KubeRay appends `ray start` to our command
    controller="kuberay-operator",
    injects={"cpu": "200m", "memory": "256Mi"},
)

KINDS = {str(kind): kind for kind in (JOB, JOB_SET, PYTORCH_JOB, RAY_CLUSTER)}
