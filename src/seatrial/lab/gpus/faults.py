"""Faults of the simulated hardware. Each shows on all systems at once."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import methodcaller

from seatrial.lab.faults import Fault
from seatrial.lab.gpus.fleet import NODES

INVENTORY = "test_every_gpu_is_there"
HEALTH = "test_every_gpu_is_healthy"
COMPUTE = "test_every_gpu_computes"
COMMANDS = "test_the_sites_own_commands_pass"
EXCLUSIVE = "test_two_workloads_get_different_gpus"
CONFINED = "test_work_without_a_gpu_sees_none"


@dataclass(frozen=True)
class Damage:
    """What a fault does to the last node of each scheduler, or to `every_node`.

    `card` changes that node's last card, `node` all its cards, and `mark` is a file that the stand-ins look for.
    """

    summary: str
    check: str
    says: str
    card: dict[str, object] = field(default_factory=dict)
    node: dict[str, object] = field(default_factory=dict)
    mark: str = ""
    every_node: bool = False


DAMAGE = {
    "gpus-card-missing": Damage(
        "a card has fallen off the bus, and the scheduler still counts it", INVENTORY, "has 3 of 4 GPUs", {"gone": True}
    ),
    "gpus-wrong-model": Damage(
        "a card was replaced by a smaller model",
        INVENTORY,
        "A100.*declares",
        {"name": "NVIDIA A100-SXM4-40GB", "memory": 40960},
    ),
    "gpus-odd-driver": Damage(
        "one node was left out of a driver upgrade", INVENTORY, "driver 535.*peers", node={"driver": "535.104.05"}
    ),
    "gpus-driver-mismatch": Damage(
        "a driver was upgraded without a reboot", INVENTORY, "Driver/library version mismatch", mark="no-driver"
    ),
    "gpus-small-memory": Damage(
        "one node has come up with a quarter of its memory", INVENTORY, "has 504 GiB of memory.*peers", mark="small"
    ),
    "gpus-ecc-error": Damage(
        "a card has uncorrectable memory errors", HEALTH, "3 uncorrectable ECC", {"ecc_errors": 3}
    ),
    "gpus-remap-pending": Damage(
        "a card waits for a reset to remap a row", HEALTH, "row remapping is pending", {"remap_pending": "Yes"}
    ),
    "gpus-remap-failed": Damage(
        "a card has run out of spare rows", HEALTH, "row remapping has failed", {"remap_failure": "Yes"}
    ),
    "gpus-power-brake": Damage(
        "a failing power supply throttles a card", HEALTH, "throttled.*power brake", {"power_brake": "Active"}
    ),
    "gpus-overheating": Damage("a card has lost its cooling", HEALTH, "91 C", {"temperature": 91, "headroom": -4}),
    "gpus-narrow-link": Damage("a badly seated card has 4 of 16 PCIe lanes", HEALTH, "x4 of x16", {"width": 4}),
    "gpus-cuda-not-ready": Damage(
        "the fabric manager is down: nvidia-smi works and CUDA does not", COMPUTE, "SYSTEM_NOT_READY", mark="no-cuda"
    ),
    "gpus-no-libcuda": Damage(
        "work gets nvidia-smi but not the CUDA library", COMPUTE, r"libcuda\.so\.1", mark="no-libcuda"
    ),
    "gpus-broken-python": Damage(
        "one node's Python has lost a library", COMPUTE, "Python.*libpython", mark="no-python"
    ),
    "gpus-wrong-sums": Damage(
        "a card flips a bit and reports no error", COMPUTE, "results are wrong", mark="miscounts"
    ),
    "gpus-slow-node": Damage("one node copies at a quarter of the speed", COMMANDS, "under the floor", mark="slow"),
    "gpus-card-given-twice": Damage(
        "all exclusive work on a node lands on one card",
        EXCLUSIVE,
        "both got GPU-",
        mark="one-card-for-all",
        every_node=True,
    ),
    "gpus-not-confined": Damage(
        "work that asked for no GPU sees all of them", CONFINED, "no GPU.* sees 4", mark="leaks", every_node=True
    ),
}


def _checks(damage: Damage) -> Iterator[str]:
    """Machines have no isolation checks, and one without Python cannot even list its cards."""
    for system in NODES:
        if system != "machines" or damage.check not in (EXCLUSIVE, CONFINED):
            check = INVENTORY if (system, damage.mark) == ("machines", "no-python") else damage.check
            yield f"{system}/test_fleet.py::{check}"


FAULTS = [
    Fault(
        name,
        damage.summary,
        tuple(_checks(damage)),
        damage.says,
        apply=methodcaller("render"),
        mend=methodcaller("render"),
    )
    for name, damage in DAMAGE.items()
]
