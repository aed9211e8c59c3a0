"""Ray as one of a run's systems."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seatrial import cleanup, waiting
from seatrial.clients.ray.client import Session
from seatrial.clients.ray.cluster import Ray
from seatrial.clients.ray.drivers import end_session
from seatrial.clients.ray.launcher import RayLauncher
from seatrial.clients.ray.nodes import Nodes
from seatrial.clients.ray.removal import is_ours, remove_jobs
from seatrial.clients.ray.scaling import LOOK
from seatrial.errors import Blocked, Failed, NodesFailed, Trouble
from seatrial.launcher import Node
from seatrial.ledger import Thing
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Finding, System
from seatrial.text import plural


class RaySystem(System):
    """Jobs are all that can be left behind: tasks, actors and placement groups end with their driver.

    A ray:// session is in the ledger too, but never outlives the process that opened it.
    """

    name = "ray"
    counts_own_work = True

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        assert run.profile.ray
        self.cluster = Ray(run, run.profile.ray)
        self._sessions: dict[str, Session] = {}

    def preflight(self) -> SystemInfo:
        return self.cluster.reach()

    def remove(self, things: Sequence[Thing]) -> None:
        for name in (thing.name for thing in things if thing.kind == "session"):
            end_session(self.run, self._sessions, name)
        kinds = ("job", "job record")
        if jobs := [thing.name for thing in things if thing.kind in kinds]:
            if not self.cluster.dashboard:
                raise Blocked("Ray's jobs can be removed only through its dashboard", hint="Set ray.dashboard.")
            remove_jobs(self.run, self.cluster.dashboard, jobs)
        cleanup.refuse_others(things, "session", *kinds)

    def leftovers(self) -> list[Thing]:
        if not self.cluster.dashboard:
            return []
        jobs = waiting.retrying(self.cluster.dashboard.jobs, within=self.run.timeouts.retry)
        return [Thing("ray", "job", job.id) for job in jobs if is_ours(self.run, job)]

    def free_gpus(self) -> Mapping[str, int]:
        return self.cluster.free_gpus()

    def launcher(self) -> RayLauncher:
        return RayLauncher(self, self.cluster, self._sessions)

    def nodes_in_scope(self) -> list[Node]:
        """An autoscaler is yet to be asked to replace the nodes that it has lost."""
        nodes = self.cluster.nodes()
        listed = nodes.in_scope(self.cluster.declared)
        if len(listed) > len(nodes.live) and self.cluster.scaling.may_grow(nodes):
            return [node for node in listed if not node.broken]
        return listed

    def examine(self) -> Iterator[Finding]:
        ray = self.cluster
        nodes = ray.nodes()
        yield self._examine_size(nodes)
        if nodes.gpus:
            yield _examine_gpus(nodes, ray.dashboard.free_gpus(nodes) if ray.dashboard else ray.free_gpus())
        if not ray.dashboard:
            yield Finding("warning", "jobs are not checked over ray:// alone", "Set ray.dashboard.")
        elif ray.client:
            try:
                ray.try_client()
            except Trouble as trouble:
                yield Finding("problem", trouble.reason, trouble.hint or "Check ray.client.")
            else:
                yield Finding("ok", "ray:// gives a session, and this machine's Ray matches the cluster's")

    def _examine_size(self, nodes: Nodes) -> Finding:
        ray = self.cluster
        short = ", ".join(nodes.shortfalls(ray.declared))
        if ray.settings.inventory and not short:
            return Finding("ok", f"{nodes}, no less than declared")
        if ray.scaling.may_grow(nodes):
            if short or not nodes.cpus:
                asks = f"Ray has {short}; a run asks its autoscaler for the rest"
                text = asks if short else "Ray has no CPU for tasks; a run asks its autoscaler for one worker"
                return Finding("warning", f"{text}, and doctor cannot predict whether any will start", LOOK)
            remedy = "To test more, declare ray.inventory or set wake_nodes. A run then starts nodes, at your cost."
            return Finding("warning", f"{nodes} now; an autoscaler may have others", remedy)
        if not short:
            return Finding("warning", f"{nodes}, and no inventory to compare them with", "Declare ray.inventory.")
        try:
            nodes.require_all(ray.declared)
        except NodesFailed:
            pass  # their standings say whether a waiver or max_unavailable covers them
        except Failed as failure:
            return Finding("problem", failure.reason, failure.hint)
        return Finding("warning", f"Ray has {short}", "Bring its dead nodes back.")

    def survey(self) -> dict[str, Any]:
        """An autoscaled cluster's present size is not declared, since every later run would then wake that much."""
        nodes = self.cluster.nodes()
        if self.cluster.scaling.may_grow(nodes):
            return {}
        return {"inventory": {"nodes": len(nodes.live), "cpus": int(nodes.cpus), "gpus": int(nodes.gpus)}}

    def close(self) -> None:
        for name in list(self._sessions):
            end_session(self.run, self._sessions, name)
        if self.cluster.dashboard:
            self.cluster.dashboard.close()
        super().close()


def _examine_gpus(nodes: Nodes, free: Mapping[str, int] | None) -> Finding:
    if free is None:
        text = f"Ray does not publish how many of its {plural(nodes.gpus, 'GPU')} are free, so doctor cannot tell"
        return Finding("warning", text, "A run asks from inside the cluster. `ray status` shows it too.")
    if count := sum(free.values()):
        return Finding("ok", f"{count} of {plural(nodes.gpus, 'GPU')} free")
    return Finding("warning", "no GPU is free", "Run when the cluster is less busy, or raise timeouts.gpu.")


def connect(run: Run) -> RaySystem:
    return RaySystem(run)
