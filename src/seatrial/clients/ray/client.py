"""The ray:// route. Each session is a child process under the profile's Python, killed at its deadline."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from seatrial import evidence, scenarios, waiting
from seatrial.clients.http.service import sendable_token
from seatrial.clients.ray.handshake import require_grpc
from seatrial.clients.ray.scripts import answers_in, last_words
from seatrial.errors import Blocked, Transient, Trouble, Unreachable
from seatrial.profile.ray import RaySection
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Systems
from seatrial.text import duration, first

DEFAULT_PORT = 10001
GOODBYE = 3.0  # seconds for a child that has said everything to disconnect

Answers = dict[str, dict[str, Any]]


class _NoSession(Unreachable):
    """The server is there, and gave us no session. On a healthy cluster this happens now and then."""


def known_versions(run: Run) -> SystemInfo:
    """What the run's preflight has found, if it has been made. This contacts nothing."""
    return Systems(run).preflight("ray") if run.has_done("preflight-ray") else SystemInfo()


class Session:
    """The child process that holds one ray:// session. Whoever has it closes it; it also ends with this process."""

    def __init__(self, python: str, host: str, request: Mapping[str, Any]) -> None:
        """The token goes through a pipe, and none of this machine's Ray settings goes at all."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_CLIENT_RECONNECT_GRACE_PERIOD": "0",  # the server frees what a killed child held at once
            "no_grpc_proxy": host,
        }
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self._last_output = ""
        try:
            self._child = subprocess.Popen(
                [python, "-c", scenarios.read("ray/client.py")],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                cwd="/",  # a folder called ray in ours would be imported in Ray's place
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            self._log.close()
            raise Blocked(f"cannot start {python}: {error.strerror}", hint="Check ray.python.") from None
        assert self._child.stdin
        self._input = self._child.stdin
        with contextlib.suppress(BrokenPipeError):
            self._input.write(json.dumps(request, default=str).encode() + b"\n")

    @property
    def status(self) -> int | None:
        """The child's exit status, or None while it runs."""
        return self._child.poll()

    def output(self) -> str:
        """All that the child has printed."""
        if not self._log.closed:
            log = self._log.fileno()
            self._last_output = os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")
        return self._last_output

    def wait_for(self, probe: str, what: str, within: float, trouble: Callable[[str], Trouble]) -> dict[str, Any]:
        """A probe's answer. If none comes, `trouble` makes the error from the reason."""

        def look() -> dict[str, Any] | None:
            status = self.status
            answer = answers_in(self.output()).get(probe)
            if answer is None and status is not None:
                raise trouble(f"the client ended with status {status}: {last_words(self.output())}")
            return answer

        answer = waiting.wait(
            what,
            look,
            within=within,
            seen=lambda answer: "answered" if answer else "no answer",
            explain=lambda _: trouble(f"no answer in {duration(within)}"),
            pause=lambda seconds: waiting.sleep(min(seconds, 0.05)),
        )
        assert answer is not None
        return answer

    def terminate(self) -> None:
        """Ask the child to give back what it holds and end."""
        self._child.terminate()

    def close(self, grace: float = 0) -> None:
        """Kill the child unless it ends within `grace` seconds. Safe to repeat."""
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(grace)
        finally:
            if self.status is None:
                os.killpg(self._child.pid, signal.SIGKILL)
            self._child.wait()
            self.output()
            self._input.close()
            self._log.close()


class Client:
    """Opens sessions with the client server at `ray.client`."""

    def __init__(self, run: Run, section: RaySection) -> None:
        assert section.client
        parts = urlsplit(section.client)
        self._host, self._port = parts.hostname or "", parts.port or DEFAULT_PORT
        self._address = f"[{self._host}]:{self._port}" if ":" in self._host else f"{self._host}:{self._port}"
        self._who = f"Ray's client server at ray://{self._address}"
        self._python = str(section.python or sys.executable)
        self._section = section
        self._timeouts = run.timeouts

    def ask(self, probes: Mapping[str, Any], limits: Mapping[str, float], cluster: SystemInfo) -> Answers:
        """Run `probes` in one fresh session, each within its limit. `cluster` is what is known of its versions."""
        session = self.open("ray/probes.py", {"probes": probes}, cluster)
        try:
            for probe in probes:
                session.wait_for(probe, f"the {probe.replace('_', ' ')} probe", limits[probe], self.lost_session)
            session.close(GOODBYE)
        finally:
            session.close()
        return answers_in(session.output())

    def open(self, scenario: str, arguments: Mapping[str, Any], cluster: SystemInfo) -> Session:
        """A connected session, in which the scenario's `serve` has been called with `arguments`."""
        with evidence.step(f"Reach {self._who}"):
            waiting.retrying(self._reach, within=self._timeouts.retry)
        request = self._request(cluster) | {"source": scenarios.read(scenario), **arguments}
        try:
            return self._connect(request, cluster)
        except (_NoSession, Transient) as flaky:
            evidence.retry(flaky.reason)
        return self._connect(request, cluster)

    def lost_session(self, detail: str) -> Trouble:
        """The error for a session that ended or went silent midway."""
        return Unreachable(f"the session with {self._who} was lost: {detail}", hint="Is the head frozen or cut off?")

    def _reach(self) -> None:
        evidence.count_call("ray")
        require_grpc(self._host, self._port, self._section, self._who, self._timeouts.call)

    def _connect(self, request: Mapping[str, Any], cluster: SystemInfo) -> Session:
        evidence.count_call("ray")
        began = time.monotonic()
        with contextlib.ExitStack() as unless_connected:
            session = Session(self._python, self._host, request)
            unless_connected.callback(session.close)
            greeting = session.wait_for("connect", "a ray:// session", self._timeouts.react, self._no_session)
            if "error" in greeting:
                raise self._refusal(greeting, cluster)
            evidence.measure("time to connect to ray://", round(time.monotonic() - began, 2), "s")
            unless_connected.pop_all()
        return session

    def _request(self, cluster: SystemInfo) -> dict[str, Any]:
        section = self._section
        tls = {
            "root_certificates": section.ca_file,
            "certificate_chain": section.cert_file,
            "private_key": section.key_file or section.cert_file,
        }
        return {
            "address": self._address,
            "token": sendable_token(section, "ray"),
            "headers": [(name.lower(), value.get_secret_value()) for name, value in section.headers.items()],
            "tls": tls if section.client_tls else None,
            "version": cluster.version,
            "call": self._timeouts.call,
            "within": self._timeouts.react,
        }

    def _no_session(self, detail: str) -> Trouble:
        hint = "Look at ray_client_server*.err on the head; restarting the head frees a server that takes no clients."
        return _NoSession(f"{self._who} gave no session: {detail}", hint=hint)

    def _refusal(self, answer: dict[str, Any], cluster: SystemInfo) -> Trouble:
        detail = answer["error"]
        match answer["why"]:
            case "missing" | "mismatch":
                return self._unfit(answer, cluster)
            case "UNAUTHENTICATED" | "PERMISSION_DENIED":
                verb = "rejects our credentials" if self._section.read_token() else "wants credentials"
                hint = "Give the right token as ray.token or ray.token_file."
                return Unreachable(f"{self._who} {verb}: {first(detail, 200)}", hint=hint)
            case "UNIMPLEMENTED":
                hint = "The client server's port is usually 10001; 6379 is the GCS."
                return Unreachable(f"ray://{self._address} is a gRPC server, but not Ray's client server", hint=hint)
            case "session":
                return self._no_session(last_words(detail))
            case code:
                return Transient(f"{self._who} failed a ping with {code}: {first(detail, 300)}")

    def _unfit(self, answer: dict[str, Any], cluster: SystemInfo) -> Blocked:
        """Ray's own message lists the cluster's versions and then ours."""
        detail, version, python = answer["error"], cluster.version, cluster.facts.get("Python version", "")
        has = f"{detail} and Python {answer['python']}"
        if len(both := re.findall(r"Ray: (\S+)\s+Python: (\S+)", detail)) == 2:
            (version, python), has = both[0], "Ray {} and Python {}".format(*both[1])
        if answer["why"] == "missing":
            has = f"no Ray client ({detail})"
        wanted = f"Python {'.'.join(python.split('.')[:2])}" if python else "the cluster's Python version"
        install = f"pip install 'ray[client]=={version}'" if version else "pip install 'ray[client]' at its version"
        return Blocked(
            f"ray:// needs a client that matches the cluster, and {self._python} has {has}: under {wanted}, {install}",
            hint="Name that Python as ray.python. With ray.dashboard alone, no Ray is needed on this machine.",
        )
