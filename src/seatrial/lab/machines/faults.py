"""Faults of the hosts. Those of their GPUs are the `gpus` part's."""

from operator import methodcaller

from seatrial.lab.faults import Fault

_RENDER = methodcaller("render")

FAULTS = [
    Fault(
        "machines-all-down",
        "no host answers on its ssh port",
        ("machines/test_preflight.py::test_is_reachable",),
        "no host takes our work.*Connection refused",
        _RENDER,
        _RENDER,
    ),
    Fault(
        "machines-host-down",
        "one host does not answer on its ssh port",
        ("machines/test_hosts.py::test_every_host_runs_our_work",),
        "^host-3: .*Connection refused",
        _RENDER,
        _RENDER,
    ),
]
