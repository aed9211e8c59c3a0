"""From a site's name to a checked profile: `extends`, `--set`, `${VAR}`, validation."""

import os
import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seatrial import redaction
from seatrial.errors import BadInput
from seatrial.profile.document import Origin, Text, parse, read_document
from seatrial.profile.mistakes import describe
from seatrial.profile.model import Profile
from seatrial.systems import TITLES

SUFFIXES = (".yaml", ".yml")
_VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{(?:([A-Za-z_]\w*)(?::-([^}]*))?\})?")


def find_profile(site: str, folder: Path) -> Path:
    """The file that `site` means: a name in `folder`, or a path."""
    path = Path(os.path.expanduser(site))  # noqa: PTH111 - Path.expanduser raises for an unknown user
    named = [] if "/" in site else [folder / f"{site}{suffix}" for suffix in SUFFIXES]
    for candidate in (*named, path, folder / site):
        if candidate.exists() and not candidate.is_dir():
            return candidate
    if "/" in site or path.suffix in SUFFIXES:
        raise BadInput(f"there is no profile {path}")
    names = ["lab", *sorted(file.stem for file in folder.glob("*") if file.suffix in SUFFIXES)]
    close = get_close_matches(site, names, 1)
    hint = f"Did you mean {close[0]}?" if close else f"Give a YAML file's path, or one of: {', '.join(names)}."
    raise BadInput(f"there is no site {site!r} in {folder}", hint=hint)


def load_profile(path: Path, settings: Sequence[str] = ()) -> Profile:
    """Read a profile file, and apply `key=value` settings on top."""
    data = _read_with_parents(path, [])
    return parse_profile(data | {"name": data.get("name") or path.stem}, settings, source=str(path))


def parse_profile(data: dict[str, Any], settings: Sequence[str] = (), *, source: str) -> Profile:
    """Check a profile that is already in memory. `source` names it in messages."""
    data = _with_settings(data, settings)
    try:
        return Profile.model_validate(data)
    except ValidationError as error:
        raise BadInput(describe(error.errors(), data, source)) from None


def check_settings(settings: Sequence[str]) -> None:
    """Refuse wrong keys and values in `settings` before the profile that they will apply to is known."""
    data = _with_settings({}, settings)
    try:
        Profile.model_validate(data)
    except ValidationError as error:
        if own := [mistake for mistake in error.errors() if mistake["type"] not in ("missing", "value_error")]:
            raise BadInput(describe(own, data, "--set")) from None


def read_setting(setting: str) -> dict[str, Any]:
    """`a.b=1` as `{a: {b: 1}}`. A value in brackets, braces or quotes is YAML; a dot in a key is written `\\.`."""
    path, equals, written = setting.partition("=")
    keys = [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", path.strip())]
    if not equals or not all(keys):
        raise BadInput("--set takes key=value", hint="For example: --set timeouts.react=2m")
    origin = Origin(f"--set {path}", Path.cwd())
    value: Any = Text.at(written, origin, plain=True)
    if written.startswith(("[", "{", '"', "'")) or written in ("", "null"):
        value = parse(written, origin.label, origin.folder, numbered=False)
    for key in reversed(keys):
        value = {Text.at(key, origin): value}
    setting_as_mapping: dict[str, Any] = value
    return setting_as_mapping


def _with_settings(data: dict[str, Any], settings: Sequence[str]) -> dict[str, Any]:
    for setting in settings:
        data = merge(data, read_setting(setting))
    return {key: {} if value is None and key in TITLES else _expand(value, (key,)) for key, value in data.items()}


def _read_with_parents(path: Path, children: list[Path]) -> dict[str, Any]:
    if path.resolve() in [child.resolve() for child in children]:
        raise BadInput(f"extends goes in a circle: {' -> '.join(map(str, [*children, path]))}")
    data = read_document(path)
    if (parent := data.pop("extends", None)) is None:
        return data
    if not isinstance(parent, Text):
        raise BadInput(f"{path}: extends takes one profile's name or path")
    name = _expand(parent, ("extends",))
    try:
        file = find_profile(str(path.parent / Path(name).expanduser()) if Path(name).suffix else name, path.parent)
    except BadInput as error:
        raise BadInput(f"{parent.origin.label}: extends: {error.reason}", hint=error.hint) from None
    inherited = _read_with_parents(file, [*children, path])
    inherited.pop("name", None)  # a report must not carry another site's name
    return merge(inherited, data)


def escaped(value: Any) -> Any:
    """Data from a cluster, made safe to write into a profile: no `${` in it will be expanded."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [escaped(item) for item in value]
    return value.replace("${", "$${") if isinstance(value, str) else value


def merge(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """`over` on top of `base`: mappings merge key by key, and anything else replaces."""
    merged = {key: value for key, value in base.items() if key not in over}
    for key, value in over.items():
        old = base.get(key)
        if isinstance(old, dict) and (isinstance(value, dict) or (value is None and key in TITLES)):
            value = merge(old, value or {})
        merged[key] = value  # under the newer key, which knows its origin
    return {key: merged[key] for key in sorted(merged, key=[*base, *over].index)}


def _expand(value: Any, path: tuple[str, ...]) -> Any:
    if isinstance(value, dict):
        return {key: _expand(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, path) for item in value]
    if not isinstance(value, Text):
        return value

    def substitute(match: re.Match[str]) -> str:
        escape, name, default = match.groups()
        if escape:
            return "$"
        where = f"{value.origin.label}: {'.'.join(path)}"
        if name is None:
            raise BadInput(f"{where}: expected ${{NAME}} or ${{NAME:-default}}", hint="Write $${ for a literal ${.")
        if found := os.environ.get(name):
            if redaction.SECRET_NAME.search(name) and not _is_path(name):
                redaction.register(found)
            return found
        if default is None:
            hint = f"Export it, give a default with ${{{name}:-value}}, or write $${{{name}}} to pass it on as it is."
            raise BadInput(f"{where}: the environment variable {name} is not set, or is empty", hint=hint)
        return str(default)

    expanded = _VARIABLE.sub(substitute, value)
    if _names_a_secret(path):
        redaction.register(expanded)
    return Text.at(expanded, value.origin, plain=value.plain) if expanded or not value else None


def _is_path(name: str) -> bool:
    return name.lower().endswith(("_file", "_path", "_dir"))


def _names_a_secret(path: tuple[str, ...]) -> bool:
    """A key such as `DB_PASSWORD` in a site's own mapping. Our keys that mention secrets only name them."""
    key = path[-1]
    return len(path) > 2 and key != "key" and bool(redaction.SECRET_NAME.search(key)) and not _is_path(key)
