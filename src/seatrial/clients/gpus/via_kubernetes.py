"""The route through Kubernetes: pods put straight onto their node, which no scheduler sees and which evict no one."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from seatrial import waiting
from seatrial.clients.gpus.route import Node
from seatrial.clients.kubernetes import permissions
from seatrial.clients.kubernetes.nodes import GpuNode
from seatrial.clients.kubernetes.pods import Pod
from seatrial.clients.kubernetes.resources import PODS
from seatrial.clients.kubernetes.system import Kubernetes
from seatrial.errors import Blocked
from seatrial.profile.gpus import DriverPods
from seatrial.systems import Finding


class KubernetesRoute:
    def __init__(self, cluster: Kubernetes) -> None:
        self.name, self.gpu_pool = cluster.name, cluster.gpu_pool
        self._cluster = cluster
        self._settings = cluster.run.profile.gpus

    def free_gpus(self) -> Mapping[str, int]:
        return self._cluster.free_gpus()

    def nodes(self) -> list[Node]:
        return [describe(node) for node in self._cluster.gpu_nodes()]

    def run(self, node: str, gpus: int, script: str, within: float) -> str:
        return self._cluster.run_on(node, script, gpus=gpus, image=self._settings.image, within=within).log

    def run_together(self, node: str, gpus: Sequence[int], script: str, ready: Callable[[str], bool]) -> list[str]:
        pods = [
            self._cluster.start_on(node, script, gpus=count, image=self._settings.image, purpose=f"look-{number}")
            for number, count in enumerate(gpus, 1)
        ]
        logs = [self._log_when(pod, ready) for pod in pods]
        for pod in pods:
            pod.wait_until_running()
        return logs

    def _log_when(self, pod: Pod, ready: Callable[[str], bool]) -> str:
        pod.wait_until_running()
        return waiting.wait(
            f"{pod} to list its GPUs",
            pod.log,
            ready,
            within=self._settings.probe_time + self._cluster.timeouts.call,
            seen=lambda log: "listed" if ready(log) else "no list yet",
        )


def describe(node: GpuNode) -> Node:
    """GPU Feature Discovery's labels tell cards from slices, and still count a card that the kubelet has dropped."""

    def label(name: str) -> str:
        return node.labels.get(f"nvidia.com/{name}", "")

    counted = int(label("gpu.count")) if label("gpu.count").isdecimal() else 0
    is_split = "-MIG-" in label("gpu.product") or label("mig.config") not in ("", "all-disabled")
    if is_split or label("gpu.replicas") not in ("", "0", "1") or 0 < 2 * counted <= node.capacity:
        return Node(node.name, counted or node.capacity, 0, node.unusable, label("gpu.product"), shared=True)
    gpus = max(counted, node.capacity)
    only_empty = gpus and not node.allocatable and node.unusable.startswith("it offers no")
    return Node(node.name, gpus, gpus - node.allocatable, "" if only_empty else node.unusable, label("gpu.product"))


class DriverPodReader:
    """Reads a node by exec in its driver pod."""

    def __init__(self, cluster: Kubernetes, pods: DriverPods) -> None:
        self._cluster, self._pods = cluster, pods
        self._by_node: dict[str, list[str]] | None = None

    def __call__(self, node: str, script: str, within: float) -> str:
        where = self._pods
        if self._by_node is None:
            self._by_node = self._cluster.run.once("gpu-driver-pods", self._list)
        if node not in self._by_node:
            raise Blocked(f"it has no running pod with {where.selector} in {where.namespace}")
        pod, container = self._by_node[node]
        outcome = self._cluster.exec(where.namespace, pod, ["sh", "-c", script], container=container, within=within)
        return outcome.log + outcome.errors

    def examine(self) -> Iterator[Finding]:
        where, purpose = self._pods, "to read busy cards"
        needed = [
            permissions.Permission("list", PODS, purpose, where.namespace, optional=True),
            permissions.Permission("get create", PODS, purpose, where.namespace, "exec", optional=True),
        ]
        findings = permissions.examine(self._cluster.api, needed, "Grant it, or remove gpus.driver_pods.")
        if lacking := [finding for finding in findings if finding.level != "ok"]:
            yield from lacking
        elif not self._list():
            yield Finding(
                "warning", f"no pod with {where.selector} runs in {where.namespace}", "Correct gpus.driver_pods."
            )

    def _list(self) -> dict[str, list[str]]:
        pods = self._cluster.pods(self._pods.namespace, self._pods.selector)
        return {pod.node: [pod.name, self._pods.container or pod.containers[0]] for pod in pods if pod.running}
