"""Errors of cards (Xids) in the kernel's log, and of NVSwitches (SXids) there or in the fabric manager's log."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from seatrial.fleet.readings.remarks import NVSWITCH, XID, Remark

OFF_THE_BUS = 79

_FAULTS = {
    **dict.fromkeys((48, 64, 95, 140), "memory"),
    **dict.fromkeys((74, 136, 155), "NVLink"),
    **dict.fromkeys((62, 119, 120, 143), "firmware or start-up"),
    **dict.fromkeys((54, 110, 156, 158), "hardware"),
    OFF_THE_BUS: "the card has fallen off the bus",
}
_NVLINK = range(144, 151)  # faults if they say so
_OF_PROGRAMS = (13, 31, 32, 43, 45, 68, 69)

_ADDRESS = r"([0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_XID = re.compile(rf"\b(S?)Xid \((?:PCI:)?{_ADDRESS}\): (\d{{1,6}})(.*)")
_FALLEN = re.compile(rf"NVRM: GPU (?:at )?{_ADDRESS}.*fallen off the bus")
_SWITCH = re.compile(rf"detected NVSwitch (non-)?fatal error (\d{{1,6}}).* pci bus id {_ADDRESS}")
_STAMP = re.compile(r"\[ *(\d{1,12}\.\d+)\]")


class Event(NamedTuple):
    kind: str
    number: int
    bus: str
    is_fault: bool

    def __str__(self) -> str:
        if self.kind == NVSWITCH:
            return f"{'fatal' if self.is_fault else 'non-fatal'} NVSwitch error {self.number} at PCI {self.bus}"
        meaning = f" ({_FAULTS.get(self.number, 'NVLink')})" if self.is_fault else ""
        return f"Xid {self.number}{meaning} at PCI {self.bus}"


def read_event(line: str) -> Event | None:
    """None for any other line, and for the Xids that a program's own mistakes cause."""
    if match := _XID.search(line):
        number, bus, is_fatal = int(match[3]), address(match[2]), bool(re.search(r"\bFatal\b", match[4]))
        if match[1]:
            return Event(NVSWITCH, number, bus, is_fatal)
        is_fault = number in _FAULTS or (number in _NVLINK and is_fatal)
        return None if number in _OF_PROGRAMS else Event(XID, number, bus, is_fault)
    if match := _SWITCH.search(line):
        return Event(NVSWITCH, int(match[2]), address(match[3]), not match[1])
    if match := _FALLEN.search(line):
        return Event(XID, OFF_THE_BUS, address(match[1]), True)
    return None


def address(bus: str) -> str:
    """A PCI address as the kernel's log has it: nvidia-smi's `00000000:9B:00.0` is `0000:9b:00`."""
    return bus.lower().partition(".")[0][-10:]


def changes(before: str | None, after: str, span: tuple[float, float] | None = None) -> Iterator[Remark]:
    """An event is this run's if the log did not have it `before`, or its stamp falls in the `span` of uptime."""
    if not after:
        return
    lines = Counter(after.splitlines())
    added = lines - Counter((after if before is None else before).splitlines())
    recent: dict[Event, bool] = {}
    for line in lines:
        if event := read_event(line[:1000]):
            stamp = _STAMP.match(line)
            is_new = line in added or bool(stamp and span and span[0] <= float(stamp[1]) <= span[1])
            recent[event] = recent.get(event, False) or is_new
    for event, is_new in sorted(recent.items(), key=lambda item: not item[0].is_fault):
        text = f"{event}, {'during' if is_new else 'from before'} this run"
        yield Remark(event.kind, text, event.is_fault and is_new, bus=event.bus)
