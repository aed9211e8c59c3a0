"""`seatrial gpus`: the fleet checks' judgement of cards, on saved `nvidia-smi -q -x` output."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.fleet import health
from seatrial.fleet.nvidia_smi import Reading, Unreadable, decode, read_all
from seatrial.reading import NotRead, read_bytes
from seatrial.records import Standing
from seatrial.text import plural, printable

LARGEST_FILE = 64 * 2**20
WORDS: dict[Standing, str] = {"passed": "healthy", "failed": "FAULTY", "unproven": "unproven"}
_DRIVER_FAILURES = ("NVIDIA-SMI has failed", "Failed to initialize NVML", "No devices were found", "device handle")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="saved output, or - for standard input")
    parser.add_argument("--count", type=_positive, metavar="N", help="GPUs that each report must list")
    parser.add_argument("--pcie-width", type=_positive, metavar="LANES", help="where slots are narrower than the cards")
    parser.add_argument("--max-temperature", type=_positive, metavar="C", help="a limit below the cards' own")
    parser.add_argument(
        "--max-retired-pages",
        type=int,
        metavar="N",
        default=health.Limits.max_retired_pages,
        help="default: %(default)s",
    )
    parser.epilog = "Exits 0 if all is healthy, 1 on a fault, 2 if a card reports nothing to judge, 4 on a bad file."


def main(args: argparse.Namespace) -> int:
    limits = health.Limits(args.max_temperature, args.max_retired_pages, args.pcie_width)
    standings = set()
    readings = [(name, reading) for name in args.files for reading in _read(name)]
    for name, reading in readings:
        for standing, line in _judge(reading, limits, args.count):
            standings.add(standing)
            print(printable(f"{name}: {line}" if len(args.files) > 1 else line))
    return 1 if "failed" in standings else 2 if "unproven" in standings else 0


def _judge(reading: Reading, limits: health.Limits, count: int | None) -> Iterator[tuple[Standing, str]]:
    for card in reading.cards:
        verdict = health.judge(card, limits)
        facts = [
            card.model or "unknown model",
            card.memory_mib and f"{card.memory_mib} MiB",
            reading.driver and f"driver {reading.driver}",
            card.uuid or card.bus,
        ]
        detail = f" ({verdict})" if str(verdict) else ""
        yield (
            verdict.standing,
            f"GPU {card.index}: {', '.join(map(str, filter(None, facts)))}: {WORDS[verdict.standing]}{detail}",
        )
    for complaint in reading.complaints:
        yield "failed", f"FAULTY: nvidia-smi says: {complaint}"
    listed = len(reading.cards)
    if count and listed != count:
        yield "failed", f"FAULTY: the report has {listed} of {plural(count, 'GPU')}"
    elif not listed and not reading.complaints:
        yield "failed", "FAULTY: the report lists no GPU"
    elif listed and (reading.attached or 0) > listed:
        print(
            f"seatrial: the driver counts {reading.attached} cards; only the {listed} listed can be judged",
            file=sys.stderr,
        )


def _read(name: str) -> list[Reading]:
    text = decode(_bytes(name))
    try:
        return read_all(text)
    except Unreadable as error:
        failures = [line.strip() for line in text[:4000].splitlines() if any(f in line for f in _DRIVER_FAILURES)]
        if failures:
            return [Reading([], complaints=failures)]
        raise BadInput(f"cannot read {name}: {error}", hint="Save it with `nvidia-smi -q -x > FILE`.") from None


def _bytes(name: str) -> bytes:
    """Standard input has no deadline: its writer may be a job that waits in a queue."""
    try:
        if name != "-":
            return read_bytes(Path(name), limit=LARGEST_FILE, what="report")
        data = sys.stdin.buffer.read(LARGEST_FILE + 1) if sys.stdin else b""
    except NotRead as error:
        raise BadInput(f"cannot read {name}: {error.cause}") from None
    except OSError as error:
        raise BadInput(f"cannot read {name}: {error.strerror}") from None
    if len(data) > LARGEST_FILE:
        raise BadInput(f"cannot read {name}: it is larger than {LARGEST_FILE // 2**20} MiB")
    return data


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("expected a whole number above 0")
    return int(text)
