"""How the client behaves among other people's work, and with few permissions. On the lab's API server and stand-in."""

import secrets
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from seatrial import waiting
from seatrial.clients.kubernetes.resources import EVENTS, PODS, dig
from seatrial.errors import Blocked, Busy, Failed, NotAllowed, NotApplicable
from seatrial.workload import Workload

pytestmark = pytest.mark.lab


def hostnames(template):
    required = dig(template, "spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    return required and required["nodeSelectorTerms"][0]["matchExpressions"][0]["values"]


def report_eviction(kai, victim, evictor):
    notes = {"evictor-action-type": "reclaim", "evictor-pod-group-name": evictor}
    event = {
        "metadata": {"name": f"evict-{secrets.token_hex(4)}", "annotations": notes},
        "involvedObject": {"kind": "PodGroup", "namespace": "default", "name": victim},
        "reason": "Evict",
        "message": "preempted by workload",
    }
    kai.api.post(EVENTS, event, "default")


def test_our_pod_evicted_by_a_stranger_blocks_and_a_strangers_evicted_by_ours_stops_the_run(trial):
    kai = trial()
    pod = kai.running_pod(kai.queue(gpu_limit=1), "ours")
    assert kai.group(pod.group)["spec"]["preemptionDelay"]

    report_eviction(kai, "theirs", "also-theirs")
    report_eviction(kai, pod.group, "theirs")
    kai.api.delete(PODS, pod.name, pod.namespace)
    with pytest.raises(Blocked, match="evicted for someone else's work"):
        kai.await_scheduler("nothing", [pod], lambda: False)
    assert not kai.run.folder.stopped()

    report_eviction(kai, "their-training", pod.group)
    assert "default/their-training" in waiting.wait("the run to stop", kai.run.folder.stopped, within=30)


def test_without_a_delay_quota_and_pinning_are_disruptive_among_tenants(trial, among_tenants):
    kai = among_tenants(trial("kai.preemption_delay=false"))
    with pytest.raises(NotApplicable, match="give a queue quota"):
        kai.queue(gpu_quota=1)
    with pytest.raises(NotApplicable, match="pin a pod"):
        kai.capacity.pin()
    assert not kai.run.ledger.pending()
    assert hostnames(kai.pod(kai.queue(gpu_limit=1), "roams").state.raw) == sorted(kai.capacity.inventory)
    assert among_tenants(trial("kai.preemption_delay=false", "disruptive=true")).capacity.may_take_risks


def test_a_jobs_template_gets_the_rules_of_a_pod_and_goes_before_its_queue(trial):
    kai = trial()
    queue, template = kai.queue(gpu_limit=1), kai.cluster.manifest("worker", "sleep 600", gpus=1)
    linux = {"key": "kubernetes.io/hostname", "operator": "Exists"}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [linux]}]}
    template["spec"]["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    given = {"spec": template["spec"]}

    safe = kai.pod_template(queue, given)
    kai.create({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": safe}})
    ours = f"seatrial.io/run={kai.run.id}"
    (pod,) = waiting.wait("its pod", lambda: [p for p in kai.cluster.pods("default", ours) if p.running], within=60)

    assert (list(given), terms) == (["spec"], {"nodeSelectorTerms": [{"matchExpressions": [linux]}]})
    assert pod.node in kai.capacity.nodes
    assert (
        linux
        in next(iter(pod.raw["spec"]["affinity"]["nodeAffinity"].values()))["nodeSelectorTerms"][0]["matchExpressions"]
    )
    group = kai.group(pod.raw["metadata"]["annotations"]["pod-group-name"])["spec"]
    assert (group["queue"], bool(group["preemptionDelay"])) == (queue.name, True)
    kai.system.remove(kai.run.ledger.pending())
    assert not kai.cluster.pods("default", ours)
    assert queue.name not in kai.queues.tree()


def test_a_whole_pod_serves_as_a_template(trial):
    kai = trial()
    template = kai.pod_template(kai.queue(gpu_limit=1), kai.cluster.manifest("train", "nvidia-smi -L", gpus=1))
    job = kai.create({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}})
    assert job["spec"]["template"]["spec"]["schedulerName"] == kai.settings.scheduler_name


def test_without_a_delay_a_template_may_not_choose_nodes_or_take_several_gpus_among_tenants(trial, among_tenants):
    kai = among_tenants(trial("kai.preemption_delay=false"))
    queue = kai.queue(gpu_limit=2)

    def template(gpus=1, **spec):
        return {"spec": kai.cluster.manifest("worker", "true", gpus=gpus)["spec"] | spec}

    assert hostnames(kai.pod_template(queue, template())) == sorted(kai.capacity.inventory)
    assert not hostnames(kai.pod_template(queue, template(gpus=0)))
    waking = among_tenants(trial("kai.preemption_delay=false", "wake_nodes=true"))
    assert not hostnames(waking.pod_template(queue, template()))
    with pytest.raises(NotApplicable, match="pin a pod"):
        kai.pod_template(queue, template(nodeSelector={"rack": "a"}))
    with pytest.raises(NotApplicable, match="several GPUs"):
        kai.pod_template(queue, template(gpus=2))
    with pytest.raises(ValueError, match="nodeName"):
        kai.pod_template(queue, template(nodeName="a"))


def test_a_queue_gets_no_more_quota_than_is_reserved(trial):
    with pytest.raises(Failed, match="more than its gpu marker reserves"):
        trial().queue(gpu_quota=2)


def test_nothing_is_submitted_once_others_have_taken_the_room(trial):
    kai, other = trial("timeouts.gpu=0.1s"), trial()
    kai.capacity.pin()
    queue, (node,) = kai.queue(gpu_limit=1), kai.capacity.nodes
    tenant = other.cluster.start_on(node, "sleep 600", gpus=other.cluster.census_of(node).free[node])
    tenant.wait_until_running()

    with pytest.raises(Blocked, match=f"taken the room reserved on {node}"):
        kai.pod(queue, "late")
    assert {thing.kind for thing in kai.run.ledger.pending()} == {"Queue"}


def test_a_gang_holds_only_idle_nodes_whole_and_gets_what_the_fabric_needs(trial):
    kai, other = trial("kubernetes.between_nodes.annotations={example.com/network: fast}"), trial()
    taken, *idle = kai.capacity.inventory
    other.cluster.start_on(taken, "sleep 600", gpus=1)

    with closing(kai.system.launcher()) as launcher:
        assert [node.name for node in launcher.idle_nodes() if node.gpus] == idle
        whole = Workload("sleep 600", nodes=[taken, idle[0]], gpus=1, exclusive=True, between_nodes=True)
        with pytest.raises(Busy, match=f"{taken} has other people's work"):
            launcher.run(whole)
        assert not kai.run.ledger.pending()

        for pod in launcher.start(launcher.request(replace(whole, nodes=idle[:2]))).pods:
            assert pod.state.raw["metadata"]["annotations"]["example.com/network"] == "fast"
            assert pod.state.raw["spec"]["schedulerName"] == kai.settings.scheduler_name


def test_a_pod_that_the_site_refuses_is_blocked_with_the_cause(trial):
    kai = trial("kubernetes.runtime_class=absent")
    with pytest.raises(NotAllowed, match=r"not admitted.*RuntimeClass"):
        kai.pod(kai.queue(gpu_limit=1), "odd")
    (problem,) = (finding for finding in kai.system.examine() if finding.level == "problem")
    assert "kubernetes.runtime_class" in problem.remedy


def test_the_shipped_rbac_is_enough_and_doctor_names_what_is_missing(shipped, trial, site, tmp_path):
    apply, token = shipped
    apply("rbac-one-namespace.yaml", "queues.yaml")
    kubeconfig = yaml.safe_load(Path(site["kubernetes"]["kubeconfig"]).read_text())
    kubeconfig["users"][0]["user"] = {"token": token()}
    (tmp_path / "config").write_text(yaml.safe_dump(kubeconfig))
    user = (f"kubernetes.kubeconfig={tmp_path / 'config'}", "kubernetes.namespace=seatrial")

    def complaints(kai):
        findings = [*kai.cluster.examine(), *kai.system.examine()]
        return [finding.text for finding in findings if finding.text.startswith("may not")]

    confined = trial(*user, "kai.admin_queues=[seatrial-limit-1,seatrial-limit-2]")
    waiting.wait("RBAC to apply", lambda: complaints(confined), lambda found: not found, within=10, shortest_pause=1)
    confined.running_pod(confined.queue(gpu_limit=1), "confined")
    with pytest.raises(NotApplicable, match="must create or edit a queue"):
        confined.queue(gpu_quota=0)
    with pytest.raises(Blocked, match="seatrial-limit-1 was in use"):
        trial(*user, "kai.admin_queues=[seatrial-limit-1]", "timeouts.pending=0.2s").queue(gpu_limit=1)

    with closing(trial(*user, "kai.admin_queues=[seatrial-limit-2,seatrial-limit-32]").system.launcher()) as launcher:
        for gpus in (1, 0):  # the second needs the queue that the first had
            assert [rank.ok for rank in launcher.run(Workload("true", nodes=2, gpus=gpus))] == [True, True]
    left = [
        thing for thing in confined.cluster.leftovers() + confined.system.leftovers() if confined.run.id in thing.name
    ]
    assert sorted(thing.kind for thing in left) == ["ConfigMap", "Pod"]

    hopeful = trial(*user)
    (complaint,) = complaints(hopeful)
    assert "seatrial-limit-1" in hopeful.system.survey()["admin_queues"]
    assert complaint.startswith("may not create, patch, delete queues.scheduling.run.ai cluster-wide")
    with pytest.raises(Blocked, match="no permission"):
        hopeful.queue(gpu_limit=1)

    apply("rbac.yaml")
    waiting.wait("RBAC to apply", lambda: complaints(hopeful), lambda found: not found, within=10, shortest_pause=1)
    hopeful.queue(gpu_limit=1).set(gpu_limit=2)
