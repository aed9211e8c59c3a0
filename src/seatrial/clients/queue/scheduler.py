"""The queue as checks use it."""

import time
from collections.abc import Sequence
from typing import Any

from seatrial import evidence, naming
from seatrial.clients.http.service import Reply
from seatrial.clients.queue.api import Api
from seatrial.clients.queue.following import STALLED, Follower
from seatrial.clients.queue.replies import complains, ids_in
from seatrial.clients.queue.task import TAG, Task
from seatrial.clients.ray.dashboard import Dashboard
from seatrial.clients.ray.findings import GpuView
from seatrial.clients.ray.scripts import python_command
from seatrial.errors import Blocked, Failed, Trouble
from seatrial.ledger import Thing
from seatrial.profile.queue import QueueSection
from seatrial.run import Run
from seatrial.systems import Systems
from seatrial.text import duration

LIST_ONLY = "The queue's tasks were followed only in its own list: that they ran, and ended well, is not proven."


class Queue:
    """`ray` is the dashboard on which tasks can be followed, if there is one."""

    def __init__(self, run: Run, section: QueueSection, ray: Dashboard | None) -> None:
        self.settings = section
        self.api = Api(run, section)
        self._ray = ray
        self._run = run

    def require_ray(self) -> None:
        try:
            Systems(self._run).preflight("ray")
        except Trouble as trouble:
            raise Blocked(f"tasks are followed on Ray, whose preflight did not pass: {trouble.reason}") from None

    def dashboard(self) -> Reply:
        return self.api.dashboard()

    def round_trip(self) -> Task:
        """Add an ordinary task, and follow it until it has ended and left the list."""
        task = self._add("task", self._ordinary(self.settings.task_time), after_a_stall=True)
        follower = self._follow([task], must_be_listed=True)
        follower.until_started(task)
        evidence.measure("time for a queue task to start", round(time.monotonic() - task.added, 2), "s")
        self._finish(follower)
        if not (task.was_listed or task.failure) and follower.longest_gap >= task.stay:
            raise Blocked(
                f"the task ran for {duration(task.stay)}, between two readings of the list",
                hint="Raise queue.task_time, or give a longer queue.entrypoint.",
            )
        return task

    def several(self, count: int) -> list[Task]:
        """Add tasks in one go, and follow them all to their end."""
        tasks = [self._add(f"task {number + 1}", self._ordinary(self._brief)) for number in range(count)]
        self._finish(self._follow(tasks))
        return tasks

    def overlong(self) -> Task:
        """Add a task that would last far beyond its timeout, and follow it until it is ended."""
        timeout, react = self.settings.short_timeout, self._run.timeouts.react
        task = self._add("overlong", 2 * (timeout + react) + self.settings.task_time, timeout=timeout)
        follower = self._follow([task], look_within=timeout / 2)
        follower.until_started(task)
        ignored = f"a task with a timeout of {timeout}s was still running {duration(timeout + react)} after it started"
        follower.until_ended(task, within=timeout + react, otherwise=ignored)
        follower.until_unlisted(task)
        return task

    def gpu_task(self) -> GpuView:
        """What a task with `gpu: 1` is shown."""
        task = self._add("gpu", self._brief, gpu=1)
        self._finish(self._follow([task]))
        if task.failure:
            raise Failed(f"a GPU task did not run: {task.failure}")
        view = GpuView(**task.said["start"]["value"])
        ray = self._run.profile.ray
        view.confirm_card("queue", simulated=self.settings.simulated_gpus or bool(ray and ray.simulated_gpus))
        return view

    def contest(self) -> tuple[Task, Task]:
        """Two tasks that waited for the same place: the urgent one, and the other, which was added before it."""
        order = self.settings.order
        assert order
        size = order.model_dump(include={"cpu", "memory"}, exclude_none=True)
        lax, urgent = sorted((self.settings.priority, self.settings.priority + 1), reverse=order.first == "lowest")
        holder = self._add("holder", self.settings.task_time, priority=lax, **size)
        follower = self._follow([holder], must_be_listed=True)
        follower.until_started(holder)
        earlier = self._add("earlier", self._brief, priority=lax, **size)
        later = self._add("urgent", self._brief, priority=urgent, **size)
        follower.tasks += [later, earlier]
        follower.look()
        contended = not holder.ended
        self._finish(follower)
        if not contended:
            raise Blocked("the first task ended before the other two were added", hint="Raise queue.task_time.")
        if min(earlier.span[0], later.span[0]) <= holder.span[1] or earlier.span[0] == later.span[0]:
            raise Blocked(
                "the queue had room for two of the tasks at once, so they did not compete",
                hint="Set queue.order.cpu or queue.order.memory to a request of which only one fits.",
            )
        return later, earlier

    def malformed(self) -> tuple[bool, Reply]:
        """Whether the queue refuses a task with no entrypoint and a word for its CPUs, and what it answers."""
        thing = self._run.ledger.record(Thing("queue", "task", self._run.name("malformed")))
        reply = self.api.add_task({"name": thing.name, "cpu": "several"})
        evidence.note(f"The queue answered {reply}")
        if reply.status in (404, 405):
            raise Failed(f"the queue has no POST /add_task: {reply}", hint="Check queue.url.")
        refused = thing.name not in self.api.running().text and (not reply.ok or complains(reply))
        if refused:
            self._run.ledger.strike([thing])
            if not 400 <= reply.status < 500:
                evidence.caveat(f"The queue refuses a malformed task with HTTP {reply.status}, not a 4xx status.")
        return refused, reply

    @property
    def _brief(self) -> float:
        """Ray keeps a record of the shortest job; the list shows only what lasts."""
        return 0.0 if self._ray else self.settings.task_time

    def _ordinary(self, seconds: float) -> float | None:
        return None if self.settings.entrypoint else seconds

    def _add(self, lane: str, seconds: float | None, *, after_a_stall: bool = False, **fields: int) -> Task:
        """Add a task that runs our script for `seconds`, or the site's entrypoint for None."""
        if self._ray:
            self.require_ray()
        else:
            evidence.caveat(LIST_ONLY)
        if self._run.has_done(STALLED) and not after_a_stall:
            raise Blocked(f"an earlier task did not start: {self._run.once(STALLED, str)}")
        name = self._run.name(lane)
        body = self._body(name, seconds) | fields
        task = Task(name, lane, seconds, body["timeout"], on_ray=self._ray is not None)
        thing = self._run.ledger.record(Thing("queue", "task", name))
        with evidence.step(f"Add task {name}") as step:
            reply = self.api.add_task(body)
            step.detail = str(reply)
            if not reply.ok:
                if reply.status < 500:
                    self._run.ledger.strike([thing])
                hint = "Check queue.runtime_env, priority, cpu and memory against what the service takes."
                raise Failed(f"the queue refused a well-formed task: {reply}", hint=hint)
        task.marks = ids_in(reply)
        task.draw()
        return task

    def _body(self, name: str, seconds: float | None) -> dict[str, Any]:
        settings, stamp = self.settings, naming.read_name(name)
        assert stamp
        entrypoint, runtime_env = settings.entrypoint, settings.runtime_env
        if seconds is not None:
            arguments = (seconds, stamp.expires, f"{TAG}={name}")
            entrypoint = python_command(settings.cluster_python, "queue/task.py", *arguments)
        elif self._ray:
            runtime_env = runtime_env | {"env_vars": (runtime_env.get("env_vars") or {}) | {TAG: name}}
        return {
            "name": name,
            "entrypoint": entrypoint,
            "runtime_env": runtime_env,
            "priority": settings.priority,
            "cpu": settings.cpu,
            "gpu": 0,
            "memory": settings.memory,
            "timeout": int(self._run.timeouts.start + (seconds or 0)) + 1,
        }

    def _follow(
        self, tasks: Sequence[Task], *, must_be_listed: bool = False, look_within: float | None = None
    ) -> Follower:
        pause = min(look_within or float("inf"), self.settings.task_time / 2)
        capped = must_be_listed or not self._ray
        return Follower(self._run, self.api, self._ray, tasks, look_within=pause if capped else None)

    def _finish(self, follower: Follower) -> None:
        for task in follower.tasks:
            follower.until_started(task)
            late = f"the task had not ended {duration(task.timeout)} after it started"
            follower.until_ended(task, within=task.timeout, otherwise=late)
        for task in follower.tasks:
            follower.until_unlisted(task)
