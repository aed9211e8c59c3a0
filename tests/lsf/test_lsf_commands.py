"""The client against answers that are played back."""

import pytest

from seatrial.clients.batch import Job, JobSpec, Status
from seatrial.clients.lsf.cluster import Cluster
from seatrial.clients.lsf.system import connect
from seatrial.clients.shell import Result, line
from seatrial.errors import Blocked, Failed, NotAllowed, NotApplicable, Transient, Unreachable


@pytest.fixture
def lsf(make_run, recorded, monkeypatch):
    """`lsf(answer, ...)`: each command gets the next answer, which is a recording's name or (status, out, err)."""

    def make(*answers, **keys):
        system, left = connect(make_run({"lsf": {"host": "local://", **keys}})), list(answers)
        system.asked = []

        def run_all(commands, **_):
            system.asked += map(line, commands)
            given = [left.pop(0) for _ in commands]
            return [recorded(a) if isinstance(a, str) else Result(system.asked[-1], *a) for a in given]

        monkeypatch.setattr(system.shell, "run_all", run_all)
        return system

    return make


def job(number, **spec):
    return Job(JobSpec("a", **spec), "name", "/w/1", 10, (2, 3), id=number)


@pytest.mark.parametrize(
    "answer", ["idle_bjobs", "bjobs_unknown_name", (0, "", "No unfinished job found\n"), (0, "No job found\n", "")]
)
def test_an_empty_listing_is_no_error_whatever_its_status(lsf, answer):
    assert lsf(answer).scheduler.unfinished() == []


@pytest.mark.parametrize(
    "answer",
    [
        *("mbatchd_down_bjobs_ntries2", "mbatchd_frozen_bjobs_ntries1", "all_down_bjobs_ntries1", "bjobs_o"),
        *((0, "", ""), (255, "", "Request from non-LSF host rejected\n")),
    ],
)
def test_a_failed_listing_is_not_an_empty_one(lsf, answer):
    with pytest.raises(Transient):
        lsf(answer).scheduler.unfinished()


def test_lsid_alone_does_not_pass_the_preflight(lsf):
    with pytest.raises(Transient, match="Connection refused") as raised:
        lsf("mbatchd_down_lsid", "mbatchd_down_bhosts_ntries1").identify()
    assert "mbatchd" in raised.value.hint


def test_a_missing_profile_lsf_is_named(lsf):
    with pytest.raises(Unreachable, match=r"lsf\.conf") as raised:
        lsf("lsid_no_envdir").identify()
    assert "lsf.profile" in raised.value.hint


def test_known_jobs_are_read_beside_unknown_ones_and_with_their_ids_cut(lsf):
    table = "JOBID USER STAT QUEUE FROM_HOST EXEC_HOST JOB_NAME SUBMIT_TIME\n2345678 a RUN q h n name Mar  4 09:15\n"
    commands = lsf((255, table, "Job <9> is not found\n")).scheduler
    assert commands.statuses([job("12345678"), job("9")]) == {
        "12345678": Status("12345678", "RUN", "running", "name", "n", "q")
    }


def test_a_sites_own_columns_are_overridden(lsf):
    ours = (0, "JOBID STAT QUEUE EXEC_HOST JOB_NAME\n7 PEND normal - name\n", "")
    system = lsf((0, "7 normal name PEND\n", ""), ours, ours)
    for _ in range(2):
        assert system.scheduler.statuses([job("7")])["7"].phase == "pending"
    assert [command.split()[1] for command in system.asked] == ["-w", "-o", "-o"]


def test_columns_that_cannot_be_overridden_are_refused(lsf):
    with pytest.raises(Failed, match="cannot read the output of bjobs"):
        lsf((0, "7 normal name PEND\n", ""), "bjobs_noheader").scheduler.unfinished()


def test_without_a_gpu_listing_the_profile_says_where_gpus_are(lsf):
    answers = ("bhosts_o", "idle_bhosts_w", "bhosts_o", "idle_bhosts_w")
    system = lsf(*answers, gpu_hosts={"computenode-rack01-0001.example": 2})
    assert system.free_gpus() == {"computenode-rack01-0001": 2}
    with pytest.raises(NotApplicable, match="lists no GPUs"):
        lsf(*answers).free_gpus()
    with pytest.raises(Failed, match="declares GPUs, and LSF lists none"):
        lsf(*answers, gpu_queue="gpu").free_gpus()


def test_the_profile_shapes_the_submission(lsf):
    keys = {"queue": "cpu", "gpu_queue": "gpu", "project": "a b", "submit_args": "-M 1", "gpu_submit_args": "-x"}
    commands = lsf(**keys, gpu_request="-R rusage[ngpus_excl_p={gpus}]").scheduler
    common = "-P 'a b' -J name -W 10 -o /w/1.out -e /w/1.err"
    assert f"-q cpu {common} -M 1;" in commands.submit_command(job(""))
    assert f"-q gpu {common} -R 'rusage[ngpus_excl_p=2]' -x -M 1;" in commands.submit_command(job("", gpus=2))


def test_only_whole_names_of_ours_are_killed_and_lost_jobs_by_force(lsf):
    system = lsf("bkill_unknown_name", "bkill_sbatchd_down")
    name = system.run.name("a")
    system.scheduler.cancel(["", "*", "training", f"{name}*", name])
    system.scheduler.cancel_again([Status("1", "UNKWN", "unknown", name)])
    assert system.asked == [f"bkill -J {name} 0", f"bkill -r -J {name} 0"]


def test_job_control_is_judged_by_its_words(lsf):
    commands = lsf("walk_btop", "btop_running", "bstop_other_user").scheduler
    assert "moved to position 1" in commands.control("btop", job("9"))
    with pytest.raises(Failed, match="already started"):
        commands.control("btop", job("5"))
    with pytest.raises(Blocked, match="not permitted"):
        commands.control("bstop", job("5"))


def test_a_standby_that_lsf_does_not_know_as_one_is_named(lsf):
    first, second = "computenode-rack01-0001", "computenode-rack01-0002"
    cluster = Cluster(lsf("idle_lsload_w", (0, f'LSF_MASTER_LIST="{second} x"\n', ""), masters=[first, second]))
    assert cluster.unready_candidates() == [f"{first} is not in LSF_MASTER_LIST", f"{second} is unavail"]


def test_only_queues_that_we_need_must_be_open(lsf, record):
    table = (0, "QUEUE_NAME STATUS\nnormal Open:Active\nold Closed:Inact_Adm\nnight Open:Inact_Win\n", "")
    assert Cluster(lsf(table, queue="normal")).unready_queues() == []
    assert record.caveats == ["not named in the profile: queue old is Closed:Inact_Adm"]
    assert [q.name for q in Cluster(lsf(table, queue="normal", queues=["old", "x"])).unready_queues()] == ["old", "x"]
    with pytest.raises(Blocked, match="other times of day"):
        Cluster(lsf(table, queue="night")).unready_queues()


def test_a_sites_arguments_for_name_limits_and_output_are_dropped_and_no_others(lsf):
    theirs = "-J a -Jb -Jd about -W 1 -W2 -We 3 -t 1:00 -o c -oo d -oe -outdir f -e g -eo h -env all -M 1"
    command = lsf(submit_args=theirs, gpu_submit_args="-J i").scheduler.submit_command(job("", gpus=1))
    assert command.endswith("/w/1.err -gpu num=1:j_exclusive=yes -Jd about -We 3 -outdir f -env all -M 1; }")


def test_a_job_on_several_hosts_has_one_slot_on_each_and_needs_blaunch(lsf):
    system = lsf((1, "", ""), submit_args="-n 8 -m group -M 1")
    command = system.scheduler.submit_command(job("", size=2, nodes=["b", "a"]))
    assert "-m 'b a' " in command
    assert command.endswith("-n 2 -R 'span[ptile=1]' -M 1; }")
    with pytest.raises(NotAllowed, match="needs blaunch, which is not on the PATH"):
        system.jobs().submit(JobSpec("two", size=2))
    assert system.run.ledger.pending() == []


@pytest.mark.parametrize("hosts", ["2*a:b", "a:a:b", "a:16*b"])
def test_a_job_keeps_all_its_hosts(lsf, hosts):
    table = f"JOBID USER STAT QUEUE FROM_HOST EXEC_HOST JOB_NAME SUBMIT_TIME\n7 u RUN q h {hosts} name Mar  4 09:15\n"
    status = lsf((0, table, "")).scheduler.statuses([job("7")])["7"]
    assert (status.node, status.nodes, str(status)) == ("a", ("a", "b"), "RUN on a, b")
