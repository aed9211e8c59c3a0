"""LSF's faults. The stand-in looks for each one's flag."""

from seatrial.lab.faults import Fault

_QUICK = ("timeouts.react=4s", "timeouts.retry=2s")
_PREFLIGHT = "preflight.py::test_is_reachable"
_DEFAULT_QUEUE = "submit.py::test_job_runs_in_the_default_queue"
_NAMED_QUEUE = "submit.py::test_job_runs_in_the_queue_that_it_names"
_EACH_HOST = "submit.py::test_jobs_reach_each_host"
_NONE_DOWN = "cluster.py::test_no_host_is_down"
_SUSPEND = "control.py::test_running_job_stops_and_goes_on"


def _fault(name: str, summary: str, says: str, *checks: str, settings: tuple[str, ...] = ()) -> Fault:
    return Fault(name, summary, tuple(f"lsf/test_{check}" for check in checks), says, settings=_QUICK + settings)


FAULTS = [
    _fault("lsf-mbatchd-down", "mbatchd is dead, while lsid still answers", "Connection refused", _PREFLIGHT),
    _fault(
        "lsf-mbatchd-frozen",
        "batch commands never return",
        "bqueues .* gave no answer",
        _PREFLIGHT,
        settings=("timeouts.call=3s",),
    ),
    _fault(
        "lsf-wrong-cluster",
        "profile.lsf leads to another cluster",
        "this is cluster staging",
        "cluster.py::test_cluster_is_the_expected_one",
    ),
    _fault(
        "lsf-standby-down",
        "the standby master's LIM is down",
        "lsf-2 is unavail",
        "cluster.py::test_standby_masters_are_up",
        _NONE_DOWN,
    ),
    _fault("lsf-sbatchd-down", "one host's sbatchd is dead", "lsf-3.* is unreach", _NONE_DOWN, _EACH_HOST),
    _fault(
        "lsf-host-missing",
        "a host has dropped out of the configuration",
        "lsf-3 is not listed",
        "cluster.py::test_hosts_match_the_inventory",
    ),
    _fault("lsf-host-lost-mount", "one host looks fine and lacks the work folder", "not shared with lsf-3", _EACH_HOST),
    _fault("lsf-gpus-stuck", "an idle host's GPUs count as used", "lsf-3.* counts 4 of its 4 GPUs as used", _NONE_DOWN),
    _fault(
        "lsf-queue-inactive",
        "a queue accepts jobs and never dispatches them",
        "short is Open:Inact|queue is inactivated",
        "cluster.py::test_queues_are_open_and_active",
        _NAMED_QUEUE,
        settings=("timeouts.pending=3s",),
    ),
    _fault("lsf-queue-rerouted", "every job lands in the default queue", "short and ran in normal", _NAMED_QUEUE),
    _fault("lsf-submission-dropped", "bsub exits 0, silently, without a job", "bsub gave no job id", _DEFAULT_QUEUE),
    _fault(
        "lsf-scheduler-stalled",
        "jobs stay pending on an idle cluster",
        "New job is waiting for scheduling",
        _DEFAULT_QUEUE,
        settings=("timeouts.pending=3s",),
    ),
    _fault("lsf-work-folder-unshared", "no host sees the work folder", "work folder is not shared", _DEFAULT_QUEUE),
    _fault(
        "lsf-exit-code-lost",
        "a job starter swallows exit codes, so failed jobs are DONE",
        "exited with code 3, and LSF records DONE",
        "submit.py::test_output_and_exit_code_come_back",
    ),
    _fault("lsf-stop-ignored", "a stopped job is USUSP and keeps running", "USUSP.*kept running", _SUSPEND),
    _fault("lsf-resume-ignored", "a resumed job is RUN and stays stopped", "RUN.*did not go on", _SUSPEND),
    _fault(
        "lsf-hold-ignored",
        "held jobs are dispatched",
        "dispatched although nobody resumed it",
        "control.py::test_pending_job_is_held_until_resumed",
    ),
    _fault(
        "lsf-kill-ignored",
        "a killed job is EXIT and its process lives on",
        "after bkill, but its process kept running",
        "control.py::test_killed_job_really_ends",
    ),
    _fault(
        "lsf-btop-ignored",
        "btop reports success and moves nothing",
        "the order did not change",
        "control.py::test_btop_changes_the_order",
    ),
    _fault(
        "lsf-bpeek-empty",
        "bpeek prints its banner and no output",
        "bpeek does not show",
        "inspection.py::test_bpeek_shows_a_running_jobs_output",
    ),
    _fault(
        "lsf-history-incomplete",
        "the event log loses dispatches and starts",
        "bhist records: submitted, done",
        "inspection.py::test_bhist_records_the_life_cycle",
    ),
    _fault(
        "lsf-no-pending-reason",
        "pending jobs have no reason",
        "pending reason in bjobs -p is empty",
        "inspection.py::test_pending_job_has_a_reason",
    ),
    _fault(
        "lsf-gpu-not-assigned",
        "a GPU job runs without a GPU",
        "CUDA_VISIBLE_DEVICES is empty",
        "gpu.py::test_gpu_job_sees_its_gpu",
    ),
]
