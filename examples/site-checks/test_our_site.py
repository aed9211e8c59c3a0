"""A site's own checks. They live in the site's repository, and need only seatrial installed.

Alone: `pytest --site staging`. With the suite, in one report: `seatrial run --site staging --also .`
"""

import pytest

from seatrial import Fleet, Kai, Slurm, evidence, for_each_scheduler


@for_each_scheduler
@pytest.mark.creates("1 job or pod per GPU node")
def test_every_gpu_node_has_room(fleet: Fleet) -> None:
    """Each GPU node of Kubernetes, LSF and Slurm has at least 1 GB free in /tmp."""
    for result in fleet.on_each_node("df -Pk /tmp | tail -n 1"):
        assert result.ok, str(result)
        free = int(result.stdout.split()[3]) / 1e6
        evidence.sample("free space", free, "GB", node=result.node)
        assert free >= 1, f"{result.node} has {free:.1f} GB free in /tmp"


@pytest.mark.slurm
@pytest.mark.creates("1 job", "1 work folder")
def test_scratch_has_room(slurm: Slurm) -> None:
    """A job finds at least 1 GB free in its temporary folder."""
    outcome = slurm.run("scratch", 'df -Pk "${TMPDIR:-/tmp}" | tail -n 1')

    assert outcome.ok, str(outcome)
    evidence.measure("free scratch space", int(outcome.stdout.split()[3]) / 1e6, "GB", floor=1)


@pytest.mark.kai
@pytest.mark.gpu(needs=2, per_node=2)
@pytest.mark.creates("2 queues", "1 pod")
def test_training_pod_gets_two_gpus(kai: Kai) -> None:
    """A pod of the shape that our training jobs have starts, and sees both of its cards."""
    pod = kai.running_pod(kai.queue(gpu_limit=2), "trainer", gpus=2)

    seen = pod.devices().uuids
    assert len(seen) == 2, f"{pod} asked for 2 GPUs on {pod.node}, and sees {len(seen)}"
