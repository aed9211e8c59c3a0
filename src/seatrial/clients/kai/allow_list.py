"""All that is taken from a site's manifest: the counts, names and annotations by which KAI groups its pods.

A copy is built up from these, and never by striking things out, so a field that nobody here has heard of is left
behind too. No message repeats a value that was refused, since it may be a secret.
"""

import re
from collections.abc import Callable
from typing import Any

from seatrial.clients.kai.kinds import MIN_MEMBER
from seatrial.clients.kubernetes.resources import Json
from seatrial.errors import BadInput
from seatrial.profile.document import Text

Shape = Callable[[Any, str], Any] | dict[str, "Shape"] | list["Shape"]
"""A reader of one value, the keys to keep of a mapping (`*` is any), or the shape of each item of a list."""

TOPOLOGY = "kai.scheduler/topology"
LEVELS = tuple(
    f"kai.scheduler/{scope}topology-{force}-placement"
    for scope in ("", "segment-")
    for force in ("required", "preferred")
)
RENDER_HINT = "If it is a template, list its output, as from `helm template`, `kustomize build` or `envsubst`."

_NUMBER = r"0|[1-9]\d{0,9}"
_MUST_HAVE = {"template", "name", "groupName", "replicatedJobs", "pytorchReplicaSpecs", "headGroupSpec", "spec"}


def keep(value: Any, shape: Shape, path: str) -> Any:
    """The part of `value` that `shape` names, as plain data. `path` is its place, for messages.

    Raises:
        BadInput: such a part is missing, or is not what the API server takes.
    """
    if callable(shape):
        return shape(value, path)
    if isinstance(shape, list):
        if not isinstance(value, list):
            raise BadInput(f"{path} must be a list", hint=RENDER_HINT)
        return [keep(item, shape[0], f"{path}[{at}]") for at, item in enumerate(value)]
    if not isinstance(value, dict):
        raise BadInput(f"{path} must hold keys with values", hint=RENDER_HINT)
    if "*" in shape:
        shape = {word(key, f"a key of {path}"): shape["*"] for key in value}
    if missing := [key for key in shape if key in _MUST_HAVE and value.get(key) is None]:
        raise BadInput(f"{path} has no {missing[0]}", hint="Check its indentation. A patch is not a whole manifest.")
    return {key: keep(value[key], each, f"{path}.{key}") for key, each in shape.items() if value.get(key) is not None}


def word(value: Any, path: str) -> str:
    return _matching(r"[A-Za-z0-9][\w./-]{0,316}", value, path, "a name")


def _count(value: Any, path: str) -> int:
    number = _matching(rf"(?:{_NUMBER})(?:\.0+)?", value, path, "a whole number")
    if not value.plain:
        raise BadInput(f"{path} is in quotes, and the API server takes only a number", hint="Remove the quotes.")
    return int(float(number))


def _count_as_text(value: Any, path: str) -> str:
    number = _matching(_NUMBER, value, path, "a whole number in quotes")
    if value.plain:
        raise BadInput(f"{path} is a number, and an annotation must be text", hint=f'Write "{number}", in quotes.')
    return number


def _flag(value: Any, path: str) -> bool:
    return _matching("(?i)true|false|yes|no", value, path, "true or false").lower() in ("true", "yes")


def _name_or_nothing(value: Any, path: str) -> str:
    return "" if value == "" else word(value, path)


def _matching(pattern: str, value: Any, path: str, what: str) -> str:
    if not (isinstance(value, Text) and re.fullmatch(pattern, value, re.ASCII)):
        raise BadInput(f"{path} must be {what}", hint=RENDER_HINT)
    return str(value)


_PLACEMENT: dict[str, Shape] = dict.fromkeys((TOPOLOGY, *LEVELS), _name_or_nothing)
METADATA: Shape = {"annotations": {MIN_MEMBER: _count_as_text, **_PLACEMENT}}


def specs(pod: Callable[[Any, str], Json]) -> dict[str, Shape]:
    """For each kind, what is kept of its `spec`. `pod` is to read the pod templates."""
    job: Shape = {"parallelism": _count, "completions": _count, "completionMode": word, "template": pod}
    replicated_job: Shape = {
        "name": word,
        "replicas": _count,
        "dependsOn": [{"name": word, "status": word}],
        "template": {"metadata": METADATA, "spec": job},
    }
    sizes: dict[str, Shape] = dict.fromkeys(("replicas", "minReplicas", "maxReplicas", "numOfHosts"), _count)
    return {
        "Job": job,
        "JobSet": {"startupPolicy": {"startupPolicyOrder": word}, "replicatedJobs": [replicated_job]},
        "PyTorchJob": {
            "pytorchReplicaSpecs": {"*": {"replicas": _count, "template": pod}},
            "elasticPolicy": {"minReplicas": _count, "maxReplicas": _count},
            "runPolicy": {"schedulingPolicy": {"minAvailable": _count}},
        },
        "RayCluster": {
            "headGroupSpec": {"template": pod},
            "workerGroupSpecs": [{"groupName": word, **sizes, "suspend": _flag, "template": pod}],
        },
    }


POD: Shape = {
    "metadata": {"annotations": {"kai.scheduler/segment-size": _count_as_text, **_PLACEMENT}},
    "spec": {"schedulerName": _name_or_nothing},
}
"""What is kept of a pod template. All else in a copy's pods is ours."""
