"""Cleans up after tasks. The queue cannot withdraw one, but its Ray job can be stopped and deleted."""

import time
from collections.abc import Collection

from seatrial import evidence, naming, waiting
from seatrial.clients.queue.api import Api
from seatrial.clients.queue.task import task_of
from seatrial.clients.ray.dashboard import Dashboard
from seatrial.clients.ray.removal import remove_jobs
from seatrial.errors import Failed, Unreachable
from seatrial.run import Run
from seatrial.text import plural

GRACE = 5.0  # seconds for the queue to start a task that is waiting, or to notice that one has ended


def remove_tasks(run: Run, api: Api, ray: Dashboard, names: Collection[str]) -> None:
    """Stop each task's job, also one that starts as another is stopped, and delete the jobs' records.

    A record goes only after the queue has had time to see its job end, since the queue may be watching it.
    """
    jobs: dict[str, str] = {}
    changed = time.monotonic()

    def look() -> str:
        nonlocal changed
        ours = [(name, job) for job in ray.jobs() if (name := task_of(job)) and name in names]
        jobs.update({job.id: name for name, job in ours})
        if running := [job for _, job in ours if not job.over]:
            for job in running:
                ray.stop(job.id)
            changed = time.monotonic()
            return f"{plural(len(running), 'job')} still on Ray, such as {running[0].id} ({running[0].status})"
        if time.monotonic() - changed >= GRACE:
            return ""
        if unseen := set(names) - set(jobs.values()):
            return f"{plural(len(unseen), 'task')} yet to start"
        return "still in the list" if _lists_any(api, [*names, *jobs]) else ""

    waiting.wait(
        "the queue's tasks to end",
        look,
        lambda state: not state,
        within=max(run.timeouts.cleanup, 2 * GRACE),
        seen=lambda state: state or "over",
        shortest_pause=0.25,
    )
    remove_jobs(run, ray, jobs)
    if unseen := set(names) - set(jobs.values()):
        evidence.caveat(f"{plural(len(unseen), 'task')} may still wait in the queue, which cannot withdraw one.")


def require_over(run: Run, api: Api, names: Collection[str]) -> None:
    """Without Ray no task can be stopped. This run's own end by themselves; another run's must have ended by now."""
    others = [name for name in names if not name.startswith(f"{naming.PREFIX}-{run.id}-")]
    listed = api.running().text if others else ""
    if running := [name for name in others if name in listed]:
        raise Failed(
            f"the queue still lists {plural(len(running), 'task')} of ours, and cannot withdraw one",
            hint="Wait for it to end, or set ray.dashboard so that its job can be stopped.",
        )


def _lists_any(api: Api, marks: Collection[str]) -> bool:
    try:
        listing = api.running(retry=False).text
    except Unreachable:
        return False
    return any(mark in listing for mark in marks)
