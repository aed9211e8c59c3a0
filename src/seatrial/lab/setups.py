"""Healthy but unusual sites that the lab can imitate. Part NAME lists its own in `seatrial.lab.NAME.setups`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from seatrial.lab.faults import find, listed_by
from seatrial.lab.part import PARTS
from seatrial.records import RunRecord

START_DELAY = 3  # seconds


@dataclass(frozen=True)
class Setup:
    """A site that must be accepted, or be blocked naming `key` and accepted once `remedy` is set.

    It goes into the lab as a fault does: its flag file exists (`home.is_broken(name)`), and `apply` is called.

    Attributes:
        name: such as `slurm-gpu-partition-needs-gpu`.
        summary: one line on what is unusual.
        apply: changes a real system, and returns when it is ready. It is given the `Part`, in its keeper.
        mend: undoes `apply`.
        key: the profile key that a blocked check, or `doctor`, must name. Empty if the site is accepted at once.
        remedy: the `--set` values with which it is then accepted.
        settings: `--set` values for every run, such as shorter deadlines. They must not give the answer away.
        systems: the systems whose checks run; by default the part's own.
        checks: pytest arguments that narrow those checks. By default all of them run.
        foreseen: whether `doctor` can see the block before the run. It must then name `key` too.
        demand: given the accepted run and the part's `facts` after it, says what else is wrong, or returns "".
        quick: whether CI tries it.
        profile: given the lab's profile, returns the one to use in its place.
    """

    name: str
    summary: str
    apply: Callable[[Any], object] | None = None
    mend: Callable[[Any], object] | None = None
    key: str = ""
    remedy: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    systems: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    foreseen: bool = True
    demand: Callable[[RunRecord, Mapping[str, Any]], str] | None = None
    quick: bool = False
    profile: Callable[[dict[str, Any]], dict[str, Any]] | None = None


def slow_start(
    part: str,
    work: str,
    apply: Callable[[Any], object] | None = None,
    mend: Callable[[Any], object] | None = None,
    *,
    checks: tuple[str, ...] = (),
) -> Setup:
    """The set-up `PART-slow-start`, in which `work` takes as long to start as on a real cluster."""
    summary = f"every {work} takes {START_DELAY} s longer to start"
    return Setup(f"{part}-slow-start", summary, apply, mend, checks=checks or ("-m", f"{part} and smoke"))


def setups_of(part: str) -> list[Setup]:
    return listed_by(part, "setups")


def all_setups() -> dict[str, tuple[str, Setup]]:
    """Every set-up by name, with the part that it goes into."""
    return {setup.name: (part, setup) for part in PARTS for setup in setups_of(part)}


def find_setup(name: str) -> tuple[str, Setup]:
    return find(name, all_setups(), "set-up", "setups")
