"""The ways to a host. testinfra reads the host's name and writes the command line; running it is left to `Child`."""

import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from testinfra.backend import get_backend, parse_hostspec

from seatrial import redaction, waiting
from seatrial.clients.shell.children import Child
from seatrial.errors import Transient, Unreachable
from seatrial.text import duration

_SSH_OPTIONS = (
    *("BatchMode=yes", "RequestTTY=no", "RemoteCommand=none", "ClearAllForwardings=yes", "ForwardAgent=no"),
    *("ForwardX11=no", "ServerAliveInterval=5", "ServerAliveCountMax=3", "ControlPersist=no", "LogLevel=INFO"),
)
_DIRECT_OPTIONS = (
    *("StrictHostKeyChecking=yes", "NoHostAuthenticationForLocalhost=no", "UpdateHostKeys=no"),
    *("ControlMaster=no", "ControlPath=none"),
)
_LONGEST_SOCKET_FOLDER = 60
_UNKNOWN_NAME = r"Name or service not known|nodename nor servname"
_LASTING = {
    r"Host key verification failed|HOST IDENTIFICATION HAS CHANGED": (
        "its host key, or a jump host's, is unknown or has changed",
        "Verify the key, then add it to known_hosts; logging in once by hand does both.",
    ),
    r"Permission denied \(|Too many authentication failures": (
        "it refused our credentials",
        "Give a key that needs no prompt: an ssh agent, IdentityFile, or ?ssh_identity_file= on the host.",
    ),
    r"Unauthorized|Forbidden|must be logged in|x509": (
        "the cluster refused our credentials, or its certificate is not trusted",
        "Check the kubeconfig, and the permission to create pods/exec.",
    ),
    _UNKNOWN_NAME: ("its name is not known", "Check the profile's host."),
    r"not found|does not exist|Can't open user config|Bad configuration option|^sudo:": (
        "the connection to it is not configured",
        "Check the profile's host, and the programs and files that it needs.",
    ),
}


class NoEntry(Unreachable):
    """The keys or the set-up keep us out. That says nothing about the health of the host."""


class Route:
    """A host on which a command line can start `sh` with our standard input."""

    def __init__(self, name: str, line: str) -> None:
        self.name = name
        self._line = line

    def open(self) -> str:
        """The local command line, connecting first if need be."""
        return self._line

    def close(self) -> None:
        """Drop the connection; `open` makes a new one."""

    def env(self) -> dict[str, str]:
        return {**os.environ, "SSH_ASKPASS_REQUIRE": "never", "DISPLAY": ""}

    def refusal(self, said: str) -> Unreachable:
        """Why the host could not be entered, from what the connecting program said."""
        lines = [line.strip() for line in said.splitlines() if line.strip()]
        for pattern, (cause, hint) in _LASTING.items():
            if telling := [line for line in lines[-4:] if re.search(pattern, line)]:
                kind = Unreachable if pattern == _UNKNOWN_NAME else NoEntry
                return kind(f"cannot log in to {self.name}: {cause} ({telling[-1]})", hint=hint)
        return Transient(
            f"cannot log in to {self.name}: {'; '.join(lines[-3:]) or 'the connection closed with no message'}",
            hint="Check that the host is up, and that the same login works by hand without a prompt.",
        )


class Local(Route):
    def env(self) -> dict[str, str]:
        """Ours without its secrets, since a scheduler stores the submitter's environment with each job."""
        secrets = redaction.known()
        return {
            name: value
            for name, value in super().env().items()
            if not (redaction.SECRET_NAME.search(name) or value.strip() in secrets or name.startswith("PYTEST_"))
        }


class Ssh(Route):
    """OpenSSH, with one master connection that is a child of this process."""

    def __init__(self, address: str, options: dict[str, Any], limit: float) -> None:
        super().__init__(address, "")
        self._limit = int(options.get("timeout", max(1, round(limit))))
        self._options = {**options, "connection": "ssh", "timeout": self._limit, "controlpersist": 0}
        self._master: Child | None = None
        self._folder = ""
        self._lock = threading.RLock()

    def open(self) -> str:
        with self._lock:
            if not (self._master and self._master.is_running()):
                self.close()
                try:
                    self._connect()
                except BaseException:
                    self.close()
                    raise
            return self._line

    def close(self) -> None:
        with self._lock:
            if self._master:
                self._master.close()
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)
            self._master, self._folder = None, ""

    def _connect(self) -> None:
        plain = re.fullmatch(rf"[\w./-]{{1,{_LONGEST_SOCKET_FOLDER}}}", tempfile.gettempdir())
        self._folder = tempfile.mkdtemp(prefix="seatrial-ssh-", dir=None if plain else "/tmp")
        socket = Path(self._folder, "s")
        self._line = self._ssh(socket, "-o", "ControlMaster=no")
        line = self._ssh(socket, "-o", "ControlMaster=yes", "-N")
        master = self._master = Child(line, self.env(), afterwards=f"rm -rf {self._folder}")
        deadline = time.monotonic() + self._limit + 1
        while not socket.exists():
            if not master.is_running():
                raise self.refusal(master.errors())
            if time.monotonic() > deadline:
                raise self.refusal(f"{master.errors()}\nno answer within {duration(self._limit)}")
            waiting.sleep(0.01)

    def _ssh(self, socket: Path, *arguments: str) -> str:
        extra = [*arguments, "-S", str(socket), *(word for option in _SSH_OPTIONS for word in ("-o", option))]
        return _command_line(get_backend(self.name, **self._options, ssh_extra_args=shlex.join(extra)))


def route_to(host: str, limit: float) -> Route:
    """paramiko would repeat a command after a lost connection and only warn of a strange host key, so ssh stands in."""
    name, options = parse_hostspec(host)
    kind = options.get("connection", "ssh")
    if kind in ("ssh", "safe-ssh", "paramiko"):
        return Ssh(name, options, limit)
    if kind == "local":
        return Local("this machine", _command_line(get_backend(host)))
    if kind == "kubectl":
        # testinfra's own line passes no standard input, and misquotes a kubeconfig or context with a space in it.
        backend = get_backend(host)
        if "kubeconfig" in options:
            options["kubeconfig"] = os.path.expanduser(options["kubeconfig"])  # noqa: PTH111 - Path raises on ~nobody
        flags = [
            f"--{key}={options[key]}" for key in ("kubeconfig", "context", "namespace", "container") if key in options
        ]
        words = ["kubectl", "exec", "-i", *flags, name, "--", "/bin/sh", "-c", backend.get_command("sh")]
        return Route(f"pod {name}", shlex.join(words))
    return Route(host, shlex.join([sys.executable, "-I", str(Path(__file__).with_name("relay.py")), host]))


def direct_route_to(host: str, limit: float) -> Route:
    """To this machine, or by ssh with no shared connection. The host key must be known, whatever ssh_config says."""
    name, options = parse_hostspec(host)
    if options.get("connection") == "local":
        return route_to(host, limit)
    options |= {"timeout": int(options.get("timeout", max(1, round(limit)))), "controlpersist": 0}
    extra = shlex.join(word for option in (*_SSH_OPTIONS, *_DIRECT_OPTIONS) for word in ("-o", option))
    return Route(name, _command_line(get_backend(name, **options, ssh_extra_args=extra)))


def _command_line(backend: Any) -> str:
    """The line that `backend` would run on this machine to start `sh` on its host."""
    lines: list[str] = []

    def note(command: str, *arguments: str) -> Any:
        lines.append(backend.quote(command, *arguments))
        return backend.result(0, b"", b"", b"")

    backend.run_local = note
    backend.run("sh")
    return lines[0]
