"""Judges each card by how it bore the load, alone and beside its peers."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from seatrial import evidence
from seatrial.fleet.findings import FaultText, Row
from seatrial.fleet.load.peers import Peers, amount
from seatrial.fleet.load.report import CardLoad, NodeLoad
from seatrial.launcher import Node
from seatrial.profile.load import LoadSection
from seatrial.records import GpuResult
from seatrial.sweep import BUSY, REFUSED, SHARED
from seatrial.text import duration, first, listing, plural

REMEDY = "Drain the node and have the card looked at."
REMEDIES = {
    "throttling": "Look at the node's cooling and power supply.",
    "temperature": "Look at the node's cooling and power supply.",
    "slow": "Compare the card's clock, power limit and temperature with those of its peers.",
    "hang": "Look for Xid errors in the node's kernel log. The card may need a reset.",
    "compute": "Look at the driver's libraries, the kernel log and, with NVSwitch, the fabric manager.",
}
WARMER = 15  # degrees above its peers, at which a card is worth a look

# Bits of NVML's mask. A power cap and set clocks lower the clock too, by design.
_HARDWARE_SLOWDOWN = 0x8
_THROTTLES = {0x40: "hardware thermal slowdown", 0x80: "power brake", 0x20: "thermal slowdown"}
_FIGURES = {
    "compute": ("arithmetic rate", "TFLOP/s"),
    "bandwidth": ("memory rate", "GB/s"),
    "clock": ("clock under load", "MHz"),
    "power": ("power under load", "W"),
    "temperature": ("temperature under load", "C"),
}


class Judge:
    """A card's peers are the cards of its model, in this run, in nodes of its group."""

    def __init__(
        self, loads: Mapping[Node, NodeLoad], settings: LoadSection, *, max_temperature: float | None, patience: float
    ) -> None:
        self._loads, self._settings, self._max_temperature, self._patience = loads, settings, max_temperature, patience
        self._cards = [(node, card) for node, load in loads.items() for card in load.cards if card.trace]
        self._peers = {
            figure: Peers((_kind(node, card), card.when_hot(figure)) for node, card in self._cards)
            for figure in _FIGURES
        }

    def rows(self) -> list[Row]:
        return [self._row(node, load) for node, load in self._loads.items()]

    def record(self, system: str) -> None:
        """The samples, the temperatures over time, and what is worth a look or not proven."""
        notes, unproven = [], defaultdict[str, int](int)
        for node, card in self._cards:
            for figure, (name, unit) in _FIGURES.items():
                if (value := card.when_hot(figure)) is not None:
                    evidence.sample(name, round(value, 2), unit, node=node.name, gpu=card.id)
            notes += [f"{node.name}, {card.id}: {note}" for note in self._notes(node, card)]
            for what in self._unproven(node, card):
                unproven[what] += 1
        for node, load in self._loads.items():
            hottest = max(load.cards, key=lambda card: card.hottest or 0, default=None)
            if hottest and hottest.hottest:
                points = [(moment.at, moment.temperature) for moment in hottest.trace if moment.temperature is not None]
                evidence.curve("temperature of the hottest card", points, "C", node=node.name)
        if notes:
            evidence.caveat(f"Under load on {system}, please check: {listing(notes, 5, '; ')}")
        for what, count in unproven.items():
            evidence.caveat(f"Not proven under load on {system}, for {plural(count, 'GPU')}: {what}")

    def _row(self, node: Node, load: NodeLoad) -> Row:
        seen = max((card.visible or 0 for card in load.cards), default=0)
        if seen > node.gpus:
            why = f"CUDA shows {plural(seen, 'GPU')} to work that was given {node.gpus}, so some belong to other jobs"
            return Row(node, 0, REFUSED, why, hint="Have the scheduler set CUDA_VISIBLE_DEVICES.")
        skipped = {card.skipped for card in load.cards}
        row = Row(node, gap=SHARED if "MIG" in skipped else BUSY if "in use" in skipped else "missing")
        row.why = "MIG is on" if "MIG" in skipped else "another program holds its memory" * ("in use" in skipped)
        if load.cut_short:
            row.faults.append(FaultText.of(node.name, "work", f"the load {load.cut_short}"))
        elif 0 < seen < node.gpus and "MIG" not in skipped:
            row.faults.append(FaultText.of(node.name, "compute", f"CUDA sees {seen} of {plural(node.gpus, 'GPU')}"))
        alike = defaultdict(list)
        for card in load.cards:
            faults = list(self._faults(node, card))
            for fault in faults:
                alike[fault].append(card.uuid)
            if card.uuid and (faults or card.trace):
                detail = "; ".join(text for _, text in faults) or "; ".join(self._notes(node, card))
                row.gpus.append(GpuResult(card.uuid, "failed" if faults else "passed", card.model, detail))
        for (kind, text), uuids in alike.items():
            ids = [uuid for uuid in uuids if uuid]
            sentence = f"{node.name}, {listing(ids) if len(ids) < 3 else plural(len(ids), 'GPU')}: {text}"
            row.faults.append(FaultText.of(node.name, kind, text, ids, sentence=sentence if ids else ""))
        row.covered = len(row.gpus)
        if loaded := [card for card in load.cards if card.trace]:
            share = min(100 * card.tested // card.memory for card in loaded)
            row.detail = (
                f"loaded {plural(len(loaded), 'GPU')} for {duration(round(min(card.seconds for card in loaded)))} "
                f"with {'tensor cores' if loaded[0].tensor else 'FMA'}, and tested {share}% of their memory"
            )
        return row

    def _faults(self, node: Node, card: CardLoad) -> Iterator[tuple[str, str]]:
        """The kind and the text of each."""
        when = f"after {duration(card.seconds)} of load" if card.trace else "before the load began"
        if card.problem:
            yield "compute", f"{card.problem}, {when}"
        elif card.hung and not card.ended:
            yield "hang", f"it hung {when}, and gave no answer for {duration(self._patience)} (gpus.probe_time)"
        elif not card.ended:
            how = f"was ended by signal {card.signal}" if card.signal else "crashed"
            yield "compute", f"its process {how} {when}" + (f": {first(card.words, 300)}" if card.words else "")
        for kind, wrong in card.wrong.items():
            what = plural(wrong.count, "wrong result") if kind == "arithmetic" else plural(wrong.count, "memory error")
            heat = "" if wrong.temperature is None else f" at {wrong.temperature:g} C"
            yield kind, f"{what} under load, the first after {duration(wrong.at)}{heat}"
        corrected, uncorrected = card.new_errors()
        if uncorrected:
            yield "ECC", f"{plural(uncorrected, 'new uncorrectable ECC error')} under load"
        if corrected and corrected > (most := self._settings.max_corrected_errors):
            yield "ECC", f"{plural(corrected, 'new corrected ECC error')} under load, over the limit of {most}"
        lasts, throttling = _throttling(card)
        if lasts:
            yield "throttling", throttling
        if card.hottest and self._max_temperature and card.hottest > self._max_temperature:
            yield "temperature", f"it reached {card.hottest:g} C, over the limit of {self._max_temperature:g} C"
        yield from (("slow", text) for text in self._slowness(node, card))

    def _slowness(self, node: Node, card: CardLoad) -> Iterator[str]:
        kind, settings = _kind(node, card), self._settings
        clock, usual = card.when_hot("clock"), self._peers["clock"].usual(kind)
        clocks = f" (clock {amount(clock)} MHz, peers {amount(usual)})" if clock and usual else ""
        for figure, floor in (("compute", settings.compute_floor), ("bandwidth", settings.memory_floor)):
            (name, unit), value = _FIGURES[figure], card.when_hot(figure)
            if value is None:
                continue
            if slow := self._peers[figure].too_slow(kind, value, unit, tolerance=settings.tolerance, floor=floor):
                yield f"its {name} is {slow}" + clocks * (figure == "compute")

    def _notes(self, node: Node, card: CardLoad) -> Iterator[str]:
        lasts, throttling = _throttling(card)
        if throttling and not lasts:
            yield throttling
        if 0 < (corrected := card.new_errors()[0] or 0) <= self._settings.max_corrected_errors:
            yield plural(corrected, "new corrected ECC error")
        heat, usual = card.when_hot("temperature"), self._peers["temperature"].usual(_kind(node, card))
        if heat and usual and heat - usual > WARMER:
            yield f"it runs at {heat:g} C, and its peers at {usual:g} C"

    def _unproven(self, node: Node, card: CardLoad) -> Iterator[str]:
        readings = {"temperature": card.hottest, "throttling": card.reasons or None, "ECC": card.new_errors()[1]}
        if missing := [name for name, value in readings.items() if value is None]:
            yield f"{listing(missing)}, which NVML does not report"
        if self._peers["compute"].usual(_kind(node, card)) is None and not self._settings.compute_floor:
            yield "speed, since there is no card of the same model to compare with; set gpus.load.compute_floor"


def _kind(node: Node, card: CardLoad) -> Hashable:
    return node.group, card.model


def _throttling(card: CardLoad) -> tuple[bool, str]:
    """Whether it was more than a blip, which NVML may report when a clock changes, and what was seen, if anything."""
    masks = {mask: count for mask, count in card.reasons.items() if mask & (_HARDWARE_SLOWDOWN | sum(_THROTTLES))}
    causes = [name for bit, name in _THROTTLES.items() if any(mask & bit for mask in masks)] or ["hardware slowdown"]
    count, heat = sum(masks.values()), f", at up to {card.hottest:g} C" if card.hottest else ""
    total = sum(card.reasons.values())
    text = f"throttled by {' and '.join(causes)} in {count:,} of {plural(total, 'reading')} under load{heat}"
    return count > max(1, total / 100), text if count else ""
