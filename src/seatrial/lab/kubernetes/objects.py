"""Reading Kubernetes objects, which the lab keeps as plain JSON."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

Object = dict[str, Any]

GPU = "nvidia.com/gpu"
_UNITS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


def collection(api_version: str, kind: str, namespace: str = "") -> str:
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{plural(kind)}"


def plural(kind: str) -> str:
    return re.sub("ys$", "ies", re.sub("sss$", "sses", f"{kind.lower()}s"))


def collection_of(item: Object) -> str:
    return collection(item["apiVersion"], item["kind"], namespace_of(item))


def path_of(item: Object) -> str:
    return f"{collection_of(item)}/{name_of(item)}"


def name_of(item: Object) -> str:
    return str(item["metadata"].get("name", ""))


def namespace_of(item: Object) -> str:
    return str(item["metadata"].get("namespace", ""))


def key_of(item: Object) -> str:
    """`namespace/name`, or the name alone where there is no namespace."""
    return f"{namespace_of(item)}/{name_of(item)}".lstrip("/")


def labels_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def annotations_of(item: Object) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def reference_to(item: Object) -> Object:
    return {"apiVersion": item["apiVersion"], "kind": item["kind"], "name": name_of(item), "uid": uid_of(item)}


def uid_of(item: Object) -> str:
    return str(item["metadata"]["uid"])


def dig(item: Any, *keys: str, default: Any = None) -> Any:
    for key in keys:
        item = (item or {}).get(key)
    return default if item is None else item


def is_ending(item: Object) -> bool:
    return "deletionTimestamp" in item["metadata"]


def has_ended(pod: Object) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def condition_of(item: Object, kind: str) -> Object:
    return next((c for c in dig(item, "status", "conditions", default=[]) if c["type"] == kind), {})


def quantity(text: object) -> float:
    """The number that `500m`, `2Gi` or `1e3` stands for."""
    if not (match := re.fullmatch(r"(.*\d\.?)([numkKMGTPE]?)(i?)", str(text))):
        raise ValueError(f"{text!r} is not a quantity")
    number, unit, binary = match.groups()
    return float(Decimal(number) * (1024 ** ("KMGTPE".index(unit) + 1) if binary else Decimal(10) ** _UNITS[unit]))


def requested(pod: Object, resource: str) -> float:
    return sum(quantity(dig(c, "resources", "requests", resource, default=0)) for c in pod["spec"]["containers"])


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds_at(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
