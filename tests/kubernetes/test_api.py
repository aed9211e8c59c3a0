"""The HTTP layer, against a scripted server on loopback."""

import base64
import datetime
import gc
import json
import queue
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from seatrial import redaction, waiting
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.credentials import Credentials
from seatrial.clients.kubernetes.mirror import Mirror
from seatrial.clients.kubernetes.resources import NODES, PODS
from seatrial.clients.kubernetes.system import connect
from seatrial.errors import Busy, Failed, Unreachable

VERSION = (200, {"gitVersion": "v1.34.3"})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = {key: values[0] for key, values in parse_qs(urlsplit(self.path).query).items()}
        self.server.seen.append((self.command, query, self.headers.get("Authorization")))
        if "watch" in query:
            return self.stream()
        script = self.server.script
        status, body = script.pop(0) if len(script) > 1 else script[0]
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return self.wfile.write(data)

    def stream(self):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while isinstance(event := self.server.events.get(), dict):
            line = json.dumps(event).encode() + b"\n"
            for piece in (line[:10], line[10:]):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            if event["type"] == "ERROR":
                break
        self.wfile.write(b"" if event == "cut" else b"0\r\n\r\n")
        self.close_connection = True

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.seen, server.events = [VERSION], [], queue.Queue()
        server.handle_error = lambda *_: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.events.put("end")
        server.shutdown()


@pytest.fixture
def cluster(tmp_path, make_run):
    def make(url, *settings, user=None, context="site"):
        document = {
            "current-context": "site",
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "users": [{"name": "u", "user": user or {"token": "planted-kube-token"}}],
            "contexts": [{"name": "site", "context": {"cluster": "c", "user": "u"}}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(document))
        section = {"kubeconfig": str(tmp_path / "config"), "context": context, "namespace": "ours"}
        return connect(make_run({"kubernetes": section}, *settings))

    return make


def plugin(script):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}}


def pod(name, version):
    return {"metadata": {"name": name, "namespace": "ours", "resourceVersion": version}}


def listed(version, *items, more=""):
    return 200, {"metadata": {"resourceVersion": version, "continue": more}, "items": list(items)}


def test_the_token_is_sent_and_masked(server, cluster):
    assert cluster(server.url).preflight().version == "v1.34.3"
    assert server.seen[0][2] == "Bearer planted-kube-token"
    assert redaction.redact("a planted-kube-token") == "a ***"


def test_an_unknown_context_never_falls_back_to_the_current_one(server, cluster):
    with pytest.raises(Unreachable, match="no context other; it has site"):
        cluster(server.url, context="other").preflight()
    assert not server.seen


def test_impersonation_is_refused_rather_than_ignored(server, cluster):
    with pytest.raises(Unreachable, match="impersonates another"):
        cluster(server.url, user={"token": "admin-token", "as": "tester"}).preflight()
    assert not server.seen


def test_a_token_file_is_read_and_masked(server, cluster, tmp_path):
    (tmp_path / "token").write_text("planted-file-token\n")
    cluster(server.url, user={"tokenFile": "token"}).preflight()
    assert server.seen[0][2] == "Bearer planted-file-token"
    assert redaction.redact("planted-file-token") == "***"


def test_endless_and_deeply_nested_files_are_refused(server, cluster, tmp_path):
    with pytest.raises(Unreachable, match="/dev/zero is over 16 MiB"):
        cluster(server.url, user={"tokenFile": "/dev/zero"}).preflight()
    kubernetes = cluster(server.url)
    (tmp_path / "config").write_text("[" * 600)
    with pytest.raises(Unreachable, match="nested too deeply"):
        kubernetes.preflight()


def test_a_broken_kubeconfig_is_not_quoted(server, cluster, tmp_path):
    kubernetes = cluster(server.url)
    (tmp_path / "config").write_text("users: [{token: hunter2hunter2\n  x: : y")
    with pytest.raises(Unreachable, match="not valid YAML") as caught:
        kubernetes.preflight()
    assert "hunter2" not in caught.value.reason


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, {"message": "Unauthorized"}), "401 Unauthorized"),
        ((403, {"message": 'forbidden: User "system:anonymous" cannot get path "/api"'}), "403.*system:anonymous"),
        ((200, b"<html>a login page</html>"), "as a Kubernetes API server does"),
        ((503, b"upstream is down"), "503: upstream is down"),
    ],
)
def test_a_refusing_server_fails_the_preflight_with_its_cause(server, cluster, answer, cause):
    server.script = [answer]
    with pytest.raises(Unreachable, match=cause):
        cluster(server.url, "timeouts.retry=10ms").preflight()


@pytest.mark.parametrize(("listens", "cause"), [(False, "Connection refused"), (True, "did not answer within 0.2s")])
def test_a_closed_or_silent_port_fails_the_preflight(cluster, listens, cause):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        kubernetes = cluster(f"https://127.0.0.1:{port.getsockname()[1]}", "timeouts.call=0.2s", "timeouts.retry=10ms")
        with pytest.raises(Unreachable, match=cause):
            kubernetes.preflight()
        with pytest.raises(Failed, match=r"refused|did not finish"):
            kubernetes.exec("ours", "a", ["true"])


def self_signed():
    """A key and its certificate, as PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "stranger")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return secret, builder.sign(key, hashes.SHA256()).public_bytes(pem)


def test_threads_can_read_inline_certificates_at_once(tmp_path):
    key, certificate = (base64.b64encode(pem).decode() for pem in self_signed())
    entries = {
        "cluster": {"server": "https://127.0.0.1:1", "certificate-authority-data": certificate},
        "user": {"client-certificate-data": certificate, "client-key-data": key},
        "context": {"cluster": "a", "user": "a"},
    }
    file = tmp_path / "kubeconfig"
    file.write_text(yaml.safe_dump({f"{kind}s": [{"name": "a", kind: entry}] for kind, entry in entries.items()}))
    loaded = waiting.side_by_side(lambda _: Credentials(file, "a", within=1, scratch=tmp_path), range(200))
    assert {credentials.tls.cert_store_stats()["x509"] for credentials in loaded} == {1}
    assert list(tmp_path.iterdir()) == [file]


def test_a_wrong_certificate_is_named_and_not_retried(cluster, tmp_path, record):
    (tmp_path / "tls.pem").write_bytes(b"".join(self_signed()))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "tls.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(Unreachable, match=r"certificate of .* is not trusted"):
            cluster(f"https://127.0.0.1:{server.server_port}").preflight()
    assert not record.retries


def test_a_429_is_retried_and_shows_in_the_record(server, cluster, record):
    server.script = [(429, {"message": "slow down"}), VERSION]
    assert cluster(server.url).preflight().version == "v1.34.3"
    assert "429" in record.retries[0]


def test_a_server_that_only_answers_429_blocks_and_does_not_fail(server, cluster):
    server.script = [(429, {"message": "slow down"})] * 20
    with pytest.raises(Busy, match="slow down") as caught:
        cluster(server.url, "timeouts.retry=10ms").preflight()
    assert "timeouts.restart" in caught.value.hint


def test_a_server_that_has_answered_is_given_longer_to_come_back(server, cluster):
    server.script = [VERSION, *[(503, b"restarting")] * 3, VERSION]
    api = cluster(server.url, "timeouts.retry=10ms").api
    assert api.get("/version") == api.get("/version")


def test_a_create_whose_answer_was_lost_counts_as_done(server, cluster):
    server.script = [(504, b""), (409, {"message": 'pods "a" already exists'}), (200, pod("a", "7"))]
    assert cluster(server.url).api.create(PODS, {"metadata": {"name": "a"}}, "ours") == pod("a", "7")


def test_rbac_blocks_while_other_refusals_fail(server, cluster):
    api = cluster(server.url, "timeouts.retry=10ms").api
    server.script = [(403, {"message": 'pods is forbidden: User "x" cannot create resource "pods"'})]
    with pytest.raises(Forbidden):
        api.create(PODS, {}, "ours")
    for answer in [(403, {"message": "exceeded quota: gpus"}), (500, {"message": 'failed calling webhook "a"'})]:
        server.script = [answer]
        with pytest.raises(Refused, match=answer[1]["message"]):
            api.create(PODS, {}, "ours")


def test_long_lists_are_paged(server, cluster):
    server.script = [listed("1", pod("a", "1"), more="next"), listed("1", pod("b", "1"))]
    assert [found.name for found in cluster(server.url).pods("ours", "app=x")] == ["a", "b"]
    assert server.seen[1][1] == {"labelSelector": "app=x", "limit": "500", "continue": "next"}


def test_a_plugin_is_asked_once_and_again_after_a_401(server, cluster, tmp_path):
    script = f"""echo >> {tmp_path}/n; printf '{{"status": {{"token": "plugin-token-%s"}}}}' $(wc -l < {tmp_path}/n)"""
    server.script = [VERSION, (401, {}), VERSION]
    cluster(server.url, user=plugin(script)).preflight()
    assert [token[-1] for _, _, token in server.seen] == ["1", "1", "2"]
    assert redaction.redact("plugin-token-2") == "***"


@pytest.mark.parametrize(
    ("script", "call", "cause"),
    [
        ("sleep 60", "0.1s", "did not answer within"),
        ("echo expired >&2; exit 3", "10s", "exited with 3: expired"),
        ("echo {}", "10s", "printed no token"),
    ],
)
def test_nothing_is_sent_after_a_plugin_has_failed(server, cluster, script, call, cause):
    with pytest.raises(Unreachable, match=cause):
        cluster(server.url, f"timeouts.call={call}", user=plugin(script)).preflight()
    assert not server.seen


def until_it_holds(kubernetes, mirror, names):
    def look():
        return sorted(item["metadata"]["name"] for item in mirror.objects())

    waiting.wait("the mirror", look, names.__eq__, within=20, pause=kubernetes.changes.pause)


def test_a_mirror_resumes_a_watch_that_ended_without_listing_again(server, cluster):
    server.script = [listed("1", pod("a", "1"))]
    kubernetes = cluster(server.url)
    mirror = Mirror(kubernetes.api, kubernetes.changes, PODS, "ours")
    for event in ({"type": "ADDED", "object": pod("b", "2")}, "end", {"type": "DELETED", "object": pod("a", "3")}):
        server.events.put(event)
    until_it_holds(kubernetes, mirror, ["b"])
    mirror.close()
    assert [query.get("resourceVersion") for _, query, _ in server.seen] == [None, "1", "2"]


@pytest.mark.parametrize("loss", ["cut", {"type": "ERROR", "object": {"code": 410, "message": "too old"}}])
def test_a_mirror_lists_again_after_a_lost_or_expired_watch(server, cluster, record, loss):
    server.script = [listed("1", pod("a", "1")), listed("9", pod("b", "8"))]
    kubernetes, told = cluster(server.url), []
    mirror = Mirror(kubernetes.api, kubernetes.changes, PODS, "ours", listener=lambda *change: told.append(change))
    server.events.put(loss)
    until_it_holds(kubernetes, mirror, ["b"])
    mirror.close()
    assert (pod("a", "1"), True) in told
    assert "watch on pods was lost" in record.retries[0]


def test_a_mirror_of_a_server_that_stays_down_stops_vouching(server, cluster):
    server.script = [listed("1"), (503, b"gone away")]
    kubernetes = cluster(server.url, "timeouts.retry=10ms", "timeouts.restart=10ms")
    mirror = Mirror(kubernetes.api, kubernetes.changes, PODS, "ours")
    server.events.put("cut")
    with pytest.raises(Unreachable):
        until_it_holds(kubernetes, mirror, ["never"])
    mirror.close()


@pytest.mark.parametrize(
    ("later", "fresh", "free"), [(0, False, {"a": 8}), (0, True, {}), (60, False, {})], ids=["new", "fresh", "old"]
)
def test_the_first_count_of_free_gpus_uses_the_list_of_nodes_only_while_it_is_new(
    server, cluster, monkeypatch, later, fresh, free
):
    room = {"nvidia.com/gpu": "8"}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    node = {"metadata": {"name": "a"}, "status": status}
    now, kubernetes = [1000.0], cluster(server.url)

    def items(resource, *_, **__):
        now[0] += 5000  # so a list of one node may be used for 10 seconds
        return iter([node] if resource == NODES else [])

    monkeypatch.setattr(time, "time", lambda: now[0])
    monkeypatch.setattr(kubernetes.api, "items", items)
    assert [node.name for node in kubernetes.gpu_nodes()] == ["a"]
    node["spec"] = {"unschedulable": True}
    now[0] += later
    assert kubernetes.census(fresh=fresh).free == free
    now[0] += 60
    assert kubernetes.census().free == {}


def test_the_garbage_collector_is_on_again_after_a_good_answer_and_after_a_bad_one(server, cluster):
    server.script[:] = [VERSION, (200, b"<html>")]
    api = cluster(server.url).api
    api.get("/version")
    assert gc.isenabled()
    with pytest.raises(Unreachable, match="does not answer /version as"):
        api.get("/version")
    assert gc.isenabled()
