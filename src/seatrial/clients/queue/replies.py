"""Reads the queue's answers without knowing their shape."""

import re
from collections.abc import Iterator
from typing import Any

from seatrial import naming
from seatrial.clients.http.service import Reply

_ID = re.compile(r"raysubmit_\w+|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?=\d*[a-f])[0-9a-f]{16,}\b")
_COMPLAINT = re.compile(r"error|invalid|missing|required|fail|reject|refus", re.IGNORECASE)


def ids_in(reply: Reply) -> set[str]:
    """What looks like a generated id, by which the list may show a task in place of its name."""
    return set(_ID.findall(reply.text))


def complains(reply: Reply) -> bool:
    """Whether an answer with a good status says in its body that something is wrong."""
    body = reply.json()
    return any(
        (value and (_COMPLAINT.search(key) or (isinstance(value, str) and _COMPLAINT.search(value))))
        or (value is False and key.lower() in ("", "ok", "success", "accepted", "result"))
        for key, value in _leaves(reply.text if body is None else body)
    )


def shows_work(listing: Reply) -> bool:
    """Whether the list of running tasks seems to hold any: a filled array, a record in a mapping, or a task of ours."""

    def filled(value: Any, depth: int) -> bool:
        if isinstance(value, dict):
            record = depth > 0 and any(isinstance(item, str) and item for item in value.values())
            return record or any(filled(item, depth + 1) for item in value.values())
        return isinstance(value, list) and bool(value)

    return filled(listing.json(), 0) or f"{naming.PREFIX}-" in listing.text


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, name if not _COMPLAINT.search(key) else key)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, key)
    else:
        yield key, value
