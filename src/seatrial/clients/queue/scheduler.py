"""The `queue` fixture's class: the general verbs, and the scenario methods that sites' checks may call."""

from seatrial import evidence
from seatrial.clients.http.service import Reply
from seatrial.clients.queue.findings import require_chance_to_be_listed, require_competition
from seatrial.clients.queue.task import Task
from seatrial.clients.queue.verbs import LIST_ONLY as LIST_ONLY
from seatrial.clients.queue.verbs import QueueVerbs
from seatrial.clients.ray.findings import GpuView
from seatrial.errors import Failed
from seatrial.text import duration


class Queue(QueueVerbs):
    """The MLumina queue in front of Ray. The `queue` fixture gives it.

    Example:
        def test_training_starts(queue):
            task = queue.submit("python train.py --steps 1")
            queue.wait(task)
            assert not task.failure, task.failure

    Tasks are followed on Ray where the profile gives `ray.dashboard`, and otherwise only in the queue's own list.
    The methods from `round_trip` on are short forms of what the checks in `suites/queue` do with the other verbs.

    Attributes:
        settings: the profile's `queue` section.
        timeouts: the profile's deadlines.
        simulated_gpus: whether the profile says that the queue's GPUs, or Ray's, are not real.
    """

    def round_trip(self) -> Task:
        """Add an ordinary task, and follow it until it has ended and left the list."""
        task = self.submit(
            self.settings.entrypoint, seconds=self.settings.task_time, watch_list=True, despite_stall=True
        )
        self.wait_until_started(task)
        evidence.measure("time for a queue task to start", round(task.age, 2), "s")
        self.wait(task)
        require_chance_to_be_listed(task)
        return task

    def several(self, count: int) -> list[Task]:
        """Add tasks in one go, and follow them all to their end."""
        tasks = [self.submit(self.settings.entrypoint, purpose=f"task {number + 1}") for number in range(count)]
        self.wait(*tasks)
        return tasks

    def overlong(self) -> Task:
        """Add a task that would last far beyond its timeout, and follow it until it is ended."""
        timeout = self.settings.short_timeout
        limit = timeout + self.timeouts.react
        task = self.submit(seconds=2 * limit + self.settings.task_time, purpose="overlong", timeout=timeout)
        ignored = f"a task with a timeout of {timeout}s was still running {duration(limit)} after it started"
        self.wait(task, within=limit, otherwise=ignored)
        return task

    def gpu_task(self) -> GpuView:
        """What a task with `gpu: 1` is shown."""
        task = self.submit(purpose="gpu", gpu=1)
        self.wait(task)
        if task.failure:
            raise Failed(f"a GPU task did not run: {task.failure}")
        task.gpus.confirm_card("queue", simulated=self.simulated_gpus)
        return task.gpus

    def contest(self) -> tuple[Task, Task]:
        """Two tasks that waited for the same place: the urgent one, and the other, which was added before it."""
        order, usual = self.settings.order, self.settings.priority
        assert order
        size = order.model_dump(include={"cpu", "memory"})
        low, high = (usual, usual + 1) if order.first == "highest" else (usual + 1, usual)
        holder = self.submit(seconds=self.settings.task_time, purpose="holder", priority=low, watch_list=True, **size)
        self.wait_until_started(holder)
        earlier = self.submit(purpose="earlier", priority=low, **size)
        urgent = self.submit(purpose="urgent", priority=high, **size)
        self.refresh(holder, urgent, earlier)
        both_waited = not holder.ended
        self.wait(holder, urgent, earlier)
        require_competition(holder, urgent, earlier, both_waited=both_waited)
        return urgent, earlier

    def malformed(self) -> tuple[bool, Reply]:
        """Whether the queue refuses a task with no entrypoint and a word for its CPUs, and what it answers."""
        return self.refuses({"cpu": "several"})
