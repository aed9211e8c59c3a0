"""Passive readings of a node before and after some work: RDMA ports, NVLink, and the logs of cards and NVSwitches.

Example:
    [rank] = launcher.run(Workload(readings.around(script), gpus=8))
    for fault in readings.read(rank.stdout).faults:
        print(fault.text)
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from seatrial import evidence, scripts
from seatrial.fleet.readings import events, nvlink, ports
from seatrial.fleet.readings.ports import Port
from seatrial.fleet.readings.remarks import REMEDIES, Remark
from seatrial.text import listing, plural

__all__ = ["CLOSED_LOG", "LONGEST", "REMEDIES", "Port", "Readings", "Remark", "around", "read", "report"]

_LIMIT = 15  # seconds for each command
LONGEST = 4 * _LIMIT
"""Seconds to allow for the readings."""
_NO_NVLINK = (0, 3, 6, 127)  # nvidia-smi lists none, the card has none, there is no card, there is no nvidia-smi
CLOSED_LOG = "Xid errors, since we may not read the kernel log (gpus.ssh or gpus.driver_pods may reach it)"


@dataclass
class Readings:
    """What one node showed.

    Attributes:
        ports: its RDMA ports, or None if they could not be read.
        links: for each card that has NVLink, how many of its links are up.
        pairs: how many pairs of those cards NVLink joins.
        unproven: what could not be read, and why.
    """

    ports: list[Port] | None = None
    links: dict[str, int] = field(default_factory=dict)
    pairs: int | None = None
    remarks: list[Remark] = field(default_factory=list)
    unproven: list[str] = field(default_factory=list)

    @property
    def active_ports(self) -> list[Port]:
        return [port for port in self.ports or [] if port.is_active]

    @property
    def faults(self) -> list[Remark]:
        return [remark for remark in self.remarks if remark.is_fault]

    @property
    def notes(self) -> list[Remark]:
        return [remark for remark in self.remarks if not remark.is_fault]

    def joined(self, direct: "Readings") -> "Readings":
        """With what a `direct` way into the node showed later."""
        if Readings() in (self, direct):
            return direct if self == Readings() else self
        remarks = self.remarks + [remark for remark in direct.remarks if remark not in self.remarks]
        unproven = [what for what in self.unproven if what in direct.unproven]
        pairs = self.pairs if direct.pairs is None else direct.pairs
        seen = direct.ports if direct.ports or self.ports is None else self.ports
        return Readings(seen, self.links | direct.links, pairs, remarks, unproven)


def around(script: str) -> str:
    """A shell script that takes the readings before and after `script`, and exits as that does."""
    start = scripts.script("readings", limit=_LIMIT)
    return f"{start}readings before\n(:\n{script}\n)\nended=$?\nreadings after\nexit $ended\n"


def read(output: str | scripts.Parts, *, recent: float = 0) -> Readings:
    """From the output of `around`. What was logged in the `recent` seconds before its end counts as this run's too."""
    output = scripts.Parts(output) if isinstance(output, str) else output
    began, ended = _uptime(output["before-uptime"]), _uptime(output["after-uptime"])
    if output["after-switches"].status is None:
        has_begun = output["before-uptime"].status is not None
        return Readings(unproven=["RDMA ports, NVLink and Xid errors, since the readings were cut short"] * has_begun)
    found = Readings()
    _add_ports(found, output, ended - began if began and ended else 0)
    _add_nvlink(found, output)
    _add_events(found, output, (ended - recent, ended + 1) if ended and recent else None)
    return found


def report(nodes: Mapping[str, Readings], system: str = "") -> None:
    """Put the nodes' notes, and what they leave unproven, on the report's first screen. `system` is a title."""
    noted, unproven = defaultdict(list), defaultdict(list)
    for node, found in nodes.items():
        for kind in dict.fromkeys(note.kind for note in found.notes):
            texts = dict.fromkeys(note.text for note in found.notes if note.kind == kind)
            noted[kind].append(f"{node} ({listing(texts, 3, '; ')})")
        for what in found.unproven:
            unproven[what].append(node)
    for kind, clauses in noted.items():
        evidence.caveat(f"{system + ': ' if system else ''}{kind}, please check: {listing(clauses, 5, '; ')}")
    for what, names in unproven.items():
        where = listing(names) if len(names) < 4 else plural(len(names), "node")
        evidence.caveat(f"Not proven on {where}{' of ' + system if system else ''}: {what}")


def _add_ports(found: Readings, output: scripts.Parts, seconds: float) -> None:
    before, after = output["before-ports"], output["after-ports"]
    if after.timed_out or after.status in (126, 127):
        found.unproven.append("RDMA ports, since /sys/class/infiniband could not be read")
        return
    seen = ports.read_ports(after.text)
    if before.text != after.text:
        found.remarks += ports.changes(ports.read_ports(before.text), seen, seconds)
    found.unproven += ports.unproven(seen)
    found.ports = seen
    for port in seen:
        port.counters = {}  # small enough for thousands of nodes


def _add_nvlink(found: Readings, output: scripts.Parts) -> None:
    status = output["links"]
    found.links = {} if status.timed_out else nvlink.read_links(status.text)
    found.pairs = nvlink.read_pairs(_text(output, "topology") or "")
    before, after = (nvlink.cards_with_counters(_text(output, f"{when}-errors") or "") for when in ("before", "after"))
    found.remarks += nvlink.changes(before, after)
    if status.status not in _NO_NVLINK and not found.links:
        found.unproven.append("NVLink, since `nvidia-smi nvlink -s` failed")
    elif any(count and not (uuid in before and uuid in after) for uuid, count in found.links.items()):
        found.unproven.append("NVLink errors, since `nvidia-smi nvlink -e` gives no counters")


def _add_events(found: Readings, output: scripts.Parts, span: tuple[float, float] | None) -> None:
    if (log := _text(output, "after-log")) is None:
        found.unproven.append(CLOSED_LOG)
    found.remarks += events.changes(_text(output, "before-log"), log or "", span)
    switches = events.changes(_text(output, "before-switches"), _text(output, "after-switches") or "")
    found.remarks += [remark for remark in switches if remark not in found.remarks]


def _text(output: scripts.Parts, name: str) -> str | None:
    said = output[name]
    return said.text if said.status == 0 else None


def _uptime(said: scripts.Part) -> float | None:
    match = re.match(r"\d{1,12}(\.\d+)?", said.text) if said.status == 0 else None
    return float(match[0]) if match else None
