"""Ray as one of a run's systems."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seatrial import cleanup, waiting
from seatrial.clients.ray.client import Session
from seatrial.clients.ray.cluster import Ray
from seatrial.clients.ray.drivers import end_session
from seatrial.clients.ray.launcher import RayLauncher
from seatrial.clients.ray.removal import is_ours, remove_jobs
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
        return self.cluster.nodes().in_scope(self.cluster.declared)

    def examine(self) -> Iterator[Finding]:
        ray = self.cluster
        nodes = ray.nodes()
        if short := nodes.shortfalls(ray.declared):
            try:
                nodes.require_all(ray.declared)
            except NodesFailed:  # their standings say whether a waiver or max_unavailable covers them
                yield Finding("warning", f"Ray has {', '.join(short)}", "Bring its dead nodes back.")
            except Failed as failure:
                yield Finding("problem", failure.reason, failure.hint)
        elif ray.settings.inventory:
            yield Finding("ok", f"{nodes}, no less than declared")
        else:
            yield Finding("warning", f"{nodes}, and no inventory to compare them with", "Declare ray.inventory.")
        if nodes.gpus and (free := sum(ray.free_gpus().values())):
            yield Finding("ok", f"{free} of {plural(nodes.gpus, 'GPU')} free")
        elif nodes.gpus:
            yield Finding("warning", "no GPU is free", "Run when the cluster is less busy, or raise timeouts.gpu.")
        if not ray.dashboard:
            yield Finding("warning", "jobs are not checked over ray:// alone", "Set ray.dashboard.")
        elif ray.client:
            try:
                ray.try_client()
            except Trouble as trouble:
                yield Finding("problem", trouble.reason, trouble.hint or "Check ray.client.")
            else:
                yield Finding("ok", "ray:// gives a session, and this machine's Ray matches the cluster's")

    def survey(self) -> dict[str, Any]:
        nodes = self.cluster.nodes()
        return {"inventory": {"nodes": len(nodes.live), "cpus": int(nodes.cpus), "gpus": int(nodes.gpus)}}

    def close(self) -> None:
        for name in list(self._sessions):
            end_session(self.run, self._sessions, name)
        if self.cluster.dashboard:
            self.cluster.dashboard.close()
        super().close()


def connect(run: Run) -> RaySystem:
    return RaySystem(run)
