"""Claims on the lab's real API server and scheduler. gpu-3 and gpu-4 use DRA, and a tenant holds 3 GPUs of gpu-3."""

from contextlib import ExitStack, closing

import pytest

from seatrial import cleanup, waiting
from seatrial.allocator import Need
from seatrial.errors import Busy, NotAllowed, NotApplicable
from seatrial.lab import visiting
from seatrial.lab.gpus import fleet
from seatrial.lab.kubernetes.api import Admin
from seatrial.systems import Systems
from seatrial.workload import Workload

pytestmark = pytest.mark.lab

CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


@pytest.fixture(scope="module")
def claims(lab):
    """Gives the status of each claim, by name."""
    lab("kai")
    admin = Admin(visiting.status()["kubernetes"]["facts"]["kubeconfig"])

    def now():
        return {claim["metadata"]["name"]: claim["status"] for claim in admin.get(CLAIMS)["items"]}

    try:
        visiting.arrange("kubernetes-dra-mixed")
        waiting.wait("the tenant's claim", lambda: now()["tenant"], within=60)
        yield now
    finally:
        visiting.mend(["kubernetes"])


@pytest.fixture
def connect(lab, claims, make_run):
    profile = lab("kai")
    site = {"kubernetes": profile["kubernetes"] | {"namespace": "default"}, "kai": profile["kai"]}
    with ExitStack() as stack:

        def begin(*settings):
            systems = stack.enter_context(closing(Systems(make_run(site, *settings))))
            stack.callback(lambda: cleanup.remove(systems, systems.run.ledger.pending()))
            return systems

        yield begin


def test_a_workload_gets_the_cards_that_no_claim_holds_and_leaves_no_claim(connect, claims):
    systems = connect()
    assert systems["kubernetes"].free_gpus() == {"gpu-1": 4, "gpu-2": 4, "gpu-3": 1, "gpu-4": 4}

    [rank] = systems["kubernetes"].launcher().run(Workload("true", ["gpu-3"], gpus=1))
    tenants = [result["device"] for result in claims()["tenant"]["allocation"]["devices"]["results"]]
    assert list(rank.gpus) == [uuid for n, uuid in enumerate(fleet.uuids("gpu-3")) if f"gpu-{n}" not in tenants]
    assert (list(claims()), systems.run.ledger.pending()) == (["tenant"], [])


def test_gpus_that_others_hold_make_the_node_busy_and_clean_finds_the_claim(connect):
    cluster = connect()["kubernetes"]
    pod = cluster.start_on("gpu-3", "true", gpus=2)
    with pytest.raises(Busy, match="only 1 GPU can be claimed"):
        pod.wait_until_finished()
    assert set(cluster.run.ledger.pending()) <= set(cluster.leftovers())
    assert len(cluster.run.ledger.pending()) == 2


def test_kai_keeps_to_the_nodes_with_a_device_plugin(connect):
    kai = connect()["kai"]
    assert kai.confine(Need(1)).among == ("gpu-1", "gpu-2")
    assert [node.name for node in kai.launcher().gpu_nodes() if not node.unusable] == ["gpu-1", "gpu-2"]
    with pytest.raises(NotApplicable, match="only through DRA"):
        connect("kubernetes.ignore_nodes=[gpu-1, gpu-2]")["kai"].confine(Need(1))


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        (["dra=false"], NotApplicable, "kubernetes.dra is false"),
        (["dra_driver=gpu.example.com"], NotApplicable, "no node .* gpu.example.com"),
        (["place_by=node_name"], NotApplicable, "only a scheduler"),
        (["place_by=node_name", "dra=true"], NotAllowed, "only a scheduler"),
    ],
)
def test_a_profile_can_keep_a_run_from_making_claims(connect, settings, error, words):
    cluster = connect(*(f"kubernetes.{setting}" for setting in settings))["kubernetes"]
    with pytest.raises(error, match=words):
        cluster.claims()
    assert list(cluster.free_gpus()) == ["gpu-1", "gpu-2"]


@pytest.mark.long
def test_ranks_with_and_without_a_claim_start_together(connect, claims):
    ranks = connect()["kubernetes"].launcher().run(Workload("true", ["gpu-4", "gpu-1"], gpus=4))
    assert [sorted(rank.gpus) for rank in ranks] == [sorted(fleet.uuids(node)) for node in ("gpu-4", "gpu-1")]
    assert list(claims()) == ["tenant"]
