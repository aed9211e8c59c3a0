"""Workloads on the lab's Slurm, which is real, and on its LSF stand-in."""

import signal
import subprocess
import sys

import pytest

from seatrial import cleanup, evidence, waiting
from seatrial.clients.batch import JobSpec
from seatrial.errors import Busy, DidNotFinish, DidNotStart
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


MEET = """
import os, socket, sys, time
if os.environ["SEATRIAL_RANK"] == "0":
    server = socket.create_server((os.environ["SEATRIAL_FIRST"], 0))
    os.symlink(str(server.getsockname()[1]), sys.argv[1])
    print(server.accept()[0].recv(99).decode())
else:
    while not os.path.islink(sys.argv[1]):
        time.sleep(0.1)
    socket.create_connection((os.environ["SEATRIAL_FIRST"], int(os.readlink(sys.argv[1])))).sendall(b"hello")
"""


def test_two_ranks_run_at_once_in_one_job_and_the_second_reaches_the_first(connect, name, tmp_path):
    work = tmp_path / "it's a work folder"
    work.mkdir()
    system = connect(work_dir=str(work), wrapper="env -u SEATRIAL_FIRST WRAPPED=yes")
    script = f"""
        {sys.executable} -ISc "$MEET" {tmp_path}/port
        echo "$SEATRIAL_RANK of $SEATRIAL_SIZE on $SEATRIAL_LAB_NODE: $WRAPPED $TEXT"
        echo "error $SEATRIAL_RANK" >&2
        exit $((SEATRIAL_RANK * 7))
    """
    nodes = [f"{name}-3", f"{name}-1"]
    workload = Workload(script, nodes=nodes, env={"MEET": MEET, "TEXT": "$(id) ' {x}"})

    ranks = system.launcher().run(workload)

    assert [(rank.rank, rank.node, rank.stdout, rank.stderr, rank.exit_code) for rank in ranks] == [
        (0, nodes[0], f"hello\n0 of 2 on {nodes[0]}: yes $(id) ' {{x}}\n", "error 0\n", 0),
        (1, nodes[1], f"1 of 2 on {nodes[1]}: yes $(id) ' {{x}}\n", "error 1\n", 7),
    ]
    assert len(list(work.glob("*/*.job"))) == 1


def test_ranks_on_any_nodes_are_on_distinct_ones(connect, name):
    launcher = connect(wrapper="false").launcher()
    workload = Workload("printf $SEATRIAL_LAB_NODE", nodes=3, wrapped=False)
    (outputs,) = launcher.finish_each([launcher.request(workload)])
    assert sorted((rank.node, rank.stdout) for rank in launcher.results(outputs)) == [
        (f"{name}-{number}",) * 2 for number in (1, 2, 3)
    ]


def test_gpus_are_given_and_counted_on_each_node_and_a_gang_that_waits_holds_none(connect, name):
    ours, theirs = connect(), connect()
    nodes = one, two, three = [f"{name}-{number}" for number in (1, 2, 3)]
    launcher = ours.launcher()
    holder = launcher.start(launcher.request(Workload("sleep 300", nodes=[one, two], gpus=3)))
    holder.wait_until_running()
    assert holder.job.status.nodes == (one, two)
    assert [output.node for output in holder.read()] == [one, two]
    assert (ours.free_gpus(), theirs.free_gpus()) == (dict.fromkeys(nodes, 4), {one: 1, two: 1, three: 4})

    other = theirs.launcher()
    waiter = other.start(other.request(Workload(":", nodes=[two, three], gpus=2, patience=0)))
    with pytest.raises(Busy, match="PEND"):
        waiter.wait()
    assert ours.free_gpus()[three] == 4
    waiter.remove()

    ranks = other.run(Workload('printf "$CUDA_VISIBLE_DEVICES"', nodes=[three, two], gpus=1))
    assert [(rank.stdout, len(rank.gpus)) for rank in ranks] == [("0", 1), ("3", 1)]
    assert ranks[0].gpus != ranks[1].gpus


def test_a_script_in_place_of_a_workload_is_refused(connect):
    with pytest.raises(TypeError, match=r"run takes a Workload, .* not a str"):
        connect().launcher().run("true")


def test_ranks_that_pass_their_deadline_are_ended(connect):
    system = connect()
    with pytest.raises(
        DidNotFinish, match=r"did not finish within 1s: it is RUN\w* on \w+-\d.* \w+-\d.*not ended on \w+-\d"
    ):
        system.launcher().run(Workload("sleep 300", nodes=2, within=1))
    assert unfinished(system) == []


@pytest.mark.parametrize("name", ["slurm"])
@pytest.mark.parametrize(("nodes", "wrapper"), [(1, "env"), (2, "env"), (1, "timeout 600")])
@pytest.mark.parametrize("ending", ["by itself", "cancelled"])
def test_no_process_outlives_its_rank_though_slurm_has_no_cgroups(connect, tmp_path, nodes, wrapper, ending):
    launcher = connect(wrapper=wrapper).launcher()
    script = f"""
        trap '' TERM
        (flock -s {tmp_path} sh -c 'touch {tmp_path}/$SEATRIAL_RANK; sleep 100' &)
        until [ -e {tmp_path}/go ]; do sleep 0.1; done
    """
    launch = launcher.start(launcher.request(Workload(script, nodes=nodes)))
    waiting.wait("the ranks' children", lambda: len(list(tmp_path.iterdir())) == nodes, within=60)

    if ending == "by itself":
        (tmp_path / "go").touch()
        assert [rank.exit_code for rank in launcher.results(launch.wait())] == [0] * nodes
    launch.remove()

    try:
        assert subprocess.run(["flock", "-w", "60", tmp_path, "true"], check=False).returncode == 0
    finally:
        (tmp_path / "go").touch()


@pytest.mark.parametrize("name", ["slurm"])
def test_what_the_sites_wrapper_started_is_left_to_the_wrapper(connect, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'sleep 100 & "$@"; kill $!; wait $!; echo $? >{tmp_path}/ended')
    assert connect(wrapper=f"sh {wrapper}").launcher().run(Workload("true"))[0].ok
    assert int((tmp_path / "ended").read_text()) == 128 + signal.SIGTERM


def test_a_rank_that_cannot_run_ends_the_others_and_its_node_is_named(connect, name, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'[ $SEATRIAL_LAB_NODE != {name}-2 ] || {{ echo no image >&2; exit 9; }}; exec "$@"')
    launcher = connect(wrapper=f"sh {wrapper}").launcher()
    launch = launcher.start(launcher.request(Workload("sleep 3000", nodes=[f"{name}-1", f"{name}-2"])))
    with pytest.raises(DidNotFinish, match=f"rank 1 .* exited with code 9 on {name}-2: no image") as raised:
        launch.wait()
    assert raised.value.node == f"{name}-2"


def test_a_short_patience_does_not_blame_a_scheduler_that_has_not_looked_yet(connect, monkeypatch):
    system = connect()
    monkeypatch.setattr(system.scheduler, "why_waiting", lambda jobs, _: [release(job) for job in jobs])

    def release(job):
        assert system.shell.run(["bresume", job.id] if system.name == "lsf" else ["scontrol", "release", job.id]).ok
        return DidNotStart("no reason is given")

    jobs, held = system.jobs(), ["-H"]
    assert jobs.run(JobSpec("ends", args=held, patience=0)).ok
    assert jobs.wait_until_running(jobs.submit(JobSpec("runs", "sleep 300", args=held, patience=0))).phase == "running"


def test_a_sites_arguments_do_not_change_a_jobs_name_output_or_time_limit(connect, name):
    theirs = {"lsf": "-J mine -W 0 -oo /no/out -e/no/err", "slurm": "-J mine -t 999 --time-min=999 --out /no/out -e/no"}
    system = connect(submit_args=theirs[name], setup="export SBATCH_JOB_NAME=mine SBATCH_OUTPUT=/no/out")
    outcome = system.jobs().run(JobSpec("named", "echo out; echo err >&2"))
    assert (outcome.stdout, outcome.stderr) == ("out\n", "err\n")
    assert [status.id for status in system.scheduler.named(outcome.job.name)] == [outcome.job.id]


@pytest.mark.parametrize("name", ["lsf"])
def test_a_host_on_which_no_rank_starts_is_named(connect, tmp_path):
    (tmp_path / "blaunch").write_text("""#!/bin/sh
        [ "$2" = lsf-2 ] || exec "$LSF_ENVDIR/bin/blaunch" "$@"
        until [ -s "$SEATRIAL_STEM.rank0.state" ]; do sleep 0.1; done
        echo "RES does not answer" >&2; exit 255
    """)
    (tmp_path / "blaunch").chmod(0o755)
    launcher = connect(setup=f"PATH={tmp_path}:$PATH").launcher()
    with pytest.raises(DidNotStart, match="started no rank on lsf-2: RES does not answer") as raised:
        launcher.run(Workload("sleep 3000", nodes=["lsf-1", "lsf-2"]))
    assert raised.value.node == "lsf-2"


def test_an_exclusive_workload_holds_its_nodes_whole_and_never_queues(connect):
    ours, theirs = connect(), connect()
    launcher = ours.launcher()
    first, second, third = sorted(node.name for node in launcher.idle_nodes())
    jobs = theirs.jobs()
    jobs.wait_until_running(jobs.submit(JobSpec("theirs", "sleep 300", node=first)))
    assert sorted(node.name for node in launcher.idle_nodes()) == [second, third]
    with pytest.raises(Busy, match=f"work is on {first}"):
        launcher.run(Workload("true", nodes=[first], exclusive=True, patience=0))

    held = launcher.start(launcher.request(Workload("sleep 300", nodes=[second, third], exclusive=True, patience=0)))
    held.wait_until_running()
    assert [node.name for node in theirs.nodes() if node.busy] == [second, third]
