"""Faults of the queue's stand-in, which looks for their flags as it works."""

from seatrial.lab.faults import Fault

_ROUND_TRIP = ("queue/test_round_trip.py::test_a_task_is_listed_runs_and_leaves",)
_QUICK = ("timeouts.react=5s",)

FAULTS = [
    Fault(
        "queue-wrong-token",
        "the queue no longer takes the profile's token",
        ("queue/test_preflight.py::test_is_reachable",),
        r"rejects our credentials \(HTTP 403",
    ),
    Fault(
        "queue-black-hole",
        "the queue accepts every task and runs none",
        _ROUND_TRIP,
        r"accepted a task and never ran it",
        settings=_QUICK,
    ),
    Fault(
        "queue-pretends",
        "a task comes and goes in the list, and never reaches Ray",
        _ROUND_TRIP,
        r"listed a task as running, but it never ran",
        settings=_QUICK,
    ),
    Fault(
        "queue-wrong-directory",
        "tasks start in a working directory that is not there",
        _ROUND_TRIP,
        r"ended FAILED.*/no/such/directory",
    ),
    Fault(
        "queue-list-empty",
        "tasks run, and the list never shows them",
        _ROUND_TRIP,
        r"never appeared in the list",
    ),
    Fault(
        "queue-list-stale",
        "a task stays in the list after it has ended",
        _ROUND_TRIP,
        r"still lists it as running",
        settings=_QUICK,
    ),
    Fault(
        "queue-dashboard-missing",
        "the API works, and the dashboard is not served",
        ("queue/test_round_trip.py::test_the_dashboard_answers",),
        r"dashboard answers HTTP 404",
    ),
    Fault(
        "queue-timeout-ignored",
        "a task runs on beyond its timeout",
        ("queue/test_tasks.py::test_timeout_ends_an_overlong_task",),
        r"timeout of 2s was still running",
        settings=_QUICK,
    ),
    Fault(
        "queue-gpu-not-granted",
        "a task's GPUs are not asked of Ray",
        ("queue/test_tasks.py::test_a_gpu_task_is_given_a_gpu",),
        r"asked for 1 GPU was shown 0",
    ),
    Fault(
        "queue-loses-tasks",
        "a task that comes within a second of another is accepted and lost",
        ("queue/test_tasks.py::test_several_tasks_all_finish",),
        r"accepted a task and never ran it",
        settings=_QUICK,
    ),
    Fault(
        "queue-accepts-anything",
        "a task without an entrypoint is accepted",
        ("queue/test_tasks.py::test_a_malformed_task_is_refused",),
        r"accepted a task with no entrypoint",
    ),
    Fault(
        "queue-priority-ignored",
        "tasks start in the order in which they came",
        ("queue/test_tasks.py::test_the_urgent_task_goes_first",),
        r"priorities are not followed",
    ),
]
