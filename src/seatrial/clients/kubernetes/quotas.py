"""Keeps a run within its namespace's ResourceQuotas, over all its workers."""

import re
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from filelock import FileLock, Timeout

from seatrial import naming, waiting
from seatrial.clients.kubernetes.api import Api, Forbidden, Refused
from seatrial.clients.kubernetes.pods import Pod
from seatrial.clients.kubernetes.resources import PODS, RESOURCE_QUOTAS, Json, dig, quantity
from seatrial.run import Run

_EXCEEDED = re.compile(r"exceeded quota: \S+, requested: (\S+), used: \S+, limited: (\S+)")
_OUR_SCOPES = {"Terminating", "NotBestEffort"}  # our pods have a deadline, and ask for CPU


class Overrun(NamedTuple):
    """A pod asked for so much of something of which a quota allows `limit` in all."""

    asked: float
    limit: float


def overruns(message: str) -> dict[str, Overrun]:
    """What a refusal says was exceeded, by the quota's name for it, such as `limits.cpu`."""
    if not (found := _EXCEEDED.search(message)):
        return {}
    with suppress(ValueError, KeyError):
        asked, limits = (dict(pair.split("=") for pair in part.split(",")) for part in found.groups())
        return {key: Overrun(quantity(amount), quantity(limits[key])) for key, amount in asked.items()}
    return {}


def hard_limits(api: Api, namespace: str) -> dict[str, float]:
    """What the namespace's quotas allow pods like ours in all. Nothing is known if we may not list them."""
    limits: dict[str, float] = {}
    with suppress(Forbidden, Refused):
        for spec in (quota.get("spec") or {} for quota in api.items(RESOURCE_QUOTAS, namespace)):
            if set(spec.get("scopes") or []) <= _OUR_SCOPES and not spec.get("scopeSelector"):
                for key, amount in (spec.get("hard") or {}).items():
                    limits[key] = min(limits.get(key, float("inf")), quantity(amount))
    return limits


def room_for(pod: Json, limits: dict[str, float]) -> int | None:
    """How many such pods fit at once; None if no limit applies to them."""
    resources = pod["spec"]["containers"][0].get("resources") or {}
    costs = {"pods": 1, "count/pods": 1}
    for key, amount in (resources.get("limits") or {}).items():
        costs |= {f"requests.{key}": amount} | ({} if "/" in key else {f"limits.{key}": amount})
    for key, amount in (resources.get("requests") or {}).items():
        costs |= {key: amount, f"requests.{key}": amount}
    fitting = (limits[key] / quantity(cost) for key, cost in costs.items() if key in limits and quantity(cost))
    return min((int(round(count, 6)) for count in fitting), default=None)


class Quotas:
    """Pods wait for a quota that the run itself is using. Under a small quota, workers also take turns.

    Without turns, two checks could each have one pod, and each wait for the other's.
    """

    def __init__(self, run: Run, api: Api) -> None:
        self._run, self._api = run, api
        self._turn = FileLock(run.folder.path / "kubernetes-quota.lock", thread_local=False)
        self._holders: dict[str, int] = {}  # each with its thread
        self._lock = threading.Lock()

    def hold(self, holder: str, *, in_turn: bool) -> None:
        """Until `release`. With `in_turn`, first wait for the other workers, but for no more than `timeouts.start`."""

        def take() -> bool:
            with self._lock, suppress(Timeout):
                self._holders[holder] = threading.get_ident()
                if in_turn and not self._turn.is_locked:
                    self._turn.acquire(blocking=False)
                return True
            return False

        if not take():
            with suppress(waiting.TimedOut):
                what, within = "this run's other checks to leave the ResourceQuota", self._run.timeouts.start
                waiting.wait(what, take, within=within, seen=_spell, pause=lambda _: waiting.sleep(0.1))

    def release(self, holder: str) -> None:
        with self._lock:
            self._holders.pop(holder, None)
            if not self._holders and self._turn.is_locked:
                self._turn.release()

    def post(self, pod: Pod) -> None:
        """Create the pod. A quota counts a removed pod for a little longer, so that is waited for too."""
        timeouts, in_use = self._run.timeouts, time.monotonic()

        def attempt() -> Refused | None:
            nonlocal in_use
            try:
                pod.before_submitting()
                self._api.post(PODS, pod.state.raw, pod.namespace)
            except Refused as refusal:
                over = overruns(refusal.message).values()
                if not over or any(each.asked > each.limit for each in over):
                    raise
                if self._others_will_leave(pod.namespace):
                    in_use = time.monotonic()
                if time.monotonic() - in_use > timeouts.retry:
                    raise
                return refusal
            return None

        if attempt():
            waiting.wait(
                "room in the ResourceQuota",
                attempt,
                lambda refusal: refusal is None,
                within=timeouts.pending,
                seen=lambda refusal: refusal.message if refusal else "admitted",
                explain=lambda refusal: refusal,
                pause=lambda seconds: waiting.sleep(min(seconds, 2)),
                shortest_pause=0.25,
            )

    def _others_will_leave(self, namespace: str) -> bool:
        """Whether the run has pods there besides this thread's, which stay while it waits."""
        pods = self._api.items(PODS, namespace, labels=f"{naming.RUN_LABEL}={self._run.id}", brief=True)
        return any(self._holders.get(dig(pod, "metadata", "name")) != threading.get_ident() for pod in pods)


def _spell(taken: bool) -> str:
    return "it is our turn" if taken else "another check has pods"
