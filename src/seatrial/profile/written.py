"""A profile as it is written, for commands that must know it before all its variables have values."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, SecretStr

from seatrial import redaction, secret_rules
from seatrial.profile.document import Text
from seatrial.profile.loading import check_except, read_unexpanded, variables_in
from seatrial.profile.model import full_model

Key = tuple[str | int, ...]

_PLACEHOLDER = "seatrial"  # a word that is never taken for a secret


@dataclass(frozen=True)
class Written:
    """A profile that has been checked as far as this environment allows.

    Attributes:
        data: with `extends` and `--set` merged in, and `${VAR}` as it is written.
        files: the profile's file, and then those that it extends.
        unknown: the keys that need a variable which is not set.
    """

    data: dict[str, Any]
    files: list[Path]
    unknown: set[Key]
    _expanded: dict[str, Any]

    @classmethod
    def read(cls, path: Path, settings: Sequence[str] = ()) -> "Written":
        data, files = read_unexpanded(path, settings)
        trial, unknown = data, set()
        for key, text in leaves(data):
            filled = str(text)
            for name, default in variables_in(text):
                if default is None and not os.environ.get(name):
                    filled = filled.replace(f"${{{name}}}", _PLACEHOLDER)
                    unknown.add(key)
            if key in unknown:
                trial = replaced(trial, key, Text.at(filled, text.origin))
        return cls(data, files, unknown, check_except(trial, unknown, source=str(path)))

    @property
    def name(self) -> str:
        return str(self._expanded["name"])

    @property
    def holds_nodes(self) -> bool:
        """Whether it asks for load or traffic."""
        return any(self.value(*key) is not None for key in (["fabric"], ["gpus", "load"], ["burn_in"]))

    def declares(self, system: str) -> bool:
        return isinstance(self._expanded.get(system), dict)

    def value(self, *key: str | int) -> Any:
        """With its variables expanded. None if the key is not given, or is unknown."""
        return None if key in self.unknown else at(self._expanded, key)


def leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Text]]:
    if isinstance(value, dict | list):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*key, part))
    elif isinstance(value, Text):
        yield key, value


def at(data: Any, key: Key) -> Any:
    for part in key:
        is_item = isinstance(data, list) and isinstance(part, int)
        data = data[part] if is_item else data.get(part) if isinstance(data, dict) else None
    return data


def replaced(data: Any, key: Key, value: Any) -> Any:
    """A copy of `data` that has `value` at `key`."""
    if not key:
        return value
    copy = data.copy()
    copy[key[0]] = replaced(at(data, key[:1]), key[1:], value)
    return copy


def dotted(key: Key) -> str:
    return ".".join(str(part).replace(".", "\\.") for part in key)


def types_of(key: Key) -> list[Any]:
    """The types and validators that the model gives the value at `key`."""
    return _types(full_model(), key)


def spells_a_secret(key: Key, text: str) -> bool:
    """Whether a secret stands in the value itself. Ask it after `Written.read`, which has the secrets masked."""
    variables = variables_in(text)
    is_typed = SecretStr in types_of(key) and "headers" not in key  # those are judged one by one as they are read
    if is_typed and text and not variables:
        return True
    if any(default and (is_typed or secret_rules.is_secret(name, default)) for name, default in variables):
        return True
    return any(redaction.redact(part) != part for part in (text, *(default or "" for _, default in variables)))


def _types(annotation: Any, key: Key) -> list[Any]:
    parts = get_args(annotation)
    if get_origin(annotation) in (list, dict):
        return _types(parts[-1], key[1:])
    if isinstance(annotation, type) and not parts and issubclass(annotation, BaseModel):
        field = annotation.model_fields.get(str(key[0])) if key else None
        return _types(field.rebuild_annotation(), key[1:]) if field else []
    return [annotation] * (not key) + [found for part in parts for found in _types(part, key)]
