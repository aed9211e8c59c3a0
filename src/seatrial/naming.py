"""Names that say which run made a thing and when it expires, so that cleaning up needs no local state.

A name is `seatrial-RUN-EXPIRY-TAG-PURPOSE`. The tag is a serial number and a check code over the whole name, so that a
name which only looks like ours is not taken for ours. The first release wrote a random tag.
"""

import hashlib
import itertools
import re
import secrets
import string
import time
from collections.abc import Callable
from typing import NamedTuple

PREFIX = "seatrial"
RUN_LABEL = "seatrial.io/run"
RUN_ID = re.compile(r"[a-z][a-z0-9]{7}")

_NAME = re.compile(rf"{PREFIX}-({RUN_ID.pattern})-([0-9a-f]{{8}})-([a-z0-9]{{5}})(?:-|$)")
_ALPHABET = string.ascii_lowercase + string.digits
_TYPED = re.compile(r"[a-z]*[0-9]*|[0-9]*[a-z]*")  # such as `train`, `run01` and `8gpus`; never a tag of ours
_EARLIEST = 1_600_000_000  # September 2020. A date such as 20261224, read as an expiry, falls in 1987
_LONGEST = 100 * 24 * 3600  # an expiry is the sum of three timeouts, each of at most 30 days
_SERIALS = itertools.count(secrets.randbelow(len(_ALPHABET) ** 3))


class Stamp(NamedTuple):
    """The run that made a thing, and the second since the epoch after which anyone may remove it."""

    run: str
    expires: int


def new_run_id() -> str:
    return secrets.choice(string.ascii_lowercase) + _digits(secrets.randbits(64), 7)


def make_name(stamp: Stamp, purpose: str, serial: Callable[[], int] = _SERIALS.__next__) -> str:
    """A unique DNS label of at most 48 characters, such as `seatrial-k3x9a0qz-6b2e1f40-p7w2m-victim`.

    `serial` gives a new number at each call. Processes that name things for the same run must share one.
    """
    purpose = re.sub(r"[^a-z0-9]+", "-", purpose.lower())[:15].strip("-")
    start, end = f"{PREFIX}-{stamp.run}-{stamp.expires:08x}-", f"-{purpose}".rstrip("-")
    while True:
        number = _digits(serial() * 7919, 3)  # spread out, as long stretches of numbers would all look typed
        if not _TYPED.fullmatch(tag := number + _check_code(start + number + end)):
            return start + tag + end


def read_name(name: str) -> Stamp | None:
    """The stamp that `name` starts with, or None if it has another form. Ask `is_ours` before removing anything."""
    match = _NAME.match(name)
    return Stamp(match[1], int(match[2], 16)) if match else None


def is_ours(name: str, marked: bool | Callable[[Stamp], bool] = True) -> bool:
    """Whether a run of seatrial made the thing called `name`.

    A right check code proves it. Without one, the expiry must be one that a run can have given, and the thing must
    be `marked`: have something else that only a run gives it. A function is called only if the answer depends on it.
    """
    match, stamp = _NAME.match(name), read_name(name)
    if not (match and stamp):
        return False
    tag, end = match[3], match.end(3)
    if not _TYPED.fullmatch(tag) and tag[3:] == _check_code(name[: end - 2] + name[end:]):
        return True
    return _EARLIEST < stamp.expires < time.time() + _LONGEST and (marked(stamp) if callable(marked) else marked)


def _check_code(text: str) -> str:
    return _digits(int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()), 2)


def _digits(number: int, length: int) -> str:
    base = len(_ALPHABET)
    return "".join(_ALPHABET[number // base**place % base] for place in range(length))
