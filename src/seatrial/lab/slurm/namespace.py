"""Run as a script in a new network and host name namespace: sets both up, then holds them open."""

import fcntl
import os
import socket
import struct
import sys

_SET_FLAGS, _SET_ADDRESS, _UP = 0x8914, 0x8916, 0x1


def main() -> None:
    socket.sethostname("localhost")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
        # Slurm resolves with AI_ADDRCONFIG, which finds nothing on a machine whose only address is 127.0.0.1.
        address = struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
        fcntl.ioctl(handle, _SET_ADDRESS, address)
    os.mkdir(sys.argv[1])  # noqa: PTH102
    os.execvp("sleep", ["sleep", "infinity"])


if __name__ == "__main__":
    main()
