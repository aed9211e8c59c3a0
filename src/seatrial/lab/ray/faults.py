"""Faults of the lab's Ray. Those without `apply` are put in by `hooks/sitecustomize.py`."""

import contextlib
import secrets

import psutil

from seatrial.lab.faults import Fault
from seatrial.lab.part import kill
from seatrial.lab.ray.part import Ray

_PREFLIGHT = "ray/test_preflight.py::test_is_reachable"
_CLIENT = "ray/test_client.py::test_a_fresh_session_reaches_every_node"
_INVENTORY = "ray/test_nodes.py::test_inventory_is_all_there"
_EXIT_CODE = "ray/test_jobs.py::test_logs_and_exit_code_come_back"
_IMPATIENT = ("timeouts.call=4s", "timeouts.retry=1s")


def _end_runaways(_: Ray) -> None:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "SEATRIAL_LAB_RUNAWAY" in process.environ():
                kill([process])


FAULTS = [
    Fault(
        "ray-wrong-token",
        "the profile's token is not the cluster's",
        (_PREFLIGHT,),
        r"rejects our credentials \(HTTP 403",
        apply=lambda ray: ray.token_file.write_text(secrets.token_hex(32)),
        mend=lambda ray: ray.token_file.write_text(ray.token),
    ),
    Fault(
        "ray-dashboard-frozen",
        "the dashboard takes connections and never answers",
        (_PREFLIGHT,),
        r"dashboard at \S+ did not answer",
        apply=lambda ray: ray.head_process("dashboard.py").suspend(),
        mend=lambda ray: ray.head_process("dashboard.py").resume(),
        settings=_IMPATIENT,
    ),
    Fault(
        "ray-client-frozen",
        "the ray:// server takes connections and never answers",
        (_CLIENT,),
        r"client server at \S+ did not answer",
        apply=lambda ray: ray.head_process("ray.util.client.server").suspend(),
        mend=lambda ray: ray.head_process("ray.util.client.server").resume(),
        settings=_IMPATIENT,
    ),
    Fault(
        "ray-worker-killed",
        "a worker node is killed; Ray goes on listing it, and work goes to the others",
        (_INVENTORY,),
        r"2 of 3 nodes.*dead: worker-2",
        apply=lambda ray: ray.kill_node("worker-2"),
        mend=lambda ray: ray.restart_node("worker-2"),
    ),
    Fault(
        "ray-gpu-missing",
        "a worker node joins with 3 of its 4 GPUs",
        (_INVENTORY,),
        r"7 of 8 GPUs.*worker-2 \(1 CPU, 3 GPUs\)",
        apply=lambda ray: ray.restart_node("worker-2", gpus=3),
        mend=lambda ray: ray.restart_node("worker-2"),
    ),
    Fault(
        "ray-node-runs-nothing",
        "a node is alive, and its worker processes hang as they start",
        ("ray/test_nodes.py::test_every_node_runs_work", _CLIENT),
        r"ran no task: worker-2 \(no answer",
        mend=lambda ray: ray.restart_node("worker-2"),
        settings=("timeouts.react=15s",),
    ),
    Fault(
        "ray-python-differs",
        "one node's workers report another patch level of Python",
        ("ray/test_nodes.py::test_versions_agree",),
        r"worker-2 has Ray \S+ Python \S+ where the other nodes have",
    ),
    Fault(
        "ray-object-corrupted",
        "one node flips a bit in each large object that it reads",
        ("ray/test_work.py::test_an_object_passes_intact_between_nodes",),
        r"to worker-2, its SHA-256 changed",
    ),
    Fault(
        "ray-actor-forgets",
        "an actor starts afresh at each call",
        ("ray/test_work.py::test_an_actor_keeps_state",),
        r"actor lost its state",
    ),
    Fault(
        "ray-placement-packs",
        "a placement group that must spread is packed onto one node",
        ("ray/test_work.py::test_a_placement_group_spreads",),
        r"STRICT_SPREAD group share a node",
    ),
    Fault(
        "ray-workers-die-under-load",
        "a worker process dies after 100 tasks, as if out of memory",
        ("ray/test_work.py::test_many_tasks_all_come_back",),
        r"of 400 tasks came back: \d+ failed with WorkerCrashedError",
        settings=("ray.spread.tasks=400",),
    ),
    Fault(
        "ray-gpus-not-confined",
        "every task is shown all of its node's GPUs",
        (
            "ray/test_gpus.py::test_a_gpu_task_is_given_a_gpu",
            "ray/test_gpus.py::test_concurrent_gpu_tasks_get_distinct_devices",
        ),
        r"asked for 1 GPU was shown 4|both shown GPU 0, 1, 2, 3",
    ),
    Fault(
        "ray-exit-code-lost",
        "a wrapper around each job swallows its exit code",
        (_EXIT_CODE,),
        r"exits with 7 was reported as SUCCEEDED",
    ),
    Fault(
        "ray-stderr-lost",
        "a job's standard error does not reach its log",
        (_EXIT_CODE,),
        r"log lacks what it printed: 'err ",
    ),
    Fault(
        "ray-stop-ignored",
        "a stopped job is reported as STOPPED, and its process runs on",
        ("ray/test_jobs.py::test_a_job_can_be_stopped",),
        r"STOPPED, but its process is still running",
        mend=_end_runaways,
    ),
]
