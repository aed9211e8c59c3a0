"""The controllers of JobSet, Kubeflow's training operator and KubeRay, as far as they make Jobs and pods."""

import copy
import shlex
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

from seatrial.lab.home import is_broken
from seatrial.lab.kai import names
from seatrial.lab.kai.installation import make
from seatrial.lab.kai.view import View
from seatrial.lab.kubernetes.api import ApiError
from seatrial.lab.kubernetes.objects import Object, dig, is_ending, key_of, name_of, namespace_of, reference_to


def work(view: View) -> Iterator[Awaitable[object]]:
    for kind, (children, reason) in KINDS.items():
        if view.is_up(names.CONTROLLERS[kind], names.CONTROLLER_NAMESPACE):
            for owner in filter(_watched_by(view, names.CONTROLLERS[kind]), view.mirrors[kind]):
                if not (
                    is_ending(owner) or dig(owner, "spec", "suspend") or dig(owner, "spec", "runPolicy", "suspend")
                ):
                    yield _make_missing(view, owner, children(owner), reason)


def _watched_by(view: View, controller: str) -> Callable[[Object], bool]:
    deployment = view.deployments.get(f"{names.CONTROLLER_NAMESPACE}/{controller}")
    env = dig(deployment, "spec", "template", "spec", "containers")[0].get("env")
    return lambda owner: not env or {"name": "WATCH_NAMESPACE", "value": namespace_of(owner)} in env


async def _make_missing(view: View, owner: Object, children: Iterator[Object], reason: str) -> None:
    for child in children:
        try:
            if not view.mirrors[child["kind"]].get(key_of(child)):
                await view.create(child)
        except ApiError as error:
            await view.api.event(
                owner, names.CONTROLLERS[owner["kind"]], reason, f"Error creating: {error}", warning=True
            )


def _child(kind: str, owner: Object, suffix: str, template: Object, **spec: object) -> Object:
    child = make(kind, f"{name_of(owner)}-{suffix}", namespace_of(owner), spec=template["spec"] | spec)
    references = [reference_to(owner) | {"controller": True, "blockOwnerDeletion": True}]
    child["metadata"] = template.get("metadata", {}) | child["metadata"] | {"ownerReferences": references}
    return child


def _job_set(owner: Object) -> Iterator[Object]:
    for job in owner["spec"]["replicatedJobs"]:
        for index in range(job.get("replicas", 1)):
            yield _child("Job", owner, f"{job['name']}-{index}", job["template"])


def _pytorch_job(owner: Object) -> Iterator[Object]:
    roles = owner["spec"]["pytorchReplicaSpecs"]
    for role, each in roles.items():
        waits = role == "Worker" and "Master" in roles
        added = {"initContainers": [{"name": "init-pytorch", "image": "alpine:3.10"}]} if waits else {}
        for index in range(each.get("replicas", 1)):
            yield _child("Pod", owner, f"{role.lower()}-{index}", each["template"], **added)


def _ray_cluster(owner: Object) -> Iterator[Object]:
    yield _child("Pod", owner, "head", _ray_node(owner["spec"]["headGroupSpec"], "head"))
    for group in owner["spec"].get("workerGroupSpecs", []):
        ray = group["template"]["spec"]["containers"][0]
        waiter = {"name": "wait-gcs-ready", "image": ray["image"], "securityContext": ray.get("securityContext")}
        waiter["resources"] = {part: {"cpu": "200m", "memory": "256Mi"} for part in ("limits", "requests")}
        for index in range(max(group.get("replicas", 0), group.get("minReplicas", 0)) * group.get("numOfHosts", 1)):
            yield _child(
                "Pod",
                owner,
                f"{group['groupName']}-worker-{index}",
                _ray_node(group, "worker"),
                initContainers=[waiter],
            )


def _ray_node(group: Object, role: str) -> Object:
    """Its template, with the command that starts Ray. Only an image with `ray` in its name has the stand-in for it."""
    template: Object = copy.deepcopy(group["template"])
    template.setdefault("metadata", {}).setdefault("labels", {})["ray.io/node-type"] = role
    container, start = template["spec"]["containers"][0], "ray-is-not-installed start"
    env = {"LAB_RAY_GPUS": str(int(role == "worker"))}
    if "ray" in container["image"]:
        start = f"cp {shlex.quote(str(Path(__file__).with_name('ray_stand_in.py')))} ray.py && python3 ray.py --block"
    if role == "worker" and is_broken("kai-ray-worker-cannot-join"):
        start = "echo Failed to connect to GCS; exit 1"
    if is_broken("kai-ray-hides-the-gpu"):
        env["CUDA_VISIBLE_DEVICES"] = "NoDevFiles"
    env["KUBERAY_GEN_RAY_START_CMD"] = start
    container["env"] = [*container.get("env", []), *({"name": name, "value": value} for name, value in env.items())]
    return template


KINDS = {
    "JobSet": (_job_set, "JobCreationFailed"),
    "PyTorchJob": (_pytorch_job, "FailedCreatePod"),
    "RayCluster": (_ray_cluster, "FailedToCreateWorkerPod"),
}
"""What each controller makes of an owner, and the reason of its event if that is refused."""
