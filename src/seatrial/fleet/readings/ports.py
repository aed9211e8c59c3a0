"""InfiniBand and RoCE ports, as /sys/class/infiniband shows them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from seatrial.fleet.readings.remarks import RDMA_ERRORS, Remark

SYMBOL_ERRORS_AN_HOUR = 120
SHORTEST_HOURS = 1 / 6  # a shorter time counts as this long, so that a stray error makes no high rate

# A rise in these is a fault. Each sticks at its highest value, and can then show no rise.
_FAULTS = {"link_downed": 255, "local_link_integrity_errors": 15, "excessive_buffer_overrun_errors": 15}
_HIGHEST = _FAULTS | {"symbol_error": 65535}
_RATE = re.compile(r"\d{1,6}(\.\d+)?")
_FILE = re.compile(r"/sys/class/infiniband/([\w.:-]{1,64})/(?:ports/(\d+)/)?(\S+) <==\n(.*)")


@dataclass
class Port:
    """One port, named as in `mlx5_0/1`.

    Attributes:
        rate: in Gb/s.
        layer: `InfiniBand`, `Ethernet`, or `Unknown` on AWS's EFA.
        interface_down: the device has network interfaces, such as `ib0`, and all of them are down.
    """

    name: str
    state: str = ""
    link: str = ""
    rate: float = 0
    layer: str = ""
    interface_down: bool = False
    counters: dict[str, int] = field(default_factory=dict)

    @property
    def is_active(self) -> bool:
        return self.state == "ACTIVE"

    @property
    def waits_for_a_manager(self) -> bool:
        """Its cable works, and no subnet manager has set it up."""
        return self.state in ("INIT", "ARMED")

    def __str__(self) -> str:
        if self.is_active:
            return f"{self.name} runs at {self.rate:g} Gb/s"
        why = "so look at the subnet manager" if self.waits_for_a_manager else self.link
        return f"{self.name} is {self.state or 'unreadable'}" + (f", {why}" if why else "")


def read_ports(text: str) -> list[Port]:
    """From `head` over the ports' files. Virtual functions are left out, since they come and go with pods."""
    said: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    counters: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for owner, name, value in filter(None, map(_file, f"\n{text}".split("\n==> ")[1:])):
        if isinstance(value, int):
            counters[owner][name] = value
        else:
            said[owner][name] = value
    return [
        _port(f"{device}/{number}", own, said.get((device, ""), {}), counters[device, number])
        for (device, number), own in said.items()
        if number and "state" in own and "device/physfn/vendor" not in said.get((device, ""), ())
    ]


@lru_cache(maxsize=4096)  # most files say the same on most nodes
def _file(entry: str) -> tuple[tuple[str, str], str, str | int] | None:
    """The device and the port's number, if it is a port's; the file's name; and what it says."""
    if not (match := _FILE.match(entry)):
        return None
    device, number, path, value = match[1], match[2] or "", match[3], match[4].strip()
    is_counter = number and "/" in path and re.fullmatch(r"[0-9]{1,20}", value)
    return (device, number), path.rpartition("/")[2] if number else path, int(value) if is_counter else value


def _port(name: str, own: dict[str, str], device: dict[str, str], counters: dict[str, int]) -> Port:
    state, link = own["state"].rpartition(": ")[2], own.get("phys_state", "").rpartition(": ")[2]
    rate = _RATE.match(own.get("rate", ""))
    is_down = {value for path, value in device.items() if path.endswith("/operstate")} == {"down"}
    return Port(name, state, link, float(rate[0]) if rate else 0, own.get("link_layer", ""), is_down, counters)


def changes(before: Sequence[Port], after: Sequence[Port], seconds: float) -> Iterator[Remark]:
    """Totals date from the last boot, so only a rise counts. A port that was active at neither time is not in use."""
    earlier = {port.name: port for port in before}
    for port in after:
        was = earlier.get(port.name, port)
        if was.is_active and not port.is_active:
            yield Remark(RDMA_ERRORS, f"RDMA port {port.name} went down during this run", True)
        elif port.is_active:
            for name, count in port.counters.items():
                if (rise := count - was.counters.get(name, count)) > 0:
                    text = f"{name} of RDMA port {port.name} rose by {rise:,} during this run"
                    yield Remark(RDMA_ERRORS, text, _is_fault(name, rise, seconds))


def _is_fault(counter: str, rise: int, seconds: float) -> bool:
    if counter == "symbol_error":
        return rise > SYMBOL_ERRORS_AN_HOUR * max(seconds / 3600, SHORTEST_HOURS)
    return counter in _FAULTS


def unproven(ports: Sequence[Port]) -> Iterator[str]:
    active = [port for port in ports if port.is_active]
    if any(not port.counters for port in active):
        yield "errors on RDMA ports, whose counters cannot be read"
    for name, highest in _HIGHEST.items():
        if any(port.counters.get(name) == highest for port in active):
            yield f"{name} of an RDMA port, which is stuck at {highest:,} until `perfquery -R` resets it"
    if any(port.layer == "Unknown" for port in active):
        yield "the state of EFA ports, which always say that they are active"
