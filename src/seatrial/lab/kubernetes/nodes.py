"""The lab's Nodes, and what a GPU operator would put on them."""

from seatrial.lab.gpus import fleet
from seatrial.lab.kubernetes.objects import GPU, Object, timestamp

GPU_NODES = fleet.NODES["kubernetes"]
CPU_NODE = "cpu-1"
NODES = (CPU_NODE, *GPU_NODES)
LAB_LABEL = "seatrial.io/lab-node"
"""Marks the nodes that the agent plays. Any other Node, and any pod bound to one, is only a record."""
RACK_LABEL = "lab.example/rack"
DRIVER = "nvidia-driver-daemonset"
DRIVER_NAMESPACE = "gpu-operator"


def capacity(name: str) -> dict[str, str]:
    gpus = {GPU: str(fleet.PER_NODE)} if name in GPU_NODES else {}
    return {"cpu": "64", "memory": "512Gi", "ephemeral-storage": "1Ti", "pods": "110", **gpus}


def node(name: str, port: int, version: str) -> Object:
    labels = {
        LAB_LABEL: "true",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    if name in GPU_NODES:
        labels |= {
            RACK_LABEL: "ab"[GPU_NODES.index(name) // 2],
            "nvidia.com/gpu.present": "true",
            "nvidia.com/gpu.count": str(fleet.PER_NODE),
            "nvidia.com/gpu.memory": str(fleet.MEMORY_MIB),
            "nvidia.com/gpu.product": fleet.MODEL.replace(" ", "-"),
            "nvidia.com/gpu.deploy.driver": "true",
            "nvidia.com/gpu.deploy.device-plugin": "true",
        }
    times = {"lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp()}
    pressures = [{"type": f"{kind}Pressure", "status": "False", **times} for kind in ("Memory", "Disk", "PID")]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "status": {
            "capacity": capacity(name),
            "allocatable": capacity(name),
            "conditions": [*pressures, {"type": "Ready", "status": "True", "reason": "KubeletReady", **times}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}, {"type": "Hostname", "address": name}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "nodeInfo": {
                "kubeletVersion": f"{version}-stand-in",
                "containerRuntimeVersion": "process://stand-in",
                "operatingSystem": "linux",
                "architecture": "amd64",
                "osImage": "seatrial lab",
            },
        },
    }


def gpu_operator() -> list[Object]:
    """The runtime class, and on each GPU node a driver pod that sees all of its cards."""
    container = {
        "name": "nvidia-driver-ctr",
        "image": "lab.example/driver:stand-in",
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}],
    }
    template = {
        "metadata": {"labels": {"app": DRIVER, "app.kubernetes.io/component": "nvidia-driver"}},
        "spec": {
            "nodeSelector": {LAB_LABEL: "true", "nvidia.com/gpu.deploy.driver": "true"},
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
        },
    }
    return [
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "nvidia"},
        {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": DRIVER, "namespace": DRIVER_NAMESPACE},
            "spec": {"selector": {"matchLabels": {"app": DRIVER}}, "template": template},
        },
    ]


def service_account(namespace: str, name: str = "default") -> Object:
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}
