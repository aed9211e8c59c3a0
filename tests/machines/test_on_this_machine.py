"""`local://`, with an nvidia-smi that prints what each test gives it."""

import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from uuid import uuid4

import psutil
import pytest

from seatrial import Busy, DidNotFinish, NotAllowed, Systems, Thing, Workload, waiting
from seatrial.clients.machines.hosts import Host, gpu_nodes
from seatrial.errors import BadInput
from seatrial.profile import parse_profile

# Each of these escapes a kill of the process group, and the last one has lost its parent and its environment too.
SPAWN = "timeout 600 sleep 600 >&- 2>&- & echo $! >>{0}; (setsid env -i sleep 600 >&- 2>&- & echo $! >>{0})"


def card(name, kind="", memory="0 MiB"):
    process = f"<process_info><type>{kind}</type><used_memory>{memory}</used_memory></process_info>" * bool(kind)
    usage = f"<fb_memory_usage><used>{memory}</used></fb_memory_usage><processes>{process}</processes>"
    return f'<gpu id="{name}"><product_name>H100</product_name><uuid>GPU-{name}</uuid>{usage}</gpu>'


@pytest.fixture
def here(monkeypatch):
    """This machine, under a name that no other test has: the locks on a host and its cards hold for all processes."""
    name = f"host-{uuid4().hex[:12]}"
    monkeypatch.setattr(socket, "gethostname", lambda: name)
    return name


@pytest.fixture
def connect(make_run, tmp_path, here):
    with ExitStack() as stack:

        def connect(*cards, smi="", setup=":", settings=()):
            (tmp_path / "report").write_text("".join(cards))
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{smi or f'cat {tmp_path}/report'}\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
            section = {"host": "local://", "setup": f"PATH={tmp_path}:$PATH; {setup}"}
            run = make_run({"machines": section, "gpus": {"python": sys.executable}}, *settings)
            return stack.enter_context(closing(Systems(run)))["machines"]

        yield connect


def started(pids):
    waiting.wait("the job's processes", lambda: pids.exists() and len(pids.read_text().split()) == 2, within=60)
    return [int(pid) for pid in pids.read_text().split()]


def test_only_idle_cards_are_given_out_and_none_twice(connect, here):
    busy = [card("job", "C", "N/A"), card("game", "G", "900 MiB"), card("outside", memory="9000 MiB")]
    machines = connect(*busy, card("a"), card("b", "G", "4 MiB"))
    launcher = machines.launcher()
    assert machines.free_gpus() == {here: 2}

    request = launcher.request(Workload('echo "has $CUDA_VISIBLE_DEVICES."; sleep 600', [here], 1, list_gpus=False))
    jobs = [launcher.start(request), launcher.start(request)]
    for job, uuid in zip(jobs, ["GPU-a", "GPU-b"], strict=True):
        waiting.wait(uuid, job.read, lambda outputs, uuid=uuid: f"has {uuid}." in outputs[0].text, within=60)
    with pytest.raises(Busy, match="taken 1 GPU that we need"):
        launcher.start(request)

    in_use = [*busy, card("a", "C", "500 MiB"), card("b")]
    assert connect(*in_use).free_gpus() == {here: 0}, "to another run, both are busy"
    assert machines.free_gpus() == {here: 2}, "our own processes do not count"


def test_a_script_stays_text_gets_no_card_unasked_and_leaves_no_process(connect, here, tmp_path):
    machines, odd = connect(card("a"), setup="echo banner"), "é ' \" $(false) \\n\n`x`"
    script = f'{SPAWN.format(tmp_path / "pids")}; printf %s "$ODD[$CUDA_VISIBLE_DEVICES]"; echo no >&2; exit 255'
    [rank] = machines.launcher().run(Workload(f"{script} # {'x' * 60_000}", env={"ODD": odd}))
    assert (rank.node, rank.stdout, rank.stderr.strip(), rank.exit_code) == (here, f"{odd}[]", "no", 255)
    assert not any(map(psutil.pid_exists, started(tmp_path / "pids")))
    assert machines.run.ledger.pending() == []


def test_the_host_kills_a_job_at_its_deadline_and_cuts_endless_output(connect, tmp_path):
    launcher = connect().launcher()
    with pytest.raises(DidNotFinish, match="ran for more than 2s"):
        launcher.run(Workload(f"{SPAWN.format(tmp_path / 'pids')}; sleep 600", within=2))
    assert not any(map(psutil.pid_exists, started(tmp_path / "pids")))
    request = launcher.request(Workload(":"))
    [output] = launcher.finish(replace(request, script="yes | head -c 9000000"))
    assert 0 < len(output.text) < 5_000_000


def test_clean_finds_and_kills_a_job_whose_agent_was_killed_and_no_stranger(connect, here):
    machines = connect()
    name = machines.run.name("lost")
    with ExitStack() as stack:
        ours, other = (subprocess.Popen(["sleep", "600"], env={"SEATRIAL_JOB": job}) for job in (name, "mine"))
        for process in (ours, other):
            stack.callback(process.wait)
            stack.callback(process.kill)
        found = machines.leftovers()
        assert Thing("machines", "job", name, here) in found
        assert "mine" not in [thing.name for thing in found]
        machines.remove([Thing("machines", "job", name, here)])
        assert (ours.wait(60), other.poll()) == (-9, None)


@pytest.mark.parametrize(
    ("smi", "says"),
    [("echo 'Driver/library version mismatch'; exit 18", "status 18: Driver/library"), ("sleep 600", "within 1s")],
)
def test_a_lone_host_whose_nvidia_smi_fails_is_faulty_and_still_runs_scripts(connect, smi, says):
    machines = connect(smi=smi, settings=["gpus.probe_time=1s"] * smi.startswith("sleep"))
    [row] = [node.as_listed() for node in machines.launcher().gpu_nodes()]
    assert (row.standing, row.cause) == ("failed", "faulty")
    assert says in row.detail
    assert machines.launcher().run(Workload("echo a"))[0].stdout == "a\n"


def test_a_set_up_that_fails_everywhere_is_our_fault(connect):
    machines = connect(setup="echo no such module >&2; false")
    with pytest.raises(NotAllowed, match="no such module"):
        machines.preflight()
    assert [node.as_listed().cause for node in machines.nodes_in_scope()] == ["no_access"]


def profile(section, *settings, **more):
    return parse_profile({"name": "test", "machines": section, **more}, settings, source="test")


def test_a_host_without_nvidia_smi_is_faulty_only_where_gpus_are_expected():
    answer = {"cards": [], "problem": "there is no nvidia-smi", "broken": False, "on_the_bus": 0, "system": ""}
    bare, full = Host.of("bare", answer, peers_ran=True), Host("full", ["GPU-a", "GPU-b"])

    def judged(*hosts, **gpus):
        nodes = gpu_nodes(hosts, profile({"host": "local://"}, gpus=gpus).gpus)
        return {node.name: (node.gpus, node.cause) for node in nodes}

    assert judged(bare) == {}
    assert judged(bare, full) == {"bare": (2, "faulty"), "full": (2, "")}
    assert judged(bare, inventory=[{"count": 8}]) == {"bare": (8, "faulty")}
    assert judged(Host.of("bare", answer | {"on_the_bus": 8}, peers_ran=True)) == {"bare": (0, "faulty")}


def test_names_come_from_the_section_or_else_from_the_command_line():
    assert profile({"host": "t@{node}", "nodes": ["g[9-10]"]}).machines.names("g9,x") == ["g9", "g10"]
    assert profile({"host": "t@{node}"}).machines.names("g[1-2],viz-*,-oX,a:1/b") == ["g1", "g2"]
    assert profile({"host": "ssh://t@solo:22"}).machines.names("") == ["solo"]


@pytest.mark.parametrize(
    ("section", "says"),
    [
        ({"host": "local://", "nodes": ["a"]}, "must have {node}"),
        ({"host": "docker://{node}"}, "such as ssh://"),
        ({"host": "{node}", "nodes": ["gpu-*"]}, "is neither"),
        ({"host": "{node}", "nodes": ["-oProxyCommand"]}, "is neither"),
    ],
)
def test_a_bad_section_is_refused(section, says):
    with pytest.raises(BadInput) as raised:
        profile(section)
    assert says in raised.value.reason


def test_a_host_is_held_whole_only_if_all_its_cards_are_idle_and_by_one_run(connect, here):
    whole = Workload("sleep 600", [here], 1, exclusive=True, list_gpus=False)
    launcher = connect(card("a"), card("b", "C", "500 MiB")).launcher()
    with pytest.raises(Busy, match="taken 1 GPU"):
        launcher.start(launcher.request(whole))
    launcher = connect(smi="exit 6").launcher()
    launcher.start(launcher.request(replace(whole, gpus=0)))
    with pytest.raises(Busy, match="another run of seatrial holds"):
        launcher.start(launcher.request(replace(whole, gpus=0)))
