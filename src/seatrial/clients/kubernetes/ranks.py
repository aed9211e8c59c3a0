"""The pods of one workload, one for each rank, however they get onto their nodes.

With several ranks, each pod takes `SEATRIAL_FIRST` from a ConfigMap that does not have it yet. A kubelet then admits
the pod, gives it an address and pulls its image, but starts no container. Once all pods are that far, the address of
rank 0 is written. So no script starts unless all can, and neither DNS nor a service account token is needed.
"""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from seatrial import waiting
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.pods import Outcome, Pod, PodHost, wait_until_ended, wait_until_started
from seatrial.clients.kubernetes.resources import CONFIG_MAPS, PODS, Json
from seatrial.errors import Failed, NotAllowed, Trouble, Unreachable
from seatrial.launcher import Launch, Output, Request
from seatrial.ledger import Thing

_KEY = "first"


class RankHost(PodHost, Protocol):
    """What ranks need from `Kubernetes`."""

    @property
    def namespace(self) -> str: ...

    def metadata(self, name: str) -> Json: ...

    def not_admitted(self, what: str, refusal: Refused) -> Trouble: ...


class Ranks(Launch):
    """`system` is the one that removes what is created here."""

    def __init__(self, cluster: RankHost, request: Request, system: str) -> None:
        self.request = request
        self.pods: list[Pod] = []
        self._host, self._system = cluster, system
        self._address_map: Thing | None = None
        self._started = False

    @abstractmethod
    def wait_until_admitted(self) -> None:
        """Return when the kubelet of every rank has taken its pod on."""

    def wait_until_running(self) -> None:
        self._start()
        for pod in self.pods:
            with blaming(pod.node):
                Pod.wait_until_running(pod)

    def read(self) -> list[Output]:
        return [Output(pod.node, self._log(pod) if pod.state.has_started else "") for pod in self.pods]

    def wait(self) -> list[Output]:
        outcomes = self.outcomes()
        return [Output(pod.node, outcome.log) for pod, outcome in zip(self.pods, outcomes, strict=True)]

    def outcomes(self) -> list[Outcome]:
        """See every rank start and end."""
        self._start()
        wait_until_ended(self.pods, self.request.within)
        return [Outcome(pod.state.exit_code or 0, self._log(pod)) for pod in self.pods]

    def remove(self) -> None:
        things = [pod.thing for pod in self.pods] + ([self._address_map] if self._address_map else [])
        if things:
            self._host.remove(things)
            self._host.run.ledger.strike(things)
        stuck = [pod for pod in self.pods if pod.forced]
        self.pods, self._address_map = [], None
        if stuck:
            raise Failed(
                f"the kubelet of {stuck[0].node} did not end {stuck[0]}, which had to be deleted by force",
                hint="Look at that node's kubelet and container runtime.",
                node=stuck[0].node,
            )

    def create_address_map(self) -> None:
        """Empty, and before the pods: KAI does not schedule a pod whose ConfigMap is missing."""
        if self.request.size > 1:
            name, host = self._host.run.name("first-rank"), self._host
            self._address_map = thing = Thing(self._system, CONFIG_MAPS.kind, name, host.namespace)
            host.run.ledger.record(thing)
            try:
                self._write(thing, {})
            except NotAllowed:
                host.run.ledger.strike([thing])
                self._address_map = None
                raise

    def as_rank(self, manifest: Json, rank: int) -> Json:
        """`manifest` with the variables of that rank."""
        first: Json = {"fieldRef": {"fieldPath": "status.podIP"}}
        if self._address_map:
            first = {"configMapKeyRef": {"name": self._address_map.name, "key": _KEY}}
        manifest["spec"]["containers"][0]["env"] = [
            {"name": "SEATRIAL_RANK", "value": str(rank)},
            {"name": "SEATRIAL_SIZE", "value": str(self.request.size)},
            {"name": "SEATRIAL_FIRST", "valueFrom": first},
        ]
        return manifest

    def _start(self) -> None:
        if self._started:
            return
        with self.removed_on_trouble():
            self.wait_until_admitted()
            if thing := self._address_map:
                self._host.api.delete(CONFIG_MAPS, thing.name, thing.where)  # our RBAC may not patch one
                self._write(thing, {_KEY: self.pods[0].state.address})
                waiting.side_by_side(self._wake_kubelet, self.pods)
                wait_until_started(self.pods)
        self._started = True

    def _log(self, pod: Pod) -> str:
        with blaming(pod.node):
            return pod.log()

    def _write(self, thing: Thing, data: dict[str, str]) -> None:
        body = {"metadata": self._host.metadata(thing.name), "data": data}
        try:
            self._host.api.post(CONFIG_MAPS, body, thing.where)
        except Refused as refusal:
            raise self._host.not_admitted("the ConfigMap for the address of rank 0", refusal) from None

    def _wake_kubelet(self, pod: Pod) -> None:
        """A kubelet tries again at once when a pod changes. Otherwise it does so within about 15 seconds."""
        changes = {"metadata": {"annotations": {"seatrial.io/start": "now"}}}
        with suppress(Forbidden, Refused):
            self._host.api.patch(PODS, pod.name, changes, pod.namespace)


@contextmanager
def blaming(node: str) -> Iterator[None]:
    """Name `node` in any trouble that names none, unless the cluster as a whole is away."""
    try:
        yield
    except Trouble as trouble:
        trouble.node = trouble.node or ("" if isinstance(trouble, Unreachable) else node)
        raise
