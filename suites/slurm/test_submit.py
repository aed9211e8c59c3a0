from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seatrial.clients.slurm import Slurm

pytestmark = pytest.mark.slurm


@pytest.mark.smoke
@pytest.mark.creates("1 job", "1 work folder")
def test_job_runs_and_its_output_comes_back(slurm: Slurm) -> None:
    """A job runs on a node, and what it had to compute reaches its output and error files."""
    outcome = slurm.run("round-trip", "echo out $((6 * 7)); echo err $((6 * 9)) >&2")
    slurm.jobs.measure_start(outcome.job)

    assert outcome.ok, str(outcome)
    assert "out 42" in outcome.stdout, f"the standard output of {outcome.job} was lost: {outcome.stdout!r}"
    assert "err 54" in outcome.stderr, f"the standard error of {outcome.job} was lost: {outcome.stderr!r}"


@pytest.mark.creates("1 job", "1 work folder")
def test_exit_code_comes_back(slurm: Slurm) -> None:
    """Slurm records a job that exits with code 7 as failed, with that code."""
    outcome = slurm.run("exit-code", "exit 7")

    status = slurm.record_of(outcome)
    assert outcome.exit_code == 7, f"the script exits with 7, but {outcome}"
    assert (status.state, status.exit_code) == ("FAILED", 7), (
        f"{outcome.job} exited with code 7, and Slurm records {status.state} with exit code {status.exit_code}"
    )


@pytest.mark.creates("1 job", "1 work folder")
def test_sbatch_wait_returns_the_exit_code(slurm: Slurm) -> None:
    """`sbatch --wait` stays until the job has ended, and exits with its code.

    The code is not 0, which `sbatch --wait` also gives for a job that was cancelled before it ran.
    """
    returned, outcome = slurm.run_waiting("wait", "exit 7")

    assert outcome.exit_code == 7, f"the script exits with 7, but {outcome}"
    assert returned == 7, f"{outcome.job} exited with code 7, and `sbatch --wait` returned exit code {returned}"


@pytest.mark.requires("slurm.partitions")
@pytest.mark.creates("1 job for each named partition", "1 work folder")
def test_job_runs_in_the_partition_that_it_names(slurm: Slurm) -> None:
    """A job sent to each of the profile's partitions runs in that very partition."""
    for partition, outcome in slurm.run_in_each(slurm.section.partitions).items():
        assert outcome.ok, f"in partition {partition}, {outcome}"
        ran_in = outcome.stdout.strip()
        assert ran_in == partition, f"{outcome.job} was sent to partition {partition} and ran in {ran_in}"


@pytest.mark.nodes
@pytest.mark.creates("1 job on each usable node", "1 work folder")
def test_jobs_reach_each_node(slurm: Slurm) -> None:
    """Every usable node runs a job that is sent to it by name, and sees the work folder.

    Slurm goes on showing a node as idle for minutes after its daemon has died.
    """
    slurm.reach_each_node().require_proof()
