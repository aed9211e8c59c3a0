"""One task of ours, and what has been seen of it in the queue's list and on Ray."""

import re
import time
from dataclasses import dataclass, field
from typing import Any

from seatrial import evidence, naming
from seatrial.clients.ray.dashboard import JobState
from seatrial.clients.ray.findings import GpuView
from seatrial.clients.ray.scripts import last_words
from seatrial.errors import Blocked

TAG = "SEATRIAL_TASK"
_TAGGED = re.compile(rf"\b{TAG}=({naming.PREFIX}-[a-z0-9-]+)")


def task_of(job: JobState) -> str | None:
    """The task that a Ray job runs, by the tag in its command or its environment. A mere mention is not enough."""
    match = _TAGGED.search(job.entrypoint) or _TAGGED.search(job.variables)
    return match[1] if match and naming.read_name(match[1]) else None


@dataclass
class Task:
    """A task, as `Queue.submit` returns it and the other verbs update it. Times are this machine's monotonic clock.

    Attributes:
        seconds: how long our own script is to last; None for any other command.
        marks: what may stand for the task in the list: its name, and ids that were handed out for it.
        on_ray: whether it can be followed on Ray.
        said: what our script printed, by probe, once its job is over.
        log: what its Ray job printed, once that is over.
        watch_list: whether the list is read often enough to see the task in it.
        longest_gap: the longest that the list has gone unread since the task was added.
    """

    name: str
    lane: str
    seconds: float | None
    timeout: int
    on_ray: bool
    added: float = field(default_factory=time.monotonic)
    marks: set[str] = field(default_factory=set)
    first_listed: float | None = None
    last_listed: float | None = None
    left: float | None = None
    job: JobState | None = None
    log: str = ""
    said: dict[str, dict[str, Any]] = field(default_factory=dict)
    watch_list: bool = False
    longest_gap: float = 0.0
    _looked: float | None = field(default=None, init=False, repr=False)

    @property
    def age(self) -> float:
        """Seconds since it was added."""
        return time.monotonic() - self.added

    @property
    def gpus(self) -> GpuView:
        """The GPUs that our own script was shown, once its Ray job has ended."""
        if "value" not in self.said.get("start", {}):
            raise Blocked("a task's GPUs are known only from the Ray job of seatrial's own script, after its end")
        return GpuView(**self.said["start"]["value"])

    @property
    def was_listed(self) -> bool:
        return self.first_listed is not None

    @property
    def is_listed(self) -> bool:
        return self.was_listed and self.left is None

    @property
    def started(self) -> bool:
        """On Ray where that can be seen, because the list is only the queue's own word."""
        if self.on_ray:
            return self.job is not None and self.job.status != "PENDING"
        return self.was_listed

    @property
    def dropped(self) -> bool:
        """It came and went in the list, and Ray never had it."""
        return self.on_ray and self.job is None and self.left is not None

    @property
    def ended(self) -> bool:
        return bool(self.job and self.job.over) if self.on_ray else self.left is not None

    @property
    def span(self) -> tuple[float, float]:
        """When it began and ended, on a clock that serves only to compare it with other tasks."""
        if self.job:
            return self.job.began, self.job.ended
        return self.first_listed or 0.0, self.last_listed or 0.0

    @property
    def stay(self) -> float:
        """The longest that it can have run, once it has ended."""
        return self.job.ended - self.job.began if self.job else (self.left or 0.0) - self.added

    @property
    def failure(self) -> str:
        """Why a task that has ended cannot have run well to its end, or nothing."""
        if self.job and self.job.status != "SUCCEEDED":
            return f"its Ray job {self.job.id} ended {self.job}"
        if self.seconds is None:
            return ""
        if self.job and "end" not in self.said:
            why = self.said.get("start", {}).get("error") or last_words(self.log)
            return f"its Ray job {self.job.id} SUCCEEDED without running our script to the end: {why}"
        if not self.job and self.stay < self.seconds:
            return f"it left the list within {self.stay:.1f}s, too soon for a script of {self.seconds:g}s"
        return ""

    @property
    def failed_by_itself(self) -> bool:
        """Its job ended without being stopped, and before our script had begun its work."""
        return bool(self.job and self.job.status != "STOPPED" and "value" not in self.said.get("start", {}))

    def see_list(self, listing: str, at: float) -> None:
        self.longest_gap, self._looked = max(self.longest_gap, at - (self._looked or self.added)), at
        if any(mark in listing for mark in (self.name, *self.marks)):
            self.first_listed, self.last_listed, self.left = self.first_listed or at, at, None
        elif self.is_listed:
            self.left = at

    def see_job(self, job: JobState) -> None:
        self.job = job
        if len(job.id) >= 12:  # anything shorter could be part of another task's entry
            self.marks.add(job.id)

    def draw(self) -> None:
        if self.job:
            evidence.moment(self.lane, self.job.status, self.job.tone)
        elif self.was_listed:
            evidence.moment(self.lane, *(("listed", "running") if self.is_listed else ("left the list", "done")))
        else:
            evidence.moment(self.lane, "queued", "waiting")

    def __str__(self) -> str:
        listed = (
            "in the list" if self.is_listed else "no longer in the list" if self.was_listed else "never in the list"
        )
        return f"{self.lane}: {listed}" + (f", {self.job or 'no job'} on Ray" if self.on_ray else "")
