"""Every stand-in command: hands its arguments to the daemon and prints the answer.

One runs for each look at a job, so it imports only what is built into the interpreter.
"""

import _socket
import marshal
import os
import sys


def main(address: str, argv: list[str]) -> int:
    script = sys.stdin.buffer.read() if argv[0] == "bsub" else b""
    link = _socket.socket(_socket.AF_UNIX)
    try:
        link.connect(address)
    except OSError:
        sys.stderr.write("Failed in an LSF library call: LIM is down; try later\n")
        return 255
    link.sendall(marshal.dumps((argv, dict(os.environ), os.getcwd(), script)))  # noqa: PTH109
    link.shutdown(_socket.SHUT_WR)
    status, out, err = marshal.loads(b"".join(iter(lambda: link.recv(65536), b"")))
    sys.stdout.buffer.write(out.encode(errors="surrogateescape"))
    sys.stderr.buffer.write(err.encode(errors="surrogateescape"))
    return int(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
