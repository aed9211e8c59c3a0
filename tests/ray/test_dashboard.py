"""The REST route, against dashboards that behave as unusual clusters do."""

import json

import pytest

from seatrial import naming
from seatrial.clients.ray.findings import GpuView, RollCall
from seatrial.clients.ray.nodes import Nodes
from seatrial.errors import Blocked, Failed, NotApplicable, Unreachable
from seatrial.ledger import Thing
from seatrial.profile.ray import RayInventory

QUICK = ("timeouts.retry=50ms", "timeouts.start=300ms", "timeouts.cleanup=1s")


def node(name, *, alive=True, gpus=0, **more):
    return {"id": more.pop("id", name), "name": name, "alive": alive, "cpus": 8, "gpus": gpus, **more}


def one_node_cluster(request):
    """Its probe job has ended, with an answer to the roll call."""
    answer = {"n1": {"value": {"node": "n1", "ray": "2.40.0", "python": "3.10.2"}}}
    said = {"probe": "roll_call", "value": {"answers": answer, "nodes": [node("n1")], "seconds": 1}}
    row = {"node_id": "n1", "node_ip": "10.0.0.1", "state": "ALIVE", "resources_total": {"CPU": 8}}
    return 200, {
        "ray_version": "2.40.0",
        "data": {"result": {"result": [row]}},
        "status": "SUCCEEDED",
        "logs": f"noise\nseatrial-says {json.dumps(said)}\x1b[0m more noise\n",
    }


def test_one_node_without_gpus_is_all_that_an_undeclared_site_needs(connect, serve):
    ray = connect({"ray": {"dashboard": serve(one_node_cluster)}}, *QUICK)["ray"].cluster
    assert ray.roll_call().silent == []
    for needs_more in (ray.spoiled_transfers, ray.strict_spread, lambda: ray.require_gpus(1)):
        with pytest.raises(NotApplicable, match="does not declare more"):
            needs_more()


def test_what_is_declared_and_missing_blocks_rather_than_excuses(connect, serve):
    section = {"dashboard": serve(one_node_cluster), "inventory": {"nodes": 2, "gpus": 4}}
    ray = connect({"ray": section}, *QUICK)["ray"].cluster
    for needs_more in (ray.spoiled_transfers, lambda: ray.require_gpus(1)):
        with pytest.raises(Blocked):
            needs_more()


def test_a_cluster_without_authentication_is_sent_no_token(connect, serve):
    def answer(request):
        if request.headers["Authorization"]:
            return 401, "Unauthorized"
        return 200, one_node_cluster(request)[1] | {"authentication_mode": "disabled"}

    assert connect({"ray": {"dashboard": serve(answer), "token": "stale"}})["ray"].preflight().version == "2.40.0"


def test_a_dashboard_that_takes_no_jobs_fails_one_check_and_blocks_the_next(connect, serve):
    def answer(request):
        if request.command == "POST":
            return 500, "Traceback (most recent call last):\n  ...\nRuntimeError: No available agent to submit job"
        return (404, "") if "/jobs/" in request.path else one_node_cluster(request)

    ray = connect({"ray": {"dashboard": serve(answer)}}, *QUICK)["ray"].cluster
    with pytest.raises(Failed, match="is up, but takes no jobs: HTTP 500: RuntimeError: No available agent"):
        ray.job("first", "true")
    with pytest.raises(Blocked, match="an earlier job did not start"):
        ray.job("second", "true")


def test_a_submission_whose_answer_was_lost_is_not_an_error(connect, serve):
    answers = iter([(504, "gateway time-out"), (500, "ValueError: Job with submission_id x already exists.")])
    url = serve(lambda request: next(answers) if request.command == "POST" else (404, ""))
    assert connect({"ray": {"dashboard": url}})["ray"].cluster.job("once", "true").id


def test_a_dashboard_that_stays_away_ends_a_long_wait(connect, serve):
    statuses = iter([200, 502, 502, 502, 502])
    url = serve(lambda _: (next(statuses, 404), ""))
    job = connect({"ray": {"dashboard": url}}, "timeouts.retry=50ms")["ray"].cluster.job("orphan", "true")
    with pytest.raises(Unreachable, match="HTTP 502"):
        job.wait_until_over()


def test_leftovers_are_only_jobs_that_seatrial_named(connect, serve):
    ours = naming.make_name(naming.Stamp("abcdefgh", 1), "probes")
    rows = [{"submission_id": ours}, {"submission_id": "training", "entrypoint": f"echo {ours}"}, {"type": "DRIVER"}]
    assert connect({"ray": {"dashboard": serve(lambda _: (200, rows))}})["ray"].leftovers() == [
        Thing("ray", "job", ours)
    ]


def test_only_nodes_that_died_and_stayed_away_are_lost():
    rows = [node("back", id="old", alive=False), node("back"), node("idle", alive=False, expected=True)]
    nodes = Nodes([*rows, node("gone", alive=False, death="missed heartbeats")])
    assert nodes.shortfalls(RayInventory(nodes=2, cpus=8)) == ["1 of 2 nodes"]
    assert nodes.suspects() == "dead: gone (missed heartbeats); live: back (8 CPUs, 0 GPUs)"


def test_nodes_that_share_an_address_are_told_apart():
    nodes = Nodes([node("10.0.0.1", id="aa"), node("10.0.0.1", id="bb"), node("10.0.0.1", id="cc", alive=False)])
    assert nodes.suspects().startswith("dead: 10.0.0.1/cc; live: 10.0.0.1/aa, 10.0.0.1/bb")


def test_a_task_that_ran_elsewhere_does_not_count_and_a_scaled_down_node_is_excused():
    on_a = {"value": {"node": "a", "ray": "2", "python": "3"}}
    nodes = [node("a"), node("b"), node("c", alive=False, expected=True)]
    seen = {"answers": {"a": on_a, "b": on_a, "c": {"error": "gone"}}, "nodes": nodes, "seconds": 1}
    assert RollCall(seen).silent == ["b (it ran on a)"]


def test_a_gpu_that_only_ray_believes_in_is_not_taken_for_a_card(record):
    GpuView("n1", "0", "GPU 0: Tesla T4 (UUID: GPU-1)").confirm_card("Ray", simulated=False)
    assert record.caveats == []
    GpuView("n1", "0", None).confirm_card("Ray", simulated=False)
    assert "not proven" in record.caveats[0]
    with pytest.raises(Failed, match="nvidia-smi finds no card: No devices were found"):
        GpuView("n1", "0", "No devices were found").confirm_card("Ray", simulated=False)
