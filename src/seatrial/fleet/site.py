"""Finds the route to a system's GPUs, for the checks, and for `seatrial init`, `doctor` and `plan`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from seatrial import registry
from seatrial.errors import Blocked
from seatrial.fleet.advice import advise
from seatrial.fleet.fleet import Fleet
from seatrial.fleet.route import LauncherRoute, Reader
from seatrial.launcher import Node
from seatrial.profile import Profile
from seatrial.systems import Finding, Systems

if TYPE_CHECKING:
    from seatrial.clients.kubernetes.system import Kubernetes

MOST_NAMES = 32  # in one group of a surveyed inventory; a larger one is counted instead, if it is the only one


def fleet_of(systems: Systems, name: str) -> Fleet:
    return Fleet(systems.run, LauncherRoute(systems[name]), _reader(systems, name))


def survey(systems: Systems, names: list[str] | None = None) -> dict[str, Any]:
    """The `gpus` section for what the schedulers list now, or those of them in `names`. Creates nothing."""
    inventory: list[dict[str, Any]] = []
    for name in registry.swept():
        if name in (systems.run.profile.systems if names is None else names):
            inventory += groups_of(name, LauncherRoute(systems[name]).nodes())
    return {"inventory": inventory} if inventory else {}


def groups_of(system: str, nodes: list[Node]) -> list[dict[str, Any]]:
    alike: dict[tuple[int, str], list[str]] = defaultdict(list)
    for node in nodes:
        alike[(0, "") if node.shared else (node.gpus, node.kind)].append(node.name)
    groups = []
    for (count, model), names in alike.items():
        members = {"node_count": len(names)} if len(alike) == 1 and len(names) > MOST_NAMES else {"nodes": names}
        build = {key: value for key, value in (("count", count), ("model", model)) if value}
        groups.append({"system": system, **members, **build})
    return groups


def examine(systems: Systems, name: str) -> Iterator[Finding]:
    """What stands in the way of the fleet checks on a system that has passed its preflight. Creates nothing."""
    profile = systems.run.profile
    if name not in registry.swept() or profile.gpus.skips(profile.section(name)):
        return
    with suppress(Blocked):  # a missing permission, which the system's own findings name
        yield from advise(profile, name, LauncherRoute(systems[name]).nodes())
    if name == "kubernetes" and profile.gpus.driver_pods:
        from seatrial.fleet.driver_pods import DriverPodReader

        yield from DriverPodReader(cast("Kubernetes", systems[name]), profile.gpus.driver_pods).examine()


def images(profile: Profile) -> list[str]:
    """The images that the fleet checks use besides `kubernetes.image`."""
    return [profile.gpus.image] if profile.kubernetes and profile.gpus.image else []


def _reader(systems: Systems, name: str) -> Reader | None:
    settings = systems.run.profile.gpus
    if name == "machines":  # nvidia-smi sees every card there, also from work that holds none
        route = LauncherRoute(systems[name])
        return lambda node, script, within: route.run(node, 0, script, within)
    if name == "kubernetes" and settings.driver_pods:
        from seatrial.fleet.driver_pods import DriverPodReader

        return DriverPodReader(cast("Kubernetes", systems[name]), settings.driver_pods)
    if settings.ssh:
        from seatrial.fleet.ssh import read_over_ssh

        return partial(read_over_ssh, systems.run, name, settings.ssh)
    return None
