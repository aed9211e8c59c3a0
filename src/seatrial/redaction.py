"""Keeps secrets out of everything that seatrial prints or stores."""

import base64
import json
import re
from urllib.parse import quote

MASK = "***"
SHORTEST = 4  # masking anything shorter would shred ordinary text
SECRET_NAME = re.compile(r"token|secret|passw|credential|authorization|cookie|(?:^|[_-])(?:api)?key$", re.IGNORECASE)

_SHAPES = [
    re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}(?=@)"),
    re.compile(r"(\bBearer )[\w.~+/=-]{16,}"),
    re.compile(r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[A-Za-z0-9+/=\s\\]+"),
]
_known: frozenset[str] = frozenset()


def register(secret: str) -> None:
    """Mask `secret` from now on, also where it is URL-quoted, JSON-escaped or base64-encoded."""
    global _known
    secret = secret.strip()
    if len(secret) >= SHORTEST:
        raw = secret.encode(errors="replace")
        _known |= {secret, quote(raw, safe=""), json.dumps(secret)[1:-1], base64.b64encode(raw).decode()}


def known() -> frozenset[str]:
    """Every masked string, for handing to another process of the run."""
    return _known


def adopt(secrets: frozenset[str]) -> None:
    """Take over what another process of the run masks."""
    global _known
    _known |= secrets


def redact(text: str) -> str:
    """`text` without registered secrets, passwords in URLs, bearer tokens and private keys."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    for shape in _SHAPES:
        text = shape.sub(rf"\1{MASK}", text)
    return text
