"""The REST route, against dashboards that behave as unusual clusters do."""

import json
import subprocess
import sys

import pytest

from seatrial import naming, verdict
from seatrial.clients.ray.findings import GpuView, RollCall
from seatrial.clients.ray.nodes import Nodes
from seatrial.errors import Blocked, CannotRun, DidNotStart, Failed, NodesFailed, NotApplicable, Unreachable
from seatrial.ledger import Thing
from seatrial.profile.ray import RayInventory
from seatrial.workload import Workload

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


def test_a_list_for_a_command_is_not_blamed_on_ray(connect, serve):
    ray = connect({"ray": {"dashboard": serve(lambda _: (400, "entrypoint must be a string"))}})["ray"].cluster
    with pytest.raises(TypeError, match="one string, not a list"):
        ray.submit(["ls"])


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


def test_a_dead_node_has_a_standing_only_if_the_cluster_is_short_and_a_listed_one_is_not_proven(record):
    nodes = Nodes([node("a"), node("gone", alive=False), node("idle", alive=False, expected=True)])
    nodes.record(RayInventory(nodes=1))
    assert [(row.name, row.standing) for row in record.nodes] == [("a", "unproven")]
    assert "gone" in record.caveats[0]
    rows = [each.as_listed() for each in nodes.in_scope(RayInventory(nodes=2))]
    assert [(row.name, row.cause) for row in rows] == [("a", "not_selected"), ("gone", "unavailable")]


@pytest.mark.parametrize(
    ("declared", "blamed"), [({"nodes": 2, "gpus": 7}, ["gone"]), ({"nodes": 3}, None), ({"gpus": 8}, None)]
)
def test_a_waiver_of_a_dead_node_can_cover_only_the_shortfall_that_it_explains(declared, blamed):
    with pytest.raises(Failed) as caught:
        Nodes([node("a", gpus=3), node("gone", alive=False, gpus=4)]).require_all(RayInventory(**declared))
    assert getattr(caught.value, "nodes", None) == blamed


@pytest.mark.parametrize(
    ("keys", "declared", "judged", "dead"),
    [({}, None, "accepted", []), ({}, 2, "rejected", ["failed"]), ({"max_unavailable": 1}, 2, "accepted", ["failed"])],
)
def test_the_verdict_on_a_cluster_with_a_dead_node(serve, tmp_path, keys, declared, judged, dead):
    def answer(request):
        status, body = one_node_cluster(request)
        row = {"node_id": "n1", "node_name": "n1", "state": "ALIVE", "resources_total": {"CPU": 8}}
        body["data"]["result"]["result"] = [row, {"node_id": "n2", "node_name": "n2", "state": "DEAD"}]
        return status, body

    ray = {"dashboard": serve(forgets_deleted_jobs(answer))} | ({"inventory": {"nodes": declared}} if declared else {})
    (tmp_path / "site.yaml").write_text(json.dumps({"ray": ray, **keys}))
    command = [sys.executable, "-m", "seatrial", "run", "--site=site.yaml", "--report-dir=report", "ray/test_nodes.py"]
    subprocess.run(command, cwd=tmp_path, timeout=300, check=False)
    run = verdict.load(tmp_path / "report")
    assert (run.verdict, [node.standing for node in run.nodes]) == (judged, ["passed", *dead])


def forgets_deleted_jobs(answer):
    deleted = set()

    def serve(request):
        deleted.update([request.path] if request.command == "DELETE" else [])
        if request.command == "GET" and request.path == "/api/jobs/":
            return 200, []
        return (404, {}) if request.command == "GET" and request.path in deleted else answer(request)

    return serve


def test_nodes_that_share_an_address_are_told_apart():
    nodes = Nodes([node("10.0.0.1", id="aa"), node("10.0.0.1", id="bb"), node("10.0.0.1", id="cc", alive=False)])
    assert nodes.suspects().startswith("dead: 10.0.0.1/cc; live: 10.0.0.1/aa, 10.0.0.1/bb")


def test_a_task_that_ran_elsewhere_does_not_count_and_a_scaled_down_node_is_excused():
    on_a = {"value": {"node": "a", "ray": "2", "python": "3"}}
    nodes = [node("a"), node("b"), node("c", alive=False, expected=True)]
    seen = {"answers": {"a": on_a, "b": on_a, "c": {"error": "gone"}}, "nodes": nodes, "seconds": 1}
    assert RollCall(seen).silent == ["b (it ran on a)"]
    with pytest.raises(NodesFailed) as caught:
        RollCall(seen).require_everyone()
    assert caught.value.nodes == ["b"]


def test_a_gpu_that_only_ray_believes_in_is_not_taken_for_a_card(record):
    GpuView("n1", "0", "GPU 0: Tesla T4 (UUID: GPU-1)").confirm_card("Ray", simulated=False)
    assert record.caveats == []
    GpuView("n1", "0", None).confirm_card("Ray", simulated=False)
    assert "not proven" in record.caveats[0]
    with pytest.raises(Failed, match="nvidia-smi finds no card: No devices were found"):
        GpuView("n1", "0", "No devices were found").confirm_card("Ray", simulated=False)


def test_mig_slices_count_as_devices_and_words_for_none_do_not():
    listing = "GPU 0: A100 (UUID: GPU-1)\n  MIG 1g.5gb Device 0: (UUID: MIG-2a)"
    view = GpuView("n1", "MIG-2a", listing)
    view.confirm_card("Ray", simulated=False)
    assert view.devices == ["MIG-2a"]
    assert [GpuView("n1", none).devices for none in (None, "", "-1", "NoDevFiles")] == [[]] * 4


def test_versions_and_inventory_are_recorded_node_by_node(connect, serve, record):
    ray = connect({"ray": {"dashboard": serve(one_node_cluster)}}, *QUICK)["ray"].cluster
    assert ray.versions().usual == "Ray 2.40.0, Python 3.10.2"
    assert ray.inventory().cpus == 8
    assert {result.name for result in record.nodes} == {"n1", "10.0.0.1"}


def test_a_probe_job_that_hangs_is_not_repeated_by_the_next_check(connect, serve):
    submitted = []

    def answer(request):
        submitted.extend([request.body] if request.path == "/api/jobs/" else [])
        return 200, one_node_cluster(request)[1] | {"status": "RUNNING"}

    settings = (*QUICK, "timeouts.react=10ms", "timeouts.call=500ms")
    system = connect({"ray": {"dashboard": serve(answer)}}, *settings)["ray"]
    for probe in ("roll_call", "actor"):
        with pytest.raises(Failed, match="the probes job to end"):
            system.cluster.basic_probe(probe)
    assert len(submitted) == 1
    system.run.ledger.strike(system.run.ledger.pending())


def test_cancel_repeats_a_stop_that_met_a_pending_job(connect, serve):
    stops = []

    def answer(request):
        stops.extend([request.path] if request.path.endswith("/stop") else [])
        return 200, {"status": "STOPPED" if stops[1:] else "PENDING"}

    ray = connect({"ray": {"dashboard": serve(answer)}})["ray"].cluster
    assert ray.cancel(ray.submit("sleep 600")).status == "STOPPED"


@pytest.mark.parametrize(
    ("job", "error", "says"),
    [
        (
            {"status": "FAILED", "driver_exit_code": 127, "message": "python: not found"},
            CannotRun,
            "python: not found",
        ),
        ({"status": "FAILED", "driver_exit_code": 1, "message": "ConnectionError"}, DidNotStart, "ConnectionError"),
    ],
)
def test_a_workload_whose_job_ends_without_a_result_says_why(connect, serve, job, error, says):
    url = serve(lambda request: (200, one_node_cluster(request)[1] | job))
    with pytest.raises(error, match=says):
        connect({"ray": {"dashboard": url}})["ray"].launcher().run(Workload("true"))


def test_collecting_the_checks_loads_no_client():
    script = """
import importlib, pkgutil, sys
for system in ("ray", "queue"):
    suite = importlib.import_module(f"seatrial.suites.{system}")
    for module in pkgutil.iter_modules(suite.__path__, f"{suite.__name__}."):
        importlib.import_module(module.name)
assert "seatrial.suites.queue.test_tasks" in sys.modules and "seatrial.clients.http.service" not in sys.modules
from seatrial.clients.queue import Queue
from seatrial.clients.ray import Ray
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
