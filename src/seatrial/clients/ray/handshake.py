"""Finds out what listens at a ray:// address. Ray's client gives one time-out for all that can be wrong with it."""

import socket
from contextlib import ExitStack

from seatrial.clients.http.causes import explain, tls_context
from seatrial.errors import Transient, Unreachable
from seatrial.profile.ray import RaySection
from seatrial.text import duration

_SETTINGS = 4  # the type of the frame with which an HTTP/2 server must open
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, _SETTINGS, 0, 0, 0, 0, 0])


def require_grpc(host: str, port: int, section: RaySection, who: str, within: float) -> None:
    """Return if a gRPC server answers there. This needs no Ray on this machine."""
    try:
        with ExitStack() as stack:
            link = stack.enter_context(socket.create_connection((host, port), timeout=within))
            if section.client_tls:
                context = tls_context(section, "ray")
                context.set_alpn_protocols(["h2"])
                link = stack.enter_context(context.wrap_socket(link, server_hostname=host))
            link.sendall(_GREETING)
            with link.makefile("rb") as stream:
                opening = stream.read(4)
    except TimeoutError:
        raise Transient(
            f"{who} did not answer within {duration(within)}",
            hint="It is frozen, or a firewall drops the traffic. Look at ray_client_server.err on the head.",
        ) from None
    except OSError as error:
        raise explain(error, who, "ray.client") from None
    if not opening:
        raise Transient(f"{who} closed the connection at once", hint="If it speaks TLS, set ray.client_tls: true.")
    if opening[3:] != bytes([_SETTINGS]):
        raise Unreachable(
            f"{who} answers, but not in gRPC" + (": it is a web server" if opening == b"HTTP" else ""),
            hint="The client server's port is usually 10001. If it speaks TLS, set ray.client_tls: true.",
        )
