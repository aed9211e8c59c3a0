"""A node beside its peers and the profile: size, settings, clock, Python, and whether it is there at all."""

import pytest

from seatrial.errors import BadInput, Blocked, DidNotStart, NodesFailed
from seatrial.fleet import clocks
from seatrial.fleet.census import Sight, Visit
from seatrial.fleet.fleet import Fleet
from seatrial.fleet.host import Host, read_host
from seatrial.fleet.nvidia_smi import read_all
from seatrial.fleet.peers import Differences, Member
from seatrial.fleet.route import LauncherRoute
from seatrial.launcher import Node
from seatrial.profile.gpus import NodeGroup

from .fakes import Cluster, part, report
from .test_workload import Shells


def cluster_of(*hosts, nodes=None):
    cluster = Cluster(*nodes or [2] * len(hosts))
    cluster.hosts = dict(zip(cluster.cards, hosts, strict=True))
    return cluster


def test_a_row_carries_facts_and_serials_and_not_the_clock(fleet, record):
    cluster = cluster_of({"gib": 1007.7, "ahead": 5})
    cluster.cards["gpu-1"][0]["serial"], cluster.cards["gpu-1"][1]["serial"] = "1652923034028", "0000000000000"
    site = fleet(cluster)
    assert site.inventory().faults + site.health().faults + site.compute().faults == []
    facts = {"driver": "550.54.15", "kernel": "5.15.0-91-generic", "memory": "1008 GiB", "CPUs": "64"}
    facts |= {"GPU model": "NVIDIA H100 80GB HBM3", "VBIOS": "96.00.74.00.01", "power limit": "700 W"}
    assert record.nodes[0].facts == facts | {"ECC mode": "Enabled", "MIG mode": "Disabled"}
    assert [[gpu.serial for gpu in row.gpus] for row in record.nodes] == [["1652923034028", ""]] * 3
    assert [(sample.name, sample.value) for sample in record.samples] == [("host memory", 1007.7), ("CPUs", 64)]
    assert record.caveats == []


def test_some_of_a_nodes_cards_do_not_speak_for_the_node(fleet, record):
    cluster = cluster_of({})
    cluster.free["gpu-1"] = 1
    fleet(cluster).inventory()
    assert sorted(record.nodes[0].facts) == ["CPUs", "driver", "kernel", "memory"]


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"gpu_power_readings/current_power_limit": "336.50 W"}, {"power limit": "336.5 W"}),
        ({"power_readings/power_limit": "70.00 W", "ecc_mode/current_ecc": "N/A"}, {"power limit": "70 W"}),
        ({"module_power_readings/current_power_limit": "2900.00 W", "vbios_version": "00.00.00.00.00"}, {}),
    ],
)
def test_settings_are_read_in_each_schema(fields, settings):
    assert read_all(report(fields))[0].cards[0].settings == settings


@pytest.mark.parametrize(
    ("sizes", "faulty", "noted"),
    [
        ([1000, 1001, 999.5, 250], ["gpu-4"], None),
        ([1000, 1000, 890], ["gpu-3"], None),
        ([1000, 1000, 1000, 500, 500, 250], ["gpu-6"], "gpu-4, gpu-5 (500 GiB of memory; 3 nodes have 1000 GiB"),
        ([1000, 1000, 940], [], "gpu-3 (940 GiB"),
        ([1000, 1000, 1000, 250, 250], [], "gpu-4, gpu-5 (250 GiB"),
        ([1000, 1000, 2000], [], "gpu-3 (2000 GiB"),
        ([1000, 250], [], "gpu-2 (250 GiB of memory; 1 node has 1000 GiB"),
        ([1000, 1000, 500, 500, 250], [], "gpu-5 (250 GiB"),
    ],
)
def test_only_a_lone_small_node_is_faulty(fleet, record, sizes, faulty, noted):
    found = fleet(cluster_of(*({"gib": size} for size in sizes))).inventory()
    assert [(fault.node, fault.kind) for fault in found.details] == [(name, "host memory") for name in faulty]
    assert [noted in note for note in record.caveats] == ([True] if noted else [])


def test_a_node_with_half_its_cpus_is_named_and_not_sent_to_look_for_xids(fleet):
    with pytest.raises(NodesFailed, match=r"gpu-3 has 32 CPUs, and 2 of its peers have 64 CPUs\. Look for memory") as e:
        fleet(cluster_of({}, {}, {"cpus": 32})).inventory().require_no_faults()
    assert (e.value.nodes, "Xid" in e.value.reason) == (["gpu-3"], False)


@pytest.mark.parametrize(
    "others", [[Node("c", 2, group="small")], [Node("c", 1, group="small")], [Node("c", 1), Node("d", 1)]]
)
def test_another_instance_type_or_count_is_no_peer(fleet, record, others):
    small = [{"gib": 100, "kernel": "6.8"}] * len(others)
    assert not fleet(cluster_of({}, {}, *small, nodes=[2, 2, *others])).inventory().faults
    assert record.caveats == []


def test_settings_are_notes_that_are_grouped(fleet, record):
    cluster = cluster_of(*[{}] * 20, *[{"kernel": "6.8.0"}] * 10)
    for card in cluster.cards["gpu-2"]:
        card |= {"ecc_mode/current_ecc": "Disabled", "vbios_version": "96.00.99.00.01"}
    cluster.cards["gpu-3"][1] |= {"gpu_power_readings/current_power_limit": "350.00 W"}
    cluster.cards["gpu-4"][0] |= {"mig_mode/current_mig": "Enabled"}
    assert not fleet(cluster).inventory().faults
    assert sorted(note.removeprefix("Slurm: Nodes that differ from their peers in ") for note in record.caveats) == [
        "ECC mode: gpu-2 (Disabled; 29 nodes have Enabled)",
        "MIG mode: gpu-4 (Enabled on 1 of 2 GPUs; 30 nodes have Disabled)",
        "VBIOS: gpu-2 (96.00.99.00.01; 29 nodes have 96.00.74.00.01)",
        f"kernel: {', '.join(f'gpu-{n}' for n in range(21, 29))} and 2 more (6.8.0; 20 nodes have 5.15.0-91-generic)",
        "power limit: gpu-3 (350 W on 1 of 2 GPUs; 30 nodes have 700 W)",
    ]


def test_a_node_that_is_counted_in_slices_still_has_peers(fleet, record):
    cluster = Cluster(2, 2, Node("c", 14, shared=True))
    cluster.cards["c"][0]["mig_mode/current_mig"] = "Enabled"
    assert not fleet(cluster).inventory().faults
    assert "MIG mode: c (Enabled; 2 nodes have Disabled)" in record.caveats[0]


@pytest.mark.parametrize(
    ("declared", "fault"),
    [
        ({"host_memory": "1TiB", "cpus": 64, "kernel": "5.15", "vbios": "96.00.74.00.01"}, None),
        ({"host_memory": "512GiB", "ecc": True, "mig": False, "power_limit": "700W", "max_clock_offset": "1m"}, None),
        ({"host_memory": "2TiB"}, "has 1000 GiB of memory, and the profile declares 2048 GiB of memory"),
        ({"cpus": 65}, "has 64 CPUs, and the profile declares 65 CPUs"),
        ({"kernel": "5.1"}, "has kernel 5.15.0-91-generic, and the profile declares 5.1"),
        ({"vbios": "96.00.99.00.01"}, "has VBIOS 96.00.74.00.01, and the profile declares 96.00.99.00.01"),
        ({"ecc": False}, "has ECC mode Enabled, and the profile declares Disabled"),
        ({"mig": True}, "has MIG mode Disabled, and the profile declares Enabled"),
        ({"power_limit": 500}, "has power limit 700 W, and the profile declares 500 W"),
    ],
)
def test_what_the_profile_declares_is_demanded_of_nodes_that_are_alike(fleet, record, declared, fault):
    found = fleet(cluster_of({}, {}), inventory=[declared]).inventory()
    assert found.faults == ([f"gpu-1 {fault}", f"gpu-2 {fault}"] if fault else [])
    assert record.caveats == []


def test_a_small_node_that_is_declared_so_passes(fleet, record):
    inventory = [{"nodes": "gpu-3", "host_memory": "256GiB"}]
    assert not fleet(cluster_of({}, {}, {"gib": 250}), inventory=inventory).inventory().faults
    assert record.caveats == []


def test_what_is_declared_and_not_reported_is_said(fleet, record):
    assert not fleet(Cluster(1), inventory=[{"cpus": 8, "kernel": "6"}]).inventory().faults
    assert record.caveats[0].endswith("not reported by the node: gpu-1 (CPUs); gpu-1 (kernel)")


@pytest.mark.parametrize("size", [512, "lots", "512GB"])
def test_a_hosts_memory_needs_its_unit(fleet, size):
    with pytest.raises(BadInput, match="512GiB"):
        fleet(Cluster(), inventory=[{"host_memory": size}])


def test_one_named_node_is_compared_with_the_profile_only(fleet, record):
    assert not fleet(cluster_of({}, {}, {"gib": 250}), "only_nodes=gpu-3").inventory().faults
    assert record.caveats == [
        "Compared with the profile only, as --nodes names no peer: gpu-3",
        "gpus.inventory gives no count for gpu-3, so a missing GPU may go unseen",
    ]


def judged(*ranges, allowed=None):
    found, declared = Differences(), NodeGroup(max_clock_offset=allowed)
    visits = [Visit(Node(f"n{n}", 1), sight=Sight(host=Host(clock=clock))) for n, clock in enumerate(ranges, 1)]
    clocks.compare([Member(visit, "H100", declared) for visit in visits], found)
    return [fault for faults in found.faults.values() for fault in faults], list(found.notes())


def clock(offset, queued=0, unread=0):
    """The range for a job of five seconds that waited so long to start, and so long to be read."""
    began = 10_000 + queued
    output = part("began", began + offset) + part("host", "") + part("ended", began + 5 + offset)
    return read_host(output, sent=10_000, received=began + 5 + unread).clock


def test_a_queue_or_a_late_reading_is_not_taken_for_a_wrong_clock():
    assert judged(clock(0), clock(0, queued=900), clock(0, unread=900), clock(0), allowed=1) == ([], [])


@pytest.mark.parametrize(("offset", "says"), [(250, "at least 4m ahead"), (-250, "at least 3m 40s behind")])
def test_a_wrong_clock_is_a_note_unless_the_profile_bounds_it(offset, says):
    ranges = clock(0, 3, 2), clock(0, 600, 2), clock(offset, 20, 2), clock(0, 3, 2)
    assert judged(*ranges) == ([], [f"Nodes whose clocks differ from the others: n3 ({says})"])
    assert judged(*ranges, allowed=60) == ([f"n3 has a clock that is {says}, and the profile allows 1m"], [])


@pytest.mark.parametrize(
    ("offsets", "says"),
    [
        ([3600, 3600], "most nodes: the machine that runs seatrial (at least 1h behind)"),
        ([3600], "(either may be wrong): n1 (at least 1h ahead)"),
        ([3600, 3840], "(either may be wrong): n1"),
    ],
)
def test_a_wrong_clock_on_the_runner_blames_no_node(offsets, says):
    faults, [note] = judged(*map(clock, offsets), allowed=5)
    assert (faults, says in note) == ([], True)


def test_a_clock_four_minutes_off_is_named_by_a_sweep(fleet, record):
    assert not fleet(cluster_of({}, {}, {"ahead": -240})).inventory().faults
    assert "clocks differ from the others: gpu-3" in record.caveats[0]


@pytest.mark.parametrize(("said", "status"), [("there is no Python", 127), ("No module named _ctypes", 1), ("", 124)])
def test_a_node_without_the_python_that_its_peers_have_is_at_fault(fleet, record, said, status):
    cluster = Cluster(1, 1)
    cluster.answers["gpu-2"] = cluster.read("gpu-2", "", 1) + part("compute", said, status)
    found = fleet(cluster).compute()
    assert [(fault.node, fault.kind, said in fault.text) for fault in found.details] == [("gpu-2", "Python", True)]
    assert [row.standing for row in record.nodes] == ["passed", "failed"]
    assert found.remedy.startswith("Repair Python")


def test_a_named_node_without_python_is_not_proven(fleet, record):
    cluster = Cluster(1, 1)
    cluster.answers["gpu-2"] = cluster.read("gpu-2", "", 1) + part("compute", "there is no Python", 127)
    with pytest.raises(Blocked, match="there is no Python"):
        fleet(cluster, "only_nodes=gpu-2").compute()
    assert [(row.standing, row.cause) for row in record.nodes] == [("unproven", "no_access")]


@pytest.mark.parametrize(
    ("nodes", "inventory", "fault"),
    [
        ([4, 4, 0], [], "gpu-3 has 0 of 4 GPUs"),
        ([8, 8, Node("b", 4, group="g"), Node("c", 0, group="g")], [], "c has 0 of 4 GPUs"),
        ([0], [{"count": 4}], "gpu-1 has 0 of 4 GPUs"),
        ([0], [], "gpu-1 offers no GPU"),
    ],
)
def test_a_node_whose_driver_never_came_up_is_faulty_and_not_waited_for(fleet, record, nodes, inventory, fault):
    [found] = fleet(Cluster(*nodes), "timeouts.gpu=1h", inventory=inventory).inventory().faults
    assert found.startswith(fault)
    assert [row.cause for row in record.nodes if row.standing == "failed"] == ["faulty"]


def test_a_declared_node_is_absent_or_without_gpus_or_out_of_scope(make_run, record):
    inventory = [{"nodes": ["gone", "bare", "elsewhere"], "count": 4}, {"nodes": "far-*", "node_count": 1}]
    run = make_run({"slurm": {"host": "local://"}, "gpus": {"inventory": inventory}})
    launcher = Shells(run, Node("bare", 0))
    launcher.nodes_outside_scope = lambda: [Node("elsewhere", 0), Node("far-1", 4)]
    assert Fleet(run, LauncherRoute(launcher.system)).inventory().faults == [
        "gone is declared in gpus.inventory, but Slurm does not list it",
        "bare has 0 of 4 GPUs (the scheduler counts 0)",
    ]
    assert [(row.name, row.cause) for row in record.nodes] == [("gone", "unavailable"), ("bare", "faulty")]


def test_isolation_does_not_wait_for_a_node_that_takes_no_work(fleet):
    cluster = Cluster(1, Node("b", 4, unusable="cordoned"), Node("c", 2, withheld=1))
    with pytest.raises(Blocked, match="b: cordoned; c: 1 taken out of use"):
        fleet(cluster, "timeouts.gpu=1h").side_by_side(gpus=[1, 1])


def test_isolation_keeps_to_the_scope_and_blames_the_node_that_it_tried(fleet):
    def run_together(node, *_):
        raise DidNotStart(f"no start on {node}")

    cluster = Cluster(2, 4, 2)
    cluster.run_together, cluster.free["gpu-3"] = run_together, 0
    with pytest.raises(NodesFailed) as failure:
        fleet(cluster, "slurm.ignore_nodes=[gpu-2]").side_by_side(gpus=[1, 1])
    assert failure.value.nodes == ["gpu-1"]
