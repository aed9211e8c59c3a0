"""The scripts that run on nodes, in a real shell, against the lab's stand-ins in a folder of their own."""

import ast
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from seatrial import scripts
from seatrial.errors import Blocked
from seatrial.fleet.compute import read_probe
from seatrial.fleet.host import read_host
from seatrial.fleet.isolation import read_look
from seatrial.fleet.nvidia_smi import read_all
from seatrial.lab.gpus.faults import DAMAGE
from seatrial.lab.gpus.fleet import uuids
from seatrial.lab.gpus.part import Gpus

from .fakes import part, probe

CARDS = uuids("gpu-1")


@pytest.fixture
def node(tmp_path):
    stand_ins = Gpus({})
    stand_ins.folder = tmp_path
    stand_ins.start()

    def run(name, *faults, path=os.environ["PATH"], env=None, **given):
        stand_ins.render_node("gpu-1", [DAMAGE[fault] for fault in faults])
        env = {"PATH": f"{tmp_path}/bin:{path}", "SEATRIAL_LAB_NODE": "gpu-1"} | (
            env or {"NVIDIA_VISIBLE_DEVICES": "all"}
        )
        script = scripts.script(name, **{"limit": 60} | given)
        return subprocess.run(["/bin/sh", "-c", script], env=env, capture_output=True, text=True, timeout=90).stdout

    return run


def compute(node, *faults, gpus=4, python="", ptx=None):
    ptx = ptx or scripts.source("mix.ptx")
    output = node("visit", *faults, gpus=gpus, python=python, probe=scripts.source("cuda_probe.py"), ptx=ptx)
    return read_probe(scripts.part(output, "compute"), given=gpus, expected=gpus, limit=60)


def test_the_kernel_gives_the_results_that_the_probe_expects(node):
    assert [(card.id, card.standing) for card in compute(node).cards] == [(uuid, "passed") for uuid in CARDS]


def test_a_kernel_that_stores_nothing_is_caught(node):
    idle = scripts.source("mix.ptx").replace("st.global.u32 [%rd4], %r8;", "")
    assert {card.detail for card in compute(node, ptx=idle).cards} == {
        "the kernel ran, and 8192 of 8192 results are wrong"
    }


def test_one_wrong_bit_is_laid_to_its_card(node):
    assert [card.standing for card in compute(node, "gpus-wrong-sums").cards] == ["passed"] * 3 + ["failed"]


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("gpus-cuda-not-ready", "cuInit failed with CUDA_ERROR_SYSTEM_NOT_READY (802)"),
        ("gpus-no-libcuda", "the CUDA driver library cannot be loaded: libcuda.so.1"),
        ("gpus-card-missing", "CUDA sees 3 of 4 GPUs"),
    ],
)
def test_a_broken_driver_is_named(node, fault, says):
    assert compute(node, fault).fault.startswith(says)


@pytest.mark.skipif(not Path("/proc/meminfo").exists(), reason="needs Linux")
def test_the_host_is_the_whole_machine_whatever_the_jobs_share():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        sent, script = time.time(), scripts.script("read", limit=60)
        output = subprocess.run(["/bin/sh", "-c", script], capture_output=True, text=True, timeout=90).stdout
    finally:
        os.sched_setaffinity(0, cpus)
    host = read_host(output, sent=sent, received=time.time())
    assert host.cpus == Path("/proc/cpuinfo").read_text().count("processor\t")
    assert host.memory_mib == int(Path("/proc/meminfo").read_text().split()[1]) // 1024
    assert host.kernel == os.uname().release
    assert host.clock[0] <= 0 <= host.clock[1]


def test_a_python_that_cannot_load_has_not_started_the_probe(node):
    computation = compute(node, "gpus-broken-python")
    assert (computation.started, "libpython" in computation.obstacle) == (False, True)


def test_the_probe_touches_no_card_if_some_are_not_ours(node):
    computation = compute(node, gpus=1)
    assert (computation.cards, computation.fault) == ([], "")
    assert "shows 4 GPUs" in computation.obstacle


def test_a_missing_python_is_no_fault(node):
    computation = compute(node, python="no such python")
    assert (computation.has_python, computation.fault) == (False, "")


@pytest.mark.parametrize(("status", "says"), [(124, "did not end within 1m"), (139, "ended with status 139")])
def test_a_hang_or_crash_is_laid_to_the_card_being_tried(status, says):
    output = probe(["a"]).replace('{"event": "ended"}', '{"event": "trying", "device": 1, "uuid": "b"}')
    cards = read_probe(scripts.Part(output, status), given=2, expected=2, limit=60).cards
    assert [(card.id, card.detail) for card in cards] == [("a", ""), ("b", f"the CUDA probe {says}")]


def test_the_probe_has_no_syntax_that_old_pythons_lack():
    tree = ast.parse(scripts.source("cuda_probe.py"), feature_version=(3, 4))
    assert not [n for n in ast.walk(tree) if isinstance(n, ast.JoinedStr)]
    assert not [n for n in ast.walk(tree) if getattr(n, "annotation", None) or getattr(n, "cause", None)]
    assert scripts.source("cuda_probe.py").isascii()


def test_reading_needs_neither_sed_nor_timeout(node, tmp_path):
    (tmp_path / "bin/cat").symlink_to(shutil.which("cat"))
    bare, usual = (scripts.part(node("read", path=path), "report") for path in ("/nowhere", os.environ["PATH"]))
    assert read_all(bare.text) == read_all(usual.text)
    assert [card.uuid for card in read_all(bare.text)[0].cards] == CARDS


def test_a_sites_command_reaches_the_shell_as_written(node):
    output = node("command", command="""printf '%s' "it's \\$HOME" '`id`'; exit 3""")
    assert scripts.part(output, "command") == ("it's $HOME`id`", 3)


def test_a_command_that_hangs_is_ended(node):
    assert scripts.part(node("command", command="sleep 80", limit=1), "command").timed_out


@pytest.mark.parametrize(("asked", "env", "sees"), [(1, "2", CARDS[2:3]), (0, "", [])])
def test_confined_work_sees_its_own_card(node, asked, env, sees):
    workload = read_look("gpu-1", asked, node("look", stay=0, env={"CUDA_VISIBLE_DEVICES": env}), 60)
    assert workload.sees == workload.uses == set(sees)


@pytest.mark.parametrize(("mask", "uses"), [("1", "b"), ("GPU-a", "a"), ("", ""), ("NoDevFiles", ""), ("unset", "ab")])
def test_unconfined_work_uses_what_its_mask_leaves(mask, uses):
    listed = "GPU 0: X (UUID: GPU-a)\nGPU 1: X (UUID: GPU-b)"
    workload = read_look("n", 1, part("mask", mask) + part("cards", listed), 60)
    assert (len(workload.sees), workload.uses) == (2, {f"GPU-{letter}" for letter in uses})


def test_an_nvidia_smi_that_hangs_does_not_show_that_nothing_is_seen():
    with pytest.raises(Blocked, match="cannot tell"):
        read_look("n", 0, part("mask", "unset") + part("cards", "", 124), 60)
