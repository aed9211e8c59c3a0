"""Follows tasks through the queue, and tells a busy queue from one that runs nothing."""

import time
from collections.abc import Callable, Sequence

from seatrial import evidence, waiting
from seatrial.clients.http.service import steadily
from seatrial.clients.queue.api import Api
from seatrial.clients.queue.replies import shows_work
from seatrial.clients.queue.task import Task, task_of
from seatrial.clients.ray.dashboard import Dashboard
from seatrial.clients.ray.scripts import answers_in
from seatrial.clients.ray.stall import Stall
from seatrial.errors import Blocked, Failed
from seatrial.run import Run
from seatrial.text import duration, listing

_NOT_ON_RAY = "If its tasks are not jobs of the cluster at ray.dashboard, set queue.ray_jobs: false."


class Poller:
    """One look serves all of a check's tasks. `look_within` caps the pause, for tasks that must be seen listed."""

    def __init__(
        self, run: Run, api: Api, ray: Dashboard | None, tasks: Sequence[Task], *, look_within: float | None = None
    ) -> None:
        self.tasks = list(tasks)
        self.look_within = look_within
        self.longest_gap = 0.0
        """The longest that the list went unread."""
        self._run = run
        self._api = api
        self._ray = ray
        self._looked = time.monotonic()
        self._idle_since: float | None = None
        self._listing = ""
        evidence.on_failure(lambda: evidence.attach("the list of running tasks", self._listing))

    def until_started(self, task: Task) -> None:
        """Other work may keep a task waiting for `timeouts.pending`; an idle queue has only `timeouts.react`."""
        pending = self._run.timeouts.pending

        def started() -> bool:
            if not task.started and self._neglected_for(task) >= self._run.timeouts.react:
                raise self._never_started(task)
            return task.started

        def still_waiting(_: object) -> Blocked | Failed:
            if self._neglected_for(task) >= pending / 2:
                return self._never_started(task)
            obstacle = "Ray kept the task's job waiting" if task.job else "the queue was busy with other work"
            hint = "Run when it is less busy, or raise queue.priority or timeouts.pending."
            return Blocked(f"{obstacle} for {duration(pending)} ({task})", hint=hint)

        self._wait(f"{task.lane} to start", started, pending, still_waiting)

    def until_ended(self, task: Task, *, within: float, otherwise: str) -> None:
        self._wait(f"{task.lane} to end", lambda: task.ended, within, lambda _: Failed(f"{otherwise} ({task})"))
        if task.job and self._ray:
            task.log = self._ray.log(task.job.id)
            task.said = answers_in(task.log)
            evidence.attach(f"log of {task.lane}", task.log)

    def until_unlisted(self, task: Task) -> None:
        within = self._run.timeouts.react
        reason = f"the task ended, but {duration(within)} later the queue still lists it as running"
        self._wait(f"{task.lane} to leave the list", lambda: not task.is_listed, within, lambda _: Failed(reason))

    def look(self) -> None:
        steadily(self._look, self._run)()

    def _look(self) -> None:
        """The list is read first: a job that was started before it was read is then sure to be found."""
        reply = self._api.running(retry=False)
        now = time.monotonic()
        self.longest_gap, self._looked, self._listing = max(self.longest_gap, now - self._looked), now, reply.text
        busy = shows_work(reply)
        if self._ray:
            busy &= self._look_at_ray(self._ray)
        self._idle_since = None if busy else self._idle_since or now
        for task in self.tasks:
            task.see_list(reply.text, now)
            task.draw()

    def _look_at_ray(self, ray: Dashboard) -> bool:
        """Whether any job is running there, as far as this look shows."""
        if all(task.job for task in self.tasks):
            jobs = [ray.job(task.job.id) or task.job for task in self.tasks if task.job and not task.job.over]
        else:
            jobs = ray.jobs()
        by_task = {task_of(job): job for job in sorted(jobs, key=lambda job: job.began)}
        for task in self.tasks:
            if job := by_task.get(task.name):
                task.see_job(job)
        return any(not job.over for job in jobs)

    def _neglected_for(self, task: Task) -> float:
        """How long the queue has been seen to have no excuse for not handing the task to the cluster."""
        since = task.left if task.dropped else self._idle_since
        return 0.0 if task.job or since is None else self._looked - max(since, task.added)

    def _never_started(self, task: Task) -> Failed:
        if task.was_listed:
            reason = "the queue listed a task as running, but it never ran: Ray has no job for it"
        else:
            reason = f"the queue accepted a task and never ran it, though nothing was in its way ({task})"
        if not any(other.started for other in self.tasks):
            Stall(self._run, "queue", "task").report(reason)
        return Failed(reason, hint=f"Look at the service's log. {_NOT_ON_RAY if self._ray else ''}".strip())

    def _wait(
        self, what: str, done: Callable[[], bool], within: float, explain: Callable[[object], Blocked | Failed]
    ) -> None:
        if done():
            return
        waiting.wait(
            what,
            self.look,
            lambda _: done(),
            within=within,
            seen=lambda _: listing(map(str, self.tasks), 4, "; "),
            explain=explain,
            pause=lambda seconds: waiting.sleep(min(seconds, self.look_within or seconds)),
            shortest_pause=0.25,
        )
