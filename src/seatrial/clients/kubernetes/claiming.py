"""For the checks of DRA: what the nodes publish, and pods that hold one claimed device while a check looks."""

import re
from dataclasses import dataclass

from seatrial import evidence, scenarios, waiting
from seatrial.allocator import Need
from seatrial.clients.kubernetes import devices, nodes
from seatrial.clients.kubernetes.devices import Device, Offer
from seatrial.clients.kubernetes.launcher import LauncherHost, claiming_pod_on
from seatrial.clients.kubernetes.pinned import ClaimingPod
from seatrial.clients.kubernetes.pods import wait_until_started
from seatrial.clients.kubernetes.resources import PODS, dig
from seatrial.errors import (
    Blocked,
    CannotRun,
    DidNotFinish,
    DidNotStart,
    Failed,
    NodesFailed,
    NotAllowed,
    NotApplicable,
)
from seatrial.records import Fault, NodeResult
from seatrial.text import last, listing, plural

_END_OF_REPORT = "end of report"
_UUID = re.compile(r"(MIG-)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.IGNORECASE)
_RIGHTS = "`seatrial doctor` says what is missing. To go on without DRA, take kubernetes.dra out of the profile."


@dataclass(frozen=True)
class Holder:
    """A running pod whose claim was allocated `device`. It `sees` these UUIDs or, with simulated GPUs, device names."""

    pod: ClaimingPod
    device: Device
    sees: frozenset[str]
    output: str

    @property
    def node(self) -> str:
        return self.pod.node

    @property
    def sees_only_its_device(self) -> bool:
        """A MIG device that is made on demand is published without a UUID, so then any one device will do."""
        names = {self.device.name, *uuids_in(self.device.uuid)}
        return len(self.sees) == 1 and (self.sees <= names or len(names) == 1)

    def __str__(self) -> str:
        device = f"{self.device.name} ({self.device.uuid})" if self.device.uuid else self.device.name
        sight = listing(sorted(self.sees), 4) or f"no GPU; it printed: {last(self.output, 300) or 'nothing'}"
        return f"the claim of {self.pod} was allocated {device}, and the pod sees {sight}"


class Claims:
    """DRA as one check sees it.

    Raises:
        NotApplicable: the site gives out no GPU that way, or the user may not try, and `kubernetes.dra` is not true.
        Blocked: the user may not try, and `kubernetes.dra` is true.
    """

    def __init__(self, cluster: LauncherHost) -> None:
        self._cluster, self._dra, self._run = cluster, cluster.scope.dra, cluster.run
        dra, is_demanded = self._dra, bool(cluster.section.dra)
        self._offers = {node.name: node.dra for node in cluster.gpu_nodes() if node.dra}
        if not self._offers and (is_demanded or dra.offers or not dra.is_served) and dra.hindrance:
            reason = f"DRA is not tried: {dra.hindrance}"
            raise NotAllowed(reason, hint=_RIGHTS) if is_demanded else NotApplicable(reason)
        self._nowhere = f"no node of this run publishes GPUs of the DRA driver {dra.driver} (kubernetes.dra_driver)"
        if not self._offers and (not is_demanded or (dra.offers and cluster.scope.named)):
            raise NotApplicable(self._nowhere)

    def node_states(self) -> list[NodeResult]:
        """A row for each open node that gives out its GPUs through DRA, or gives them out in no way at all."""
        meant = [
            node
            for node in self._cluster.gpu_nodes()
            if not node.obstacle and (node.dra if node.allocatable else node.by_claim or not node.other_route)
        ]
        if not meant and not self._offers:
            raise Failed(self._nowhere, hint="Look at the pods of the DRA driver, or correct that key.")
        if not meant:
            raise self._none_open()
        if twice := [node.name for node in meant if node.allocatable]:
            evidence.caveat(
                f"Both the device plugin and DRA give out GPUs on {listing(twice)}, so two pods can get one card"
            )
        return [self._row(node) for node in meant]

    def hold(self, count: int) -> list[Holder]:
        """So many pods that run side by side on one node, each with a claim for one device."""
        cluster, node = self._cluster, self._reserve(count)
        preamble = f"list_gpus() {{\n{cluster.section.list_gpus}\n}}\nlifetime={int(self._run.timeouts.lifetime)}\n"
        script = preamble + scenarios.read("kubernetes/claim.sh")
        try:
            with cluster.scope.excusing_departures():
                pods = [
                    claiming_pod_on(cluster, node, cluster.manifest(name, script, gpus=1), name, self._offers[node])
                    for name in (f"claim-{number}" for number in range(1, count + 1))
                ]
                wait_until_started(pods)
                holders = [self._holder(pod) for pod in pods]
                for pod in pods:
                    pod.wait_until_running()
        except (DidNotStart, DidNotFinish) as trouble:
            raise NodesFailed(trouble.reason, hint=trouble.hint, node=node) from trouble
        return holders

    def wait_until_released(self, holder: Holder) -> None:
        """Delete the pod and not its claim, and see the pod gone and the claim give its device up."""
        pod, driver = holder.pod, self._dra.driver

        def look() -> str:
            self._cluster.require_fresh()
            if not pod.state.gone:
                return f"the pod is still {pod.state.summary()[0]}"
            return f"the claim still holds {holder.device.name}" if devices.allocated(pod.claim(), driver) else ""

        pod.dismissed = True
        self._cluster.api.delete(PODS, pod.name, pod.namespace)
        waiting.wait(
            f"the claim of {pod} to be released after the pod was deleted",
            look,
            lambda obstacle: not obstacle,
            within=self._run.timeouts.cleanup,
            seen=lambda obstacle: obstacle or "released",
            hint=f"A pod stays until the DRA driver on {pod.node} has taken its device back. "
            "After that, kube-controller-manager releases the claim.",
            shortest_pause=0.1,
        )

    def _row(self, node: nodes.GpuNode) -> NodeResult:
        offer, known = node.dra or Offer(), nodes.describe(node)
        if not (offer.cards or offer.trouble):
            fault = f"it offers no {self._cluster.section.gpu_resource}, and {self._dra.driver} publishes no GPU there"
        elif not offer.trouble and node.by_claim and offer.cards < known.gpus:
            fault = f"it publishes {offer.cards} of its {plural(known.gpus, 'GPU')}"
        elif not (fault := offer.trouble):
            return known.as_listed()
        return NodeResult(node.name, "failed", fault, faults=[Fault(node.name, "count", fault)], cause="faulty")

    def _reserve(self, count: int) -> str:
        if not any(offer.cards for offer in self._offers.values()):
            raise Blocked(self._nowhere, hint="Look at the pods of the DRA driver, or correct that key.")
        fitting = {
            name: offer
            for name, offer in self._offers.items()
            if offer.device_class and (count == 1 or (offer.cards >= count and not offer.sliced))
        }
        if not fitting:
            raise NotApplicable(f"no node gives out {plural(count, 'whole GPU')} to pods through DRA")
        known = self._cluster.scope.gpu_nodes
        among = [name for name, offer in fitting.items() if offer.claimable >= count and not known[name].obstacle]
        if not among:
            raise self._none_open()
        if any(known[name].allocatable for name in among):  # there the allocator counts the device plugin's GPUs
            among = [name for name, free in self._dra.free(among).items() if free >= count] or among
        return next(iter(self._run.gpus.reserve(self._cluster, Need(count, per_node=count, among=tuple(among))).nodes))

    def _none_open(self) -> Blocked | NotApplicable:
        known = [nodes.describe(self._cluster.scope.gpu_nodes[name]) for name in self._offers]
        reasons = (
            f"{node.name}: {node.unusable or self._offers[node.name].trouble or 'too few GPUs'}" for node in known
        )
        kind = NotApplicable if all(node.cause == "reserved" for node in known) else Blocked
        return kind(f"no node with DRA takes this work ({listing(reasons, 4, '; ')})")

    def _holder(self, pod: ClaimingPod) -> Holder:
        pod.wait_until_running()
        log = waiting.wait(
            f"{pod} to list its GPUs",
            pod.log,
            lambda log: _END_OF_REPORT in log,
            within=self._run.profile.gpus.probe_time + self._run.timeouts.react,
            seen=lambda log: last(log.strip(), 300) or "an empty log",
            hint=f"`{self._cluster.section.list_gpus}` may be hanging on {pod.node}.",
            shortest_pause=0.1,
        )
        claim, output = pod.claim(), log.partition(_END_OF_REPORT)[0].strip()
        evidence.attach(f"claim of {pod}", claim)
        evidence.attach(f"log of {pod}", log)
        published = self._dra.published([pod.node])[pod.node].devices
        given = devices.allocated(claim, self._dra.driver)
        if not given and dig(claim, "status", "allocation"):
            hint = "Set kubernetes.device_class to a class of that driver's GPUs."
            raise NotAllowed(f"the claim of {pod} was allocated no device of {self._dra.driver}", hint=hint)
        if len(mine := [device for device in published if device.id in given]) != 1:
            names = listing(name for _, name in given) or "nothing"
            raise NodesFailed(f"{pod} runs, and its claim has {names}, not one device of that node", node=pod.node)
        sees = seen_in(output, published)
        if not sees and "nvidia-smi is there, and cannot run" in output:
            hint = "Set kubernetes.image to one with glibc, or set kubernetes.list_gpus."
            raise CannotRun(f"{pod} cannot list its GPUs: {last(output, 300)}", hint=hint)
        holder = Holder(pod, mine[0], sees, output)
        evidence.note(str(holder))
        return holder


def seen_in(output: str, published: list[Device]) -> frozenset[str]:
    """Drivers of simulated GPUs, such as dra-example-driver, give a pod only variables that name its devices."""
    named = set(re.findall(r"^GPU_DEVICE_\w+=(.*)$", output, re.MULTILINE)) & {device.name for device in published}
    return frozenset(named or uuids_in(re.sub(r"(?m)^GPU_DEVICE_.*", "", output)))


def uuids_in(text: str) -> set[str]:
    """Without their prefixes. `nvidia-smi -L` lists a MIG device under its card, and then only the device counts."""
    found = _UUID.findall(text)
    return {uuid.lower() for is_mig, uuid in found if is_mig} or {uuid.lower() for _, uuid in found}
