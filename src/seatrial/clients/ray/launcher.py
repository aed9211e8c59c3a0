"""Runs workloads on Ray: a STRICT_SPREAD placement group, with an actor in each bundle that runs the script."""

import base64
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

from seatrial import evidence, scenarios, waiting
from seatrial.clients.ray.client import Answers, Session
from seatrial.clients.ray.drivers import Driver, JobDriver, SessionDriver
from seatrial.clients.ray.nodes import Node as RayNode
from seatrial.clients.ray.nodes import Nodes
from seatrial.clients.ray.scripts import answers_in, each_answer
from seatrial.clients.ray.verbs import RayVerbs
from seatrial.errors import Busy, DidNotFinish, DidNotStart, NotAllowed, Trouble
from seatrial.launcher import Launch, Launcher, Node, Output, Request
from seatrial.systems import System
from seatrial.text import duration, plural
from seatrial.workload import Workload

_STALE = 60.0  # seconds for which Ray's count of free GPUs may still show work that has ended


class RayLauncher(Launcher):
    """Unless it is exclusive, a rank takes none of Ray's CPUs, so a full node is reached too.

    Ray has no image and no wrapper.
    """

    def __init__(self, system: System, ray: RayVerbs, sessions: dict[str, Session]) -> None:
        super().__init__(system)
        self._ray, self._sessions = ray, sessions
        self._given_back: dict[str, tuple[int, float]] = {}

    def nodes(self) -> list[Node]:
        """Nodes that were scaled down are left out."""
        nodes = self._ray.nodes()
        return [node.for_launcher() for node in (*nodes.live, *nodes.lost)]

    def idle_nodes(self) -> list[Node]:
        """Those on which no work holds a CPU or a GPU. What the dashboard says of that is some seconds old."""
        idle = self._ray.probe("idle_nodes")
        return [node.for_launcher() for node in self._ray.nodes().live if node.id in idle]

    def free_gpus(self) -> Mapping[str, int]:
        """With those that our own work has just given back. If others took them since, Ray says so at the start."""
        ours = {node: gpus for node, (gpus, at) in self._given_back.copy().items() if time.monotonic() - at < _STALE}
        return {node: max(free, ours.get(node, 0)) for node, free in super().free_gpus().items()}

    def finish(self, request: Request) -> list[Output]:
        outputs = super().finish(request)
        if request.gpus:
            self._given_back |= {output.node: (request.gpus, time.monotonic()) for output in outputs}
        return outputs

    def _require_nodes(self, workload: Workload) -> tuple[str, ...]:
        self._ray.scaling.wake(gpus_on_one_node=workload.gpus)
        return super()._require_nodes(workload)

    def start(self, request: Request) -> Launch:
        run, ray, nodes = self._run, self._ray, self._ray.nodes()
        chosen = _choose(request, nodes, ray.probe("idle_nodes") if request.exclusive and not request.nodes else ())
        patience = run.timeouts.gpu if request.patience is None else request.patience
        work = {
            "name": run.name(request.purpose),
            "nodes": [node.id for node in chosen],
            "named": bool(request.nodes),
            "gpus": request.gpus,
            "holds": [
                {"CPU": node.cpus, "GPU": node.gpus} if request.exclusive else {"GPU": request.gpus} for node in chosen
            ],
            "exclusive": request.exclusive,
            "script": request.script,
            "keeper": scenarios.read("ray/keeper.py"),
            "within": request.within,
            "patience": 0 if request.exclusive else patience,
            "react": run.timeouts.react,
        }
        driver: Driver
        if ray.dashboard:
            driver = JobDriver(run, ray.dashboard, ray.settings.cluster_python, request.purpose, work)
        else:
            assert ray.client
            driver = SessionDriver(run, ray.client, self._sessions, work)
        return _RayLaunch(driver, work, nodes.name_of, request.purpose, run.timeouts.start)


def _choose(request: Request, nodes: Nodes, idle: Collection[str]) -> list[RayNode]:
    """Live nodes that fit, `idle` ones first. Ray would wait in silence for any other, or have one started."""
    fitting = {node.name: node for node in nodes.live if node.gpus >= request.gpus}
    size = f" with {plural(request.gpus, 'GPU')}" if request.gpus else ""
    for name in request.nodes:
        if name not in fitting:
            raise NotAllowed(f"Ray has no live node {name}{size}", node=name)
    if len(fitting) < request.size:
        raise NotAllowed(f"needs {plural(request.size, 'node')}{size}, and Ray has {len(fitting)} alive")
    # A head is often given no CPUs, to spare it.
    head_last = sorted(fitting.values(), key=lambda node: (not node.cpus, node.id not in idle))
    return [fitting[name] for name in request.nodes] or head_last[: request.size]


class _RayLaunch(Launch):
    """The driver keeps the deadlines. Those here are for a driver that cannot."""

    def __init__(
        self, driver: Driver, work: Mapping[str, Any], name_of: Callable[[str], str], purpose: str, spare: float
    ) -> None:
        self._driver, self._work, self._name_of, self._purpose = driver, work, name_of, purpose
        self._to_start = spare + work["patience"] + 3 * work["react"]
        evidence.on_failure(self._attach_output)

    def wait_until_running(self) -> None:
        self._wait("to start", lambda: self._driver.has_ended() or "running" in self._said(), self._to_start)
        if self._driver.has_ended():
            self._require_good_end()
        if ended := self._said().get("ended"):
            node = self._name_of(ended["value"])
            raise DidNotFinish(f"{self._purpose} has already ended on {node}", node=node)

    def read(self) -> list[Output]:
        nodes, printed = self._work["nodes"], [bytearray() for _ in self._work["nodes"]]
        for answer in each_answer(self._driver.output()):
            if answer["probe"] == "running":
                nodes = answer["value"]
            elif answer["probe"] == "output":
                printed[answer["rank"]] += base64.b64decode(answer["value"])
        texts = (each.decode(errors="replace") for each in printed)
        return [Output(self._name_of(node), text) for node, text in zip(nodes, texts, strict=True)]

    def wait(self) -> list[Output]:
        self._wait("to end", self._driver.has_ended, self._to_start + self._work["within"] + self._work["react"])
        self._require_good_end()
        return self.read()

    def remove(self) -> None:
        self._driver.remove()

    def _said(self) -> Answers:
        return answers_in(self._driver.output())

    def _wait(self, what: str, done: Callable[[], bool], within: float) -> None:
        waiting.wait(
            f"{self._purpose} {what}",
            done,
            within=within,
            seen=lambda done: "done" if done else "not yet",
            explain=lambda _: self._driver.cut_short(started="running" in self._said()),
            shortest_pause=0.15,
        )

    def _require_good_end(self) -> None:
        said = self._said()
        if "done" not in said:
            raise self._driver.cut_short(started="running" in said)
        if facts := said["done"]["value"]:
            raise self._trouble(facts["why"], self._name_of(facts["node"]), facts["detail"], started="running" in said)

    def _trouble(self, why: str, node: str, detail: str, *, started: bool) -> Trouble:
        what, work, logs = self._purpose, self._work, f"Look at raylet.out on {node}."
        match why:
            case "busy" if work["exclusive"]:
                return Busy(f"other work is on {node}", hint="Run when the cluster is less busy.", node=node)
            case "busy":
                reason = f"Ray did not grant {plural(work['gpus'], 'GPU')} on {node} in {duration(work['patience'])}"
                return Busy(f"{reason}: other work holds them", hint="Run when the cluster is less busy.", node=node)
            case "not placed":
                return DidNotStart(
                    f"Ray did not place {what} in {duration(work['react'])}, though its nodes had room",
                    hint="Look at `ray list placement-groups` and gcs_server.out.",
                    node=self._name_of(work["nodes"][0]) if len(work["nodes"]) == 1 else "",
                )
            case "ambiguous":
                reason = f"this Ray cannot tell {node} from {self._name_of(detail)}, which has the same address"
                return NotAllowed(reason, hint="Ask for a number of nodes, or upgrade Ray.", node=node)
            case "misplaced":
                return DidNotStart(f"Ray put the rank of {what} for {node} on {self._name_of(detail)}", node=node)
            case "not started":
                return DidNotStart(f"{what} did not start on {node}: {detail}", hint=logs, node=node)
            case "overran":
                return DidNotFinish(f"{what} did not end on {node} within {duration(work['within'])}", node=node)
            case "lost":
                return DidNotFinish(f"{what} was lost on {node}: {detail}", hint=logs, node=node)
            case _:
                return (DidNotFinish if started else DidNotStart)(f"{what} was told to stop before its end")

    def _attach_output(self) -> None:
        for output in self.read():
            if output.text:
                evidence.attach(f"output of {self._purpose} on {output.node}", output.text)
