"""Whole runs, and the standings that they give: on the lab's Slurm, which is real, and on its LSF stand-in."""

import getpass
import json
import shlex
import subprocess
import time
from contextlib import ExitStack

import pytest

from seatrial.lab import visiting
from seatrial.lab.proving import run_suite

pytestmark = pytest.mark.lab

LISTED = ["-k", "no_node_is_down or no_host_is_down"]
REACHED = ["-k", "no_node_is_down or no_host_is_down or reach_each"]
SWEPT = ["-k", "no_node_is_down or no_host_is_down or reach_each or every_gpu_is_there"]


class Site:
    """One scheduler, with what its administrator does to it. Everything is undone after the test."""

    def __init__(self, name, profile, folder, undo):
        self.name, self._folder, self._undo = name, folder, undo
        self._profile = {name: profile[name], "gpus": {"stand_in": True}}
        self._facts = visiting.status()[name]["facts"]

    def admin(self, line, undo=""):
        command = ["sh", "-c", f". {shlex.quote(self._profile[self.name]['profile'])}; {line}"]
        answer = subprocess.check_output(command, text=True, timeout=30).strip()
        if undo:
            self._undo.callback(self.admin, undo)
        return answer

    def wrap(self, command, script):
        """Put a script in front of a command, which it calls as `real`."""
        (self._folder / command).write_text(f'#!/bin/sh\nreal() {{ {self._facts["bin"]}/{command} "$@"; }}\n{script}\n')
        (self._folder / command).chmod(0o755)

    def reserve(self, label, *numbers, ours=True, later=False, flags="MAINT,IGNORE_JOBS"):
        nodes = [f"{self.name}-{number}" for number in numbers]
        if self.name == "slurm":
            user = self.admin("sbatch -H -J who -o /dev/null --wrap=: >&2; squeue -h -n who -o %u; scancel -n who")
            start = "now+2hours" if later else "now"
            self.admin(
                f"scontrol create reservation ReservationName={label} Nodes={','.join(nodes)} "
                f"Users={user if ours else 'daemon'} StartTime={start} Duration=60 Flags={flags}",
                f"scontrol delete ReservationName={label}",
            )
        else:
            begin, end = (time.strftime("%H:%M", time.localtime(time.time() + s)) for s in (3600 * later - 60, 7200))
            user = getpass.getuser() if ours else "another"
            self.admin(f"brsvadd -N {label} -m '{' '.join(nodes)}' -u {user} -b {begin} -e {end}", f"brsvdel {label}")

    def take_down(self, *numbers):
        if self.name == "slurm":
            for number in numbers:
                update = f"scontrol update NodeName=slurm-{number}"
                self.admin(f"{update} State=DRAIN Reason=fan", f"{update} State=RESUME || :")
        else:
            self.wrap("bhosts", f"real \"$@\" | sed -E 's/^(lsf-{list(numbers)} +)ok/\\1unreach/'")

    def run(self, *arguments, top=None, **keys):
        section = {**self._profile[self.name], "setup": f"PATH={self._folder}:$PATH", **keys}
        (self._folder / "site.yaml").write_text(json.dumps({**self._profile, self.name: section, **(top or {})}))
        return run_suite(["-m", self.name, *arguments], str(self._folder / "site.yaml"))


@pytest.fixture(params=["slurm", pytest.param("lsf", marks=pytest.mark.long)])
def site(request, lab, tmp_path):
    with ExitStack() as undo:
        yield Site(request.param, lab(request.param), tmp_path, undo)


only_slurm = pytest.mark.parametrize("site", ["slurm"], indirect=True)


def result(run):
    """The verdict, and by its number each node's cause, or its standing if it has passed or is waived."""
    said = {n.name[-1]: n.cause if n.standing in ("failed", "unproven") else n.standing for n in run.nodes}
    print(*(f"{check.outcome} {check.id}: {check.reason} {check.hint}" for check in run.checks), *run.nodes, sep="\n")
    return run.verdict, said


def hints(run):
    return " ".join(check.hint for check in run.checks)


def test_new_nodes_that_are_closed_to_users_are_accepted_with_one_command(site, tmp_path):
    site.reserve("delivery", 2, 3)
    submit = {"slurm": "sbatch", "lsf": "bsub"}[site.name]
    site.wrap(submit, f'echo "$*" >>{tmp_path}/sent; real "$@"')

    run = site.run("--nodes", f"{site.name}-[2-3]", reservation="delivery", ignore_nodes=["*-3"])

    assert result(run) == ("accepted", {"2": "passed", "3": "passed"})
    assert [gpu.standing for node in run.nodes for gpu in node.gpus] == ["passed"] * 8
    for job in (tmp_path / "sent").read_text().splitlines():
        assert "delivery" in job
        assert f"{site.name}-2" in job or f"{site.name}-3" in job


@only_slurm
def test_a_repaired_node_is_returned_with_one_command_once_it_is_reserved_and_resumed(site):
    site.take_down(2)
    drained = site.run("--nodes", "slurm-2", *REACHED)
    assert result(drained) == ("rejected", {"2": "unavailable"})
    assert "scontrol create reservation ReservationName=acceptance Nodes=slurm-2 " in hints(drained)

    site.reserve("acceptance", 2)
    site.admin("scontrol update NodeName=slurm-2 State=RESUME")

    assert result(site.run("--nodes", "slurm-2", reservation="acceptance")) == ("accepted", {"2": "passed"})


def test_a_reservation_that_we_cannot_use_blocks_and_says_why(site):
    site.reserve("theirs", 1, ours=False)
    site.reserve("tomorrow", 2, later=True)
    for label, node, words in (
        ("none", 3, "no such reservation"),
        ("tomorrow", 2, "not active"),
        ("theirs", 1, {"slurm": "Access denied", "lsf": "cannot be used"}[site.name]),
    ):
        run = site.run("--nodes", f"{site.name}-{node}", "-k", "reach_each", reservation=label)
        assert result(run) == ("inconclusive", {str(node): "no_access"})
        (check,) = (check for check in run.checks if "reach_each" in check.id)
        assert (check.outcome, words in check.reason) == ("blocked", True)
        assert f"{site.name}.reservation" in check.reason + check.hint


def test_closed_nodes_leave_the_run_inconclusive(site):
    if site.name == "slurm":
        site.reserve("upgrade", 2, 3, ours=False)
    else:
        site.wrap("bhosts", "real \"$@\" | sed -E 's/^(lsf-[23] +)ok/\\1closed_Adm/'")
    assert result(site.run(*REACHED)) == ("inconclusive", {"1": "passed", "2": "closed", "3": "closed"})


def test_anothers_reservation_holds_nothing_back_and_an_ignored_node_is_out_of_scope(site):
    site.reserve("course", 2, ours=False, flags="IGNORE_JOBS")
    site.take_down(3)
    declared = {"gpus": {"stand_in": True, "inventory": [{"nodes": [f"{site.name}-{n}" for n in (1, 2, 3)]}]}}
    run = site.run(*SWEPT, top=declared, ignore_nodes=["*-3"])
    assert result(run) == ("accepted", {"1": "passed", "2": "reserved"})


def test_gpu_jobs_that_the_site_refuses_on_two_nodes_are_neither_busy_nor_a_fault(site):
    submit, asks, refusal = {
        "slurm": ("sbatch", "--gres", "sbatch: error: Batch job submission failed: Invalid account for GPUs"),
        "lsf": ("bsub", "-gpu", "No GPUs for this project. Request aborted by esub. Job not submitted."),
    }[site.name]
    site.wrap(submit, f'case "$*" in *{site.name}-[23]*{asks}*) echo "{refusal}" >&2; exit 1 ;; esac; real "$@"')
    run = site.run(*SWEPT)
    assert result(run) == ("inconclusive", {"1": "passed", "2": "no_access", "3": "no_access"})
    assert refusal in run.nodes[1].reason


@only_slurm
def test_gpus_that_count_as_used_on_an_idle_node_are_a_fault(site):
    site.wrap("sinfo", "real \"$@\" | sed -E '/^slurm-3/s/gpu:h100:0/gpu:h100:4/'")
    run = site.run(*REACHED)
    assert result(run) == ("rejected", {"1": "passed", "2": "passed", "3": "faulty"})
    assert "counts 4 of its 4 GPUs as used, and no job is on it" in run.nodes[2].reason


@pytest.mark.long
def test_a_waiver_for_one_node_lets_the_whole_suite_pass_and_covers_no_second(site):
    waiver = {"waivers": [{"nodes": [f"{site.name}-3"], "reason": "fan on order", "expires": "2099-01-01"}]}
    site.take_down(3)
    assert result(site.run("-n", "3", top=waiver)) == ("accepted", {"1": "passed", "2": "passed", "3": "waived"})

    site.take_down(2, 3)
    assert result(site.run(*LISTED, top=waiver)) == (
        "rejected",
        {"1": "not_selected", "2": "unavailable", "3": "waived"},
    )
    allowed = site.run("-k", "is_down or cluster_is_the_expected_one", top={"max_unavailable": 2})
    assert result(allowed) == ("accepted", {"1": "not_selected", "2": "unavailable", "3": "unavailable"})


def test_smoke_checks_prove_no_node(site):
    assert result(site.run("-m", f"{site.name} and smoke")) == ("accepted", dict.fromkeys("123", "not_selected"))


def test_a_listing_without_nodes_fails(site):
    site.wrap(*{"slurm": ("sinfo", ":"), "lsf": ("bhosts", 'real "$@" | head -1')}[site.name])
    run = site.run(*LISTED)
    assert run.verdict == "rejected"
    assert any("lists no node" in check.reason for check in run.checks if check.outcome == "failed")


def test_gpus_that_have_all_vanished_from_the_gpu_queue_are_rejected(site):
    if site.name == "slurm":
        site.wrap("sinfo", "real \"$@\" | sed -E 's/gpu:h100:[^|]*/(null)/g'")
        keys = {"gpu_partition": "main"}
    else:
        site.wrap("bhosts", 'case "$*" in *-gpu*) ;; *) real "$@" ;; esac')
        keys = {"gpu_queue": "normal", "gpu_hosts": {}}
    run = site.run("-k", "every_gpu_is_there", **keys)
    assert result(run)[0] == "rejected"
