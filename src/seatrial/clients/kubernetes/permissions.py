"""What a run needs from RBAC, and which of it is missing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seatrial import waiting
from seatrial.clients.kubernetes.api import Api
from seatrial.clients.kubernetes.resources import ACCESS_REVIEWS, Resource, dig
from seatrial.systems import Finding


@dataclass(frozen=True)
class Permission:
    """Verbs on a resource, in one namespace or in all. Without an `optional` one a run proves less, but goes on."""

    verbs: str
    resource: Resource
    purpose: str
    namespace: str = ""
    subresource: str = ""
    name: str = ""
    optional: bool = False

    @property
    def target(self) -> str:
        name = f"{self.resource}/{self.subresource}".rstrip("/")
        return f"{name} in namespace {self.namespace}" if self.namespace else f"{name} cluster-wide"


def examine(api: Api, permissions: Sequence[Permission], remedy: str) -> Iterator[Finding]:
    """A finding for each permission that lacks a verb, or one that says that all is well. Reviews store nothing."""
    lacking = waiting.side_by_side(lambda permission: missing_verbs(api, permission), permissions, at_once=4)
    for permission, verbs in zip(permissions, lacking, strict=True):
        if verbs:
            text = f"may not {', '.join(verbs)} {permission.target}, which is needed {permission.purpose}"
            yield Finding("warning" if permission.optional else "problem", text, remedy)
    if not any(lacking):
        yield Finding("ok", "has every permission that the checks need")


def missing_verbs(api: Api, permission: Permission) -> list[str]:
    attributes = {
        "group": permission.resource.group,
        "resource": permission.resource.plural,
        "subresource": permission.subresource,
        "namespace": permission.namespace,
        "name": permission.name,
    }

    def allowed(verb: str) -> bool:
        review = api.post(ACCESS_REVIEWS, {"spec": {"resourceAttributes": {**attributes, "verb": verb}}})
        return bool(dig(review, "status", "allowed"))

    return [verb for verb in permission.verbs.split() if not allowed(verb)]
