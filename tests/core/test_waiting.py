import pytest

from seatrial import evidence, waiting
from seatrial.errors import Blocked, Failed, Interrupted, Transient, Unreachable
from seatrial.text import printable


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only in pauses."""

    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def pause(self, seconds):
            self.now += seconds

    monkeypatch.setattr(waiting, "time", clock := Clock())
    monkeypatch.setattr(waiting, "sleep", clock.pause)
    return clock


def answers(*values):
    remaining = iter(values)

    def look():
        if isinstance(value := next(remaining), Exception):
            raise value
        return value

    return look


def test_a_time_out_says_what_was_awaited_and_seen(clock, record):
    with pytest.raises(waiting.TimedOut, match="waited 30s for pod a to run; last seen: Pending"):
        waiting.wait("pod a to run", lambda: "Pending", lambda phase: phase == "Running", within=30, pause=clock.pause)
    assert clock.now == pytest.approx(30)
    assert [(step.ok, step.detail) for step in record.steps] == [(False, "Pending")]


def test_a_time_out_can_be_explained(clock):
    with pytest.raises(Blocked, match="busy"):
        waiting.wait("room", lambda: 0, within=1, explain=lambda _: Blocked("busy"), pause=clock.pause)


def test_looks_grow_with_the_logarithm_of_the_time_waited(clock):
    looks = []
    waiting.wait("five minutes", lambda: looks.append(1) or clock.now >= 300, within=600, pause=clock.pause)
    assert len(looks) < 50


def test_a_passing_error_is_retried_and_recorded(clock, record):
    assert waiting.wait("it", answers(Transient("429"), 7), within=9, pause=clock.pause) == 7
    assert waiting.retrying(answers(Transient("503"), 8), within=9) == 8
    assert record.retries == ["429", "503"]


def test_an_error_that_lasts_is_unreachable_and_any_other_ends_the_wait_at_once(clock):
    with pytest.raises(Unreachable, match="while waiting for it: refused"):
        waiting.wait("it", answers(*[Transient("refused")] * 99), within=9, pause=clock.pause)
    with pytest.raises(Failed, match="no image"):
        waiting.wait("it", answers(Failed("no image")), within=9, pause=clock.pause)


def test_an_interruption_ends_the_waits_of_every_thread():
    def work(number):
        if number == 0:
            waiting.interrupt("stop")
        waiting.wait("nothing", lambda: False, within=600)

    try:
        with pytest.raises(Interrupted):
            waiting.side_by_side(work, range(4))
    finally:
        waiting.resume()
    assert waiting.awaited() == []


def test_huge_evidence_is_cut_to_a_stated_size_and_keeps_both_ends(record):
    evidence.attach("log", "start" + "x" * 5_000_000 + "end")
    text = record.attachments[0].text
    assert len(text) < evidence.ATTACHMENT_LIMIT + 100
    assert (text[:5], text[-3:]) == ("start", "end")
    assert "of 5,000,008 characters cut" in text


def test_control_codes_are_not_passed_on():
    assert printable("\x1b[31mred\x1b[0m\x00\udcff") == "red\ufffd\ufffd"


@pytest.mark.parametrize("value", [9, float("nan")])
def test_a_measurement_is_held_to_its_floor(record, value):
    with pytest.raises(Failed, match="under the floor of 10"):
        evidence.measure("speed", value, "GB/s", floor=10)
