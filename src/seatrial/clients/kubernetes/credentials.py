"""From one context of a kubeconfig, or a pod's service account, to an address, TLS settings and headers."""

import base64
import json
import os
import signal
import ssl
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit
from urllib.request import getproxies

import yaml

from seatrial import reading, redaction
from seatrial.clients.kubernetes.resources import Json, dig
from seatrial.errors import BadInput, Unreachable
from seatrial.processes import tie_to_parent
from seatrial.secret_rules import is_secret
from seatrial.text import duration, last, listing

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_RENEW_EARLY = 10.0
_LARGEST = 16 * 2**20  # bytes, for a kubeconfig and for each file that it names
_LOADING = threading.Lock()  # the loader reuses a file that another thread wrote, and may be about to remove
_USER_FILES = ("client-certificate", "client-key", "tokenFile")
_CHECK_PROFILE = "Check kubernetes.kubeconfig and kubernetes.context in the profile."


class Credentials:
    """The `kubernetes` package reads the context. Credential plugins are run here, since it gives them no deadline."""

    if_refused = "Log in again, or renew the token or certificate in the kubeconfig."

    def __init__(self, kubeconfig: Path, context: str, *, within: float, scratch: Path | None) -> None:
        self._file, self._context, self._within, self._scratch = kubeconfig, context, within, scratch
        self.whose = f"context {context}"
        self._lock = threading.Lock()
        self._expires = 0.0
        self._authorization = ""
        self._load()

    def headers(self) -> dict[str, str]:
        with self._lock:
            if time.time() >= self._expires:
                self._load()
            return {"Authorization": self._authorization} if self._authorization else {}

    def renew(self) -> bool:
        """Read the credentials again, as after a 401. Whether they changed."""
        with self._lock:
            before = self._authorization
            self._load()
            return self._authorization != before

    def _load(self) -> None:
        document, cluster, user = self._read()
        self._read_named_files(cluster, user)
        _register(user)
        if user.get("as") or user.get("as-groups"):  # ignoring it would act with other rights than were meant
            raise self._unusable(f"the user of context {self._context} impersonates another, which is not supported")
        plugin = user.pop("exec", None)
        self._expires = float("inf")
        if plugin:
            user |= self._ask(plugin, cluster)
            _register(user)
        from kubernetes.config.kube_config import KubeConfigLoader

        found = SimpleNamespace(api_key={})
        # The loader writes inline keys to files. They are needed only until TLS has read them.
        with _LOADING, tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            try:
                base = str(self._file.parent)
                loader = KubeConfigLoader(document, self._context, config_base_path=base, temp_file_path=folder)
                loader.load_and_set(found)
                self.tls = _tls(vars(found))
            except Exception as error:
                raise self._unusable(f"its context {self._context} cannot be used: {error}") from None
        self.server: str = vars(found).get("host", "")
        if urlsplit(self.server).scheme not in ("http", "https"):
            raise self._unusable(f"its context {self._context} names no http or https server")
        self.server_name: str | None = cluster.get("tls-server-name")
        self.proxy: str | None = cluster.get("proxy-url") or _proxy_for(self.server)
        if self.proxy and urlsplit(self.proxy).scheme not in ("http", "https"):
            raise self._unusable(f"its server is behind the proxy {self.proxy}, and only http and https proxies work")
        self._authorization = found.api_key.get("BearerToken", "").strip()
        redaction.register(self._authorization.partition(" ")[2])

    def _read(self) -> tuple[Json, Json, Json]:
        try:
            document = yaml.safe_load(reading.read_bytes(self._file, limit=_LARGEST, what="kubeconfig"))
        except BadInput as error:
            raise Unreachable(error.reason, hint=_CHECK_PROFILE) from None
        except RecursionError:
            raise self._unusable("it is nested too deeply") from None
        except yaml.YAMLError as error:  # its own message would quote the line, which may hold a token
            mark = getattr(error, "problem_mark", None)
            raise self._unusable("it is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
        contexts = _by_name(document, "context")
        if self._context not in contexts:
            raise self._unusable(f"it has no context {self._context}; it has {listing(contexts) or 'none'}")
        context = contexts[self._context]
        self.namespace = str(context.get("namespace") or "")
        cluster = _by_name(document, "cluster").get(context.get("cluster", ""), {})
        return document, cluster, _by_name(document, "user").get(context.get("user", ""), {})

    def _read_named_files(self, cluster: Json, user: Json) -> None:
        """Put the content of each file in the place of its name, since the loader would read it without a limit."""
        for entry, key in ((cluster, "certificate-authority"), *((user, key) for key in _USER_FILES)):
            inline = "token" if key == "tokenFile" else f"{key}-data"
            if (name := entry.pop(key, None)) and not entry.get(inline):
                try:
                    content = reading.read_bytes(self._file.parent / str(name), limit=_LARGEST, what=key)
                except BadInput as error:
                    raise self._unusable(error.reason) from None
                entry[inline] = (content.strip() if key == "tokenFile" else base64.b64encode(content)).decode("latin-1")

    def _ask(self, plugin: Json, cluster: Json) -> Json:
        """What a credential plugin answers, as the fields of a kubeconfig user."""
        command = str(plugin.get("command", ""))
        spec: Json = {"interactive": False} | ({"cluster": cluster} if plugin.get("provideClusterInfo") else {})
        request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
        env = {str(entry["name"]): str(entry["value"]) for entry in plugin.get("env") or []}
        argv = [str(self._file.parent / command) if os.sep in command else command, *map(str, plugin.get("args") or [])]
        output = _run_plugin(argv, {**os.environ, **env, "KUBERNETES_EXEC_INFO": json.dumps(request)}, self._within)
        try:
            status = json.loads(output)["status"]
            if status.get("expirationTimestamp"):
                self._expires = datetime.fromisoformat(status["expirationTimestamp"]).timestamp() - _RENEW_EARLY
            if status.get("token"):
                return {"token": status["token"]}
            pair = {"client-certificate-data": "clientCertificateData", "client-key-data": "clientKeyData"}
            return {key: base64.b64encode(status[field].encode()).decode() for key, field in pair.items()}
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Unreachable(f"the credential plugin {command} printed no token and no certificate") from None

    def _unusable(self, why: str) -> Unreachable:
        return Unreachable(f"kubeconfig {self._file}: {why}", hint=_CHECK_PROFILE)


class InCluster(Credentials):
    """What a kubelet gives a pod. The kubelet replaces the token before it expires, and `renew` then reads the new."""

    if_refused = "Check that the pod's service account still exists."

    def __init__(self, *, within: float, scratch: Path | None) -> None:
        super().__init__(SERVICE_ACCOUNT / "token", "in-cluster", within=within, scratch=scratch)
        self.whose = "the pod's service account"

    def _read(self) -> tuple[Json, Json, Json]:
        host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
        if not (host and port):
            raise self._unusable("this is not a pod: KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
        self.namespace = ""
        address = f"[{host}]" if ":" in host else host
        cluster = {"server": f"https://{address}:{port}", "certificate-authority": "ca.crt"}
        entries = {"cluster": cluster, "user": {"tokenFile": "token"}}
        entries["context"] = dict.fromkeys(entries, self._context)
        document = {f"{kind}s": [{"name": self._context, kind: entry}] for kind, entry in entries.items()}
        return document, cluster, entries["user"]

    def _unusable(self, why: str) -> Unreachable:
        return Unreachable(
            f"cannot sign in with kubernetes.in_cluster: {why}",
            hint="Run in a pod with automountServiceAccountToken, or set kubernetes.kubeconfig and context instead.",
        )


def _run_plugin(argv: list[str], env: dict[str, str], within: float) -> bytes:
    name, hint = f"the credential plugin {argv[0]}", "Log in again, and see that kubectl works without a prompt."
    try:
        process = subprocess.Popen(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=tie_to_parent,
        )
    except OSError as error:
        raise Unreachable(f"{name} cannot be run: {error.strerror}", hint="Install it, or put it on PATH.") from None
    with process:
        try:
            output, errors = process.communicate(timeout=within)
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{name} did not answer within {duration(within)}", hint=hint) from None
        finally:
            if process.returncode is None:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        said = last(errors.decode(errors="replace").strip(), 500)
        raise Unreachable(f"{name} exited with {process.returncode}: {said}", hint=hint)
    return output


def _by_name(document: object, kind: str) -> dict[str, Json]:
    entries = dig(document, f"{kind}s", default=[])
    entries = entries if isinstance(entries, list) else []
    return {str(dig(entry, "name")): entry[kind] for entry in entries if isinstance(dig(entry, kind), dict)}


def _register(user: Json) -> None:
    settings = {str(dig(entry, "name")): dig(entry, "value") for entry in dig(user, "exec", "env", default=[])}
    for key, value in (user | settings | dig(user, "auth-provider", "config", default={})).items():
        if value and (key in ("client-key-data", "token") or is_secret(key, str(value))):
            redaction.register(str(value))


def _tls(found: Json) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=found.get("ssl_ca_cert"))
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # kubectl accepts cluster CAs that lack key identifiers
    if not found.get("verify_ssl", True):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if found.get("cert_file"):
        context.load_cert_chain(found["cert_file"], found.get("key_file"), password="")
    return context


def _proxy_for(server: str) -> str | None:
    """The environment's proxy. As with kubectl, NO_PROXY may hold ranges, and loopback is never proxied."""
    from requests.utils import should_bypass_proxies

    parts = urlsplit(server)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or should_bypass_proxies(server, None):
        return None
    return getproxies().get(parts.scheme)
