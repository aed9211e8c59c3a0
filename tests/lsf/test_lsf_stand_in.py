"""The stand-in against what volclava was recorded to answer."""

import re

import pytest

from seatrial.lab.lsf.cluster import Cluster
from seatrial.lab.lsf.commands import Call, answer


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.setenv("SEATRIAL_LAB_DIR", str(tmp_path / "lab"))
    cluster = Cluster(tmp_path / "spool", "")
    return lambda *argv: answer(cluster, Call(list(argv), {"LSF_ENVDIR": "/"}, "/", b""))


def reply(entry):
    return entry["rc"], entry["stdout"], entry["stderr"]


def test_an_idle_cluster_refuses_word_for_word(ask, recordings):
    names = ["idle_bjobs", "idle_bjobs_a", "idle_bjobs_w", "idle_bjobs_p", "idle_bhist", "bjobs_illegal_id"]
    names += [f"{command}_unknown_job" for command in ("bjobs", "bkill", "bstop", "bresume", "btop", "bpeek", "bhist")]
    names += ["bjobs_unknown_name", "bkill_unknown_name", "bsub_bad_queue", "bsub_bad_host", "bsub_no_command"]
    for name in names:
        assert ask(*recordings[name]["argv"]) == reply(recordings[name]), name


def test_a_pending_jobs_life_is_answered_word_for_word(ask, recordings):
    steps = ["bsub_hold", "btop_held", "bpeek_pending", "bresume_psusp", "bstop_pending", "bkill_held"]
    for name in steps:
        entry = recordings[name]
        status, *texts = reply(entry)
        argv = [re.sub(r"^\d+$", "101", word) for word in entry["argv"]]
        assert ask(*argv) == (status, *(re.sub(r"<\d+>", "<101>", text) for text in texts)), name


@pytest.mark.parametrize("name", ["idle_bhosts_w", "idle_bqueues_w", "idle_lsload_w", "walk_bjobs_w"])
def test_tables_have_the_recorded_headers(ask, recordings, name):
    ask("bsub", "-H", "true")
    assert ask(*recordings[name]["argv"])[1].splitlines()[0] == recordings[name]["stdout"].splitlines()[0]
