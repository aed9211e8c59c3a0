"""Healthy sites without a scheduler. Those that test the network are the eight hosts with shaped links."""

from operator import methodcaller
from typing import Any

from seatrial.lab.machines.links import HOSTS, SETTINGS
from seatrial.lab.setups import Setup, slow_start

EIGHT_HOSTS = "machines-eight-hosts"


def _setup(name: str, summary: str, damage: str = "", **more: Any) -> Setup:
    apply = methodcaller("link_up", dict.fromkeys(HOSTS if damage else (), damage))
    return Setup(name, summary, apply, methodcaller("link_down"), settings=SETTINGS, checks=("-m", "fabric"), **more)


SETUPS = [
    _setup(EIGHT_HOSTS, "eight hosts with no GPU and no nvidia-smi, on a sound network"),
    _setup(
        "machines-no-udp",
        "a firewall on every host drops UDP",
        "no UDP",
        key="fabric.udp",
        remedy=("fabric.udp=false",),
        foreseen=False,
    ),
    slow_start("machines", "login"),
]
