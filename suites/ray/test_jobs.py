from __future__ import annotations

import secrets
from typing import TYPE_CHECKING

import pytest

from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.clients.ray import Ray

pytestmark = [pytest.mark.ray, pytest.mark.requires("ray.dashboard")]


@pytest.mark.creates("1 job")
def test_logs_and_exit_code_come_back(ray: Ray) -> None:
    """A job that prints on both streams and exits with 7 is reported as failed with 7, and its log has both lines."""
    word = secrets.token_hex(8)
    # Ray copies a job's command into its log. The empty quotes keep that copy from passing for the output.
    job = ray.submit(f"echo out ''{word}; echo err ''{word} >&2; exit 7", purpose="exit")

    ending = ray.wait(job)
    assert (ending.status, ending.exit_code) == ("FAILED", 7), f"a job that exits with 7 was reported as {ending}"
    log = job.log()
    lost = [repr(line) for line in (f"out {word}", f"err {word}") if line not in log]
    assert not lost, f"the job's log lacks what it printed: {listing(lost)}"


@pytest.mark.creates("1 job")
def test_a_job_can_be_stopped(ray: Ray) -> None:
    """A running job that is told to stop is reported as stopped, and its heartbeat really ends."""
    job = ray.submit(ray.script_command("ray/heartbeat.py"), purpose="heartbeat")
    job.wait_for_line("seatrial-beat", called="heartbeat")

    ending = ray.cancel(job)
    assert ending.status == "STOPPED", f"a job that was told to stop was reported as {ending}"
    beats = job.further_lines("seatrial-beat", called="heartbeat")
    assert not beats, "Ray reports the job as STOPPED, but its process is still running and writing"
