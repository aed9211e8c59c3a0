"""Reading a card by its differences from another gives just what the XML parser gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.fleet import similar_cards
from seatrial.fleet.nvidia_smi import Unreadable, read_all
from seatrial.fleet.similar_cards import ReportReader

from .fakes import H100, report

CARD = H100 | {"uuid": "GPU-1", "fan_speed": "Unknown Error", "processes/process_info/pid": "7"}
VALUES = (
    "41 C",
    "0",
    "Yes",
    "N/A",
    "Unknown Error",
    "GPU is lost",
    "1 infoROM is corrupted",
    "1  C",
    "1&amp;",
    "1&",
    "",
)
LINES = ("", "<!--", "-->", "</gpu>", "<a>1</b>", "<uuid>GPU-2</uuid>", "<driver_version>9</driver_version>", "\x1b[0m")


def by_line(*cards):
    return report(*cards).replace("><", ">\n<").replace(">\n</uuid>", "></uuid>")


def outcome(read, text):
    try:
        return read(text)
    except Unreadable as error:
        return str(error)


def assert_read_alike(*texts):
    reader = ReportReader()
    for text in texts:
        assert outcome(reader.read, text) == outcome(lambda text: read_all(text)[-1], text)


@given(st.lists(st.dictionaries(st.sampled_from(sorted(CARD)), st.sampled_from(VALUES), max_size=2), max_size=4))
def test_whatever_the_fields_say(changes):
    assert_read_alike(by_line(CARD), *(by_line(CARD | change, CARD) for change in changes))


@given(st.lists(st.tuples(st.integers(0, by_line(CARD, CARD).count("\n")), st.sampled_from(LINES)), max_size=3))
def test_whatever_lines_are_damaged(damage):
    lines, texts = by_line(CARD, CARD).split("\n"), [by_line(CARD, CARD)]
    for at, line in damage:
        lines[at] = line
        texts.append("\n".join(lines))
    assert_read_alike(*texts)


@pytest.mark.parametrize(
    "text",
    [
        by_line(CARD) + by_line(CARD | {"uuid": "GPU-2"}),
        by_line() + by_line(CARD),
        by_line(CARD) + by_line(),
        by_line(CARD, CARD)[:-30],
        "Unable to determine the device handle for GPU 1: Unknown Error\n" + by_line(CARD),
        by_line(CARD).replace("\n", "\r\n"),
    ],
    ids=["two", "empty first", "empty last", "cut", "complaint", "CRLF"],
)
def test_whatever_surrounds_the_cards(text):
    assert_read_alike(by_line(CARD), text)


def test_cards_that_differ_only_in_numbers_are_not_parsed_again(monkeypatch):
    reader = ReportReader()
    reader.read(by_line(CARD))
    monkeypatch.delattr(similar_cards, "_parsed")
    [card] = reader.read(by_line(CARD | {"uuid": "GPU-2", "temperature/gpu_temp": "91 C"})).cards
    assert (card.uuid, card.number("temperature/gpu_temp"), card.failed) == ("GPU-2", 91, ("fan_speed",))
