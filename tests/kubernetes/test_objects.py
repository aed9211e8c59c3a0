"""Objects of any kind are removed, or reported as left, and nobody else's are touched. On the lab's API server."""

import secrets
from contextlib import ExitStack, closing

import pytest
import yaml

from seatrial import cleanup, waiting
from seatrial.clients.kubernetes.resources import CONFIG_MAPS, CRDS, PODS, Resource
from seatrial.errors import Blocked, Failed
from seatrial.ledger import Thing
from seatrial.systems import Systems

pytestmark = pytest.mark.lab

JOBS = Resource("Job", "jobs", "batch")
ROLES = Resource("ClusterRole", "clusterroles", "rbac.authorization.k8s.io")
SECRETS = Resource("Secret", "secrets")


@pytest.fixture
def connect(lab, make_run):
    """Each call gives the `kubernetes` system of a new run, which works in `default` unless told otherwise."""
    profile = lab("kai")
    with ExitStack() as stack:

        def begin(*settings, namespace="default"):
            site = {"kubernetes": profile["kubernetes"] | {"namespace": namespace}, "kai": profile["kai"]}
            systems = stack.enter_context(closing(Systems(make_run(site, *settings))))
            stack.callback(lambda: cleanup.remove(systems, systems.run.ledger.pending()))
            return systems["kubernetes"]

        yield begin


@pytest.fixture
def name():
    return f"chosen-{secrets.token_hex(4)}"


def manifest(resource, name=None, **rest):
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": name}, **rest}


def job(cluster, name=None):
    """Its pods have none of our labels."""
    return manifest(JOBS, name, spec={"template": {"spec": cluster.manifest("job", "sleep 600")["spec"]}})


def pods_of(cluster, job):
    return cluster.pods(cluster.namespace, f"job-name={job['metadata']['name']}")


def clean_up(cluster):
    return cleanup.remove(cluster.systems, cluster.run.ledger.pending())


def test_a_job_goes_with_its_pods_however_it_was_made(connect, name):
    cluster = connect()
    jobs = [cluster.create(job(cluster)), cluster.api.create(JOBS, job(cluster, name), "default")]
    for system, its_name, create in [
        ("kubernetes", cluster.run.name("job"), cluster.api.post),
        ("kai", cluster.run.name("job"), cluster.api.post),
        ("kai", f"{name}-2", cluster.api.create),
    ]:
        cluster.run.ledger.record(Thing(system, "Job", its_name, "default"))
        jobs.append(create(JOBS, job(cluster, its_name), "default"))
    waiting.wait("their pods", lambda: all(pods_of(cluster, each) for each in jobs), within=60)

    assert len(cluster.run.ledger.pending()) == len(jobs)
    assert not clean_up(cluster)
    for each in jobs:
        assert not cluster.api.find(JOBS, each["metadata"]["name"], "default")
        assert not pods_of(cluster, each)


@pytest.mark.parametrize("namespace", ["default", None])
def test_every_kind_is_found_again_without_local_state(connect, name, namespace):
    cluster, cleaner = connect(namespace=namespace), connect(namespace=namespace)
    made = [cluster.create(each) for each in (job(cluster), manifest(ROLES, name), manifest(SECRETS, name))]
    waiting.wait("its pod", lambda: pods_of(cluster, made[0]), within=60)

    left = cleanup.of_run(cleaner.leftovers(), cluster.run.id)
    assert set(left) == set(cluster.run.ledger.pending())
    cleaner.remove(left)
    assert not cleanup.of_run(cleaner.leftovers(), cluster.run.id)
    assert not cleaner.api.find(ROLES, name)
    assert not pods_of(cluster, made[0])


def test_what_has_the_name_before_or_after_our_object_is_left_alone(connect, name):
    cluster, other = connect(), connect()
    theirs = other.create(manifest(CONFIG_MAPS, name))
    with pytest.raises(Blocked, match=f"ConfigMap {name} exists already"):
        cluster.create(manifest(CONFIG_MAPS, name))
    cluster.run.ledger.record(Thing("kubernetes", "ConfigMap", name, "default"))
    assert cluster.api.create(CONFIG_MAPS, {"metadata": {"name": name}}, "default") == theirs
    assert not cluster.run.ledger.pending()

    ours = cluster.create(manifest(SECRETS, name))["metadata"]
    copy = {"name": f"{name}-copy", "labels": ours["labels"], "annotations": ours["annotations"]}
    other.api.post(SECRETS, {"metadata": copy}, "default")
    other.api.delete(SECRETS, name, "default")
    other.create(manifest(SECRETS, name))

    assert not clean_up(cluster)
    assert not cleanup.of_run(cluster.leftovers(), cluster.run.id)
    assert cluster.api.find(CONFIG_MAPS, name, "default")
    assert cluster.api.find(SECRETS, name, "default")
    assert other.api.find(SECRETS, copy["name"], "default")
    other.api.delete(SECRETS, copy["name"], "default")


@pytest.mark.parametrize("system", ["kubernetes", "kai"])
def test_what_cannot_be_removed_is_reported_and_the_rest_still_goes(connect, name, system):
    cluster = connect("timeouts.cleanup=0.5s")
    api, record = cluster.api, cluster.run.ledger.record
    api.post(SECRETS, {"metadata": {"name": name}}, "default")
    left = {record(Thing(system, "Secret", name, "default")), record(Thing(system, "Gizmo", cluster.run.name("a")))}
    held = {"name": f"{name}-held", "finalizers": ["example.com/hold"]}
    cluster.create(manifest(SECRETS) | {"metadata": held}, system=system)
    left.add(cluster.run.ledger.pending()[0])
    api.post(CONFIG_MAPS, {"metadata": cluster.metadata(plain := cluster.run.name("plain"))}, "default")
    record(Thing(system, "ConfigMap", plain, "default"))

    (stuck,) = clean_up(cluster)
    assert set(stuck.things) == set(cluster.run.ledger.pending()) == left
    for cause in ("no kind Gizmo", f"nothing shows that this run made Secret {name}", f"still there: {name}-held"):
        assert cause in stuck.reason
    assert not api.find(CONFIG_MAPS, plain, "default")
    assert api.find(SECRETS, name, "default")
    api.delete(SECRETS, name, "default")
    api.patch(SECRETS, held["name"], {"metadata": {"finalizers": None}}, "default")


def test_objects_of_a_kind_that_is_served_no_more_are_gone(connect, name):
    cluster, group = connect(), f"{name}.example.com"
    widgets = Resource("Widget", "widgets", group)
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": group, "scope": "Cluster", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]}
    cluster.create(manifest(CRDS, str(widgets), spec=spec))
    cluster.create(manifest(widgets))
    widget, crd = cluster.run.ledger.pending()
    cluster.remove([crd])
    cluster.remove([widget])
    assert not cluster.api.find(CRDS, str(widgets))


def test_an_object_that_kubectl_has_saved_can_be_created_again(connect, name):
    cluster = connect()
    saved = cluster.create(manifest(CONFIG_MAPS, data={"colour": "blue"}))
    saved["metadata"] |= {"name": name, "creationTimestamp": yaml.safe_load("2024-01-01T00:00:00Z")}
    assert cluster.create(saved)["data"] == {"colour": "blue"}


def test_a_manifest_that_cannot_be_created_says_why_and_records_nothing(connect):
    cluster = connect()
    with pytest.raises(ValueError, match="needs apiVersion and kind"):
        cluster.create({"kind": "Job"})
    with pytest.raises(ValueError, match="as a dict, not a str"):
        cluster.create("kind: Job")
    with pytest.raises(Blocked, match="no kind Jobb in batch/v1"):
        cluster.create({"apiVersion": "batch/v1", "kind": "Jobb"})
    with pytest.raises(Failed, match=r"spec\.containers"):
        cluster.create(manifest(PODS, spec={}))
    with pytest.raises(Failed, match='unknown field "stringdata"'):
        cluster.create(manifest(SECRETS, stringdata={"colour": "blue"}))
    assert not cluster.run.ledger.pending()
    assert "data" not in cluster.create(manifest(SECRETS, stringdata={"colour": "blue"}), strict=False)
