"""Keeps secrets out of everything that seatrial prints or stores. docs/secrets.md gives the rules."""

import base64
import dataclasses
import os
import re
import threading
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar, cast, get_args

from seatrial import records, secret_rules
from seatrial.secret_forms import SHORTEST as SHORTEST
from seatrial.secret_forms import Finder, forms_of

T = TypeVar("T")

MASK = "***"
SECRET_NAME = re.compile(r"token|secret|passw|credential|authorization|cookie|(?:^|[_-])(?:api)?key$", re.IGNORECASE)

# To mask one of these would spoil every report, and show by the gaps what the secret is.
_OUR_WORDS = {
    *(word for kind in (records.Outcome, records.Verdict, records.Standing) for word in get_args(kind)),
    *("seatrial", "pytest", "test", "check", "node", "nodes", "site", "queue", "kubernetes", "slurm", "machines"),
    *("true", "false", "null", "none"),
}
_OUR_FIELDS = {"run", "system", "seatrial", "markers", "calls"}
_AT_ONCE = 100

_known: frozenset[str] = frozenset()
_suspected: frozenset[str] = frozenset()
_environment: object = None
_lock = threading.RLock()


def register(secret: str | bytes | int) -> None:
    """Mask `secret` from now on: also encoded, escaped or cut. A local scheduler gets no variable that holds it."""
    if isinstance(secret, str | int):
        adopt(_forms(str(secret)))
    elif not isinstance(secret, bytes | bytearray):
        raise TypeError(f"a secret is text, bytes or a whole number, not {type(secret).__name__}")
    elif len(raw := bytes(secret)) >= SHORTEST:
        for text in (raw.decode(errors="replace"), repr(raw)[2:-1], raw.hex(), base64.b64encode(raw).decode()):
            adopt(_forms(text))


def known() -> frozenset[str]:
    """Every registered string, for handing to another process of the run."""
    return _known


def adopt(secrets: frozenset[str]) -> None:
    """Take over what another process of the run has registered."""
    global _known
    with _lock:
        if not secrets <= _known:
            _known |= secrets


def suspect(values: Iterable[str]) -> None:
    """Mask `values` as `register` does, but still give the variables that hold them to the commands that we run."""
    parts = [part for value in values for part in secret_rules.parts_of(value)]
    adopt_suspected(frozenset(form for part in parts for form in _forms(part)))


def suspected() -> frozenset[str]:
    """Every suspected string, for handing to another process of the run."""
    _read_environment()
    return _suspected


def adopt_suspected(secrets: frozenset[str]) -> None:
    global _suspected
    with _lock:
        if not secrets <= _suspected:
            _suspected |= secrets


def suspect_arguments(words: Iterable[str]) -> None:
    """Mask the secrets on a command line, before any error can repeat it. A mistyped `--set` holds one too."""
    before = ""
    for word in words:
        key, value = [*re.split(r"\s*[=:]\s*", word.removeprefix("--set="), maxsplit=1), ""][:2]
        name = key.rpartition(".")[2]
        if secret_rules.is_surely_secret(name, value) and not value.startswith(":"):
            suspect([value, value.strip("'\""), value.rstrip("=")])
        elif secret_rules.is_secret(before, word) and not word.startswith("-"):
            suspect([word])
        suspect(secret_rules.in_command(word))
        suspect(re.findall(r"https?://[^\s'\",}\]]+", word) if "notify=" in word else [])  # a webhook's address
        before = name if not value and (key.startswith("--") or before == "--set") else ""


def redact(text: str) -> str:
    """`text` with `***` in place of each secret."""
    if len(text) < SHORTEST:
        return text
    spans = sorted([*_finder(_known, suspected()).spans(text), *secret_rules.in_output(text)])
    parts, done = list[str](), 0
    for start, end in spans:
        if start < end and end > done:
            if start > done or not parts:
                parts += [text[done:start], MASK]
            done = end
    return "".join(parts) + text[done:] if parts else text


def redact_record(record: T) -> T:
    """Redact every text in a record, in place, and return it. Outcomes, keys and the like are ours, and stay.

    A secret may become known after text that holds it was recorded, or in another process.
    """
    masked = _masked(list(_texts_in(record)))
    if not masked:
        return record

    def clean(text: str) -> str:
        return masked.get(text, text)

    def walk(value: Any) -> Any:
        if isinstance(value, str):
            return clean(value)
        if type(value) in (list, tuple):
            return type(value)(map(walk, value))
        if isinstance(value, dict):
            return {walk(key): walk(item) for key, item in value.items()}
        for name in _free_fields(cast("Any", type(value))):
            if name == "id" and isinstance(value, records.CheckRecord):
                check, bracket, parameters = value.id.partition("[")
                value.id = check + bracket + redact(parameters)
            elif item := getattr(value, name):
                object.__setattr__(value, name, walk(item))
        return value

    return cast("T", walk(record))


def _texts_in(record: object) -> set[str]:
    """It takes one field of all like records at a time, since a large run has a million fields."""
    texts: set[str] = set()
    columns: list[list[Any]] = [[record]]
    while columns:
        column = columns.pop()
        kinds: set[Any] = set(map(type, column))
        for kind in kinds:
            alike: list[Any] = column if len(kinds) == 1 else [value for value in column if type(value) is kind]
            if issubclass(kind, str):
                texts.update(alike)
            elif kind in (list, tuple):
                columns.append(list(chain.from_iterable(alike)))
            elif issubclass(kind, dict):
                columns += [list(chain.from_iterable(alike)), list(chain.from_iterable(map(dict.values, alike)))]
            else:
                columns += [list(map(attrgetter(name), alike)) for name in _free_fields(kind)]
    return texts


def _masked(texts: Sequence[str]) -> dict[str, str]:
    """Those that hold a secret, each with its masked form. A secret in a text shows also in many texts as lines."""
    found: dict[str, str] = {}
    for at in range(0, len(texts), _AT_ONCE):
        some = texts[at : at + _AT_ONCE]
        if redact(lines := "\n".join(some)) != lines:
            found |= {text: masked for text in some if (masked := redact(text)) != text}
    return found


@cache
def _free_fields(kind: type) -> list[str]:
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return [field.name for field in fields if field.name not in _OUR_FIELDS and "Literal" not in str(field.type)]


@lru_cache(maxsize=1024)
def _forms(secret: str) -> frozenset[str]:
    secret = secret.strip()
    worth_it = len(secret) >= SHORTEST and secret.lower() not in _OUR_WORDS and secret.strip("*")
    return frozenset(forms_of(secret) if worth_it else ())


@lru_cache(maxsize=1)
def _finder(registered: frozenset[str], others: frozenset[str]) -> Finder:
    return Finder(registered | others)


def _read_environment() -> None:
    """A site's conftest.py or check may set a variable at any time. The undecoded table is quick to compare."""
    global _environment
    if (table := getattr(os.environ, "_data", os.environ)) != _environment:
        table = dict(table)
        for name, value in ((os.fsdecode(name), os.fsdecode(value).strip()) for name, value in table.items()):
            suspect([value] if secret_rules.is_secret(name, value) else [])
            suspect(secret_rules.in_urls(value))
        _environment = table
