"""What any check can do with the queue."""

from collections.abc import Mapping, Sequence
from typing import Any

from seatrial import evidence, naming, waiting
from seatrial.clients.http.service import Reply
from seatrial.clients.queue.api import Api
from seatrial.clients.queue.polling import Poller
from seatrial.clients.queue.replies import complains, ids_in
from seatrial.clients.queue.task import TAG, Task
from seatrial.clients.ray.dashboard import Dashboard
from seatrial.clients.ray.scripts import python_command
from seatrial.clients.ray.stall import Stall
from seatrial.errors import Blocked, Failed, Trouble
from seatrial.ledger import Thing
from seatrial.profile.queue import QueueSection
from seatrial.run import Run
from seatrial.systems import Systems
from seatrial.text import duration

LIST_ONLY = "The queue's tasks were followed only in its own list: that they ran, and ended well, is not proven."


class QueueVerbs:
    """The general part of `Queue`, which describes it. `ray` is the dashboard on which tasks can be followed."""

    def __init__(self, run: Run, section: QueueSection, ray: Dashboard | None, systems: Systems | None = None) -> None:
        self.settings = section
        self.timeouts = run.timeouts
        self.simulated_gpus = section.simulated_gpus or bool(run.profile.ray and run.profile.ray.simulated_gpus)
        self.api = Api(run, section)
        self._ray = ray
        self._run = run
        self._systems = systems or Systems(run)
        self._poller: Poller | None = None

    def submit(
        self,
        command: str | None = None,
        *,
        seconds: float | None = None,
        purpose: str = "task",
        priority: int | None = None,
        cpu: int | None = None,
        memory: int | None = None,
        gpu: int = 0,
        timeout: int | None = None,
        watch_list: bool = False,
        despite_stall: bool = False,
    ) -> Task:
        """Add a task, and return at once. Its Ray job, if it can be followed there, is removed after the check.

        Example:
            task = queue.submit("python train.py --steps 1", gpu=1)

        Args:
            command: a shell command, which should end by itself. Without one, the task runs seatrial's own script,
                which reports its node and GPUs, and sleeps.
            seconds: how long that script sleeps. By default, just long enough to be seen. A `command` ignores it.
            purpose: a short word, for the task's name and for messages.
            priority: by default the profile's.
            cpu: by default the profile's.
            memory: in the service's unit; by default the profile's.
            gpu: how many GPUs. Mark the check `gpu(needs=...)` to reserve them.
            timeout: seconds after which the queue is to end the task. By default `timeouts.start` more than `seconds`.
            watch_list: waits read the list twice in each `queue.task_time`, so as to see the task in it.
            despite_stall: add it even if an earlier task of this run did not start.

        Raises:
            Failed: the queue refused the task.
            Blocked: Ray's preflight did not pass, or an earlier task did not start.
        """
        if not isinstance(command, str | None):
            raise TypeError(f"a command is one string, not a {type(command).__name__}")
        if self._ray:
            self.require_ray()
        else:
            evidence.caveat(LIST_ONLY)
        if not despite_stall:
            Stall(self._run, "queue", "task").block_if_reported()
        if command:
            seconds = None
        elif seconds is None:  # Ray keeps a record of the shortest job; the list shows only what lasts
            seconds = 0.0 if self._ray else self.settings.task_time
        name = self._run.name(purpose)
        asked = {"priority": priority, "cpu": cpu, "memory": memory, "gpu": gpu, "timeout": timeout}
        body = self._body(name, command, seconds) | {key: value for key, value in asked.items() if value is not None}
        task = Task(name, purpose, seconds, body["timeout"], on_ray=self._ray is not None, watch_list=watch_list)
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

    def wait_until_started(self, task: Task) -> None:
        """Return when a task has started: on Ray where that can be seen, and otherwise in the queue's list.

        Args:
            task: from `submit`.

        Raises:
            Failed: the queue was idle for `timeouts.react`, and did not start it.
            Blocked: other work kept it waiting for `timeouts.pending`.
        """
        self._poll([task]).until_started(task)

    def wait(self, *tasks: Task, within: float | None = None, otherwise: str = "") -> None:
        """See tasks start, end and leave the list. A task that fails raises nothing: read its `failure` and `log`.

        Example:
            queue.wait(first, second)
            assert not first.failure, first.failure

        Args:
            tasks: from `submit`. Give together all that are in the queue together: one look serves them all.
            within: seconds for each task, once it has started. By default its `timeout`.
            otherwise: the message for a task that takes longer.

        Raises:
            Failed: a task did not start though the queue was idle, did not end in time, or stays in the list.
            Blocked: other work kept a task waiting for `timeouts.pending`.
        """
        poller = self._poll(tasks)
        for task in tasks:
            poller.until_started(task)
            late = otherwise or f"the task had not ended {duration(within or task.timeout)} after it started"
            poller.until_ended(task, within=within or task.timeout, otherwise=late)
        for task in tasks:
            poller.until_unlisted(task)

    def refresh(self, *tasks: Task) -> None:
        """Look once, and bring what `tasks` say of themselves up to date, such as `started` and `ended`.

        Raises:
            Unreachable: the queue, or Ray, does not answer.
        """
        self._poll(tasks).look()

    def cancel(self, task: Task) -> bool:
        """Stop a task's Ray job, if it has one, and tell whether the task is now over.

        The queue has no way to withdraw a task. So the answer is False, and nothing is done, for a task that still
        waits in the queue, and for a running one that cannot be followed on Ray. Such a task runs when its turn comes.

        Example:
            queue.wait_until_started(task)
            assert queue.cancel(task)

        Args:
            task: from `submit`.

        Raises:
            Failed: Ray would not stop the job within `timeouts.react`.
        """
        poller = self._poll([task])
        poller.look()
        if task.job and self._ray:
            ray, job_id, react = self._ray, task.job.id, self.timeouts.react
            if not task.ended:
                poller.until_started(task)  # Ray drops a stop that meets a pending job
                waiting.retrying(lambda: ray.stop(job_id), within=self.timeouts.retry)
            late = f"the task had not ended {duration(react)} after Ray was told to stop its job"
            poller.until_ended(task, within=react, otherwise=late)
        return task.ended

    def refuses(self, fields: Mapping[str, Any], *, purpose: str = "malformed") -> tuple[bool, Reply]:
        """Send a task of just a name and `fields`, and return whether the queue refused it, and its answer.

        Example:
            refused, answer = queue.refuses({"entrypoint": "true", "gpu": -1})

        Args:
            fields: the body of `POST /add_task`, but for the name.
            purpose: a short adjective, for the task's name and for messages.

        Raises:
            Failed: the service has no such route.
        """
        thing = self._run.ledger.record(Thing("queue", "task", self._run.name(purpose)))
        reply = self.api.add_task({**fields, "name": thing.name})
        evidence.note(f"The queue answered {reply}")
        if reply.status in (404, 405):
            raise Failed(f"the queue has no POST /add_task: {reply}", hint="Check queue.url.")
        refused = thing.name not in self.api.running().text and (not reply.ok or complains(reply))
        if refused:
            self._run.ledger.strike([thing])
            if not 400 <= reply.status < 500:
                evidence.caveat(f"The queue refuses a {purpose} task with HTTP {reply.status}, not a 4xx status.")
        return refused, reply

    def dashboard(self) -> Reply:
        """The page at the service's root, with `ok`, `status` and `text`.

        Raises:
            Unreachable: the service does not answer, or rejects our credentials.
        """
        return self.api.dashboard()

    def require_ray(self) -> None:
        """Return if the Ray behind the queue has passed its preflight.

        Raises:
            Blocked: it has not.
        """
        try:
            self._systems.preflight("ray")
        except Trouble as trouble:
            raise Blocked(f"tasks are followed on Ray, whose preflight did not pass: {trouble.reason}") from None

    def _body(self, name: str, command: str | None, seconds: float | None) -> dict[str, Any]:
        settings, stamp = self.settings, naming.read_name(name)
        assert stamp
        runtime_env = settings.runtime_env
        if not command:
            expires = stamp.expires + self._run.once("queue-clock", self.api.clock_lead)
            command = python_command(settings.cluster_python, "queue/task.py", seconds, expires, f"{TAG}={name}")
        elif self._ray:
            runtime_env = runtime_env | {"env_vars": (runtime_env.get("env_vars") or {}) | {TAG: name}}
        return {
            "name": name,
            "entrypoint": command,
            "runtime_env": runtime_env,
            "priority": settings.priority,
            "cpu": settings.cpu,
            "gpu": 0,
            "memory": settings.memory,
            "timeout": int(self.timeouts.start + (seconds or 0)) + 1,
        }

    def _poll(self, tasks: Sequence[Task]) -> Poller:
        """The last poller serves again for as long as it has one of `tasks`, and keeps those that it had."""
        poller = self._poller
        if not (poller and any(task in poller.tasks for task in tasks)):
            poller = self._poller = Poller(self._run, self.api, self._ray, [])
        poller.tasks += [task for task in tasks if task not in poller.tasks]
        watched = [task.timeout for task in poller.tasks if task.watch_list or not self._ray]
        poller.look_within = min(self.settings.task_time, *watched) / 2 if watched else None
        return poller
