"""The lab's nodes behave as a kubelet does, and its servers admit no stranger."""

import json
import ssl
from pathlib import Path

import psutil
import pytest
import requests
import websocket
import yaml

from seatrial.lab import visiting
from seatrial.lab.gpus import fleet
from seatrial.lab.kubernetes import nodes
from seatrial.lab.kubernetes.api import Admin, ApiError
from seatrial.lab.kubernetes.objects import dig, path_of

pytestmark = pytest.mark.lab


def state(pod):
    return dig(pod, "status", "containerStatuses", default=[{"state": {}}])[0]["state"]


def execute(sandbox, pod_path, *command):
    """What came on each channel: 1 is stdout, 2 stderr, 3 the status."""
    token = yaml.safe_load(Path(sandbox.facts["kubeconfig"]).read_text())["users"][0]["user"]["token"]
    url = f"{sandbox.facts['server']}{pod_path}/exec"
    url = requests.Request("GET", url, params={"command": command, "stdout": 1, "stderr": 1}).prepare().url
    socket = websocket.create_connection(
        url.replace("https", "wss", 1),
        header=[f"Authorization: Bearer {token}"],
        subprotocols=["v4.channel.k8s.io"],
        sslopt={"ca_certs": f"{sandbox.facts['folder']}/ca.crt"},
        http_no_proxy=["*"],
        timeout=30,
    )
    channels = {1: "", 2: "", 3: ""}
    while frame := socket.recv():
        channels[frame[0]] += frame[1:].decode()
    socket.shutdown()
    return channels


def test_a_pod_gives_its_log_and_its_exit_code(sandbox):
    pod = sandbox.until_phase(sandbox.pod("echo one; echo two >&2; exit 3"), "Failed")

    assert state(pod)["terminated"]["exitCode"] == 3
    assert sandbox.log(pod) == "one\ntwo\n"
    assert sandbox.log(pod, "?tailLines=1") == "two\n"


def test_pods_get_distinct_cards_and_one_too_many_is_refused(sandbox):
    script = "nvidia-smi -L; exec sleep 600"
    pods = [sandbox.until_phase(sandbox.pod(script, gpus=2, nodeName="gpu-4"), "Running") for _ in range(2)]
    extra = sandbox.until_phase(sandbox.pod(gpus=1, nodeName="gpu-4"), "Failed")

    assert extra["status"]["reason"] == "OutOfnvidia.com/gpu"
    first, second = ({card for card in fleet.uuids("gpu-4") if card in sandbox.log(pod)} for pod in pods)
    assert first
    assert second
    assert not first & second


def test_a_pod_that_ignores_the_signal_is_killed_after_its_grace(sandbox):
    pod = sandbox.until_phase(sandbox.pod("trap '' TERM; sleep 600 & echo $!; wait"), "Running")
    child = psutil.Process(int(sandbox.log(pod)))

    sandbox.admin.delete(path_of(pod))
    sandbox.until_gone(pod)
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE


def test_a_deadline_ends_a_pod(sandbox):
    pod = sandbox.until_phase(sandbox.pod(activeDeadlineSeconds=1), "Failed")

    assert pod["status"]["reason"] == "DeadlineExceeded"


def test_the_environment_comes_from_values_fields_and_config_maps(sandbox):
    metadata = {"name": "settings", "namespace": sandbox.namespace}
    sandbox.put({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": "mapped"}})
    env = [
        {"name": "A", "value": "literal"},
        {"name": "B", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "key"}}},
        {"name": "C", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    pod = sandbox.pod("echo $A $B $C '$(A) $$(A)'", container={"env": env}, nodeName="cpu-1")

    assert sandbox.log(sandbox.until_phase(pod, "Succeeded")) == "literal mapped cpu-1 literal $(A)\n"


@pytest.mark.parametrize(
    ("container", "policy", "reason"),
    [
        ({"image": "registry.invalid/box:1"}, "Never", "ErrImagePull"),
        ({"envFrom": [{"configMapRef": {"name": "absent"}}]}, "Never", "CreateContainerConfigError"),
        ({"command": ["/no/such/program"]}, "Never", "StartError"),
        ({"command": ["false"]}, "Always", "CrashLoopBackOff"),
    ],
)
def test_a_container_that_cannot_run_says_why(sandbox, container, policy, reason):
    pod = sandbox.pod(container=container, restartPolicy=policy)

    pod = sandbox.until(pod, lambda now: reason in [details.get("reason") for details in state(now).values()])
    assert not pod["status"]["containerStatuses"][0]["ready"]


def test_exec_in_a_driver_pod_sees_every_card_and_returns_the_exit_code(sandbox):
    pods = f"/api/v1/namespaces/{nodes.DRIVER_NAMESPACE}/pods"
    [driver] = sandbox.admin.get(f"{pods}?fieldSelector=spec.nodeName=gpu-2")["items"]

    said = execute(sandbox, f"{pods}/{driver['metadata']['name']}", "sh", "-c", "nvidia-smi -L; echo no >&2; exit 7")
    assert all(card in said[1] for card in fleet.uuids("gpu-2"))
    assert said[2] == "no\n"
    assert json.loads(said[3])["details"]["causes"] == [{"reason": "ExitCode", "message": "7"}]


def test_a_node_that_the_agent_does_not_play_stays_as_written(sandbox):
    written = nodes.node("on-paper", 1, "v1") | {"spec": {"unschedulable": True}}
    written["metadata"]["labels"] = {}
    node = sandbox.put(written)
    pod = sandbox.pod(nodeName="on-paper", terminationGracePeriodSeconds=0)
    sandbox.until_phase(sandbox.pod("true"), "Succeeded")

    assert sandbox.find(node)["status"] == node["status"]
    assert sandbox.find(pod) == pod


def test_the_guest_may_do_nothing(sandbox):
    with pytest.raises(ApiError) as refusal:
        Admin(sandbox.facts["guest_kubeconfig"]).get("/api/v1/pods")
    assert refusal.value.status == 403


def test_every_port_is_on_loopback_and_wants_credentials(sandbox):
    children = psutil.Process(visiting.status()["kubernetes"]["pid"]).children()
    addresses = {c.laddr for child in children for c in child.net_connections() if c.status == psutil.CONN_LISTEN}
    stranger = requests.Session()
    stranger.trust_env = False

    assert len(addresses) == 4  # the API server, the agent, and etcd's two
    for ip, port in addresses:
        assert ip == "127.0.0.1"
        try:
            answer = stranger.get(
                f"https://{ip}:{port}/version", verify=f"{sandbox.facts['folder']}/ca.crt", timeout=30
            )
        except (requests.ConnectionError, ssl.SSLError):
            continue
        assert answer.status_code == 401
