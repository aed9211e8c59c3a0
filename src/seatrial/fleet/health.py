"""Judges a card by what it reports. What it does not report is neither a fault nor a pass."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from seatrial.fleet.nvidia_smi import Card
from seatrial.records import Standing
from seatrial.text import plural

USUAL_LIMIT = 90  # degrees Celsius, for a card that gives its temperature and no limit of its own
HELD_MIB = 500  # an idle card uses a few MiB, and a desktop a few hundred
PCIE_WIDTH = "PCIe width"
FABRIC = "NVLink fabric"
UNREADABLE = "unreadable"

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
_JUDGED = {
    "ECC": "ecc_errors(/|$)",
    "row remapping": "remapped_(rows|banks)(/|$)",
    "retired pages": "retired_pages(/|$)",
    "throttling": "clocks_event_reasons(/|$)",
    "temperature": "temperature(/gpu_temp|/memory_temp)?$",
    PCIE_WIDTH: "pci/pci_gpu_link_info/link_widths/",
    FABRIC: "fabric/(state|status|health/summary)$",
    "memory": "fb_memory_usage/total$",
}
_FABRIC_FAULTS = {
    "bandwidth": ("Degraded", "its bandwidth is degraded"),
    "route_unhealthy": ("True", "a route is unhealthy"),
    "route_recovery_in_progress": ("True", "a route is being recovered"),
    "access_timeout_recovery": ("True", "it is recovering from a timeout"),
}
_TOTALS = (
    *(f"{kind}ram_uncorrectable{check}" for kind in "sd" for check in ("", "_parity", "_secded")),
    "double_bit/total",
)
_PLACES = ("device_memory", "register_file", "l1_cache", "l2_cache", "texture_memory", "texture_shm", "cbu")
# For each period, the paths of the totals, and those by which older cards count the same errors place by place.
_UNCORRECTABLE = {
    period: (
        [f"ecc_errors/{period}/{name}" for name in _TOTALS],
        [f"ecc_errors/{period}/double_bit/{name}" for name in _PLACES],
    )
    for period in ("volatile", "aggregate")
}
_FLAGS = {"yes": True, "active": True, "1": True, "no": False, "not active": False, "0": False}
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

    def add(self, kind: str, fault: str) -> None:
        """Record a fault."""
        self.faults.append(fault)
        self.kinds.append(kind)
        self.passed = [aspect for aspect in self.passed if aspect != kind]

    def __str__(self) -> str:
        unreported = [f"not reported: {', '.join(self.unreported)}"] if self.unreported else []
        return "; ".join(self.faults or [*self.notes, *unreported])


def judge(card: Card, limits: Limits) -> Health:
    health, lost = Health(notes=list(_notes(card, limits))), _lost(card)
    aspects = {
        "ECC": _ecc(card),
        "row remapping": _remapping(card),
        "retired pages": _retirement(card, limits),
        "throttling": _throttling(card),
        "temperature": _temperature(card, limits),
        PCIE_WIDTH: _link(card, limits),
    }
    if "fabric/state" in card.fields and not lost:  # most cards are in no fabric
        aspects[FABRIC] = _fabric(card)
    # A card has one of these two ways to set bad memory aside, and says N/A for the other.
    for aspect, other in (("retired pages", "row remapping"), ("row remapping", "retired pages")):
        if aspects[aspect] is None and aspects.get(other) is not None:
            del aspects[aspect]
    for aspect, faults in aspects.items():
        if faults is None:
            health.unreported.append(aspect)
        elif not faults:
            health.passed.append(aspect)
        else:
            health.faults += faults
            health.kinds += [aspect] * len(faults)
    for alarm in _alarms(card, lost):
        health.add("alarm", alarm)
    if card.failed and (unread := _unread(card)):
        health.add(UNREADABLE, f"nvidia-smi gets an error when it reads the card's {', '.join(unread)}")
    return health


def _unread(card: Card) -> list[str]:
    return [aspect for aspect, paths in _JUDGED.items() if any(re.match(paths, path) for path in card.failed)]


# Each aspect gives its faults, or None if the card does not report enough to tell.


def _ecc(card: Card) -> list[str] | None:
    count = _uncorrectable(card, "volatile")
    if count is None:
        return None
    return [f"{plural(count, 'uncorrectable ECC error')} since the driver was loaded"] if count else []


def _uncorrectable(card: Card, period: str) -> int | None:
    most = None
    for paths in _UNCORRECTABLE[period]:
        if counts := [int(n) for path in paths if path in card.fields and (n := card.number(path)) is not None]:
            most = max(most or 0, sum(counts))
    return most


def _remapping(card: Card) -> list[str] | None:
    failed, pending = (_flag(card, f"remapped_rows/remapped_row_{name}") for name in ("failure", "pending"))
    faults = ["row remapping has failed"] * bool(failed) + ["row remapping is pending until a reset"] * bool(pending)
    if _flag(card, "remapped_banks/bank_remapper_pending"):
        faults.append("bank remapping is pending until a reset")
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
    """Only the width, since an idle card lowers the link's generation. Many slots are narrower than their cards."""
    if card.fields.get("c2c_mode") == "Enabled":
        return []
    expected = min(filter(None, (_most_lanes(card), limits.pcie_width)), default=None)
    if not card.width or not expected:
        return None
    return [narrowed(card.width, expected)] if limits.pcie_width and card.width < expected else []


def narrowed(width: int, expected: int) -> str:
    return f"its PCIe link is narrowed to x{width} of x{expected}"


def narrow_width(card: Card, limits: Limits) -> str:
    """Such as "x8 of x16", if the card has fewer lanes than it could use and nothing says how many it should have."""
    most = _most_lanes(card)
    return f"x{card.width} of x{most}" if card.width and card.width < most and not limits.pcie_width else ""


def _most_lanes(card: Card) -> int:
    return int(card.number("pci/pci_gpu_link_info/link_widths/max_link_width") or 0)


def _fabric(card: Card) -> list[str] | None:
    state, status, summary = (card.fields.get(f"fabric/{name}") for name in ("state", "status", "health/summary"))
    if state != "Completed" or status not in (None, "Success", "NVML_SUCCESS"):
        return [f"it has not joined the NVLink fabric (state {state}, status {status or 'N/A'})"]
    causes = [text for name, (bad, text) in _FABRIC_FAULTS.items() if card.fields.get(f"fabric/health/{name}") == bad]
    if (mistake := card.fields.get("fabric/health/incorrect_configuration", "None")) != "None":
        causes.append(f"it is set up wrongly ({mistake})")
    if summary != "Healthy" and (summary or causes):
        return [f"its NVLink fabric is not healthy: {', '.join(causes) or summary}"]
    return [] if status else None


def _alarms(card: Card, lost: str) -> Iterator[str]:
    yield from (text for path, text in _ALARMS.items() if _flag(card, path))
    if (action := card.fields.get("gpu_recovery_action", "None")) != "None":
        yield f"the driver asks for a recovery action: {action}"
    if lost:
        yield f"nvidia-smi says: {lost.strip('[]')}"


def _lost(card: Card) -> str:
    if "gpu is lost" not in (said := "\n".join(card.fields.values()).lower()) and "gpu requires reset" not in said:
        return ""
    return next((value for value in card.fields.values() if _LOST.fullmatch(value)), "")


def _notes(card: Card, limits: Limits) -> Iterator[str]:
    if lanes := narrow_width(card, limits):
        yield f"its PCIe link is {lanes}"
    if count := int(card.number("pci/replay_counter") or 0):
        yield f"{plural(count, 'PCIe replay')} since the driver was loaded"
    if (used := card.number("fb_memory_usage/used") or 0) > HELD_MIB and not card.processes:
        yield f"{used:,.0f} MiB are in use, and no program is listed"
    if card.fields.get("ecc_mode/current_ecc") == "Disabled":
        yield "ECC is switched off"
    if errors := _uncorrectable(card, "aggregate"):
        yield f"{plural(errors, 'uncorrectable ECC error')} in its lifetime"
    if count := int(card.number("remapped_rows/remapped_row_unc") or 0):
        yield f"{plural(count, 'row')} remapped after uncorrectable errors"
    if count := int(card.number("remapped_banks/bank_remapper_active_remappings") or 0):
        yield f"{plural(count, 'bank')} remapped"
    if pages := _retired_pages(card):
        yield plural(pages, "retired page")
    if card.is_split:
        yield "MIG is on"


def _flag(card: Card, path: str) -> bool | None:
    return _FLAGS.get(card.fields.get(path, "").lower())
