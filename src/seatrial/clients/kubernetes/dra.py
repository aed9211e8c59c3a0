"""Dynamic Resource Allocation: whether a run uses it, what the nodes publish, and what other people's claims hold."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from seatrial import naming, waiting
from seatrial.clients.kubernetes import devices, states
from seatrial.clients.kubernetes.api import Api, Forbidden, Refused
from seatrial.clients.kubernetes.devices import DeviceId, Offer, Published
from seatrial.clients.kubernetes.permissions import Permission, missing_verbs
from seatrial.clients.kubernetes.resources import NAMESPACES, RESOURCE_SLICES, Json, Resource, dig, quantity
from seatrial.run import Run

_VERSIONS = ("v1", "v1beta2", "v1beta1")


class Dra:
    """The driver that `kubernetes.dra_driver` names. Where it publishes nothing, a run makes one request for it."""

    def __init__(self, run: Run, api: Api, driver: str = "") -> None:
        assert run.profile.kubernetes
        self._run, self._api, self._section = run, api, run.profile.kubernetes
        self.driver = driver or self._section.dra_driver

    @cached_property
    def offers(self) -> dict[str, Offer]:
        """For each node that publishes devices, from the run's one list. See `hindrance` before using them."""
        return {node: Offer(*offer) for node, offer in self._survey["offers"].items()}

    @property
    def is_served(self) -> bool:
        """Whether the API server has DRA, and lets us list its ResourceSlices."""
        return bool(self._survey["version"])

    @cached_property
    def hindrance(self) -> str:
        """Why this run makes no claims, or an empty string."""
        if self._section.dra is False:
            return "kubernetes.dra is false"
        if not self.is_served:
            return str(self._survey["unread"])
        if "place_by" in self._section.model_fields_set and self._section.place_by == "node_name":
            return "only a scheduler allocates a claim, and kubernetes.place_by is node_name"
        return self._run.once("kubernetes-dra-rights", self._missing_right)

    def offer_of(self, node: Json) -> Offer | None:
        """None unless the run uses DRA there. It is empty if the node is labelled for DRA, and has no GPU to give."""
        offer = self.offers.get(node["metadata"]["name"])
        if offer is None and states.is_labelled_for_dra(node):
            has_plugin = quantity(dig(node, "status", "allocatable", self._section.gpu_resource, default=0))
            offer = None if has_plugin else Offer()
        return None if offer is None or self.hindrance else offer

    def _resource(self, kind: str, plural: str) -> Resource:
        """A kind of DRA's, in the version that is served."""
        return Resource(kind, plural, RESOURCE_SLICES.group, self._survey["version"] or _VERSIONS[0])

    @property
    def claims(self) -> Resource:
        return self._resource("ResourceClaim", "resourceclaims")

    def device_classes(self) -> dict[str, Json] | None:
        """By name; None if we may not list them."""
        with suppress(Forbidden):
            found = self._api.items(self._resource("DeviceClass", "deviceclasses"))
            return {each["metadata"]["name"]: each for each in found}
        return None

    def permissions(self) -> list[Permission]:
        """What claims need, beyond the right to list ResourceSlices."""
        here, optional = self._section.namespace or "", not self._section.dra
        return [
            Permission("list", self.claims, "to see which GPUs are free under DRA", optional=optional),
            Permission("create get delete", self.claims, "to claim GPUs through DRA", here, optional=optional),
        ]

    def other_drivers(self) -> list[str]:
        """The others that publish devices and have `gpu` in their name, which is how KAI knows them too."""
        slices = self._api.items(self._resource(RESOURCE_SLICES.kind, RESOURCE_SLICES.plural)) if self.is_served else ()
        return sorted(name for name in {each["spec"]["driver"] for each in slices} - {self.driver} if "gpu" in name)

    def published(self, nodes: Collection[str]) -> dict[str, Published]:
        """The devices of these nodes, now."""
        only = f",spec.nodeName={next(iter(nodes))}" if len(nodes) == 1 else ""
        found = self._read(self._survey["version"], only)
        return {node: found.get(node, Published()) for node in nodes}

    def free(self, nodes: Collection[str]) -> dict[str, int]:
        """For each of these nodes, the devices that no claim outside this run holds."""
        if not nodes:
            return {}
        held: set[DeviceId] = set()
        for claim in self._api.items(self.claims):
            if dig(claim, "metadata", "labels", naming.RUN_LABEL) != self._run.id:
                held.update(devices.allocated(claim, self.driver))
        return {node: each.free(self._section.device_class, held) for node, each in self.published(nodes).items()}

    @cached_property
    def _survey(self) -> Json:
        return self._run.once(f"kubernetes-dra-{self.driver}"[:200], self._ask)

    def _ask(self) -> Json:
        for version in _VERSIONS:
            try:
                found = self._read_when_complete(version)
            except Forbidden:
                return {"version": "", "offers": {}, "unread": f"the user may not list {RESOURCE_SLICES} cluster-wide"}
            except Refused:
                continue
            offers = {node: each.offer(self.driver, self._section.device_class) for node, each in found.items()}
            return {"version": version, "offers": {node: list(offer) for node, offer in offers.items()}}
        return {"version": "", "offers": {}, "unread": f"the API server does not serve {RESOURCE_SLICES}"}

    def _read_when_complete(self, version: str) -> dict[str, Published]:
        """A driver replaces the slices of a pool one after the other."""
        found = self._read(version)

        def gaps() -> list[str]:
            return [each.incomplete for each in found.values() if each.incomplete]

        def read_again() -> list[str]:
            nonlocal found
            found = self._read(version)
            return gaps()

        if gaps():
            with suppress(waiting.TimedOut):
                what, within = "the DRA driver to publish whole pools", self._run.timeouts.retry
                waiting.wait(what, read_again, lambda left: not left, within=within, shortest_pause=1)
        return found

    def _read(self, version: str, fields: str = "") -> dict[str, Published]:
        slices = replace(RESOURCE_SLICES, version=version)
        return devices.read_slices(self._api.items(slices, fields=f"spec.driver={self.driver}{fields}"))

    def _missing_right(self) -> str:
        """Who may make no namespace and has named none, as during `init`, has no place yet to ask about."""
        has_place = self._section.namespace or not missing_verbs(self._api, Permission("create", NAMESPACES, ""))
        for permission in self.permissions()[: None if has_place else 1]:
            if verbs := missing_verbs(self._api, permission):
                return f"the user may not {', '.join(verbs)} {permission.target}"
        return ""
