"""The lab's simulated GPU nodes."""

import uuid

MODEL = "NVIDIA H100 80GB HBM3 stand-in"
MEMORY_MIB = 81559
DRIVER = "550.54.15"
PER_NODE = 4
NODES = {
    "kubernetes": ("gpu-1", "gpu-2", "gpu-3", "gpu-4"),
    "lsf": ("lsf-1", "lsf-2", "lsf-3"),
    "machines": ("host-1", "host-2", "host-3"),
    "slurm": ("slurm-1", "slurm-2", "slurm-3"),
}


def uuids(node: str) -> list[str]:
    """A node's cards, by index."""
    return [f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}/{index}')}" for index in range(PER_NODE)]
