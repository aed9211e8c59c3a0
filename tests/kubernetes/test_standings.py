"""Nodes that are down, closed or left out, on the lab's API server: whole runs as an operator starts them."""

import json
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from seatrial import verdict, waiting
from seatrial.allocator import Need
from seatrial.clients.kai import Kai
from seatrial.clients.kubernetes.resources import PODS
from seatrial.errors import Busy, DidNotStart, Failed, NotAllowed, Trouble
from seatrial.fleet.site import fleet_of
from seatrial.lab import visiting
from seatrial.lab.kubernetes.api import Admin
from seatrial.systems import Systems
from seatrial.workload import Workload

pytestmark = pytest.mark.lab

GPU = "nvidia.com/gpu"
DOWN = {"conditions": [{"type": "Ready", "status": "Unknown", "message": "Kubelet stopped posting node status."}]}
NEW = [{"key": "acceptance", "value": "pending", "effect": effect} for effect in ("NoSchedule", "NoExecute")]
COMPUTE = "kubernetes/test_fleet.py::test_every_gpu_computes"
LIST = ("kubernetes/test_nodes.py", "kubernetes/test_fleet.py::test_every_gpu_is_there")


class Site:
    """The lab, with changes to its nodes that are undone after the test."""

    def __init__(self, profile, folder, stack):
        gpus = profile["gpus"] | {"inventory": [g for g in profile["gpus"]["inventory"] if g["system"] == "kubernetes"]}
        self.sections = {"kubernetes": profile["kubernetes"] | {"namespace": "default"}, "kai": profile["kai"]}
        self.sections["gpus"] = gpus
        self.admin = Admin(visiting.status()["kubernetes"]["facts"]["kubeconfig"])
        self.folder, self.stack = folder, stack

    def close(self, *names, taints=None):
        for path in (f"/api/v1/nodes/{name}" for name in names):
            self.stack.callback(self.admin.patch, path, {"spec": {"unschedulable": None, "taints": None}})
            self.admin.patch(path, {"spec": {"unschedulable": True, "taints": taints}})

    def stop(self, *names):
        for path in (f"/api/v1/nodes/{name}/status" for name in names):
            conditions = self.admin.get(path)["status"]["conditions"]
            self.stack.callback(self.admin.patch, path, {"status": {"conditions": conditions}})
            self.admin.patch(path, {"status": DOWN})

    def add_node(self, name, labels, gpus=0):
        """One that is Ready, and that no kubelet plays."""
        offered = {GPU: str(gpus), "pods": "110"}
        status = {"conditions": [{"type": "Ready", "status": "True"}], "capacity": offered, "allocatable": offered}
        self.stack.callback(self.admin.delete, f"/api/v1/nodes/{name}")
        self.admin.put(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}
        )

    def seatrial(self, command, *arguments, **keys):
        (self.folder / "site.yaml").write_text(json.dumps(self.sections | keys))
        line = [sys.executable, "-m", "seatrial", command, "--site", "site.yaml", *arguments]
        done = subprocess.run(line, cwd=self.folder, capture_output=True, text=True, timeout=600, check=False)
        print(done.stdout, done.stderr)
        return done

    def run(self, *arguments, **keys):
        """The verdict, and each node that has not passed."""
        self.seatrial("run", "--report-dir", "report", *arguments, **keys)
        self.last = verdict.load(self.folder / "report")
        return self.last.verdict, {n.name: f"{n.standing} {n.cause}" for n in self.last.nodes if n.standing != "passed"}


@pytest.fixture
def site(lab, tmp_path):
    with ExitStack() as stack:
        yield Site(lab("kai"), tmp_path, stack)


@pytest.fixture
def connect(site, make_run):
    with ExitStack() as stack:

        def begin(*settings):
            systems = stack.enter_context(closing(Systems(make_run(site.sections, *settings))))
            stack.callback(lambda: systems["kai"].remove(systems.run.ledger.pending()))
            return systems

        yield begin


def test_a_waiver_covers_its_own_node_and_no_second_one_and_doctor_agrees(site):
    waivers = [{"nodes": "gpu-4", "reason": "ticket 7", "expires": "2999-01-01"}]
    site.stop("gpu-4")
    assert site.run(*LIST, COMPUTE, waivers=waivers) == ("accepted", {"gpu-4": "waived unavailable"})

    site.stop("gpu-2", "gpu-3")
    down = {"gpu-2": "failed unavailable", "gpu-3": "failed unavailable", "gpu-4": "waived unavailable"}
    assert site.run(*LIST, waivers=waivers) == ("rejected", down)
    doctor = site.seatrial("doctor")
    assert doctor.returncode == 1
    assert "3 of 4 nodes unavailable" in doctor.stdout
    assert doctor.stdout.count("gpu-2") == 1


def test_with_a_node_down_within_max_unavailable_kubernetes_and_kai_are_accepted(site):
    site.stop("gpu-1")
    assert site.run("-m", "smoke or nodes", max_unavailable=1) == ("accepted", {"gpu-1": "failed unavailable"})


def test_new_closed_nodes_leave_a_run_inconclusive_until_one_command_accepts_them(site):
    site.close("gpu-3", "gpu-4", taints=NEW)
    assert site.run(*LIST) == ("inconclusive", {"gpu-3": "unproven closed", "gpu-4": "unproven closed"})

    before = site.admin.get("/api/v1/nodes")["items"]
    assert site.run("--nodes", "gpu-[3-4]") == ("accepted", {})
    assert [(node.name, len(node.gpus)) for node in site.last.nodes] == [("gpu-3", 4), ("gpu-4", 4)]
    assert site.admin.get("/api/v1/nodes")["items"] == before


def test_one_command_returns_a_repaired_node_that_is_still_ignored_and_cordoned(site):
    site.close("gpu-2")
    site.stop("gpu-1")
    assert site.run("--nodes", "gpu-2", "--set", "kubernetes.ignore_nodes=[gpu-2]") == ("accepted", {})
    assert [node.name for node in site.last.nodes] == ["gpu-2"]


def test_named_nodes_that_are_down_or_have_no_cards_fail(site):
    site.stop("gpu-1")
    assert site.run(*LIST, "--nodes", "gpu-1,cpu-1") == (
        "rejected",
        {"cpu-1": "failed faulty", "gpu-1": "failed unavailable"},
    )


def test_pods_tolerate_only_the_named_nodes_taints_and_go_nowhere_else(site, connect):
    site.close("gpu-3", taints=NEW)
    systems = connect("only_nodes=gpu-[2-3]")
    cluster = systems["kubernetes"]

    def tolerated(node):
        tolerations = cluster.start_on(node, "true").state.raw["spec"]["tolerations"]
        return [{key: each[key] for key in NEW[0]} for each in tolerations if each["key"] == "acceptance"]

    assert (tolerated("gpu-3"), tolerated("gpu-2")) == (NEW, [])
    assert set(cluster.free_gpus()) == {"gpu-2", "gpu-3"}
    with pytest.raises(NotAllowed, match="--nodes does not name it"):
        cluster.start_on("gpu-1", "true")
    with closing(systems["kai"].launcher()) as launcher:
        assert [rank.node for rank in launcher.run(Workload("true", gpus=1))] == ["gpu-2"]
        with pytest.raises(NotAllowed, match=r"cordoned.*KAI does not use closed nodes"):
            launcher.run(Workload("true", nodes=["gpu-3"]))


@pytest.mark.parametrize("system", ["kubernetes", "kai"])
def test_only_a_fabric_check_may_use_the_partner_of_a_named_node(connect, record, system):
    pair = Workload("true", nodes=["gpu-1", "gpu-2"], gpus=1, exclusive=True, between_nodes=True, patience=0)
    with closing(connect("only_nodes=gpu-2", "fabric.partner=gpu-1")[system].launcher()) as launcher:
        with pytest.raises(NotAllowed, match="--nodes does not name it"):
            launcher.run(pair)
        record.markers.append("fabric")
        assert [rank.node for rank in launcher.run(pair)] == ["gpu-1", "gpu-2"]


@pytest.mark.long
@pytest.mark.parametrize("pool", [None, "other"])
def test_a_named_node_is_paired_with_its_partner_where_kai_is_declared(site, pool):
    def label(value):
        site.admin.patch("/api/v1/nodes/gpu-1", {"metadata": {"labels": {"kai.scheduler/node-pool": value}}})

    site.stack.callback(label, None)
    label(pool)
    check = "kubernetes/test_fabric.py::test_the_network_between_nodes_is_sound"
    assert site.run(*LIST, check, "--nodes", "gpu-2", fabric={"partner": "gpu-1"}) == ("accepted", {})
    assert any("paired only with gpu-1" in caveat for each in site.last.checks for caveat in each.caveats)


def test_doctor_does_not_claim_to_have_tried_pods_where_default_takes_none(site):
    site.stack.callback(visiting.mend, ["kubernetes"])
    visiting.arrange("kubernetes-default-namespace-closed")
    doctor = site.seatrial("doctor", kubernetes=site.sections["kubernetes"] | {"namespace": None}, kai=False)
    assert doctor.returncode == 0
    assert "takes no pod of ours" in doctor.stdout
    assert "admits the pods" not in doctor.stdout


@pytest.mark.parametrize("narrowed", ["ignore_nodes=['gpu-[123]']", "node_selector={kubernetes.io/hostname: gpu-4}"])
def test_declared_nodes_that_are_left_out_are_neither_judged_nor_used(site, connect, record, narrowed):
    site.stop("gpu-3")
    systems = connect(f"kubernetes.{narrowed}", "kai.preemption_delay=false")
    assert not fleet_of(systems, "kubernetes").inventory().faults
    assert [row.name for row in record.nodes] == list(systems["kai"].free_gpus()) == ["gpu-4"]

    held = systems.run.gpus.reserve(systems["kai"], Need(1))
    with closing(Kai(systems["kai"], lambda: held)) as kai:
        assert kai.running_pod(kai.queue(gpu_limit=1), "roamer").node == "gpu-4"


def test_a_node_on_dra_is_not_blamed_and_its_bare_twin_is(site, connect):
    for name in ("dra-1", "bare-1"):
        site.add_node(name, {"nvidia.com/gpu.present": "true"})
    pool = {"name": "dra-1", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": "dra-1", "pool": pool, "devices": [{"name": "gpu-0"}]}
    slices = "/apis/resource.k8s.io/v1/resourceslices"
    site.admin.call("POST", slices, {"metadata": {"name": "dra-1"}, "spec": spec})
    site.stack.callback(site.admin.delete, f"{slices}/dra-1")

    for settings, cause in ((["kubernetes.dra=false"], "reserved"), ([], "not_selected")):
        causes = {row.name: row.cause for row in connect(*settings)["kubernetes"].node_states()}
        assert (causes["dra-1"], causes["bare-1"]) == (cause, "faulty")


def test_a_kubelet_that_serves_no_logs_fails_its_node_and_the_rest_are_judged(site, connect, record):
    site.stack.callback(visiting.mend, ["kubernetes"])
    visiting.put_in("kubernetes-kubelet-serves-no-logs")
    systems = connect("timeouts.retry=1s")
    assert "does not serve the log" in fleet_of(systems, "kubernetes").health().account
    assert [row.standing for row in record.nodes] == ["passed", "passed", "passed", "failed"]


def test_a_dead_kubelet_is_blamed_and_holds_up_no_later_clean_up(site, connect, record):
    site.add_node("dead-1", {}, gpus=4)
    cluster = connect("timeouts.start=200ms", "timeouts.cleanup=1s")["kubernetes"]
    with pytest.raises(DidNotStart, match="to start") as caught:
        cluster.run_on("dead-1", "true")
    assert caught.value.node == "dead-1"

    launcher = cluster.launcher()
    with pytest.raises(Failed, match="the kubelet of dead-1 did not end"):
        launcher.start(launcher.request(Workload("true", nodes=["dead-1"]))).remove()
    assert not cluster.run.ledger.pending()
    assert not list(cluster.api.items(PODS, fields="spec.nodeName=dead-1"))
    assert "deleted by force" in record.caveats[0]


def test_a_node_that_an_autoscaler_takes_away_under_our_pod_is_not_blamed(site, connect):
    site.add_node("spot-1", {}, gpus=4)
    cluster = connect("timeouts.start=200ms", "timeouts.cleanup=200ms")["kubernetes"]
    taints = [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]
    site.admin.patch("/api/v1/nodes/spot-1", {"spec": {"taints": taints}})
    with pytest.raises(Busy, match="spot-1 is being removed"):
        cluster.run_on("spot-1", "true")


def test_doctor_dry_runs_the_fabric_pod_and_creates_nothing(site, connect):
    level, path = "pod-security.kubernetes.io/enforce", "/api/v1/namespaces/default"
    site.stack.callback(site.admin.patch, path, {"metadata": {"labels": {level: None}}})
    site.admin.patch(path, {"metadata": {"labels": {level: "restricted"}}})

    def problems(*settings):
        cluster = connect("fabric={}", *settings)["kubernetes"]
        found = [finding.remedy for finding in cluster.examine() if finding.level == "problem"]
        assert not cluster.run.ledger.systems()
        return found

    rdma = "kubernetes.between_nodes={capabilities: [IPC_LOCK], resources: {rdma/ib: 1}}"
    assert "kubernetes.between_nodes" in waiting.wait("the level to count", lambda: problems(rdma), within=60)[0]
    assert problems() == []
    del site.sections["kubernetes"]["namespace"]
    assert problems(rdma) == []  # the run's own namespace will allow it


def test_a_quota_blocks_with_the_key_to_set(site, connect):
    cluster = connect()["kubernetes"]
    cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {f"requests.{GPU}": "0"}}})

    def refusal():
        try:
            cluster.start_on("gpu-1", "true", gpus=1).delete()
        except Trouble as trouble:
            return trouble if "exceeded quota" in trouble.reason else None

    trouble = waiting.wait("the quota to count", refusal, within=60)
    assert type(trouble) is NotAllowed
    assert "gpu_budget" in trouble.hint
