"""The one reading of `nvidia-smi -q -x`, from a node or from a file."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from xml.etree.ElementTree import Element, ParseError, fromstring

from seatrial.text import first, printable

OPENING, CLOSING = "<nvidia_smi_log>", "</nvidia_smi_log>"
MOST_REPORTS = 100_000
MOST_TAGS = 600_000  # in one report; a card that lists all its clock speeds has a few thousand

_NO_ANSWER = re.compile(
    r"\[?(n/a|not supported|insufficient permissions?|requested functionality has been deprecated)?\]?",
    re.IGNORECASE,
)
_FAILURE = re.compile(r"\[?(unknown error|err!)\]?", re.IGNORECASE)
_NUMBER = re.compile(r"(-?\d{1,20}(?:\.\d+)?) ?[A-Za-z%]*")
_COMPLAINT = re.compile(r"Unable to determine the device handle[^\n<]*|[^\n<>]{0,100}infoROM is corrupted[^\n<]*")
_CONTROL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_BULK = {"supported_clocks", "processes", "accounted_processes"}
_DEEPEST = 8
_POWER_LIMITS = (
    "gpu_power_readings/current_power_limit",  # from schema 12
    "power_readings/enforced_power_limit",
    "power_readings/power_limit",
)


class Unreadable(Exception):
    """The text is not a whole report. The message says what it is instead."""


@dataclass(frozen=True)
class Card:
    """One GPU. `fields` has what it reports by path, such as `temperature/gpu_temp`, and nothing that it does not.

    `failed` has the paths at which it answered with an error, and `processes` is how many programs it lists.
    """

    index: int
    bus: str
    fields: dict[str, str]
    failed: tuple[str, ...] = ()
    processes: int = 0

    @property
    def model(self) -> str:
        return self.fields.get("product_name", "")

    @property
    def uuid(self) -> str:
        return self.fields.get("uuid", "")

    @property
    def memory_mib(self) -> int | None:
        total = self.number("fb_memory_usage/total")
        return None if total is None else int(total)

    @property
    def serial(self) -> str:
        """The number on its label. Cloud hosts hide it behind zeros."""
        serial = self.fields.get("serial", "")
        return serial if serial.strip("0") else ""

    @property
    def settings(self) -> dict[str, str]:
        """Its firmware and modes, as far as it reports them, by the names that reports use."""
        watts = next(filter(None, map(self.number, _POWER_LIMITS)), None)
        vbios = self.fields.get("vbios_version", "")
        found = {
            "VBIOS": vbios if vbios.strip("0.") else "",
            "ECC mode": self.fields.get("ecc_mode/current_ecc", ""),
            "MIG mode": self.fields.get("mig_mode/current_mig", ""),
            "power limit": f"{watts:g} W" if watts else "",
        }
        return {name: value for name, value in found.items() if value}

    @property
    def is_split(self) -> bool:
        """Whether it is cut into MIG devices, which a scheduler counts instead of the card."""
        return self.fields.get("mig_mode/current_mig") == "Enabled"

    @property
    def width(self) -> int | None:
        """Its PCIe lanes. None also where the CPU reaches it over NVLink-C2C, and the lanes carry no data."""
        lanes = self.number("pci/pci_gpu_link_info/link_widths/current_link_width")
        return int(lanes) if lanes and self.fields.get("c2c_mode") != "Enabled" else None

    def number(self, path: str) -> float | None:
        """A field such as `16x`, `81920 MiB` or `-2 C`, without its unit."""
        return _number(self.fields[path]) if path in self.fields else None


@dataclass(frozen=True)
class Reading:
    """One report. `attached` is how many cards the driver counts, of which `-i` may have listed fewer."""

    cards: list[Card]
    driver: str = ""
    attached: int | None = None
    complaints: list[str] = field(default_factory=list)
    """What nvidia-smi said of broken cards outside its XML."""


def decode(data: bytes) -> str:
    """Text as people save it: UTF-8, or the UTF-16 of a PowerShell redirection, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), "replace")


def read_all(text: str) -> list[Reading]:
    """Every report in `text`, whatever banners and prompts surround them.

    Raises:
        Unreadable: there is none, or one is damaged.
    """
    if text.count(OPENING) > MOST_REPORTS:
        raise Unreadable(f"it holds more than {MOST_REPORTS:,} reports")
    before, *parts = _CONTROL_CODES.sub("", text).split(OPENING)
    if not parts:
        raise Unreadable(_what_else(before))
    readings = []
    for part in parts:
        body, closed, after = part.partition(CLOSING)
        if not closed:
            raise Unreadable(f"the report is cut short, in or after GPU {max(0, body.count('<gpu id') - 1)}")
        readings.append(_reading(body, before + body + (after if part is parts[-1] else "")))
        before = after
    return readings


def _reading(body: str, whole: str) -> Reading:
    if body.count("<") > MOST_TAGS:
        raise Unreadable(f"the report has more than {MOST_TAGS:,} tags")
    try:
        root = fromstring(OPENING + body + CLOSING)  # without its DOCTYPE, so no entity can be declared
    except ParseError as error:
        raise Unreadable(f"the report is not well-formed XML: {error}, counted from {OPENING}") from None
    cards = [_card(index, gpu) for index, gpu in enumerate(root.findall("gpu"))]
    versions = (_answer(root.findtext(name)) for name in ("kmd_version", "driver_version"))  # its new name, and its old
    driver = next((version for version in versions if version[:1].isdecimal()), "")
    attached = _clean(root.findtext("attached_gpus"))
    return Reading(
        cards,
        driver,
        int(attached) if re.fullmatch(r"\d{1,6}", attached) else None,
        list(dict.fromkeys(map(_clean, _complaints(whole)))),
    )


def _card(index: int, gpu: Element) -> Card:
    fields = dict(_leaves(gpu, ""))
    failed = tuple(path for path, value in fields.items() if _FAILURE.fullmatch(value))
    for path in failed:
        del fields[path]
    return Card(index, _clean(gpu.get("id")), fields, failed, len(gpu.findall("processes/process_info")))


def _complaints(text: str) -> list[str]:
    lines = (line for line in text.splitlines() if "device handle" in line or "infoROM" in line)
    return [match[0] for line in lines if (match := _COMPLAINT.search(line[:1000]))]


def _leaves(parent: Element, prefix: str) -> Iterator[tuple[str, str]]:
    for child in parent:
        path = prefix + child.tag.replace("clocks_throttle_reason", "clocks_event_reason")  # renamed in schema 12
        if len(child) == 0:
            if value := _answer(child.text):
                yield path, value
        elif child.tag not in _BULK and path.count("/") < _DEEPEST:
            yield from _leaves(child, f"{path}/")


@lru_cache(maxsize=1024)  # a fleet's cards mostly say the same
def _answer(text: str | None) -> str:
    return "" if _NO_ANSWER.fullmatch(value := _clean(text)) else value


@lru_cache(maxsize=1024)
def _number(value: str) -> float | None:
    match = _NUMBER.fullmatch(value)
    return float(match[1]) if match else None


def _clean(text: str | None) -> str:
    return " ".join((text or "").split())[:200]


def _what_else(text: str) -> str:
    if not text.strip():
        return "it is empty"
    if "NVSMI LOG" in text or re.search(r"\| NVIDIA-SMI \d", text):
        return "it is nvidia-smi's text output, not the XML of `nvidia-smi -q -x`"
    return f"it holds no {OPENING} element, but says: {printable(first(' '.join(first(text, 2000).split()), 200))}"
