"""Workloads on the lab's Slurm, which is real, and on its LSF stand-in."""

import pytest

from seatrial import cleanup, evidence, waiting
from seatrial.errors import Busy, DidNotFinish
from seatrial.systems import Systems
from seatrial.workload import Workload

pytestmark = pytest.mark.lab


@pytest.fixture(params=["slurm", "lsf"])
def name(request):
    return request.param


@pytest.fixture
def connect(name, lab, make_run):
    """`connect(wrapper="env")` gives the scheduler in a new run, with those keys in its section."""
    section, opened = lab(name)[name], []

    def make(*settings, **keys):
        opened.append(Systems(make_run({name: {**section, **keys}}, *settings)))
        return opened[-1][name]

    yield make
    for systems in opened:
        assert cleanup.remove(systems, systems.run.ledger.pending()) == []
        systems.close()


def unfinished(system):
    return [status for status in system.scheduler.unfinished() if system.run.id in status.name]


def test_one_rank_shows_its_output_while_it_runs_and_costs_nothing_to_remove_once_ended(connect, name, tmp_path):
    launcher = connect().launcher()
    script = f'echo "$SEATRIAL_RANK of $SEATRIAL_SIZE"; until [ -e {tmp_path}/go ]; do sleep 0.1; done; exit 3'
    launch = launcher.start(launcher.request(Workload(script, nodes=[f"{name}-2"], gpus=2)))
    launch.wait_until_running()
    waiting.wait("the first line", launch.read, lambda outputs: "0 of 1" in outputs[0].text, within=60)
    launch.wait_until_running()
    (tmp_path / "go").touch()

    (rank,) = launcher.results(launch.wait())

    assert (rank.node, rank.stdout, rank.exit_code, len(rank.gpus)) == (f"{name}-2", "0 of 1\n", 3, 2)
    evidence.take_calls()
    launch.remove()
    assert evidence.take_calls() == {}
    with pytest.raises(DidNotFinish, match="should have kept running"):
        launch.wait_until_running()


def test_each_request_of_a_sweep_has_its_own_deadlines_and_trouble(connect, name):
    other, system = connect().launcher(), connect()
    other.start(other.request(Workload("sleep 300", nodes=[f"{name}-3"], gpus=4))).wait_until_running()
    launcher = system.launcher()
    workloads = [
        Workload("echo here", nodes=[f"{name}-1"]),
        Workload("sleep 300", nodes=[f"{name}-2"], within=1),
        Workload(":", nodes=[f"{name}-3"], gpus=1, patience=3),
    ]

    done, slow, behind = launcher.finish_each([launcher.request(workload) for workload in workloads])

    assert [(rank.node, rank.stdout) for rank in launcher.results(done)] == [(f"{name}-1", "here\n")]
    assert [(type(each), each.node) for each in (slow, behind)] == [(DidNotFinish, f"{name}-2"), (Busy, f"{name}-3")]
    assert unfinished(system) == []
