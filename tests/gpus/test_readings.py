"""RDMA ports, NVLink and Xids: the readers, the comparison with peers, and the script in a real shell."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.errors import BadInput
from seatrial.fleet import readings
from seatrial.fleet.readings.events import read_event
from seatrial.lab.gpus.faults import DAMAGE
from seatrial.lab.gpus.fleet import uuids
from seatrial.lab.gpus.part import Gpus
from seatrial.lab.gpus.setups import UNUSUAL

from .fakes import Cluster, part

XID = "NVRM: Xid (PCI:0000:01:00): "


def port(number, rate=400, state="4: ACTIVE", layer="InfiniBand", more=(), **counters):
    files = {"state": state, "phys_state": "5: LinkUp", "rate": f"{rate} Gb/sec (4X NDR)", "link_layer": layer}
    files |= {f"counters/{name}": count for name, count in ({"link_downed": 1} | counters).items() if count is not None}
    files = {f"ports/1/{name}": value for name, value in files.items()} | dict(more)
    return "".join(f"==> /sys/class/infiniband/mlx5_{number}/{path} <==\n{value}\n\n" for path, value in files.items())


def card(uuid, *links):
    lines = "".join(f"\t Link {number}: {text}\n" for number, text in enumerate(links))
    return f"GPU 0: NVIDIA H100 80GB HBM3 (UUID: {uuid})\n{lines}"


def taken(ports="", log="", errors="", switches="", links="", topology="", seconds=5):
    """A pair is what was read before and after. A log of None is closed."""
    output = part("before-uptime", "1000.00 0.0") + part("after-uptime", f"{1000 + seconds}.00 0.0")
    for name, text in {"ports": ports, "log": log, "errors": errors, "switches": switches}.items():
        for when, said in zip(("before", "after"), text if isinstance(text, tuple) else (text, text), strict=True):
            output += part(f"{when}-{name}", said or "", int(said is None))
    return output + part("links", links) + part("topology", topology)


def cluster_with(*outputs, gpus=1):
    cluster = Cluster(*[gpus] * len(outputs))
    cluster.extras = {f"gpu-{number}": output for number, output in enumerate(outputs, 1)}
    return cluster


def texts(remarks):
    return [remark.text for remark in remarks]


@pytest.mark.parametrize(
    ("line", "number", "is_fault"),
    [
        (f"[12.5] {XID}79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.", 79, True),
        ("NVRM: Xid (0000:03:00): 48, a double-bit error", 48, True),
        (f"[Mon Mar  2 10:00:00 2026] {XID}119, pid=7, Timeout", 119, True),
        (f"{XID}145, RLW_REMAP Fatal XC0 i0 Link 00", 145, True),
        (f"{XID}145, pid=7, RLW_REMAP Nonfatal XC0 i0 Link 00", 145, False),
        (f"{XID}94, Contained", 94, False),
        (f"{XID}999, not yet in any list", 999, False),
        ("NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.", 79, True),
        ("nvidia-nvswitch0: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 3", 20034, True),
        ("nvidia-nvswitch0: SXid (PCI:0000:06:00.0): 12028, Non-fatal, Link 3", 12028, False),
        ("[ERROR] detected NVSwitch fatal error 20034 on fid 0 on NVSwitch pci bus id 00000000:07:00.0", 20034, True),
        ("[ERROR] detected NVSwitch non-fatal error 12028 on NVSwitch pci bus id 00000000:07:00.0", 12028, False),
    ],
)
def test_a_logged_error_is_known_by_its_number(line, number, is_fault):
    assert (read_event(line).number, read_event(line).is_fault) == (number, is_fault)


def test_only_an_xid_of_this_run_is_a_fault_and_a_programs_own_is_nothing():
    old, earlier, new = f"[20.0] {XID}48, x\n", f"[950.0] {XID}64, x\n", f"[1003.0] {XID}79, x\n[1003.1] {XID}31, x\n"
    found = readings.read(taken(log=(old + earlier, old + earlier + new)), recent=60)
    assert [text.split()[1] for text in texts(found.faults)] == ["64", "79"]
    assert texts(found.notes) == ["Xid 48 (memory) at PCI 0000:01:00, from before this run"]


def test_a_log_that_could_not_be_read_before_makes_no_old_xid_new():
    assert not readings.read(taken(log=(None, f"{XID}79, x"))).faults


@pytest.mark.parametrize(
    ("before", "after", "seconds", "faults", "notes"),
    [
        (port(0, link_downed=200, symbol_error=9000), port(0, link_downed=200, symbol_error=9000), 5, 0, 0),
        (port(0), port(0, link_downed=2), 5, 1, 0),
        (port(0, link_downed=9), port(0, link_downed=0), 5, 0, 0),
        (port(0), port(0, state="1: DOWN"), 5, 1, 0),
        (port(0, state="1: DOWN"), port(0, state="1: DOWN", link_downed=2), 5, 0, 0),
        (port(0, port_rcv_errors=0), port(0, port_rcv_errors=4), 5, 0, 1),
        (port(0, symbol_error=0), port(0, symbol_error=1), 5, 0, 1),
        (port(0, symbol_error=0), port(0, symbol_error=100), 1800, 1, 0),
        (port(0, symbol_error=0), port(0, symbol_error=100), 3600, 0, 1),
    ],
)
def test_a_ports_counters_count_by_their_rise(before, after, seconds, faults, notes):
    found = readings.read(taken(ports=(before, after), seconds=seconds))
    assert (len(found.faults), len(found.notes), found.unproven) == (faults, notes, [])


@pytest.mark.parametrize(
    ("output", "says"),
    [
        (taken(log=None), "Xid errors, since we may not read the kernel log"),
        (taken(port(0, link_downed=255)), "link_downed of an RDMA port, which is stuck at 255"),
        (taken(port(0, link_downed=None)), "errors on RDMA ports"),
        (taken(port(0, layer="Unknown")), "the state of EFA ports"),
        (taken(links=card("GPU-a", "25 GB/s")), "NVLink errors"),
        (part("before-uptime", "1.0"), "RDMA ports, NVLink and Xid errors"),
    ],
)
def test_what_cannot_be_read_is_a_note_that_says_not_proven(fleet, record, output, says):
    assert not fleet(cluster_with(output)).health().faults
    assert [caveat.startswith(f"Not proven on gpu-1 of Slurm: {says}") for caveat in record.caveats] == [True]


def test_a_closed_log_is_read_by_the_direct_way(fleet, record):
    cluster = cluster_with(taken(log=None))
    direct = taken(log=f"[1.0] {XID}79, x")
    assert not fleet(cluster, reader=lambda *asked: direct + cluster.read(*asked)).health().faults
    assert ["Xid 79" in caveat for caveat in record.caveats] == [True]


def test_a_new_xid_is_laid_to_the_card_at_its_address(fleet):
    [fault] = fleet(cluster_with(taken(log=("", f"{XID}79, x")), gpus=2)).health().details
    assert (fault.kind, fault.gpus) == ("Xid", ["GPU-gpu-1-1"])


def test_nvlinks_counters_count_by_their_rise_and_raw_errors_not_at_all():
    def errors(count):
        names = ("Recovery Errors", "CRC Errors", "Raw Errors Lane 0", "FEC Errors - 0")
        return card("GPU-a", *(f"{name}: {count}" for name in names))

    assert readings.read(taken(errors=errors(7))).remarks == []
    found = readings.read(taken(errors=(errors(7), errors(9))))
    assert texts(found.faults) == ["NVLink's count of Recovery Errors rose by 2 during this run"]
    assert texts(found.notes) == ["NVLink's count of CRC Errors rose by 2 during this run"]


def test_links_that_are_inactive_or_slow_are_not_up():
    dead = card("GPU-b") + "NVML: Unable to retrieve NVLink information as all links are inactive\n"
    status = card("GPU-a", "25 GB/s", "<inactive>", "12.5 GB/s", "25 GB/s") + dead + card("GPU-c")
    assert readings.read(taken(links=status)).links == {"GPU-a": 2, "GPU-b": 0}


def test_pairs_are_counted_without_the_network_cards():
    rows = ["\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\x1b[0m", "GPU0\t X \tNV4\tSYS\tPIX", "GPU1\tNV4\t X \tSYS\tSYS"]
    rows += ["GPU2\tSYS\tSYS\t X \tSYS", "NIC0\tPIX\tSYS\tSYS\t X ", "  NV#  = a bonded set of # NVLinks"]
    assert readings.read(taken(topology="\n".join(rows))).pairs == 1


@pytest.mark.parametrize(
    ("links", "declared", "faulty"),
    [
        ([12, 12, 12], {}, []),
        ([0, 0, 0], {}, []),
        ([18, 17, 18], {}, ["gpu-2"]),
        ([18, 18, 18, 0, 0], {}, []),
        ([12, 12], {"nvlinks": 18}, ["gpu-1", "gpu-2"]),
        ([18, 18, 0], {"nvlinks": 0}, []),
    ],
)
def test_nvlinks_are_compared_with_peers_or_the_profile(fleet, links, declared, faulty):
    states = (["25 GB/s"] * up + ["<inactive>"] * (18 - up) for up in links)
    cluster = cluster_with(*(taken(links=card(f"GPU-gpu-{n}-0", *each)) for n, each in enumerate(states, 1)))
    assert [fault.node for fault in fleet(cluster, inventory=[declared]).health().details] == faulty


@pytest.mark.parametrize(("model", "notes"), [("NVIDIA A100-SXM4-80GB", 1), ("NVIDIA H200 NVL", 0), ("Tesla T4", 0)])
def test_a_board_whose_links_are_all_down_is_a_note_and_a_card_without_a_bridge_is_not(fleet, record, model, notes):
    inactive = "NVML: Unable to retrieve NVLink information as all links are inactive\n"
    cluster = cluster_with(taken(links="".join(card(f"GPU-gpu-1-{n}") + inactive for n in (0, 1))), gpus=2)
    for each in cluster.cards["gpu-1"]:
        each["product_name"] = model
    assert not fleet(cluster).health().faults
    assert ["every NVLink down" in caveat for caveat in record.caveats] == [True] * notes


USUAL = port(0) + port(1, 100) + port(2, 10, "1: DOWN")
UP, DOWN = ({"device/net/ib0/operstate": state} for state in ("up", "down"))


@pytest.mark.parametrize(
    ("nodes", "declared", "says"),
    [
        ([USUAL] * 3, {}, None),
        ([USUAL, USUAL, USUAL + port(7, more={"device/physfn/vendor": "0x15b3"})], {"rdma_ports": 2}, None),
        ([USUAL, USUAL, USUAL + port(3)], {}, None),
        ([USUAL, port(0)], {}, None),
        ([USUAL] * 9 + ["", ""], {}, None),
        ([USUAL, USUAL, ""], {"rdma_ports": 0}, None),
        ([port(0, more=DOWN)] * 3, {}, None),
        ([USUAL, USUAL, ""], {}, "has 0 active RDMA ports at 400 Gb/s, and its peers have 1"),
        ([USUAL, USUAL, port(0, 200) + port(1, 100)], {}, "(mlx5_0/1 runs at 200 Gb/s"),
        ([USUAL, USUAL, port(0) + port(1, 100, "2: INIT")], {}, "mlx5_1/1 is INIT, so look at the subnet manager"),
        ([port(0, more=UP)] * 2 + [port(0, more=DOWN)], {}, "interface of RDMA port mlx5_0/1 down"),
        ([port(0, 100)], {"rdma_ports": 1, "rdma_rate": 200}, "ports at 200 Gb/s, and the profile declares 1"),
        ([port(0, more={"device/physfn/vendor": "0x15b3"})], {"rdma_ports": 1}, "has 0 active"),
    ],
)
def test_ports_are_compared_with_peers_or_the_profile(fleet, nodes, declared, says):
    faults = fleet(cluster_with(*map(taken, nodes)), inventory=[declared]).inventory().faults
    assert [says in fault for fault in faults] == ([True] if says else [])


def test_a_lone_nodes_stuck_port_is_a_note(fleet, record):
    assert not fleet(cluster_with(taken(port(0, state="2: INIT")))).inventory().faults
    assert "wait for a subnet manager: gpu-1 (mlx5_0/1)" in record.caveats[0]


def test_a_rate_without_a_count_is_refused(fleet):
    with pytest.raises(BadInput, match="rdma_rate needs rdma_ports"):
        fleet(Cluster(), inventory=[{"rdma_rate": 400}])


@given(st.text(max_size=40))
def test_any_text_is_read_without_an_error(text):
    output = taken(
        port(0, text, text, link_downed=text), XID + text, card("GPU-a", text), text, card("GPU-a", text), text
    )
    assert not readings.read(output).faults


@pytest.fixture
def around(tmp_path):
    stand_ins = Gpus({})
    stand_ins.folder = tmp_path
    stand_ins.start()

    def run(script, *changes):
        stand_ins.render_node("gpu-1", changes)
        env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "SEATRIAL_LAB_NODE": "gpu-1"}
        env["NVIDIA_VISIBLE_DEVICES"] = "all"
        command = ["/bin/sh", "-c", readings.around(script)]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)

    return run


def test_the_script_keeps_the_works_output_and_status(around):
    done = around("echo worked; exit 3 # the end", UNUSUAL["gpus-old-errors"].change)
    found = readings.read(done.stdout)
    assert (done.returncode, "\nworked\n" in done.stdout, "name=train" in done.stdout) == (3, True, False)
    assert [(port.name, port.rate) for port in found.active_ports] == [
        ("mlx5_0/1", 400),
        ("mlx5_1/1", 100),
        ("mlx5_3/1", 400),
    ]
    assert (found.links, found.pairs) == (dict.fromkeys(uuids("gpu-1"), 18), 6)
    assert (found.faults, len(found.notes), found.unproven) == ([], 1, [])


def test_the_script_sees_what_changes_during_the_work(around):
    names = ("gpus-rdma-port-flapping", "gpus-nvlink-errors", "gpus-new-xid", "gpus-nvswitch-error")
    found = readings.read(around("sleep 0.02", *(DAMAGE[name] for name in names)).stdout)
    assert [fault.kind for fault in found.faults] == ["RDMA errors", "NVLink errors", "Xid", "NVSwitch"]
