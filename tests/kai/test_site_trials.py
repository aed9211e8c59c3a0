"""The checks of the site's manifests and Topologies, on the lab's API server and stand-in."""

import json
from contextlib import ExitStack, closing

import pytest

from seatrial import evidence
from seatrial.allocator import Reservation
from seatrial.clients.kai import Kai, rehearsal
from seatrial.clients.kai.objects import TOPOLOGIES
from seatrial.clients.kai.system import connect
from seatrial.clients.kai.topology import Topologies
from seatrial.clients.kubernetes.api import Forbidden
from seatrial.clients.kubernetes.nodes import Census
from seatrial.errors import Blocked, Busy, Failed, NotAllowed, NotApplicable
from seatrial.lab.kai.part import WORKLOAD_FILES

pytestmark = pytest.mark.lab

GANG_JOB = (WORKLOAD_FILES / "gang-job.yaml").read_text()


@pytest.fixture
def kai_with(lab, make_run, tmp_path):
    """`kai_with("key=value", manifest=text)` is KAI as a check that has reserved nothing sees it."""
    profile = lab("kai")
    with ExitStack() as stack:

        def begin(*settings, manifest=GANG_JOB):
            (path := tmp_path / "site.yaml").write_text(manifest)
            site = {"kubernetes": profile["kubernetes"] | {"namespace": "default"}, "kai": {"workloads": [path]}}
            system = stack.enter_context(closing(connect(make_run(site, *settings))))
            stack.callback(lambda: system.remove(system.run.ledger.pending()))
            return stack.enter_context(closing(Kai(system, lambda: Reservation("", {}))))

        yield begin


def rehearse(kai):
    trial = rehearsal.Rehearsal(kai)
    for workload in trial.read():
        with trial.trying(workload):
            trial.see_it_bind(workload, trial.require_a_gang(workload))
    trial.require_no_trouble()


@pytest.mark.parametrize(
    ("manifest", "setting", "error", "says"),
    [
        (GANG_JOB, "kai.max_workload_pods=1", Blocked, "was not submitted: it has 2 pods"),
        (GANG_JOB.replace("Name: kai-scheduler", "Name: volcano"), "gpu_budget=8", Failed, "its pods go to volcano"),
        (
            GANG_JOB.replace('"2"', '"2", kai.scheduler/topology: racks, kai.scheduler/topology-required-placement: x'),
            "gpu_budget=8",
            Failed,
            "no Topology racks has the level x",
        ),
    ],
    ids=["too large", "other scheduler", "no such level"],
)
def test_what_is_known_beforehand_submits_nothing_and_doctor_says_it(kai_with, manifest, setting, error, says):
    kai = kai_with(setting, manifest=manifest)
    with pytest.raises(error, match=says):
        rehearse(kai)
    assert [(finding.level, says in finding.text) for finding in rehearsal.examine(kai)] == [("problem", True)]
    assert kai.run.ledger.pending() == []


@pytest.mark.long
def test_a_manifest_that_names_no_scheduler_is_tried_and_told_what_to_add(kai_with):
    with pytest.raises(Failed, match=r"go to default-scheduler\. Put `schedulerName: kai-scheduler`"):
        rehearse(kai_with(manifest=GANG_JOB.replace("schedulerName: kai-scheduler", "")))


@pytest.mark.long
@pytest.mark.parametrize("settings", [(), ("kai.admin_queues=[never-used]",)])
def test_beyond_the_budget_no_pod_binds_and_nothing_of_the_sites_is_sent(kai_with, monkeypatch, record, settings):
    kai = kai_with("gpu_budget=1", *settings, manifest=(WORKLOAD_FILES / "many-kinds.yaml").read_text())
    sent, pods, create, follow = [], [], kai.create, kai.follow
    monkeypatch.setattr(kai, "create", lambda manifest: sent.append(manifest) or create(manifest))
    monkeypatch.setattr(kai, "follow", lambda pod: pods.append(pod) or follow(pod))
    rehearse(kai)
    assert [manifest["kind"] for manifest in sent] == ["Job", "JobSet", "PyTorchJob", "RayCluster"]
    assert {pod.node for pod in pods} == {""}
    assert "classified" not in json.dumps(sent) + repr(evidence.current())
    assert sum("only its PodGroup was judged" in caveat for caveat in record.caveats) == 4


@pytest.mark.parametrize(("settings", "error"), [((), NotApplicable), (("kai.topologies=[racks]",), NotAllowed)])
def test_without_the_right_to_list_topologies_only_a_named_one_blocks(kai_with, monkeypatch, settings, error):
    kai = kai_with(*settings)
    items = kai.api.items

    def guarded(resource, *rest, **keys):
        if resource == TOPOLOGIES:
            raise Forbidden("no permission")
        return items(resource, *rest, **keys)

    monkeypatch.setattr(kai.api, "items", guarded)
    with pytest.raises(error, match=r"may not list topologies\.kai\.scheduler"):
        Topologies(kai).require_labels()


@pytest.mark.parametrize(
    ("setting", "census", "error", "says"),
    [
        ("gpu_budget=4", None, NotApplicable, "needs 5 GPUs, and gpu_budget is 4"),
        ("kai.topologies=[rows]", None, Failed, "has no Topology rows"),
        ("timeouts.gpu=0.1s", Census({}), Busy, "free GPUs in two domains"),
        ("kai.preemption_delay=false", Census({}, preemptible=1), NotApplicable, "disruptive"),
    ],
)
def test_a_gang_that_fits_no_domain_is_submitted_only_where_it_can_be(
    kai_with, monkeypatch, setting, census, error, says
):
    kai = kai_with(setting)
    if census:
        monkeypatch.setattr(kai.cluster, "census", lambda: census)
    with pytest.raises(error, match=says):
        next(Topologies(kai).oversized_gangs())
    assert not kai.created
