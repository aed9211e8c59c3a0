"""Which kinds of object the API server has, as it says itself."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from seatrial import waiting
from seatrial.clients.kubernetes.api import Api, Forbidden, Refused
from seatrial.clients.kubernetes.resources import Json, Resource
from seatrial.errors import Busy, Transient

BRIEFLY = 2.0  # seconds of patience for one add-on's API, which may be broken for reasons that are not ours


class Kind(NamedTuple):
    resource: Resource
    namespaced: bool
    verbs: list[str]


def in_version(api: Api, api_version: str) -> list[Kind]:
    """The kinds of `batch/v1`, say; none if that is not served."""
    group, _, version = api_version.rpartition("/")
    listed = _get(api, f"/apis/{api_version}" if group else f"/api/{version}").get("resources") or []
    return [
        Kind(Resource(entry["kind"], entry["name"], group, version), entry["namespaced"], entry.get("verbs") or [])
        for entry in listed
        if "/" not in entry["name"]
    ]


def wait_until_served(api: Api, definition: Json) -> None:
    """The API server needs a moment before it has the kind of a new CustomResourceDefinition."""
    spec = definition["spec"]
    word, versions = spec["names"]["kind"], [each["name"] for each in spec["versions"] if each["served"]]

    def is_served() -> bool:
        served = (in_version(api, f"{spec['group']}/{version}") for version in versions)
        return all(word in [kind.resource.kind for kind in kinds] for kinds in served)

    waiting.wait(f"the API server to serve the kind {word}", is_served, within=api.timeouts.react)


def in_group(api: Api, group: str) -> list[Kind]:
    """Each kind of a group once. The core group is the empty string."""
    versions = _versions(_get(api, f"/apis/{group}")) if group else ["v1"]
    return _once_each(in_version(api, version) for version in versions)


def everything(api: Api) -> list[Kind]:
    """Each kind once, the core ones first, without those of an add-on that does not answer."""
    groups = api.get("/apis").get("groups") or []
    hasty = api.with_patience(BRIEFLY)

    def ask(version: str) -> list[Kind]:
        with suppress(Transient, Busy, Forbidden, Refused):
            return in_version(hasty, version)
        return []

    versions = [version for group in groups for version in _versions(group)]
    return _once_each([in_version(api, "v1"), *waiting.side_by_side(ask, versions, at_once=8)])


def _versions(group: Json) -> list[str]:
    """The API server lists the preferred one first."""
    return [version["groupVersion"] for version in group.get("versions") or []]


def _once_each(lists: Iterable[list[Kind]]) -> list[Kind]:
    first: dict[str, Kind] = {}
    for kind in (kind for kinds in lists for kind in kinds):
        first.setdefault(str(kind.resource), kind)
    return list(first.values())


def _get(api: Api, path: str) -> Json:
    try:
        return api.get(path)
    except Refused as refusal:
        if refusal.status != 404:
            raise
    return {}
