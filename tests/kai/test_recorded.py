"""The client's reading of what real KAI answered. `recorded/` holds trimmed objects from runs of this suite."""

import json
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from seatrial.clients.kai.diagnosis import find_stall
from seatrial.clients.kai.install import read_component, read_restarts, read_settings
from seatrial.clients.kai.objects import Eviction, refusals_of_group, refusals_of_pod
from seatrial.clients.kai.queues import Usage, read_usage
from seatrial.clients.kai.site_queues import QueueTree
from seatrial.clients.kai.workloads import Devices
from seatrial.clients.kubernetes.nodes import gpu_groups, read_node, take_census
from seatrial.clients.kubernetes.pods import PodState
from seatrial.profile.kai import KaiSection
from seatrial.profile.kubernetes import KubernetesSection

RECORDED = Path(__file__).parent / "recorded"


@pytest.fixture(params=sorted(folder.name for folder in RECORDED.iterdir()))
def release(request):
    return request.param


@pytest.fixture
def scene(release):
    return lambda name: SimpleNamespace(**json.loads((RECORDED / release / f"{name}.json").read_text()))


def named(objects, ending):
    (found,) = (item for item in objects if item["metadata"]["name"].endswith(ending))
    return found


def waiting_pod(seen):
    pod = next(pod for pod in seen.pods if not PodState(pod).node)
    return pod, named(seen.podgroups, pod["metadata"]["annotations"]["pod-group-name"])


def settings_of(install, labels=None, **profile):
    fields = {name: {"type": "string"} for name in install.podgroup_fields.split()}
    schema = {"openAPIV3Schema": {"properties": {"spec": {"properties": fields}}}}
    crd = {"spec": {"versions": [{"schema": schema}]}}
    return read_settings(install.configs[0], install.shards, crd, KaiSection(**profile), labels or {}, [])


def test_the_install_is_discovered(scene, release):
    install = scene("install")
    settings = settings_of(install)
    assert (settings.namespace, settings.queue_label) == ("kai-scheduler", "kai.scheduler/queue")
    assert settings.gpu_sharing
    assert settings.preemption_delay == (release == "v0.17.0")
    assert sorted(settings.deployments) == sorted(item["metadata"]["name"] for item in install.deployments)
    parts = [read_component("a", item, "kai-scheduler") for item in install.deployments]
    assert {(part.version, part.trouble) for part in parts} == {(release, "")}

    tree, defaults = QueueTree(install.queues), KaiSection().queues
    assert not tree.gaps(defaults) + tree.mistakes(defaults)


def test_the_profile_overrides_what_is_discovered(scene):
    pool = {"kai.scheduler/node-pool": "blue"}
    settings = settings_of(scene("install"), pool, scheduler_name="kai", queue_label="q", preemption_delay=False)
    assert (settings.scheduler, settings.queue_label, settings.preemption_delay) == ("kai-blue", "q", False)


@pytest.mark.parametrize(
    ("name", "reason", "resource", "queue"),
    [
        ("gpu-limit", "OverLimit", "GPUs", "-leaf"),
        ("cpu-limit", "OverLimit", "CPU cores", "-leaf"),
        ("memory-limit", "OverLimit", "memory", "-leaf"),
        ("parent-limit", "OverLimit", "GPUs", "-root"),
        ("quota", "NonPreemptibleOverQuota", "GPUs", "-leaf"),
        ("gang-over-limit", "OverLimit", "GPUs", "-leaf"),
        ("gang-elastic", "OverLimit", "GPUs", "-leaf"),
    ],
)
def test_a_refusal_gives_its_reason_resource_and_queue(scene, name, reason, resource, queue):
    seen = scene(name)
    pod, group = waiting_pod(seen)
    found = {(each.reason, each.resource, each.queue) for each in refusals_of_pod(pod) + refusals_of_group(group)}
    assert found == {(reason, resource, named(seen.queues, queue)["metadata"]["name"])}


def test_a_gang_without_room_is_refused_as_a_gang(scene):
    _, group = waiting_pod(scene("gang-cramped"))
    refusals = refusals_of_group(group)
    assert {refusal.reason for refusal in refusals} == {"PodSchedulingErrors"}
    assert any("required for gang scheduling" in refusal.message for refusal in refusals)


def test_an_incomplete_gang_gets_an_event_and_no_refusal(scene):
    seen = scene("gang-incomplete")
    pod, group = waiting_pod(seen)
    assert not refusals_of_pod(pod) + refusals_of_group(group)
    assert {event["reason"] for event in seen.events} == {"NotReady"}


@pytest.mark.parametrize(
    ("name", "action", "victim"), [("preemption", "preempt", "victim"), ("reclaim", "reclaim", "borrower")]
)
def test_an_eviction_names_action_victim_and_evictor(scene, name, action, victim):
    seen = scene(name)
    (eviction,) = {Eviction.of(event) for event in seen.events}
    (evictor,) = seen.pods
    assert (eviction.action, eviction.evictor) == (action, evictor["metadata"]["annotations"]["pod-group-name"])
    assert f"-{victim}-" in eviction.victim
    assert read_usage(named(seen.queues, "-root"), "nvidia.com/gpu") == Usage(1, 1)


def test_sharers_report_one_device_whose_reservation_counts_as_the_runs(scene):
    seen = scene("sharing")
    holder = next(pod for pod in seen.pods if pod["metadata"]["name"].startswith("gpu-reservation"))
    reports = [Devices.read(log) for log in seen.logs.values()]
    assert [report.uuids for report in reports] == [
        [holder["metadata"]["annotations"]["run.ai/reserve_for_gpu_index"]]
    ] * 2
    assert sorted(report.portion for report in reports) == [0.13, 0.25]
    assert len({gpu_groups(PodState(pod).labels)[0] for pod in seen.pods}) == 1

    section = KubernetesSection(kubeconfig=Path(__file__), context="c")
    nodes = [read_node(node, section) for node in scene("install").nodes]
    run = PodState(named(seen.pods, "by-memory")).labels["seatrial.io/run"]
    ours, theirs = (take_census(nodes, seen.pods, section, viewer) for viewer in (run, "another"))
    assert (sum(ours.free.values()), ours.preemptible) == (8, 0)
    assert (sum(theirs.free.values()), theirs.preemptible) == (7, 2)


@pytest.mark.parametrize("component", ["scheduler", "binder"])
def test_a_stalled_pod_points_at_the_stopped_component(scene, component):
    seen = scene(f"{component}-stopped")
    pod, group = waiting_pod(seen)
    refused = bool(refusals_of_pod(pod) + refusals_of_group(group))
    assert find_stall(pod, group, next(iter(seen.bindrequests), None), refused=refused).component == component


@pytest.mark.parametrize(("count", "minutes_ago", "loops"), [(5, 2, [True]), (1, 2, [False]), (50, 60, [])])
def test_only_recent_and_repeated_restarts_are_a_loop(count, minutes_ago, loops):
    ended = "2026-01-01T00:00:00Z"
    status = {"restartCount": count, "lastState": {"terminated": {"reason": "OOMKilled", "finishedAt": ended}}}
    pod = {"metadata": {"name": "binder-1"}, "status": {"containerStatuses": [status]}}
    now = datetime.fromisoformat(ended).timestamp() + 60 * minutes_ago
    assert [looping for _, looping in read_restarts(pod, now)] == loops
