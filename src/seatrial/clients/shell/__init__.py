"""One remote shell for every login host."""

from seatrial.clients.shell.framing import Environment
from seatrial.clients.shell.quoting import Command, line, remote_path, write_file
from seatrial.clients.shell.shell import NoAnswer, Result, Shell

__all__ = ["Command", "Environment", "NoAnswer", "Result", "Shell", "line", "remote_path", "write_file"]
