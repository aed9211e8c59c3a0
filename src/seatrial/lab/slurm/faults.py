"""Faults in the real Slurm: its configuration, its submit plugin, its prolog and its daemons."""

import signal
from collections.abc import Callable

from seatrial.lab.faults import Fault
from seatrial.lab.slurm.config import NODES, Changes
from seatrial.lab.slurm.part import Slurm

_PREFLIGHT = "preflight.py::test_is_reachable"
_ROUND_TRIP = "submit.py::test_job_runs_and_its_output_comes_back"
_EACH_NODE = "submit.py::test_jobs_reach_each_node"
_NODES = "cluster.py::test_no_node_is_down_or_drained"
_OVERLAP = "arrays.py::test_array_tasks_overlap_on_one_node"
_OWN_GPUS = "arrays.py::test_overlapping_tasks_have_their_own_gpus"
_AFTER_FAILURE = "dependencies.py::test_afterok_job_never_runs_after_a_failure"
_SCATTER = "python.py::test_scatter_and_gather"
_SOON = ("timeouts.react=6s",)
_DEAD = ("timeouts.call=3s", "timeouts.retry=1s")


def _fault(
    name: str,
    summary: str,
    damage: Changes | Callable[[Slurm], object],
    says: str,
    *checks: str,
    settings: tuple[str, ...] = (),
) -> Fault:
    return Fault(
        f"slurm-{name}",
        summary,
        tuple(f"slurm/test_{check}" for check in checks),
        says,
        apply=(lambda slurm: slurm.restart(damage)) if isinstance(damage, Changes) else damage,
        mend=Slurm.restart,
        settings=settings,
    )


def _wrap_script(before: str, after: str) -> str:
    return f'if job.script then job.script = "#!/bin/sh\\n{before}\\n" .. job.script .. "\\n{after}\\n" end'


def _stop_munge(slurm: Slurm) -> None:
    slurm.end("munge-root")
    (slurm.folder / "munge-root.socket").unlink()


def _kill_slurmd(slurm: Slurm) -> None:
    slurm.restart(Changes({"SlurmdTimeout": "15"}))
    slurm.end(NODES[2])


def _drain(slurm: Slurm) -> None:
    slurm.ask("scontrol", "update", f"NodeName={NODES[1]}", "State=DRAIN", "Reason=gres/gpu count too low | State=IDLE")


FAULTS = [
    _fault(
        "controller-down",
        "slurmctld has died",
        lambda slurm: slurm.end("slurmctld"),
        "controller on localhost is DOWN",
        _PREFLIGHT,
        settings=_DEAD,
    ),
    _fault(
        "controller-frozen",
        "slurmctld accepts connections and never answers",
        lambda slurm: slurm.children["slurmctld"].send_signal(signal.SIGSTOP),
        "controller.*(no answer|DOWN)",
        _PREFLIGHT,
        settings=_DEAD,
    ),
    _fault(
        "munge-down",
        "munged is not running on the login host",
        _stop_munge,
        "(?i)munge",
        _PREFLIGHT,
        settings=("timeouts.retry=1s",),
    ),
    _fault(
        "backup-down",
        "the backup controller is configured and not running",
        Changes(standby=True),
        "backup controller on standby is DOWN",
        "cluster.py::test_every_controller_is_up",
    ),
    _fault(
        "wrong-cluster",
        "the login host's commands reach another cluster",
        Changes({"ClusterName": "elsewhere"}),
        "this is cluster elsewhere",
        "cluster.py::test_cluster_is_the_expected_one",
    ),
    _fault(
        "partition-down",
        "the default partition accepts jobs and starts none",
        Changes(partition="State=DOWN"),
        "partition main is DOWN",
        "cluster.py::test_partitions_are_up",
    ),
    _fault(
        "jobs-held",
        "a submit plugin holds every job",
        Changes(on_submit="job.priority = 0"),
        "did not start.*JobHeld",
        _ROUND_TRIP,
        settings=("timeouts.pending=3s",),
    ),
    _fault("node-drained", "a node is drained", _drain, r"slurm-2.*drained \(gres/gpu count", _NODES, _EACH_NODE),
    _fault(
        "node-forgotten",
        "a node was left out of slurm.conf",
        Changes(nodes=NODES[:-1]),
        "does not list slurm-3",
        "cluster.py::test_nodes_match_the_inventory",
    ),
    _fault(
        "slurmd-dead",
        "a node's slurmd has died, and for some time the node is still shown as idle",
        _kill_slurmd,
        "slurm-3.*not responding",
        _EACH_NODE,
        settings=("timeouts.react=3s", "timeouts.start=18s", "slurm.node_patience=8s"),
    ),
    _fault(
        "prolog-fails",
        "one node's prolog fails, which shows only when a job starts there",
        Changes(prolog=f'[ "$SLURMD_NODENAME" != {NODES[2]} ]'),
        "^slurm-3: ",
        _EACH_NODE,
        settings=("timeouts.react=3s", "slurm.node_patience=8s"),
    ),
    _fault(
        "node-lost-mount",
        "one node looks fine and lacks the work folder",
        Changes(unshared=NODES[2:]),
        "^slurm-3: .*not shared with slurm-3",
        _EACH_NODE,
        settings=("timeouts.react=3s",),
    ),
    _fault(
        "gres-vanished",
        "every node has lost its Gres in slurm.conf",
        Changes(gres=False),
        "lists no GPU in main|offers no GPU|0 of 4 GPUs",
        "resources.py::test_job_sees_the_gpus_that_it_was_granted",
        "fleet.py::test_every_gpu_is_there",
        settings=("slurm.gpu_partition=main",),
    ),
    _fault(
        "folder-not-shared",
        "the work folder is not mounted on the nodes",
        Changes(unshared=NODES),
        "work folder is not shared",
        _ROUND_TRIP,
        settings=("timeouts.react=3s",),
    ),
    _fault(
        "partition-rerouted",
        "a submit plugin sends every job to the default partition",
        Changes(on_submit='job.partition = "main"'),
        "sent to partition debug and ran in main",
        "submit.py::test_job_runs_in_the_partition_that_it_names",
    ),
    _fault(
        "exit-code-lost",
        "a submit plugin adds a last command to each script, so every job succeeds",
        Changes(on_submit=_wrap_script("(", ")\\ntrue")),
        "exit code 0|ran although",
        "submit.py::test_exit_code_comes_back",
        "submit.py::test_sbatch_wait_returns_the_exit_code",
        _AFTER_FAILURE,
    ),
    _fault(
        "processes-escape",
        "jobs run in a session that Slurm does not track, as under a container daemon, so signals miss them",
        Changes({"ProctrackType": "proctrack/pgid"}, on_submit=_wrap_script("setsid -w sh <<'END'", "END")),
        "its process kept running",
        "control.py::test_cancel_by_name_ends_only_that_job",
        "control.py::test_suspended_job_stops_and_goes_on",
        settings=_SOON,
    ),
    _fault(
        "hold-ignored",
        "a submit plugin resets each job's priority, which lifts its hold",
        Changes(on_submit="job.priority = slurm.NO_VAL"),
        "was not held",
        "control.py::test_held_job_waits_until_released",
    ),
    _fault(
        "dependency-dropped",
        "a submit plugin drops dependencies",
        Changes(on_submit='job.dependency = ""'),
        "did not wait for|ran although",
        "dependencies.py::test_afterok_job_waits_for_its_parent",
        _AFTER_FAILURE,
    ),
    _fault(
        "exclusive-partition",
        "the partition gives each job a whole node",
        Changes(partition="OverSubscribe=EXCLUSIVE"),
        "one after another.*OverSubscribe=EXCLUSIVE",
        _OVERLAP,
        _OWN_GPUS,
    ),
    _fault(
        "select-linear",
        "the select plugin hands out whole nodes",
        Changes({"SelectType": "select/linear", "SelectTypeParameters": "CR_Memory"}),
        "one after another.*select/linear",
        _OVERLAP,
    ),
    _fault(
        "no-default-memory",
        "DefMemPerCPU is unset, so a job that names no memory takes all of a node's",
        Changes({"DefMemPerCPU": None}),
        "one after another.*131072 of the 131072 MB",
        _OVERLAP,
    ),
    _fault(
        "cpus-capped",
        "the partition may use only one CPU of each node",
        Changes(partition="MaxCPUsPerNode=1"),
        "one after another.*MaxCPUsPerNode=1",
        _OVERLAP,
    ),
    _fault(
        "array-throttled",
        "a submit plugin lets one task of an array run at a time",
        Changes(on_submit='if job.array_inx then job.array_inx = job.array_inx .. "%1" end'),
        "one after another.*JobArrayTaskLimit",
        _OVERLAP,
    ),
    _fault(
        "same-gpu",
        "a prolog points every GPU job at the first card",
        Changes(task_prolog='[ -z "$CUDA_VISIBLE_DEVICES" ] || echo export CUDA_VISIBLE_DEVICES=0'),
        "both tasks were given the same GPU",
        _OWN_GPUS,
    ),
    _fault(
        "gpus-not-confined",
        "a job with one GPU can reach all of its node's",
        Changes(task_prolog="echo export NVIDIA_VISIBLE_DEVICES=all"),
        "granted 1 .* can reach more: nvidia-smi lists 4",
        "resources.py::test_job_sees_the_gpus_that_it_was_granted",
    ),
    _fault(
        "steps-on-one-cpu",
        "each srun step is bound to one CPU, whatever its job was granted",
        Changes(
            task_prolog='[ -z "$SLURM_STEP_ID" ] || '
            'taskset -cp "$(taskset -cp $$ | sed "s/.*: //; s/[-,].*//")" "$SLURM_TASK_PID" >/dev/null'
        ),
        "srun step may run on only 1",
        "resources.py::test_job_gets_the_cpus_that_it_asked_for",
    ),
    _fault(
        "array-cut-short",
        "a submit plugin cuts arrays down to three tasks",
        Changes(on_submit='if job.array_inx == "0-3" then job.array_inx = "0-2" end'),
        r"job \d+_3 .* no longer lists it",
        _SCATTER,
        settings=("timeouts.react=3s",),
    ),
    _fault(
        "python-broken",
        "a prolog sets PYTHONHOME to another environment's",
        Changes(task_prolog="echo export PYTHONHOME=/nonexistent"),
        "does not start Python on slurm-",
        _SCATTER,
    ),
]
