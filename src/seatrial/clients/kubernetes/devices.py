"""Reads the ResourceSlices and ResourceClaims of a DRA driver, in the API versions v1, v1beta2 and v1beta1."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from seatrial.clients.kubernetes.resources import Json, dig
from seatrial.text import listing

NVIDIA_DRIVER = "gpu.nvidia.com"
_MIG_CLASS = "mig.nvidia.com"
_WHOLE, _MIG, _FOR_VMS = "gpu", "mig", "vfio"  # NVIDIA's attribute `type`

DeviceId = tuple[str, str]
"""A pool, and the name of a device in it."""


@dataclass(frozen=True)
class Device:
    """One thing that a claim can be given. Several may be parts of one card, or other ways to use it.

    Attributes:
        card: the same for all devices of one card.
        taint: one that keeps claims off the device.
        overlaps: it can be had only while the rest of its card is free enough, as with dynamic MIG.
        is_shared: several claims may have it at once.
    """

    pool: str
    name: str
    kind: str
    uuid: str
    card: str
    bus: str
    model: str
    taint: str
    overlaps: bool
    is_shared: bool

    @property
    def id(self) -> DeviceId:
        return self.pool, self.name


class Offer(NamedTuple):
    """What a node gives out through DRA.

    Attributes:
        cards: how many it publishes, in whatever form.
        claimable: how many devices of `device_class` a claim can have while the node is idle.
        device_class: what our claims ask for there; empty if none of its devices is for a pod.
        sliced: those devices are not simply its cards.
        trouble: what is wrong with its ResourceSlices.
    """

    cards: int = 0
    claimable: int = 0
    device_class: str = ""
    sliced: bool = False
    model: str = ""
    trouble: str = ""


@dataclass
class Published:
    """One node's devices. `incomplete` says which of its pools lacks a slice."""

    devices: list[Device] = field(default_factory=list)
    incomplete: str = ""

    def offer(self, driver: str, device_class: str | None) -> Offer:
        """Without a `device_class` from the profile, claims ask for whole cards, or else for MIG devices."""
        wanted = self._wanted(device_class)
        cards = len({device.card for device in self.devices})
        are_cards = len(wanted) == len({device.card for device in wanted}) == cards
        sliced = not are_cards or any(device.kind == _MIG or device.is_shared for device in wanted)
        usual = _MIG_CLASS if driver == NVIDIA_DRIVER and any(device.kind == _MIG for device in wanted) else driver
        tainted = listing((f"{device.name} has the taint {device.taint}" for device in wanted if device.taint), 4)
        return Offer(
            cards=cards,
            claimable=sum(not device.taint for device in wanted),
            device_class=(device_class or usual) if wanted else "",
            sliced=sliced,
            model=next((device.model for device in self.devices if device.model), ""),
            trouble=self.incomplete or tainted,
        )

    def free(self, device_class: str | None, held: set[DeviceId]) -> int:
        """How many devices a claim could have now. A card counts as taken if a device that overlaps it is."""
        in_use = [device for device in self.devices if device.id in held]

        def is_taken(device: Device) -> bool:
            beside = (other for other in in_use if other.card == device.card)
            return any(other is device or device.overlaps or other.kind != device.kind for other in beside)

        return sum(not (device.taint or is_taken(device)) for device in self._wanted(device_class))

    def _wanted(self, device_class: str | None) -> list[Device]:
        whole, parts = ([device for device in self.devices if device.kind == kind] for kind in (_WHOLE, _MIG))
        return parts if "mig" in (device_class or "").replace("-", ".").split(".") else whole or parts


def read_slices(slices: Iterable[Json]) -> dict[str, Published]:
    """By node, for one driver. Only the newest generation of a pool counts, and only devices that one node has."""
    pools: dict[tuple[str, int], list[tuple[str, Device]]] = defaultdict(list)
    promised: dict[tuple[str, int], tuple[str, int]] = {}
    present: Counter[tuple[str, int]] = Counter()
    for spec in (each["spec"] for each in slices):
        key, node = (spec["pool"]["name"], spec["pool"].get("generation", 0)), spec.get("nodeName", "")
        present[key] += 1
        promised[key] = node, spec["pool"].get("resourceSliceCount", 1)
        for raw in spec.get("devices") or []:
            raw = raw | (raw.get("basic") or {})  # as in v1beta1
            pools[key].append((raw.get("nodeName") or node, _device(key[0], raw)))

    found: dict[str, Published] = defaultdict(Published)
    for key in dict(sorted(present)).items():
        for node, device in pools[key]:
            found[node].devices.append(device)
        node, count = promised[key]
        if present[key] < count:
            found[node].incomplete = f"only {present[key]} of the {count} ResourceSlices of pool {key[0]} are there"
    for published in found.values():
        published.devices = _with_their_cards(published.devices)
    return {node: published for node, published in found.items() if node}


def allocated(claim: Json, driver: str) -> list[DeviceId]:
    """The driver's devices that a claim keeps from others. Admin access, as for monitoring, keeps none."""
    results = dig(claim, "status", "allocation", "devices", "results", default=[])
    return [(r["pool"], r["device"]) for r in results if r["driver"] == driver and not r.get("adminAccess")]


def claim_spec(version: str, request: str, device_class: str, count: int) -> Json:
    asked = {"deviceClassName": device_class, "allocationMode": "ExactCount", "count": count}
    return {"devices": {"requests": [{"name": request, **(asked if version == "v1beta1" else {"exactly": asked})}]}}


def _device(pool: str, raw: Json) -> Device:
    attributes = {name.rpartition("/")[2]: value for name, value in (raw.get("attributes") or {}).items()}

    def text(*names: str) -> str:
        return next(filter(None, (dig(attributes, name, "string") for name in names)), "")

    taints = (taint for taint in raw.get("taints") or [] if taint["effect"] in ("NoSchedule", "NoExecute"))
    return Device(
        pool=pool,
        name=raw["name"],
        kind=text("type") if text("type") in (_MIG, _FOR_VMS) else _WHOLE,
        uuid=text("uuid"),
        card=text("parentUUID", "uuid") or f"{pool}/{raw['name']}",
        bus=text("pciBusID", "pcieBusID"),
        model=text("productName", "model"),
        taint=next((f"{taint['key']}={taint.get('value', '')}".rstrip("=") for taint in taints), ""),
        overlaps=bool(raw.get("consumesCounters")),
        is_shared=bool(raw.get("allowMultipleAllocations")),
    )


def _with_their_cards(devices: list[Device]) -> list[Device]:
    """NVIDIA's driver may publish a card a second time, for virtual machines. Only its bus is then the same."""
    cards = {device.bus: device.card for device in devices if device.bus and device.kind != _FOR_VMS}
    return [replace(each, card=cards.get(each.bus, each.card)) if each.kind == _FOR_VMS else each for each in devices]
