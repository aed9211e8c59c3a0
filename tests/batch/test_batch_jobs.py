"""The shared layer, on the lab's LSF. A site's oddities are wrappers in front of its commands."""

import shlex
from pathlib import Path

import pytest

from seatrial import cleanup, evidence
from seatrial.clients.batch import Heartbeat, JobSpec, reach_each_node
from seatrial.clients.lsf import Lsf
from seatrial.errors import Blocked, Failed, Unreachable
from seatrial.ledger import Thing
from seatrial.systems import Systems

pytestmark = pytest.mark.lab


@pytest.fixture
def site(lab, make_run, tmp_path):
    """`site("timeouts.react=2s", bsub="...")` is LSF with that wrapper around `bsub`; `real` is the command."""
    section, made = lab("lsf")["lsf"], []
    programs, work = tmp_path / "bin", tmp_path / "it's a work folder"
    programs.mkdir()
    work.mkdir()

    def connect(*settings, keys=None, **wrappers):
        for name, body in wrappers.items():
            real = shlex.quote(f"{Path(section['profile']).parent}/bin/{name}")
            once = f"first() {{ mkdir {tmp_path}/first-{name} 2>/dev/null; }}"
            (programs / name).write_text(f'#!/bin/sh\nreal() {{ {real} "$@"; }}\n{once}\n{body}\n')
            (programs / name).chmod(0o755)
        keys = {**section, "setup": f"PATH={programs}:$PATH", "work_dir": str(work), **(keys or {})}
        made.append(Systems(make_run({"lsf": keys}, *settings)))
        return made[-1]["lsf"]

    yield connect
    for wrapper in programs.iterdir():
        wrapper.unlink()
    for systems in made:
        assert cleanup.remove(systems, systems.run.ledger.pending()) == []
        assert [thing for thing in systems["lsf"].leftovers() if systems.run.id in thing.name] == []
    assert list(work.iterdir()) == []


def test_many_jobs_cost_one_submission_each_and_one_status_command_a_look(site, tmp_path):
    jobs = site(bjobs=f'echo $# >>{tmp_path}/looks; real "$@"').jobs()
    outcomes = jobs.finish(jobs.submit_all([JobSpec("sum", f"echo $(({n} + 1)); exit {n}") for n in range(12)]))
    assert [(o.stdout, o.exit_code, o.ok) for o in outcomes] == [(f"{n + 1}\n", n, n == 0) for n in range(12)]
    assert (tmp_path / "looks").read_text().split()[0] == "13"


def test_a_job_has_its_files_variables_wrapper_and_limits(site, tmp_path):
    wrapper = 'env "SEEN=$SEATRIAL_FOLDER"'
    jobs = site(keys={"wrapper": wrapper, "time_limit": "90s"}, bsub=f'echo "$@" >{tmp_path}/argv; real "$@"').jobs()
    spec = JobSpec("all", 'cat in; printf %s "$A $SEEN"', variables={"A": "$(id) '"}, files={"in": b"bytes "})
    assert jobs.run(spec).stdout == f"bytes $(id) ' {jobs.folder}"
    assert (tmp_path / "argv").read_text().startswith("-t ")
    assert " -W 2 " in (tmp_path / "argv").read_text()
    assert jobs.run(JobSpec("bare", 'printf %s "$SEEN"', wrapped=False)).stdout == ""


def test_a_huge_output_is_cut_and_still_ends(site):
    outcome = site().jobs().run(JobSpec("huge", "head -c 9000000 /dev/zero | tr '\\0' x; echo end"))
    assert outcome.stdout.endswith("xend\n")
    assert len(outcome.stdout) < 5_000_000


@pytest.mark.parametrize(
    "ending", ["exit 0", "echo 'Communication time out. Job not submitted.' >&2; exit 255", "sleep 600"]
)
def test_a_submission_that_only_seems_to_fail_is_found_and_not_repeated(site, record, ending):
    system = site("timeouts.call=3s", bsub=f'real "$@" >/dev/null; {ending}')
    outcome = system.jobs().run(JobSpec("doubt"))
    assert outcome.ok
    assert len(system.scheduler.named(outcome.job.name)) == 1
    assert "had worked" in record.caveats[0]


def test_a_job_that_appears_after_its_submission_failed_is_removed_by_name(site, tmp_path):
    system = site("timeouts.retry=0.3s", bsub=f"echo 'Connection refused by server' >&2; echo >>{tmp_path}/tries")
    with pytest.raises(Unreachable, match=r"Connection refused.*not submitted again"):
        system.jobs().submit(JobSpec("late"))
    assert (tmp_path / "tries").read_text() == "\n"
    (tmp_path / "bin/bsub").unlink()
    (job,) = [thing for thing in system.run.ledger.pending() if thing.kind == "job"]
    assert all(result.ok for result in system.shell.run_all([["bsub", "-H", "-J", job.name, "true"]] * 2))
    system.remove([job])
    assert [status.state for status in system.scheduler.named(job.name)] == ["EXIT", "EXIT"]


@pytest.mark.parametrize("hiccup", ["echo 'Job <1> is not found' >&2; exit 255", "exit 255"])
def test_one_bad_listing_neither_ends_nor_fails_a_job(site, hiccup):
    outcome = site(bjobs=f'if first; then {hiccup}; fi; real "$@"').jobs().run(JobSpec("slow", "sleep 0.5; echo a"))
    assert (outcome.stdout, outcome.status.state) == ("a\n", "DONE")


def test_a_job_that_vanishes_has_not_succeeded(site):
    jobs = site("timeouts.react=0.5s", bjobs="echo 'Job <1> is not found' >&2; exit 255").jobs()
    with pytest.raises(Failed, match="no longer lists it, and it was not seen to finish"):
        jobs.run(JobSpec("lost", args=["-H"]))


def test_an_unknown_state_is_not_success(site):
    jobs = site("timeouts.start=1s", bjobs='real "$@" | sed "s/ DONE / NEWST /; s/ RUN / NEWST /"').jobs()
    with pytest.raises(Failed, match="did not finish within 1s: it is NEWST"):
        jobs.run(JobSpec("odd"))


def test_done_is_not_believed_of_a_script_that_never_ran(site):
    jobs = site("timeouts.react=1s", bsub='sed "1a exit 0" | real "$@"').jobs()
    with pytest.raises(Failed, match=r"is DONE.*but its script never ran"):
        jobs.run(JobSpec("idle"))


def test_an_unshared_folder_is_named_and_blocks_later_jobs_at_once(site):
    system = site("timeouts.react=1s", bsub='real "$@" -o /no/such/out -e /no/such/err')
    with pytest.raises(Failed, match="the work folder is not shared with lsf-"):
        system.jobs().run(JobSpec("first"))
    evidence.take_calls()
    with pytest.raises(Blocked, match="not shared"):
        system.jobs().run(JobSpec("second"))
    assert evidence.take_calls() == {}


def test_a_missing_work_folder_is_named(site):
    with pytest.raises(Blocked, match=r"work folder /no/such .* unusable: No such file"):
        site(keys={"work_dir": "/no/such"}).jobs().run(JobSpec("none"))


def test_waiting_behind_other_work_is_blocked_with_the_schedulers_reason(site):
    jobs = site("timeouts.pending=0.5s").jobs()
    with pytest.raises(Blocked, match=r"still PEND after 0.5s: .*reserving resource \(ngpus_physical\)"):
        jobs.run(JobSpec("big", gpus=99))


def test_a_sweep_names_what_it_could_not_reach(site):
    bsub = """case "$*" in
        *lsf-2*) real "$@" -gpu num=99 ;;
        *lsf-3*) echo 'lsf-3: Host or host group is not used by the queue. Job not submitted.' >&2; exit 255 ;;
        *) real "$@" ;;
    esac"""
    system = site(keys={"node_patience": "2s"}, bsub=bsub)
    sweep = reach_each_node(system.jobs())
    assert (sweep.reached, list(sweep.busy), list(sweep.closed), sweep.failed) == (["lsf-1"], ["lsf-2"], ["lsf-3"], {})
    assert not [status for status in system.scheduler.unfinished() if system.run.id in status.name]
    with pytest.raises(Blocked, match="1 of 2 nodes could not be tried: lsf-2"):
        sweep.require_complete()


def test_a_sweep_sees_a_job_run_on_the_wrong_node_and_spares_ignored_ones(site):
    sweep = reach_each_node(site(keys={"ignore_nodes": ["*-3"]}, bsub='real "$@" -m lsf-1').jobs())
    assert sweep.reached == ["lsf-1"]
    assert list(sweep.failed) == ["lsf-2"]
    assert "ran on lsf-1" in sweep.failures


def test_a_file_that_only_looks_frozen_is_no_proof_of_a_stop(site, monkeypatch):
    heartbeat = Heartbeat(site("timeouts.react=1s").jobs())
    cached = heartbeat.beats()
    with monkeypatch.context() as patch:
        patch.setattr(heartbeat, "beats", lambda: cached)
        heartbeat.wait_until_still(after="bstop")
    with pytest.raises(Failed, match="never stopped: its file looked frozen"):
        heartbeat.wait_until_beating_again(after="bresume")


def test_a_container_that_escapes_the_signal_is_caught(site):
    lsf = Lsf(site("timeouts.react=1s", keys={"wrapper": "setsid -w"}))
    heartbeat = lsf.heartbeat()
    lsf.bstop(heartbeat.job)
    with pytest.raises(Failed, match=r"USUSP.*kept running") as raised:
        heartbeat.wait_until_still(after="bstop")
    assert "wrapper" in raised.value.hint

    lsf.jobs.system.remove([thing for thing in lsf.jobs.system.run.ledger.pending() if thing.kind == "folder"])
    lsf.jobs.system.scheduler.control("bresume", heartbeat.job)
    assert lsf.jobs.wait_for(heartbeat.job, "failed", within=20).ended, "without its folder, a heartbeat ends by itself"


def test_another_process_finds_and_removes_what_is_left_and_nothing_else(site):
    first, other = site(), site()
    jobs = first.jobs()
    job = jobs.submit(JobSpec("left", args=["-H"]))
    bystander = other.jobs().submit(JobSpec("alive", args=["-H"]))
    stranger = Path(jobs.folder).with_name("seatrial-notes-lsf")
    stranger.mkdir()

    found = [thing for thing in other.leftovers() if other.run.id not in thing.name]
    found = [thing for thing in found if thing.kind == "folder" or first.run.id in thing.name]
    assert set(found) == set(first.run.ledger.pending())
    other.remove([*found, Thing("lsf", "job", first.run.name("never"))])

    assert [status.state for status in jobs.look([job, bystander])] == ["EXIT", "PSUSP"]
    assert not Path(jobs.folder).exists()
    with pytest.raises(Failed, match="so it is not removed"):
        other.remove([Thing("lsf", "folder", stranger.name, str(stranger.parent))])
    stranger.rmdir()


def test_a_job_that_will_not_go_fails_the_clean_up(site):
    jobs = site("timeouts.cleanup=0.5s", bkill="echo 'Job <1> is being terminated'").jobs()
    with pytest.raises(Failed, match=r"cancelled job to end.*is PSUSP"):
        jobs.discard([jobs.submit(JobSpec("stuck", args=["-H"]))])


def test_gpus_that_this_run_holds_count_as_free_to_it_alone(site):
    ours, theirs = site(), site()
    jobs = ours.jobs()
    jobs.wait_until_running(jobs.submit(JobSpec("hold", "sleep 600", node="lsf-2", gpus=3)))
    assert (ours.free_gpus()["lsf-2"], theirs.free_gpus()["lsf-2"]) == (4, 1)


def test_doctor_and_survey_describe_the_cluster_and_create_nothing(site):
    system = site()
    findings = list(system.examine())
    assert not [finding for finding in findings if finding.level == "problem"]
    assert any("of 12 GPUs are free" in finding.text for finding in findings)
    assert system.survey() == {
        "cluster": "lab",
        "masters": ["lsf-1", "lsf-2"],
        "hosts": ["lsf-1", "lsf-2", "lsf-3"],
        "gpu_hosts": {"lsf-1": 4, "lsf-2": 4, "lsf-3": 4},
    }
    assert system.run.ledger.pending() == []
