from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seatrial.clients.slurm import Slurm

pytestmark = pytest.mark.slurm


@pytest.mark.creates("2 jobs", "1 work folder")
def test_afterok_job_waits_for_its_parent(slurm: Slurm) -> None:
    """A job with `--dependency=afterok` waits while its parent runs, then starts and reads the parent's result."""
    parent = slurm.submit_gated("parent")
    child = slurm.submit_after(parent, "child", "cat result")

    slurm.jobs.wait_until_running(parent)
    status = slurm.jobs.wait_until_decided(child, "Dependency")
    assert status.phase == "pending", f"{child} did not wait for {parent}, which is still running: it is {status}"

    slurm.open_gate()
    first, second = slurm.jobs.finish([parent, child])
    assert first.ok, str(first)
    assert parent.id in second.stdout.split(), f"{child} did not find the result of {parent}: {second}"


@pytest.mark.creates("2 jobs", "1 work folder")
def test_afterok_job_never_runs_after_a_failure(slurm: Slurm) -> None:
    """When the parent fails, Slurm gives up on the job that depends on it, without running it."""
    parent = slurm.submit("parent", "exit 1")
    child = slurm.submit_after(parent, "child")

    outcome = slurm.finish(parent)
    assert outcome.exit_code == 1, f"the script exits with 1, but {outcome}"

    status = slurm.jobs.wait_until_decided(child, "DependencyNeverSatisfied")
    assert not status.node, f"{child} ran although {parent} exited with code 1: it is {status}"
    assert status.state in ("PENDING", "CANCELLED"), (
        f"{child} should be cancelled or marked as never able to start, and is {status}"
    )
