from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.ray.cluster import Ray

pytestmark = [pytest.mark.ray, pytest.mark.requires("ray.dashboard")]


@pytest.mark.creates("1 job")
def test_logs_and_exit_code_come_back(ray: Ray) -> None:
    """A job that prints on both streams and exits with 7 is reported as failed with 7, and its log has both lines."""
    job, printed = ray.job_that_exits(7)

    ending = job.wait_until_over()
    assert (ending.status, ending.exit_code) == ("FAILED", 7), f"a job that exits with 7 was reported as {ending}"
    log = job.log()
    lost = [repr(line) for line in printed if line not in log]
    assert not lost, f"the job's log lacks what it printed: {listing(lost)}"


@pytest.mark.creates("1 job")
def test_a_job_can_be_stopped(ray: Ray) -> None:
    """A running job that is told to stop is reported as stopped, and its heartbeat really ends."""
    job = ray.heartbeat_job()
    job.wait_until_beating()

    ending = job.stop()
    assert ending.status == "STOPPED", f"a job that was told to stop was reported as {ending}"
    assert not job.further_beats(), "Ray reports the job as STOPPED, but its process is still running and writing"
