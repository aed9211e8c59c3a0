"""Small helpers for messages that people read."""

import re
from collections.abc import Collection, Iterable

from seatrial.redaction import redact

_MARGIN = 16_000  # beyond a cut, enough to see the whole of a secret that spans it
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str, limit: int = 4000) -> str:
    """`text` made fit for a terminal, HTML and XML: no secrets, no control codes, at most about `limit` characters."""
    text = redact(_ESCAPES.sub("", text))
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]}\n[... {len(text) - 2 * half:,} of {len(text):,} characters cut ...]\n{text[-half:]}"
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def are_printable(texts: Collection[str], limit: int) -> bool:
    """Whether `printable` would leave all of `texts` as they are. For many short ones it is quicker than to ask it."""
    lines = "\n".join(texts)
    return max(map(len, texts), default=0) <= limit and printable(lines, len(lines)) == lines


def first(text: str, limit: int) -> str:
    """The start of `text`, for a message. Unlike a slice, it cannot leave part of a secret unmasked."""
    return redact(text[: limit + _MARGIN])[:limit]


def last(text: str, limit: int) -> str:
    """The end of `text`, as `first` gives its start."""
    return redact(text[-limit - _MARGIN :])[-limit:]


def plural(count: float, noun: str) -> str:
    """`plural(2, "GPU")` is "2 GPUs"."""
    return f"{count:,g} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], most: int = 8, separator: str = ", ") -> str:
    """The first `most` names, and how many more there are."""
    every = list(names)
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return separator.join(every[:most]) + more


def duration(seconds: float) -> str:
    """`duration(90)` is "1m 30s"."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return " ".join(f"{amount}{unit}" for amount, unit in parts if amount)
