"""The systems that seatrial knows: its own, and those that installed packages add through an entry point."""

import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

from seatrial.errors import BadInput, Trouble

ENTRY_POINTS = "seatrial.systems"


@dataclass(frozen=True)
class SystemEntry:
    """All that seatrial must be told about a system. An entry point in the group `seatrial.systems` names it.

    Example:
        PBS = SystemEntry("pbs", "PBS", section=PbsSection, client=Pbs, suite="seatrial_pbs.suite", fleet=True)

    Attributes:
        name: its profile section, marker and fixture, and the start of its checks' ids. The entry point's name too.
        title: its name in reports.
        section: its `SystemSection` class, or `"module:Class"` to import that only when needed.
        client: makes its `System` from a `Run`, and contacts nothing: the class, a function, or `"module:name"`.
        suite: the package that holds its checks, as `test_*.py` files.
        fixtures: a module that defines its fixture. By default the fixture gives the `System`.
        fleet: whether the fleet checks sweep its nodes. Its `System` must then have a `launcher`.
        needs: the systems whose sections a profile must have beside this one.
        detected: whether `seatrial init` looks for it unasked, once the systems that it needs are named.
        options: the options of `seatrial init`, each with the key that it sets and a word for its value,
            as in `{"--pbs-host": ("host", "HOST")}`.
        token_variable: an environment variable that `seatrial init` refers to as the section's `token`, if it is set.
    """

    name: str
    title: str
    _: KW_ONLY
    section: type | str
    client: Callable[[Any], object] | str
    suite: str
    fixtures: str = ""
    fleet: bool = False
    needs: Sequence[str] = ()
    detected: bool = False
    options: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    token_variable: str = ""


BUILT_IN = (
    SystemEntry(
        "ray",
        "Ray",
        section="seatrial.profile.ray:RaySection",
        client="seatrial.clients.ray.system:connect",
        suite="seatrial.suites.ray",
        fixtures="seatrial.fixtures.provided.ray",
        options={
            "--ray-dashboard": ("dashboard", "URL"),
            "--ray-client": ("client", "URL"),
            "--ray-token-file": ("token_file", "FILE"),
        },
        token_variable="RAY_AUTH_TOKEN",
    ),
    SystemEntry(
        "queue",
        "MLumina queue",
        section="seatrial.profile.queue:QueueSection",
        client="seatrial.clients.queue.system:connect",
        suite="seatrial.suites.queue",
        fixtures="seatrial.fixtures.provided.queue",
        options={"--queue": ("url", "URL"), "--queue-token-file": ("token_file", "FILE")},
    ),
    SystemEntry(
        "kubernetes",
        "Kubernetes",
        section="seatrial.profile.kubernetes:KubernetesSection",
        client="seatrial.clients.kubernetes.system:connect",
        suite="seatrial.suites.kubernetes",
        fixtures="seatrial.fixtures.provided.kubernetes",
        fleet=True,
        options={
            "--kubeconfig": ("kubeconfig", "FILE"),
            "--context": ("context", "NAME"),
            "--image": ("image", "IMAGE"),
        },
    ),
    SystemEntry(
        "kai",
        "KAI Scheduler",
        section="seatrial.profile.kai:KaiSection",
        client="seatrial.clients.kai.system:connect",
        suite="seatrial.suites.kai",
        fixtures="seatrial.fixtures.provided.kai",
        needs=["kubernetes"],
        detected=True,
    ),
    SystemEntry(
        "lsf",
        "LSF",
        section="seatrial.profile.lsf:LsfSection",
        client="seatrial.clients.lsf.system:connect",
        suite="seatrial.suites.lsf",
        fixtures="seatrial.fixtures.provided.lsf",
        fleet=True,
        options={"--lsf-host": ("host", "HOST"), "--lsf-profile": ("profile", "PATH")},
    ),
    SystemEntry(
        "slurm",
        "Slurm",
        section="seatrial.profile.slurm:SlurmSection",
        client="seatrial.clients.slurm.system:connect",
        suite="seatrial.suites.slurm",
        fixtures="seatrial.fixtures.provided.slurm",
        fleet=True,
        options={"--slurm-host": ("host", "HOST"), "--slurm-profile": ("profile", "PATH")},
    ),
    SystemEntry(
        "machines",
        "Machines",
        section="seatrial.profile.machines:MachinesSection",
        client="seatrial.clients.machines.system:Machines",
        suite="seatrial.suites.machines",
        fleet=True,
        options={"--machines-host": ("host", "HOST"), "--machines-nodes": ("nodes", "NODES")},
    ),
)

# A system's name is also a marker and a fixture. The profile's model refuses the names of its own keys.
_TAKEN_NAMES = {
    *("gpu", "smoke", "slow", "preflight", "nodes", "requires", "creates", "skip", "skipif", "xfail", "parametrize"),
    *("systems", "run", "profile", "reservation", "fleet", "launcher", "request", "site", "extends"),
}
_TAKEN_OPTIONS = {"--help", "--set", "--output", "--force"}


@cache
def entry_points() -> list[metadata.EntryPoint]:
    """The systems that other packages add, by name. None of their code is imported."""
    return sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda point: point.name)


@cache
def entries() -> dict[str, SystemEntry]:
    """Every system by name, seatrial's own first. Never call this while a module is being imported: plugins import it.

    Raises:
        BadInput: a package's entry cannot be loaded, or clashes with another.
    """
    found = {entry.name: entry for entry in BUILT_IN}
    for point in entry_points():
        with blamed_on_plugin(point.name):
            found[point.name] = _checked(point, found)
    return found


def swept() -> list[str]:
    """The systems whose nodes the fleet checks sweep."""
    return [name for name, entry in entries().items() if entry.fleet]


def load(reference: object) -> Any:
    """An entry's `section` or `client`, imported if it is given by name."""
    return pkgutil.resolve_name(reference) if isinstance(reference, str) else reference


@cache
def suite_folder(package: str) -> Path:
    """Where an entry's `suite` is installed."""
    spec = util.find_spec(package)
    if not spec or not spec.submodule_search_locations:
        raise ValueError(f"its suite {package} is not a package")
    return Path(next(iter(spec.submodule_search_locations))).resolve()


@contextmanager
def blamed_on_plugin(name: str) -> Iterator[None]:
    """Turn an error in the block into a message that names the package which adds the system `name`, if one does."""
    try:
        yield
    except Trouble:
        raise
    except Exception as error:
        packages = [point.dist.name for point in entry_points() if point.name == name and point.dist]
        if not packages:
            raise
        why = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise BadInput(
            f"cannot use the system {name} of the package {' and of '.join(sorted(packages))}: {why}",
            hint="Mend, upgrade or uninstall that package.",
        ) from error


def _checked(point: metadata.EntryPoint, others: Mapping[str, SystemEntry]) -> SystemEntry:
    if point.name in others:
        raise ValueError("there is a system of that name already")
    if point.name in _TAKEN_NAMES:
        raise ValueError("seatrial uses that name for something else")
    if not re.fullmatch(r"[a-z][a-z0-9_]*", point.name):
        raise ValueError("a system's name is a small letter, and then small letters, digits or _")
    entry = point.load()
    if not isinstance(entry, SystemEntry) or entry.name != point.name:
        raise ValueError(f"{point.value} is not a seatrial.SystemEntry named {point.name}")
    if unknown := set(entry.needs) - {*others, *(other.name for other in entry_points())}:
        raise ValueError(f"it needs the system {min(unknown)}, which is not installed")
    taken = _TAKEN_OPTIONS.union(*(other.options for other in others.values()))
    for option, (_key, _word) in entry.options.items():
        if option in taken or not option.startswith("--"):
            raise ValueError(f"`seatrial init` has the option {option} already, or it does not start with --")
    if not callable(load(entry.client)):
        raise ValueError("its client is not a class or a function")
    suite_folder(entry.suite)
    return entry


class _Titles(Mapping[str, str]):
    def __getitem__(self, name: str) -> str:
        return entries()[name].title

    def __iter__(self) -> Iterator[str]:
        return iter(entries())

    def __len__(self) -> int:
        return len(entries())


TITLES: Mapping[str, str] = _Titles()
"""Each system's title by its name. Plugins are loaded when it is first read."""
