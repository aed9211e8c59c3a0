"""What the core asks of each system, and how it finds the client that answers."""

import importlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from seatrial.errors import NotApplicable
from seatrial.ledger import Thing
from seatrial.records import SystemInfo
from seatrial.text import printable

if TYPE_CHECKING:
    from seatrial.launcher import Launcher
    from seatrial.run import Run

# A system's name is also its marker, its profile section, its folder in suites/ and its package in clients/.
TITLES = {
    "ray": "Ray",
    "queue": "MLumina queue",
    "kubernetes": "Kubernetes",
    "kai": "KAI Scheduler",
    "lsf": "LSF",
    "slurm": "Slurm",
}


@dataclass(frozen=True)
class Finding:
    """One line of `seatrial doctor`. Anything but `ok` comes with a remedy."""

    level: Literal["ok", "warning", "problem"]
    text: str
    remedy: str = ""


class System(ABC):
    """A system as a whole, one per process. `seatrial.clients.NAME.system.connect(run)` makes it, without I/O."""

    name: str

    def __init__(self, run: "Run") -> None:
        self.run = run

    @abstractmethod
    def preflight(self) -> SystemInfo:
        """Reach the system and prove our credentials, creating nothing. A dead system raises within 30 s."""

    @abstractmethod
    def remove(self, things: Sequence[Thing]) -> None:
        """Remove `things` and see them gone, or raise. Any of them may be gone already or never have existed."""

    @abstractmethod
    def leftovers(self) -> list[Thing]:
        """Everything on the system that any run of seatrial made and we may remove, asking only the system."""

    @abstractmethod
    def free_gpus(self) -> Mapping[str, int]:
        """For each usable GPU node, the cards that nobody outside this run holds."""

    @abstractmethod
    def examine(self) -> Iterator[Finding]:
        """For `doctor`, after a good preflight: permissions, versions and free capacity. Creates nothing."""

    @abstractmethod
    def survey(self) -> dict[str, Any]:
        """For `init`: the keys of this system's profile section that describe what is there now. Creates nothing."""

    @property
    def gpu_pool(self) -> str:
        """Systems that schedule the same cards share a pool."""
        return self.name

    def launcher(self) -> "Launcher":
        """A new launcher for one check's workloads. Contacts nothing."""
        raise NotApplicable(f"{self.name} cannot run a Workload")

    def images(self) -> list[str]:
        """For `plan`: every container image that a run would use. Contacts nothing."""
        return []

    def close(self) -> None:
        """End connections, threads and child processes."""


class Systems:
    """The systems of a run, each connected when first asked for."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self._connected: dict[str, System] = {}
        self._lock = threading.RLock()

    def __getitem__(self, name: str) -> System:
        with self._lock:
            if name not in self._connected:
                self._connected[name] = importlib.import_module(f"seatrial.clients.{name}.system").connect(self.run)
            return self._connected[name]

    def preflight(self, name: str) -> SystemInfo:
        """The system's preflight, made once for the whole run."""

        def reach() -> dict[str, Any]:
            info = self[name].preflight()
            info.version = printable(info.version, 200)
            info.facts = {key: printable(fact, 400) for key, fact in info.facts.items()}
            return asdict(info)

        return self.marked(name, SystemInfo(**self.run.once(f"preflight-{name}", reach)))

    def marked(self, name: str, info: SystemInfo) -> SystemInfo:
        """`info` with what the profile admits about the system, or its version gives away."""
        section = self.run.profile.section(name)
        assert section is not None
        info.stand_in |= section.stand_in or "stand-in" in info.version
        info.simulated_gpus |= section.simulated_gpus
        return info

    def close(self) -> None:
        while self._connected:
            self._connected.popitem()[1].close()
