"""Clusters with an autoscaler, and what their dashboards publish."""

import json
import shlex
import time

import pytest

from seatrial.errors import Blocked, Failed, NotApplicable

HEAD = {"node_id": "aa", "node_ip": "10.0.0.1", "state": "ALIVE", "resources_total": {}}
TYPED = {"labels": {"ray.io/node-group": "workers"}}


def worker(number, gpus=0, **more):
    resources = {"CPU": 8, "GPU": gpus}
    return HEAD | {"node_id": f"b{number}", "node_ip": f"10.0.1.{number}", "resources_total": resources} | more


class Cluster:
    """`coming` joins when a probe asks for anything. Probes answer with `said`."""

    def __init__(self, rows, coming=(), status=None, **said):
        self.rows, self.coming, self.status, self.said = list(rows), list(coming), status, said
        self.asked, self.log = [], ""

    def __call__(self, request):
        if request.path == "/api/jobs/":
            probes = json.loads(shlex.split(request.body["entrypoint"])[-1])["probes"]
            self.asked += probes.items()
            self.rows, self.coming = self.rows + self.coming, []
            answers = ({"probe": name, "value": self.said.get(name, {"nodes": []})} for name in probes)
            self.log = "".join(f"seatrial-says {json.dumps(answer)}\n" for answer in answers)
        data = {"result": {"result": self.rows}, "clusterStatus": self.status}
        return 200, {"data": data, "status": "SUCCEEDED", "logs": self.log}


@pytest.fixture
def ray_of(connect, serve):
    made = []

    def make(cluster, *settings):
        made.append(connect({"ray": {"dashboard": serve(cluster)}}, *settings)["ray"])
        return made[-1]

    yield make
    for system in made:
        system.run.ledger.strike(system.run.ledger.pending())


def test_a_head_alone_is_asked_for_one_worker_once(ray_of):
    cluster = Cluster([HEAD], [worker(1)])
    ray = ray_of(cluster).cluster
    ray.require_cpus()
    ray.require_cpus()
    assert cluster.asked == [("spread", {"patience": 600, "tasks": 1})]


def test_a_worker_that_never_comes_blocks_every_check_after_one_wait(ray_of):
    ray = ray_of(cluster := Cluster([HEAD])).cluster
    for check in (ray.roll_call, ray.spread):
        with pytest.raises(Blocked, match="started no worker") as caught:
            check()
        assert "ray.wake_time" in caught.value.hint
    assert len(cluster.asked) == 1


@pytest.mark.parametrize("comes", [8, 4])
def test_the_inventory_is_asked_for_before_it_is_judged(ray_of, comes):
    ray = ray_of(cluster := Cluster([HEAD], [worker(1, comes)]), "ray.inventory.gpus=8").cluster
    nodes = ray.inventory()
    assert [(name, asked["gpus"]) for name, asked in cluster.asked] == [("grow", 8)]
    assert nodes.shortfalls(ray.declared) == ([] if comes == 8 else ["4 of 8 GPUs"])


def test_a_fixed_cluster_that_is_short_fails_at_once(ray_of):
    status = {"autoscalerReport": {"activeNodes": {"node" + "Ab12" * 14: 1}}}
    ray = ray_of(cluster := Cluster([HEAD, worker(1, 4)], status=status), "ray.inventory.gpus=8").cluster
    with pytest.raises(Failed, match="4 of 8 GPUs"):
        ray.inventory().require_all(ray.declared)
    assert cluster.asked == []


def test_a_gpu_node_is_woken_only_on_request(ray_of, record):
    cluster = Cluster([HEAD, worker(1, **TYPED)], [worker(2, 4)])
    with pytest.raises(NotApplicable):
        ray_of(cluster).cluster.require_gpus(2)
    assert cluster.asked == []
    assert "wake_nodes" in record.caveats[0]
    ray_of(cluster, "wake_nodes=true").cluster.require_gpus(2)
    assert cluster.asked == [("grow", {"patience": 600, "gpus_on_one_node": 2})]


@pytest.mark.parametrize(
    ("rows", "status", "declared"),
    [
        ([HEAD, worker(1, 4)], None, {"inventory": {"nodes": 2, "cpus": 8, "gpus": 4}}),
        ([HEAD, worker(1, 4, **TYPED)], None, {}),
        ([HEAD, worker(1, 4)], {"autoscalerReport": {"activeNodes": {"gpuWorkers": 1}}}, {}),
    ],
)
def test_init_does_not_declare_the_size_that_an_autoscaler_has_reached(ray_of, rows, status, declared):
    assert ray_of(Cluster(rows, status=status)).survey() == declared


def usage(key, age=0):
    return {"time": time.time() - age, "loadMetricsReport": {"usageByNode": {key: {"GPU": [6, 8]}}}}


@pytest.mark.parametrize(
    ("key", "age", "told"), [("b1", 0, True), ("10.0.1.1", 0, True), ("b1", 3600, False), ("", 0, False)]
)
def test_gpus_whose_use_is_not_published_are_not_called_free(ray_of, key, age, told):
    system = ray_of(cluster := Cluster([HEAD, worker(1, 8)], status=usage(key, age), free_gpus={"b1": 1}))
    finding = list(system.examine())[1]
    assert (finding.level, "2 of 8" in finding.text) == ("ok" if told else "warning", told)
    assert cluster.asked == []
    assert system.free_gpus() == {"10.0.1.1": 2 if told else 1}


def test_doctor_wakes_nothing_and_finds_no_problem_in_a_cluster_that_is_scaled_down(ray_of):
    system = ray_of(cluster := Cluster([HEAD, worker(1, 4, state="DEAD", **TYPED)]), "ray.inventory.gpus=8")
    (finding,) = system.examine()
    assert finding.level == "warning"
    assert "cannot predict" in finding.text
    assert [node.name for node in system.nodes_in_scope()] == ["10.0.0.1"]
    assert cluster.asked == []
