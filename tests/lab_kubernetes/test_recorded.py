"""The stand-in's answers against real KAI's. `recorded/` holds objects from KAI v0.17.0 on two nodes of four GPUs."""

import json
import re
from pathlib import Path

import pytest

from seatrial.lab.kai import actions, admission, controllers, grouper, installation, names, scheduler
from seatrial.lab.kai.model import Cluster
from seatrial.lab.kubernetes import nodes
from seatrial.lab.kubernetes.api import ApiError
from seatrial.lab.kubernetes.objects import GPU, annotations_of, condition_of, dig, key_of, labels_of, name_of, path_of

CLASSES = [item for item in installation.settings() if item["kind"] == "PriorityClass"]
SCENES = ["limit", "quota", "gang-incomplete", "gang-over-limit", "gang-running", "missing-queue", "too-big"]
SCENES += ["preemption", "sharing"]


def recorded(name):
    scene = json.loads((Path(__file__).parent / f"recorded/{name}.json").read_text())
    for pod in scene.get("pods", []):
        pod |= {"apiVersion": "v1", "kind": "Pod"}
    return scene


def cluster_of(scene):
    two = [nodes.node(name, 0, "") for name in ("gpu-1", "gpu-2")]
    return Cluster(nodes=two, queues=scene["queues"], groups=scene["podgroups"], pods=scene["pods"], classes=CLASSES)


def condition(group):
    [written] = group["status"]["schedulingConditions"]
    return {key: value for key, value in written.items() if key not in ("lastTransitionTime", "transitionID")}


@pytest.mark.parametrize("name", ["limit", "quota", "gang-over-limit", "missing-queue"])
def test_a_refusal_is_the_same_to_the_letter(name):
    decisions = actions.decide(cluster_of(recorded(name)), 0)

    [(job, reasons)] = decisions.reasons.items()
    assert scheduler.scheduling_condition(reasons) == condition(job.group)
    for task in job.having("pending"):
        assert scheduler.summary(reasons) == condition_of(task.pod, "PodScheduled")["message"]
    assert not decisions.binds
    assert not decisions.evictions


def test_a_pod_too_big_for_any_node_is_refused_in_the_same_words():
    decisions = actions.decide(cluster_of(recorded("too-big")), 0)

    [(task, why)] = decisions.misfits.items()
    [(job, reasons)] = decisions.reasons.items()
    assert why == condition_of(task.pod, "PodScheduled")["message"]
    assert scheduler.scheduling_condition(reasons)["reasons"][0] == condition(job.group)["reasons"][0]


@pytest.mark.parametrize("name", ["gang-incomplete", "gang-running", "preemption", "sharing"])
def test_what_real_kai_left_alone_is_left_alone(name):
    assert actions.decide(cluster_of(recorded(name)), 0) == actions.Decisions()


@pytest.mark.parametrize("name", SCENES)
def test_usage_is_accounted_for_alike(name):
    cluster = cluster_of(recorded(name))

    for queue in cluster.queues.values():
        usage = {key: sums for key, sums in controllers.usage(queue.jobs).items() if sums}
        assert usage == {key: sums for key, sums in queue.object["status"].items() if key != "childQueues"}
    for job in cluster.jobs.values():
        usage = {key: sums for key, sums in controllers.usage([job]).items() if sums}
        assert usage == job.group["status"]["resourcesStatus"]


@pytest.mark.parametrize("name", ["limit", "quota", "missing-queue", "preemption"])
def test_a_lone_pod_gets_the_same_group(name):
    scene = recorded(name)
    groups = {key_of(group): group for group in scene["podgroups"]}

    for ours in map(grouper.group_for, scene["pods"]):
        assert ours["spec"] == groups[key_of(ours)]["spec"]
        assert ours["metadata"]["ownerReferences"] == groups[key_of(ours)]["metadata"]["ownerReferences"]


def test_the_installation_has_the_same_defaults():
    real = {(item["kind"], name_of(item)): item for item in recorded("install")["items"]}

    def within(ours, theirs):
        return all(within(v, theirs[k]) for k, v in ours.items()) if isinstance(ours, dict) else ours == theirs

    for item in installation.settings():
        if item["kind"] != "Topology":  # a site makes its own
            assert within(item, real[item["kind"], name_of(item)]), name_of(item)


@pytest.mark.parametrize(
    ("annotations", "limits", "sharing", "fragment"),
    [
        ({"gpu-fraction": "0.5"}, {GPU: "1"}, True, "cannot have both GPU fraction"),
        ({"gpu-memory": "2000"}, {GPU: "1"}, True, "cannot request both GPU and GPU memory"),
        ({"gpu-fraction": "0.5"}, {GPU: "1"}, False, "GPU sharing is disabled"),
        ({"gpu-fraction": "1"}, {}, True, "smaller than 1.0"),
        ({"gpu-fraction": "half"}, {}, True, "smaller than 1.0"),
        ({"gpu-memory": "2Gi"}, {}, True, "positive integer"),
    ],
)
def test_admission_refuses_what_real_kai_refuses(annotations, limits, sharing, fragment):
    spec = {"containers": [{"resources": {"limits": limits}}]}
    pod = {"kind": "Pod", "metadata": {"name": "a", "annotations": annotations}, "spec": spec}

    assert fragment in admission.objection(pod, sharing=sharing)


def queue_in(sandbox, gpu_limit):
    shares = {r: {"quota": 0, "overQuotaWeight": 0, "limit": -1} for r in ("cpu", "memory", "gpu")}
    shares["gpu"]["limit"] = gpu_limit
    return name_of(sandbox.put(installation.make("Queue", sandbox.namespace, spec={"resources": shares})))


def submit(sandbox, queue, *, annotations=None, **options):
    metadata = {"labels": {names.QUEUE_LABEL: queue}, "annotations": annotations}
    script = "echo $NVIDIA_VISIBLE_DEVICES; exec sleep 600"
    return sandbox.pod(script, metadata=metadata, schedulerName=names.SCHEDULER_NAME, **options)


def anonymous(text):
    return re.sub(r"\S+/\S+|gpu-\d|p[0-9a-f]{6}-\w+-shared", "NAME", text)


def told(events):
    """Who said what, with the names taken out."""
    return {
        (
            e["source"]["component"],
            e["involvedObject"]["kind"],
            e["type"],
            e["reason"],
            anonymous(e["message"]),
        ): sorted(annotations_of(e))
        for e in events
    }


@pytest.mark.lab
def test_a_preemption_leaves_the_same_events(sandbox):
    queue = queue_in(sandbox, 1)
    victim = sandbox.until_phase(submit(sandbox, queue, gpus=1, priorityClassName="train"), "Running")
    sandbox.until_phase(submit(sandbox, queue, gpus=1, priorityClassName="build-preemptible"), "Running")
    sandbox.until_gone(victim)

    events = sandbox.admin.get(f"/api/v1/namespaces/{sandbox.namespace}/events")["items"]
    assert told(events) == told(recorded("preemption")["events"])


@pytest.mark.lab
def test_sharing_leaves_the_same_pods(sandbox):
    *real, real_reservation = recorded("sharing")["pods"]
    queue = queue_in(sandbox, 1)
    pods = [submit(sandbox, queue, annotations=asks) for asks in ({"gpu-memory": "2000"}, {"gpu-fraction": "0.5"})]
    pods = [sandbox.until_phase(pod, "Running") for pod in pods]
    selector = f"labelSelector={names.GPU_GROUP}={labels_of(pods[0])[names.GPU_GROUP]}"
    [reservation] = sandbox.admin.get(f"/api/v1/namespaces/{names.RESERVATIONS}/pods?{selector}")["items"]

    def shape(pod):
        container = pod["spec"]["containers"][0]
        given = anonymous(json.dumps([container["env"], container["envFrom"]]))
        return sorted(labels_of(pod)), sorted(annotations_of(pod)), pod["spec"]["runtimeClassName"], given

    assert list(map(shape, pods)) == list(map(shape, real))
    assert labels_of(reservation).keys() == labels_of(real_reservation).keys()
    assert {sandbox.log(pod).strip() for pod in pods} == {annotations_of(reservation)[names.RESERVED_DEVICE]}
    for pod in pods:
        sandbox.admin.delete(path_of(pod))
    sandbox.until_gone(reservation | {"apiVersion": "v1", "kind": "Pod"})


@pytest.mark.lab
def test_the_webhooks_answer_a_dry_run(sandbox):
    pod = sandbox.manifest(gpus=1, metadata={"annotations": {"gpu-fraction": "0.5"}}, schedulerName="kai-scheduler")

    with pytest.raises(ApiError, match="denied the request: cannot have both GPU fraction"):
        sandbox.admin.call("POST", f"/api/v1/namespaces/{sandbox.namespace}/pods?dryRun=All", pod)
    with pytest.raises(ApiError, match="denied the request: resources must be specified"):
        sandbox.admin.call("POST", "/apis/scheduling.run.ai/v2/queues?dryRun=All", installation.make("Queue", "a"))


@pytest.mark.lab
def test_the_operator_restores_a_component(sandbox):
    binder = installation.deployment(names.BINDER)
    stopped = sandbox.admin.patch(path_of(binder), {"spec": {"replicas": 0}})

    now = sandbox.until(binder, lambda now: now["spec"]["replicas"] and dig(now, "status", "readyReplicas"))
    assert now["metadata"]["generation"] > stopped["metadata"]["generation"]
