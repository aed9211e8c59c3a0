"""Policies of real sites, each from its user guide or from a bug report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from seatrial.lab.setups import START_DELAY, slow_start
from seatrial.lab.slurm.config import Changes, refuse
from seatrial.lab.slurm.part import Slurm
from seatrial.lab.slurm.setups.making import site
from seatrial.lab.slurm.setups.routes import _ALL_PASS, _APART, _CPU, _ROUTES


def _with_home_and_scratch(lab: dict[str, Any]) -> dict[str, Any]:
    """No `work_dir`. The lab's work folder is the user's home, and `$SCRATCH` is beside it."""
    section = dict(lab["slurm"])
    home = Path(section.pop("work_dir"))
    login = f"export HOME={home} SCRATCH={home.with_name('scratch')}; mkdir -p $SCRATCH; cd"
    return lab | {"slurm": section | {"setup": login}}


SETUPS = [
    site(  # Cedar and Killarney, in the Digital Research Alliance of Canada's guide
        "no-jobs-from-home",
        "jobs may not be submitted from the home folder",
        Changes(
            on_submit=refuse(
                'string.find(job.work_dir, "/slurm/work")',
                "Submitting jobs from directories residing in /home is not permitted.",
            )
        ),
        profile=_with_home_and_scratch,
        key="slurm.work_dir",
        remedy=("slurm.work_dir=$SCRATCH",),
        checks=("slurm", "-k", "output_comes or reach_each"),
        demand=_ALL_PASS,
    ),
    site(  # ARCHER2, in Matgenix/jobflow-remote#81
        "home-not-on-nodes",
        "the nodes do not mount the home folders",
        Changes(unshared=("slurm-1", "slurm-2", "slurm-3")),
        profile=_with_home_and_scratch,
        key="slurm.work_dir",
        remedy=("slurm.work_dir=$SCRATCH",),
        settings=("timeouts.react=4s",),
        foreseen=False,
        checks=("slurm", "-k", "output_comes or reach_each or every_gpu_is_there"),
        demand=_ALL_PASS,
    ),
    site(  # Perlmutter, in NERSC's guide
        "constraint-picks-partition",
        "each job must have the constraint `cpu` or `gpu`, by which a submit plugin chooses its partition",
        replace(
            _APART,
            node_settings={"slurm-1": "Features=cpu", "slurm-2": "Features=gpu", "slurm-3": "Features=gpu"},
            on_submit=refuse(
                'job.features ~= "gpu" and (job.features ~= "cpu" or gpus ~= "")',
                "Job request does not match any supported policy.",
            )
            + 'job.partition = job.features == "gpu" and "accel" or "main"',
        ),
        key="slurm.submit_args",
        remedy=("slurm.submit_args=--constraint=cpu", "slurm.gpu_submit_args=--constraint=gpu"),
        checks=_ROUTES,
        demand=_ALL_PASS,
    ),
    site(  # Mila, in mila-iqia/milatools#113
        "qos-needs-cpus",
        "the GPU partition's QOS refuses a job of fewer than 24 CPUs",
        replace(
            _APART,
            partitions=_CPU | {"accel": "Nodes=slurm-[2-3] QOS=accel"},
            accounting=("add qos accel Flags=DenyOnLimit MinTRESPerJob=cpu=24",),
        ),
        key="slurm.gpu_submit_args",
        remedy=("slurm.gpu_submit_args=--cpus-per-task=24",),
        checks=_ROUTES,
        demand=_ALL_PASS,
    ),
    site(  # CU Boulder, in ResearchComputing/Documentation#86
        "exports-nothing",
        "`sbatch` is the site's own script, which passes no variable on to a job, nor the job to its steps",
        Changes(before={"sbatch": 'set -- --export=NIL "$@"'}),
        checks=("slurm", "-k", "gets_the_cpus or sees_the_gpus or scatter or every_gpu_is_there"),
        demand=_ALL_PASS,
    ),
    site(  # thediymaker/slurm-node-dashboard#61
        "gpu-shards",
        "GPUs are also handed out in shards, and other work holds one shard",
        Changes(
            {"GresTypes": "gpu,shard"},
            node_settings={"slurm-2": "Gres=gpu:h100:4,shard:16", "slurm-3": "Gres=gpu:h100:4,shard:16"},
            afterwards=(
                "sbatch -w slurm-3 --gres=shard:1 -o /dev/null --wrap 'sleep 900'",
                "until squeue -ht running | grep -q .; do sleep 0.2; done",
            ),
        ),
        checks=("slurm", "-k", "down_or_drained or sees_the_gpus or every_gpu_is_there"),
        demand=_ALL_PASS,
    ),
    site(  # TACC, in ReproNim/reproman#558
        "plugin-refuses-arrays",
        "a submit plugin refuses job arrays, which slurm.conf allows",
        Changes(on_submit=refuse("job.array_inx", "Job arrays are not supported here. Please use the launcher.")),
        checks=("slurm", "-k", "overlap or scatter or reach_each"),
        demand=_ALL_PASS,
    ),
    site(  # UC Riverside, in its HPCC's queue policies
        "few-gpus-for-each-user",
        "the GPU partition's QOS lets a user hold half a node's GPUs at a time",
        replace(
            _APART,
            partitions=_CPU | {"accel": "Nodes=slurm-[2-3] QOS=accel"},
            accounting=("add qos accel",),
            afterwards=("sacctmgr -i modify qos accel set MaxTRESPerUser=gres/gpu=2",),
        ),
        settings=("slurm.node_patience=10s", "timeouts.pending=20s"),
        checks=("-n2", "slurm", "-k", "own_gpus or reach_each or every_gpu_is_there or different_gpus"),
        demand=_ALL_PASS,
    ),
    site(
        "one-running-job",
        "a QOS lets a user have one running job",
        Changes(accounting=("modify qos normal set MaxJobsPerUser=1",)),
        settings=("slurm.node_patience=4s", "timeouts.pending=20s"),
        checks=("-n2", "slurm", "-k", "reach_each or different_gpus"),
        demand=_ALL_PASS,
    ),
    slow_start("slurm", "job", lambda slurm: slurm.restart(Changes(prolog=f"sleep {START_DELAY}")), Slurm.restart),
]
