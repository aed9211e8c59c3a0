"""The shortcuts that a large site needs give the same results as the long way."""

import json
import time
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial import allocator, evidence, redaction, scripts, text, verdict
from seatrial.allocator import Need
from seatrial.claims import Books, Claim
from seatrial.errors import Busy
from seatrial.ledger import Ledger, Thing
from seatrial.profile.gpus import NodeGroup
from seatrial.records import SCHEMA, CheckRecord, GpuResult, NodeResult, RunRecord, Selection

SECRET = "Zq8xV2mK9pLw4Rt7Yb3NcE5u"
PIECES = (
    SECRET,
    SECRET[:5],
    "...",
    "TOKEN=",
    "swordfish",
    '"password": "',
    '"',
    "https://me:",
    "@",
    "\x1b[",
    "m",
    "\r",
)


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), max_size=4))
def test_texts_are_masked_together_as_they_are_alone(texts):
    redaction.register(SECRET)
    assert redaction.redact_record(list(texts)) == list(map(redaction.redact, texts))
    assert not text.are_printable(texts, 200) or list(map(text.printable, texts)) == texts


def test_checks_share_the_record_of_a_card_only_where_they_say_the_same(record):
    redaction.register(SECRET)
    for standing, detail in (("passed", ""), ("failed", SECRET)):
        evidence.node(NodeResult("n", standing, gpus=[GpuResult("a", "passed"), GpuResult("b", standing, "", detail)]))
    one, other = record.nodes
    assert one.gpus[0] is other.gpus[0]
    assert [one.gpus[1], other.gpus[1]] == [GpuResult("b", "passed"), GpuResult("b", "failed", "", "***")]


def test_a_node_is_one_line_of_the_verdict(tmp_path):
    check = CheckRecord(
        "a", "slurm", nodes=[NodeResult(f"n{n}", "passed", gpus=[GpuResult("a", "passed")]) for n in "12"]
    )
    run = RunRecord(SCHEMA, "a1234567", "site", "accepted", Selection("", 1, 1), {}, [check, check])
    verdict.save(run, tmp_path)
    lines = [line for line in (tmp_path / "verdict.json").read_text().splitlines() if '"n2"' in line]
    assert [json.loads(line)["gpus"][0]["id"] for line in lines] == ["a", "a"]
    assert verdict.load(tmp_path) == run


def test_a_line_that_a_kill_cut_short_spoils_no_other_claim(tmp_path):
    one, other = (Books(tmp_path / "books", patience=60) for _ in "12")
    with one.open():
        one.add(Claim("a", "check", "pool", False))
    with (tmp_path / "books").open("a") as file:
        file.write('\n["add", "b", {"tick')
    with other.open():
        other.change(other.claims["a"], nodes={"n": 2})
    with one.open():
        assert {ticket: claim.nodes for ticket, claim in one.claims.items()} == {"a": {"n": 2}}


def test_a_ledger_is_read_on_from_where_it_was_and_afresh_if_it_was_replaced(tmp_path):
    reader, writer = (Ledger(tmp_path / "ledger") for _ in "12")
    a, b, c = (Thing("toy", "job", name) for name in "abc")
    for change, pending in (
        (lambda: (writer.record(a), writer.record(b)), [b, a]),
        (lambda: writer.strike([a]), [b]),
        ((tmp_path / "ledger").unlink, []),
        (lambda: writer.record(c), [c]),
    ):
        change()
        assert reader.pending() == pending


def test_the_threads_of_a_sweep_do_not_wait_for_each_other(make_run):
    gpus, pool = make_run({"queue": {"url": "http://toy.invalid"}}).gpus, SlowPool()
    with gpus._books.open() as books:
        books.add(Claim("earlier", evidence.current().id, "one", False, named=True))
    assert gpus.reserve(pool, Need(1, node="a")).nodes == {"a": 1}


def test_books_that_another_process_keeps_locked_are_not_awaited_for_ever(tmp_path):
    one, other = (Books(tmp_path / "books", patience=0) for _ in "12")
    with one.open(), pytest.raises(TimeoutError, match=r"keeps .*books locked"), other.open():
        pass


@dataclass
class SlowPool:
    gpu_pool = "one"
    looks: int = 0

    def free_gpus(self):
        self.looks += 1
        time.sleep(0.01)
        return {"a": 1, "b": 0}


def test_a_slow_look_serves_longer_but_only_for_a_named_node_with_room(make_run, monkeypatch):
    monkeypatch.setattr(allocator, "FRESH_FOR", -1000)
    monkeypatch.setattr(allocator, "LOOKS_APART", 100_000)
    gpus, pool = make_run({"queue": {"url": "http://toy.invalid"}}).gpus, SlowPool()
    for need, looks in ((Need(1, node="a"), 1), (Need(1, node="a"), 1), (Need(1), 2)):
        gpus.release(gpus.reserve(pool, need))
        assert pool.looks == looks
    with pytest.raises(Busy):
        gpus.reserve(pool, Need(1, node="b"), patience=0)
    gpus.look_again("one")
    gpus.reserve(pool, Need(1, node="a"))
    assert pool.looks == 4


@pytest.mark.parametrize("node", ["a", "a.b", "a.b.c", "a.c", "ab", "b"])
@pytest.mark.parametrize("name", ["a", "a.b", "a.b.c"])
def test_a_declared_name_fits_as_a_pattern_for_it_does(node, name):
    named, matched = (NodeGroup(nodes=["x", each]).covers("slurm", node) for each in (name, f"[a]{name[1:]}"))
    assert named == (matched or node == "a")


def test_each_part_is_from_its_first_start_to_the_next_end():
    parts = scripts.Parts(
        "me@login\r\n@seatrial end a 9\n@seatrial begin a\r\nx @seatrial end a 8\n@seatrial end a 7\r\n"
        "@seatrial begin a\n\n@seatrial end a 6\n@seatrial begin b\ncut"
    )
    assert [parts["a"], parts["b"], parts["c"]] == [("x @seatrial end a 8", 7), ("cut", None), (parts.text, None)]
