"""The ray:// route against dead servers, and with children that misbehave."""

import json
import shlex
import sys

import psutil
import pytest

from seatrial.errors import Blocked, Unreachable

QUICK = ("timeouts.call=2s", "timeouts.retry=50ms")
CONNECTED = {"probe": "connect", "value": {"ray": "2.40.0", "python": "3.10.2"}}
NODES = {"probe": "nodes", "value": []}


def says(*answers):
    return "".join(f"printf '%s\\n' {shlex.quote('seatrial-says ' + json.dumps(answer))}\n" for answer in answers)


@pytest.fixture
def preflight(connect, listen, tmp_path):
    """With `script`, the port greets as gRPC does and the profile's Python is that shell script."""

    def reach(port=None, *settings, script=None, **keys):
        if script:
            port = listen(lambda connection: connection.recv(99) and connection.sendall(b"\0\0\0\4\0\0\0\0\0"))
            (python := tmp_path / "python").write_text(f"#!/bin/sh\ncd {shlex.quote(str(tmp_path))}\n{script}")
            python.chmod(0o755)
            keys["python"] = str(python)
        return connect({"ray": {"client": f"ray://127.0.0.1:{port}", **keys}}, *QUICK, *settings)["ray"].preflight()

    return reach


def test_a_closed_port_is_named(preflight, closed_port):
    with pytest.raises(Unreachable, match=r"client server at ray://\S+ refuses connections"):
        preflight(closed_port)


def test_a_silent_port_is_named(preflight, listen):
    with pytest.raises(Unreachable, match=r"did not answer within 0\.2s"):
        preflight(listen(), "timeouts.call=200ms")


def test_the_dashboards_port_is_recognised(preflight, listen):
    port = listen(lambda connection: connection.recv(99) and connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n"))
    with pytest.raises(Unreachable, match="it is a web server"):
        preflight(port)


def test_a_wrong_certificate_is_named(preflight, listen, certificate):
    context = certificate("real").server()
    port = listen(lambda connection: context.wrap_socket(connection, server_side=True).close())
    with pytest.raises(Unreachable, match="certificate that is not trusted"):
        preflight(port, client_tls=True, ca_file=certificate("other").cert)


def test_a_python_without_ray_blocks_and_says_what_to_install(preflight):
    with pytest.raises(Blocked, match=r"has no Ray client .*pip install 'ray\[client\]"):
        preflight(script=f'exec {shlex.quote(sys.executable)} -I -S "$@"')


def test_a_session_that_fails_once_is_tried_again_and_recorded(preflight, record):
    flaky = {"probe": "connect", "why": "session", "error": "Starting Ray client server failed."}
    script = f"if mkdir tried; then\n{says(flaky)}else\n{says(CONNECTED, NODES)}fi"
    assert preflight(script=script).version == "2.40.0"
    assert len(record.retries) == 1
    assert "gave no session: Starting Ray client server failed" in record.retries[0]


def test_a_child_that_never_connects_is_tried_twice_and_killed(preflight, tmp_path):
    with pytest.raises(Unreachable, match="gave no session: no answer in 1s"):
        preflight(None, "timeouts.react=1s", script="echo $$ >>pids; exec sleep 600")
    assert [psutil.pid_exists(int(pid)) for pid in (tmp_path / "pids").read_text().split()] == [False, False]


def test_a_session_that_hangs_midway_is_ended_from_outside(preflight):
    with pytest.raises(Unreachable, match=r"session with .* was lost: no answer"):
        preflight(None, "timeouts.react=700ms", "timeouts.call=500ms", script=says(CONNECTED) + "exec sleep 600")


def test_the_child_gets_the_token_by_pipe_and_no_ray_setting_of_ours(preflight, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "another-cluster.invalid:6379")
    preflight(script='{ env; echo "$@"; } >visible; head -n 1 >piped\n' + says(CONNECTED, NODES), token="the-token")
    assert "the-token" in (tmp_path / "piped").read_text()
    assert "the-token" not in (tmp_path / "visible").read_text()
    assert "another-cluster" not in (tmp_path / "visible").read_text()
