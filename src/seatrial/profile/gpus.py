"""The `gpus` section."""

import re
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema, model_validator

from seatrial import registry
from seatrial.profile.batch import Host
from seatrial.profile.fields import Duration, Section, SystemSection, Word
from seatrial.profile.load import LoadSection

SCHEDULERS = tuple(entry.name for entry in registry.BUILT_IN if entry.fleet)
"""seatrial's own. `registry.swept()` has those of plugins too."""

_MIB = {"": 1.0, "mi": 1.0, "mib": 1.0, "gi": 1024.0, "gib": 1024.0}


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _mebibytes(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([a-z]*)", value.strip().lower())
    if not match or match[2] not in _MIB:
        raise ValueError("expected a size as nvidia-smi gives it, such as 81559MiB or 80GiB")
    return round(float(match[1]) * _MIB[match[2]])


def _host_size(value: object) -> object:
    """A bare number would be read as MiB, which every node has."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([mgt])ib?", str(value).strip().lower())
    if not match:
        raise ValueError("expected a size with its unit, such as 512GiB or 2TiB")
    return round(float(match[1]) * 1024 ** "mgt".index(match[2]))


def _watts(value: object) -> object:
    return value.strip().removesuffix("W").strip() if isinstance(value, str) else value


def _percent(value: object) -> object:
    return value.strip().removesuffix("%") if isinstance(value, str) else value


def _one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    if groups != 1:
        raise ValueError(r"expected one group in parentheses around the number, as in 'Bandwidth: ([\d.]+)'")
    return pattern


def _ssh_template(template: str) -> str:
    if "{node}" not in template:
        raise ValueError("expected an address with {node} in it, such as ssh://tester@{node}")
    return template


def _swept(system: str) -> str:
    if system not in registry.swept():
        raise ValueError(f"expected one of {', '.join(registry.swept())}")
    return system


def _fits(node: str, pattern: str) -> bool:
    if "." in node:
        return fnmatchcase(node, pattern) or fnmatchcase(node, f"{pattern}.*")
    return fnmatchcase(node, pattern) or pattern.startswith(f"{node}.")


def _list_the_schedulers(schema: dict[str, Any]) -> None:
    schema["enum"] = registry.swept()


Scheduler = Annotated[str, AfterValidator(_swept), Field(json_schema_extra=_list_the_schedulers)]
Patterns = Annotated[
    list[Word],
    Field(min_length=1),
    BeforeValidator(_as_list),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]
Mebibytes = Annotated[int, Field(gt=0), BeforeValidator(_mebibytes), WithJsonSchema({"type": ["integer", "string"]})]
HostSize = Annotated[
    int,
    Field(gt=0),
    BeforeValidator(_host_size),
    PlainSerializer(lambda size: f"{size}MiB"),
    WithJsonSchema({"type": "string"}),
]
Watts = Annotated[
    float, Field(gt=0, le=100_000), BeforeValidator(_watts), WithJsonSchema({"type": ["number", "string"]})
]
Percent = Annotated[
    float, Field(ge=0, le=100), BeforeValidator(_percent), WithJsonSchema({"type": ["number", "string"]})
]


class NodeChoice(Section):
    """Something that holds for some of the GPU nodes."""

    system: Scheduler | None = None
    """The scheduler whose nodes are meant. By default, any."""

    nodes: Patterns = Field(default=["*"])
    """Node names, or patterns such as `gpu-*`. A domain may be left out on either side."""

    group: Word | None = None
    """An instance type, a pool, or both, as in `g5.xlarge, training`. It suits nodes that come and go."""

    def covers(self, system: str, node: str, group: str = "") -> bool:
        """`group` is the node's instance type and pool."""
        if self.group and not {word.strip() for word in self.group.split(",")} <= set(group.split(", ")):
            return False
        if self.system not in (None, system):
            return False
        names, hosts, patterns = self._by_kind
        parts = node.split(".")
        is_named = node in hosts or any(".".join(parts[: end + 1]) in names for end in range(len(parts)))
        return is_named or any(_fits(node, pattern) for pattern in patterns)

    @cached_property
    def _by_kind(self) -> tuple[set[str], set[str], list[str]]:
        """The plain names, of which `init` may list thousands; the same without their domains; and the patterns."""
        patterns = [each for each in self.nodes if re.search(r"[*?[]", each)]
        names = set(self.nodes).difference(patterns)
        return names, {name.partition(".")[0] for name in names}, patterns


class NodeGroup(NodeChoice):
    """Nodes that are built alike. A node belongs to the first group that matches it."""

    node_count: int | None = Field(default=None, ge=1)
    """How many nodes the group has at least. By default one or, where `group` is given, none."""

    count: int | None = Field(default=None, ge=1)
    """GPUs in each node."""

    model: Word | None = None
    """The cards' name, or whole words of it: `H100` matches `NVIDIA H100 80GB HBM3`."""

    memory: Mebibytes | None = None
    """Memory of each card, such as `81559MiB` or `80GiB`. Up to 7% less passes, since ECC takes its share."""

    driver: Word | None = None
    """The driver's version, or its leading numbers: `550` matches `550.54.15`."""

    pcie_width: int | None = Field(default=None, ge=1, le=32)
    """PCIe lanes that each card must have. By default, a narrow link is a fault only beside wider peers."""

    host_memory: HostSize | None = None
    """The least memory of each node, such as `2TiB`. Up to 7% less passes, since the kernel takes its share."""

    cpus: int | None = Field(default=None, ge=1)
    """The least CPUs of each node, as Linux counts them: a core with two threads is two."""

    kernel: Word | None = None
    """The kernel's release, or its start: `5.15` matches `5.15.0-91-generic`."""

    vbios: Word | None = None
    """The cards' firmware version, such as `96.00.74.00.01`."""

    ecc: bool | None = None
    """Whether ECC is on in each card."""

    mig: bool | None = None
    """Whether MIG is on in each card."""

    power_limit: Watts | None = None
    """The power limit of each card, such as `700W`."""

    max_clock_offset: Duration | None = None
    """How far a node's clock may be from those of the other nodes. By default, more than 30 seconds is a note."""

    nvlinks: int | None = Field(default=None, ge=0)
    """NVLinks that must be up on each card, such as 18 on an H100 SXM. By default, as many as its peers have."""

    rdma_ports: int | None = Field(default=None, ge=0)
    """InfiniBand or RoCE ports that must be active in each node. By default, as many as its peers have."""

    rdma_rate: float | None = Field(default=None, gt=0)
    """The least rate of those ports, in Gb/s. Slower ports, such as those for storage, are not counted."""

    @model_validator(mode="after")
    def _a_rate_needs_ports(self) -> "NodeGroup":
        if self.rdma_rate and not self.rdma_ports:
            raise ValueError("rdma_rate needs rdma_ports, the number of ports that must have that rate")
        return self


class SiteCommand(NodeChoice):
    """A command of the site's own, run on each node with the node's free GPUs. It must exit 0."""

    name: Word
    """What it measures, for reports."""

    run: Word
    """A POSIX shell command."""

    pattern: Annotated[Word, AfterValidator(_one_group)] | None = None
    """A regular expression whose one group is the number. Of several matches, the lowest counts."""

    unit: str = ""
    """The number's unit."""

    floor: float | None = None
    """The least that the number may be."""

    gpus: int | None = Field(default=None, ge=1)
    """GPUs that it needs; nodes with fewer free count as busy. Set it if the number depends on how many it has."""

    timeout: Duration = 300
    """How long it may run on one node."""

    @model_validator(mode="after")
    def _a_floor_needs_a_number(self) -> "SiteCommand":
        if self.floor is not None and self.pattern is None:
            raise ValueError("floor needs a pattern that finds the number in the output")
        return self


class DriverPods(Section):
    """Pods, one on each node, in which `nvidia-smi` sees every card."""

    namespace: Word = "gpu-operator"
    """Their namespace."""

    selector: Word = "app=nvidia-driver-daemonset"
    """Their labels. With the default, pods with `app.kubernetes.io/component=nvidia-driver` are found too."""

    container: Word | None = None
    """The container to run it in. By default, the first."""


class GpusSection(Section):
    """What to expect of the GPU hardware."""

    inventory: list[NodeGroup] = Field(default_factory=list)
    """What was bought. What is not declared here is compared between nodes with the same GPUs."""

    commands: list[SiteCommand] = Field(default_factory=list)
    """The site's own tests: a CUDA sample, DCGM, a bandwidth test."""

    min_coverage: Percent = 0
    """The share of all GPUs, in percent, that a sweep must reach; under it, or with none, the check is blocked."""

    sample: int | None = Field(default=None, ge=1)
    """Visit only this many nodes: those that have gone longest without proof."""

    at_once: int = Field(default=8, ge=1, le=128)
    """The most nodes visited side by side. `gpu_budget` limits this too."""

    sweep_time: Duration = 600
    """After this long a sweep starts on no more nodes, and counts the rest as not reached."""

    probe_time: Duration = 120
    """How long `nvidia-smi`, and then the CUDA probe, may run on one node."""

    max_temperature: float | None = Field(default=None, gt=0)
    """The highest core temperature in degrees Celsius. The card's own limit always holds; 90 if it gives none."""

    max_retired_pages: int = Field(default=59, ge=0)
    """The most memory pages that a card may have retired."""

    confined: bool = True
    """Work is kept from cards that it was not given. With `false`, hiding them by CUDA_VISIBLE_DEVICES is enough."""

    strict_isolation: bool = False
    """It is a fault, not a note, if a pod gets GPUs by setting NVIDIA_VISIBLE_DEVICES=all, as CUDA images do."""

    python: Word | None = None
    """The Python that runs the CUDA probe on the nodes. By default, the first that is found there."""

    image: Word | None = None
    """The image for the sweeps' pods, instead of `kubernetes.image`. The CUDA probe needs Python in it."""

    ssh: Annotated[Host, AfterValidator(_ssh_template)] | None = None
    """Read busy cards over ssh, without allocating them: an address such as `ssh://tester@{node}`."""

    driver_pods: DriverPods | None = None
    """On Kubernetes, read busy cards by exec in the driver's pods. `{}` fits NVIDIA's GPU Operator."""

    stand_in: bool = False
    """Simulated GPUs come with an imitation of `nvidia-smi` and CUDA, so check them anyway. Every report says so."""

    load: LoadSection | None = None
    """Load on every card. `{}` turns it on."""

    def skips(self, system: SystemSection | None) -> bool:
        """Whether the system has no hardware to check, nor a stand-in for it."""
        return bool(system and system.simulated_gpus) and not self.stand_in

    def group_of(self, system: str, node: str, group: str = "") -> NodeGroup | None:
        return next((each for each in self.inventory if each.covers(system, node, group)), None)
