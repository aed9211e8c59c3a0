"""A Ray cluster as checks use it."""

import json
import secrets
import shlex
import time
from collections.abc import Mapping
from typing import Any

from seatrial import evidence, scenarios
from seatrial.clients.ray.client import Answers, Client
from seatrial.clients.ray.dashboard import Dashboard
from seatrial.clients.ray.findings import GpuView, RollCall, Spread, Versions, spoiled_transfers
from seatrial.clients.ray.jobs import Job
from seatrial.clients.ray.nodes import Nodes
from seatrial.clients.ray.scripts import answers_in, last_words, python_command
from seatrial.errors import Blocked, Failed, NotApplicable
from seatrial.profile.ray import RayInventory, RaySection
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Systems
from seatrial.text import duration, plural

OBJECT_SIZE = 2**20  # well over the 100 kB that Ray passes inline, so that it goes through the object stores
MOST_BUNDLES = 8
ADDENDS = [1, 10, 100, 1000]

# Starting a driver and a worker on each node costs far more than these probes do, so they share one per run.
_BASICS = {
    "roll_call": {},
    "objects": {"size": OBJECT_SIZE},
    "placement": {"most": MOST_BUNDLES},
    "actor": {"numbers": ADDENDS},
}


class Ray:
    """Probes run as a job where the profile gives a dashboard, and otherwise over ray://."""

    def __init__(self, run: Run, section: RaySection) -> None:
        self.settings = section
        self.declared = section.inventory or RayInventory.model_construct()
        self.dashboard = Dashboard(run, section) if section.dashboard else None
        self.client = Client(run, section) if section.client else None
        self._run = run

    def reach(self) -> SystemInfo:
        """Versions and size, by the route that probes take."""
        if self.dashboard:
            version, python = self.dashboard.version(), self.dashboard.python_version()
        else:
            answers = self._over_client({"nodes": {}}, SystemInfo())
            version, python = (answers["connect"]["value"][name] for name in ("ray", "python"))
            self._run.once("ray-nodes", lambda: _value(answers, "nodes"))
        return SystemInfo(version, facts={"size": str(self.nodes())} | ({"Python version": python} if python else {}))

    def nodes(self) -> Nodes:
        """As they are now; over ray://, as they were when the run first looked."""
        if self.dashboard:
            return self.dashboard.nodes()
        return Nodes(self._run.once("ray-nodes", lambda: self.probe("nodes")))

    def inventory(self) -> Nodes:
        nodes = self.nodes()
        nodes.record(self.declared)
        return nodes

    def free_gpus(self) -> dict[str, int]:
        """Where Ray does not tell what is in use, all count as free: a GPU task evicts nobody, it only waits."""
        nodes = [node for node in self.nodes().live if node.gpus]
        if self.dashboard:
            used = self.dashboard.used_gpus()
            return {node.name: int(node.gpus - used.get(node.id, 0)) for node in nodes}
        minute = int(time.time() // 60)  # over ray:// each look takes a session
        free = self._run.once(f"ray-free-gpus-{minute}", lambda: self.probe("free_gpus")) if nodes else {}
        return {node.name: int(free.get(node.id, 0)) for node in nodes}

    def require_gpus(self, on_one_node: int) -> None:
        """Raise unless some node has that many GPUs, busy or not."""
        nodes = self.nodes()
        if not any(node.gpus >= on_one_node for node in nodes.live):
            reason = f"no live Ray node has {plural(on_one_node, 'GPU')}"
            if nodes.gpus < self.declared.gpus:
                raise Blocked(f"{reason}, and Ray has only {nodes.gpus:g} of the {self.declared.gpus:g} declared")
            raise NotApplicable(f"{reason}, and ray.inventory does not declare more")

    def roll_call(self) -> RollCall:
        return RollCall(self._basic("roll_call")).record()

    def roll_call_through_client(self) -> RollCall:
        """Over ray://. Where there is a dashboard too, this is a session of its own."""
        if not self.dashboard:
            return self.roll_call()
        return RollCall(_value(self._over_client({"roll_call": {}}), "roll_call")).record()

    def try_client(self) -> None:
        """Open and close a ray:// session."""
        self._over_client({})

    def versions(self) -> Versions:
        return Versions(self._working(1))

    def spoiled_transfers(self) -> list[str]:
        """Pass an object from each node to the next, and tell of each that did not arrive intact."""
        nodes = self._working(2).nodes
        return spoiled_transfers(self._basic("objects"), nodes)

    def actor_totals(self) -> dict[int, int]:
        """The numbers that an actor was told to add, in order, each with the total that it answered."""
        nodes = self._working(1).nodes
        seen = self._basic("actor")
        totals = _values(seen["answers"], f"a call to an actor on {nodes.name_of(seen['node'])}")
        evidence.note(f"An actor on {nodes.name_of(seen['node'])} added {ADDENDS} and answered {totals}")
        return dict(zip(ADDENDS, totals, strict=True))

    def strict_spread(self) -> list[str]:
        """The node on which each bundle of a STRICT_SPREAD placement group ran a task."""
        nodes = self._working(2).nodes
        seen = self._basic("placement")
        if seen["bundles"] < 2:
            raise Blocked("fewer than two Ray nodes have any memory that is not reserved")
        if seen["answers"] is None:
            raise Failed(
                f"a placement group of {seen['bundles']} bundles was not placed in "
                f"{duration(self._run.timeouts.react)}, though as many nodes had room",
                hint="Look at `ray list placement-groups` and gcs_server.out.",
            )
        hosts = [nodes.name_of(node) for node in _values(seen["answers"], "a task in a placement group")]
        evidence.note(f"The bundles ran on {', '.join(hosts)}")
        return hosts

    def spread(self) -> Spread:
        tasks, patience = self.settings.spread.tasks, self._run.timeouts.pending
        if not self.nodes().cpus:
            raise (Blocked if self.declared.cpus else NotApplicable)("no live Ray node has a CPU for tasks")
        seen = self.probe("spread", tasks=tasks, patience=patience)
        if not (seen["shares"] or seen["errors"]) and seen["free_cpus"] < 1:
            raise Blocked(f"other work held all of Ray's CPUs for {duration(patience)}", hint="Raise timeouts.pending.")
        return Spread(seen, tasks)

    def gpu_tasks(self, count: int) -> list[GpuView]:
        """What `count` tasks see that each hold a GPU, on one node and at the same time."""
        patience = self._run.timeouts.gpu
        seen = self.probe("gpus", count=count, patience=patience)
        if seen["answers"] is None:
            reason = f"Ray did not grant {plural(count, 'GPU')} on one node in {duration(patience)}"
            if seen["most_free"] >= count:
                raise Failed(f"{reason}, though a node has {seen['most_free']:g} free", hint="Look at `ray status`.")
            raise Blocked(f"{reason}: other work holds them", hint="Raise timeouts.gpu.")
        name_of = self.nodes().name_of
        views = [GpuView(**view | {"node": name_of(view["node"])}) for view in _values(seen["answers"], "a GPU task")]
        for view in views:
            view.confirm_card("Ray", simulated=self.settings.simulated_gpus)
        return views

    def job_that_exits(self, status: int) -> tuple[Job, list[str]]:
        """A job that ends with `status`, and the lines that it prints first: one on stdout, one on stderr."""
        halves = [secrets.token_hex(4), secrets.token_hex(4)]
        script = "; ".join(line for line in scenarios.read("ray/exit.sh").splitlines() if not line.startswith("#"))
        job = self.job("exit", shlex.join(["sh", "-c", script, "sh", *halves, str(status)]))
        return job, [f"{stream} {''.join(halves)}" for stream in ("out", "err")]

    def heartbeat_job(self) -> Job:
        return self.job("heartbeat", python_command(self.settings.cluster_python, "ray/heartbeat.py", self._lifetime))

    def job(self, purpose: str, entrypoint: str) -> Job:
        """Submit a shell command, which should end by itself. The job is stopped and deleted after the check."""
        if not self.dashboard:
            raise NotApplicable("the profile does not set ray.dashboard")
        return Job(self._run, self.dashboard, purpose, entrypoint)

    def probe(self, name: str, **arguments: object) -> Any:
        """What one probe of `scenarios/ray/probes.py` saw."""
        return _value(self._ask({name: arguments}), name)

    def _basic(self, name: str) -> Any:
        with evidence.step("Run the basic probes, or take what they saw earlier in this run"):
            return _value(self._run.once("ray-basics", lambda: self._ask(_BASICS)), name)

    def _working(self, least: int) -> RollCall:
        """The roll call, if at least that many nodes answered it."""
        roll_call = RollCall(self._basic("roll_call"))
        if (count := len(roll_call.versions)) >= least:
            return roll_call
        if roll_call.silent or self.declared.nodes >= least:
            raise Blocked(f"it needs {plural(least, 'Ray node')} that can run tasks, and there is {count or 'none'}")
        raise NotApplicable("Ray has one live node, and ray.inventory does not declare more")

    def _ask(self, probes: Mapping[str, Any]) -> Answers:
        if not self.dashboard:
            return self._over_client(probes)
        request = json.dumps({"within": self._run.timeouts.react, "probes": probes})
        command = python_command(self.settings.cluster_python, "ray/probes.py", self._lifetime, request)
        job = self.job("probes", command)
        state = job.wait_until_over(self._run.timeouts.start + sum(self._limits(probes).values()))
        log = job.log()
        answers = answers_in(log)
        if state.status == "SUCCEEDED" and not answers:
            raise Failed(f"the probe job SUCCEEDED, but its log has no result: {last_words(log)}")
        for name in probes:
            answers.setdefault(name, {"error": f"its job ended {state}", "hint": _JOB_HINT})
        return answers

    def _over_client(self, probes: Mapping[str, Any], known: SystemInfo | None = None) -> Answers:
        if not self.client:
            raise NotApplicable("the profile does not set ray.client")
        if known is None:
            reached = self._run.has_done("preflight-ray")
            known = Systems(self._run).preflight("ray") if reached else SystemInfo()
        return self.client.ask(probes, self._limits(probes), known)

    def _limits(self, probes: Mapping[str, Any]) -> dict[str, float]:
        """A probe keeps its own time, and waits at most twice. These are for when it cannot."""
        spare = 2 * self._run.timeouts.react + self._run.timeouts.call
        return {name: spare + arguments.get("patience", 0) for name, arguments in probes.items()}

    @property
    def _lifetime(self) -> int:
        return int(self._run.timeouts.lifetime) + 1


_JOB_HINT = "ray.cluster_python must start a Python that has Ray, in a job on the head."


def _value(answers: Answers, probe: str) -> Any:
    answer = answers[probe]
    if "error" in answer:
        raise Failed(f"the {probe.replace('_', ' ')} probe failed: {answer['error']}", hint=answer.get("hint", ""))
    return answer["value"]


def _values(answers: list[dict[str, Any]], what: str) -> list[Any]:
    if errors := [answer["error"] for answer in answers if "error" in answer]:
        raise Failed(f"{what} failed: {errors[0]}")
    return [answer["value"] for answer in answers]
