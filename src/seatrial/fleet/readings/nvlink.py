"""NVLink, as `nvidia-smi nvlink -s`, `nvlink -e` and `topo -m` show it."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from seatrial.fleet.readings.remarks import NVLINK_ERRORS, Remark

SLOW = 0.75  # of the fastest link's rate

_CARD = re.compile(r"GPU \d+: .*\(UUID: ([\w-]{1,80})\)")
_LINK = re.compile(r"^\s*Link \d+: (?:(\d{1,6}(?:\.\d+)?) GB/s|(.*))", re.MULTILINE)
_COUNTER = re.compile(r"^\s*Link \d+: ([A-Za-z ]{1,60}): (\d{1,20})\s*$", re.MULTILINE)
_FAULTS = ("replay errors", "recovery errors", "link recovery failed events", "local link integrity errors")
_NOTES = ("crc errors", "data crc errors", "link recovery successful events", "effective errors", "symbol errors")


def read_links(status: str) -> dict[str, int]:
    """For each card that has NVLink, how many of its links are up at their full rate."""
    cards = {uuid: _rates(text) for uuid, text in _by_card(status).items() if "Link " in text}
    least = SLOW * max((rate for rates, _ in cards.values() for rate in rates), default=0)
    return {
        uuid: asleep + sum(links for rate, links in rates.items() if rate >= least)
        for uuid, (rates, asleep) in cards.items()
    }


@lru_cache(maxsize=64)  # sound cards of one model all say the same
def _rates(card: str) -> tuple[Counter[float], int]:
    """How many links run at each rate, and how many sleep to save power."""
    links = _LINK.findall(card)
    return Counter(float(rate) for rate, _ in links if rate), sum("sleep" in words.lower() for _, words in links)


def cards_with_counters(errors: str) -> dict[str, str]:
    """What `nvlink -e` says of each card for which it gives a counter that we judge."""
    return {uuid: text for uuid, text in _by_card(errors).items() if any(_counters(text))}


def _counters(card: str) -> Iterator[tuple[str, int]]:
    """Without Blackwell's raw and corrected errors, which always rise."""
    return ((match[1], int(match[2])) for match in _COUNTER.finditer(card) if match[1].lower() in _FAULTS + _NOTES)


def _totals(card: str) -> Counter[str]:
    totals: Counter[str] = Counter()
    for name, count in _counters(card):
        totals[name] += count
    return totals


def changes(before: dict[str, str], after: dict[str, str]) -> Iterator[Remark]:
    """Given `cards_with_counters` at both times. Each card's counters are summed over its links."""
    for uuid in (uuid for uuid, said in after.items() if before.get(uuid, said) != said):
        for name, rise in (_totals(after[uuid]) - _totals(before[uuid])).items():
            text = f"NVLink's count of {name} rose by {rise:,} during this run"
            yield Remark(NVLINK_ERRORS, text, name.lower() in _FAULTS, [uuid])


@lru_cache(maxsize=64)  # it names no card, so nodes of one build all say the same
def read_pairs(topology: str) -> int | None:
    """How many pairs of cards NVLink joins."""
    lines = (line.split() for line in re.sub(r"\x1b\[[0-9;]*m", "", topology).splitlines())
    rows = [cells for cells in lines if cells and re.fullmatch(r"GPU\d+", cells[0]) and "X" in cells]
    return sum(bool(re.fullmatch(r"NV\d+", cell)) for cells in rows for cell in cells) // 2 if rows else None


def _by_card(text: str) -> dict[str, str]:
    cards = {}
    for piece in f"\n{text}".split("\nGPU ")[1:]:
        if title := _CARD.match(piece := f"GPU {piece}"):
            cards[sys.intern(title[1])] = piece[title.end() :]
    return cards
