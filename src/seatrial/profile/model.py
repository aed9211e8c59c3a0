"""The top level of a profile."""

from datetime import date
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import Field, model_validator

from seatrial.profile.fields import Duration, Section, SystemSection, Word
from seatrial.profile.gpus import GpusSection
from seatrial.profile.kai import KaiSection
from seatrial.profile.kubernetes import KubernetesSection
from seatrial.profile.lsf import LsfSection
from seatrial.profile.queue import QueueSection
from seatrial.profile.ray import RaySection
from seatrial.profile.slurm import SlurmSection
from seatrial.systems import TITLES


class Timeouts(Section):
    """Deadlines. A wait ends as soon as its evidence is there, so longer ones cost nothing on a healthy cluster."""

    call: Duration = 10
    """One API request or scheduler command."""

    retry: Duration = 12
    """How long a call that fails in a passing way (no connection, a 429, a 503) is tried again."""

    restart: Duration = 90
    """How long a Kubernetes API server that has already answered may be away."""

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

    check: Word
    """A check id, or a pattern with `*` and `?`, such as `lsf/test_gpu.py::*`."""

    reason: Word
    """Why this is acceptable. Reports show it."""

    expires: date
    """The last day on which it applies, as YYYY-MM-DD."""

    covers: list[Literal["failed", "blocked"]] = Field(default=["failed"], min_length=1)
    """The outcomes that it waives. Give `[blocked]` for a check that a busy cluster often blocks."""

    @property
    def expired(self) -> bool:
        return self.expires < date.today()

    def matches(self, check_id: str) -> bool:
        return check_id == self.check or fnmatchcase(check_id, self.check)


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

    @model_validator(mode="before")
    @classmethod
    def _false_drops_a_system(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if not (key in TITLES and value in ("false", False))}
        return data

    @model_validator(mode="after")
    def _systems_are_complete(self) -> "Profile":
        if self.kai and not self.kubernetes:
            raise ValueError("kai needs a kubernetes section with kubeconfig and context")
        if not self.systems:
            raise ValueError(f"no system is declared; add one of {', '.join(TITLES)}")
        return self

    @property
    def systems(self) -> list[str]:
        """The names of the declared systems."""
        return [name for name in TITLES if self.section(name)]

    def section(self, system: str) -> SystemSection | None:
        section: SystemSection | None = getattr(self, system)
        return section
