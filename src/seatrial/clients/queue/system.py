"""The queue as one of a run's systems."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from seatrial import cleanup, waiting
from seatrial.clients.queue.removal import remove_tasks, require_over
from seatrial.clients.queue.replies import shows_work
from seatrial.clients.queue.scheduler import Queue
from seatrial.clients.queue.task import task_of
from seatrial.clients.ray.system import RaySystem
from seatrial.errors import Trouble
from seatrial.ledger import Thing
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Finding, System


class QueueSystem(System):
    """`ray` is the cluster on which its tasks can be followed, if the profile gives one."""

    name = "queue"
    counts_own_work = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        section, ray = run.profile.queue, run.profile.ray
        assert section
        on_ray = ray and ray.dashboard and section.ray_jobs
        self.ray = cast("RaySystem", self.systems["ray"]).cluster if on_ray else None
        self._dashboard = self.ray.dashboard if self.ray else None
        self.queue = Queue(run, section, self._dashboard, self.systems)

    @property
    def gpu_pool(self) -> str:
        return "ray"

    def preflight(self) -> SystemInfo:
        """No known route tells the service's version; the Server header is all that it says of itself."""
        server = self.queue.api.running().server
        facts = {"tasks are followed in": "its list and Ray's jobs" if self.ray else "its list only"}
        return SystemInfo(f"served by {server}" if server else "", facts=facts)

    def remove(self, things: Sequence[Thing]) -> None:
        if names := {thing.name for thing in things if thing.kind == "task"}:
            if self._dashboard:
                remove_tasks(self.run, self.queue.api, self._dashboard, names)
            else:
                require_over(self.run, self.queue.api, names)
        cleanup.refuse_others(things, "task")

    def leftovers(self) -> list[Thing]:
        if not self._dashboard:
            return []
        jobs = waiting.retrying(self._dashboard.jobs, within=self.run.timeouts.retry)
        return [Thing("queue", "task", name) for name in dict.fromkeys(map(task_of, jobs)) if name]

    def free_gpus(self) -> Mapping[str, int]:
        return self.ray.free_gpus() if self.ray else {}

    def examine(self) -> Iterator[Finding]:
        if shows_work(self.queue.api.running()):
            yield Finding("ok", "the queue is running other work, which ours may have to wait for")
        else:
            yield Finding("ok", "the queue lists no running task")
        try:
            page = self.queue.dashboard()
            problem = "" if page.ok else f"the queue's dashboard answers {page}"
        except Trouble as trouble:
            problem = trouble.reason
        yield (
            Finding("problem", problem, "Look at the service's log.")
            if problem
            else Finding("ok", "its dashboard answers")
        )
        yield Finding("ok", "the queue has no dry run, so doctor cannot predict whether it takes our tasks")
        if not self.ray:
            remedy = "Set ray.dashboard to the cluster behind the queue, and leave queue.ray_jobs on."
            yield Finding("warning", "only the queue's own list can show that tasks run", remedy)

    def survey(self) -> dict[str, Any]:
        """The three known routes tell nothing that a profile declares."""
        return {}

    def close(self) -> None:
        self.queue.api.close()
        super().close()


def connect(run: Run) -> QueueSystem:
    return QueueSystem(run)
