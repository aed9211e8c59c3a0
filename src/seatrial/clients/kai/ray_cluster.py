"""A small RayCluster with real Ray in it. Its head runs a driver, and the driver's log is the proof."""

import json
import math
import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from seatrial import evidence, redaction, scenarios, scripts, waiting
from seatrial.clients.kai.client import Kai
from seatrial.clients.kai.kinds import RAY_CLUSTER
from seatrial.clients.kai.objects import NO_ROOM
from seatrial.clients.kai.queues import Queue
from seatrial.clients.kai.workloads import KaiPod
from seatrial.clients.kubernetes.api import Refused
from seatrial.clients.kubernetes.manifests import drop_gpu_runtime
from seatrial.clients.kubernetes.nodes import describe
from seatrial.clients.kubernetes.pods import StartTimedOut
from seatrial.clients.kubernetes.resources import Json, dig
from seatrial.errors import Busy, CannotRun, DidNotFinish, DidNotStart, Failed, Trouble
from seatrial.text import duration, last, printable
from seatrial.visibility import VisibleGpus

_RAY_USER = 1000  # in Ray's own images, only this user can read where Ray is installed
_START = {"num-cpus": "0", "object-store-memory": "100000000", "node-name": "$SEATRIAL_POD"}
_HEAD = {"num-gpus": "0", "include-dashboard": "false"}
_NO_PROBE = {"exec": {"command": ["sh", "-c", ":"]}}  # or KubeRay adds its own, which need the dashboard and wget
_EVENT = re.compile(r"^@seatrial (\{.*\})$", re.MULTILINE)
_NO_RAY = re.compile(r"No module named '?ray")
_CANNOT_EXECUTE = (126, 127)
_IMAGE_HINT = "Set kai.ray_image to an image that the nodes can pull, with bash, python3 and ray on its PATH."


class RayCluster:
    """A head without a GPU, and workers with one each. `owner` is the submitted workload."""

    def __init__(self, kai: Kai, queue: Queue, workers: int) -> None:
        kind = kai.owners.require(str(RAY_CLUSTER))
        kai.capacity.require_safe_to("ask for the CPU and memory that Ray needs")
        self._kai, self._within = kai, kai.timeouts.start
        self.owner = kai.owners.submit(kind, manifest(kai, workers), queue, purpose="ray", runs=True)

    def wait_until_bound(self) -> None:
        try:
            self.owner.wait_until_bound()
        except StartTimedOut:
            if refusal := next((r for pod in self.owner.members for r in pod.refusals() if r.reason == NO_ROOM), None):
                hint = "Lower kai.ray_resources, or run when the cluster is less busy."
                raise Busy(f"no node has room for Ray's pods: {refusal}", hint=hint) from None
            raise
        except CannotRun as error:
            raise _of_the_image(error) from None

    def run_on_each_worker(self) -> dict[KaiPod, VisibleGpus]:
        """Wait for Ray to start and for each worker's task. Returns the GPUs that each task saw."""
        pods = self.owner.members
        head = next(pod for pod in pods if pod.state.labels.get("ray.io/node-type") == "head")
        workers = [pod for pod in pods if pod is not head]
        evidence.on_failure(partial(_attach_logs, pods))
        try:
            head.wait_until_running()
            connected = self._await("Ray's head to start", head, head, "connected", self._why_no_head)
            evidence.note(f"Ray {connected['version']} runs on {head.node}.")
            return {pod: self._task_of(pod, head) for pod in workers}
        except CannotRun as error:
            raise _of_the_image(error) from None

    def has_whole_cards(self, pod: KaiPod) -> bool:
        node = self._kai.cluster.gpu_node(pod.node)
        return bool(node and not describe(node).shared)

    def _task_of(self, worker: KaiPod, head: KaiPod) -> VisibleGpus:
        self._await(f"the Ray worker on {worker.node} to join", head, worker, "joined", self._why_not_joined)
        ran = self._await(f"a GPU task to end on {worker.node}", head, worker, "ran", self._why_no_result)
        if "error" in ran:
            reason = f"a GPU task failed in the Ray worker on {worker.node}: {_words(ran['error'])}"
            raise DidNotFinish(reason, node=worker.node)
        if ran["ran_in"] != worker.name:
            raise Failed(f"Ray ran the task for pod {worker.name} in pod {ran['ran_in']}")
        evidence.attach(f"GPUs of {worker}", ran["listing"])
        return VisibleGpus.read(ran["listing"], ran["variable"], free_form=True)

    def _await(self, what: str, head: KaiPod, pod: KaiPod, event: str, why: Callable[[KaiPod], Trouble]) -> Json:
        """The driver's event about `pod`."""

        def look() -> Json:
            self._kai.guarded(None)
            events = events_of(head)
            about = (each for each in events if each["event"] == event and each.get("pod", head.name) == pod.name)
            if not (found := next(about, {})) and pod is not head and pod.state.running:
                events_of(pod)
            return found

        return waiting.wait(
            what,
            look,
            within=self._within,
            seen=lambda found: event if found else pod.state.summary()[0],
            explain=lambda _: why(pod),
            shortest_pause=0.5,
        )

    def _why_no_head(self, head: KaiPod) -> Trouble:
        reason = f"Ray's head on {head.node} did not answer within {duration(self._within)}: {_words(head.log())}"
        return DidNotStart(reason, hint="See its attached log. If it is only slow, raise kai.ray_resources.")

    def _why_not_joined(self, worker: KaiPod) -> Trouble:
        late = f"the Ray worker on {worker.node} did not join its head within {duration(self._within)}"
        starting = dig(worker.state.raw, "status", "initContainerStatuses", default=[])
        if waits := next((each["name"] for each in starting if dig(each, "state", "running")), ""):
            hint = "Look at cluster DNS, the pod network of that node, and the NetworkPolicies of the namespace."
            return DidNotStart(f"{late}: its init container {waits} cannot reach the head", hint=hint, node=worker.node)
        if worker.state.running:
            hint = "Head and workers must reach each other's ports. Look at the pod network and at NetworkPolicies."
            return DidNotStart(f"{late}: {_words(worker.log())}", hint=hint, node=worker.node)
        hint = "Ray's images are large. If the node is still pulling it, raise timeouts.start."
        seen = "; ".join([worker.state.summary()[0], *worker.events()[-2:]])
        return DidNotStart(f"{late}; last seen: {seen}", hint=hint, node=worker.node)

    def _why_no_result(self, worker: KaiPod) -> Trouble:
        reason = f"a GPU task did not end within {duration(self._within)} in the Ray worker on {worker.node}"
        hint = f"`{self._kai.cluster.section.list_gpus}` may be hanging there, or the head cannot reach the worker."
        return DidNotFinish(reason, hint=hint, node=worker.node)


def manifest(kai: Kai, workers: int) -> Json:
    """Anyone who reaches a Ray without a token can run code in it. Releases before 2.52 ignore the token."""
    redaction.register(token := secrets.token_hex(32))
    driver = scenarios.read("kai/ray_driver.py")
    head = {"rayStartParams": _START | _HEAD, "template": _template(kai, token, 0, driver, workers)}
    group = {"rayStartParams": _START | {"num-gpus": "1"}, "template": _template(kai, token, 1, "", workers)}
    counts = dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), workers)
    spec = {"headGroupSpec": head, "workerGroupSpecs": [{"groupName": "gpu", **counts, **group}]}
    return {"metadata": {"annotations": dict(RAY_CLUSTER.annotations)}, "spec": spec}


def events_of(pod: KaiPod) -> list[Json]:
    """What our programs in the pod have printed. Raises if Ray or the driver has ended with an error."""
    try:
        log = pod.log()
    except Refused:  # it may just have been evicted; the next look says so
        return []
    return read_events(log, pod.node)


def read_events(log: str, node: str) -> list[Json]:
    events = []
    for match in _EVENT.finditer(log):
        with suppress(ValueError):  # Ray writes to the same log, also in the middle of a line
            events.append(event := json.loads(match[1]))
            if event["event"] == "failed":
                said = _EVENT.sub("", log[: match.start()])
                reason = f"`{event['program']}` ended with status {event['status']} on {node}: {_words(said)}"
                if event["status"] in _CANNOT_EXECUTE or _NO_RAY.search(said):
                    raise CannotRun(reason, node=node)
                raise DidNotFinish(reason, hint="See the attached log. If memory ran out, raise kai.ray_resources.")
    return events


def _template(kai: Kai, token: str, gpus: int, driver: str, workers: int) -> Json:
    section, patience = kai.cluster.section, math.ceil(kai.timeouts.start)
    script = scripts.variables(
        driver=driver, workers=workers, list_gpus=section.list_gpus, lifetime=int(kai.timeouts.lifetime)
    )
    script += scenarios.read("kai/ray.sh")
    pod = kai.cluster.manifest("ray", script, gpus=gpus, image=kai.section.ray_image)
    spec, container = pod["spec"], pod["spec"]["containers"][0]
    for part, amounts in kai.section.ray_resources.items():
        container["resources"].setdefault(part, {}).update(amounts)
    container["env"] = [
        *(container.get("env") or []),
        {"name": "SEATRIAL_POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "RAY_AUTH_MODE", "value": "token"},
        {"name": "RAY_AUTH_TOKEN", "value": token},
        {"name": "RAY_USAGE_STATS_ENABLED", "value": "0"},
        {"name": "RAY_agent_register_timeout_ms", "value": str(patience * 1000)},
    ]
    container |= dict.fromkeys(("livenessProbe", "readinessProbe"), _NO_PROBE)
    if "runAsUser" in spec["securityContext"] and "run_as_user" not in section.model_fields_set:
        spec["securityContext"]["runAsUser"] = _RAY_USER
    if not gpus:
        drop_gpu_runtime(spec)
    return {"metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")}, "spec": spec}


def _of_the_image(error: CannotRun) -> CannotRun:
    return CannotRun(error.reason, hint=_IMAGE_HINT, node=error.node)


def _attach_logs(pods: list[KaiPod]) -> None:
    for pod in pods:
        if pod.state.running:
            evidence.attach(f"log of {pod}", pod.log())


def _words(log: str) -> str:
    return last(" ".join(printable(log, len(log)).split()), 400) or "it printed nothing"
