"""Records what the current check did and saw. Safe to call from any thread, and outside a check.

Everything is redacted and cut to size as it is recorded, so no report has to remember to.
"""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import SupportsFloat, TypeVar, get_args

from seatrial.errors import Failed
from seatrial.records import (
    Attachment,
    Cause,
    CheckRecord,
    Curve,
    Fault,
    GpuResult,
    Measurement,
    Moment,
    NodeResult,
    Sample,
    Standing,
    Step,
    Tone,
)
from seatrial.redaction import MASK, redact
from seatrial.text import are_printable, duration, listing, printable

ATTACHMENT_LIMIT = 64_000
MOST_ENTRIES = 200  # of steps, of attachments and of retries in one check; a sweep's nodes are all kept

_STANDINGS, _CAUSES = get_args(Standing), get_args(Cause)
_Entry = TypeVar("_Entry")

_record = CheckRecord("", "")
_on_failure: list[Callable[[], None]] = []
_lanes: dict[str, str] = {}
_cards: dict[str, list[GpuResult]] = {}  # of each node, as last recorded
_calls: Counter[str] = Counter()
_lock = threading.Lock()
_progress = ("", 0.0)


def begin(record: CheckRecord) -> None:
    """Send evidence to `record` from now on."""
    global _record
    _record = record
    _on_failure.clear()
    _lanes.clear()
    progress("")


def end() -> None:
    """From now on no check is current."""
    begin(CheckRecord("", ""))


def current() -> CheckRecord:
    """The check being run; its id is empty outside one."""
    return _record


@contextmanager
def step(title: str) -> Iterator[Step]:
    """Time a part of the check. It counts as ok if no exception leaves it."""
    entry = Step(printable(title, 400), time.time())
    _keep(_record.steps, entry)
    try:
        yield entry
        entry.ok = True
    finally:
        entry.stop = time.time()
        entry.detail = printable(entry.detail, 1000)


def note(fact: str) -> None:
    """Record something that was seen, as a step that takes no time."""
    with step(fact):
        pass


def attach(name: str, content: object) -> None:
    """Keep text, or anything else as JSON."""
    text = content if isinstance(content, str) else json.dumps(content, indent=1, default=str, ensure_ascii=False)
    _keep(_record.attachments, Attachment(printable(name, 200), printable(text, ATTACHMENT_LIMIT)))


def measure(name: str, value: float, unit: str = "", *, floor: float | None = None) -> None:
    """Record a number about the system as a whole. Keep `name` the same from run to run: trends follow it.

    Example:
        evidence.measure("free scratch space", 412.5, "GB", floor=100)

    Raises:
        Failed: it is under its floor, or is NaN, infinite or no number.
    """
    floor = floor if floor is None else _finite(f"the floor of {name}", floor)
    value = _finite(name, value, "" if floor is None else f", and counts as under the floor of {floor:,g}")
    if shown := _may_be_shown(name, value):
        _record.measurements.append(Measurement(printable(name, 200), value, printable(unit, 40), floor))
    if floor is not None and value < floor:
        number = f"{value:,g}" if shown else MASK
        raise Failed(f"{name} is {number} {unit}".rstrip() + f", under the floor of {floor:,g}")


def sample(name: str, value: float, unit: str = "", *, node: str, gpu: str = "", peer: str = "") -> None:
    """Record a number about a node, one `gpu` of it, or the pair of it and a `peer`.

    Example:
        evidence.sample("read rate", 2.4, "GB/s", node=result.node)

    Raises:
        Failed: it is NaN, infinite or no number.
    """
    _require_name(node)
    value = _finite(f"{name} on {node}", value)
    if _may_be_shown(f"{name} on {node}", value):
        texts = [name, unit, node, gpu, peer]
        name, *about = texts if are_printable(texts, 200) else [printable(text, 200) for text in texts]
        _record.samples.append(Sample(name, value, *about))


def curve(name: str, points: Iterable[tuple[float, float]], unit: str = "", *, node: str) -> None:
    """Record a number about a node over time, as seconds since the start and the value then.

    Raises:
        Failed: one of them is NaN, infinite or no number.
    """
    _require_name(node)
    finite = [(_finite(f"a time of {name}", at), _finite(f"{name} on {node}", value)) for at, value in points]
    _record.curves.append(Curve(printable(name, 200), printable(unit, 40), printable(node, 200), finite))


def moment(lane: str, state: str, tone: Tone, *, at: float | None = None) -> None:
    """Put the state of a pod or job on the timeline, now or `at` an earlier time, unless it is in that state.

    Args:
        tone: its colour: `waiting`, `running`, `paused`, `done` or `bad`.
    """
    if _lanes.get(lane) != state:
        _lanes[lane] = state
        _record.timeline.append(Moment(at or time.time(), printable(lane, 200), printable(state, 200), tone))


def node(result: NodeResult) -> None:
    """Record one node of a sweep. A node that has `failed` rejects the run, even if the check passes.

    Example:
        fault = Fault("gpu-3", "temperature", "it runs at 91 C", gpus=[uuid])
        evidence.node(NodeResult("gpu-3", "failed", faults=[fault]))

    Raises:
        ValueError: a standing or the cause is unknown, or a fault's `gpus` is one string.
    """
    _require_sound(result)
    detail = result.detail or "; ".join(map(_in_words, result.faults))
    # Several checks say the same of a card, and a large site has a hundred thousand: their rows share one record.
    known = {gpu.id: gpu for gpu in _cards.get(result.name, ())}
    same = [known[gpu.id] if known.get(gpu.id) == gpu else None for gpu in result.gpus]
    facts = {key: str(fact) for key, fact in result.facts.items()}
    texts = {result.name, detail, *facts, *facts.values()}
    texts.update(*((g.id, g.model, g.detail, g.serial) for g, old in zip(result.gpus, same, strict=True) if not old))
    clean = _as_it_is if are_printable(texts, 200) else printable

    gpus = [
        old or GpuResult(clean(gpu.id), gpu.standing, clean(gpu.model), clean(gpu.detail), clean(gpu.serial))
        for gpu, old in zip(result.gpus, same, strict=True)
    ]
    name = clean(result.name)
    faults = [Fault(name, printable(f.kind), printable(f.text, 1000), [*map(printable, f.gpus)]) for f in result.faults]
    facts = {clean(key, 200): clean(fact, 200) for key, fact in facts.items()}
    _record.nodes.append(NodeResult(name, result.standing, clean(detail, 1000), gpus, faults, result.cause, facts))
    _cards[result.name] = gpus


def retry(why: str) -> None:
    """Record that a call had to be made again."""
    _keep(_record.retries, printable(why, 400))


def caveat(text: str) -> None:
    """Say on the report's first screen what this check could not prove, or what it noticed in passing."""
    text = printable(text, 1000)
    if text not in _record.caveats:
        _record.caveats.append(text)


def progress(text: str, seconds_left: float = 0) -> None:
    """Say how far a long check has come. The terminal shows it, with the time left, until the next call."""
    global _progress
    _progress = (printable(text, 200), time.monotonic() + seconds_left)


def how_far() -> str:
    """The last `progress`, as of now."""
    text, ends = _progress
    left = ends - time.monotonic()
    return f"{text}; about {duration(round(left, -1))} left" if text and left >= 5 else text


def count_call(system: str) -> None:
    """Count one API request or scheduler command."""
    with _lock:
        _calls[system] += 1


def take_calls() -> dict[str, int]:
    """The calls counted since this was last asked."""
    with _lock:
        calls = dict(_calls)
        _calls.clear()
    return calls


def on_failure(collect: Callable[[], None]) -> None:
    """Call `collect` if the check fails or is blocked, before clean-up, for evidence too costly to gather always."""
    _on_failure.append(collect)


def collect_failure_evidence() -> None:
    while _on_failure:
        try:
            _on_failure.pop(0)()
        except Exception as error:
            attach("evidence that could not be collected", str(error))


def _require_name(node: object) -> None:
    if not isinstance(node, str):
        raise TypeError(f"a node is given by its name, such as result.node, and not as a {type(node).__name__}")


def _require_sound(result: NodeResult) -> None:
    """A slip must fail the check that made it. Later it would spoil the reports of the whole run."""
    _require_name(result.name)
    if unknown := {result.standing, *[gpu.standing for gpu in result.gpus]}.difference(_STANDINGS):
        raise ValueError(f"a standing is {listing(_STANDINGS, separator=' or ')}, not {unknown.pop()!r}")
    if result.cause not in _CAUSES:
        raise ValueError(f"a cause is one of {', '.join(filter(None, _CAUSES))}, not {result.cause!r}")
    for fault in result.faults:
        if isinstance(fault.gpus, str):
            raise ValueError(f"a fault's gpus is a list of UUIDs; write gpus=[{fault.gpus!r}]")


def _in_words(fault: Fault) -> str:
    return (f"{listing(fault.gpus)}: " if fault.gpus else "") + (fault.text or fault.kind)


def _as_it_is(text: str, limit: int = 0) -> str:
    return text


def _finite(name: str, value: object, effect: str = "") -> float:
    """JSON has no NaN or infinity, and none of numpy's numbers."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(value, SupportsFloat) and math.isfinite(value):
            return value if type(value) is int else float(value)
    raise Failed(f"{name} is {value!r}, which is not a finite number{effect}")


def _may_be_shown(name: str, value: float) -> bool:
    """A number cannot be masked, so one that is a secret is left out."""
    if is_secret := value == int(value) and redact(str(int(value))) == MASK:
        caveat(f"{name} is not recorded, since its value is the same as a secret")
    return not is_secret


def _keep(entries: list[_Entry], entry: _Entry) -> None:
    if len(entries) < MOST_ENTRIES:
        entries.append(entry)
    else:
        entries[-1] = entry  # the latest one is the likeliest to explain a failure
