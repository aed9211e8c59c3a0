"""Loopback ports for the lab's servers."""

import random
import socket

from filelock import FileLock

from seatrial.errors import Failed
from seatrial.lab.home import home

# Below the kernel's own range, from which a port could be given to someone else before its server is up.
PORTS = range(20000, 32768)


def free_ports(count: int) -> list[int]:
    """Ports that are free just now. The lab's parts go through the range together, so no two get the same."""
    cursor, found = home() / "last-port", []
    with FileLock(cursor.with_suffix(".lock"), timeout=60):
        last = cursor.read_text() if cursor.exists() else ""
        start = int(last) + 1 - PORTS.start if last.isdecimal() else random.randrange(len(PORTS))
        for port in filter(_is_free, (*PORTS[start:], *PORTS[:start])):
            found.append(port)
            if len(found) == count:
                cursor.write_text(str(port))
                return found
    raise Failed(f"no loopback port from {PORTS[0]} to {PORTS[-1]} is free")


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
