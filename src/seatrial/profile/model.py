"""The top level of a profile."""

import re
from datetime import date
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema, create_model, model_validator

from seatrial import nodenames, registry
from seatrial.profile.fabric import FabricSection
from seatrial.profile.fields import Duration, HostList, Section, SystemSection, Word
from seatrial.profile.gpus import GpusSection
from seatrial.profile.kai import KaiSection
from seatrial.profile.kubernetes import KubernetesSection
from seatrial.profile.lsf import LsfSection
from seatrial.profile.machines import MachinesSection
from seatrial.profile.notify import Webhooks
from seatrial.profile.queue import QueueSection
from seatrial.profile.ray import RaySection
from seatrial.profile.slurm import SlurmSection
from seatrial.registry import TITLES


def _count_or_share(value: object) -> str:
    text = str(value).replace(" ", "")
    if not re.fullmatch(r"[0-9]{1,9}|(100|[0-9]{1,2}(\.[0-9]{1,6})?)%", text):
        raise ValueError("expected a number of nodes such as 2, or a share such as 1.5%")
    return text


CountOrShare = Annotated[str, BeforeValidator(_count_or_share), WithJsonSchema({"type": ["integer", "string"]})]


class Timeouts(Section):
    """Deadlines. A wait ends as soon as its evidence is there, so longer ones cost nothing on a healthy cluster."""

    call: Duration = 10
    """One API request or scheduler command."""

    retry: Duration = 12
    """How long a call that fails temporarily (no connection, a 429, a 503) is tried again."""

    restart: Duration = 90
    """How long a Kubernetes API server, or the controller of Slurm or LSF, that has already answered may be away."""

    react: Duration = 60
    """For a scheduler to act on something that nothing stands in the way of: decide, signal, evict."""

    start: Duration = 300
    """For a placed pod or job to start, image pull included, and for a short one to finish."""

    pending: Duration = 300
    """For a job or task that waits behind other people's work; then the check is blocked."""

    gpu: Duration = 120
    """For other people's work to free the GPUs that a check needs; then the check is blocked."""

    cleanup: Duration = 90
    """For removed things to be gone."""

    check: Duration = 1800
    """One whole check; then it is interrupted and blocked."""

    run: Duration = 4 * 3600
    """The whole run; then it is stopped."""

    @property
    def lifetime(self) -> float:
        """How long a check's objects may exist: their expiry, and their deadline on the server."""
        return self.check + self.cleanup


class Waiver(Section):
    """Accepts a known problem until a date."""

    check: str = ""
    """A check id, or a pattern with `*` and `?`, such as `lsf/test_gpu.py::*`. Not needed with `nodes`."""

    reason: Word
    """Why this is acceptable. Reports show it."""

    expires: date
    """The last day on which it applies, as YYYY-MM-DD."""

    covers: list[Literal["failed", "blocked"]] = Field(default=["failed"], min_length=1)
    """The outcomes that it waives. Give `[blocked]` for a check that a busy cluster often blocks."""

    nodes: HostList = ""
    """The nodes that it covers, and no others, such as `gpu-[17-18]`. With `check`, only what that check finds."""

    @model_validator(mode="after")
    def _names_something(self) -> "Waiver":
        if not (self.check or self.nodes):
            raise ValueError("give the check or the nodes that it covers")
        return self

    @property
    def subject(self) -> str:
        return " on ".join(filter(None, (self.check, self.nodes)))

    @property
    def expired(self) -> bool:
        return self.expires < date.today()

    def matches(self, check_id: str) -> bool:
        """Whether it covers the check as a whole. A waiver of nodes never does."""
        return not self.nodes and self._names(check_id)

    def covers_node(self, check_id: str, node: str, standing: str) -> bool:
        """Whether it covers a node to which that check gave that standing."""
        if self.nodes:
            return nodenames.matches(self.nodes, node) and (not self.check or self._names(check_id))
        return self._names(check_id) and ("failed" if standing == "failed" else "blocked") in self.covers

    def _names(self, check_id: str) -> bool:
        return bool(check_id) and (check_id == self.check or fnmatchcase(check_id, self.check))


class Profile(Section):
    """A site. It names only the systems that the site has; `kai: false` drops one that was inherited."""

    name: Word
    """The site's name in reports. By default, the file's name."""

    gpu_budget: int = Field(default=8, ge=0)
    """The most GPUs that a run holds at once, over all systems and workers."""

    disruptive: bool = False
    """Also run the checks that may affect other people's work."""

    timeouts: Timeouts = Timeouts()
    """Deadlines."""

    waivers: list[Waiver] = Field(default_factory=list)
    """Known problems, each accepted until a date."""

    ray: RaySection | None = None
    """A Ray cluster."""

    queue: QueueSection | None = None
    """The MLumina queue in front of Ray."""

    kubernetes: KubernetesSection | None = None
    """A Kubernetes cluster."""

    kai: KaiSection | None = None
    """KAI Scheduler on that Kubernetes cluster."""

    lsf: LsfSection | None = None
    """An LSF cluster, through a login host."""

    slurm: SlurmSection | None = None
    """A Slurm cluster, through a login host."""

    gpus: GpusSection = GpusSection()
    """What to expect of the GPU hardware, whichever scheduler reaches it."""

    max_unavailable: CountOrShare = "0"
    """How many nodes of each system may be down or closed without holding back the verdict: `2`, or `1%`."""

    only_nodes: HostList = ""
    """Test these nodes, all of them and no others. `--nodes` sets it."""

    machines: MachinesSection | None = None
    """Hosts with no scheduler, over ssh, or this machine."""

    wake_nodes: bool = False
    """Sweeps may start sleeping or autoscaled nodes, which costs money, and wait for the site's own resume time."""

    fabric: FabricSection | None = None
    """Checks between nodes. `{}` turns them on."""

    burn_in: Duration | None = None
    """Add the load and fabric checks, with this much load on each node. `--burn-in` sets it."""

    notify: Webhooks = Field(default_factory=list)
    """Webhooks that get a short summary of a run."""

    @model_validator(mode="before")
    @classmethod
    def _burn_in_adds_load_and_fabric(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and data.get("burn_in")):
            return data
        gpus = data.get("gpus") or {}
        if isinstance(gpus, dict) and isinstance(load := gpus.get("load") or {}, dict):
            gpus = gpus | {"load": load | {"duration": data["burn_in"]}}
        return data | {"fabric": data.get("fabric") or {}, "gpus": gpus}

    @model_validator(mode="before")
    @classmethod
    def _false_drops_a_system(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if not (key in TITLES and value in ("false", False))}
        return data

    @model_validator(mode="after")
    def _systems_are_complete(self) -> "Profile":
        entries = registry.entries()
        for name, need in ((system, need) for system in self.systems for need in entries[system].needs):
            if not self.section(need):
                fields = registry.load(entries[need].section).model_fields
                keys = " and ".join(key for key, field in fields.items() if field.is_required())
                raise ValueError(f"{name} needs a {need} section" + (f" with {keys}" if keys else ""))
        if not self.systems:
            raise ValueError(f"no system is declared; add one of {', '.join(TITLES)}")
        return self

    @property
    def systems(self) -> list[str]:
        """The names of the declared systems."""
        return [name for name in TITLES if self.section(name)]

    @property
    def holds_nodes(self) -> bool:
        """Whether it asks for load or traffic, for which a run holds whole nodes."""
        return bool(self.fabric or self.gpus.load)

    def section(self, system: str) -> SystemSection | None:
        """The section of the system of that name, or None if the profile does not declare the system."""
        section: SystemSection | None = getattr(self, system, None) if system in TITLES else getattr(self, system)
        return section

    def leaves_out(self, system: str, node: str) -> bool:
        """Whether `--nodes` does not name the node or, without `--nodes`, the system's `ignore_nodes` does."""
        if self.only_nodes:
            return not nodenames.matches(self.only_nodes, node)
        section = self.section(system) if system in TITLES else None
        return bool(section and section.ignores(node))

    def most_unavailable(self, nodes: int) -> int:
        """`max_unavailable` for a system of so many nodes. A share is rounded down."""
        amount, percent, _ = self.max_unavailable.partition("%")
        return int(Decimal(amount) * nodes / 100) if percent else int(amount)

    def __reduce__(self) -> tuple[Any, ...]:
        # Profiles travel to pytest's workers, and the class that `full_model` makes has no name to be imported by.
        return _blank, (type(self) if type(self) is not full_model() else None,), self.__getstate__()


@cache
def full_model() -> type[Profile]:
    """`Profile`, with a section for each system that it does not spell out for type checkers."""
    fields: dict[str, Any] = {}
    for name, entry in registry.entries().items():
        with registry.blamed_on_plugin(name):
            section = registry.load(entry.section)
            if not (isinstance(section, type) and issubclass(section, SystemSection)):
                raise ValueError("its section is not a subclass of seatrial.SystemSection")
            if name not in Profile.model_fields and not hasattr(Profile, name):
                fields[name] = (section | None, Field(default=None, description=section.__doc__ or f"{entry.title}."))
            elif name not in (ours.name for ours in registry.BUILT_IN):
                raise ValueError("a profile uses that name for something else")
    return create_model("Profile", __base__=Profile, __doc__=Profile.__doc__, **fields) if fields else Profile


def _blank(model: type[Profile] | None) -> Profile:
    return object.__new__(model or full_model())
