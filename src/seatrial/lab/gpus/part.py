"""A stand-in `nvidia-smi` for the lab's pods and jobs.

A part that runs work on a simulated node puts `facts["bin"]` first on the work's PATH and sets `SEATRIAL_LAB_NODE`.
The cards that the work may see are `NVIDIA_VISIBLE_DEVICES` (UUIDs, `all` or `void`) or else `CUDA_VISIBLE_DEVICES`
(indices); with neither it sees none.
"""

from typing import Any

from seatrial.lab.gpus.fleet import NODES, uuids
from seatrial.lab.part import Part

_SCRIPT = """#!/bin/sh
index=0 shown=0
while read -r uuid; do
  case ",${NVIDIA_VISIBLE_DEVICES:-${CUDA_VISIBLE_DEVICES:-}}," in
    ,all, | *,"$uuid",* | *,"$index",*) echo "GPU $shown: NVIDIA H100 80GB HBM3 (UUID: $uuid)"; shown=$((shown + 1)) ;;
  esac
  index=$((index + 1))
done <"${0%/*}/../$SEATRIAL_LAB_NODE"
[ $shown -gt 0 ] || { echo "No devices were found"; exit 6; }
"""


class Gpus(Part):
    name = "gpus"

    def start(self) -> None:
        (self.folder / "bin").mkdir()
        (self.folder / "bin/nvidia-smi").write_text(_SCRIPT)
        (self.folder / "bin/nvidia-smi").chmod(0o755)
        for node in (node for nodes in NODES.values() for node in nodes):
            (self.folder / node).write_text("".join(f"{uuid}\n" for uuid in uuids(node)))

    def profile(self) -> dict[str, Any]:
        return {}

    def facts(self) -> dict[str, Any]:
        return {"bin": str(self.folder / "bin")}


PART = Gpus
