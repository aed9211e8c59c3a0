"""What can be wrong with KAI.

A fault with no `change` is a bug that the stand-in plays while its flag is there. The others change the installation,
as an admin might.
"""

import json
from base64 import b64encode
from collections.abc import Callable
from dataclasses import replace

from seatrial.lab.faults import Fault
from seatrial.lab.kai import installation, names
from seatrial.lab.kai.part import WORKLOAD_FILES, Kai
from seatrial.lab.kubernetes import credentials
from seatrial.lab.kubernetes.api import ApiError
from seatrial.lab.kubernetes.nodes import GPU_NODES, RACK_LABEL
from seatrial.lab.kubernetes.objects import Object, collection, dig, path_of

Change = Callable[[Kai], object]

PREFLIGHT = "kai/test_preflight.py::test_is_reachable"
COMPONENTS = "kai/test_readiness.py::test_components_are_available"
CRASH_LOOP = "kai/test_readiness.py::test_no_component_is_crash_looping"
CRDS = "kai/test_readiness.py::test_crds_are_served"
VERSION = "kai/test_readiness.py::test_version_is_uniform_and_as_declared"
POD_WEBHOOKS = "kai/test_readiness.py::test_pod_webhooks_admit_and_deny"
QUEUE_WEBHOOK = "kai/test_readiness.py::test_queue_webhook_admits_and_denies"
CANARY = "kai/test_readiness.py::test_canary_is_bound_by_kai_and_sees_a_gpu"
DEVICE_COUNT = "kai/test_readiness.py::test_pod_sees_as_many_gpus_as_it_asked_for"
QUEUES_EXIST = "kai/test_site_queues.py::test_site_queues_and_their_parents_exist"
PROMISES = "kai/test_site_queues.py::test_site_queues_can_keep_their_promises"
NAMED_QUEUE = "kai/test_site_queues.py::test_canary_runs_in_each_named_queue"
CPU_LIMIT = "kai/test_queues.py::test_cpu_and_memory_limits_are_held"
GPU_LIMIT = "kai/test_queues.py::test_gpu_limit_is_held"
QUOTA = "kai/test_queues.py::test_quota_is_held_for_non_preemptible_work"
PARENT_LIMIT = "kai/test_queues.py::test_parent_limit_binds_its_children"
USAGE = "kai/test_queues.py::test_status_accounts_for_usage"
CLASSES = "kai/test_priority.py::test_priority_classes_have_their_values"
ORDER = "kai/test_priority.py::test_higher_priority_goes_first"
PREEMPTION = "kai/test_priority.py::test_low_priority_pod_is_preempted"
SURVIVAL = "kai/test_priority.py::test_non_preemptible_work_survives"
GANG = "kai/test_gang.py::test_gang_starts_together_or_not_at_all"
INCOMPLETE_GANG = "kai/test_gang.py::test_incomplete_gang_waits_for_its_last_member"
ELASTIC_GANG = "kai/test_gang.py::test_elastic_gang_runs_as_many_members_as_fit"
CRAMPED_GANG = "kai/test_gang.py::test_gang_waits_until_all_members_fit_the_nodes"
KINDS = {kind: f"kai/test_kinds.py::test_kind_starts_as_a_gang[{kind}]" for kind in ("Job", *names.CONTROLLERS)}
RAY = "kai/test_ray.py::test_ray_runs_a_gpu_task_on_each_worker"
ONE_DEVICE = "kai/test_sharing.py::test_fraction_and_memory_pods_share_one_device"
OVERCOMMIT = "kai/test_sharing.py::test_no_device_is_promised_more_than_its_whole"
RELEASE = "kai/test_sharing.py::test_reservation_is_released_after_the_last_sharer"
LEVEL_LABELS = "kai/test_topology.py::test_gpu_nodes_have_every_topology_label"
ONE_DOMAIN = "kai/test_topology.py::test_gang_lands_in_one_topology_domain"
NO_DOMAIN = "kai/test_topology.py::test_gang_that_fits_no_topology_domain_waits"
WORKLOADS = "kai/test_workloads.py::test_site_workloads_are_scheduled_as_gangs"
RECLAIM = "kai/test_fairness.py::test_queue_reclaims_its_quota"
FAIR_SHARE = "kai/test_fairness.py::test_fair_share_follows_the_weights"

SETTINGS = ("timeouts.react=6s", "timeouts.retry=2s", "disruptive=true")


def _fault(name: str, summary: str, says: str, *checks: str, change: Change | None = None) -> Fault:
    return Fault(f"kai-{name}", summary, checks, says, change, Kai.restore if change else None, SETTINGS)


def _edit(kind: str, name: str, spec: Object) -> Change:
    return lambda part: part.admin.patch(part.path(kind, name), {"spec": spec})


def _switch_off(action: str) -> Change:
    return _edit("SchedulingShard", "default", {"actions": {action: {"enabled": False}}})


def _stop(*components: str) -> Change:
    def change(part: Kai) -> None:
        for name in (names.OPERATOR, *components):  # the operator would start it again
            _edit("Deployment", name, {"replicas": 0})(part)
            part.wait_until(f"{name} to stop", lambda: not part.pods_of(name))  # noqa: B023

    return change


def _redeploy(part: Kai, component: str, **container: object) -> None:
    deployment = installation.deployment(component)
    deployment["spec"]["template"]["spec"]["containers"][0].update(container)
    part.admin.put(deployment)


def _put_in_rack(rack: str | None) -> Change:
    return lambda part: part.admin.patch(part.path("Node", GPU_NODES[0]), {"metadata": {"labels": {RACK_LABEL: rack}}})


def _crash_the_group_controller(part: Kai) -> None:
    def reasons() -> list[str]:
        pods = part.pods_of(names.GROUP_CONTROLLER)
        statuses = (status for pod in pods for status in dig(pod, "status", "containerStatuses", default=[]))
        return [dig(status, "state", "waiting", "reason") for status in statuses]

    _redeploy(part, names.GROUP_CONTROLLER, command=["sh", "-c", "echo 'panic: nil pointer dereference'; exit 2"])
    part.wait_until("a crash loop", lambda: "CrashLoopBackOff" in reasons())


def _leave_the_binder_behind(part: Kai) -> None:
    _redeploy(part, names.BINDER, image="lab.example/kai/binder:v0.16.8-stand-in")
    part.wait_until("the old binder", lambda: part.is_ready(names.BINDER))


def _stop_serving(kind: str) -> Change:
    def change(part: Kai) -> None:
        definition = installation.definition(kind)
        definition["spec"]["versions"][0]["served"] = False
        part.admin.put(definition)
        part.wait_until(f"{kind} to go", lambda: _is_refused(part, "GET", f"/apis/{names.API_VERSIONS[kind]}"))

    return change


def _remove_the_webhooks(part: Kai) -> None:
    for configuration in part.webhooks:
        part.admin.delete(path_of(configuration))
    part.wait_until("the webhooks to go", lambda: not _refuses_queue(part, {}))


def _rotate_the_webhooks_authority(part: Kai) -> None:
    credentials.issue(part.folder)
    for configuration in part.webhooks:
        [webhook] = configuration["webhooks"]
        stale = webhook["clientConfig"] | {"caBundle": b64encode((part.folder / "ca.crt").read_bytes()).decode()}
        part.admin.put(configuration | {"webhooks": [webhook | {"clientConfig": stale}]})
    part.wait_until("the webhooks to fail", lambda: _refuses_queue(part, {"resources": {}}))


def _refuses_queue(part: Kai, spec: Object) -> bool:
    path = f"{collection(names.API_VERSIONS['Queue'], 'Queue')}?dryRun=All"
    return _is_refused(part, "POST", path, installation.make("Queue", "probe", spec=spec))


def _is_refused(part: Kai, method: str, path: str, body: object = None) -> bool:
    try:
        part.admin.call(method, path, body)
    except ApiError:
        return True
    return False


def _lower_the_build_class(part: Kai) -> None:
    part.admin.delete(part.path("PriorityClass", "build"))
    part.admin.put(installation.make("PriorityClass", "build", value=90))


FAULTS = [
    _fault(
        "not-installed",
        "the cluster does not serve Queues",
        "KAI is not installed",
        PREFLIGHT,
        change=_stop_serving("Queue"),
    ),
    _fault(
        "crd-missing",
        "an upgrade left BindRequests unserved",
        "does not serve bindrequests",
        CRDS,
        change=_stop_serving("BindRequest"),
    ),
    _fault(
        "scheduler-stopped",
        "the scheduler is scaled to 0",
        "kai-scheduler-default is stopped",
        COMPONENTS,
        CANARY,
        change=_stop(names.SCHEDULER),
    ),
    _fault(
        "binder-stopped",
        "the binder is scaled to 0",
        "binder is stopped",
        COMPONENTS,
        CANARY,
        change=_stop(names.BINDER),
    ),
    _fault(
        "pod-grouper-stopped",
        "the pod grouper is scaled to 0",
        "pod-grouper is stopped",
        COMPONENTS,
        CANARY,
        change=_stop(names.GROUPER),
    ),
    _fault(
        "admission-stopped",
        "nothing serves the pod webhooks",
        "admission is stopped|failed calling webhook",
        COMPONENTS,
        POD_WEBHOOKS,
        change=_stop(names.ADMISSION),
    ),
    _fault(
        "scheduler-wedged", "the scheduler's pod is ready, and it runs no cycle", "scheduler is not working", CANARY
    ),
    _fault(
        "crash-loop",
        "the pod group controller panics at each start",
        "crash loop: podgroup-controller",
        CRASH_LOOP,
        change=_crash_the_group_controller,
    ),
    _fault(
        "mixed-versions",
        "an upgrade left the binder on the old release",
        r"binder v0\.16\.8",
        VERSION,
        change=_leave_the_binder_behind,
    ),
    _fault(
        "webhooks-removed",
        "no webhook is registered, so anything is admitted",
        "webhook did not deny",
        POD_WEBHOOKS,
        QUEUE_WEBHOOK,
        change=_remove_the_webhooks,
    ),
    _fault(
        "webhook-certificate",
        "the webhooks' caBundle does not match their certificate",
        "failed calling webhook.*certificate",
        POD_WEBHOOKS,
        QUEUE_WEBHOOK,
        change=_rotate_the_webhooks_authority,
    ),
    _fault(
        "pods-see-every-gpu",
        "a pod is given all of its node's GPUs",
        r"asked for \d GPUs? and sees 4",
        CANARY,
        DEVICE_COUNT,
    ),
    _fault(
        "parent-queue-missing",
        "the default queue's parent is gone",
        "default-parent-queue.* does not exist",
        QUEUES_EXIST,
        change=lambda part: part.admin.delete(part.path("Queue", "default-parent-queue")),
    ),
    _fault(
        "limit-omitted",
        "the default queue omits its CPU limit, which makes it 0",
        "omits its cpu limit|limit of CPU cores",
        PROMISES,
        NAMED_QUEUE,
        change=_edit("Queue", "default-queue", {"resources": {"cpu": None}}),
    ),
    _fault(
        "quota-unbacked",
        "the default queue has a quota that its parent lacks",
        "cannot honour",
        PROMISES,
        change=_edit("Queue", "default-queue", {"resources": {"gpu": {"quota": 4}}}),
    ),
    _fault("limit-ignored", "a queue's limits do not hold", "should have refused .* OverLimit", GPU_LIMIT),
    _fault(
        "only-gpus-limited", "CPU and memory limits do not hold", r"should have refused .* OverLimit \(CPU", CPU_LIMIT
    ),
    _fault("parent-limit-ignored", "only a leaf's limit holds", "should have refused .* OverLimit", PARENT_LIMIT),
    _fault(
        "quota-ignored",
        "non-preemptible work runs beyond its quota",
        "should have refused .* NonPreemptibleOverQuota",
        QUOTA,
    ),
    _fault("usage-not-counted", "queue status stays empty", "status of queue .* 0 GPUs allocated", USAGE),
    _fault(
        "priority-class-changed",
        "the build class is worth 90, so its pods can be preempted",
        "build has value 90",
        CLASSES,
        change=_lower_the_build_class,
    ),
    _fault("first-come-first-served", "waiting pods go in order of arrival", "priority was ignored", ORDER),
    _fault(
        "no-preempt",
        "the preempt action is switched off",
        "preempt action is switched off",
        PREEMPTION,
        change=_switch_off("preempt"),
    ),
    _fault(
        "evicts-non-preemptible",
        "non-preemptible work is preempted",
        r"evicted .*\(build\).* should not have",
        SURVIVAL,
    ),
    _fault(
        "gang-ignored",
        "the members of a gang are placed one by one",
        r"was bound .*(refused the \w+ as|incomplete|the other)",
        GANG,
        INCOMPLETE_GANG,
        CRAMPED_GANG,
        *KINDS.values(),
    ),
    _fault(
        "owners-ignored", "each pod of a workload gets a group of its own", "did not make one gang", *KINDS.values()
    ),
    replace(
        _fault("groups-not-owned", "a PodGroup outlives its workload", "still there: PodGroup", KINDS["PyTorchJob"]),
        settings=(*SETTINGS, "timeouts.cleanup=8s"),
    ),
    _fault(
        "controllers-stopped",
        "the controllers of JobSets, PyTorchJobs and RayClusters are scaled to 0",
        r"controller is not working: \S+ is stopped",
        *(KINDS[kind] for kind in names.CONTROLLERS),
        change=_stop(*names.CONTROLLERS.values()),
    ),
    *(
        replace(_fault(name, summary, says, RAY), settings=(*SETTINGS, "kai.ray_image=lab/ray"))
        for name, summary, says in (
            ("ray-worker-cannot-join", "a RayCluster's workers cannot reach its head", "on gpu-.: Failed to connect"),
            ("ray-hides-the-gpu", "a task in a RayCluster sees no GPU", "with one GPU can use 0 on gpu-"),
        )
    ),
    _fault(
        "elastic-never-grows",
        "an elastic group gets no pod beyond its minimum",
        "elastic gang",
        ELASTIC_GANG,
    ),
    _fault(
        "sharing-off",
        "GPU sharing is disabled",
        "GPU sharing is disabled",
        ONE_DEVICE,
        OVERCOMMIT,
        RELEASE,
        change=_edit("Config", "kai-config", {"admission": {"gpuSharing": False}}),
    ),
    _fault(
        "runtime-class-missing",
        "sharing pods are given a RuntimeClass that the cluster lacks",
        'RuntimeClass "nvidia-cdi" not found',
        ONE_DEVICE,
        change=_edit("Config", "kai-config", {"admission": {"gpuFractionRuntimeClassName": "nvidia-cdi"}}),
    ),
    Fault(
        "kai-node-in-no-rack",
        "a GPU node has lost the label of a topology level",
        (LEVEL_LABELS,),
        f"^{GPU_NODES[0]} lacks the label {RACK_LABEL} of Topology racks",
        _put_in_rack(None),
        _put_in_rack("a"),
    ),
    Fault(
        "kai-workload-is-no-gang",
        "the site's Job of two pods lacks the annotation that makes it a gang",
        (WORKLOADS,),
        'get a minimum of 1.* Add the annotation `kai.scheduler/batch-min-member: "2"`',
        settings=(f"kai.workloads={json.dumps([str(WORKLOAD_FILES / 'plain-job.yaml')])}",),
    ),
    _fault("topology-ignored", "a required topology level has no effect", "in 2 domains", ONE_DOMAIN, NO_DOMAIN),
    _fault("cards-not-shared", "each sharing pod is given a card of its own", "do not share a device", ONE_DEVICE),
    _fault("cards-overpacked", "a card is promised up to twice over", "overcommitted", OVERCOMMIT),
    _fault("fraction-without-device", "a sharing pod starts, and has no device", "sees 0 GPUs", ONE_DEVICE, OVERCOMMIT),
    _fault("reservations-leak", "a shared card stays reserved after its last pod", "still holds its GPU", RELEASE),
    _fault(
        "no-reclaim",
        "the reclaim action is switched off",
        "reclaim action is switched off",
        RECLAIM,
        change=_switch_off("reclaim"),
    ),
    _fault("weights-ignored", "queues share alike, whatever their weights", "fair share", FAIR_SHARE),
]
