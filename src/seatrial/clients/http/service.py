"""One HTTP service: credentials, TLS, a deadline on the whole of each request, and errors that name their cause."""

import json
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests

from seatrial import evidence, waiting
from seatrial.clients.http.causes import Undelivered, explain, tls_context
from seatrial.errors import Failed, Transient, Unreachable
from seatrial.profile.http import HttpSection
from seatrial.run import Run
from seatrial.text import duration, printable

T = TypeVar("T")

LARGEST_REPLY = 128 * 2**20
MOST_REDIRECTS = 4


class Denied(Unreachable):
    """The service answered 401 or 403."""


@dataclass(frozen=True)
class Reply:
    """An answer. As text it is a line for messages."""

    status: int
    text: str
    location: str = ""
    server: str = ""
    date: str = ""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def time(self) -> float:
        """The server's clock, rounded down to a second; 0 if it does not say."""
        parsed = parsedate_tz(self.date)
        return mktime_tz(parsed) if parsed else 0

    def json(self) -> Any:
        """The body, or None if it is not JSON."""
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return None

    def __str__(self) -> str:
        text = self.text.strip()
        if text.startswith("Traceback"):
            text = text.splitlines()[-1]
        words = " ".join(printable(text, 300).split())
        return f"HTTP {self.status}" + (f": {words}" if words else "")


class Service:
    """`title` at `url`, which the profile gives as `key`, such as `ray.dashboard`."""

    def __init__(self, run: Run, section: HttpSection, url: str, *, key: str, title: str) -> None:
        self.url = url
        self.who = f"{title} at {re.sub('//[^/]*@', '//', url)}"
        self.sends_token = True
        self._key = key
        self._system = key.partition(".")[0]
        self._section = section
        self._timeouts = run.timeouts
        self._session = requests.Session()

    def call(self, method: str, path: str, body: object = None) -> Reply:
        """A request that is safe to repeat, tried again while it fails in a passing way."""
        return waiting.retrying(lambda: self.send(method, path, body), within=self._timeouts.retry)

    def send(self, method: str, path: str, body: object = None, *, within: float | None = None) -> Reply:
        """One request. Redirects are followed only within the service, so that credentials go nowhere else.

        Raises:
            Denied: for 401 and 403.
            Transient: for no answer, 429, 502 to 504, and a GET's 500.
        """
        url = self.url + path
        for _ in range(MOST_REDIRECTS):
            reply = self._exchange(method, url, body, within or self._timeouts.call)
            if not reply.location:
                return self._judged(reply, method, path)
            url = urljoin(url, reply.location)
            if _origin(url) != _origin(self.url) or (method != "GET" and reply.status not in (307, 308)):
                break
        raise Unreachable(
            f"{self.who} redirects {method} {path} to {url.partition('?')[0]}",
            hint=f"Give the final address as {self._key}. A login page needs {self._system}.token or headers.",
        )

    def close(self) -> None:
        self._session.close()

    def _judged(self, reply: Reply, method: str, path: str) -> Reply:
        if reply.status in (401, 403):
            sent = "rejects our credentials" if self._token or self._section.headers else "wants credentials"
            raise Denied(
                f"{self.who} {sent} ({reply})",
                hint=f"Give the right token as {self._system}.token or {self._system}.token_file.",
            )
        answer = f"{self.who} answered {method} {path.partition('?')[0]} with {reply}"
        if reply.status in (429, 503):
            raise Undelivered(answer, hint="It is overloaded or restarting.")
        if reply.status in (502, 504) or (reply.status == 500 and method == "GET"):
            raise Transient(answer, hint="Look at the service's log, and at any proxy in front of it.")
        return reply

    def _exchange(self, method: str, url: str, body: object, within: float) -> Reply:
        """Socket time-outs bound neither a name look-up nor an answer that trickles, so a thread does the waiting."""
        evidence.count_call(self._system)
        options = self._options(url)
        outcome: Future[Reply] = Future()
        abandoned = threading.Event()

        def fetch() -> None:
            try:
                with self._session.request(method, url, json=body, timeout=within + 1, **options) as response:
                    outcome.set_result(self._read(response, abandoned))
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=fetch, daemon=True).start()
        try:
            return outcome.result(within)
        except (TimeoutError, requests.Timeout):
            raise Transient(
                f"{self.who} did not answer within {duration(within)}",
                hint="It is frozen or overloaded, or a firewall drops the traffic.",
            ) from None
        except (OSError, ValueError) as error:
            raise explain(error, self.who, self._key) from None
        finally:
            abandoned.set()

    def _read(self, response: requests.Response, abandoned: threading.Event) -> Reply:
        content = bytearray()
        for chunk in response.iter_content(65536):
            content += chunk
            if abandoned.is_set() or len(content) > LARGEST_REPLY:
                raise Failed(f"{self.who} sent more than {LARGEST_REPLY // 2**20} MiB in one answer")
        location = response.headers["location"] if response.is_redirect else ""
        server, date = response.headers.get("server", ""), response.headers.get("date", "")
        return Reply(response.status_code, content.decode(errors="replace"), location, server, date)

    def _options(self, url: str) -> dict[str, Any]:
        headers = {name: value.get_secret_value() for name, value in self._section.headers.items()}
        if self._token and self.sends_token:
            headers["Authorization"] = f"Bearer {self._token}"
        parts = urlsplit(url)
        options: dict[str, Any] = {"headers": headers, "stream": True, "allow_redirects": False}
        if not parts.username:
            options["auth"] = lambda request: request  # or else ~/.netrc would replace the profile's credentials
        if parts.hostname in ("127.0.0.1", "::1", "localhost"):
            options["proxies"] = {"http": "", "https": "", "all": ""}  # a proxy's loopback is not ours
        return options | (self._tls if parts.scheme == "https" else {})

    @cached_property
    def _token(self) -> str | None:
        return sendable_token(self._section, self._system)

    @cached_property
    def _tls(self) -> dict[str, Any]:
        section = self._section
        tls_context(section, self._system)
        own = (str(section.cert_file), str(section.key_file or section.cert_file)) if section.cert_file else None
        return {"verify": str(section.ca_file) if section.ca_file else True, "cert": own}


def steadily(look: Callable[[], T], run: Run) -> Callable[[], T]:
    """`look` for a long wait: it outlasts a restart, but a service that stays away ends the wait at once."""

    def steady_look() -> T:
        try:
            return waiting.retrying(look, within=run.timeouts.retry)
        except Transient as error:
            raise Unreachable(error.reason, hint=error.hint) from None

    return steady_look


def sendable_token(section: HttpSection, system: str) -> str | None:
    """The section's token, if it can go into a header."""
    token = section.read_token()
    if token and not (token.isascii() and token.isprintable()):
        raise Unreachable(f"the {system} token is not one line of ASCII", hint="Is it the right file or variable?")
    return token


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()
