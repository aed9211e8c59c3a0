"""Requests to the API server. Each has a deadline, and each failure is put into an operator's terms."""

import copy
import json
import re
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import urllib3

from seatrial import __version__, evidence, garbage, waiting
from seatrial.clients.kubernetes.credentials import Credentials, InCluster
from seatrial.clients.kubernetes.resources import Json, Resource, dig
from seatrial.errors import Busy, Failed, NotAllowed, Transient, Trouble, Unreachable
from seatrial.text import duration, first

if TYPE_CHECKING:
    from seatrial.profile.kubernetes import KubernetesSection
    from seatrial.run import Run

PAGE = 500
Query = Mapping[str, str | int | list[str]]

_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_NO_PERMISSION = re.compile(r'User ".*" cannot ')
_NO_SUCH_OBJECT = re.compile(r'"[^"]*" not found')
_NOT_YET = re.compile(  # of a new namespace, a new quota, and a quota that several requests use at once
    r'serviceaccount "default" not found|unable to find annotation openshift.io/sa.scc|status unknown for quota'
    r"|cannot be fulfilled on resourcequotas"
)
_THROTTLED = "Raise timeouts.retry and timeouts.restart, lower gpus.at_once, or ask for a larger share in a FlowSchema."
_WARMING_UP = 5.0  # seconds for which a restarted API server may refuse what it has not yet loaded the rules for


class Refused(Failed):
    """The API server understood a request and said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"the API server answered {status}: {message}")
        self.status = status
        self.message = message


class Forbidden(NotAllowed):
    """RBAC does not allow the request."""


class Throttled(Transient):
    """The API server is up, and turns requests away for now."""

    def given_up(self) -> Busy:
        return Busy(f"the API server keeps limiting our requests: {self.reason}", hint=_THROTTLED)


class _WebhookDown(Transient):
    def __init__(self, message: str) -> None:
        super().__init__(f"an admission webhook did not answer: {message}")
        self.message = message


class Api:
    """One cluster. Safe to share between threads; nothing is read or contacted before the first request."""

    def __init__(self, run: "Run", section: "KubernetesSection") -> None:
        self.timeouts = run.timeouts
        self._section = section
        self._scratch = run.folder.path
        self._lock = threading.RLock()
        self._credentials: Credentials | None = None
        self._pool: tuple[ssl.SSLContext, urllib3.PoolManager] | None = None
        self._last_outage = float("-inf")
        self._has_answered = False
        self._patience: float | None = None

    @property
    def patience(self) -> float:
        """For an outage. A server that has answered before is likelier to be restarting than to be gone."""
        if self._patience is not None:
            return self._patience
        return max(self.timeouts.retry, self.timeouts.restart) if self._has_answered else self.timeouts.retry

    @property
    def credentials(self) -> Credentials:
        with self._lock:
            if self._credentials is None:
                section, within = self._section, 2 * self.timeouts.call
                scratch = self._scratch if self._scratch.is_dir() else None
                if section.kubeconfig and section.context:
                    self._credentials = Credentials(section.kubeconfig, section.context, within=within, scratch=scratch)
                else:
                    self._credentials = InCluster(within=within, scratch=scratch)
            return self._credentials

    def with_patience(self, seconds: float) -> "Api":
        """The same connections, for calls that are given up after so many seconds of errors."""
        other = copy.copy(self)
        other._patience = seconds
        return other

    def get(self, path: str, query: Query | None = None) -> Json:
        return self._json("GET", path, query)

    def find(self, resource: Resource, name: str, namespace: str = "") -> Json | None:
        """The object, or None if there is none."""
        try:
            return self.get(resource.path(namespace, name))
        except Refused as refusal:
            if refusal.status != 404:
                raise
        return None

    def text(self, path: str, query: Query | None = None) -> str:
        return self._call("GET", path, query).decode(errors="replace")

    def pages(self, resource: Resource, namespace: str, query: Query, *, brief: bool = False) -> Iterator[Json]:
        """A list, a page at a time. `brief` asks for metadata alone."""
        token = ""
        while True:
            paged = {**query, "limit": PAGE, "continue": token}
            page = self._json("GET", resource.path(namespace), paged, accept=_METADATA_ONLY if brief else "")
            token = dig(page, "metadata", "continue")
            yield page
            if not token:
                return

    def items(
        self, resource: Resource, namespace: str = "", *, labels: str = "", fields: str = "", brief: bool = False
    ) -> Iterator[Json]:
        """Every matching object, with only one page in memory."""
        for page in self.pages(resource, namespace, {"labelSelector": labels, "fieldSelector": fields}, brief=brief):
            yield from page.pop("items", None) or []

    def create(self, resource: Resource, body: Json, namespace: str = "", *, dry_run: bool = False) -> Json:
        """As `post`. The `api` of the `kubernetes` and `kai` fixtures also records the object in the ledger."""
        return self.post(resource, body, namespace, dry_run=dry_run)

    def post(
        self, resource: Resource, body: Json, namespace: str = "", *, dry_run: bool = False, strict: bool = False
    ) -> Json:
        """Create an object that the caller has recorded. If the name is taken, as after a retry, return that object.

        With `strict`, a field that the API server does not know is refused, where it would be dropped.
        """
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        options = {"dryRun": "All" * dry_run, "fieldValidation": "Strict" * strict}
        try:
            return self._json("POST", resource.path(namespace), options, body)
        except Refused as refusal:
            if refusal.status != 409 or "already exists" not in refusal.message:
                raise
        return self.get(resource.path(namespace, body["metadata"]["name"]))

    def patch(self, resource: Resource, name: str, changes: Json, namespace: str = "") -> Json:
        return self._json("PATCH", resource.path(namespace, name), None, changes)

    def delete(
        self,
        resource: Resource,
        name: str,
        namespace: str = "",
        *,
        uid: str = "",
        dependants_first: bool = False,
        force: bool = False,
    ) -> bool:
        """Ask for the object and its dependants to go. Whether it is gone already.

        With a `uid`, another object of that name is left alone. With `dependants_first`, it stays until they are gone.
        With `force`, a pod goes without waiting for its kubelet.
        """
        options: Json = {"propagationPolicy": "Foreground" if dependants_first else "Background"}
        options |= {"preconditions": {"uid": uid}} if uid else {}
        options |= {"gracePeriodSeconds": 0} if force else {}
        try:
            answer = self._json("DELETE", resource.path(namespace, name), None, options)
        except Refused as refusal:
            if refusal.status != 404 and not (refusal.status == 409 and "UID in precondition" in refusal.message):
                raise
            return True
        return dig(answer, "metadata", "deletionTimestamp") is None and answer.get("kind") == "Status"

    @contextmanager
    def stream(self, path: str, query: Query, *, silence: float) -> Iterator[urllib3.BaseHTTPResponse]:
        """A response that is read as it comes, and given up after `silence` seconds without a byte. One try."""
        with self._translated(silence):
            response = self._open("GET", path, query, None, "", silence)
            try:
                yield response
            finally:
                response.close()

    def close(self) -> None:
        if self._pool:
            self._pool[1].clear()

    def _json(
        self, method: str, path: str, query: Query | None = None, body: Json | None = None, accept: str = ""
    ) -> Json:
        try:
            text = self._call(method, path, query, body, accept)
            with garbage.not_collected():
                answer = json.loads(text)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise Unreachable(f"{self.credentials.server} does not answer {path} as a Kubernetes API server does")
        return answer

    def _call(self, method: str, path: str, query: Query | None, body: Json | None = None, accept: str = "") -> bytes:
        began = time.monotonic()

        def attempt() -> bytes:
            try:
                with self._translated(self.timeouts.call):
                    return self._read(self._open(method, path, query or {}, body, accept, self.timeouts.call))
            except _WebhookDown as error:
                if time.monotonic() - began < self.timeouts.retry:
                    raise
                raise Refused(500, error.message) from None

        try:
            answer = waiting.retrying(attempt, within=self.patience)
        except Transient as error:
            if isinstance(error, Throttled):
                raise error.given_up() from None
            self._has_answered = False  # so that each later call does not wait as long again
            if isinstance(error, _WebhookDown):
                raise Refused(500, error.message) from None
            raise
        self._has_answered = True
        return answer

    def _open(
        self, method: str, path: str, query: Query, body: Json | None, accept: str, silence: float
    ) -> urllib3.BaseHTTPResponse:
        headers = self.credentials.headers() | {
            "Accept": accept or "application/json, */*",
            "Accept-Encoding": "identity" if "watch" in query else "gzip",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "User-Agent": f"seatrial/{__version__}",
        }
        parameters = urlencode({key: value for key, value in query.items() if value != ""}, doseq=True)
        evidence.count_call("kubernetes")
        response = self._connections().urlopen(
            method,
            f"{self.credentials.server}{path}?{parameters}".rstrip("?"),
            body=None if body is None else json.dumps(body).encode(),
            headers=headers,
            timeout=urllib3.Timeout(connect=self.timeouts.call, read=silence),
            retries=False,
            redirect=False,
            preload_content=False,
        )
        if response.status >= 300:
            raise self._trouble(response, _message(self._read(response)))
        return response

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytes:
        """A socket's time-out restarts with each byte, so a body that trickles needs a deadline of its own."""
        deadline, chunks = time.monotonic() + self.timeouts.call, []
        while chunk := response.read1(1 << 20, decode_content=True):
            chunks.append(chunk)
            if time.monotonic() > deadline:
                response.close()
                raise TimeoutError
        response.release_conn()
        return b"".join(chunks)

    def _trouble(self, response: urllib3.BaseHTTPResponse, message: str) -> Trouble:
        status, server = response.status, self.credentials.server
        if "failed calling webhook" in message:
            return _WebhookDown(message)
        if status == 401:
            kind = Transient if self.credentials.renew() else Unreachable
            return kind(
                f"{server} does not accept the credentials of {self.credentials.whose} (401 Unauthorized)",
                hint=self.credentials.if_refused,
            )
        if status == 429 and (seconds := response.headers.get("Retry-After", "")).isdecimal():
            waiting.sleep(min(int(seconds), self.timeouts.retry / 2))
        if status == 429:
            return Throttled(f"{server} answered {status}: {message}")
        forbidden = status == 403 and bool(_NO_PERMISSION.search(message))
        unknown_path = status == 404 and not _NO_SUCH_OBJECT.search(message)
        just_restarted = (forbidden or unknown_path) and time.monotonic() - self._last_outage < _WARMING_UP
        if status == 408 or status >= 500 or just_restarted or _NOT_YET.search(message):
            return Transient(f"{server} answered {status}: {message}")
        if forbidden:
            return Forbidden(f"no permission: {message}", hint="`seatrial doctor` names every missing permission.")
        return Refused(status, message)

    @contextmanager
    def _translated(self, silence: float) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if isinstance(error, urllib3.exceptions.NewConnectionError):
                self._last_outage = time.monotonic()
            raise connection_trouble(self.credentials.server, error, silence) from None

    def _connections(self) -> urllib3.PoolManager:
        with self._lock:
            credentials = self.credentials
            if self._pool is None or self._pool[0] is not credentials.tls:
                options: Json = {
                    "maxsize": 32,
                    "ssl_context": credentials.tls,
                    "cert_reqs": credentials.tls.verify_mode,
                }
                if credentials.server_name:
                    options["server_hostname"] = credentials.server_name
                if credentials.proxy:
                    login = urllib3.make_headers(proxy_basic_auth=urllib3.util.parse_url(credentials.proxy).auth)
                    self._pool = (
                        credentials.tls,
                        urllib3.ProxyManager(credentials.proxy, proxy_headers=login, **options),
                    )
                else:
                    self._pool = credentials.tls, urllib3.PoolManager(**options)
            return self._pool[1]


def connection_trouble(server: str, error: BaseException, silence: float) -> Unreachable:
    """Why `server` could not be talked to, from the innermost cause."""
    while inner := error.__cause__ or next((arg for arg in error.args if isinstance(arg, BaseException)), None):
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return Unreachable(
            f"the certificate of {server} is not trusted: {error.verify_message}",
            hint="Check certificate-authority and server in the kubeconfig.",
        )
    hint = "Check the server in the kubeconfig, the network, and that the API server is up."
    if isinstance(error, TimeoutError):
        return Transient(f"the API server {server} did not answer within {duration(silence)}", hint=hint)
    why = getattr(error, "strerror", None) or error
    return Transient(f"cannot reach the API server {server}: {why}", hint=hint)


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        return " ".join(first(body.decode(errors="replace"), 300).split()) or "(no message)"
