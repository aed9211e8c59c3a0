"""`kubernetes.in_cluster`, and the CronJob's identity on the lab's API server."""

import base64
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from seatrial import Systems, naming, waiting
from seatrial.clients.kubernetes import credentials
from seatrial.clients.kubernetes.api import Forbidden
from seatrial.clients.kubernetes.resources import NAMESPACES, PODS, Resource
from seatrial.errors import BadInput, Unreachable
from seatrial.profile import parse_profile


def test_there_is_one_way_to_sign_in():
    with pytest.raises(BadInput, match=r"kubernetes\.kubeconfig: is required"):
        parse_profile({"name": "a", "kubernetes": {"context": "a"}}, source="a")
    with pytest.raises(BadInput, match=r"kubernetes\.context: cannot be given with in_cluster"):
        parse_profile({"name": "a", "kubernetes": {"context": "a", "in_cluster": True}}, source="a")


def test_a_runner_that_is_no_pod_or_has_no_token_is_told_so(monkeypatch, tmp_path):
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    with pytest.raises(Unreachable, match="this is not a pod"):
        credentials.InCluster(within=1, scratch=None)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    with pytest.raises(Unreachable, match=r"in_cluster: cannot read .*ca\.crt"):
        credentials.InCluster(within=1, scratch=None)


def resource_of(item):
    group, _, version = item["apiVersion"].rpartition("/")
    return Resource(item["kind"], f"{item['kind'].lower()}s", group, version)


@pytest.mark.lab("kai")
def test_the_cronjob_is_admitted_and_its_identity_does_the_work(lab, make_run, operator, monkeypatch, tmp_path):
    site = {key: lab("kai")[key] for key in ("kubernetes", "kai")}
    name = f"night-{naming.new_run_id()}"
    operator.put(f"profiles/{name}.yaml", yaml.safe_dump(site))
    assert operator.write("kubernetes", "--set", f"kubernetes.namespace={name}", site=name) == 0, operator.said
    *rbac, config_map, volume, cron_job = yaml.safe_load_all(Path(f"nightly/{name}/cronjob.yaml").read_text())
    spec = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "night"}, "spec": spec}

    with ExitStack() as stack:
        admin = stack.enter_context(closing(Systems(make_run(site))))["kubernetes"].api
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        for item in ({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}, *rbac):
            namespace = item["metadata"].get("namespace", "")
            admin.post(resource_of(item), item, namespace)
            stack.callback(admin.delete, resource_of(item), item["metadata"]["name"], namespace)
        strictly = {"dryRun": "All", "fieldValidation": "Strict"}
        viewer = yaml.safe_load(Path(f"nightly/{name}/reports-pod.yaml").read_text())
        waiting.wait(
            "a default account", lambda: admin.find(Resource("", "serviceaccounts"), "default", name), within=60
        )
        for item in (config_map, volume, cron_job, pod, viewer):
            admin._json("POST", resource_of(item).path(name), strictly, item)

        request = Resource("TokenRequest", f"serviceaccounts/{spec['serviceAccountName']}/token")
        token = admin.create(request, {"apiVersion": "authentication.k8s.io/v1", "spec": {}}, name)["status"]["token"]
        cluster = yaml.safe_load(Path(site["kubernetes"]["kubeconfig"]).read_text())["clusters"][0]["cluster"]
        operator.put(tmp_path / "account/ca.crt", base64.b64decode(cluster["certificate-authority-data"]).decode())
        operator.put(tmp_path / "account/token", "one-that-has-expired")
        monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path / "account")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", urlsplit(cluster["server"]).hostname)
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(cluster["server"]).port))
        (file,) = operator.mount([config_map, cron_job], tmp_path / "pod")
        monkeypatch.chdir(tmp_path / "pod")
        systems = stack.enter_context(closing(Systems(make_run(yaml.safe_load(Path(file).read_text())))))
        api = systems["kubernetes"].api
        assert api.credentials.headers() == {"Authorization": "Bearer one-that-has-expired"}
        operator.put(tmp_path / "account/token", token)  # as a kubelet replaces it
        assert systems.preflight("kubernetes").facts["context"] == "in-cluster"

        def complaints():
            findings = [*systems["kubernetes"].examine(), *systems["kai"].examine()]
            return [finding.text for finding in findings if finding.text.startswith("may not")]

        waiting.wait("the RBAC to apply", complaints, lambda found: not found, within=30, shortest_pause=1)
        with pytest.raises(Forbidden, match=f"system:serviceaccount:{name}:seatrial-{name}"):
            api.post(NAMESPACES, {"metadata": {"name": "more"}}, "")
        with pytest.raises(Forbidden):
            api.post(PODS, pod, "default")
