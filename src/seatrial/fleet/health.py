"""Judges a card by what it reports. What it does not report is neither a fault nor a pass."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from seatrial.fleet.nvidia_smi import Card
from seatrial.records import Standing
from seatrial.text import plural

USUAL_LIMIT = 90  # degrees Celsius, for a card that gives its temperature and no limit of its own
PCIE_WIDTH = "PCIe width"

_THROTTLES = {
    "hw_thermal_slowdown": "hardware thermal slowdown",
    "hw_power_brake_slowdown": "power brake",
    "sw_thermal_slowdown": "thermal slowdown",
    "hw_slowdown": "hardware slowdown",
}
_ALARMS = {
    "ecc_errors/aggregate/sram_threshold_exceeded": "its uncorrectable SRAM errors are over NVIDIA's threshold",
    "ecc_errors/unrepairable_memory": "it has memory that cannot be repaired",
    "ecc_errors/channel_repair_pending": "a memory channel repair is pending",
    "ecc_errors/tpc_repair_pending": "a TPC repair is pending",
    "gpu_reset_status/reset_required": "it needs a reset",
    "gpu_reset_status/drain_and_reset_recommended": "the driver recommends draining and resetting it",
}
_UNCORRECTABLE = re.compile(r"[sd]ram_uncorrectable(_parity|_secded)?|double_bit/total")
_LOST = re.compile(r"\[?GPU (is lost|requires reset)\]?", re.IGNORECASE)


@dataclass(frozen=True)
class Limits:
    """What a site may set."""

    max_temperature: float | None = None
    max_retired_pages: int = 59
    pcie_width: int | None = None


@dataclass
class Health:
    """`passed` and `unreported` name aspects, such as "ECC". A note is worth knowing, and no fault.

    `kinds` has the aspect of each fault.
    """

    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    unreported: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)

    @property
    def standing(self) -> Standing:
        return "failed" if self.faults else "passed" if self.passed else "unproven"

    def __str__(self) -> str:
        unreported = [f"not reported: {', '.join(self.unreported)}"] if self.unreported else []
        return "; ".join(self.faults or [*self.notes, *unreported])


def judge(card: Card, limits: Limits) -> Health:
    health = Health(notes=list(_notes(card)))
    aspects = {
        "ECC": _ecc(card),
        "row remapping": _remapping(card),
        "retired pages": _retirement(card, limits),
        "throttling": _throttling(card),
        "temperature": _temperature(card, limits),
        PCIE_WIDTH: _link(card, limits),
    }
    # A card has one of these two ways to set bad memory aside, and says N/A for the other.
    for aspect, other in (("retired pages", "row remapping"), ("row remapping", "retired pages")):
        if aspects[aspect] is None and aspects.get(other) is not None:
            del aspects[aspect]
    for aspect, faults in aspects.items():
        if faults is None:
            health.unreported.append(aspect)
        elif not faults:
            health.passed.append(aspect)
        health.faults += faults or []
        health.kinds += [aspect] * len(faults or [])
    for alarm in _alarms(card):
        health.faults.append(alarm)
        health.kinds.append("alarm")
    return health


# Each aspect gives its faults, or None if the card does not report enough to tell.


def _ecc(card: Card) -> list[str] | None:
    count = _uncorrectable(card, "volatile")
    if count is None:
        return None
    return [f"{plural(count, 'uncorrectable ECC error')} since the driver was loaded"] if count else []


def _uncorrectable(card: Card, period: str) -> int | None:
    prefix = f"ecc_errors/{period}/"
    counts = {path.removeprefix(prefix): card.number(path) for path in card.fields if path.startswith(prefix)}
    known = {name: int(count) for name, count in counts.items() if count is not None}
    totals = [count for name, count in known.items() if _UNCORRECTABLE.fullmatch(name)]
    parts = [count for name, count in known.items() if name.startswith("double_bit/") and name != "double_bit/total"]
    return max(sum(totals), sum(parts)) if totals or parts else None


def _remapping(card: Card) -> list[str] | None:
    failed, pending = (_flag(card, f"remapped_rows/remapped_row_{name}") for name in ("failure", "pending"))
    faults = ["row remapping has failed"] * bool(failed) + ["row remapping is pending until a reset"] * bool(pending)
    return faults or (None if failed is None or pending is None else [])


def _retirement(card: Card, limits: Limits) -> list[str] | None:
    count = _retired_pages(card)
    faults = []
    if any(_flag(card, f"retired_pages/pending_{name}") for name in ("retirement", "blacklist")):
        faults.append("page retirement is pending until a reset")
    if count is not None and count > limits.max_retired_pages:
        faults.append(f"{plural(count, 'retired page')}, over the limit of {limits.max_retired_pages}")
    return faults or (None if count is None else [])


def _retired_pages(card: Card) -> int | None:
    causes = ("multiple_single_bit", "double_bit")
    counts = [card.number(f"retired_pages/{cause}_retirement/retired_count") for cause in causes]
    return None if counts == [None, None] else int(sum(count or 0 for count in counts))


def _throttling(card: Card) -> list[str] | None:
    """Idling, a power cap and set clocks slow a card too, by design."""
    states = {name: _flag(card, f"clocks_event_reasons/clocks_event_reason_{name}") for name in _THROTTLES}
    active = [name for name, state in states.items() if state]
    causes = [_THROTTLES[name] for name in active if name != "hw_slowdown" or len(active) == 1]
    if causes:
        return [f"throttled by {' and '.join(causes)}"]
    return None if states["hw_slowdown"] is None else []


def _temperature(card: Card, limits: Limits) -> list[str] | None:
    def degrees(name: str) -> float | None:
        return card.number(f"temperature/{name}")

    core, memory = degrees("gpu_temp"), degrees("memory_temp")
    own_limit = degrees("gpu_temp_max_gpu_threshold") or degrees("gpu_temp_slow_threshold")
    memory_limit = degrees("gpu_temp_max_mem_threshold")
    headroom = degrees("gpu_temp_tlimit")  # newer cards give the distance to their limit, not the limit
    other_limit = limits.max_temperature or (None if own_limit or headroom is not None else USUAL_LIMIT)
    now = "its temperature" if core is None else f"{core:g} C"
    faults = []
    if core is not None and own_limit and core > own_limit:
        faults.append(f"{now} is over the card's limit of {own_limit:g} C")
    elif headroom is not None and headroom < 0:
        faults.append(f"{now} is {-headroom:g} C over the card's limit")
    elif core is not None and other_limit and core > other_limit:
        faults.append(f"{now} is over the limit of {other_limit:g} C")
    if memory is not None and memory_limit and memory > memory_limit:
        faults.append(f"memory at {memory:g} C is over the card's limit of {memory_limit:g} C")
    return faults or (None if core is None and headroom is None else [])


def _link(card: Card, limits: Limits) -> list[str] | None:
    """Only the width: an idle card lowers the link's generation to save power."""
    width, most = (card.number(f"pci/pci_gpu_link_info/link_widths/{which}_link_width") for which in ("current", "max"))
    expected = min(filter(None, (most, limits.pcie_width)), default=None)
    if not width or not expected:
        return None
    return [f"its PCIe link is narrowed to x{width:g} of x{expected:g}"] if width < expected else []


def _alarms(card: Card) -> Iterator[str]:
    yield from (text for path, text in _ALARMS.items() if _flag(card, path))
    if (action := card.fields.get("gpu_recovery_action", "None")) != "None":
        yield f"the driver asks for a recovery action: {action}"
    if lost := next((value for value in card.fields.values() if _LOST.fullmatch(value)), None):
        yield f"nvidia-smi says: {lost.strip('[]')}"


def _notes(card: Card) -> Iterator[str]:
    if card.fields.get("ecc_mode/current_ecc") == "Disabled":
        yield "ECC is switched off"
    if count := _uncorrectable(card, "aggregate"):
        yield f"{plural(count, 'uncorrectable ECC error')} in its lifetime"
    if count := int(card.number("remapped_rows/remapped_row_unc") or 0):
        yield f"{plural(count, 'row')} remapped after uncorrectable errors"
    if count := _retired_pages(card):
        yield plural(count, "retired page")
    if card.is_split:
        yield "MIG is on"


def _flag(card: Card, path: str) -> bool | None:
    states = {"yes": True, "active": True, "1": True, "no": False, "not active": False, "0": False}
    return states.get(card.fields.get(path, "").lower())
