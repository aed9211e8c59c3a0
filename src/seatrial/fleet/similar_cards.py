"""Reads the reports of a whole fleet. Nine lines in ten are the same for all cards of a model, and are parsed once."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import compress, count
from operator import ne

from seatrial.fleet.nvidia_smi import CLOSING, OPENING, Card, Reading, Unreadable, read_all

_CARD = "\n<gpu id="
_BUS = re.compile(r'"([\w:.]{1,40})">', re.ASCII)
_LEAF = re.compile(r"\s*<(\w+)>[^<>]*</\1>")
# A number or an id, with at most one more word, or a flag. No complaint, error or way to say "N/A" is one of those.
_PLAIN_LEAF = re.compile(
    r"[ \t]*<(\w+)>((?=[^<]*\d)[\w.:/%-]{1,80}(?: [\w.:/%-]{1,80})?|Yes|No|Active|Not Active)</\1>", re.ASCII
)


class ReportReader:
    """`read(text)` gives what `read_all(text)[-1]` does. Threads may share it."""

    def __init__(self) -> None:
        self._examples: dict[tuple[int, str], _Example] = {}

    def read(self, text: str) -> Reading:
        with suppress(Unreadable):  # the whole text is read again, for the right words
            return self._card_by_card(text)
        return read_all(text)[-1]

    def _card_by_card(self, text: str) -> Reading:
        head, *cards = text.split(_CARD)
        if not cards or CLOSING in head:
            raise Unreadable("it is not one report of cards")
        cards[-1], closing, tail = cards[-1].partition(f"\n{CLOSING}")
        frame, *others = read_all(head + closing + tail)
        if others or frame.cards:
            raise Unreadable("it is not one report of cards")
        return replace(frame, cards=[self._card(index, card.split("\n")) for index, card in enumerate(cards)])

    def _card(self, index: int, lines: list[str]) -> Card:
        kind = len(lines), "".join(lines[1:2])  # the model is on the first line after the address
        if (example := self._examples.get(kind)) and (card := example.changed_to(index, lines)):
            return card
        example = self._examples[kind] = _Example(lines)
        return replace(example.card, index=index)


class _Example:
    """A card that the XML parser has read, and the field that each of its lines holds."""

    def __init__(self, lines: list[str]) -> None:
        self.card, self._lines = _parsed(lines), lines
        tags = {at: leaf[1] for at, leaf in enumerate(map(_LEAF.fullmatch, lines)) if leaf}
        numbered = [f"<{tags[at]}>line {at}</{tags[at]}>" if at in tags else line for at, line in enumerate(lines)]
        paths = {value: path for path, value in _parsed(numbered).fields.items() if path not in self.card.failed}
        self._paths = {(at, tag): paths[f"line {at}"] for at, tag in tags.items() if f"line {at}" in paths}

    def changed_to(self, index: int, lines: list[str]) -> Card | None:
        """The card of `lines`, if they differ from the example's only in plain values."""
        if not (bus := _BUS.fullmatch(lines[0])):
            return None
        fields = self.card.fields.copy()
        for at in compress(count(), map(ne, lines, self._lines)):
            if (leaf := _PLAIN_LEAF.fullmatch(lines[at])) and (path := self._paths.get((at, leaf[1]))):
                fields[path] = leaf[2]
            elif at:
                return None
        return Card(index, bus[1], fields, self.card.failed, self.card.processes)


def _parsed(lines: list[str]) -> Card:
    reading, *others = read_all(OPENING + _CARD + "\n".join(lines) + CLOSING)
    if others or len(reading.cards) != 1 or reading != Reading(reading.cards) or not _BUS.fullmatch(lines[0]):
        raise Unreadable("it is not one card alone")
    return reading.cards[0]
