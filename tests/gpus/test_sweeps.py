"""The fleet's questions, on a cluster that is only a Python object."""

import threading

import pytest

from seatrial import waiting
from seatrial.allocator import Need
from seatrial.clients.kubernetes.nodes import GpuNode, describe
from seatrial.errors import BadInput, Blocked, Failed, NotAllowed, NotApplicable, Unreachable
from seatrial.fleet.advice import advise
from seatrial.fleet.findings import FaultText, Findings
from seatrial.fleet.fleet import Fleet
from seatrial.fleet.site import groups_of
from seatrial.launcher import Node

from .fakes import Cluster, part

BANDWIDTH = {"name": "bandwidth", "run": "bw", "pattern": r"(\S+) GB/s", "unit": "GB/s", "floor": 40}


def test_one_visit_to_each_node_answers_three_questions(fleet, record):
    cluster = Cluster(8, 8, 8)
    site = fleet(cluster)
    assert site.inventory().faults + site.health().faults + site.compute().faults == []
    assert sorted(cluster.visits) == [("gpu-1", 8), ("gpu-2", 8), ("gpu-3", 8)]
    assert [(node.standing, len(node.gpus)) for node in record.nodes] == [("passed", 8)] * 9
    assert record.caveats == []


def test_nodes_are_visited_side_by_side_within_the_budget(fleet):
    cluster, three = Cluster(*[4] * 6), threading.Barrier(3, timeout=30)
    cluster.during_visit = lambda _: three.wait()
    fleet(cluster, "gpu_budget=12").health()
    assert cluster.peak == 12


def test_busy_and_cordoned_gpus_are_named_and_not_waited_for(fleet, record):
    cluster = Cluster(8, 8, 8, Node("gpu-4", 8, unusable="drained (fan)"))
    cluster.free |= {"gpu-2": 0, "gpu-3": 6}
    assert not fleet(cluster, "timeouts.gpu=1h").inventory().faults
    assert record.caveats[0].endswith("14 of 32 GPUs; busy: gpu-2, gpu-3 (2 of 8); cordoned: gpu-4")
    assert [node.standing for node in record.nodes] == ["passed", "unproven", "passed", "unproven"]
    assert "drained (fan)" in record.nodes[3].detail


def test_a_node_that_became_free_meanwhile_is_visited(fleet, monkeypatch):
    monkeypatch.setattr("seatrial.allocator.FRESH_FOR", -1)
    cluster = Cluster(2, 2)
    cluster.free["gpu-2"] = 0
    cluster.during_visit = lambda _: cluster.free.update({"gpu-2": 2})
    fleet(cluster).health()
    assert cluster.visits == [("gpu-1", 2), ("gpu-2", 2)]


def test_cards_that_our_other_checks_hold_are_waited_for(make_run, record):
    cluster, run = Cluster(4), make_run({"slurm": {"host": "local://"}})
    held = run.gpus.reserve(cluster, Need(1))
    record.id = "a/test_a.py::test_another"

    def give_back():
        waiting.wait("the sweep", lambda: any("other checks" in text for text in waiting.awaited()), within=30)
        run.gpus.release(held)

    waiting.side_by_side(lambda work: work(), [Fleet(run, cluster).health, give_back])
    assert cluster.visits == [("gpu-1", 4)]


def test_too_little_coverage_blocks_but_does_not_hide_a_fault(fleet):
    cluster = Cluster(4, 4)
    cluster.free["gpu-2"] = 0
    with pytest.raises(Blocked, match="4 of 8 GPUs; busy: gpu-2; that is under the floor of 90%"):
        fleet(cluster, min_coverage="90%").health()
    cluster.cards["gpu-1"][0]["remapped_rows/remapped_row_failure"] = "Yes"
    assert fleet(cluster, min_coverage=90).health().faults == ["gpu-1, GPU-gpu-1-0: row remapping has failed"]


def test_a_full_cluster_proves_nothing(fleet, record):
    cluster = Cluster(4)
    cluster.free["gpu-1"] = 0
    with pytest.raises(Blocked, match="0 of 4 GPUs; busy: gpu-1"):
        fleet(cluster, "timeouts.gpu=10ms").compute()
    assert "GPU compute is not proven" in record.caveats[-1]


def test_busy_cards_are_read_directly_and_never_computed_on(fleet, record):
    cluster = Cluster(4, 4)
    cluster.free = {"gpu-1": 1, "gpu-2": 0}
    cluster.cards["gpu-1"].pop()
    cluster.cards["gpu-2"][3]["ecc_errors/volatile/dram_uncorrectable"] = "1"
    site = fleet(cluster, reader=cluster.read)
    assert site.inventory().faults[0].startswith("gpu-1 has 3 of 4 GPUs")
    assert site.health().faults[0].startswith("gpu-2, GPU-gpu-2-3: 1 uncorrectable")
    site.compute()
    assert "compute on Slurm covers 1 of 8 GPUs" in record.caveats[-1]


def test_a_way_in_that_fails_is_no_fault_of_the_node(fleet, record):
    def refused(*_):
        raise Unreachable("Permission denied (publickey)")

    cluster = Cluster(4, 4)
    cluster.free["gpu-2"] = 0
    assert not fleet(cluster, reader=refused).health().faults
    assert record.caveats[0] == "Busy cards could not be read on gpu-2 (Permission denied (publickey))"


@pytest.mark.parametrize(
    ("settings", "coverage"),
    [
        (["gpus.sample=2"], "16 of 32 GPUs; not sampled: gpu-"),
        (["gpu_budget=2"], "8 of 32 GPUs; beyond gpu_budget: gpu-1 (6 of 8)"),
    ],
)
def test_coverage_says_what_the_profile_left_out(fleet, record, settings, coverage):
    assert not fleet(Cluster(8, 8, 8, 8), *settings).inventory().faults
    assert coverage in record.caveats[0]


def test_a_sweep_starts_on_no_node_after_its_time(fleet):
    with pytest.raises(Blocked, match="not reached: gpu-1, gpu-2"):
        fleet(Cluster(1, 1), sweep_time=1e-9).health()


def test_trouble_on_one_node_is_that_nodes(fleet, record):
    cluster = Cluster(2, 2, 2, 2)
    cluster.answers = {
        "gpu-1": Failed("the pod cannot start"),
        "gpu-2": Blocked("no free CPU"),
        "gpu-3": part("report", "", 124),
    }
    faults = fleet(cluster).health().faults
    assert faults == ["gpu-1: the pod cannot start", "gpu-3: nvidia-smi did not end within 2m"]
    assert [node.standing for node in record.nodes] == ["failed", "unproven", "failed", "passed"]


@pytest.mark.parametrize(("error", "visits"), [(Failed("no such image"), 8), (Unreachable("connection refused"), 1)])
def test_trouble_that_is_every_nodes_ends_the_sweep(fleet, error, visits):
    cluster = Cluster(*[8] * 30)
    cluster.answers = dict.fromkeys(cluster.free, error)
    try:
        account = fleet(cluster).health().account
    except Unreachable as lost:
        account = lost.reason
    assert error.reason in account
    assert len(cluster.visits) == visits


@pytest.mark.parametrize(
    ("nodes", "faults"),
    [
        ([8, 8, 7], ["gpu-3 has 7 of 8 GPUs (the scheduler counts 7, its peers have 8)"]),
        ([7, 8], ["gpu-1 has 7 of 8 GPUs (the scheduler counts 7, its peers have 8)"]),
        ([8, 8, 8, 4], ["gpu-4 has 4 of 8 GPUs (the scheduler counts 4, its peers have 8)"]),
        ([8, Node("b", 8, withheld=1)], ["b has 7 of 8 GPUs (the scheduler has taken 1 out of use)"]),
        ([8, 8, 8, 4, 4], []),
        ([4, 4, 8], []),
        ([8, 8, Node("c", 7, unusable="cordoned")], []),
        ([8, 8, Node("c", 56, shared=True)], []),
    ],
)
def test_counts_are_held_against_peers(fleet, nodes, faults):
    assert fleet(Cluster(*nodes)).inventory().faults == faults


def test_other_models_are_no_peers(fleet, record):
    cluster = Cluster(8, 8, 3)
    cluster.drivers["gpu-3"] = "535.1"
    for card in cluster.cards["gpu-3"]:
        card |= {"product_name": "Tesla T4", "fb_memory_usage/total": "15360 MiB"}
    assert not fleet(cluster).inventory().faults
    assert "Tesla T4 in 1 node" in record.caveats[0]


def test_driver_and_memory_are_held_against_peers(fleet):
    cluster = Cluster(2, 2, 2)
    cluster.drivers["gpu-1"] = "570.1"
    cluster.cards["gpu-2"][1]["fb_memory_usage/total"] = "65247 MiB"
    assert fleet(cluster).inventory().faults == [
        "gpu-1 has driver 570.1, and its peers have 550.54.15 (2 nodes)",
        "gpu-2 has GPU-gpu-2-1 with 65247 MiB, and its peers have 81559",
    ]


@pytest.mark.parametrize(
    ("group", "fault"),
    [
        ({"count": 2, "model": "h100", "memory": "80GiB", "driver": "550", "nodes": "gpu-*", "node_count": 1}, None),
        ({"model": "NVIDIA-H100-80GB-HBM3", "driver": "550.54.15"}, None),
        ({"system": "lsf", "count": 9, "nodes": "elsewhere"}, None),
        ({"count": 4}, "gpu-1 has 2 of 4 GPUs"),
        ({"count": 1}, "has 2 GPUs, and the profile declares 1"),
        ({"model": "H10"}, "the profile declares H10"),
        ({"memory": "94GiB"}, "81559 MiB, and the profile declares 96256"),
        ({"driver": "55"}, "the profile declares 55"),
        ({"nodes": ["gpu-1", "gpu-2"]}, "gpu-2 is declared"),
        ({"nodes": "gpu-*", "node_count": 3}, "slurm has 1 of the 3 GPU nodes declared as gpu-*"),
    ],
)
def test_nodes_are_held_against_the_profile(fleet, group, fault):
    faults = fleet(Cluster(2), inventory=[group]).inventory().faults
    assert [fault in found for found in faults] == ([True] if fault else [])


def test_a_surveyed_inventory_passes_and_then_misses_a_lost_node(fleet):
    nodes = [Node("a", 8, kind="NVIDIA-H100-80GB-HBM3"), Node("b", 8), Node("c", 3)]
    inventory = groups_of("slurm", nodes)
    assert not fleet(Cluster(*nodes), inventory=inventory).inventory().faults
    assert fleet(Cluster(*nodes[:2]), inventory=inventory).inventory().faults[0].startswith("c is declared")


def test_a_site_without_gpus_fails_only_if_it_declares_some(fleet):
    with pytest.raises(NotApplicable, match="has no GPUs"):
        fleet(Cluster()).inventory()
    assert "0 of the 1 GPU node" in fleet(Cluster(), inventory=[{"count": 8}]).inventory().account


def test_simulated_gpus_are_checked_only_through_stand_ins(fleet, record):
    with pytest.raises(NotApplicable, match="simulated"):
        fleet(Cluster(1), "slurm.simulated_gpus=true").compute()
    assert "GPU compute is not proven" in record.caveats[0]
    assert not fleet(Cluster(1), "slurm.simulated_gpus=true", stand_in=True).compute().faults
    assert "stand-ins" in record.caveats[1]


@pytest.mark.parametrize(("settings", "outcome"), [({}, NotApplicable), ({"python": "/opt/py"}, Blocked)])
def test_without_python_compute_is_not_proven(fleet, record, settings, outcome):
    cluster = Cluster(1)
    cluster.answers["gpu-1"] = cluster.read("gpu-1", "", 1) + part("compute", "there is no Python", 127)
    with pytest.raises(outcome):
        fleet(cluster, **settings).compute()
    assert "GPU compute is not proven on Slurm: the CUDA probe cannot run" in record.caveats[0]


@pytest.mark.parametrize(
    ("output", "status", "fault"),
    [
        ("1,204.5 GB/s", 0, None),
        ("55 GB/s\n12.5 GB/s", 0, "bandwidth is 12.5 GB/s, under the floor of 40"),
        ("nan GB/s", 0, "bandwidth printed 'nan' where a number should be"),
        ("done", 0, r"bandwidth printed nothing that matches (\S+) GB/s"),
        ("55 GB/s\nFAIL", 3, "bandwidth ended with status 3: 55 GB/s FAIL"),
        ("", 124, "bandwidth did not end within 5m"),
    ],
)
def test_a_sites_command_is_held_to_its_floor(fleet, record, output, status, fault):
    cluster = Cluster(2, 2)
    cluster.answers = {"gpu-1": part("command", "50 GB/s"), "gpu-2": part("command", output, status)}
    assert fleet(cluster, commands=[BANDWIDTH]).commands().faults == ([f"gpu-2: {fault}"] if fault else [])
    assert record.measurements[1].floor == 40


def test_a_command_that_needs_a_whole_node_gets_no_less(fleet):
    cluster = Cluster(4, 4)
    cluster.free["gpu-2"], cluster.answers["gpu-1"] = 3, part("command", "50 GB/s")
    assert not fleet(cluster, commands=[BANDWIDTH | {"gpus": 4}]).commands().faults
    assert cluster.visits == [("gpu-1", 4)]


@pytest.mark.parametrize(
    ("gpus", "says"),
    [
        ({"commands": [BANDWIDTH | {"pattern": "GB/s"}]}, "one group"),
        ({"commands": [BANDWIDTH | {"pattern": None}]}, "floor needs a pattern"),
        ({"inventory": [{"memory": "lots"}]}, "80GiB"),
        ({"ssh": "ssh://login"}, "{node}"),
    ],
)
def test_a_wrong_section_is_refused(fleet, gpus, says):
    with pytest.raises(BadInput) as refusal:
        fleet(Cluster(), **gpus)
    assert says in refusal.value.reason


@pytest.mark.parametrize(
    ("labels", "capacity", "allocatable", "expected"),
    [
        ({}, 8, 7, Node("a", 8, withheld=1)),
        ({"gpu.count": "8"}, 7, 7, Node("a", 8, withheld=1)),
        ({"gpu.count": "8"}, 0, 0, Node("a", 8, withheld=8)),
        ({"gpu.count": "2", "gpu.replicas": "4"}, 8, 8, Node("a", 2, shared=True)),
        ({"gpu.product": "A100-MIG-1g.10gb"}, 56, 56, Node("a", 56, kind="A100-MIG-1g.10gb", shared=True)),
    ],
)
def test_kubernetes_nodes_are_counted_in_cards(labels, capacity, allocatable, expected):
    labels = {f"nvidia.com/{key}": value for key, value in labels.items()}
    unusable = "" if allocatable else "it offers no nvidia.com/gpu"
    node = GpuNode(name="a", labels=labels, capacity=capacity, allocatable=allocatable, unusable=unusable, resources={})
    assert describe(node) == expected


@pytest.mark.parametrize(
    ("count", "settings", "says"),
    [
        (4, [], []),
        (4, ["gpu_budget=2"], ["gpu_budget is 2"]),
        (500, [], ["500 GPU nodes, 1 at a time"]),
        (500, ["gpus.sample=20"], []),
    ],
)
def test_doctor_warns_of_a_sweep_that_cannot_cover_the_fleet(make_run, count, settings, says):
    profile = make_run({"slurm": {"host": "local://"}}, *settings).profile
    findings = advise(profile, "slurm", Cluster(*[8] * count).nodes())
    assert [finding.text.startswith(text) for finding, text in zip(findings, says, strict=True)] == [True] * len(says)


def test_nodes_with_the_same_fault_share_a_sentence():
    faults = [FaultText.of("a", "work", "no driver"), FaultText.saying("b", "count", "has 7 of 8 GPUs")]
    findings = Findings([*faults, "c: no driver", "d, GPU-1: hot"], "Look.")
    assert findings.account == "a, c: no driver; b has 7 of 8 GPUs; d, GPU-1: hot. Look."


def test_a_fault_carries_its_node_card_and_kind(fleet, record):
    cluster = Cluster(2, 2, 2)
    cluster.drivers["gpu-1"] = "570.1"
    cluster.cards["gpu-2"][1] |= {"pci/pci_gpu_link_info/link_widths/current_link_width": "4x"}
    cluster.cards["gpu-2"][1] |= {"ecc_errors/volatile/dram_uncorrectable": "1"}
    site = fleet(cluster)
    health = site.health()
    assert [(fault.node, fault.kind, fault.gpus) for fault in site.inventory().details + health.details] == [
        ("gpu-1", "driver", []),
        ("gpu-2", "ECC", ["GPU-gpu-2-1"]),
        ("gpu-2", "PCIe width", ["GPU-gpu-2-1"]),
    ]
    assert record.nodes[1].faults == health.details
    assert "pcie_width" in health.remedy


def test_a_commands_number_is_a_sample_of_its_node(fleet, record):
    cluster = Cluster(2, 2)
    cluster.answers = {"gpu-1": part("command", "50 GB/s"), "gpu-2": part("command", "12.5 GB/s")}
    fleet(cluster, commands=[BANDWIDTH]).commands()
    assert [(s.name, s.value, s.unit, s.node) for s in record.samples] == [
        ("bandwidth", 50, "GB/s", "gpu-1"),
        ("bandwidth", 12.5, "GB/s", "gpu-2"),
    ]


def test_a_refusal_is_no_fault_and_its_node_has_the_sites_words_and_the_key(fleet, record):
    cluster = Cluster(2, 2)
    cluster.answers["gpu-2"] = NotAllowed("Invalid qos specification", hint="Set slurm.qos.")
    assert not fleet(cluster).health().faults
    assert (record.nodes[1].standing, record.nodes[1].cause) == ("unproven", "no_access")
    assert record.nodes[1].detail.endswith("(Invalid qos specification). Set slurm.qos.")


def test_a_command_that_no_node_has_is_our_mistake_and_one_that_a_node_lacks_is_the_nodes(fleet):
    cluster = Cluster(2, 2)
    cluster.answers = dict.fromkeys(cluster.free, part("command", "sh: bw: not found", 127))
    with pytest.raises(Blocked, match="bw: not found") as refusal:
        fleet(cluster, commands=[BANDWIDTH]).commands()
    assert "gpus.commands" in refusal.value.hint
    cluster.answers["gpu-1"] = part("command", "50 GB/s")
    assert [fault.node for fault in fleet(cluster, commands=[BANDWIDTH]).commands().details] == ["gpu-2"]


def test_a_card_that_a_node_should_have_is_counted_as_not_passed(fleet, record):
    fleet(Cluster(4, 4, 3)).inventory()
    assert [gpu.standing for gpu in record.nodes[2].gpus] == ["passed"] * 3 + ["unproven"]
