"""Follows tasks through the queue, and tells a busy queue from one that runs nothing."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from seatrial import evidence, waiting
from seatrial.clients.queue.api import Api
from seatrial.clients.queue.replies import shows_work
from seatrial.clients.queue.task import Task, task_of
from seatrial.clients.ray.dashboard import Dashboard
from seatrial.clients.ray.scripts import answers_in
from seatrial.errors import Blocked, Failed
from seatrial.run import Run
from seatrial.text import duration, listing

STALLED = "queue-stalled"
_NOT_ON_RAY = "If its tasks are not jobs of the cluster at ray.dashboard, set queue.ray_jobs: false."


class Follower:
    """One look serves all of a check's tasks. `look_within` caps the pause, for tasks that must be seen listed."""

    def __init__(
        self, run: Run, api: Api, ray: Dashboard | None, tasks: Sequence[Task], *, look_within: float | None = None
    ) -> None:
        self.tasks = list(tasks)
        self.longest_gap = 0.0
        """The longest that the list went unread."""
        self._run = run
        self._api = api
        self._ray = ray
        self._look_within = look_within
        self._looked = self._busy_at = time.monotonic()
        self._listing = ""
        evidence.on_failure(lambda: evidence.attach("the list of running tasks", self._listing))

    def until_started(self, task: Task) -> None:
        """Other work in the queue may keep a task waiting for `timeouts.pending`; an idle queue, for `react`."""
        timeouts = self._run.timeouts

        def started() -> bool:
            if task.started or not self._has_waited_idle(task):
                return task.started
            raise self._never_started(task)

        def busy(_: object) -> Blocked | Failed:
            if time.monotonic() - self._busy_at >= timeouts.pending / 2:
                return self._never_started(task)
            reason = f"the queue was busy with other work for {duration(timeouts.pending)} ({task})"
            return Blocked(reason, hint="Run when it is less busy, or raise queue.priority or timeouts.pending.")

        self._wait(f"{task.lane} to start", started, timeouts.pending, busy)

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
        """The list is read first: a job that was started before it was read is then sure to be found."""
        reply = self._api.running()
        now = time.monotonic()
        self.longest_gap, self._looked, self._listing = max(self.longest_gap, now - self._looked), now, reply.text
        busy = shows_work(reply)
        if self._ray:
            busy &= self._look_at_ray(self._ray)
        if busy:
            self._busy_at = now
        for task in self.tasks:
            task.see_list(reply.text, now)
            task.draw()

    def _look_at_ray(self, ray: Dashboard) -> bool:
        """Whether any job is running there, as far as this look shows."""
        retrying = partial(waiting.retrying, within=self._run.timeouts.retry)
        if all(task.job for task in self.tasks):
            jobs = [
                retrying(partial(ray.job, task.job.id)) or task.job
                for task in self.tasks
                if task.job and not task.job.over
            ]
        else:
            jobs = retrying(ray.jobs)
        by_task = {task_of(job): job for job in sorted(jobs, key=lambda job: job.began)}
        for task in self.tasks:
            if job := by_task.get(task.name):
                task.see_job(job)
        return any(not job.over for job in jobs)

    def _has_waited_idle(self, task: Task) -> bool:
        since = task.left if task.dropped and task.left else max(self._busy_at, task.added)
        return self._looked - since >= self._run.timeouts.react

    def _never_started(self, task: Task) -> Failed:
        if task.was_listed:
            reason = "the queue listed a task as running, but it never ran: Ray has no job for it"
        else:
            reason = f"the queue accepted a task and never ran it, though nothing was in its way ({task})"
        if not any(other.started for other in self.tasks):
            self._run.once(STALLED, lambda: reason)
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
            pause=lambda seconds: waiting.sleep(min(seconds, self._look_within or seconds)),
            shortest_pause=0.25,
        )
