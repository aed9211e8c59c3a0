"""From a site's name to a checked profile: `extends`, `--set`, `${VAR}`, validation."""

import os
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seatrial import redaction, secret_rules
from seatrial.errors import BadInput
from seatrial.profile.document import DEEPEST, Origin, Text, parse, read_document
from seatrial.profile.mistakes import describe
from seatrial.profile.model import Profile, full_model
from seatrial.registry import TITLES
from seatrial.text import first, printable

SUFFIXES = (".yaml", ".yml")
MOST_FILES = 100  # in a chain of `extends`
MOST_CHARACTERS = 20_000_000

_COMMAND_KEY = re.compile(r"(?:setup|wrapper|args|command|entrypoint|script|python|list_gpus|^run)$")
_ASSIGNED_TO = re.compile(r"""(?<![\w-])([\w-]++)=["']?$""")
_NOT_TEXT = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # the surrogates between stand for bytes in a file's name
_VARIABLE = re.compile(r"\$(\$)(?=\{)|\$\{(?:([A-Za-z_]\w*)(?::-([^}]*))?\})?")


def find_profile(site: str, folder: Path) -> Path:
    """The file that `site` means: a name in `folder`, or a path."""
    path = Path(os.path.expanduser(site))  # noqa: PTH111 - Path.expanduser raises for an unknown user
    named = [] if "/" in site else [folder / f"{site}{suffix}" for suffix in SUFFIXES]
    for candidate in (*named, path, folder / site):
        if os.path.exists(candidate) and not candidate.is_dir():  # noqa: PTH110 - Path raises for too long a name
            return candidate
    if "/" in site or path.suffix in SUFFIXES:
        raise BadInput(f"there is no profile {first(str(path), 500)}, or its folder cannot be entered")
    names = ["lab", *sorted(file.stem for file in folder.glob("*") if file.suffix in SUFFIXES)]
    close = get_close_matches(site, names, 1)
    hint = f"Did you mean {close[0]}?" if close else f"Give a YAML file's path, or one of: {', '.join(names)}."
    raise BadInput(f"there is no site {first(site, 200)!r} in {folder}", hint=hint)


def load_profile(path: Path, settings: Sequence[str] = ()) -> Profile:
    """Read a profile file, and apply `key=value` settings on top."""
    return parse_profile(read_unexpanded(path, settings)[0], source=str(path))


def read_unexpanded(path: Path, settings: Sequence[str] = ()) -> tuple[dict[str, Any], list[Path]]:
    """A profile's data with its parents and `settings` merged in and its `${VAR}` as written; and the files read."""
    data, files = _read_with_parents(path, [])
    data |= {"name": data.get("name") or path.stem}
    for setting in settings:
        data = merge(data, read_setting(setting))
    return data, files


def variables_in(text: str) -> list[tuple[str, str | None]]:
    """The name and the default of each `${VAR}` in a value."""
    return [(match[2], match[3]) for match in _VARIABLE.finditer(text) if match[2]]


def check_except(data: dict[str, Any], unknown: Collection[tuple[str | int, ...]], *, source: str) -> dict[str, Any]:
    """Check a profile, but not the `unknown` keys, whose values are not there yet. Return its expanded data."""
    data = _with_settings(data, ())
    try:
        full_model().model_validate(data)
    except ValidationError as error:
        mistakes = [
            mistake
            for mistake in error.errors()
            if mistake["type"] in ("extra_forbidden", "missing")
            or not any(mistake["loc"][: len(key)] == key[: len(mistake["loc"])] for key in unknown if mistake["loc"])
        ]
        if mistakes:
            raise BadInput(describe(mistakes, data, source)) from None
    return data


def parse_profile(data: dict[str, Any], settings: Sequence[str] = (), *, source: str) -> Profile:
    """Check a profile that is already in memory. `source` names it in messages."""
    data = _with_settings(data, settings)
    try:
        return full_model().model_validate(data)
    except ValidationError as error:
        raise BadInput(describe(error.errors(), data, source)) from None


def check_settings(settings: Sequence[str]) -> None:
    """Refuse wrong keys and values in `settings` before the profile that they will apply to is known."""
    data = _with_settings({}, settings)
    try:
        full_model().model_validate(data)
    except ValidationError as error:
        if own := [mistake for mistake in error.errors() if mistake["type"] not in ("missing", "value_error")]:
            raise BadInput(describe(own, data, "--set")) from None


def read_setting(setting: str) -> dict[str, Any]:
    """`a.b=1` as `{a: {b: 1}}`. A value in brackets, braces or quotes is YAML; a dot in a key is written `\\.`."""
    redaction.suspect_arguments([setting])
    path, equals, written = setting.partition("=")
    keys = [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", path.strip())]
    if not equals or not all(keys):
        raise BadInput("--set takes key=value", hint="For example: --set timeouts.react=2m")
    if len(keys) > DEEPEST:
        raise BadInput(f"--set {first(path, 60)}...: a key has at most {DEEPEST} parts")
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
    expand = _Expander().expand
    return {key: {} if value is None and key in TITLES else expand(value, (key,)) for key, value in data.items()}


def _read_with_parents(path: Path, children: list[Path]) -> tuple[dict[str, Any], list[Path]]:
    if len(children) >= MOST_FILES:
        raise BadInput(f"{children[0]}: extends goes through more than {MOST_FILES} files")
    if os.path.realpath(path) in map(os.path.realpath, children):
        raise BadInput(f"extends goes in a circle: {' -> '.join(map(str, [*children, path]))}")
    data = read_document(path)
    if (parent := data.pop("extends", None)) is None:
        return data, [*children, path]
    if not isinstance(parent, Text):
        raise BadInput(f"{path}: extends takes one profile's name or path")
    if not (name := _Expander().expand(parent, ("extends",))):
        raise BadInput(f"{parent.origin.label}: extends is empty", hint="Give a profile's name or path, or remove it.")
    expanded = os.path.expanduser(name)  # noqa: PTH111 - Path.expanduser raises for an unknown user
    try:
        file = find_profile(str(path.parent / expanded) if Path(name).suffix else name, path.parent)
    except BadInput as error:
        raise BadInput(f"{parent.origin.label}: extends: {error.reason}", hint=error.hint) from None
    inherited, files = _read_with_parents(file, [*children, path])
    inherited.pop("name", None)  # a report must not carry another site's name
    return merge(inherited, data), files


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
    order = {key: place for place, key in enumerate(base | over)}
    return {key: merged[key] for key in sorted(merged, key=order.__getitem__)}


class _Expander:
    """Replaces `${VAR}` in a profile's values, and has the secrets in them masked."""

    def __init__(self) -> None:
        self._size = 0

    def expand(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            redaction.suspect_arguments(key for key in value if ":" in key or "=" in key)  # `token:abc`, with no space
            return {key: self.expand(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            items = [self.expand(item, path) for item in value]
            if _is_command(path):
                redaction.suspect_arguments(item for item in items if isinstance(item, str))
            return items
        if not isinstance(value, Text):
            return value
        where = f"{value.origin.label}: {'.'.join(path)}"
        self._count(value, where)
        if _NOT_TEXT.search(where + value):
            hint = "Use single quotes to keep a backslash as it is."
            raise BadInput(printable(f"{where}: holds a NUL, or half of a Unicode character"), hint=hint)
        expanded = _VARIABLE.sub(lambda match: self._count(_substitute(match, path, where), where), value)
        # Our own keys that mention secrets only name them, so only the keys of a site's own mappings are judged.
        if len(path) > 2 and path[-1] != "key" and secret_rules.is_secret(path[-1], expanded):
            redaction.register(expanded)
        elif "env_vars" in path:
            redaction.suspect(word for word in expanded.split() if not secret_rules.is_ordinary(path[-1], word))
        redaction.suspect((secret_rules.in_command if _is_command(path) else secret_rules.in_urls)(expanded))
        return Text.at(expanded, value.origin, plain=value.plain) if expanded or not value else None

    def _count(self, text: str, where: str) -> str:
        self._size += len(text)
        if self._size > MOST_CHARACTERS:
            raise BadInput(f"{where}: aliases or variables make the profile over {MOST_CHARACTERS:,} characters long")
        return text


def _substitute(match: re.Match[str], path: tuple[str, ...], where: str) -> str:
    escape, name, default = match.groups()
    if escape:
        return "$"
    if name is None:
        raise BadInput(f"{where}: expected ${{NAME}} or ${{NAME:-default}}", hint="Write $${ for a literal ${.")
    found: str | None = os.environ.get(name) or default
    if found is None:
        hint = f"Export it, give a default with ${{{name}:-value}}, or write $${{{name}}} to pass it on as it is."
        raise BadInput(f"{where}: the environment variable {name} is not set, or is empty", hint=hint)
    assigned = _ASSIGNED_TO.search(match.string[max(0, match.start() - 100) : match.start()])
    if secret_rules.is_secret(name, found) and redaction.SECRET_NAME.search(name):
        redaction.register(found)
    elif any(secret_rules.is_secret(label, found) for label in (name, assigned[1] if assigned else "")) or (
        os.environ.get(name) and not secret_rules.is_ordinary(name, found, strictly=_is_command(path))
    ):
        redaction.suspect([found])
    return found


def _is_command(path: tuple[str, ...]) -> bool:
    return bool(_COMMAND_KEY.search(path[-1])) or "runtime_env" in path
