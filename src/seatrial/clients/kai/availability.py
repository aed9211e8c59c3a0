"""Whether a kind of workload can be tried here: it is installed, KAI knows it, we may use it, its controller runs."""

import re
from typing import Any, NamedTuple

from seatrial.clients.kai.context import Shared
from seatrial.clients.kai.install import read_component
from seatrial.clients.kai.kinds import Kind, Release, read_release
from seatrial.clients.kubernetes import discovery
from seatrial.clients.kubernetes.api import Api, Forbidden
from seatrial.clients.kubernetes.permissions import Permission, missing_verbs
from seatrial.clients.kubernetes.resources import DEPLOYMENTS, Json, dig
from seatrial.errors import Failed, NotAllowed, NotApplicable, Trouble

VERBS = "create get list delete"

_FIRST_WITH_DELAY = (0, 17, 0)
_GRANT = "Have an admin apply what `seatrial show deploy/rbac.yaml` prints"
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_NAMESPACE_FLAG = re.compile(r"(?:^| )--?(?:watch-)?namespace[= ](\S+)")
_NAMESPACE_VARIABLES = ("KUBEFLOW_NAMESPACE", "WATCH_NAMESPACE")


class Obstacle(NamedTuple):
    """Why a kind cannot be tried. `ours` if the site refuses our request, and not if it lacks something."""

    reason: str
    remedy: str
    ours: bool = False

    def error(self, system: Shared, kind: Kind) -> Trouble:
        """Only a kind that `kai.kinds` lists holds back the verdict."""
        if str(kind) not in system.section.kinds:
            return NotApplicable(self.reason)
        hint = f"{self.remedy}, or take {kind} out of kai.kinds."
        return (NotAllowed if self.ours else Failed)(self.reason, hint=hint)


class Controller(NamedTuple):
    """The Deployment of a kind's controller."""

    name: str
    namespace: str
    trouble: str
    watches: list[str]
    """The only namespaces that it serves. Empty for all, or if its arguments do not tell."""

    def __str__(self) -> str:
        return f"Deployment {self.namespace}/{self.name}"

    @property
    def hint(self) -> str:
        return f"Look at `kubectl -n {self.namespace} logs deployment/{self.name}`."

    def serves(self, namespace: str) -> bool:
        return not self.watches or namespace in self.watches


def release(system: Shared) -> Release:
    """The installed release of KAI. Empty if neither its image tags nor its features tell."""
    tagged = read_release(system.run.once("kai-version", system.version))
    return tagged or (_FIRST_WITH_DELAY if system.install.settings.preemption_delay else ())


def obstacle_to(system: Shared, kind: Kind) -> Obstacle | None:
    """What is known against the kind before anything is created. One process of the run asks."""
    found: list[Any] = system.run.once(f"kai-kind-{kind}", lambda: list(_find_obstacle(system, kind) or ()))
    return Obstacle(*found) if found else None


def too_old(kind: Kind, installed: str) -> Obstacle:
    return Obstacle(f"{installed} cannot start a {kind} as a gang: that came in {_tag(kind.since)}", "Upgrade KAI")


def stays_suspended(kind: Kind, stored: Json) -> bool:
    """Kueue suspends a workload when it is created, and resumes only one that names a queue of Kueue."""
    return bool(dig(stored, *kind.suspend)) and not dig(stored, "metadata", "labels", _KUEUE_LABEL)


def suspended(kind: Kind) -> NotAllowed:
    return NotAllowed(
        f"the site keeps our {kind} suspended, as Kueue does, so it gets no pods",
        hint=f"Set kubernetes.namespace to one that Kueue does not manage, or {_KUEUE_LABEL} in kubernetes.labels.",
    )


def controllers_of(api: Api, kind: Kind) -> list[Controller] | None:
    """Found by name, in any namespace. None for a kind of Kubernetes itself, or if we may not look."""
    if not kind.controller:
        return None
    try:
        names = {item["metadata"]["name"] for item in api.items(DEPLOYMENTS, brief=True)}
        matches = [name for name in sorted(names) if kind.controller in name]
        return [
            read_controller(item) for name in matches for item in api.items(DEPLOYMENTS, fields=f"metadata.name={name}")
        ]
    except Forbidden:
        return None


def read_controller(deployment: Json) -> Controller:
    name, namespace = deployment["metadata"]["name"], deployment["metadata"]["namespace"]
    container = deployment["spec"]["template"]["spec"]["containers"][0]
    given = _NAMESPACE_FLAG.findall(" ".join([*(container.get("command") or []), *(container.get("args") or [])]))
    for entry in container.get("env") or []:
        if entry["name"] in _NAMESPACE_VARIABLES:
            given.append(namespace if "valueFrom" in entry else entry.get("value", ""))
    watches = given[0].strip("\"'").split(",") if given and "$(" not in given[0] else []
    return Controller(name, namespace, read_component(name, deployment, namespace).trouble, list(filter(None, watches)))


def verdict_on(controllers: list[Controller], kind: Kind, namespace: str) -> Obstacle | Failed | None:
    """What these Deployments show about a workload in that namespace. None if one of them should serve it."""
    serving = [controller for controller in controllers if controller.serves(namespace)]
    if controllers and not serving:
        places = ", ".join(sorted({place for controller in controllers for place in controller.watches}))
        reason = f"the {kind} controller ({controllers[0]}) serves only namespace {places}"
        return Obstacle(reason, "Set kubernetes.namespace to one that it serves", ours=True)
    if serving and all(controller.trouble for controller in serving):
        return Failed(f"the {kind} controller is not working: {serving[0].trouble}", hint=serving[0].hint)
    return None


def _find_obstacle(system: Shared, kind: Kind) -> Obstacle | None:
    api, resource = system.cluster.api, kind.resource
    if kind.controller and resource not in (each.resource for each in discovery.in_version(api, resource.api_version)):
        reason = f"{kind} is not installed: the API server does not serve {resource} ({resource.version})"
        return Obstacle(reason, f"Install {kind.controller}")
    needed = Permission(VERBS, resource, "", system.cluster.section.namespace or "")
    try:
        verbs = missing_verbs(api, needed)
    except Forbidden as refusal:
        return Obstacle(f"we cannot ask whether the user may create a {kind}: {refusal.reason}", _GRANT, ours=True)
    if verbs:
        reason = f"the user may not {', '.join(verbs)} {needed.target}"
        return Obstacle(reason, _GRANT, ours=True)
    if kind.since and () < (installed := release(system)) < kind.since:
        return too_old(kind, f"KAI {_tag(installed)}")
    return None


def _tag(release: Release) -> str:
    return "v" + ".".join(map(str, release))
