"""The building blocks of profile sections."""

import contextlib
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from seatrial import nodenames, redaction, secret_rules
from seatrial.errors import BadInput, Unreachable
from seatrial.profile.docstrings import field_docstrings
from seatrial.profile.document import Text
from seatrial.reading import read_bytes
from seatrial.text import first, printable

LARGEST_TOKEN_FILE = 2**20
LARGEST_NUMBER = 10**18 - 1

_UNITS = {"ms": 0.001, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*(ms|sec|min|[smhd]|$)\s*"


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if len(text) > 40 or not re.fullmatch(f"(?:{_AMOUNT})+", text):
        raise ValueError("expected a duration such as 30s, 2m or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_AMOUNT, text))


def _local_path(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not value.strip():
        raise ValueError("expected a path, and it is empty")
    try:
        path = Path(value).expanduser()
    except RuntimeError:
        raise ValueError("the home folder after ~ is not known") from None
    return value.origin.folder / path if isinstance(value, Text) else path


def _existing(path: Path) -> Path:
    try:
        if path.is_file():
            return path
        problem = f"{path} is a folder, pipe or device, not a file" if path.exists() else f"there is no file {path}"
    except OSError as error:
        problem = f"cannot use {first(str(path), 500)}: {error.strerror}"
    if not secret_rules.is_ordinary("", path.name):
        redaction.suspect([path.name])  # it may be the token itself, given in place of its file
    raise ValueError(printable(problem))


def _read_token(path: Path) -> str:
    try:
        token = read_bytes(path, limit=LARGEST_TOKEN_FILE, what="token file").decode("utf-8-sig").strip()
    except UnicodeError:
        raise BadInput(f"cannot read the token in {path}: it is not UTF-8 text") from None
    redaction.register(token)
    return token


def _token_file(path: Path) -> Path:
    """The token is masked from the start. A file that cannot be read yet holds back only its own system."""
    if path.stat().st_size > LARGEST_TOKEN_FILE:
        raise ValueError(f"{path} is over 1 MiB, too large for a token file")
    with contextlib.suppress(BadInput):
        _read_token(path)
    return path


def _secret(value: SecretStr) -> SecretStr:
    redaction.register(value.get_secret_value())
    return SecretStr(value.get_secret_value().strip())


def _host_list(value: object) -> object:
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        value = ",".join(value)
    if not isinstance(value, str):
        return value
    text = nodenames.with_commas(value)
    if not nodenames.expand(text):
        raise ValueError("expected nodes such as gpu-[17-32],viz-*, and it is empty")
    return text


def typed(value: Any) -> Any:
    """Plain data, in which unquoted numbers, `true` and `false` have their types."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Text) and value.plain:
        if value in ("true", "false"):
            return value == "true"
        if re.fullmatch(r"-?(0|[1-9]\d{0,300})", value):
            return int(value)
        if re.fullmatch(r"-?\d+\.\d+", value) and str(float(value)) == value:
            return float(value)
    return str(value) if isinstance(value, str) else value


def address(*schemes: str, example: str) -> AfterValidator:
    """Accepts a URL with one of `schemes` and a host, and drops a trailing slash."""

    def check(value: str) -> str:
        try:
            parts = urlsplit(value.strip())
            redaction.register(unquote(parts.password or ""))
            sound = parts.scheme in schemes and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not sound or re.search(r"\s", value.strip()):
            raise ValueError(f"expected an address such as {example}")
        return value.strip().rstrip("/")

    return AfterValidator(check)


Duration = Annotated[
    float,
    Field(gt=0, le=30 * 86400),
    BeforeValidator(_seconds),
    WithJsonSchema({"type": ["number", "string"], "format": "duration"}),
]
"""Seconds, written as `30`, `30s`, `2m` or `1h30m`."""

LocalPath = Annotated[Path, BeforeValidator(_local_path)]
"""A path on this machine; `~` is expanded, and a relative one starts at the file that gives it."""

LocalFile = Annotated[LocalPath, AfterValidator(_existing)]
HttpUrl = Annotated[str, address("http", "https", example="http://host.example:8265")]
Secret = Annotated[SecretStr, AfterValidator(_secret)]
"""Text that is masked in every report and log. `get_secret_value()` gives it."""

Word = Annotated[str, Field(min_length=1)]

HostList = Annotated[
    str, BeforeValidator(_host_list), WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}})
]
"""Nodes as Slurm writes them, such as `gpu-[17-32],viz-*`, or a list of such. `nodenames.matches` reads it."""

FreeForm = Annotated[dict[str, Any], BeforeValidator(typed)]
"""A mapping handed on as JSON, in which unquoted numbers, `true` and `false` keep their types."""


def _describe_keys(schema: dict[str, Any], section: type[BaseModel]) -> None:
    for name, field in section.model_fields.items():
        if field.description:
            schema["properties"][name]["description"] = field.description


class Section(BaseModel):
    """A part of a profile. Unknown keys are refused, and each field's docstring is its documentation."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        json_schema_extra=_describe_keys,
        hide_input_in_errors=True,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # pydantic's `use_attribute_docstrings` searches the source anew for each class, which slows every start.
        for name, text in field_docstrings(cls).items():
            if (field := cls.__pydantic_fields__.get(name)) and field.description is None:
                field.description = text

    @model_validator(mode="before")
    @classmethod
    def _bare_keys_take_their_default(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        return data

    @field_validator("*")
    @classmethod
    def _numbers_are_usable(cls, value: Any) -> Any:
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        if any(isinstance(item, int) and abs(item) > LARGEST_NUMBER for item in items):
            raise ValueError("the number is too large")
        return value


class SystemSection(Section):
    """What every system's section takes."""

    stand_in: bool = False
    """The system is an imitation. Every report says so."""

    simulated_gpus: bool = False
    """Its GPUs are not real. Every report says so."""

    def ignores(self, node: str) -> bool:
        """Whether the section takes this node out of a run's scope."""
        return False


class TokenSection(SystemSection):
    """A system reached over HTTP with an optional bearer token."""

    token: Secret | None = None
    """Bearer token. Write `${VAR}` rather than the token itself."""

    token_file: Annotated[LocalFile, AfterValidator(_token_file)] | None = None
    """A file that holds the token, instead of `token`."""

    @model_validator(mode="after")
    def _one_token(self) -> "TokenSection":
        if self.token and self.token_file:
            raise ValueError("give token or token_file, not both")
        return self

    def read_token(self) -> str | None:
        """The token, which is masked in all output from here on."""
        if self.token_file is None:
            return self.token.get_secret_value() if self.token else None
        try:
            return _read_token(self.token_file)
        except BadInput as error:
            raise Unreachable(error.reason) from None
