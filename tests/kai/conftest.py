"""KAI on the lab, as one check sees it."""

from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import yaml

from seatrial import waiting
from seatrial.allocator import Need
from seatrial.clients.kai import Kai
from seatrial.clients.kai.system import connect
from seatrial.clients.kubernetes.api import Refused
from seatrial.clients.kubernetes.nodes import Census
from seatrial.clients.kubernetes.resources import NAMESPACES, Resource

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def site(lab):
    profile = lab("kai")
    return {"kubernetes": profile["kubernetes"] | {"namespace": "default"}, "kai": profile["kai"]}


@pytest.fixture
def trial(site, make_run):
    """`trial("key=value")` is KAI as a check that holds one GPU sees it."""
    with ExitStack() as stack:

        def begin(*settings, gpus=1):
            system = stack.enter_context(closing(connect(make_run(site, *settings))))
            stack.callback(lambda: system.remove(system.run.ledger.pending()))
            return stack.enter_context(closing(Kai(system, lambda: system.run.gpus.reserve(system, Need(gpus)))))

        yield begin


@pytest.fixture
def among_tenants(monkeypatch):
    def pretend(kai):
        free = kai.cluster.census().free
        monkeypatch.setattr(kai.cluster, "census", lambda: Census(free, preemptible=3))
        return kai

    return pretend


@pytest.fixture
def shipped(site, make_run):
    """Applies manifests of deploy/ as an admin, and gives a token of the user that they describe."""
    api = connect(make_run(site)).cluster.api

    def delete(*address):
        def attempt():
            with suppress(Refused):  # a parent queue, until its status forgets its children
                api.delete(*address)
                return True

        waiting.wait("a deletion", attempt, within=30)

    with ExitStack() as stack:

        def apply(*files):
            for item in (item for file in files for item in yaml.safe_load_all((DEPLOY / file).read_text())):
                group, _, version = item["apiVersion"].rpartition("/")
                resource, meta = Resource(item["kind"], f"{item['kind'].lower()}s", group, version), item["metadata"]
                api.post(resource, item, meta.get("namespace", ""))
                stack.callback(delete, resource, meta["name"], meta.get("namespace", ""))

        def token():
            request = Resource("TokenRequest", "serviceaccounts/seatrial/token")
            answer = api.create(request, {"apiVersion": "authentication.k8s.io/v1", "spec": {}}, "seatrial")
            return answer["status"]["token"]

        yield apply, token
    waiting.wait("the namespace to go", lambda: not api.find(NAMESPACES, "seatrial"), within=90, shortest_pause=0.5)
