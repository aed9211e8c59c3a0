"""Checks that are written once and run on several systems, those of other packages included."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar, cast

import pytest

from seatrial import registry
from seatrial.suites import fleet

if TYPE_CHECKING:
    from seatrial.systems import Systems

Check = TypeVar("Check", bound=Callable[..., None])


def for_each_scheduler(check: Check) -> Check:
    """Run a check that uses `fleet` once for each system whose nodes are swept: Kubernetes, LSF, Slurm, `machines`.

    Example:
        @for_each_scheduler
        def test_data_is_mounted(fleet):
            for result in fleet.on_each_node("test -d /data"):
                assert result.ok, str(result)

    The system is in the check's id, as in `test_data_is_mounted[slurm]`. Give the check no system's marker of its own.
    It is not applicable to a system that the profile does not declare. A plugin's system is swept too.
    """
    systems = [pytest.param(name, marks=getattr(pytest.mark, name)) for name in registry.swept()]
    return cast("Check", pytest.mark.parametrize("fleet", systems, indirect=True)(check))


def shared_checks(system: str) -> dict[str, object]:
    """The system's preflight check and, if its entry says `fleet=True`, the fleet checks, as a test module's names.

    Example:
        globals().update(seatrial.shared_checks("pbs"))

    Args:
        system: the name in its `SystemEntry`. Every check of the module gets that marker.

    Raises:
        KeyError: no such system is installed.
    """

    @pytest.mark.preflight
    def test_is_reachable(systems: "Systems") -> None:
        """The system answers, and accepts our credentials."""
        systems.preflight(system)

    names: dict[str, object] = {"pytestmark": getattr(pytest.mark, system), "test_is_reachable": test_is_reachable}
    if registry.entries()[system].fleet:
        names |= {name: _about_gpus(check) for name, check in vars(fleet).items() if name.startswith("test_")}
    return names


def _about_gpus(check: Callable[..., None]) -> Callable[..., None]:
    """A marked copy: a mark on `check` itself would reach every system that lists it."""

    @pytest.mark.gpu
    @functools.wraps(check)
    def copy(**fixtures: object) -> None:
        check(**fixtures)

    return cast("Callable[..., None]", copy)
