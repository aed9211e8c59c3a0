"""The `notify` section."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from seatrial import redaction, secret_rules
from seatrial.profile.fields import LocalFile, Section


def _mask(url: str) -> None:
    """Its path and credentials. A plain host name is not masked, since the site's nodes often share its domain."""
    host = re.sub(r"^\w+://(?:[^/?#]*@)?|[/?#].*", "", url)
    for part in (*secret_rules.parts_of(url), *filter(secret_rules.looks_random, host.split("."))):
        redaction.register(part)


def _masked_wherever_written(value: object) -> object:
    """An address under a mistyped key, or in place of a key, is a secret too."""
    for url in re.findall(r"https?://[^\s'\"]+", str(value)):
        _mask(url)
    return value


def _address(value: SecretStr) -> SecretStr:
    url = value.get_secret_value().strip()
    _mask(url)
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or " " in url:
        raise ValueError("expected an address such as https://chat.example/hooks/KEY")
    return SecretStr(url)


class Webhook(Section):
    """A Slack or Mattermost incoming webhook, or any address that takes JSON."""

    url: Annotated[SecretStr, AfterValidator(_address)]
    """The webhook's address. It is a secret: write `${SEATRIAL_WEBHOOK}` rather than the address itself."""

    when: Literal["change", "always"] = "change"
    """`change` posts after the first run, and after a run in which something got worse or recovered. Or `always`."""

    ca_file: LocalFile | None = None
    """PEM file of the authority that signed the server's certificate, if it is not a public one."""


Webhooks = Annotated[list[Webhook], Field(max_length=16), BeforeValidator(_masked_wherever_written)]
