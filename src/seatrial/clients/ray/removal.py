"""Stops Ray jobs, and deletes their records once Ray has finished with them.

Ray goes on monitoring a job for up to three seconds after its end. If the record is deleted before then, the monitor
takes the supervisor's exit for a crash, and writes a new record that says FAILED.
"""

import re
import time
from collections.abc import Iterable

from seatrial import evidence, naming, waiting
from seatrial.clients.ray.dashboard import Dashboard, JobState
from seatrial.errors import Failed
from seatrial.ledger import Thing
from seatrial.run import Run
from seatrial.text import duration, listing

SETTLING = 4.0

_OUR_SCRIPT = re.compile(r"'import base64,zlib;exec\(zlib\.decompress\(|^sh -c '.*' sh [0-9a-f]{8} [0-9a-f]{8} \d+$")
_CLOCKS_DIFFER = 60.0  # seconds


def is_ours(run: Run, job: JobState) -> bool:
    """A job whose name has no check code must run one of our scripts, or have been named as it was submitted."""

    def marked(stamp: naming.Stamp) -> bool:
        named = stamp.expires - run.timeouts.lifetime
        return bool(_OUR_SCRIPT.search(job.entrypoint)) or abs(job.began - named) < _CLOCKS_DIFFER

    return naming.is_ours(job.id, marked)


def remove_jobs(run: Run, dashboard: Dashboard, job_ids: Iterable[str]) -> None:
    """A check does not wait for a record to settle: it leaves that to the end of the run.

    The stop is sent again at each look, because Ray drops one that meets a pending job.
    """
    left = dict.fromkeys(job_ids, "")
    over_since: dict[str, float] = {}

    def advance(job_id: str) -> str:
        """The job's status, or nothing once it is dealt with."""
        state = dashboard.job(job_id)
        if state is None:
            return ""
        if not state.over:
            dashboard.stop(job_id)
        elif max(state.over_for, time.monotonic() - over_since.setdefault(job_id, time.monotonic())) >= SETTLING:
            dashboard.delete(job_id)
            return state.status if dashboard.job(job_id) else ""
        elif evidence.current().id:
            run.ledger.record(Thing("ray", "job record", job_id), shared=True)
            return ""
        return state.status

    def look() -> dict[str, str]:
        for job_id in list(left):
            if status := advance(job_id):
                left[job_id] = status
            else:
                del left[job_id]
        return left

    def seen(jobs: dict[str, str]) -> str:
        return listing(f"{job_id} is {status}" for job_id, status in jobs.items()) or "none is left"

    within = max(run.timeouts.cleanup, 2 * SETTLING)
    waiting.wait(
        "Ray's jobs to be gone",
        look,
        lambda jobs: not jobs,
        within=within,
        seen=seen,
        explain=lambda jobs: Failed(f"{seen(jobs)}, {duration(within)} after Ray was told to stop it"),
        shortest_pause=0.15,
    )
