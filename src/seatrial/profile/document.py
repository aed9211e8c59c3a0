"""Reads one YAML file as people save it, keeping where each value came from.

Scalars stay text until a field says what they are, so that `no`, `1.10` and `0755` mean what was typed.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from seatrial import reading
from seatrial.errors import BadInput

LARGEST_FILE = 2_000_000
MOST_VALUES = 100_000
DEEPEST = 30

_TAG = "tag:yaml.org,2002:"
_KNOWN_TAGS = {_TAG + name for name in ("str", "int", "float", "bool", "null", "timestamp", "map", "seq", "value")}
_LOOKALIKES = {"\t": "a tab", "\u00a0": "a no-break space", "\u3000": "a wide space"}


@dataclass(frozen=True)
class Origin:
    """Where a value was written, and the folder that a relative path in it starts from."""

    label: str
    folder: Path


class Text(str):
    """A key or scalar, with its origin. `plain` means that it was not quoted."""

    origin: Origin
    plain: bool

    @classmethod
    def at(cls, value: str, origin: Origin, *, plain: bool = False) -> "Text":
        text = cls(value)
        text.origin, text.plain = origin, plain
        return text


def read_document(path: Path) -> dict[str, Any]:
    raw = reading.read_bytes(path, limit=LARGEST_FILE, what="profile")
    document = parse(_tidy(_decode(raw, path), path), str(path), path.absolute().parent)
    if document is None:
        raise BadInput(f"{path} is empty", hint="`seatrial init` writes a first profile.")
    if not isinstance(document, dict):
        raise BadInput(f"{path} must hold keys with values, such as `name: staging`")
    return document


def read_documents(path: Path, *, what: str) -> list[Any]:
    """Each document of a YAML or JSON file, as `parse` gives it. Tabs are allowed where kubectl allows them."""
    text = _decode(reading.read_bytes(path, limit=LARGEST_FILE, what=what), path)
    tabs = r"\t" if text.lstrip().startswith(("{", "[")) else r"(?<=\S)\t+"
    text = _tidy(re.sub(tabs, " ", text), path, odd_indents=r"\t| *[\u00a0\u3000]")  # a script in it may have tabs
    with _explained(str(path), numbered=True):
        nodes = list(yaml.compose_all(text, Loader=_Loader))
    builder = _Builder(str(path), path.absolute().parent, numbered=True)
    return [builder.build(node, 0) for node in nodes]


def parse(text: str, source: str, folder: Path, *, numbered: bool = True) -> Any:
    """Dicts, lists, `Text` and None."""
    with _explained(source, numbered):
        node = yaml.compose(text, Loader=_Loader)
    return _Builder(source, folder, numbered).build(node, 0) if node else None


@contextmanager
def _explained(source: str, numbered: bool) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"{source}:{mark.line + 1}" if mark and numbered else source
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        hint = "Indent with spaces, put a space after each colon, and quote values that hold `: `, `#`, `{` or `*`."
        if "'\\t'" in problem:
            problem, hint = "there is a tab, and YAML allows only spaces here", "Replace it with spaces."
        elif re.search("alias|anchor|tag", problem):  # the name that YAML quotes may be a password
            problem, hint = re.sub(r" '.*'", "", problem), "Quote a value that starts with `*`, `&` or `!`."
        raise BadInput(f"{place}: not valid YAML: {problem}", hint=hint) from None
    except yaml.YAMLError:
        raise BadInput(f"{source}: holds a control character", hint="Save it as plain UTF-8 text.") from None
    except RecursionError:
        raise BadInput(f"{source}: is nested too deeply") from None
    except OverflowError:
        raise BadInput(f"{source}: holds more than {MOST_VALUES:,} values, more than any profile needs") from None


def _decode(raw: bytes, path: Path) -> str:
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        number = raw.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{number}: is not UTF-8 or UTF-16 text", hint="Save it as UTF-8.") from None


def _tidy(text: str, path: Path, odd_indents: str = r" *[\t\u00a0\u3000]") -> str:
    lines = [line.rstrip(" \t\u00a0") for line in re.split(r"\r\n?|\n", text.removesuffix("\x1a"))]
    for number, line in enumerate(lines, 1):
        if (indent := re.match(odd_indents, line)) and not line.lstrip().startswith("#"):
            odd = _LOOKALIKES[indent[0][-1]]
            raise BadInput(f"{path}:{number}: is indented with {odd}", hint="Indent with ordinary spaces.")
        if re.match(r"[ -]*[\w./-]+:\u00a0", line):
            raise BadInput(f"{path}:{number}: has a no-break space after the colon", hint="Use an ordinary space.")
        if line.startswith("```"):
            raise BadInput(f"{path}:{number}: has a Markdown code fence", hint="Remove the lines of backticks.")
    return "\n".join(line.lstrip() if line.lstrip().startswith("#") and "\t" in line else line for line in lines)


class _Loader(yaml.SafeLoader):
    """Gives up as soon as there are too many values, before they fill the memory."""

    _nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._nodes += 1
        if self._nodes > 2 * MOST_VALUES + 1:  # each value may have a key
            raise OverflowError
        return super().compose_node(parent, index)


class _Builder:
    def __init__(self, source: str, folder: Path, numbered: bool) -> None:
        self._source, self._folder, self._numbered = source, folder, numbered
        self._values = 0

    def build(self, node: yaml.Node, depth: int) -> Any:
        origin = self._origin(node)
        self._values += 1
        if self._values > MOST_VALUES or depth > DEEPEST:
            raise BadInput(f"{origin.label}: aliases or nesting make this larger or deeper than any profile needs")
        if node.tag not in _KNOWN_TAGS:
            raise BadInput(f"{origin.label}: YAML tags are not supported", hint="Quote a value that starts with `!`.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        plain = isinstance(node, yaml.ScalarNode) and node.style is None
        return None if node.tag == _TAG + "null" else Text.at(node.value, origin, plain=plain)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[Text, Any]:
        merged: dict[Text, Any] = {}
        own: dict[Text, Any] = {}
        for key_node, value_node in node.value:
            origin, value = self._origin(key_node), self.build(value_node, depth + 1)
            if key_node.tag == _TAG + "merge":
                for part in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(part, dict):
                        raise BadInput(f"{origin.label}: `<<` takes a mapping")
                    merged |= part
            elif not isinstance(key_node, yaml.ScalarNode):
                raise BadInput(f"{origin.label}: a key must be a plain word")
            elif (key := Text.at(key_node.value, origin)) in own:
                first = next(other for other in own if other == key).origin.label
                raise BadInput(f"{origin.label}: duplicate key {key!r}, first given at {first}", hint="Keep one.")
            else:
                own[key] = value
        return merged | own

    def _origin(self, node: yaml.Node) -> Origin:
        return Origin(f"{self._source}:{node.start_mark.line + 1}" if self._numbered else self._source, self._folder)
