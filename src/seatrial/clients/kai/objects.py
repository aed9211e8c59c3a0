"""KAI's kinds of object, and what its statuses and events say."""

import re
from dataclasses import dataclass

from seatrial.clients.kubernetes.resources import Json, Resource, condition, dig

QUEUES = Resource("Queue", "queues", "scheduling.run.ai", "v2")
POD_GROUPS = Resource("PodGroup", "podgroups", "scheduling.run.ai", "v2alpha2")
BIND_REQUESTS = Resource("BindRequest", "bindrequests", "scheduling.run.ai", "v1alpha2")
CONFIGS = Resource("Config", "configs", "kai.scheduler")
SHARDS = Resource("SchedulingShard", "schedulingshards", "kai.scheduler")
TOPOLOGIES = Resource("Topology", "topologies", "kai.scheduler", "v1alpha1")

NO_ROOM = "PodSchedulingErrors"
FRACTION, GPU_MEMORY = "gpu-fraction", "gpu-memory"  # the annotations that ask for part of a card

_FRAGMENTS = {  # a pod's condition names its reason only when there is just one
    "OverLimit": "reached the allowable limit of",
    "NonPreemptibleOverQuota": "Non-preemptible workload is over quota",
    NO_ROOM: "enough resources",
}
_RESOURCE = re.compile(r"(?:limit of|Workload requested [\d.]+(?: GB)?) (GPUs|CPU cores|memory)")
_QUEUE = re.compile(r"(\S+) quota (?:has reached|is \d)")


@dataclass(frozen=True)
class Refusal:
    """Why KAI will not place a workload. `reason` is empty where it recorded none."""

    reason: str
    message: str

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}" if self.reason else self.message

    @property
    def resource(self) -> str:
        """`GPUs`, `CPU cores` or `memory`, for a refusal by a queue."""
        match = _RESOURCE.search(self.message)
        return match[1] if match else ""

    @property
    def queue(self) -> str:
        """The queue that stood in the way. Ours have no display name, so the message holds the name itself."""
        match = _QUEUE.search(self.message)
        return match[1] if match else ""


@dataclass(frozen=True)
class Eviction:
    """An `Evict` event. Victim and evictor are pod groups."""

    action: str
    victim: str
    namespace: str
    evictor: str
    message: str

    @classmethod
    def of(cls, event: Json) -> "Eviction":
        notes = dig(event, "metadata", "annotations", default={})
        return cls(
            action=notes.get("evictor-action-type", ""),
            victim=dig(event, "involvedObject", "name", default=""),
            namespace=dig(event, "involvedObject", "namespace", default=""),
            evictor=notes.get("evictor-pod-group-name", ""),
            message=event.get("message", "").partition("\n")[0],
        )


def refusals_of_group(group: Json) -> list[Refusal]:
    """The group's latest reasons. Before 0.17 they stay after it has been placed. Our own delay is not one."""
    conditions = dig(group, "status", "schedulingConditions", default=[])
    reasons = conditions[-1].get("reasons") or [] if conditions else []
    obstacles = [entry for entry in reasons if entry.get("reason") != "PreemptionDelayNotElapsed"]
    return [Refusal(entry.get("reason", ""), _one_line(entry.get("message", ""))) for entry in obstacles]


def refusals_of_pod(pod: Json) -> list[Refusal]:
    """For a pod whose group has other pods placed, this is the only word from KAI."""
    scheduled = condition(pod, "PodScheduled")
    if scheduled.get("status") != "False":
        return []
    message = _one_line(scheduled.get("message", ""))
    reasons = [reason for reason, fragment in _FRAGMENTS.items() if fragment in message or f"{reason}:" in message]
    return [Refusal(reason, message.removeprefix(f"{reason}: ")) for reason in reasons or [""]]


def _one_line(message: str) -> str:
    return " ".join(message.split()).rstrip(". ")
