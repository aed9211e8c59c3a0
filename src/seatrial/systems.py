"""What the core asks of each system, and how it finds the client that answers."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from seatrial import naming, registry
from seatrial.allocator import Need
from seatrial.errors import BadInput, NotApplicable
from seatrial.launcher import Launcher, Node
from seatrial.ledger import Thing
from seatrial.records import SystemInfo
from seatrial.registry import TITLES as TITLES
from seatrial.run import Run, RunFolder
from seatrial.text import printable

if TYPE_CHECKING:
    from seatrial.profile import Profile

_connecting: "ContextVar[Systems | None]" = ContextVar("connecting", default=None)


@dataclass(frozen=True)
class Finding:
    """One line of `seatrial doctor`. Anything but `ok` comes with a remedy.

    Example:
        yield Finding("problem", "the queue gpu is closed", "Open it, or set pbs.queue.")
    """

    level: Literal["ok", "warning", "problem"]
    text: str
    remedy: str = ""


class System(ABC):
    """A process's connection to a whole system. Making one contacts nothing.

    Example:
        class Pbs(System):
            name = "pbs"

            def preflight(self):
                return SystemInfo(version=self.ask_for_version())

    Attributes:
        name: as in its `SystemEntry`.
        run: the run that it serves.
        systems: the other systems. `self.systems["kubernetes"]` is this process's one connection to Kubernetes;
            use it, and do not close it.
        counts_own_work: set it if `free_gpus` cannot tell this run's work from other people's. A check then waits for
            the run's other checks, where it would be blocked as if the cluster were busy.
    """

    name: str
    counts_own_work = False
    _owns_systems = False

    def __init__(self, run: Run) -> None:
        self.run = run
        shared = _connecting.get()
        self.systems = shared if shared and shared.run is run else Systems(run)
        self._owns_systems = self.systems is not shared  # it was made by hand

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
        """For each usable GPU node, the cards that nobody outside this run holds. See also `counts_own_work`."""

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

    def confine(self, need: Need) -> Need:
        """`need`, kept to the nodes on which this system can run a check's work."""
        return need

    def launcher(self) -> Launcher:
        """A new launcher for one check's workloads. Contacts nothing."""
        raise NotApplicable(f"{self.name} cannot run a Workload")

    def nodes_in_scope(self) -> list[Node]:
        """The nodes that a run judges, whatever their state. By default, all that its launcher lists."""
        try:
            launcher = self.launcher()
        except NotApplicable:
            return []
        with closing(launcher):
            return launcher.nodes() if launcher.gpu_pool == self.name else []

    def images(self) -> list[str]:
        """For `plan`: every container image that a run would use. Contacts nothing."""
        return []

    def close(self) -> None:
        """End connections, threads and child processes. An override calls `super().close()` last."""
        if self._owns_systems:
            self.systems.close()


class Systems:
    """The systems of a run, each connected when first asked for. The `systems` fixture gives it.

    Example:
        free = systems["slurm"].free_gpus()

    Raises:
        NotApplicable: the profile has no section for the system that is asked for.
        BadInput: no such system is installed.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self._connected: dict[str, System] = {}
        self._lock = threading.RLock()

    def __getitem__(self, name: str) -> System:
        with self._lock:
            if name not in self._connected:
                self._connected[name] = self._connect(name)
            return self._connected[name]

    def _connect(self, name: str) -> System:
        if name not in TITLES:
            raise BadInput(f"there is no system {name}", hint="Install the package that adds it.")
        if not self.run.profile.section(name):
            raise NotApplicable(f"the profile has no {name} section")
        token = _connecting.set(self)
        try:
            with registry.blamed_on_plugin(name):
                system: System = registry.load(registry.entries()[name].client)(self.run)
            return system
        finally:
            _connecting.reset(token)

    def preflight(self, name: str) -> SystemInfo:
        """The system's preflight, made once for the whole run."""

        def reach() -> dict[str, Any]:
            with registry.blamed_on_plugin(name):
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


@contextmanager
def connected(profile: "Profile") -> Iterator[Systems]:
    """The profile's systems, under a run of their own that leaves no folder."""
    folder = RunFolder(naming.new_run_id())
    folder.enter()
    systems = Systems(Run(folder, profile))
    try:
        yield systems
    finally:
        systems.close()
        folder.leave(remove=True)
