"""Names that say which run made a thing and when it expires, so that cleaning up needs no local state."""

import re
import secrets
import string
from typing import NamedTuple

PREFIX = "seatrial"
RUN_LABEL = "seatrial.io/run"
RUN_ID = re.compile(r"[a-z][a-z0-9]{7}")

_NAME = re.compile(rf"{PREFIX}-({RUN_ID.pattern})-([0-9a-f]{{8}})-[a-z0-9]{{5}}(?:-|$)")
_ALPHABET = string.ascii_lowercase + string.digits


class Stamp(NamedTuple):
    """The run that made a thing, and the second since the epoch after which anyone may remove it."""

    run: str
    expires: int


def new_run_id() -> str:
    return secrets.choice(string.ascii_lowercase) + _random(7)


def make_name(stamp: Stamp, purpose: str) -> str:
    """A unique DNS label of at most 48 characters, such as `seatrial-k3x9a0qz-6b2e1f40-p7w2m-victim`."""
    purpose = re.sub(r"[^a-z0-9]+", "-", purpose.lower())[:15].strip("-")
    return f"{PREFIX}-{stamp.run}-{stamp.expires:08x}-{_random(5)}-{purpose}".rstrip("-")


def read_name(name: str) -> Stamp | None:
    """The stamp that `name` starts with, or None for a thing that is not seatrial's."""
    match = _NAME.match(name)
    return Stamp(match[1], int(match[2], 16)) if match else None


def _random(length: int) -> str:
    return "".join(secrets.choice(_ALPHABET) for _ in range(length))
