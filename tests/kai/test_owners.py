"""Workloads whose pods a controller makes, on sites that get in their way. On the lab's API server and stand-in."""

from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from seatrial import waiting
from seatrial.clients.kai import foresight
from seatrial.clients.kai.kinds import JOB, JOB_SET, KINDS, MIN_MEMBER, PYTORCH_JOB, RAY_CLUSTER
from seatrial.clients.kubernetes.resources import PODS
from seatrial.errors import Busy, Failed, NotAllowed, NotApplicable

pytestmark = pytest.mark.lab

OWN_NAMESPACE = "kubernetes.namespace=null"  # which enforces `restricted`


def submit(kai, kind, change=lambda manifest: None):
    """To a queue in which no pod can start."""
    manifest = kai.owners.example(kind)
    change(manifest)
    return kai.owners.submit(kind, manifest, kai.queue(gpu_limit=0))


def test_no_label_of_the_owner_outranks_the_rules_for_its_pods(trial):
    kai = trial()
    labels = {"kai.scheduler/queue": "default-queue", "priorityClassName": "inference"}
    labels["kai.scheduler/preemptibility"] = "non-preemptible"
    given = {"labels": labels, "annotations": {"kai.scheduler/preemption-delay": "0s"}}
    (group,) = submit(kai, RAY_CLUSTER, lambda manifest: manifest["metadata"].update(given)).wait_for_groups()
    assert kai.run.id in group["spec"]["queue"]
    assert [group["spec"][key] for key in ("priorityClassName", "preemptibility", "preemptionDelay")] == [
        "train",
        "preemptible",
        "8760h0m0s",
    ]


def test_a_suspended_workload_is_blocked(trial):
    job = submit(trial(), JOB, lambda manifest: manifest["spec"].update(suspend=True))
    with pytest.raises(NotAllowed, match="keeps our Job suspended"):
        job.wait_for_pods()


@pytest.mark.parametrize(("listed", "outcome"), [("[]", NotApplicable), ("[Job,JobSet]", Failed)])
def test_a_kind_that_is_absent_or_too_new_fails_only_if_it_is_listed(trial, monkeypatch, listed, outcome):
    kai = trial(f"kai.kinds={listed}")
    monkeypatch.setattr(kai.system, "version", lambda: "v0.14.0")
    monkeypatch.setitem(KINDS, "JobSet", replace(JOB_SET, resource=replace(JOB_SET.resource, group="absent.example")))
    with pytest.raises(outcome, match=r"KAI v0\.14\.0 cannot start a Job as a gang: that came in v0\.14\.1"):
        kai.owners.require("Job")
    with pytest.raises(outcome, match="JobSet is not installed"):
        kai.owners.require("JobSet")
    assert kai.run.ledger.pending() == []


def test_without_a_delay_an_injected_init_container_must_fit_before_anything_is_created(trial, among_tenants):
    kai = trial("kai.preemption_delay=false")
    assert kai.capacity.count == 1
    greedy = replace(RAY_CLUSTER, injects={"cpu": "4000"})
    with pytest.raises(Busy, match=r"no room on \S+ for the init container of a RayCluster"):
        submit(among_tenants(kai), greedy)
    assert {thing.kind for thing in kai.run.ledger.pending()} == {"Queue"}
    assert submit(kai, RAY_CLUSTER).wait_for_groups()


@pytest.mark.long
def test_an_injected_init_container_that_admission_refuses_is_blocked_with_its_words(trial):
    def add_master(manifest):
        roles = manifest["spec"]["pytorchReplicaSpecs"]
        roles["Master"] = yaml.safe_load(yaml.safe_dump(roles["Worker"])) | {"replicas": 1}

    with pytest.raises(NotAllowed, match=r"PyTorchJob controller .* violates PodSecurity .*init-pytorch"):
        submit(trial(OWN_NAMESPACE), PYTORCH_JOB, add_master).wait_for_pods()


@pytest.mark.long
def test_a_grouper_that_fails_one_workload_is_quoted_and_does_not_block_the_run(trial):
    kai = trial("timeouts.react=5s")
    job = submit(kai, JOB, lambda manifest: manifest["metadata"]["annotations"].update({MIN_MEMBER: "two"}))
    with pytest.raises(Failed, match=r"pod-grouper .* invalid min-member annotation"):
        job.wait_for_groups()
    assert not kai.system.known_outage()


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS.values(), ids=str)
def test_what_a_killed_run_left_is_found_and_removed_without_its_ledger(trial, kind):
    killed, cleaner = trial(), trial()
    owner = submit(killed, kind)
    (group,) = owner.wait_for_groups()

    def left():
        return [thing for thing in cleaner.cluster.leftovers() if killed.run.id in thing.name]

    cleaner.cluster.remove(left())
    assert left() == []
    assert not list(cleaner.api.items(PODS, "default", labels=f"seatrial.io/run={killed.run.id}"))
    waiting.wait("the PodGroup to go", lambda: not killed.group(group["metadata"]["name"]), within=30)


@pytest.mark.long
def test_without_the_rights_no_kind_is_tried_and_doctor_finds_no_problem(shipped, trial, site, tmp_path):
    apply, token = shipped
    apply("rbac.yaml")
    kubeconfig = yaml.safe_load(Path(site["kubernetes"]["kubeconfig"]).read_text())
    kubeconfig["users"][0]["user"] = {"token": token()}
    (tmp_path / "config").write_text(yaml.safe_dump(kubeconfig))
    user = f"kubernetes.kubeconfig={tmp_path / 'config'}"

    def levels(*settings):
        return {finding.level for finding in foresight.examine_kinds(trial(user, *settings).system)}

    waiting.wait(
        "RBAC to apply", lambda: levels("kubernetes.namespace=seatrial") == {"ok"}, within=20, shortest_pause=1
    )
    assert (levels(), levels("kai.kinds=[Job]")) == ({"warning"}, {"warning", "problem"})
    with pytest.raises(NotApplicable, match=r"may not create, get, list, delete jobs\.batch in namespace default"):
        trial(user).owners.require("Job")
    with pytest.raises(NotAllowed, match="may not create"):
        trial(user, "kai.kinds=[Job]").owners.require("Job")


@pytest.mark.long
def test_pods_that_go_to_another_scheduler_are_not_held_against_kai(trial):
    kai = trial()
    owner = kai.owners.submit(
        RAY_CLUSTER,
        kai.owners.example(RAY_CLUSTER),
        kai.queue(gpu_limit=0),
        adjust=lambda template: template["spec"].update(schedulerName="volcano"),
    )
    with pytest.raises(NotApplicable, match="given to the scheduler volcano"):
        owner.wait_for_pods()


@pytest.mark.long
def test_gated_pods_are_blocked_and_the_scheduler_is_not_blamed(trial):
    kai = trial("timeouts.react=5s")
    gate = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
    job = submit(kai, JOB, lambda manifest: manifest["spec"]["template"]["spec"].update(gate))
    with pytest.raises(NotAllowed, match=r"with the gate kueue\.x-k8s\.io/admission"):
        job.wait_until_bound()
