import socket

from seatrial.lab.ports import PORTS, free_ports


def test_no_port_is_given_twice_or_while_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("SEATRIAL_LAB_DIR", str(tmp_path))
    given = [port for _ in range(50) for port in free_ports(4)]
    assert len(set(given) & set(PORTS)) == 200

    (tmp_path / "last-port").write_text(str(given[0] - 1))
    with socket.create_server(("127.0.0.1", given[0])):
        assert free_ports(1) != given[:1]
