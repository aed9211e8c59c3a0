"""Limits, stalls and slow scheduling, with scripts that stand in for LSF's commands."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from seatrial import waiting
from seatrial.clients.batch import JobSpec
from seatrial.clients.batch.calls import Outages, Pace, SharedQuery
from seatrial.clients.batch.model import OwnLimit, QueueFull, Status, Unscheduled
from seatrial.clients.lsf.system import connect
from seatrial.clients.slurm import commands
from seatrial.errors import Blocked, DidNotStart, NotApplicable, Transient
from seatrial.workload import Workload

ACCEPT = 'echo "$@" >>$HERE/accepted; echo "Job <$(wc -l <$HERE/accepted)> is submitted to queue <q>."'
FULL = "{ echo 'Pending job threshold reached. Job not submitted.' >&2; exit 255; }"
NO_JOB = "echo 'No job found' >&2; exit 255"


@pytest.fixture
def site(make_run, tmp_path):
    """LSF after its preflight, with these scripts as its commands."""

    def make(*settings, keys=None, **scripts):
        for name, body in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\nHERE={tmp_path}\n{body}\n")
            (tmp_path / name).chmod(0o755)
        section = {"host": "local://", "setup": f"PATH={tmp_path}:$PATH", "work_dir": str(tmp_path), **(keys or {})}
        run = make_run({"lsf": section}, *settings)
        run.once("preflight-lsf", dict)
        return connect(run)

    return make


def accepted(tmp_path):
    return (tmp_path / "accepted").read_text().splitlines()


def test_a_sweep_takes_its_nodes_in_turn_and_submits_none_twice(site, tmp_path, monkeypatch):
    bsub = f"mkdir $HERE/slot1 2>/dev/null || mkdir $HERE/slot2 2>/dev/null || {FULL}; {ACCEPT}"
    jobs = site(bsub=bsub, bjobs=NO_JOB, bkill=":").jobs()

    def settle(batch, **_):
        for slot in tmp_path.glob("slot?"):
            slot.rmdir()
        return [job.spec.node for job in batch]

    monkeypatch.setattr(jobs, "settle", settle)
    assert jobs.attempt([JobSpec("reach", node=node) for node in "abcde"]) == list("abcde")
    assert len(accepted(tmp_path)) == 5


def test_a_check_that_needs_more_jobs_than_the_limit_is_blocked_with_the_reason(site):
    with pytest.raises(QueueFull, match=r"leaves no room for this check.*threshold reached"):
        site(bsub=FULL, bjobs=NO_JOB).jobs().submit(JobSpec("one"))


def test_a_job_waits_for_the_room_that_another_check_holds(site, tmp_path, monkeypatch):
    system = site(bsub=f"[ -e $HERE/room ] || {FULL}; {ACCEPT}")
    listings = [[Status("9", "RUN", "running", system.run.name("other"))]] * 3

    def unfinished():
        if not listings:
            (tmp_path / "room").touch()
        return listings.pop() if listings else []

    monkeypatch.setattr(system.scheduler, "unfinished", unfinished)
    assert system.jobs().submit(JobSpec("one")).id == "1"


@pytest.fixture
def one_at_a_time(site, monkeypatch):
    """Jobs that wait on a limit for our user, beside those that the test puts into `running`."""
    system, running = site("timeouts.pending=5m", bsub=ACCEPT, bjobs=NO_JOB), []
    reason = "User has reached the per-user job slot limit of the queue"
    waits = Status("", "PEND", "pending")
    monkeypatch.setattr(system.scheduler, "statuses", lambda jobs: {job.id: waits for job in jobs})
    monkeypatch.setattr(system.scheduler, "pending_reasons", lambda jobs: {job.id: reason for job in jobs})
    for listing in ("unfinished", "in_order"):
        monkeypatch.setattr(system.scheduler, listing, lambda: [Status("9", "RUN", "running", n) for n in running])
    return system.jobs(), running


def test_two_jobs_at_once_do_not_apply_where_a_user_may_run_one(one_at_a_time):
    jobs, running = one_at_a_time
    first, second = jobs.submit_all([JobSpec("look", patience=0.01)] * 2)
    running.append(first.name)
    with pytest.raises(NotApplicable, match="per-user job slot limit"):
        jobs.wait_until_running(second)


def test_a_job_outwaits_this_runs_other_jobs_but_not_the_users(one_at_a_time, monkeypatch):
    jobs, running = one_at_a_time
    job = jobs.submit(JobSpec("reach", patience=0.01))
    ahead, is_moving = ["thesis", jobs.system.run.name("other")], jobs.turns.is_moving

    def next_turn():
        running[:] = [ahead.pop()]
        return is_moving()

    monkeypatch.setattr(jobs.turns, "is_moving", next_turn)
    assert isinstance(jobs.settle([job])[0], OwnLimit)
    assert not ahead


def test_slow_submissions_do_not_share_one_deadline(site, tmp_path):
    jobs = site("timeouts.call=1s", bsub=f"sleep 0.3; {ACCEPT}").jobs()
    assert [job.id for job in jobs.submit_all([JobSpec("a")] * 6)] == list("123456")


@pytest.mark.parametrize(("complaint", "sent"), [("Connection refused by server", 1), ("Communication time out", 0)])
def test_only_a_job_that_never_reached_the_controller_is_sent_again(site, tmp_path, complaint, sent):
    away = "mkdir $HERE/$(basename $0).away 2>/dev/null && { echo '%s' >&2; exit 255; }"
    (tmp_path / "accepted").touch()
    system = site("timeouts.retry=0.1s", bsub=f"{away % complaint}; {ACCEPT}", bjobs=f"{away % complaint}; {NO_JOB}")
    if sent:
        system.jobs().submit(JobSpec("one"))
    else:
        with pytest.raises(Blocked, match="not submitted again"):
            system.jobs().submit(JobSpec("one"))
    assert len(accepted(tmp_path)) == sent


def test_a_controller_that_has_answered_may_be_away_once_for_the_whole_run(make_run):
    run = make_run({"lsf": {"host": "local://"}}, "timeouts.retry=0.01s", "timeouts.restart=10m")
    outages, answers = Outages(run, "lsf"), iter([None, None, "back"])
    assert outages.patience == 0.01
    run.once("preflight-lsf", dict)

    def ask():
        if answer := next(answers, None):
            return answer
        raise Transient("silent")

    assert (outages.retrying(ask), outages.patience) == ("back", 600)
    mark = run.folder.path / "lsf-silent-since"
    mark.touch()
    os.utime(mark, (time.time() - 600,) * 2)
    with pytest.raises(Transient):
        outages.retrying(ask)


def test_all_workers_share_one_rate(make_run, monkeypatch):
    run, pauses = make_run({"lsf": {"host": "local://"}}), []
    monkeypatch.setattr(waiting, "sleep", pauses.append)
    one, other = Pace(run, "lsf"), Pace(run, "lsf")
    one.limit(0.01, 2)
    for pace, command in (one, "bjobs"), (other, "cd x && bsub"), (one, "cat bjobs"), (other, "bjobs"), (one, "bjobs"):
        pace.before([command], ["bjobs", "bsub"])
    assert [round(pause, -2) for pause in pauses] == [100, 200]
    assert commands.rate_limit("enable_configless,rl_enable,rl_refill_rate=8,rl_bucket_size=50") == (6, 25)
    assert commands.rate_limit("rl_bucket_size=50") is None


def test_threads_that_ask_meanwhile_share_the_next_status_command_and_its_error(make_run, monkeypatch):
    pace, commands, pauses = Pace(make_run({"lsf": {"host": "local://"}}), "lsf"), [], []
    pace.limit(0.01, 1)
    monkeypatch.setattr(waiting, "sleep", pauses.append)

    def command(jobs):
        commands.append(sorted(jobs))
        if len(commands) > 1:
            raise Transient("silent")
        later.extend(pool.submit(query.ask, [job]) for job in "bcd")
        waiting.wait("them to ask", lambda: query._next and len(query._next[0]) == 3, within=60, pause=time.sleep)
        return "first"

    query, later = SharedQuery(command, pace), []
    with ThreadPoolExecutor(3) as pool:
        assert query.ask(["a"]) == "first"
    assert commands == [["a"], ["b", "c", "d"]]
    assert [future.exception().reason for future in later] == ["silent"] * 3
    assert [round(pause, -2) for pause in pauses] == [0, 500]  # a fifth of the rate


def test_refused_threads_wait_for_room_one_at_a_time_and_all_get_it(site, tmp_path, monkeypatch):
    jobs = site(bsub=f"mkdir $HERE/slot 2>/dev/null || {FULL}; {ACCEPT}", bjobs=NO_JOB).jobs()
    waiters = []

    def wait_for_room(*_):
        waiters.append(None)
        time.sleep(0.05)
        assert len(waiters) == 1
        waiters.pop()
        (tmp_path / "slot").rmdir()

    monkeypatch.setattr(jobs.turns, "_wait_for_room", wait_for_room)
    jobs.submit(JobSpec("first"))
    assert sorted(job.id for job in waiting.side_by_side(jobs.submit, [JobSpec("more")] * 4)) == list("2345")


@pytest.mark.parametrize(("interval", "kind"), [(120, Unscheduled), (10, DidNotStart)])
def test_a_scheduler_has_stalled_only_if_it_has_missed_its_own_intervals(site, interval, kind):
    bjobs = "echo '1 PEND'; echo ' New job is waiting for scheduling;'"
    jobs = site(bsub=ACCEPT, bjobs=bjobs, bparams=f"echo 'MBD_SLEEP_TIME used for calculations: {interval} s'").jobs()
    assert type(jobs.why_waiting([jobs.submit(JobSpec("one"))], 300)[0]) is kind


def test_a_login_hosts_habits_change_nothing(site, tmp_path):
    habits = f'PATH={tmp_path}:$PATH; export HOME=/no/such CDPATH=.; set -Cf; cd() {{ command cd "$@" && ls; }}'
    system = site(keys={"setup": habits}, bsub=ACCEPT, bjobs=NO_JOB)
    jobs = system.jobs()
    assert [jobs.submit(JobSpec("again")).id for _ in range(2)] == ["1", "2"]
    assert [f"{thing.where}/{thing.name}" for thing in system.leftovers()] == [jobs.folder]
    assert system.folders.root() == str(tmp_path)


def test_ignore_nodes_fits_a_name_with_or_without_its_domain(site):
    section = site(keys={"ignore_nodes": ["a", "b.example.org", "c-?"]}).section
    assert list(filter(section.ignores, ["a.example.org", "b", "c-1.example.org", "ab"])) == [
        *("a.example.org", "b", "c-1.example.org")
    ]


def test_a_job_for_whole_idle_nodes_waits_for_the_schedulers_next_pass(site):
    bhosts = 'case "$*" in *-gpu*) ;; *) echo HOST_NAME STATUS MAX NJOBS; echo a ok 8 0;; esac'
    launcher = site(bsub=ACCEPT, bhosts=bhosts).launcher()
    launch = launcher.start(launcher.request(Workload("true", nodes=["a"], exclusive=True, patience=0)))
    assert launch.job.spec.patience == 60
