"""`lab up --on`, against scripts that stand for docker, kind, minikube, helm and kubectl."""

import io
from pathlib import Path

import pytest
import yaml
from rich.console import Console

from seatrial.errors import BadInput, Failed
from seatrial.lab import local_clusters
from seatrial.lab.local_clusters import lifecycle
from seatrial.profile import parse_profile

PROFILES = Path(__file__).parents[2] / "profiles"
KINDS = ["kind", "minikube"]


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.console = Console(file=io.StringIO())
        for program in ("docker", "kind", "minikube", "helm", "kubectl"):
            self.script(program, "")

    def script(self, program, body):
        note = f'echo "$KUBECONFIG$HELM_KUBEAPISERVER|{program} $*" >> "$HOME/calls"'
        (self.folder / program).write_text(f"#!/bin/sh\n{note}\n{body}\n")
        (self.folder / program).chmod(0o755)

    def calls(self):
        return [line.split("|") for line in (self.folder / "calls").read_text().splitlines()]

    def commands(self, program=""):
        return [command for _, command in self.calls() if command.startswith(program)]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "production"))
    monkeypatch.setenv("HELM_KUBEAPISERVER", "production")
    return Machine(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_every_command_goes_to_the_cluster_that_the_profile_names(machine, kind):
    machine.script(kind, ': > "$KUBECONFIG"')
    local_clusters.up(kind, machine.console)

    profile = parse_profile(yaml.safe_load((PROFILES / f"{kind}.yaml").read_text()), [], source=kind)
    assert {kubeconfig for kubeconfig, _ in machine.calls()} == {str(profile.kubernetes.kubeconfig)}
    for command in machine.commands("helm") + machine.commands("kubectl"):
        assert f"context={profile.kubernetes.context} " in command
    assert profile.kubernetes.simulated_gpus
    assert profile.kai.simulated_gpus


def test_the_charts_are_pinned_and_sharing_is_on(machine):
    local_clusters.up("kind", machine.console)

    gpus, kai = machine.commands("helm")
    assert "fake-gpu-operator" in gpus
    assert "--version=0.2.0" in gpus
    assert "--version=v0.17.0 --set=global.gpuSharing=true" in kai


def test_an_existing_kind_cluster_is_taken_up(machine):
    machine.script("kind", 'if [ "$1" = get ]; then echo other; echo seatrial; fi')
    local_clusters.up("kind", machine.console)

    assert machine.commands("kind") == ["kind get clusters", "kind export kubeconfig --name=seatrial"]


@pytest.mark.parametrize("program", ["docker", "kind", "helm", "kubectl"])
def test_a_missing_program_is_named_before_anything_runs(machine, program):
    (machine.folder / program).unlink()

    with pytest.raises(Failed, match=f"needs {program}: not on PATH") as failure:
        local_clusters.up("kind", machine.console)
    assert f"{program} from https://" in failure.value.hint
    assert not (machine.folder / "calls").exists()


def test_a_stopped_engine_is_told_from_a_missing_docker(machine):
    machine.script("docker", "echo 'Cannot connect to the Docker daemon' >&2; exit 1")

    with pytest.raises(Failed, match=r"engine does not answer.*Cannot connect"):
        local_clusters.up("minikube", machine.console)
    assert machine.commands("minikube") == []


def test_an_engine_that_hangs_is_given_up_on(machine, monkeypatch):
    machine.script("docker", "exec /bin/sleep 60")
    monkeypatch.setattr(lifecycle, "QUERY_LIMIT", 0.2)

    with pytest.raises(Failed, match=r"engine does not answer.*did not end"):
        local_clusters.up("kind", machine.console)


def test_a_failed_step_gives_its_output_and_its_command(machine):
    machine.script("helm", "echo 'Error: could not pull the chart' >&2; exit 1")

    with pytest.raises(Failed, match=r"installing gpu-operator .* failed: Error: could not pull") as failure:
        local_clusters.up("kind", machine.console)
    assert "helm upgrade --install gpu-operator" in failure.value.hint


@pytest.mark.parametrize("kind", KINDS)
def test_down_deletes_our_cluster_and_its_kubeconfig(machine, kind):
    kubeconfig = machine.folder / f".kube/seatrial-{kind}"
    kubeconfig.parent.mkdir()
    kubeconfig.touch()
    local_clusters.down(kind, machine.console)

    [command] = machine.commands(kind)
    assert command.startswith(f"{kind} delete")
    assert command.endswith("=seatrial")
    assert not kubeconfig.exists()


def test_an_unknown_kind_of_cluster_is_refused(machine):
    with pytest.raises(BadInput, match="k3s"):
        local_clusters.up("k3s", machine.console)
