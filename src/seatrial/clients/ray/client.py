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
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from seatrial import evidence, scenarios, waiting
from seatrial.clients.http.service import sendable_token
from seatrial.clients.ray.knock import knock
from seatrial.clients.ray.scripts import answers_in, last_words
from seatrial.errors import Blocked, Transient, Trouble, Unreachable
from seatrial.profile.ray import RaySection
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.text import duration

DEFAULT_PORT = 10001
GOODBYE = 3.0  # seconds for a child that has said everything to disconnect

Answers = dict[str, dict[str, Any]]


class _NoSession(Unreachable):
    """The server is there, and gave us no session. On a healthy cluster this happens now and then."""


class Client:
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
        with evidence.step(f"Reach {self._who}"):
            waiting.retrying(self._knock, within=self._timeouts.retry)
        try:
            return self._session(probes, limits, cluster)
        except (_NoSession, Transient) as flaky:
            evidence.retry(flaky.reason)
        return self._session(probes, limits, cluster)

    def _knock(self) -> None:
        evidence.count_call("ray")
        knock(self._host, self._port, self._section, self._who, self._timeouts.call)

    def _session(self, probes: Mapping[str, Any], limits: Mapping[str, float], cluster: SystemInfo) -> Answers:
        evidence.count_call("ray")
        began = time.monotonic()
        with self._child(self._request(probes, cluster)) as (child, output):

            def hear(probe: str, what: str, within: float, trouble: Callable[[str], Trouble]) -> dict[str, Any]:
                def look() -> dict[str, Any] | None:
                    status = child.poll()
                    answer = answers_in(output()).get(probe)
                    if answer is None and status is not None:
                        raise trouble(f"the client ended with status {status}: {last_words(output())}")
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

            greeting = hear("connect", "a ray:// session", self._timeouts.react, self._no_session)
            if "error" in greeting:
                raise self._refusal(greeting, cluster)
            evidence.measure("time to connect to ray://", round(time.monotonic() - began, 2), "s")
            for probe in probes:
                hear(probe, f"the {probe.replace('_', ' ')} probe", limits[probe], self._lost_session)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(GOODBYE)
            return answers_in(output())

    def _request(self, probes: Mapping[str, Any], cluster: SystemInfo) -> dict[str, Any]:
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
            "probes": probes,
            "source": scenarios.read("ray/probes.py"),
        }

    @contextlib.contextmanager
    def _child(self, request: dict[str, Any]) -> Iterator[tuple["subprocess.Popen[bytes]", Callable[[], str]]]:
        """The token goes through a pipe, and none of this machine's Ray settings goes at all."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_CLIENT_RECONNECT_GRACE_PERIOD": "0",  # the server frees what a killed child held at once
            "no_grpc_proxy": self._host,
        }
        with tempfile.TemporaryFile() as log:
            try:
                child = subprocess.Popen(
                    [self._python, "-c", scenarios.read("ray/client.py")],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    cwd="/",  # a folder called ray in ours would be imported in Ray's place
                    env=environment,
                    start_new_session=True,
                )
            except OSError as error:
                raise Blocked(f"cannot start {self._python}: {error.strerror}", hint="Check ray.python.") from None
            assert child.stdin
            try:
                with contextlib.suppress(BrokenPipeError):
                    child.stdin.write(json.dumps(request, default=str).encode() + b"\n")
                yield child, lambda: os.pread(log.fileno(), 2**26, 0).decode(errors="replace")
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                child.stdin.close()

    def _no_session(self, detail: str) -> Trouble:
        hint = "Look at ray_client_server*.err on the head; restarting the head frees a server that takes no clients."
        return _NoSession(f"{self._who} gave no session: {detail}", hint=hint)

    def _lost_session(self, detail: str) -> Trouble:
        return Unreachable(f"the session with {self._who} was lost: {detail}", hint="Is the head frozen or cut off?")

    def _refusal(self, answer: dict[str, Any], cluster: SystemInfo) -> Trouble:
        detail = answer["error"]
        match answer["why"]:
            case "missing" | "mismatch":
                return self._unfit(answer, cluster)
            case "UNAUTHENTICATED" | "PERMISSION_DENIED":
                verb = "rejects our credentials" if self._section.read_token() else "wants credentials"
                hint = "Give the right token as ray.token or ray.token_file."
                return Unreachable(f"{self._who} {verb}: {detail[:200]}", hint=hint)
            case "UNIMPLEMENTED":
                hint = "The client server's port is usually 10001; 6379 is the GCS."
                return Unreachable(f"ray://{self._address} is a gRPC server, but not Ray's client server", hint=hint)
            case "session":
                return self._no_session(last_words(detail))
            case code:
                return Transient(f"{self._who} failed a ping with {code}: {detail[:300]}")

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
