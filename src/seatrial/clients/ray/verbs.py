"""What any check can do with a Ray cluster."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from seatrial import evidence
from seatrial.clients.ray.client import Answers, Client, known_versions
from seatrial.clients.ray.dashboard import Dashboard, JobState
from seatrial.clients.ray.findings import RollCall
from seatrial.clients.ray.jobs import PYTHON_HINT, Job
from seatrial.clients.ray.nodes import Nodes
from seatrial.clients.ray.scaling import LOOK, Scaling
from seatrial.clients.ray.scripts import answers_in, last_words, python_command
from seatrial.errors import Blocked, Failed, NotApplicable
from seatrial.profile.ray import RayInventory, RaySection
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.text import plural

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


class RayVerbs:
    """The general part of `Ray`, which describes it."""

    def __init__(self, run: Run, section: RaySection) -> None:
        self.settings = section
        self.timeouts = run.timeouts
        self.declared = section.inventory or RayInventory.model_construct()
        self.dashboard = Dashboard(run, section) if section.dashboard else None
        self.client = Client(run, section) if section.client else None
        self.scaling = Scaling(run, section, self.dashboard, self.nodes, self.probe)
        self._run = run

    def submit(self, command: str, *, purpose: str = "job") -> Job:
        """Submit a job, and return at once. The job is stopped and deleted after the check.

        Example:
            job = ray.submit("python -c 'import torch'", purpose="torch")

        Args:
            command: a shell command, which should end by itself. It runs on the head, and holds no CPU or GPU.
            purpose: a short word, for the job's name and for messages.

        Raises:
            NotApplicable: the profile does not set `ray.dashboard`.
            Failed: Ray takes no jobs.
            Blocked: an earlier job of this run did not start.
        """
        if not self.dashboard:
            raise NotApplicable("the profile does not set ray.dashboard")
        if not isinstance(command, str):  # Ray would refuse it, and be blamed
            raise TypeError(f"a command is one string, not a {type(command).__name__}")
        return Job(self._run, self.dashboard, purpose, command)

    def wait(self, job: Job, *, within: float | None = None) -> JobState:
        """See a job start and end, and return its `status` and `exit_code`. A job that fails raises nothing.

        Example:
            assert ray.wait(job).status == "SUCCEEDED", job.log()

        Args:
            job: from `submit`.
            within: seconds for the job, once it has started. By default `timeouts.start`.

        Raises:
            Failed: the job did not start within `timeouts.start`, did not end in time, or Ray no longer knows it.
        """
        return job.wait_until_over(within)

    def cancel(self, job: Job) -> JobState:
        """Stop a job, and return its state once Ray says that it is over. A job that has ended stays as it is.

        Example:
            assert ray.cancel(job).status == "STOPPED"

        Args:
            job: from `submit`.

        Raises:
            Failed: Ray refused, or the job was not over within `timeouts.react`.
        """
        return job.stop()

    def nodes(self) -> Nodes:
        """The `live` and `dead` nodes, as they are now; over ray://, as the run first saw them, or last woke some.

        Example:
            names = [node.name for node in ray.nodes().live if node.gpus]

        Raises:
            Unreachable: Ray does not answer.
        """
        if self.dashboard:
            return self.dashboard.nodes()
        return self.scaling.last_seen() or Nodes(self._shared("nodes", lambda: self.probe("nodes")))

    def free_gpus(self) -> dict[str, int]:
        """By node name, the GPUs that no work holds.

        Where the dashboard does not tell what is in use, a probe asks inside the cluster.

        Raises:
            Unreachable: Ray does not answer.
        """
        listed = self.nodes()
        if self.dashboard and (told := self.dashboard.free_gpus(listed)) is not None:
            return told
        nodes = [node for node in listed.live if node.gpus]
        period = int(time.time() // (15 if self.dashboard else 60))  # each look takes a job or a session
        free = self._shared(f"free-gpus-{len(nodes)}-{period}", lambda: self.probe("free_gpus")) if nodes else {}
        return {node.name: int(free.get(node.id, 0)) for node in nodes}

    def require_gpus(self, on_one_node: int) -> None:
        """Return if some live node has `on_one_node` GPUs, busy or not. An autoscaler is asked if the profile allows.

        Raises:
            Blocked: none has, and Ray has fewer GPUs than `ray.inventory` declares.
            NotApplicable: none has, and no more are declared.
        """
        nodes = self.scaling.wake(gpus_on_one_node=on_one_node)
        if not any(node.gpus >= on_one_node for node in nodes.live):
            reason = f"no live Ray node has {plural(on_one_node, 'GPU')}"
            if nodes.gpus < self.declared.gpus:
                raise Blocked(f"{reason}, and Ray has only {nodes.gpus:g} of the {self.declared.gpus:g} declared")
            if self.scaling.may_grow(nodes):
                woken = f"Ray was asked for a GPU node, and started none. {LOOK}"
                left = "Ray's autoscaler was asked for no GPU node. Set wake_nodes, or declare ray.inventory.gpus."
                evidence.caveat(woken if self._run.profile.wake_nodes else left)
            raise NotApplicable(f"{reason}, and ray.inventory does not declare more")

    def require_cpus(self) -> None:
        """Return if some live node has a CPU for tasks, busy or not. If none has, a worker is asked for.

        Raises:
            Blocked: none has, and no worker came.
        """
        if not self.scaling.wake().cpus:
            raise Blocked("no live Ray node has a CPU for tasks")

    def require_working_nodes(self, least: int) -> RollCall:
        """The run's roll call, if at least `least` nodes ran their task in it.

        Example:
            nodes = ray.require_working_nodes(2).nodes

        Raises:
            Blocked: fewer did, and more are alive or declared.
            NotApplicable: the cluster is not meant to have that many.
        """
        roll_call = RollCall(self.basic_probe("roll_call"))
        if (count := len(roll_call.versions)) >= least:
            return roll_call
        if roll_call.silent or self.declared.nodes >= least:
            raise Blocked(f"it needs {plural(least, 'Ray node')} that can run tasks, and there is {count or 'none'}")
        has = "one live node" if count <= 1 else plural(count, "live node")
        raise NotApplicable(f"Ray has {has}, and ray.inventory does not declare more")

    def probe(self, name: str, **arguments: object) -> Any:
        """Run one probe on the cluster, in a job or a ray:// session of its own, and return what it saw.

        Example:
            seen = ray.probe("spread", tasks=100, patience=60)

        Args:
            name: a method of `Probes` in `scenarios/ray/probes.py`.
            arguments: that method's.

        Raises:
            Failed: the probe raised an error, or gave no answer.
        """
        return _value(self._ask({name: arguments}), name)

    def basic_probe(self, name: str) -> Any:
        """What one of the basic probes saw. They run together, once in a run, when the first is asked for.

        Args:
            name: `roll_call`, `objects`, `placement` or `actor`.

        Raises:
            Failed: the probe raised an error, or gave no answer.
        """

        def ask() -> Answers:
            self.scaling.wake()
            return self._ask(_BASICS)

        with evidence.step("Run the basic probes, or take what they saw earlier in this run"):
            return _value(self._shared("basics", ask), name)

    def client_probe(self, name: str) -> Any:
        """`basic_probe` over ray://. Where there is a dashboard too, this is a session of its own.

        Raises:
            NotApplicable: the profile does not set `ray.client`.
            Blocked: this machine has no Ray client that matches the cluster.
            Failed: no session opened, or the probe failed.
        """
        if not self.dashboard:
            return self.basic_probe(name)
        needed = {"roll_call": {}, name: _BASICS[name]}  # the others use the nodes that answer the roll call
        return _value(self._over_client(needed), name)

    def try_client(self) -> None:
        """Open and close a ray:// session. It raises what `client_probe` does."""
        self._over_client({})

    def script_command(self, scenario: str, *arguments: object) -> str:
        """A command for `submit` that carries one of seatrial's Python scenarios, such as `ray/heartbeat.py`.

        The script's first argument is the seconds after which it must end by itself; `arguments` follow.
        """
        return python_command(self.settings.cluster_python, scenario, int(self.timeouts.lifetime) + 1, *arguments)

    def reach(self) -> SystemInfo:
        """Ray's versions and size, by the route that probes take.

        Raises:
            Unreachable: Ray does not answer, or rejects our credentials.
        """
        if self.dashboard:
            version, python = self.dashboard.version(), self.dashboard.python_version()
        else:
            answers = self._over_client({"nodes": {}}, SystemInfo())
            version, python = (answers["connect"]["value"][name] for name in ("ray", "python"))
            self._shared("nodes", lambda: _value(answers, "nodes"))
        return SystemInfo(version, facts={"size": str(self.nodes())} | ({"Python version": python} if python else {}))

    def _shared(self, key: str, work: Callable[[], Any]) -> Any:
        """One answer for the run. A failure is reused for a while, so that no check repeats a long probe in vain."""
        return self._run.once(f"ray-{key}", work, hold=3)

    def _ask(self, probes: Mapping[str, Any]) -> Answers:
        if not self.dashboard:
            return self._over_client(probes)
        request = json.dumps({"within": self.timeouts.react, "probes": probes})
        job = self.submit(self.script_command("ray/probes.py", request), purpose="probes")
        state = self.wait(job, within=self.timeouts.start + sum(self._limits(probes).values()))
        log = job.log()
        answers = answers_in(log)
        if state.status == "SUCCEEDED" and not answers:
            raise Failed(f"the probe job SUCCEEDED, but its log has no result: {last_words(log)}")
        for name in probes:
            answers.setdefault(name, {"error": f"its job ended {state}", "hint": PYTHON_HINT})
        return answers

    def _over_client(self, probes: Mapping[str, Any], known: SystemInfo | None = None) -> Answers:
        if not self.client:
            raise NotApplicable("the profile does not set ray.client")
        return self.client.ask(probes, self._limits(probes), known or known_versions(self._run))

    def _limits(self, probes: Mapping[str, Any]) -> dict[str, float]:
        """A probe keeps its own time, and waits at most twice. These are for when it cannot."""
        spare = 2 * self.timeouts.react + self.timeouts.call
        return {
            name: spare + arguments.get("patience", 0) + arguments.get("wake_time", 0)
            for name, arguments in probes.items()
        }


def _value(answers: Answers, probe: str) -> Any:
    answer = answers[probe]
    if "error" in answer:
        raise Failed(f"the {probe.replace('_', ' ')} probe failed: {answer['error']}", hint=answer.get("hint", ""))
    return answer["value"]
