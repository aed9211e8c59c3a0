from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seatrial.clients.lsf import Lsf

pytestmark = pytest.mark.lsf


@pytest.mark.creates("1 job", "1 work folder")
def test_bpeek_shows_a_running_jobs_output(lsf: Lsf) -> None:
    """`bpeek` shows a line that a job has computed, while the job still runs."""
    job = lsf.heartbeat().job

    lsf.wait_until_bpeek_shows_output(job)


@pytest.mark.creates("1 job", "1 work folder")
def test_bhist_records_the_life_cycle(lsf: Lsf) -> None:
    """`bhist` shows a finished job's submission, dispatch, start and end, in that order."""
    outcome = lsf.run("history", "true")
    assert outcome.ok, str(outcome)

    history = lsf.history(outcome.job)

    assert list(dict.fromkeys(history.stages)) == ["submitted", "dispatched", "started", "done"], (
        f"{outcome.job} was submitted, dispatched, started and done, but bhist records: {history}"
    )


@pytest.mark.creates("1 job that never starts", "1 work folder")
def test_pending_job_has_a_reason(lsf: Lsf) -> None:
    """`bjobs -p` gives the true reason for a job that cannot start."""
    (job,) = lsf.deferred("waiting")

    reason = lsf.pending_reason(job, about="start time")

    status = lsf.status(job)
    assert status.phase == "pending", f"{job} is {status}, although LSF said: {reason}"
