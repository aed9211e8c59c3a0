"""Which nodes can be used, what is free on them, and how our pod is fitted to a site."""

from datetime import UTC, datetime

import pytest

from seatrial.clients.kubernetes.manifests import pod_manifest
from seatrial.clients.kubernetes.nodes import describe, read_node, requests_of, take_census
from seatrial.clients.kubernetes.pods import NoRoom, PodState
from seatrial.clients.kubernetes.refusals import not_admitted
from seatrial.clients.kubernetes.resources import quantity
from seatrial.clients.kubernetes.states import is_in_transit
from seatrial.errors import BadInput, CannotRun, DidNotStart, Failed, NotAllowed

GPU = "nvidia.com/gpu"
NO_SH = 'unable to start container process: exec: "sh": executable file not found in $PATH'


@pytest.fixture
def section(make_run):
    return lambda **keys: make_run({"kubernetes": {"kubeconfig": __file__, "context": "c", **keys}}).profile.kubernetes


def node(offered="4", ready="True", **spec):
    status = {
        "capacity": {GPU: "4"},
        "allocatable": {GPU: offered, "cpu": "2", "memory": "1Gi", "pods": "110"},
        "conditions": [{"type": "Ready", "status": ready, "message": "kubelet stopped"}],
    }
    return {"metadata": {"name": "n"}, "spec": spec, "status": status}


def pod(limits, labels=None, annotations=None, **spec):
    spec = {"nodeName": "n", "containers": [{"resources": {"limits": limits}}], **spec}
    return {"metadata": {"labels": labels or {}, "annotations": annotations or {}}, "spec": spec}


def test_quantities():
    assert [quantity(text) for text in ("250m", "1Ki", "2G", "1e3", 4)] == [0.25, 1024, 2e9, 1000, 4]
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        quantity("4 cards")


@pytest.mark.parametrize(
    ("raw", "why"),
    [
        (node(ready="Unknown"), "not Ready (kubelet stopped)"),
        (node(unschedulable=True), "cordoned"),
        (node(offered="0"), f"offers no {GPU}"),
        (node(taints=[{"key": "team", "value": "b", "effect": "NoSchedule"}]), "taint team:NoSchedule"),
    ],
)
def test_an_unusable_node_says_why_and_has_no_room(section, raw, why):
    site = section(tolerations=[{"key": "team", "value": "a"}])
    assert why in read_node(raw, site).unusable
    assert take_census([read_node(raw, site)], [], site, "run").free == {}


def test_the_gpu_taint_and_declared_ones_are_tolerated(section):
    taints = [{"key": GPU, "effect": "NoSchedule"}, {"key": "team", "value": "a", "effect": "NoExecute"}]
    assert read_node(node(taints=taints), section(tolerations=[{"key": "team"}])).unusable == ""


def tainted(key, **more):
    return node(taints=[{"key": key, "effect": "NoSchedule"}], **more)


def labelled(raw, labels, *, young=False, offers=None):
    raw["metadata"] |= {
        "labels": labels,
        "creationTimestamp": datetime.now(UTC).isoformat() if young else "2020-01-01T00:00:00Z",
    }
    raw["status"] |= {} if offers is None else {"capacity": offers, "allocatable": offers}
    return raw


@pytest.mark.parametrize(
    ("raw", "cause", "when_named"),
    [
        (node(ready="False", unschedulable=True), "unavailable", "unavailable"),
        (tainted("node.kubernetes.io/disk-pressure", unschedulable=True), "unavailable", "unavailable"),
        (tainted("node.kubernetes.io/unschedulable", unschedulable=True), "closed", ""),
        (tainted("team", unschedulable=True), "closed", ""),
        (tainted("team"), "reserved", ""),
        (tainted("karpenter.sh/disrupted"), "closed", "closed"),
    ],
)
def test_each_obstacle_has_its_cause_and_naming_a_node_lifts_only_an_operators_own(section, raw, cause, when_named):
    causes = [describe(read_node(raw, section(), named=named)).cause for named in (False, True)]
    assert causes == [cause, when_named]


@pytest.mark.parametrize(
    ("labels", "offers", "why"),
    [
        ({}, {}, ""),
        ({}, {"nvidia.com/hostdev": "8"}, ""),
        ({"nvidia.com/mig.config": "all-balanced"}, {"nvidia.com/mig-1g.10gb": "0"}, ""),
        ({"nvidia.com/mig.config": "all-balanced"}, {"nvidia.com/mig-1g.10gb": "7"}, "as nvidia.com/mig-1g.10gb"),
        ({}, {"nvidia.com/GA102GL_A10": "2"}, "as nvidia.com/GA102GL_A10"),
        ({"nvidia.com/gpu.workload.config": "vm-passthrough"}, {}, "to virtual machines"),
        ({"nvidia.com/dra-kubelet-plugin": "true"}, {}, "through DRA"),
    ],
)
def test_a_node_that_offers_no_gpu_is_judged_unless_it_hands_them_out_otherwise(section, labels, offers, why):
    found = describe(read_node(labelled(node(), labels | {"nvidia.com/gpu.present": "true"}, offers=offers), section()))
    assert (found.gpus, found.shared, found.cause) == (0, False, "reserved" if why else "")
    assert why in found.unusable
    assert bool(found.unusable) == bool(why)


POOL = {"karpenter.sh/nodepool": "gpu", "node.kubernetes.io/instance-type": "g5.xlarge"}


@pytest.mark.parametrize(
    ("raw", "in_transit"),
    [
        (tainted("ToBeDeletedByClusterAutoscaler"), True),
        (labelled(tainted("karpenter.sh/unregistered"), {}, young=True), True),
        (labelled(node(ready="False"), POOL, young=True), True),
        (labelled(node(), POOL, young=True, offers={}), True),
        (labelled(node(), POOL, young=True), False),
        (labelled(node(ready="Unknown"), POOL, young=True), False),
        (labelled(node(ready="False"), {}, young=True), False),
        (labelled(node(ready="False"), POOL), False),
        (labelled(tainted("karpenter.sh/unregistered"), POOL), False),
    ],
)
def test_only_a_node_that_an_autoscaler_is_adding_or_removing_is_in_transit(section, raw, in_transit):
    assert is_in_transit(raw, section()) is in_transit


def test_a_nodes_group_is_its_instance_type_and_pool(section):
    assert describe(read_node(labelled(node(), POOL), section())).group == "g5.xlarge, gpu"


@pytest.mark.parametrize(
    ("status", "message", "kind", "hint"),
    [
        (403, "failed quota: q: must specify limits.cpu for: main", NotAllowed, "kubernetes.resources"),
        (400, 'admission webhook "validate.kyverno.svc" denied the request: no nodeName', NotAllowed, "labels"),
        (403, "unable to validate against any security context constraint", NotAllowed, "run_as_user"),
        (403, 'pod rejected: RuntimeClass "ours" not found', NotAllowed, "kubernetes.runtime_class"),
        (403, 'pod rejected: RuntimeClass "nvidia-cdi" not found', DidNotStart, "KAI's setting"),
        (403, 'admission webhook "admission.kai-scheduler.svc" denied the request: no', DidNotStart, "KAI"),
        (500, 'failed calling webhook "validate.kyverno.svc"', DidNotStart, "behind that webhook"),
    ],
)
def test_a_refusal_is_the_requests_fault_unless_admission_is_broken(section, status, message, kind, hint):
    trouble = not_admitted("pod a", message, section(runtime_class="ours"), status=status)
    assert type(trouble) is kind
    assert hint in trouble.hint
    assert message in trouble.reason


OURS, SHARED = {"seatrial.io/run": "run"}, {"runai-gpu-group": "g"}


@pytest.mark.parametrize(
    ("pods", "free"),
    [
        ([pod({GPU: "3"}), pod({GPU: "1"}, OURS)], 1),
        ([pod({GPU: "1"}, {"seatrial.io/run": "another"})], 3),
        ([pod({GPU: "1"}, SHARED), pod({}, SHARED | OURS)], 4),
        ([pod({GPU: "1"}, SHARED), pod({}, SHARED | OURS), pod({}, SHARED)], 3),
        ([pod({"cpu": "1995m"})], 0),
        ([pod({GPU: "4"}, nodeName=None)], 4),
    ],
)
def test_free_gpus_are_those_that_nobody_outside_the_run_holds(section, pods, free):
    assert take_census([read_node(node(), section())], pods, section(), "run").free == {"n": free}


def test_only_other_peoples_kai_pods_below_100_count_as_preemptible(section):
    kai = {"pod-group-name": "g"}
    marked = {"kai.scheduler/preemptibility": "preemptible"}
    safe = [pod({}, priority=50), pod({}, None, kai, priority=100), pod({}, OURS, kai, priority=50)]
    exposed = [pod({}, None, kai, priority=50), pod({}, marked, kai, priority=125)]
    assert take_census([], safe, section(), "run").preemptible == 0
    assert take_census([], exposed, section(), "run").preemptible == 2


def test_sidecars_add_to_a_pods_requests_and_init_containers_do_not():
    def asks(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    raw = pod({"cpu": "2"}, initContainers=[asks("1", restartPolicy="Always"), asks("2500m")], overhead={"cpu": "1"})
    assert requests_of(raw) == {"pods": 1, "cpu": 4}


def test_the_profile_shapes_the_pod(section):
    site = section(
        namespace="ours",
        image="mirror/base:1",
        pull_secrets=["mirror"],
        node_selector={"pool": "a"},
        runtime_class="nvidia",
        gpu_resource="amd.com/gpu",
        run_as_user="auto",
        tolerations=[{"key": "team", "value": "a"}],
    )
    spec = pod_manifest(site, {"name": "p"}, "echo $$", gpus=2, lifetime=60)["spec"]
    container = spec["containers"][0]
    assert (container["image"], container["command"][-1]) == ("mirror/base:1", "echo $$$$")
    assert container["resources"]["limits"] == {"amd.com/gpu": "2"}
    assert (spec["imagePullSecrets"], spec["nodeSelector"]) == ([{"name": "mirror"}], {"pool": "a"})
    assert (spec["runtimeClassName"], spec["activeDeadlineSeconds"]) == ("nvidia", 60)
    assert spec["tolerations"][1] == {"key": "team", "value": "a", "operator": "Equal"}
    assert "runAsUser" not in spec["securityContext"]
    assert "limits" not in site.resources


def test_pull_secrets_need_a_namespace_that_holds_them(section):
    with pytest.raises(BadInput, match="pull_secrets needs namespace"):
        section(pull_secrets=["mirror"])


def stuck(state):
    return {"containerStatuses": [{"name": "main", "state": state}]}


@pytest.mark.parametrize(
    ("status", "kind", "cause"),
    [
        (stuck({"waiting": {"reason": "ErrImagePull", "message": "denied"}}), CannotRun, "cannot pull the image i"),
        (stuck({"terminated": {"reason": "StartError", "message": NO_SH}}), CannotRun, "cannot start on n"),
        (stuck({"terminated": {"reason": "StartError", "message": "hook failed"}}), Failed, "cannot start on n"),
        ({"phase": "Failed", "reason": "OutOfnvidia.com/gpu"}, NoRoom, "had no room"),
        ({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "unhealthy"}, Failed, "unhealthy"),
    ],
)
def test_a_pod_that_cannot_start_gives_the_cause(status, kind, cause):
    raw = {"metadata": {}, "spec": {"nodeName": "n", "containers": [{"image": "i"}]}, "status": status}
    trouble = PodState(raw).trouble("pod a")
    assert type(trouble) is kind
    assert cause in trouble.reason
