"""The table of kinds and the lab's stand-in, against what real KAI and the real controllers did with each kind."""

import copy
import json
from pathlib import Path
from typing import get_args

import pytest
import yaml

from seatrial.clients.kai import availability
from seatrial.clients.kai.kinds import JOB, JOB_SET, KINDS, MEMBERS, RAY_CLUSTER, minimum_of, read_release
from seatrial.clients.kai.owner import is_refusal
from seatrial.errors import Failed
from seatrial.kind_names import KindName
from seatrial.lab.kai import grouper, operators

HERE = Path(__file__).parent
RECORDED = {path.parent.name: json.loads(path.read_text()) for path in HERE.glob("recorded/*/kinds.json")}
NEWEST = RECORDED["v0.17.0"]


def scene(recorded, name):
    """An owner, its pods and their groups."""
    (owner,) = (item for item in recorded["owners"] if item["metadata"]["name"] == name)
    pods = [pod for pod in recorded["pods"] if pod["metadata"]["name"].startswith(f"{name}-")]
    wanted = {pod["metadata"]["annotations"]["pod-group-name"] for pod in pods}
    return owner, pods, [group for group in recorded["podgroups"] if group["metadata"]["name"] in wanted]


@pytest.mark.parametrize("release", ["v0.12.23", "v0.17.0"])
@pytest.mark.parametrize("name", KINDS)
def test_an_example_is_one_gang_on_just_the_releases_that_the_table_says(name, release):
    owner, pods, groups = scene(RECORDED[release], name.lower())
    assert KINDS[name].size(owner) == len(pods) == MEMBERS
    assert list(map(minimum_of, groups)) == ([2] if read_release(release) >= KINDS[name].since else [1, 1])


def test_a_job_is_no_gang_unless_it_asks():
    plain, _, groups = scene(NEWEST, "plain-job")
    assert (JOB.asked(plain), list(map(minimum_of, groups))) == ("", [1])
    assert JOB.asked(scene(NEWEST, "job")[0]) == "2"


def test_the_minimum_counts_only_as_many_subgroups_as_must_start():
    subgroups = [{"name": "a", "minMember": 4}, {"name": "b", "minSubGroup": 2}]
    subgroups += [{"name": f"b{index}", "parent": "b", "minMember": 1} for index in range(3)]
    assert [minimum_of({"spec": {"minSubGroup": count, "subGroups": subgroups}}) for count in (1, 2)] == [2, 6]


@pytest.mark.parametrize("name", [owner["metadata"]["name"] for owner in NEWEST["owners"]])
def test_the_stand_in_makes_the_same_group(name):
    owner, pods, (real,) = scene(NEWEST, name)
    ours = grouper.group_for(pods[0], owner=owner)
    assert (ours["metadata"]["name"], ours["spec"]) == (real["metadata"]["name"], real["spec"])


@pytest.mark.parametrize("name", ["pytorchjob", "raycluster"])
def test_the_stand_in_and_the_table_know_the_init_containers_that_are_added(name):
    def added(pods):
        return [[(each["name"], each["resources"]) for each in pod["spec"].get("initContainers", [])] for pod in pods]

    owner, pods, _ = scene(NEWEST, name)
    assert added(operators.KINDS[owner["kind"]][0](owner)) == added(pods)
    requests = [resources["requests"] for pod in added(pods) for _, resources in pod]
    assert requests == list(filter(None, [KINDS[owner["kind"]].injects]))


def test_each_controllers_word_of_a_refused_pod_is_told_from_its_other_warnings():
    assert {event["reason"]: is_refusal(event) for event in NEWEST["events"]} == {
        "FailedCreate": True,
        "FailedCreatePod": True,
        "FailedToCreateHeadPod": True,
        "PodGrouperWarning": False,
        "SetPodTemplateRestartPolicy": False,
    }


def controller(kind, replicas=1, **container):
    (found,) = (item for item in copy.deepcopy(NEWEST["deployments"]) if kind.controller in item["metadata"]["name"])
    found["spec"]["replicas"] = replicas
    found["spec"]["template"]["spec"]["containers"][0] |= container
    return availability.read_controller(found)


@pytest.mark.parametrize("kind", [kind for kind in KINDS.values() if kind.controller], ids=str)
def test_a_stock_controller_serves_us_until_it_is_stopped(kind):
    assert availability.verdict_on([controller(kind)], kind, "ours") is None
    stopped = availability.verdict_on([controller(kind, replicas=0)], kind, "ours")
    assert isinstance(stopped, Failed)
    assert "is stopped" in stopped.reason


@pytest.mark.parametrize(
    "container",
    [
        {"args": ["--watch-namespace", "kuberay,team"]},
        {"command": ["/manager", "-namespace=kuberay"]},
        {"env": [{"name": "KUBEFLOW_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}]},
    ],
)
def test_a_controller_for_other_namespaces_is_no_fault_even_if_it_is_stopped(container):
    theirs = controller(RAY_CLUSTER, replicas=0, **container)
    assert "serves only namespace kuberay" in availability.verdict_on([theirs], RAY_CLUSTER, "ours").reason
    assert availability.verdict_on([theirs, controller(RAY_CLUSTER)], RAY_CLUSTER, "ours") is None
    assert isinstance(availability.verdict_on([theirs], RAY_CLUSTER, "kuberay"), Failed)


def test_every_job_of_a_jobset_gets_a_deadline_and_replaces_no_pod():
    manifest = {"spec": {"replicatedJobs": [{"template": {"spec": {"backoffLimit": 6}}}, {"template": {"spec": {}}}]}}
    JOB_SET.limit(manifest, 90)
    specs = [job["template"]["spec"] for job in manifest["spec"]["replicatedJobs"]]
    assert specs == [{"backoffLimit": 0, "activeDeadlineSeconds": 90}] * 2


@pytest.mark.parametrize(("tag", "release"), [("v0.14.1-rc1", (0, 14, 1)), ("0.0.0-4f2a", ()), ("latest", ())])
def test_only_a_tag_that_names_a_release_is_taken_for_one(tag, release):
    assert read_release(tag) == release


@pytest.mark.parametrize("file", ["rbac.yaml", "rbac-one-namespace.yaml"])
def test_the_profile_and_the_shipped_rights_know_every_kind(file, pytestconfig):
    (role,) = (
        i for i in yaml.safe_load_all((pytestconfig.rootpath / "deploy" / file).read_text()) if i["kind"] == "Role"
    )
    allowed = {f"{name}.{rule['apiGroups'][0]}": rule["verbs"] for rule in role["rules"] for name in rule["resources"]}
    assert get_args(KindName) == tuple(KINDS)
    assert all(set(availability.VERBS.split()) <= set(allowed[str(kind.resource)]) for kind in KINDS.values())
