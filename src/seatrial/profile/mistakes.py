"""Puts validation errors into words: file and line, key, and a suggestion. Values are never repeated."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from seatrial.profile.document import Text
from seatrial.profile.model import full_model
from seatrial.text import printable

_MOST = 20
_PLAINLY = {
    "model_type": "expected keys with values, indented below it",
    "dict_type": "expected keys with values, indented below it",
    "list_type": "expected a list, such as [a, b]",
    "string_type": "expected text",
    "string_too_short": "is empty",
    "int_parsing": "expected a whole number",
    "int_parsing_size": "the number is too large",
    "float_parsing": "expected a number, with a point for decimals",
    "bool_parsing": "expected true or false",
    "date_from_datetime_parsing": "expected a date as YYYY-MM-DD",
    "date_from_datetime_inexact": "expected a date as YYYY-MM-DD",
}


def describe(errors: list[ErrorDetails], data: dict[str, Any], source: str) -> str:
    """A line for each mistake, unknown keys first: they often explain a missing one."""
    mistakes = sorted(errors, key=lambda mistake: mistake["type"] != "extra_forbidden")
    lines = dict.fromkeys(printable(_line(mistake, data, source), 2000) for mistake in mistakes[:_MOST])
    return "\n".join(lines) + (f"\nand {len(mistakes) - _MOST:,} more" if len(mistakes) > _MOST else "")


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """The sections that a field's type holds, through lists, mappings and unions."""
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections_in(argument)


def _line(mistake: ErrorDetails, data: dict[str, Any], source: str) -> str:
    path = mistake["loc"]
    if mistake["type"] == "extra_forbidden":
        problem = f"unknown key. {_suggest(path)}"
    elif mistake["type"] == "missing":
        field = _section_at(path[:-1]).model_fields.get(str(path[-1]))
        problem = f"is required. {field.description if field and field.description else ''}".strip()
    else:
        problem = _PLAINLY.get(mistake["type"]) or mistake["msg"].removeprefix("Value error, ").replace("Input ", "")
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    return ": ".join(part for part in (_origin(data, path) or source, key, problem) if part)


def _origin(data: Any, path: tuple[int | str, ...]) -> str:
    label = ""
    for part in path:
        if isinstance(data, dict) and part in data:
            key = next(key for key in data if key == part)
            label, data = key.origin.label if isinstance(key, Text) else label, data[part]
        elif isinstance(data, list) and isinstance(part, int):
            data = data[part]
    return label


def _section_at(path: tuple[int | str, ...]) -> type[BaseModel]:
    section: type[BaseModel] = full_model()
    for part in path:
        if field := section.model_fields.get(str(part)):
            section = next(sections_in(field.annotation), section)
    return section


def _suggest(path: tuple[int | str, ...]) -> str:
    key = str(path[-1])[:100]
    keys = [*_section_at(path[:-1]).model_fields, *(["extends"] if len(path) == 1 else [])]
    homes = [name for name in full_model().model_fields if key in _section_at((name,)).model_fields]
    if key in full_model().model_fields:
        return "It belongs at the top level; check its indentation."
    if close := get_close_matches(key.lower(), keys, 1, 0.75 if homes else 0.6):
        return f"Did you mean {close[0]}?"
    if homes and len(path) == 1:
        return f"It belongs under {' or '.join(homes)}; check its indentation."
    return f"Known here: {', '.join(keys)}."
