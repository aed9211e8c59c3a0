"""Compares the nodes' clocks. The runner's is one among them, so if it is wrong no node is blamed."""

import statistics
from collections.abc import Sequence

from seatrial.fleet.peers import UNREAD, Differences, Member
from seatrial.text import duration

NOTED_FROM = 30  # seconds

_Range = tuple[float, float]
_RUNNER = (0.0, 0.0)


def compare(members: Sequence[Member], found: Differences) -> None:
    """Each offset is known as a range, and only the gap between two ranges counts, so a delay blames no one."""
    clocks = [(member, member.visit.host.clock) for member in members if member.visit.host.clock]
    common = _common([_RUNNER, *(clock for _, clock in clocks)])
    for member in members:
        if member.declared.max_clock_offset and not member.visit.host.clock:
            found.remark(UNREAD, "clock", member.name)
    runner = _gap(_RUNNER, common)
    if abs(runner) > NOTED_FROM:
        found.remark("A clock differs from those of most nodes", _words(runner), "the machine that runs seatrial")
    for member, clock in clocks:
        offset, declared = _gap(clock, common), member.declared.max_clock_offset
        if abs(offset) > (declared or NOTED_FROM):
            if declared:
                text = f"has a clock that is {_words(offset)}, and the profile allows {duration(declared)}"
                found.fault(member.name, "clock", text)
            else:
                found.remark("Nodes whose clocks differ from the others", _words(offset), member.name)
        elif not runner and not offset and abs(own := _gap(clock, _RUNNER)) > (declared or NOTED_FROM):
            heading = "Nodes whose clocks differ from that of the machine that runs seatrial (either may be wrong)"
            found.remark(heading, _words(own), member.name)


def _common(clocks: Sequence[_Range]) -> _Range:
    """The time that most of the clocks keep. If there is none, a range that holds them all."""
    lows, highs = zip(*clocks, strict=True)
    middle = (statistics.median_low(lows), statistics.median_high(highs))
    agreeing = sum(abs(_gap(clock, middle)) <= NOTED_FROM for clock in clocks)
    return middle if agreeing > len(clocks) / 2 else (min(lows), max(highs))


def _gap(clock: _Range, other: _Range) -> float:
    """The least by which `clock` is ahead of `other`; under 0 if it is behind."""
    return max(0.0, clock[0] - other[1]) + min(0.0, clock[1] - other[0])


def _words(offset: float) -> str:
    """Rounded down, so that nodes with one wrong time source read alike."""
    seconds = abs(offset)
    step = 60 if seconds > 600 else 10 if seconds > 60 else 1
    return f"at least {duration(seconds // step * step or seconds)} {'ahead' if offset > 0 else 'behind'}"
