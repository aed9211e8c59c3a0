"""Stand-ins for `nvidia-smi`, the CUDA driver, a node's memory and a site's benchmark, for the lab's work.

A part that runs work on a simulated node puts `facts["bin"]` first on the work's PATH and sets `SEATRIAL_LAB_NODE`.
The cards that the work may see are `NVIDIA_VISIBLE_DEVICES` (UUIDs, `all` or `void`) or else `CUDA_VISIBLE_DEVICES`
(indices); with neither it sees none.
"""

import shlex
import sys
import zlib
from importlib import resources
from string import Template
from typing import Any

from seatrial.files import write_atomically
from seatrial.lab.gpus.faults import DAMAGE, Damage
from seatrial.lab.gpus.fleet import DRIVER, MEMORY_MIB, MODEL, NODES, PER_NODE, uuids
from seatrial.lab.home import is_broken
from seatrial.lab.part import Part

HEALTHY_CARD: dict[str, object] = {
    "name": MODEL,
    "memory": MEMORY_MIB,
    "driver": DRIVER,
    "temperature": 34,
    "headroom": 53,
    "width": 16,
    "ecc_errors": 0,
    "remap_pending": "No",
    "remap_failure": "No",
    "power_brake": "Not Active",
}
_PYTHON = """#!/bin/sh
if [ -e "${0%/*}/../nodes/$SEATRIAL_LAB_NODE/no-python" ]; then
  echo "python3: error while loading shared libraries: libpython3.so: cannot open shared object file" >&2
  exit 127
fi
"""


def _source(name: str) -> str:
    return resources.files("seatrial.lab.gpus").joinpath(name).read_text(encoding="utf-8")


class Gpus(Part):
    name = "gpus"

    def start(self) -> None:
        site = self.folder / "python"
        programs = {name: _source(f"{name}.sh") for name in ("nvidia-smi", "bandwidth", "head")}
        programs["python3"] = _PYTHON + f'PYTHONPATH={shlex.quote(str(site))} exec {shlex.quote(sys.executable)} "$@"\n'
        site.mkdir(exist_ok=True)
        write_atomically(site / "sitecustomize.py", _source("cuda.py"))
        (self.folder / "bin").mkdir(exist_ok=True)
        for name, text in programs.items():
            write_atomically(self.folder / "bin" / name, text)
            (self.folder / "bin" / name).chmod(0o755)
        self.render()

    def render(self) -> None:
        """Write every node's files as the faults that are in would have them."""
        faults = [damage for name, damage in DAMAGE.items() if is_broken(name)]
        for nodes in NODES.values():
            for node in nodes:
                self.render_node(node, [damage for damage in faults if damage.every_node or node == nodes[-1]])

    def render_node(self, node: str, faults: list[Damage]) -> None:
        folder = self.folder / "nodes" / node
        folder.mkdir(parents=True, exist_ok=True)
        template, present = Template(_source("card.xml")), []
        for slot, uuid in enumerate(uuids(node)):
            card = HEALTHY_CARD | {"slot": slot, "uuid": uuid, "bus": f"00000000:{0x18 + 0x20 * slot:02X}:00.0"}
            card["serial"] = f"165{zlib.crc32(uuid.encode()):010}"
            for damage in faults:
                card |= damage.node | (damage.card if slot == PER_NODE - 1 else {})
            write_atomically(folder / f"{slot}.xml", template.substitute(card))
            write_atomically(folder / f"{slot}.sh", "".join(f"{k}={shlex.quote(str(v))}\n" for k, v in card.items()))
            if "gone" not in card:
                present.append(f"{slot} {uuid}\n")
        write_atomically(folder / "cards", "".join(present))
        for damage in DAMAGE.values():
            if damage.mark and damage in faults:
                (folder / damage.mark).touch()
            elif damage.mark:
                (folder / damage.mark).unlink(missing_ok=True)

    def profile(self) -> dict[str, Any]:
        build = {"count": PER_NODE, "model": MODEL, "memory": f"{MEMORY_MIB}MiB"}
        bandwidth = {
            "name": "host to device bandwidth",
            "run": "bandwidth",
            "pattern": r"host to device ([\d.]+) GB/s",
            "unit": "GB/s",
            "floor": 40,
        }
        return {
            "gpus": {
                "stand_in": True,
                "inventory": [{"system": system, "nodes": list(nodes), **build} for system, nodes in NODES.items()],
                "commands": [bandwidth],
            }
        }

    def facts(self) -> dict[str, Any]:
        return {"bin": str(self.folder / "bin")}


PART = Gpus
