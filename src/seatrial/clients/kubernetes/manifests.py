"""Our pod: the shipped manifest, fitted to the site."""

import copy
from functools import cache
from typing import TYPE_CHECKING

import yaml

from seatrial import scenarios
from seatrial.clients.kubernetes.resources import Json

if TYPE_CHECKING:
    from seatrial.profile.kubernetes import KubernetesSection


def load(scenario: str) -> Json:
    """A fresh copy of a shipped manifest."""
    return copy.deepcopy(_parsed(scenario))


def pod_manifest(
    section: "KubernetesSection", metadata: Json, script: str, *, gpus: int, lifetime: float, image: str | None = None
) -> Json:
    pod = load("kubernetes/pod.yaml")
    pod["metadata"] = {**metadata, "annotations": dict(section.annotations)}
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    container["image"] = image or section.image
    container["command"].append(script.replace("$", "$$"))  # a kubelet reads $$ as $, and $(NAME) as a variable
    container["resources"] = {part: dict(amounts) for part, amounts in section.resources.items()}
    if gpus:
        container["resources"].setdefault("limits", {})[section.gpu_resource] = str(gpus)
    spec["activeDeadlineSeconds"] = max(1, int(lifetime))
    spec["nodeSelector"] = dict(section.node_selector)
    spec["imagePullSecrets"] = [{"name": name} for name in section.pull_secrets]
    spec["tolerations"] = tolerations(section)
    if section.runtime_class:
        spec["runtimeClassName"] = section.runtime_class
    if section.run_as_user != "auto":
        spec["securityContext"]["runAsUser"] = section.run_as_user
    return pod


def tolerations(section: "KubernetesSection") -> list[Json]:
    return [{"key": section.gpu_resource, "operator": "Exists"}] + [
        {**toleration.model_dump(exclude_defaults=True), "operator": "Exists" if toleration.any_value else "Equal"}
        for toleration in section.tolerations
    ]


@cache
def _parsed(scenario: str) -> Json:
    manifest: Json = yaml.safe_load(scenarios.read(scenario))
    return manifest
