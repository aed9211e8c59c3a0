"""What only a real Ray can show, and the healthy run of the suite does not."""

import contextlib
import select
import shlex
import socket
import time
from urllib.parse import urlsplit

import pytest

from seatrial import evidence
from seatrial.clients.ray import removal
from seatrial.errors import Blocked, Unreachable
from seatrial.lab import visiting

pytestmark = pytest.mark.lab


@pytest.fixture
def section(lab):
    return dict(lab("ray")["ray"])


@pytest.fixture
def client_only(section):
    return {key: value for key, value in section.items() if key != "dashboard"}


@pytest.fixture
def behind_tls(listen, certificate):
    """Puts a gateway that demands a client certificate before a port. Gives its port, and the keys to use it."""
    server, ours = certificate("server"), certificate("ours")

    def front(url, protocol):
        context = server.server(clients=ours)
        context.set_alpn_protocols([protocol])

        def relay(plain):
            outer = context.wrap_socket(plain, server_side=True)
            with outer, socket.create_connection(("127.0.0.1", urlsplit(url).port)) as inner:
                outer.settimeout(0.05)  # a record of TLS's own wakes select, and gives recv nothing
                while True:
                    for source in select.select([outer, inner], [], [])[0]:
                        with contextlib.suppress(TimeoutError):
                            if not (data := source.recv(65536)):
                                return
                            outer.settimeout(None)
                            (inner if source is outer else outer).sendall(data)
                            outer.settimeout(0.05)

        return listen(relay), {"ca_file": server.cert, "cert_file": ours.cert, "key_file": ours.key}

    return front


@pytest.mark.long
def test_every_probe_works_over_the_client_alone_and_through_tls(connect, client_only, behind_tls):
    port, keys = behind_tls(client_only["client"], "h2")
    section = client_only | keys | {"client": f"ray://127.0.0.1:{port}", "client_tls": True, "spread": {"tasks": 50}}
    ray = connect({"ray": section})["ray"].cluster

    assert sorted(ray.roll_call().versions) == ["head", "worker-1", "worker-2"]
    assert ray.roll_call_through_client().silent == []
    assert ray.spoiled_transfers() == []
    assert list(ray.actor_totals().values()) == [1, 11, 111, 1111]
    assert len(set(ray.strict_spread())) == 3
    assert ray.spread().returned == 50
    first, second = ray.gpu_tasks(2)
    assert first.devices != second.devices


def test_a_job_runs_through_tls_and_another_process_can_remove_it_for_good(connect, section, behind_tls):
    port, keys = behind_tls(section["dashboard"], "http/1.1")
    job = connect({"ray": section | keys | {"dashboard": f"https://127.0.0.1:{port}"}})["ray"].cluster.heartbeat_job()
    job.wait_until_beating()

    stranger = connect({"ray": section})["ray"]
    evidence.end()
    stranger.remove([thing for thing in stranger.leftovers() if thing.name == job.id])
    time.sleep(removal.SETTLING)  # in which Ray would bring back a record that was deleted too soon
    assert stranger.cluster.dashboard.job(job.id) is None


def test_a_job_ends_by_itself_at_its_deadline(connect, section):
    ray = connect({"ray": section}, "timeouts.check=100ms", "timeouts.cleanup=100ms")["ray"].cluster
    job = ray.heartbeat_job()
    assert job.wait_until_over().status == "SUCCEEDED"
    assert job.further_beats() == 0


def test_a_job_that_exits_prints_the_lines_that_it_promises(connect, section):
    ray = connect({"ray": section})["ray"].cluster
    job, lines = ray.job_that_exits(3)
    assert ray.wait(job).exit_code == 3
    assert set(lines) <= set(job.log().splitlines())


def test_the_client_server_tells_a_missing_token_from_a_wrong_one(connect, client_only):
    del client_only["token_file"]
    with pytest.raises(Unreachable, match="wants credentials"):
        connect({"ray": client_only})["ray"].preflight()
    with pytest.raises(Unreachable, match="rejects our credentials"):
        connect({"ray": client_only | {"token": "not-the-one"}})["ray"].preflight()


def test_the_gcs_port_is_told_from_the_client_servers(connect, client_only):
    gcs = visiting.status()["ray"]["facts"]["gcs"]
    with pytest.raises(Unreachable, match="not Ray's client server"):
        connect({"ray": client_only | {"client": f"ray://{gcs}"}})["ray"].preflight()


@pytest.mark.parametrize("route", ["section", "client_only"])
def test_a_client_of_another_version_blocks_and_says_what_to_install(connect, section, tmp_path, request, route):
    older = 'import ray; ray.__version__ = "2.9.0"'
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\nexec {shlex.quote(section["python"])} -c "import sys; exec(sys.argv[1]); exec(sys.argv[2])" '
        f'{shlex.quote(older)} "$2"'
    )
    python.chmod(0o755)
    systems = connect({"ray": request.getfixturevalue(route) | {"python": str(python)}})

    def use():
        systems.preflight("ray")
        systems["ray"].cluster.try_client()

    with pytest.raises(Blocked, match=r"has Ray 2\.9\.0 .*under Python 3\.\d+, pip install 'ray\[client\]==2\.\d\d\."):
        use()


def test_survey_gives_the_inventory_that_is_there(connect, section):
    system = connect({"ray": section})["ray"]
    assert system.survey() == {"inventory": section["inventory"]}
    assert set(system.free_gpus()) == {"worker-1", "worker-2"}
