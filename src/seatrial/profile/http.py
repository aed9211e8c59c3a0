"""What the sections of services reached over HTTP share."""

import re

from pydantic import Field, SecretStr, field_validator, model_validator

from seatrial import redaction, secret_rules
from seatrial.profile.fields import LocalFile, TokenSection

_LONG_ENOUGH_TO_BE_SECRET = 8


class HttpSection(TokenSection):
    """A service with optional TLS settings and headers."""

    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """More headers for every request, such as a gateway's key. Their values are masked in all output."""

    ca_file: LocalFile | None = None
    """PEM file of the authority that signed the service's certificate, if it is not a public one."""

    cert_file: LocalFile | None = None
    """PEM file of our own certificate, where the service asks for one."""

    key_file: LocalFile | None = None
    """PEM file of that certificate's key, unencrypted, unless `cert_file` holds it too."""

    @field_validator("headers")
    @classmethod
    def _sendable_and_masked(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        values = {str(name): secret.get_secret_value().strip() for name, secret in headers.items()}
        for name, value in values.items():
            for part in (value, value.rpartition(" ")[2]):
                if secret_rules.is_secret_name(name) or len(part) >= _LONG_ENOUGH_TO_BE_SECRET:
                    redaction.register(part)
        for name, value in values.items():
            if not re.fullmatch(r"[A-Za-z0-9_.-]+", name):
                raise ValueError("a header's name has only letters, digits, dots, dashes and underscores")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the value of {name} must be one line of ASCII")
        return {name: SecretStr(value) for name, value in values.items()}

    @model_validator(mode="after")
    def _key_has_its_certificate(self) -> "HttpSection":
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        return self
