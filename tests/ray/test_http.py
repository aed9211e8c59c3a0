"""What Ray's dashboard and the queue share: dead services, TLS, credentials."""

import subprocess
import sys
import time

import pytest
import yaml

from seatrial.errors import BadInput, Unreachable

QUICK = ("timeouts.call=2s", "timeouts.retry=50ms")
HEALTHY = {"ray_version": "2.40.0", "data": {"result": {"result": []}}}


@pytest.fixture(params=["ray", "queue"])
def preflight(request, connect):
    def reach(url, *settings, **keys):
        section = {"dashboard" if request.param == "ray" else "url": url, **keys}
        return connect({request.param: section}, *QUICK, *settings)[request.param].preflight()

    return reach


def test_a_closed_port_is_named(preflight, closed_port):
    with pytest.raises(Unreachable, match=f"127.0.0.1:{closed_port} refuses connections"):
        preflight(f"http://127.0.0.1:{closed_port}")


def test_a_silent_port_is_named(preflight, listen):
    with pytest.raises(Unreachable, match=r"did not answer within 0\.2s"):
        preflight(f"http://127.0.0.1:{listen()}", "timeouts.call=200ms")


def test_an_answer_that_trickles_meets_the_same_deadline(preflight, listen):
    def trickle(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        for _ in range(40):
            connection.sendall(b"x")
            time.sleep(0.05)

    with pytest.raises(Unreachable, match=r"did not answer within 0\.2s"):
        preflight(f"http://127.0.0.1:{listen(trickle)}", "timeouts.call=200ms")


def test_a_missing_token_is_told_from_a_wrong_one(preflight, serve):
    url = serve(lambda request: (403 if request.headers["Authorization"] else 401, "no"))
    with pytest.raises(Unreachable, match=r"wants credentials \(HTTP 401"):
        preflight(url)
    with pytest.raises(Unreachable, match=r"rejects our credentials \(HTTP 403"):
        preflight(url, token="not-the-one")


def test_a_429_is_tried_again_and_recorded(preflight, serve, record):
    statuses = iter([429])
    preflight(serve(lambda _: (next(statuses, 200), HEALTHY)), "timeouts.retry=30s")
    assert len(record.retries) == 1
    assert "HTTP 429" in record.retries[0]


def test_some_other_web_server_is_not_taken_for_the_service(preflight, serve):
    with pytest.raises(Unreachable, match="HTTP 404") as caught:
        preflight(serve(lambda _: (404, "<h1>Not here</h1>")))
    assert "usually port" in caught.value.hint


def test_only_the_right_authority_is_trusted(preflight, serve, certificate):
    real, other = certificate("real"), certificate("other")
    url = serve(lambda _: (200, HEALTHY), real.server())
    for keys in ({}, {"ca_file": other.cert}):
        with pytest.raises(Unreachable, match="certificate that is not trusted"):
            preflight(url, **keys)
    assert preflight(url, ca_file=real.cert).facts


def test_a_client_certificate_is_presented(preflight, serve, certificate):
    server, ours = certificate("server"), certificate("ours")
    url = serve(lambda _: (200, HEALTHY), server.server(clients=ours))
    with pytest.raises(Unreachable) as caught:
        preflight(url, ca_file=server.cert)
    assert "cert" in caught.value.hint
    assert preflight(url, ca_file=server.cert, cert_file=ours.cert, key_file=ours.key).facts


def test_a_file_that_is_no_certificate_is_named(preflight, closed_port):
    with pytest.raises(Unreachable, match="ca_file holds no usable PEM"):
        preflight(f"https://127.0.0.1:{closed_port}", ca_file=__file__)


def test_https_to_a_plain_port_says_so(preflight, listen):
    port = listen(lambda connection: connection.recv(9999) and connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n"))
    with pytest.raises(Unreachable, match=r"TLS with .* failed"):
        preflight(f"https://127.0.0.1:{port}")


def test_credentials_do_not_follow_a_redirect_to_another_server(preflight, serve):
    visits = []
    elsewhere = serve(lambda request: (visits.append(request.path), (200, HEALTHY))[1])
    with pytest.raises(Unreachable, match=f"redirects GET .* to {elsewhere}/login$"):
        preflight(serve(lambda _: (302, "", ("Location", f"{elsewhere}/login?state=1"))), token="a-token")
    assert visits == []


def test_a_redirect_within_the_service_is_followed(preflight, serve):
    assert preflight(serve(lambda r: (200, HEALTHY) if r.path == "/new" else (301, "", ("Location", "/new")))).facts


def test_netrc_and_a_proxy_do_not_come_between(preflight, serve, closed_port, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password else\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("no_proxy", "nothing.invalid")
    sent = set()
    url = serve(lambda r: (sent.add((r.headers["Authorization"], r.headers["X-Key"])), (200, HEALTHY))[1])
    preflight(url, token="a-token", headers={"X-Key": "a-key"})
    assert sent == {("Bearer a-token", "a-key")}


def test_a_token_of_two_lines_is_refused_without_being_shown(preflight, closed_port, tmp_path):
    (tmp_path / "token").write_text("first-line\nsecond-line\n")
    with pytest.raises(Unreachable, match="token is not one line") as caught:
        preflight(f"http://127.0.0.1:{closed_port}", token_file=str(tmp_path / "token"))
    assert "first-line" not in caught.value.reason


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        ({}, "give dashboard"),
        ({"client": "head.example:10001"}, "ray://"),
        ({"dashboard": "http://a.example", "headers": {"X-Key": "one\r\nHost: two"}}, "one line of ASCII"),
        ({"dashboard": "http://a.example", "key_file": __file__}, "key_file needs cert_file"),
        ({"dashboard": "http://a.example", "inventory": {"nodes": 0}}, "at least one of"),
    ],
)
def test_a_section_that_cannot_work_is_refused(make_run, section, complaint):
    with pytest.raises(BadInput, match=complaint):
        make_run({"ray": section})


def test_secrets_that_a_server_echoes_reach_no_output(serve, tmp_path):
    secrets = ["planted-ray-token", "planted-queue-token", "planted-header-key", "planted-variable"]

    def echo(request):
        if request.path == "/get_running_tasks_list":
            return 200, []
        variables = (request.body or {}).get("runtime_env")
        return 422, {"echo": [request.headers["Authorization"], request.headers["X-Gate"], variables]}

    url = serve(echo)
    (tmp_path / "token").write_text(secrets[1])
    queue = {"url": url, "token_file": "token", "ray_jobs": False, "headers": {"X-Gate": secrets[2]}}
    queue["runtime_env"] = {"env_vars": {"HF_TOKEN": secrets[3]}}
    site = {"ray": {"dashboard": url, "token": secrets[0]}, "queue": queue}
    (tmp_path / "site.yaml").write_text(yaml.safe_dump(site))

    command = [sys.executable, "-m", "seatrial", "run", "--site=site.yaml", "--report-dir=out", "-m", "smoke"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, timeout=300)

    files = [path.read_text(errors="replace") for path in (tmp_path / "out").rglob("*") if path.is_file()]
    output = "\n".join([done.stdout, done.stderr, *files])
    assert done.returncode == 1
    assert "HF_TOKEN" in output
    assert [secret for secret in secrets if secret in output] == []
