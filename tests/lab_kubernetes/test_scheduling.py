"""The stand-in's decisions, in the situations that were measured on real KAI."""

import itertools
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.lab.kai import actions, grouper, installation, names
from seatrial.lab.kai.model import Cluster
from seatrial.lab.kubernetes import nodes
from seatrial.lab.kubernetes.objects import GPU, name_of, timestamp

NOW = 1_000_000


class Scene:
    """Two nodes of four GPUs, and KAI's default queues."""

    def __init__(self):
        self.nodes = [nodes.node(name, 0, "") for name in ("gpu-1", "gpu-2")]
        self.queues = [item for item in installation.settings() if item["kind"] == "Queue"]
        self.groups, self.pods, self.serial = [], [], itertools.count(1)

    def queue(self, name, parent="", *, quota=0, limit=-1, weight=0, cpu_limit=-1, **spec):
        resources = {"gpu": {"quota": quota, "limit": limit, "overQuotaWeight": weight}}
        resources |= {"cpu": {"limit": cpu_limit}, "memory": {"limit": -1}}
        self.queues.append(
            installation.make("Queue", name, spec={"parentQueue": parent, "resources": resources, **spec})
        )

    def private(self, **shares):
        self.queue("root", **shares)
        self.queue("ours", "root", **shares)

    def pod(self, queue, priority="train", *, gpus=1, cpu=0, on=None, notes=(), **spec):
        serial = next(self.serial)
        spec |= {"schedulerName": "kai-scheduler", "priorityClassName": priority, "nodeName": on}
        spec["containers"] = [{"resources": {"requests": {GPU: gpus, "cpu": cpu}}}]
        pod = installation.make("Pod", f"{queue}-{serial}", "a", spec=spec)
        born = {"uid": str(serial), "resourceVersion": serial, "creationTimestamp": timestamp(NOW - 999 + serial)}
        pod["metadata"] |= born | {"labels": {names.QUEUE_LABEL: queue}, "annotations": dict(notes)}
        if names.POD_GROUP not in notes:
            self.groups.append(grouper.group_for(pod))
            self.groups[-1]["metadata"] |= born | {"annotations": {}}
            pod["metadata"]["annotations"][names.POD_GROUP] = name_of(self.groups[-1])
        self.pods.append(pod)
        return name_of(pod)

    def gang(self, queue, minimum, places, **options):
        self.pod(queue, on=places[0], **options)
        self.groups[-1]["spec"]["minMember"] = minimum
        for place in places[1:]:
            self.pod(queue, on=place, notes={names.POD_GROUP: name_of(self.groups[-1])}, **options)

    def tenant(self, first, second):
        for node in ["gpu-1"] * first + ["gpu-2"] * second:
            self.pod("default-queue", on=node)

    def decide(self, enabled=actions.ACTIONS):
        classes = [item for item in installation.settings() if item["kind"] == "PriorityClass"]
        cluster = Cluster(nodes=self.nodes, queues=self.queues, groups=self.groups, pods=self.pods, classes=classes)
        decisions = actions.decide(cluster, NOW, enabled)
        self.bound = {name_of(task.pod): task for _, task in decisions.binds}
        self.evicted = [
            (eviction.action, job.queue.name)
            for eviction in decisions.evictions
            for job, tasks in eviction.victims
            for _ in tasks
        ]
        self.reasons = [reason for reasons in decisions.reasons.values() for reason in reasons]


@pytest.fixture
def scene():
    return Scene()


DELAY = {"kai.scheduler/preemption-delay": "24h"}
PINNED = {"nodeSelector": {"kubernetes.io/hostname": "gpu-1"}}


@pytest.mark.parametrize(
    ("held", "shares", "pod", "action"),
    [
        ((4, 4), {}, {}, None),
        ((4, 4), {"weight": 1}, {}, "reclaim"),
        ((4, 4), {"quota": 1}, {}, "reclaim"),
        ((4, 4), {"quota": 1}, {"priority": "build"}, "reclaim"),
        ((3, 3), {}, {"gpus": 2}, "consolidation"),
        ((4, 3), {}, PINNED, "consolidation"),
        ((4, 4), {"quota": 1}, {"notes": DELAY}, None),
        ((3, 3), {}, {"gpus": 2, "notes": DELAY}, None),
    ],
)
def test_a_tenant_loses_a_pod_exactly_where_it_did_on_real_kai(scene, held, shares, pod, action):
    scene.tenant(*held)
    scene.private(**shares)
    scene.pod("ours", **pod)
    scene.decide()

    assert scene.evicted == ([(action, "default-queue")] if action else [])
    assert not scene.bound


def test_a_tenant_reclaims_from_a_queue_without_a_share(scene):
    scene.tenant(4, 3)
    scene.private()
    scene.pod("ours", on="gpu-2")
    scene.pod("default-queue")
    scene.decide()

    assert scene.evicted == [("reclaim", "ours")]


@pytest.mark.parametrize(
    ("quota", "running", "waiting", "evicts"),
    [
        (0, "train", "build-preemptible", True),
        (0, "train", "train", False),
        (0, "train", "build", False),
        (1, "train", "build", True),
        (1, "build", "inference", False),
    ],
)
def test_preemption_needs_a_higher_priority_a_preemptible_victim_and_quota(scene, quota, running, waiting, evicts):
    scene.private(quota=quota, limit=1)
    scene.pod("ours", running, on="gpu-1")
    scene.pod("ours", waiting)
    scene.decide()

    assert scene.evicted == ([("preempt", "ours")] if evicts else [])
    assert [reason.reason for reason in scene.reasons] == ["OverLimit"]


def test_a_minimum_runtime_protects_a_victim(scene):
    scene.private(limit=1, preemptMinRuntime="1m")
    scene.pod("ours", on="gpu-1")
    scene.pod("ours", "build-preemptible")
    for age, evicted in ((59, []), (60, [("preempt", "ours")])):
        scene.groups[0]["metadata"]["annotations"][names.LAST_START] = timestamp(NOW - age)
        scene.decide()
        assert scene.evicted == evicted


def test_the_higher_priority_goes_first(scene):
    scene.private(limit=1)
    scene.pod("ours")
    later = scene.pod("ours", "build-preemptible")
    scene.decide()

    assert list(scene.bound) == [later]


def test_a_parents_limit_is_named_as_the_parents(scene):
    scene.queue("root", cpu_limit=500)
    scene.queue("ours", "root")
    scene.pod("ours", cpu="750m")
    scene.decide()

    assert scene.reasons[0].message.startswith("root quota has reached the allowable limit of CPU cores. Limit is 0.5")


def test_a_gang_whose_members_fit_only_singly_gets_nothing(scene):
    scene.private()
    scene.gang("ours", 3, [None] * 3, gpus=3)
    scene.decide()

    assert not scene.bound
    assert "found for 2 pods while 3 are required for gang scheduling" in scene.reasons[0].message


@pytest.mark.parametrize(("minimum", "lost"), [(1, 1), (2, 2)])
def test_an_elastic_group_loses_one_pod_and_a_gang_all(scene, minimum, lost):
    scene.private(limit=2)
    scene.gang("ours", minimum, ["gpu-1"] * 2)
    scene.pod("ours", "build-preemptible")
    scene.decide()

    assert scene.evicted == [("preempt", "ours")] * lost


def test_the_rest_of_a_broken_gang_goes_after_a_minute(scene):
    scene.private()
    scene.gang("ours", 2, ["gpu-1"])
    for age, evicted in ((59, []), (60, [("stalegangeviction", "ours")])):
        scene.groups[0]["metadata"]["annotations"][names.STALE_SINCE] = timestamp(NOW - age)
        scene.decide()
        assert scene.evicted == evicted


def test_shares_settle_by_weight(scene):
    scene.queue("root", quota=4, limit=4)
    scene.queue("light", "root", weight=1)
    scene.queue("heavy", "root", weight=3)
    for _ in range(4):
        scene.pod("light", on="gpu-1")
        scene.pod("heavy")
    scene.decide()

    assert scene.evicted == [("reclaim", "light")] * 3


@pytest.mark.parametrize(("tolerations", "node"), [([], "gpu-2"), ([{"key": "a", "operator": "Exists"}], "gpu-1")])
def test_a_taint_keeps_out_those_who_do_not_tolerate_it(scene, tolerations, node):
    scene.nodes[0]["spec"] = {"taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}]}
    pod = scene.pod("default-queue", tolerations=tolerations)
    scene.decide()

    assert scene.bound[pod].node.name == node


@given(st.lists(st.sampled_from(["0.25", "0.5", "0.75", 1, 2]), min_size=1, max_size=20))
def test_no_card_and_no_node_is_promised_more_than_it_has(asks):
    scene = Scene()
    for ask in asks:
        scene.pod(
            "default-queue", **({"gpus": 0, "notes": {"gpu-fraction": ask}} if isinstance(ask, str) else {"gpus": ask})
        )
    scene.decide()

    cards, whole = Counter(), Counter()
    for task in scene.bound.values():
        whole[task.node] += task.asks["gpu"] + (task.shares and task.gpu_group not in cards)
        cards[task.gpu_group] += task.fraction
    assert max(cards.values()) <= 1
    assert max(whole.values()) <= 4
