from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seatrial.allocator import Reservation
    from seatrial.clients.slurm import Slurm
    from seatrial.profile import Profile

pytestmark = pytest.mark.slurm


@pytest.mark.creates("1 job with 2 steps", "1 work folder")
def test_job_gets_the_cpus_that_it_asked_for(slurm: Slurm) -> None:
    """A job is granted its CPUs per task, and both its script and an `srun` step may run on that many."""
    asked = slurm.section.cpus_per_task

    cpus = slurm.cpus_seen()

    assert cpus.granted >= asked, f"a job asked for {asked} CPUs and was granted {cpus.granted}"
    granted = f"a job was granted {cpus.granted} CPUs on {cpus.node}"
    assert cpus.script >= cpus.due, f"{granted}, and its script may run on only {cpus.script}"
    assert cpus.step >= min(asked, cpus.due), f"{granted}, and its srun step may run on only {cpus.step}"


@pytest.mark.gpu(needs=1)
@pytest.mark.creates("1 job with 1 GPU", "1 work folder")
def test_job_sees_the_gpus_that_it_was_granted(slurm: Slurm, reservation: Reservation, profile: Profile) -> None:
    """A job that asks for one GPU finds the GPUs that Slurm granted it: no fewer and no more."""
    (node,) = reservation.nodes

    granted, gpus = slurm.gpus_seen(node, 1)

    assert granted >= 1, f"a job asked for 1 GPU on {node} and was granted none"
    told = f"a job was granted {granted} of the GPUs on {node}"
    assert len(gpus.usable) == granted, f"{told} and can use {len(gpus.usable)}: {gpus}"
    assert len(gpus.listed) == granted or not profile.gpus.confined, (
        f"{told} and can reach more: {gpus}; set ConstrainDevices in cgroup.conf, or say `gpus.confined: false`"
    )
