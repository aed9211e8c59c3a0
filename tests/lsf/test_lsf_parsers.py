"""The parsers against volclava's recordings, IBM 10.1.0.0's tables, and shapes that have broken other drivers."""

import re
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.clients.batch.heartbeat import read_beats
from seatrial.clients.lsf import messages, tables
from seatrial.errors import Busy, DidNotStart, Failed, NotAllowed, Transient, Trouble

JOBS = "JOBID   USER    STAT  QUEUE      FROM_HOST   EXEC_HOST   JOB_NAME   SUBMIT_TIME\n"
HOSTS = "HOST_NAME STATUS JL/U MAX NJOBS RUN SSUSP USUSP RSV\n"
OURS = "seatrial-abcdefgh-6b2e026c-ps7mb-later"
WORD = st.from_regex(r"[a-z][a-z0-9_.-]{0,30}", fullmatch=True)


def brief(text):
    return [(job.id, job.phase, job.node, job.name) for job in tables.jobs(text)]


def test_every_recorded_table_is_read_in_full(recordings):
    read = 0
    for entry in recordings.values():
        text, lines = entry["stdout"], entry["stdout"].splitlines()
        if entry["argv"][0] == "bjobs" and re.match("JOBID +USER +STAT", text):
            expected = re.findall(r"^(\d+) +\S+ +(\S+)", text, re.MULTILINE)
            assert [(job.id, job.state) for job in tables.jobs(text)] == expected, entry["name"]
        elif entry["argv"][0] == "bhosts" and text.startswith("HOST_NAME"):
            assert [[host.name, host.state] for host in tables.hosts(text)] == [ln.split()[:2] for ln in lines[1:]]
        elif text.startswith("QUEUE_NAME"):
            assert [queue.status for queue in tables.queues(text)] == [line.split()[2] for line in lines[1:]]
        else:
            continue
        read += 1
    assert read > 40


def test_every_recorded_submission_gives_its_id_or_a_cause(recordings, recorded):
    for name in (name for name, entry in recordings.items() if entry["argv"][0] == "bsub"):
        result = recorded(name)
        if "is submitted" in result.text:
            assert f"<{messages.submitted_id(result.text, result.status, result.said)}>" in result.text
            continue
        with pytest.raises(Trouble) as raised:
            messages.submitted_id(result.text, result.status, result.said)
        assert isinstance(raised.value, Transient) == bool(re.search("frozen|down|quiet", name)), name
        assert isinstance(raised.value, NotAllowed) != isinstance(raised.value, Transient), name


@pytest.mark.parametrize(
    "before", ["No memory request given, using 2048 MB\n", "Cannot connect to LSF. Please wait ...\n" * 2]
)
def test_notices_ahead_of_the_id_are_passed_over(before):
    assert messages.submitted_id(f"{before}Job <7001> is submitted to default queue <normal>.\n", 0, "") == "7001"


@pytest.mark.parametrize(
    ("text", "status", "in_doubt"),
    [
        ("", 0, True),
        ("Request from non-LSF host rejected", 255, True),
        ("sh: line 3: bsub: command not found", 127, False),
    ],
)
def test_no_id_is_never_success(text, status, in_doubt):
    with pytest.raises(Failed, match=re.escape(text) or "no job id") as raised:
        messages.submitted_id(text, status, text)
    assert isinstance(raised.value, Transient) == in_doubt


def test_a_refusal_is_the_sites_and_names_the_key():
    text = "Reservation demo cannot be used. Job not submitted."
    with pytest.raises(NotAllowed, match=text) as raised:
        messages.submitted_id(text, 0, text)
    assert "lsf.reservation" in raised.value.hint


def test_awkward_job_rows():
    text = JOBS + textwrap.dedent(f"""\
        7005    alice   RUN   normal     login1      8*node01    *olver_big Mar  4 09:15
                                                     8*node02
        7006    alice   PEND  normal     login1                  post step  Mar  4 09:16
        7007    alice   RUN   normal     login1 node01:node01:node01 mpi Mar  4 09:16 2026
        7008    alice   PEND  normal     login1      node03      {OURS} Mar  4 09:16
        7013 alice UNKWN normal login1 node03 align Mar  4 09:20
        7014 alice ZOMBI normal login1 node03 align Mar  4 09:20
        """)
    assert brief(f"Maintenance on Friday\n{text}") == [
        ("7005", "running", "node01", "*olver_big"),
        ("7006", "pending", "", "post step"),
        ("7007", "running", "node01", "mpi"),
        ("7008", "pending", "node03", OURS),
        ("7013", "unknown", "node03", "align"),
        ("7014", "unknown", "node03", "align"),
    ]


def test_added_columns_are_passed_over(recorded):
    header = JOBS.strip() + " PROJ_NAME CPU_USED MEM SWAP PIDS START_TIME FINISH_TIME SLOTS\n"
    row = "1 alice RUN normal login1 node01 a b 03/04-09:15:01 default 000:00:00.00 1 2 3 03/04-09:15:02 - 1\n"
    assert brief(header + row) == [("1", "running", "node01", "a b")]
    assert brief(recorded("bjobs_W").stdout) == brief(recorded("walk_bjobs_w").stdout)


@pytest.mark.parametrize("text", ["7007 normal smoke RUN node01\n", "JOBID QUEUE JOB_NAME STAT\n7 a b RUN\n", "{}"])
def test_a_sites_own_columns_are_refused(text):
    with pytest.raises(tables.ForeignTable, match="no header with JOBID, STAT, JOB_NAME"):
        tables.jobs(text)


def test_ibm_10_1_0_0():
    assert messages.identity(
        "IBM Spectrum LSF Community Edition 10.1.0.0, Jun 15 2016\nCopyright IBM Corp. 1992, 2016.\n"
        "My cluster name is cluster1\nMy master name is sys-1.example.com\n"
    ) == messages.Identity("IBM Spectrum LSF Community Edition 10.1.0.0", "cluster1", "sys-1.example.com")
    assert brief(
        "JOBID USER STAT QUEUE FROM_HOST EXEC_HOST JOB_NAME SUBMIT_TIME\n"
        "2 u001749 RUN normal sys-87548.d sys-87549.d *ch_size=8 Jun 8 03:56\n"
        "5 u001749 PEND short sys-87548.d *ch_size=8 Jun 8 04:14\n"
        "3 u001749 EXIT normal sys-87548.d - help Jun 8 04:02\n"
    ) == [
        ("2", "running", "sys-87549.d", "*ch_size=8"),
        ("5", "pending", "", "*ch_size=8"),
        ("3", "failed", "", "help"),
    ]
    history = messages.history(
        "Job <2>, User <u>, Project <default>, Command <echo Done successfully>\n"
        "Thu Jun 8 03:56:31: Submitted from host <sys-1>, to Que\nue <normal>, CWD <$HOME>;\n"
        "Thu Jun 8 04:17:46: Dispatched 1 Task(s) on Host(s) <sys-1.\ncom>, Allocated 1 Slot(s);\n"
        "Thu Jun 8 04:17:46: Starting (Pid 25530);\n"
        "Summary of time in seconds spent in various states by Thu Jun 8 04:19:36\n"
    )
    assert (history.stages, history.exit_code) == (["submitted", "dispatched", "started"], None)
    assert history.events[0] == "Submitted from host <sys-1>, to Queue <normal>, CWD <$HOME>;"


@pytest.mark.parametrize(
    ("row", "condition", "busy"),
    [
        ("ok - 1 0", "up", False),
        ("ok - - 0", "up", False),
        ("closed - 1 1", "up", True),
        ("closed_Full - 4 4", "up", True),
        ("closed_Excl - 4 1", "up", True),
        ("closed - 4 1", "closed", False),
        ("closed_Adm - 4 4", "closed", False),
        ("closed_Full - 0 0", "closed", False),
        ("closed_LIM - 4 0", "down", False),
        ("unavail - 1 0", "down", False),
        ("unreach - 1 1", "down", False),
        ("splendid - 1 0", "down", False),
    ],
)
def test_a_full_host_is_not_a_broken_one(row, condition, busy):
    (host,) = tables.hosts(f"{HOSTS}node {row} 0 0 0 0\n")
    assert (host.condition, host.busy) == (condition, busy)


def test_gpu_listing():
    text = textwrap.dedent("""\
        HOST_NAME   GPU_ID    MODEL   MUSED  MRSV  NJOBS  RUN  SUSP  RSV
        gpu-a            0  A100_80    1.1G    0M      2    2     0    0
                         1  A100_80      0M    0M      0    0     0    0
        cpu-a            -        -       -     -      -    -     -    -
        gpu-b            0  Tesla T4     0M    0M      0    0     0    0
        """)
    assert tables.gpus(text) == {"gpu-a": tables.Cards(2, 1), "gpu-b": tables.Cards(1, 0)}


@pytest.mark.parametrize(
    ("name", "stages", "code"),
    [
        ("bhist_l_done", "submitted, dispatched, started, done", 0),
        ("bhist_l_exit_3", "submitted, dispatched, started, exited", 3),
        ("bhist_l_killed_pending", "submitted, exited", None),
        ("bjobs_l_runlimit", "submitted, started, exited", 140),
        ("bjobs_l_killed_hard", "submitted, started, exited", None),
        ("bhist_unknown_job", "nothing", None),
    ],
)
def test_recorded_histories(recorded, name, stages, code):
    history = messages.history(recorded(name).stdout)
    assert (str(history), history.exit_code) == (stages, code)


def test_other_recorded_prose(recorded):
    assert messages.identity(recorded("idle_lsid").stdout).version == "volclava project 2.2"
    assert messages.identity(recorded("all_down_lsid").stdout) is None
    assert list(tables.loads(recorded("idle_lsload_w").stdout).values()) == ["ok", "unavail"]
    assert messages.master_list('#LSF_MASTER_LIST=old\nLSF_MASTER_LIST="a b" # two\n') == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "job", "kind"),
    [
        ("bjobs_p", "8", Busy),
        ("bjobs_p_host_closed", "46", Busy),
        ("bjobs_p_inactive", "45", DidNotStart),
        ("bjobs_p_unavail_host", "47", DidNotStart),
    ],
)
def test_waiting_is_a_failure_only_when_nothing_else_is_in_the_way(recorded, name, job, kind):
    text = recorded(name).stdout
    trouble = messages.waiting_trouble(f"job {job}", "PEND", messages.pending_reasons(text)[job], "5m")
    assert type(trouble) is kind
    assert trouble.reason.rpartition("; ")[2].removeprefix(f"job {job} was still PEND after 5m: ") in text


@given(
    st.integers(1, 10**10), st.from_regex("[A-Z]{3,6}", fullmatch=True), WORD, st.lists(WORD, min_size=1, max_size=3)
)
def test_any_started_job_is_read_back_and_only_known_states_end_it(number, state, host, words):
    name = " ".join(words)
    (job,) = tables.jobs(f"{JOBS}{number} user {state} normal login 2*{host}:other {name} Jan  1 00:00\n")
    assert (job.id, job.state) == (str(number), state)
    assert job.ended == (state in ("DONE", "PDONE", "EXIT", "PERR"))
    assert job.phase in ("pending", "held") or (job.node, job.name) == (host, name)


def test_a_scheduler_that_never_looks_at_a_job_fails_only_after_a_full_wait(recorded):
    reason = messages.pending_reasons(recorded("bjobs_p_new").stdout)["8"]
    assert type(messages.waiting_trouble("job 8", "PEND", reason, "5m")) is DidNotStart
    assert type(messages.waiting_trouble("job 8", "PEND", reason, "1m", briefly=True)) is Busy


@given(st.integers(1, 255), st.integers(22, 79))
def test_wrapping_anywhere_hides_no_exit_code(code, width):
    line = f"Fri Dec 25 03:01:14: Exited with exit code {code}. The CPU time used is 0.0 seconds;"
    wrapped = f"\n{' ' * 21}".join(re.findall(f".{{1,{width}}}", line))
    assert messages.history(f"{wrapped}\n").exit_code == code


@given(
    st.sampled_from(["", JOBS, HOSTS, "QUEUE_NAME PRIO STATUS\n", "HOST_NAME status\n", "JOBID STAT JOB_NAME\n"]),
    st.text() | st.text("12 -:*\nPENDRUN\x1c"),
)
def test_any_text_is_read_or_refused_with_a_cause(header, text):
    for read in (tables.jobs, tables.hosts, tables.queues, tables.loads, tables.gpus, messages.pending_reasons):
        try:
            assert len(read(header + text)) <= (header + text).count("\n") + 1
        except tables.ForeignTable as refusal:
            assert refusal.reason.startswith("cannot read the output of")  # noqa: PT017


def test_beats_are_whole_lines_whatever_date_prints():
    assert read_beats("10.25\n11.N\n12.%N\n13.\nnoise\n14.5") == [10.25, 11, 12, 13]
