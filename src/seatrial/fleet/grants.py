"""What a job or pod was given, which need not be what it asked for."""

import re
from dataclasses import dataclass

from seatrial import scripts
from seatrial.launcher import Node

_DEVICE = re.compile(r"((?:GPU|MIG)-[\w/-]+|\d+(?::\d+)?)(?:::\d+)?")  # a slice may have its number after `::`


@dataclass(frozen=True)
class Grant:
    """As the work's own environment tells it.

    Attributes:
        gpus: the scheduler's count. A site may add a GPU to every job, or give it a whole node.
        named: the distinct devices in NVIDIA_VISIBLE_DEVICES. There are none with CDI.
        files: how many cards have a device file.
    """

    gpus: int
    named: frozenset[str] = frozenset()
    files: int = 0

    def is_of_slices(self, node: Node, listed: int) -> bool:
        """Whether a pod's `listed` cards are fewer than its GPUs because several of those are slices of one card.

        Without feature discovery, nothing on a Kubernetes node says that it is time-sliced.
        """
        if not 0 < listed < self.gpus:
            return False
        if self.named:
            return len(self.named) <= listed
        return not node.kind and self.files <= listed and 2 * listed <= node.gpus


def read_grant(output: str | scripts.Parts, asked: int) -> Grant:
    said = scripts.part(output, "grant")
    lines = dict(re.findall(r"^(granted|named|files): (.*)$", said.text, re.MULTILINE)) if said.status == 0 else {}
    granted = re.fullmatch(r"[0-9]{1,4}", lines.get("granted", ""))
    named = (_DEVICE.fullmatch(entry) for entry in lines.get("named", "").split(","))
    return Grant(
        max(asked, int(granted[0]) if granted else 0),
        frozenset(match[1] for match in named if match),
        len(re.findall(r"/dev/nvidia\d+", lines.get("files", ""))),
    )
