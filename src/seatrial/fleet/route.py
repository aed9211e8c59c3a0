"""What the fleet checks ask of a scheduler, and how a launcher provides it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from seatrial import waiting
from seatrial.allocator import Pool
from seatrial.errors import Blocked, Failed, NotAllowed, NotApplicable, Unreachable
from seatrial.launcher import Launch, Node, Request
from seatrial.systems import System
from seatrial.workload import Workload

Reader = Callable[[str, str, float], str]
"""Runs a script on a node, outside the scheduler, within so many seconds, and returns its output."""


class Route(Pool, Protocol):
    """A way to run a shell script on a chosen node without evicting anyone. It is used from many threads."""

    @property
    def name(self) -> str: ...

    def nodes(self) -> list[Node]:
        """Every node with GPUs, usable or not."""

    def run(self, node: str, gpus: int, script: str, within: float) -> str:
        """The script's output. Whether it returns or raises, the GPUs are free again.

        Raises:
            Blocked: the node had no room after all, or we may not use it.
            Failed: the work could not start there, or ran for longer than `within` seconds.
        """

    def run_together(self, node: str, gpus: Sequence[int], script: str, ready: Callable[[str], bool]) -> list[str]:
        """Start the script once for each count of GPUs. Their outputs, when all are `ready` and all still run.

        A pod without GPUs has NVIDIA_VISIBLE_DEVICES=all here, as CUDA images have, and `void` under `run`.
        """


class LauncherRoute:
    """The route of every system: workloads of one rank, whose GPUs the caller has reserved."""

    def __init__(self, system: System) -> None:
        self.name, self.gpu_pool = system.name, system.gpu_pool
        self.launcher = system.launcher()
        self._run = system.run

    def free_gpus(self) -> Mapping[str, int]:
        return self.launcher.free_gpus()

    def most_gpus(self) -> int | None:
        return self.launcher.most_gpus()

    def nodes(self) -> list[Node]:
        return self.launcher.gpu_nodes()

    def run(self, node: str, gpus: int, script: str, within: float) -> str:
        request = self._request("probe", node, gpus, script, within)
        [rank] = self.launcher.results(self.launcher.finish(request if gpus else _with_devices(request, "void")))
        return rank.stdout + rank.stderr

    def run_together(self, node: str, gpus: Sequence[int], script: str, ready: Callable[[str], bool]) -> list[str]:
        launches = [self._start(f"look-{number}", node, count, script) for number, count in enumerate(gpus, 1)]
        outputs = [self._output_when(launch, node, ready) for launch in launches]
        for launch in launches:
            launch.wait_until_running()
        return outputs

    def _start(self, purpose: str, node: str, gpus: int, script: str) -> Launch:
        # Without the frame of a rank, which may hold output back until the script has ended.
        request = replace(self._request(purpose, node, gpus, ":", None), script=script)
        try:
            if self.name == "kubernetes" and not gpus:
                with suppress(NotAllowed):  # a policy may refuse the variable, which is just what it should do
                    return self.launcher.start(_with_devices(request, "all"))
            return self.launcher.start(request)
        except (Failed, Blocked) as refusal:
            if gpus or isinstance(refusal, Unreachable):
                raise
            raise NotApplicable(f"the site allows no work without a GPU on {node}: {refusal.reason}") from None

    def _output_when(self, launch: Launch, node: str, ready: Callable[[str], bool]) -> str:
        launch.wait_until_running()
        return waiting.wait(
            f"work on {node} to list its GPUs",
            lambda: launch.read()[0].text,
            ready,
            within=self._run.profile.gpus.probe_time + self._run.timeouts.react,
            seen=lambda output: "listed" if ready(output) else "no list yet",
            shortest_pause=0.1,
        )

    def _request(self, purpose: str, node: str, gpus: int, script: str, within: float | None) -> Request:
        image = self._run.profile.gpus.image
        return self.launcher.request(
            Workload(script, [node], gpus, within=within, purpose=purpose, image=image, wrapped=False, list_gpus=False)
        )


def _with_devices(request: Request, value: str) -> Request:
    return replace(request, container_env={"NVIDIA_VISIBLE_DEVICES": value})


class KubernetesRoute(LauncherRoute):
    """`LauncherRoute`, with the name that its argument has for Kubernetes."""

    def __init__(self, cluster: System) -> None:
        super().__init__(cluster)
