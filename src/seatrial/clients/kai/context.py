"""What the parts of `Kai` need from it."""

from typing import Protocol, TypeVar

from seatrial.allocator import Need
from seatrial.clients.kai.audit import Audit
from seatrial.clients.kai.install import Install, Settings
from seatrial.clients.kubernetes.mirror import Listener, Mirror
from seatrial.clients.kubernetes.resources import Json, Resource
from seatrial.clients.kubernetes.system import Kubernetes
from seatrial.profile.kai import KaiSection
from seatrial.run import Run

T = TypeVar("T")


class Shared(Protocol):
    """What all checks of a process share. `KaiSystem` is this."""

    name: str
    run: Run
    section: KaiSection
    cluster: Kubernetes

    @property
    def install(self) -> Install: ...

    @property
    def audit(self) -> Audit: ...

    @property
    def groups(self) -> Mirror: ...

    def version(self) -> str: ...

    def prepare(self) -> None: ...

    def confine(self, need: Need) -> Need: ...

    def label_namespace(self) -> None: ...

    def known_outage(self) -> str: ...

    def note_outage(self, reason: str) -> None: ...


class Context(Protocol):
    """One check's use of KAI. `Kai` is this."""

    system: Shared
    run: Run
    section: KaiSection
    cluster: Kubernetes
    settings: Settings

    def guarded(self, value: T) -> T: ...

    def watch(
        self,
        resource: Resource,
        namespace: str = "",
        *,
        labels: str = "",
        fields: str = "",
        listener: Listener | None = None,
    ) -> Mirror: ...

    def create_own(self, resource: Resource, manifest: Json, namespace: str = "") -> None: ...
