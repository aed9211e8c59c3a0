"""Writes a profile as YAML, with each key's documentation as a comment."""

import textwrap
from collections.abc import Iterator
from typing import Any

import yaml
from pydantic import BaseModel

from seatrial.profile.fields import typed
from seatrial.profile.mistakes import sections_in
from seatrial.profile.model import full_model

WIDTH = 110


def commented_yaml(data: dict[str, Any]) -> str:
    return "\n".join(_lines(typed(data), full_model(), "")).strip() + "\n"


def _lines(data: dict[str, Any], section: type[BaseModel], indent: str) -> Iterator[str]:
    for key in sorted(data, key=list(section.model_fields).index):
        field, value = section.model_fields[key], data[key]
        if not indent:
            yield ""
        summary = " ".join((field.description or "").split())
        yield from textwrap.wrap(summary, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        inner = next(sections_in(field.annotation), None)
        if inner and value and isinstance(value, dict) and set(value) <= set(inner.model_fields):
            yield f"{indent}{key}:"
            yield from _lines(value, inner, indent + "  ")
        else:
            style = None if isinstance(value, dict | list) else False
            dumped = yaml.safe_dump({key: value}, sort_keys=False, width=WIDTH, default_flow_style=style)
            yield textwrap.indent(dumped.rstrip(), indent)
