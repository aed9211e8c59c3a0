"""What a healthy run on an idle lab does not reach: reading cards without allocating them, and a node that hangs."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from seatrial.errors import Blocked, Failed
from seatrial.fleet.fleet import Fleet
from seatrial.fleet.route import LauncherRoute
from seatrial.fleet.site import examine, fleet_of, survey
from seatrial.fleet.ssh import read_over_ssh
from seatrial.lab import visiting
from seatrial.lab.gpus.fleet import NODES, uuids
from seatrial.systems import Systems

from .fakes import Cluster

pytestmark = pytest.mark.lab


def seen(record):
    return {node.name: [gpu.id for gpu in node.gpus if gpu.standing == "passed"] for node in record.nodes}


@pytest.mark.lab("kubernetes")
def test_driver_pods_show_every_card_with_nothing_created(lab, make_run, record):
    site = lab("kubernetes")
    run = make_run({"kubernetes": site["kubernetes"], "gpus": site["gpus"] | {"driver_pods": {}}}, "gpu_budget=0")
    with closing(Systems(run)) as systems:
        assert not fleet_of(systems, "kubernetes").health().faults
        [group] = survey(systems)["inventory"]
    assert seen(record) == {node: uuids(node) for node in NODES["kubernetes"]}
    assert (sorted(group["nodes"]), group["count"]) == (list(NODES["kubernetes"]), 4)
    assert run.ledger.systems() == set()


@pytest.mark.lab("kubernetes")
def test_doctor_names_the_permission_that_driver_pods_need(lab, make_run):
    site = lab("kubernetes")
    guest = site["kubernetes"] | {"kubeconfig": visiting.status()["kubernetes"]["facts"]["guest_kubeconfig"]}
    run = make_run({"kubernetes": guest, "gpus": site["gpus"] | {"driver_pods": {}}})
    with closing(Systems(run)) as systems:
        texts = [finding.text for finding in examine(systems, "kubernetes")]
    assert texts[-1].startswith("may not get, create pods/exec in namespace gpu-operator")


@pytest.mark.lab("machines")
def test_ssh_shows_the_cards_of_a_busy_node(lab, make_run, record, tmp_path, monkeypatch):
    lab("machines")
    facts = {name: part["facts"] for name, part in visiting.status().items()}
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{facts['sshd']['bin']}")
    config = tmp_path / "ssh_config"
    config.write_text(Path(facts["sshd"]["ssh_config"]).read_text().replace("lab-login", "gpu-1"))
    template = f"ssh://{{node}}?ssh_config={config}"
    run = make_run({"slurm": {"host": "local://"}, "gpus": {"ssh": template}})
    on_the_node = f"export PATH={facts['gpus']['bin']}:$PATH SEATRIAL_LAB_NODE=gpu-1 NVIDIA_VISIBLE_DEVICES=all\n"

    def reader(node, script, within):
        return read_over_ssh(run, "slurm", run.profile.gpus.ssh, node, on_the_node + script, within)

    cluster = Cluster(4)
    cluster.free["gpu-1"] = 0
    assert not Fleet(run, cluster, reader).health().faults
    assert seen(record) == {"gpu-1": uuids("gpu-1")}
    with pytest.raises(Blocked, match="not a host name"):
        reader("gpu-1?sudo=true", "", 1)


@pytest.mark.lab("batch")
@pytest.mark.parametrize("name", ["lsf", "slurm"])
def test_a_job_that_hangs_is_removed_before_its_gpus_are_given_back(lab, make_run, name):
    run = make_run({name: lab(name)[name]})
    with closing(Systems(run)) as systems:
        try:
            with pytest.raises(Failed, match="did not finish within 1s"):
                LauncherRoute(systems[name]).run(NODES[name][0], 1, "sleep 100", 1)
            assert not [thing for thing in systems[name].leftovers() if thing.kind == "job" and run.id in thing.name]
        finally:
            systems[name].remove(run.ledger.pending())


@pytest.mark.lab("kubernetes")
def test_a_pod_that_hangs_is_removed_before_its_gpus_are_given_back(lab, make_run):
    run = make_run({"kubernetes": lab("kubernetes")["kubernetes"]})
    with closing(Systems(run)) as systems:
        cluster = systems["kubernetes"]
        try:
            with pytest.raises(Failed, match="waited 1s for pod probe on gpu-1 to finish"):
                LauncherRoute(cluster).run("gpu-1", 1, "sleep 100", 1)
            assert cluster.pods(cluster.namespace) == []
        finally:
            cluster.remove(run.ledger.pending())
