"""Three hosts behind the lab's real sshd."""

import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import yaml

from seatrial import NotAllowed, Systems, Workload, verdict, waiting
from seatrial.lab import visiting
from seatrial.lab.gpus.fleet import uuids
from seatrial.lab.home import home

pytestmark = pytest.mark.lab

SCRIPT = """
import pytest

@pytest.mark.machines
def test_script(fleet):
    assert len(fleet.on_each_node({!r})) == 3
"""


@pytest.fixture
def site(lab, tmp_path):
    """Writes the profile `new`, which names no hosts, with some lines before the lab's ssh configuration."""
    section = lab("machines")["machines"]

    def write(ssh="", setup=":", **more):
        (tmp_path / "ssh").write_text(f"{ssh}\nHost *\nInclude {home()}/machines/ssh_config\n")
        machines = {"host": f"ssh://{{node}}?ssh_config={tmp_path}/ssh", "setup": f"{section['setup']}; {setup}"}
        profile = {"gpu_budget": 12, "machines": machines | more}
        (tmp_path / "new.yaml").write_text(yaml.safe_dump(profile))
        return profile

    return write


def command(*arguments):
    return [sys.executable, "-m", "seatrial", *arguments]


def seatrial(folder, *arguments):
    return subprocess.run(command(*arguments), cwd=folder, capture_output=True, text=True, timeout=600, check=False)


def run(folder, nodes, *arguments):
    done = seatrial(folder, "run", "--site", "new.yaml", "--nodes", nodes, "machines", *arguments)
    record = verdict.load(folder / "seatrial-reports")
    print(done.stdout)
    return record, {node.name: node for node in record.nodes}


def test_new_hosts_are_accepted_with_one_command_and_no_file_is_left(site, tmp_path):
    site()
    record, nodes = run(tmp_path, "host-[1-3]")
    assert record.verdict == "accepted"
    for name in ("host-1", "host-2", "host-3"):
        assert [(gpu.id, gpu.standing) for gpu in nodes[name].gpus] == [(uuid, "passed") for uuid in uuids(name)]
    assert list((home() / "sshd/home").iterdir()) == []


def test_each_host_gets_its_own_standing(site, tmp_path):
    ssh = "Host dead\nProxyCommand sh -c 'echo No route to host >&2'\nHost locked\nPubkeyAuthentication no"
    site(ssh, '[ "$SEATRIAL_LAB_NODE" != host-2 ] || NVIDIA_VISIBLE_DEVICES=void')
    cards = [home() / "gpus/nodes/host-3" / f"{slot}.xml" for slot in range(4)] + [home() / "gpus/nodes/host-1/0.xml"]
    healthy = {path: path.read_text() for path in cards}
    process = "<processes><process_info><type>C</type></process_info></processes></gpu>"
    try:
        for path, text in healthy.items():
            path.write_text(text.replace("</gpu>", process))
        record, nodes = run(tmp_path, "host-[1-3],dead,locked")
    finally:
        for path, text in healthy.items():
            path.write_text(text)
    assert record.verdict == "rejected"
    causes = {name: node.cause for name, node in nodes.items()}
    assert causes == {
        "host-1": "busy",
        "host-2": "faulty",
        "host-3": "busy",
        "dead": "unavailable",
        "locked": "no_access",
    }
    assert "No route to host" in nodes["dead"].reason
    assert "No devices were found" in nodes["host-2"].reason

    def passed(check, host):
        [rows] = [each.nodes for each in record.checks if each.id.endswith(check)]
        return [gpu.id for row in rows if row.name == host for gpu in row.gpus if gpu.standing == "passed"]

    assert (passed("is_healthy", "host-1"), passed("computes", "host-1")) == (uuids("host-1"), uuids("host-1")[1:])
    assert (passed("is_healthy", "host-3"), passed("computes", "host-3")) == (uuids("host-3"), [])


def test_a_repaired_host_that_is_still_dead_is_failed(site, tmp_path):
    site("ProxyCommand sh -c 'echo No route to host >&2'")
    record, nodes = run(tmp_path, "host-1")
    assert (record.verdict, nodes["host-1"].standing, nodes["host-1"].cause) == ("rejected", "failed", "unavailable")


@pytest.mark.parametrize("changed", [False, True])
def test_a_strange_host_key_is_refused_whatever_the_users_ssh_config_says(site, make_run, tmp_path, changed):
    sshd = visiting.status()["sshd"]["facts"]
    keys = f"[127.0.0.1]:{sshd['port']} {Path(sshd['key'] + '.pub').read_text()}" if changed else ""
    (tmp_path / "known").write_text(keys)
    lax = f"StrictHostKeyChecking no\nNoHostAuthenticationForLocalhost yes\nUserKnownHostsFile {tmp_path}/known"
    with closing(Systems(make_run(site(lax, nodes="host-1")))) as systems:
        with pytest.raises(NotAllowed, match=r"host key.* is unknown or has changed"):
            systems.preflight("machines")
        [row] = [node.as_listed() for node in systems["machines"].nodes_in_scope()]
    assert (row.standing, row.cause, "add it to known_hosts" in row.detail) == ("unproven", "no_access", True)
    assert (tmp_path / "known").read_text() == keys


def test_ranks_run_together_each_with_its_own_cards(site, make_run, tmp_path):
    meet = f"touch {tmp_path}/$SEATRIAL_RANK; until [ -e {tmp_path}/0 -a -e {tmp_path}/1 ]; do sleep 0.1; done"
    workload = Workload(f"{meet}; echo $SEATRIAL_RANK/$SEATRIAL_SIZE $SEATRIAL_FIRST", 2, gpus=2)
    with closing(Systems(make_run(site(nodes="host-[1-3]", ignore_nodes="host-1")))) as systems:
        ranks = systems["machines"].launcher().run(workload)
    assert [(rank.node, rank.stdout, list(rank.gpus)) for rank in ranks] == [
        ("host-2", "0/2 127.0.0.1\n", uuids("host-2")[:2]),
        ("host-3", "1/2 127.0.0.1\n", uuids("host-3")[:2]),
    ]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_runner(site, tmp_path, how):
    site(setup="NVIDIA_VISIBLE_DEVICES=void", nodes="host-[1-3]")
    pids = tmp_path / "pids"
    (tmp_path / "test_site.py").write_text(SCRIPT.format(f"setsid sleep 600 & echo $! >>{pids}; wait"))
    with subprocess.Popen(command("run", "--site", "new.yaml", "test_site.py"), cwd=tmp_path) as runner:
        try:
            waiting.wait("the scripts", lambda: pids.exists() and len(pids.read_text().split()) == 3, within=120)
            work = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
            workers = psutil.Process(runner.pid).children()
        finally:
            runner.send_signal(how)
        for worker in workers * (how == signal.SIGKILL):
            worker.kill()
    waiting.wait("the work to end", lambda: not any(process.is_running() for process in work), within=60)
    assert seatrial(tmp_path, "clean", "--site", "new.yaml").returncode == 0


def test_init_writes_a_profile_that_doctor_and_plan_accept(site, tmp_path):
    section = site()["machines"]
    setup = section["setup"].replace("${", "$${")
    options = ["--machines-host", section["host"], "--machines-nodes", "host-[1-3]", f"--set=machines.setup={setup}"]
    for arguments in (["init", "n", *options], ["doctor", "--site", "n"], ["plan", "--site", "n"]):
        done = seatrial(tmp_path, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "machines/test_hosts.py::test_every_host_runs_our_work" in done.stdout
    [group] = yaml.safe_load((tmp_path / "profiles/n.yaml").read_text())["gpus"]["inventory"]
    assert (group["system"], group["nodes"], group["count"]) == ("machines", ["host-1", "host-2", "host-3"], 4)
