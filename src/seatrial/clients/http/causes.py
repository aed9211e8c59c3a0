"""Turns the errors of a connection into one cause that an operator can act on."""

import errno
import socket
import ssl
from collections.abc import Iterator

from seatrial.errors import Transient, Unreachable
from seatrial.profile.http import HttpSection
from seatrial.text import first


class Undelivered(Transient):
    """The request was surely not acted on, so even one that creates something may be sent again."""


def tls_context(section: HttpSection, key: str) -> ssl.SSLContext:
    """The section's TLS settings, or a complaint about the file that is unusable."""
    try:
        context = ssl.create_default_context(cafile=section.ca_file)
    except OSError as error:
        raise Unreachable(f"{key}.ca_file holds no usable PEM certificate: {error}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # gRPC takes the plain certificates that Ray's guide makes
    try:
        if section.cert_file:
            context.load_cert_chain(section.cert_file, section.key_file, password="")
    except OSError as error:
        raise Unreachable(f"{key}.cert_file and its key are not a usable, unencrypted PEM pair: {error}") from None
    return context


def explain(error: BaseException, who: str, key: str) -> Unreachable:
    """Why `who`, whose address is the profile's `key`, could not be talked to."""
    section = key.partition(".")[0]
    chain = list(_chain(error))
    for cause in chain:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return Unreachable(
                f"{who} has a certificate that is not trusted: {cause.verify_message}",
                hint=f"Give its authority as {section}.ca_file, and use the host name that the certificate has.",
            )
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLEOFError):
            words = (getattr(cause, "reason", None) or str(cause)).lower().replace("_", " ")
            ours = "certificate" in words or "unknown ca" in words
            hint = f"Check {section}.cert_file and {section}.key_file." if ours else f"Does {key} really speak TLS?"
            return Unreachable(f"TLS with {who} failed: {words}", hint=hint)
        if isinstance(cause, socket.gaierror):
            kind = Undelivered if cause.errno == socket.EAI_AGAIN else Unreachable
            return kind(f"the host name of {who} does not resolve: {cause.strerror}", hint=f"Check {key}.")
        if isinstance(cause, ConnectionRefusedError):
            return Undelivered(f"{who} refuses connections", hint=f"Is it running, and is the port in {key} right?")
        if isinstance(cause, OSError) and cause.errno in (errno.EHOSTUNREACH, errno.ENETUNREACH):
            return Undelivered(f"there is no route to {who}", hint=f"Check {key}, and any VPN or firewall.")
    return Transient(
        f"{who} broke off the connection: {type(chain[-1]).__name__}: {first(str(chain[-1]), 200)}",
        hint=f"Check the port in {key}, and whether it wants TLS or a client certificate.",
    )


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        seen.append(link)
        yield link
        link = link.__cause__ or link.__context__
