"""Descriptions of the profile, made from its model: a JSON Schema for editors, and the reference page."""

import json
from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from seatrial.profile.mistakes import sections_in
from seatrial.profile.model import full_model
from seatrial.registry import TITLES
from seatrial.text import duration

_VARIABLE = {"type": "string", "pattern": r"\$\{"}


def json_schema() -> dict[str, Any]:
    """Describes one file. Nothing is required in it, since any key may be inherited through `extends`."""
    schema = full_model().model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section.pop("required", None)
        for name, field in section.get("properties", {}).items():
            about = {key: field.pop(key) for key in ("title", "description", "default") if key in field}
            forms = [*field.pop("anyOf", [field.copy()]), _VARIABLE]
            if section is schema and name in TITLES:
                forms.append({"const": False})
            if any(form.get("type") == "string" and set(form) <= {"type", "minLength"} for form in forms):
                forms.append({"type": "number"})  # read as text: `driver: 570.10`
            field.clear()
            field.update(about, anyOf=forms)
    schema["properties"]["extends"] = {"type": "string", "description": "The profile that this one starts from."}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def markdown() -> str:
    """A table for each section."""
    return "\n".join(_tables(full_model(), "", {}))


def _tables(section: type[BaseModel], path: str, seen: dict[type[BaseModel], str]) -> Iterator[str]:
    yield f"## `{path}`\n" if path else "## Top level\n"
    if section in seen:
        yield f"The same keys as `{seen[section]}`.\n"
        return
    seen[section] = path
    yield "| Key | Default | Meaning |\n|---|---|---|"
    properties = section.model_json_schema()["properties"]
    for name, field in section.model_fields.items():
        meaning = " ".join((field.description or "").split()).replace("|", "\\|")
        default = "" if (path, name) == ("", "name") else _default(field, properties[name])
        yield f"| `{name}` | {default} | {meaning} |"
    yield ""
    for name, field in section.model_fields.items():
        for inner in sections_in(field.annotation):
            yield from _tables(inner, f"{path}.{name}".lstrip(".") + _repetition(field.annotation), seen)


def _repetition(annotation: Any) -> str:
    origins = {get_origin(part) for part in (annotation, *get_args(annotation))}
    return "[]" if origins & {list, tuple} else ".NAME" if dict in origins else ""


def _default(field: FieldInfo, schema: dict[str, Any]) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value is None or isinstance(value, BaseModel) or value in ([], {}, (), ""):
        return ""
    if "duration" in [form.get("format") for form in schema.get("anyOf", [schema])]:
        return f"`{duration(value).replace(' ', '')}`"
    plain = to_jsonable_python(value)
    return f"`{plain if isinstance(plain, str) else json.dumps(plain)}`".replace("|", "\\|")
