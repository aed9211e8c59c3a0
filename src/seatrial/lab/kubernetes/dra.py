"""Plays NVIDIA's DRA driver: what it publishes, and what it gives a container. The real scheduler allocates."""

from seatrial.lab.gpus import fleet
from seatrial.lab.home import is_broken
from seatrial.lab.kubernetes.api import Api
from seatrial.lab.kubernetes.objects import Object, collection, namespace_of

VERSION, DRIVER = "resource.k8s.io/v1", "gpu.nvidia.com"


def device_class(name: str = DRIVER) -> Object:
    selector = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    spec = {"selectors": [{"cel": {"expression": selector}}]}
    return {"apiVersion": VERSION, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def slices(node: str, cards: int = fleet.PER_NODE, *, driver: str = DRIVER, generation: int = 2) -> list[Object]:
    """One for each card, as with dynamic MIG."""

    def of_card(index: int, uuid: str) -> Object:
        attributes = {"type": "gpu", "uuid": uuid, "productName": fleet.MODEL}
        device = {"name": f"gpu-{index}", "attributes": {key: {"string": text} for key, text in attributes.items()}}
        pool = {"name": node, "generation": generation, "resourceSliceCount": cards}
        spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": [device]}
        name = f"{node}-{driver}-{generation}-{index}"
        return {"apiVersion": VERSION, "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}

    return [of_card(index, uuid) for index, uuid in enumerate(fleet.uuids(node)[:cards])]


async def handed(api: Api, pod: Object, container: Object) -> dict[str, str]:
    """The variable by which the lab's `nvidia-smi` knows the cards of the container's claims."""
    used = {entry["name"] for entry in container.get("resources", {}).get("claims", [])}
    cards, indexes = fleet.uuids(pod["spec"]["nodeName"]), []
    for entry in (entry for entry in pod["spec"].get("resourceClaims", []) if entry["name"] in used):
        made = {each["name"]: each["resourceClaimName"] for each in pod["status"].get("resourceClaimStatuses", [])}
        name = entry.get("resourceClaimName") or made[entry["name"]]
        claim = await api.call("GET", f"{collection(VERSION, 'ResourceClaim', namespace_of(pod))}/{name}")
        results = claim["status"]["allocation"]["devices"]["results"]
        indexes += [int(result["device"].rpartition("-")[2]) for result in results]
    if not indexes or is_broken("kubernetes-dra-no-cdi"):
        return {}
    if is_broken("kubernetes-dra-same-card"):
        indexes = list(range(len(indexes)))
    return {"NVIDIA_VISIBLE_DEVICES": ",".join(cards[index] for index in indexes)}
