"""Workloads on a real Ray, by both routes."""

import json
import secrets
import subprocess
import sys

import psutil
import pytest

from seatrial import cleanup, naming, waiting
from seatrial.errors import Busy, DidNotFinish, NotAllowed, NotApplicable
from seatrial.run import RunFolder
from seatrial.workload import Workload

pytestmark = pytest.mark.lab

FIVE_MINUTES = 300  # deadlines that a loaded machine must not reach
RUNNER = """\
import json, sys
from seatrial import evidence
from seatrial.profile import parse_profile
from seatrial.records import CheckRecord
from seatrial.run import Run, RunFolder
from seatrial.systems import Systems
from seatrial.workload import Workload

(folder := RunFolder(sys.argv[1])).enter()
evidence.begin(CheckRecord("a/test_a.py::test_a", "a"))
systems = Systems(Run(folder, parse_profile(json.loads(sys.argv[2]), source="test")))
systems["ray"].launcher().run(Workload(sys.argv[3]))
"""


@pytest.fixture(params=["dashboard", pytest.param("client", marks=pytest.mark.long)])
def section(request, lab):
    other = {"dashboard": "client", "client": "dashboard"}[request.param]
    return {key: value for key, value in lab("ray")["ray"].items() if key != other}


@pytest.fixture
def system(connect, section):
    return connect({"ray": section}, "gpu_budget=8")["ray"]


@pytest.fixture
def sleepers():
    """A script that leaves three processes, one in a session of its own, and a function that counts them."""
    seconds = f"600.{secrets.randbelow(10**9)}"

    def count():
        return sum(process.info["cmdline"] == ["sleep", seconds] for process in psutil.process_iter(["cmdline"]))

    count.script = f"setsid -f sleep {seconds}; trap '' TERM; sleep {seconds} & echo asleep; sleep {seconds}"
    return count


def test_two_ranks_run_on_the_named_nodes_with_their_gpus(system):
    script = (
        'echo "$SEATRIAL_RANK/$SEATRIAL_SIZE $SEATRIAL_FIRST $SEATRIAL_LAB_NODE $WORD"; echo "$CUDA_VISIBLE_DEVICES";'
        "yes ü | head -n 5000 >&2; exit $((SEATRIAL_RANK * 7))"
    )
    word = "it's $HOME"
    ranks = system.launcher().run(Workload(script, nodes=["worker-2", "worker-1"], gpus=2, env={"WORD": word}))

    assert [(rank.rank, rank.node, rank.exit_code) for rank in ranks] == [(0, "worker-2", 0), (1, "worker-1", 7)]
    for rank in ranks:
        facts, devices = rank.stdout.splitlines()
        assert facts == f"{rank.rank}/2 127.0.0.1 {rank.node} {word}"
        assert rank.stderr == "ü\n" * 5000
        assert len(rank.gpus) == 2
        assert set(rank.gpus) == {f"GPU-{rank.node}-{index}" for index in devices.split(",")}
    assert system.run.ledger.pending() == system.run.ledger.shared()


@pytest.mark.long
def test_a_gang_that_waits_holds_nothing_and_removal_ends_every_process(system, sleepers):
    launcher = system.launcher()

    def start(script, nodes, **more):
        return launcher.start(launcher.request(Workload(script, nodes=nodes, gpus=4, **more)))

    holder = start(sleepers.script, ["worker-2"])
    holder.wait_until_running()
    waiting.wait("its output", lambda: "asleep" in holder.read()[0].text and sleepers() == 3, within=FIVE_MINUTES)
    gang = start("true", ["worker-1", "worker-2"], patience=FIVE_MINUTES)
    with pytest.raises(Busy, match="4 GPUs on worker-2") as busy:
        start("true", ["worker-1", "worker-2"], patience=0).wait()
    assert busy.value.node == "worker-2"
    assert start("true", ["worker-1"], patience=30).wait()[0].node == "worker-1"

    holder.remove()
    assert sleepers() == 0
    assert [output.node for output in gang.wait()] == ["worker-1", "worker-2"]


def test_ranks_on_any_nodes_end_at_their_deadline(system, sleepers, record):
    launcher = system.launcher()
    script = f'echo "on $SEATRIAL_LAB_NODE with [$CUDA_VISIBLE_DEVICES]"; {sleepers.script}'
    launch = launcher.start(launcher.request(Workload(script, nodes=2, within=3)))
    with pytest.raises(DidNotFinish, match=r"did not end on \S+ within 3s") as late:
        launch.wait()

    assert sleepers() == 0
    outputs = launch.read()
    assert len({output.node for output in outputs}) == 2
    assert all(f"on {output.node} with []" in output.text for output in outputs)
    assert late.value.node in {output.node for output in outputs}


@pytest.mark.parametrize("section", ["client"], indirect=True)
def test_a_killed_runner_takes_its_session_and_every_process_with_it(system, section, sleepers):
    profile = json.dumps({"name": "test", "ray": section})
    with subprocess.Popen(
        [sys.executable, "-c", RUNNER, run := naming.new_run_id(), profile, sleepers.script]
    ) as runner:
        try:
            waiting.wait("the script", lambda: sleepers() == 3 or runner.poll() is not None, within=FIVE_MINUTES)
            assert sleepers() == 3
        finally:
            runner.kill()

    waiting.wait("its processes to end", lambda: not sleepers(), within=FIVE_MINUTES)
    (session,) = RunFolder(run).ledger.pending()
    assert cleanup.remove(system.systems, [session]) == []


def test_what_the_cluster_does_not_have_is_never_asked_for(connect, lab):
    system = connect({"ray": lab("ray")["ray"]}, "gpu_budget=64")["ray"]
    launcher = system.launcher()
    assert {node.name for node in launcher.gpu_nodes()} == set(system.free_gpus())
    with pytest.raises(NotApplicable):
        launcher.run(Workload("true", nodes=4))
    for too_much in (Workload("true", nodes=4), Workload("true", nodes=["worker-1"], gpus=5)):
        with pytest.raises(NotAllowed):
            launcher.start(launcher.request(too_much))
    assert system.run.ledger.pending() == []


@pytest.mark.long
def test_an_exclusive_rank_holds_its_node_whole_and_never_queues(system):
    launcher = system.launcher()
    holder = launcher.start(launcher.request(Workload("sleep 600", nodes=["worker-2"], exclusive=True)))
    holder.wait_until_running()
    assert [node.name for node in launcher.idle_nodes()] == ["head", "worker-1"]
    with pytest.raises(Busy, match="other work is on worker-2"):
        launcher.run(Workload("true", nodes=["worker-2"], exclusive=True, patience=FIVE_MINUTES))
    (rank,) = launcher.run(Workload("true", nodes=["worker-1"], gpus=4, exclusive=True))
    assert len(rank.gpus) == 4


def test_gpus_that_we_have_just_given_back_are_free_though_rays_count_lags(system, monkeypatch):
    launcher = system.launcher()
    whole = Workload("true", nodes=["worker-2"], gpus=4, exclusive=True, patience=0)
    waiting.wait("an idle node", lambda: "worker-2" in [node.name for node in launcher.idle_nodes()], within=60)
    free = {"worker-1": 0, "worker-2": 4}
    monkeypatch.setattr(system, "free_gpus", free.copy)
    assert launcher.run(whole)[0].ok
    free["worker-2"] = 0
    assert launcher.free_gpus() == {"worker-1": 0, "worker-2": 4}
    assert launcher.run(whole)[0].ok
