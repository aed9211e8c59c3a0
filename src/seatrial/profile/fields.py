"""The building blocks of profile sections."""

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
    model_validator,
)

from seatrial import redaction
from seatrial.errors import Unreachable
from seatrial.profile.document import Text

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
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _secret(value: SecretStr) -> SecretStr:
    redaction.register(value.get_secret_value())
    return SecretStr(value.get_secret_value().strip())


def typed(value: Any) -> Any:
    """Plain data, in which unquoted numbers, `true` and `false` have their types."""
    if isinstance(value, dict):
        return {str(key): typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    if isinstance(value, Text) and value.plain:
        if value in ("true", "false"):
            return value == "true"
        if re.fullmatch(r"-?(0|[1-9]\d*)", value):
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
Word = Annotated[str, Field(min_length=1)]

FreeForm = Annotated[dict[str, Any], BeforeValidator(typed)]
"""A mapping handed on as JSON, in which unquoted numbers, `true` and `false` keep their types."""


class Section(BaseModel):
    """A part of a profile. Unknown keys are refused, and each field's docstring is its documentation."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _bare_keys_take_their_default(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        return data


class SystemSection(Section):
    """What every system's section takes."""

    stand_in: bool = False
    """The system is an imitation. Every report says so."""

    simulated_gpus: bool = False
    """Its GPUs are not real. Every report says so."""


class TokenSection(SystemSection):
    """A system reached over HTTP with an optional bearer token."""

    token: Secret | None = None
    """Bearer token. Write `${VAR}` rather than the token itself."""

    token_file: LocalFile | None = None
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
            token = self.token_file.read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            raise Unreachable(f"cannot read the token in {self.token_file}: {type(error).__name__}") from None
        redaction.register(token)
        return token
