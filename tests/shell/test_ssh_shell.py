"""The shell through the lab's real sshd."""

import os
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from seatrial import waiting
from seatrial.clients.shell import NoAnswer, Shell
from seatrial.errors import Transient, Unreachable
from seatrial.lab import visiting

pytestmark = pytest.mark.lab


@pytest.fixture
def sshd(lab, monkeypatch):
    lab("sshd")
    facts = visiting.status()["sshd"]["facts"]
    if not any(Path(folder, "ssh").exists() for folder in os.get_exec_path()):
        monkeypatch.setenv("PATH", f"{facts['bin']}:{os.environ['PATH']}")
    return facts


def connect(host, limit=20):
    return closing(Shell(host, system="test", limit=limit))


def with_config(sshd, tmp_path, first_lines, name="lab-login"):
    (tmp_path / "config").write_text(f"{first_lines}\n{Path(sshd['ssh_config']).read_text()}")
    return f"ssh://{name}?ssh_config={tmp_path}/config"


def descendants(pid=None):
    return set(psutil.Process(pid).children(recursive=True))


def wait_until_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    waiting.wait("the processes to end", lambda: list(filter(alive, processes)), lambda left: not left, within=20)


@pytest.mark.parametrize("way", ["direct", "jump"])
def test_many_threads_share_one_connection_and_closing_ends_it(sshd, way):
    before = descendants()
    with connect(sshd[way]) as shell:
        seen = waiting.side_by_side(lambda n: shell.run(f"echo {n} $SSH_CONNECTION").stdout.split(), range(24))
        started = descendants() - before
    assert [words[0] for words in seen] == [str(n) for n in range(24)]
    assert len({tuple(words[1:]) for words in seen}) == 1
    assert started
    wait_until_gone(started)


def test_a_remote_exit_255_is_a_result(sshd):
    with connect(sshd["direct"]) as shell:
        result = shell.run("echo 'Job <1> is not found' >&2; exit 255")
    assert (result.status, result.stderr) == (255, "Job <1> is not found\n")


@pytest.mark.parametrize("scheme", ["ssh", "paramiko"])
def test_a_lost_connection_is_named_repeats_nothing_and_is_mended(sshd, tmp_path, scheme):
    before = descendants()

    def work(step):
        if step == "cut":
            waiting.wait("the command", lambda: (tmp_path / "runs").exists(), within=20)
            (master,) = [p for p in descendants() - before if p.name() == "ssh" and "-N" in p.cmdline()]
            master.kill()
        else:
            with pytest.raises(NoAnswer, match="lab-login"):
                shell.run(f"sleep 0.3; echo ran >>{tmp_path}/runs; sleep 3", what="bsub")

    with connect(sshd["direct"].replace("ssh://", f"{scheme}://")) as shell:
        waiting.side_by_side(work, ["run", "cut"])
        assert shell.run(["cat", f"{tmp_path}/runs"]).stdout == "ran\n"


def test_the_far_end_kills_a_hanging_command(sshd, tmp_path):
    with connect(sshd["direct"]) as shell:
        with pytest.raises(NoAnswer, match="gave no answer within 2s"):
            shell.run(f"sleep 600 & echo $! >{tmp_path}/pid; wait", limit=2)
        pid = int((tmp_path / "pid").read_text())
        wait_until_gone([process for process in psutil.process_iter() if process.pid == pid])


@pytest.mark.parametrize("name", ["lab-login", "lab-inner"])
@pytest.mark.parametrize("changed", [False, True])
def test_a_strange_host_key_is_refused_without_a_prompt(sshd, tmp_path, name, changed):
    known = tmp_path / "known_hosts"
    known.write_text(f"[127.0.0.1]:{sshd['port']} {Path(sshd['key'] + '.pub').read_text()}" if changed else "")
    host = with_config(sshd, tmp_path, f"UserKnownHostsFile {known}", name)
    with connect(host) as shell, pytest.raises(Unreachable, match=r"host key.* is unknown or has changed") as raised:
        shell.run("true")
    assert not isinstance(raised.value, Transient)


def test_refused_credentials_are_named(sshd, tmp_path):
    host = with_config(sshd, tmp_path, "PubkeyAuthentication no")
    with connect(host) as shell, pytest.raises(Unreachable, match="refused our credentials"):
        shell.run("true")


@pytest.mark.parametrize(("listens", "cause"), [(False, "Connection refused"), (True, "timed out|no answer")])
def test_a_dead_port_is_named_and_nothing_is_in_doubt(sshd, tmp_path, listens, cause):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        host = with_config(sshd, tmp_path, f"Port {port.getsockname()[1]}")
        with connect(host, limit=1 if listens else 20) as shell, pytest.raises(Transient, match=cause) as raised:
            shell.run("true")
    assert not isinstance(raised.value, NoAnswer)


def test_a_users_terminal_and_master_settings_do_no_harm(sshd, tmp_path):
    settings = f"RequestTTY force\nRemoteCommand tmux\nControlMaster auto\nControlPersist 1h\nControlPath {tmp_path}/m"
    with connect(with_config(sshd, tmp_path, settings)) as shell:
        assert shell.run("echo a").stdout == "a\n"
    assert not (tmp_path / "m").exists()


def test_no_master_or_socket_outlives_a_kill_of_our_process(sshd):
    code = (
        "import sys; from seatrial.clients.shell import Shell; shell = Shell(sys.argv[1], system='', limit=20); "
        "print(shell.run('echo in').stdout, end='', flush=True); input()"
    )
    command = [sys.executable, "-c", code, sshd["jump"]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ours:
        assert ours.stdout.readline() == b"in\n"
        started = descendants(ours.pid)
        words = next(process.cmdline() for process in started if "-N" in process.cmdline())
        ours.kill()
    wait_until_gone(started)
    assert not Path(words[words.index("-S") + 1]).parent.exists()
