"""Lays out a check's pods and jobs on one time axis. Positions are percentages of its width."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from seatrial.records import CheckRecord, Moment, RunRecord, Tone

MOST_LANES = 24
MOST_BARS = 40
_SHOWPIECES = re.compile("is_preempted|together|stops_and_goes_on")
_TAIL = 1.3  # room after the last change, so that the state it led to can be read


@dataclass(frozen=True)
class Bar:
    state: str
    tone: Tone
    seconds: float
    left: float
    width: float


@dataclass(frozen=True)
class Picture:
    lanes: dict[str, list[Bar]]
    ticks: list[tuple[float, str]]
    hidden: int


def draw(check: CheckRecord) -> Picture:
    lanes: dict[str, list[Moment]] = defaultdict(list)
    clean_up = min((step.start for step in check.steps if step.title == "Clean up"), default=math.inf)
    moments = sorted([m for m in check.timeline if m.at < clean_up] or check.timeline, key=lambda moment: moment.at)
    for moment in moments:
        lanes[moment.lane].append(moment)
    start = moments[0].at
    waited = max((step.stop for step in check.steps if not step.ok), default=start)
    span = max((moments[-1].at - start) * _TAIL, waited - start, 0.1)
    shown = set(sorted(lanes, key=lambda lane: all(moment.tone != "bad" for moment in lanes[lane]))[:MOST_LANES])
    bars = {lane: _bars(states, start, span) for lane, states in lanes.items() if lane in shown}
    return Picture(bars, _ticks(span), len(lanes) - len(shown))


def most_telling(run: RunRecord, most: int = 6) -> list[CheckRecord]:
    """The checks that show an interplay: failures, then the best of each file, preemptions and gangs first."""

    def rank(check: CheckRecord) -> tuple[bool, bool, bool, int]:
        tones = {moment.tone for moment in check.timeline}
        return check.outcome != "failed", not _SHOWPIECES.search(check.id), "smoke" not in check.markers, -len(tones)

    def is_telling(check: CheckRecord) -> bool:
        lanes = {moment.lane for moment in check.timeline}
        return (1 < len(lanes) <= 8 and not check.nodes) or any(moment.tone == "paused" for moment in check.timeline)

    best: dict[str, CheckRecord] = {}
    for check in sorted(filter(is_telling, run.checks), key=rank):
        best.setdefault(check.id if check.outcome == "failed" else check.id.partition("::")[0], check)
    return list(best.values())[:most]


def _bars(states: list[Moment], start: float, span: float) -> list[Bar]:
    while len(states) > 1 and states[-1].tone == "done" and any(moment.tone == "bad" for moment in states):
        states = states[:-1]  # an eviction takes an instant, and would be lost behind "terminating" and "gone"
    ends = [moment.at for moment in states[1:]] + [start + span]
    bars = [
        Bar(
            moment.state,
            moment.tone,
            moment.at - start,
            (moment.at - start) / span * 100,
            (end - moment.at) / span * 100,
        )
        for moment, end in zip(states, ends, strict=True)
    ]
    return bars if len(bars) <= MOST_BARS else bars[: MOST_BARS // 2] + bars[-MOST_BARS // 2 :]


def _ticks(span: float) -> list[tuple[float, str]]:
    power = 10 ** math.floor(math.log10(span / 6))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= span / 6)
    return [(n * step / span * 100, f"{n * step:g}s") for n in range(7) if n * step < span * 0.96]
