"""One scheduling cycle: allocate, consolidate, reclaim, preempt, and evict stale gangs, in KAI's order."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from seatrial.lab.home import is_broken
from seatrial.lab.kai import names, placement, shares
from seatrial.lab.kai.model import EPSILON, RESOURCES, Cluster, Job, Node, Queue, Task, as_duration, seconds_in
from seatrial.lab.kai.shares import Reason
from seatrial.lab.kubernetes.objects import annotations_of, key_of, seconds_at, timestamp, uid_of

ACTIONS = ("allocate", "consolidation", "reclaim", "preempt", "stalegangeviction")
STALE_GRACE = "60s"

Victim = tuple[Job, list[Task]]


@dataclass(frozen=True)
class Eviction:
    action: str
    victims: list[Victim]
    evictor: Job | None


@dataclass
class Decisions:
    binds: list[tuple[Job, Task]] = field(default_factory=list)
    pipelined: list[Task] = field(default_factory=list)
    """Placed, but only once terminating pods have gone."""
    evictions: list[Eviction] = field(default_factory=list)
    reasons: dict[Job, list[Reason]] = field(default_factory=dict)
    misfits: dict[Task, str] = field(default_factory=dict)
    """Why no node takes a task."""
    stale: list[Job] = field(default_factory=list)


def decide(cluster: Cluster, now: float, actions: Collection[str] = ACTIONS) -> Decisions:
    cycle = _Cycle(cluster, now)
    steps = (cycle.allocate, cycle.consolidate, cycle.reclaim, cycle.preempt, cycle.evict_stale_gangs)
    for action, step in zip(ACTIONS, steps, strict=True):
        if action in actions:
            step()
    return cycle.decisions


class _Cycle:
    def __init__(self, cluster: Cluster, now: float) -> None:
        self.decisions = Decisions()
        self._cluster, self._now = cluster, now
        for job in cluster.jobs.values():
            if is_broken("kai-gang-ignored"):
                job.minimum = 1
            if not job.queue:
                missing = Reason("QueueDoesNotExist", f"Queue '{job.spec.get('queue', '')}' does not exist")
                self.decisions.reasons[job] = [missing]
        shares.divide(cluster)

    def allocate(self) -> None:
        self._serve(self._waiting(), self._allocate)

    def consolidate(self) -> None:
        def attempt(job: Job) -> bool:
            if not job.preemptible or shares.over_capacity(self._cluster, job, job.next_tasks()):
                return False
            candidates = self._victims(other for other in self._cluster.jobs.values() if other is not job)
            return self._make_room("consolidation", job, candidates, must_fit_elsewhere=True)

        self._serve(self._entitled(), attempt)

    def reclaim(self) -> None:
        def attempt(job: Job) -> bool:
            assert job.queue
            asked = {resource: self._cluster.demand(job.next_tasks(), resource) for resource in RESOURCES}
            if not _stays_within(job.queue, asked, job.queue.fair_share):
                return False
            others = [other for other in self._cluster.jobs.values() if other.queue is not job.queue]
            victims = self._victims(other for other in others if self._has_had_its_time(other, "reclaimMinRuntime"))
            return self._make_room("reclaim", job, (v for v in victims if _is_reclaimable(job, asked, v[0])))

        self._serve(self._entitled(), attempt)

    def preempt(self) -> None:
        def attempt(job: Job) -> bool:
            lower = [o for o in self._cluster.jobs.values() if o.queue is job.queue and o.priority < job.priority]
            victims = self._victims(other for other in lower if self._has_had_its_time(other, "preemptMinRuntime"))
            return self._make_room("preempt", job, victims)

        self._serve(self._entitled(), attempt)

    def evict_stale_gangs(self) -> None:
        for job in self._cluster.jobs.values():
            if (placed := job.having("placed")) and len(placed) < job.minimum and not job.succeeded:
                self.decisions.stale.append(job)
                since = annotations_of(job.group).get(names.STALE_SINCE)
                grace = seconds_in(job.spec.get("stalenessGracePeriod", STALE_GRACE))
                if since and self._now >= seconds_at(since) + grace:
                    self.decisions.evictions.append(Eviction("stalegangeviction", [(job, placed)], None))

    def _waiting(self) -> list[Job]:
        jobs = (job for job in self._cluster.jobs.values() if job.queue and not job.queue.children)
        return [job for job in jobs if job.having("pending") and job.is_complete]

    def _entitled(self) -> Iterator[Job]:
        """The waiting jobs that may have others evicted."""
        for job in self._waiting():
            delay = job.spec.get("preemptionDelay")
            if not delay or self._now >= (end := job.created + seconds_in(delay)):
                yield job
                continue
            message = (
                f"Workload is within its preemption delay window ({as_duration(delay)}) "
                f"and may not trigger evictions before {timestamp(end)}"
            )
            reasons = self.decisions.reasons.setdefault(job, [])
            if (reason := Reason("PreemptionDelayNotElapsed", message)) not in reasons:
                reasons.append(reason)

    def _serve(self, jobs: Iterable[Job], attempt: Callable[[Job], bool]) -> None:
        """Give each job turns until one fails, always the most deserving job next."""
        left = list(jobs)
        while left:
            job = min(left, key=_rank)
            if not (attempt(job) and job.having("pending")):
                left.remove(job)

    def _allocate(self, job: Job) -> bool:
        tasks = job.next_tasks()
        if len(job.having("placed")) >= job.minimum and is_broken("kai-elastic-never-grows"):
            return False
        if not self._try(job, tasks, after_leavers=False):
            self.decisions.binds += [(job, task) for task in tasks]
        elif not (failure := self._try(job, tasks, after_leavers=True)):
            self.decisions.pipelined += tasks
        else:
            reason, misfits = failure
            self.decisions.reasons[job] = [reason]
            self.decisions.misfits |= misfits
            return False
        return True

    def _try(self, job: Job, tasks: list[Task], *, after_leavers: bool) -> tuple[Reason, dict[Task, str]] | None:
        """Place all of the tasks, or none of them and say why."""
        if reason := shares.over_capacity(self._cluster, job, tasks):
            return reason, {}
        for nodes in placement.domains(self._cluster, job):
            if not (failure := self._try_on(nodes, job, tasks, after_leavers)):
                break
        return failure

    def _try_on(
        self, nodes: list[Node], job: Job, tasks: list[Task], after_leavers: bool
    ) -> tuple[Reason, dict[Task, str]] | None:
        for found, task in enumerate(tasks):
            if not (why := placement.place(self._cluster, task, after_leavers=after_leavers, among=nodes)):
                continue
            _withdraw(tasks[:found])
            message = f"Resources were not found for pod {key_of(task.pod)} due to: {why}"
            if job.minimum > max(1, len(job.having("placed"))):
                message = (
                    f"Resources were found for {found} pods while {job.minimum} are required for gang scheduling. "
                    f"Additional pods cannot be scheduled due to: {why}"
                )
            return Reason("PodSchedulingErrors", message), {task: why}
        return None

    def _victims(self, jobs: Iterable[Job]) -> list[Victim]:
        """What may be evicted, cheapest first: pods beyond a group's minimum singly, then the minimum as one."""
        victims: list[Victim] = []
        for job in sorted(jobs, key=lambda job: (job.priority, -job.created)):
            placed = job.having("placed")
            protected = not job.preemptible and not is_broken("kai-evicts-non-preemptible")
            if placed and job.queue and not protected and all(task.settled for task in placed):
                victims += [(job, [task]) for task in reversed(placed[job.minimum :])]
                victims.append((job, placed[: job.minimum]))
        return victims

    def _make_room(self, action: str, job: Job, candidates: Iterable[Victim], must_fit_elsewhere: bool = False) -> bool:
        """Evict candidates until the job's next tasks fit, then spare those that made no difference."""
        tasks = job.next_tasks()
        chosen: list[Victim] = []

        def fits() -> bool:
            if self._try(job, tasks, after_leavers=True):
                return False
            moved = [Task(task.pod) for _, gone in chosen for task in gone] if must_fit_elsewhere else []
            self._cluster.tasks += moved
            homeless = any(placement.place(self._cluster, task, after_leavers=True) for task in moved)
            del self._cluster.tasks[len(self._cluster.tasks) - len(moved) :]
            _withdraw(tasks)
            return not homeless

        def choose(victim: Victim, evicted: bool) -> None:
            (chosen.append if evicted else chosen.remove)(victim)
            for task in victim[1]:
                task.state = "leaving" if evicted else "placed"

        for victim in candidates:
            choose(victim, True)
            if fits():
                break
        else:
            for victim in list(chosen):
                choose(victim, False)
            return False
        for victim in chosen[-2::-1]:
            if len(victim[0].having("placed")) + len(victim[1]) >= victim[0].minimum:
                choose(victim, False)
                if not fits():
                    choose(victim, True)
        self._try(job, tasks, after_leavers=True)
        self.decisions.pipelined += tasks
        self.decisions.evictions.append(Eviction(action, chosen, job))
        return True

    def _has_had_its_time(self, job: Job, setting: str) -> bool:
        lineage = job.queue.lineage() if job.queue else ()
        least = next((queue.spec[setting] for queue in lineage if setting in queue.spec), None)
        started = annotations_of(job.group).get(names.LAST_START)
        return not started or self._now >= seconds_at(started) + seconds_in(least)


def _withdraw(tasks: list[Task]) -> None:
    for task in tasks:
        task.state, task.node, task.gpu_group = "pending", None, ""


def _rank(job: Job) -> tuple[object, ...]:
    """From the root down, the queue that has had least of its share comes first; within one, the highest priority."""
    assert job.queue
    queues = [
        (used >= queue.quota["gpu"], used >= share, -queue.priority, used / (share or EPSILON), queue.name)
        for queue in reversed(list(job.queue.lineage()))
        for used, share in [(queue.allocated("gpu"), queue.fair_share["gpu"])]
    ]
    priority = 0 if is_broken("kai-first-come-first-served") else job.priority
    arrival = int(job.having("pending")[0].pod["metadata"]["resourceVersion"])
    return queues, -priority, len(job.having("placed")) >= job.minimum, job.created, arrival, uid_of(job.group)


def _stays_within(queue: Queue, asked: dict[str, float], bound: dict[str, float]) -> bool:
    return all(queue.allocated(resource) + asked[resource] <= bound[resource] + EPSILON for resource in RESOURCES)


def _is_reclaimable(job: Job, asked: dict[str, float], victim: Job) -> bool:
    """Judged between the two queues at which the jobs' lineages part."""
    assert job.queue
    assert victim.queue
    pairs = zip(list(job.queue.lineage())[::-1], list(victim.queue.lineage())[::-1], strict=False)
    ours, theirs = next(((a, b) for a, b in pairs if a is not b), (job.queue, victim.queue))
    due = {resource: max(theirs.quota[resource], theirs.fair_share[resource]) for resource in RESOURCES}
    nothing = dict.fromkeys(RESOURCES, 0.0)
    if not _stays_within(ours, asked, ours.fair_share):
        return False
    return not _stays_within(theirs, nothing, due) or (
        _stays_within(ours, asked, ours.quota) and not _stays_within(theirs, nothing, theirs.quota)
    )
