"""What is known about a check and a run. `verdict.json` is these classes, field for field."""

from dataclasses import dataclass, field
from typing import Literal

SCHEMA = 1

Outcome = Literal["passed", "failed", "blocked", "waived", "not_applicable"]
Verdict = Literal["accepted", "rejected", "inconclusive"]
Tone = Literal["waiting", "running", "paused", "done", "bad"]
Standing = Literal["passed", "failed", "unproven"]


@dataclass
class Step:
    """One thing that a check did or waited for. Times are seconds since the epoch."""

    title: str
    start: float
    stop: float = 0.0
    ok: bool = False
    detail: str = ""


@dataclass
class Attachment:
    """Evidence as text: a log, a manifest, a command's output."""

    name: str
    text: str


@dataclass
class Measurement:
    """A number with its unit, and the floor that it was held to."""

    name: str
    value: float
    unit: str = ""
    floor: float | None = None


@dataclass
class Sample:
    """A number about one subject: a node, one of its cards, or the pair of it and a peer.

    Attributes:
        name: what was measured. Keep it the same from run to run.
        gpu: the card's UUID, if the number is one card's.
        peer: the other node, if the number is a pair's.
    """

    name: str
    value: float
    unit: str
    node: str
    gpu: str = ""
    peer: str = ""

    @property
    def subject(self) -> str:
        return self.node + (f", {self.gpu}" if self.gpu else "") + (f" to {self.peer}" if self.peer else "")


@dataclass
class Fault:
    """Something that is wrong with a node.

    Attributes:
        kind: a word for what is wrong, such as `count`, `driver`, `ECC` or `compute`.
        text: the same for people. Its wording may change in any release.
        gpus: the UUIDs of the cards at fault; none if it is the node as a whole.
    """

    node: str
    kind: str
    text: str
    gpus: list[str] = field(default_factory=list)


@dataclass
class Moment:
    """A pod or job (`lane`) entering a state, for the timeline."""

    at: float
    lane: str
    state: str
    tone: Tone


@dataclass
class GpuResult:
    """One card of a node."""

    id: str
    standing: Standing
    model: str = ""
    detail: str = ""


@dataclass
class NodeResult:
    """One node of a sweep. `unproven` is a node that could not be tried, with why in `detail`."""

    name: str
    standing: Standing
    detail: str = ""
    gpus: list[GpuResult] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


@dataclass
class CheckRecord:
    """A check, how it ended, and its evidence."""

    id: str
    system: str
    outcome: Outcome = "blocked"
    reason: str = ""
    seconds: float = 0.0
    hint: str = ""
    proves: str = ""
    markers: list[str] = field(default_factory=list)
    creates: list[str] = field(default_factory=list)
    gpus: int = 0
    rerun: str = ""
    start: float = 0.0
    waiver: str = ""
    steps: list[Step] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    timeline: list[Moment] = field(default_factory=list)
    nodes: list[NodeResult] = field(default_factory=list)
    retries: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    calls: dict[str, int] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    waived: Literal["", "failed", "blocked"] = ""
    """The outcome that the waiver covers."""

    def __post_init__(self) -> None:
        if self.outcome == "waived" and not self.waived:  # release 0.1.0 stored it only as the waiver's first word
            self.waived = "blocked" if self.waiver.startswith("blocked") else "failed"

    @property
    def is_preflight(self) -> bool:
        return "preflight" in self.markers


@dataclass
class SystemInfo:
    """What a preflight learned."""

    version: str = ""
    stand_in: bool = False
    simulated_gpus: bool = False
    facts: dict[str, str] = field(default_factory=dict)


@dataclass
class Selection:
    """How much of the suite a run covers. `expression` says all that narrowed it, and every report shows that.

    `deselected` has the ids of checks that were collected and then left out; `ignored`, paths that were not collected.
    """

    expression: str
    selected: int
    of: int
    deselected: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)


@dataclass
class RunRecord:
    """A whole run. `left_behind` is what could not be removed; `kept` is what `--keep-failed` spared."""

    schema: int
    run: str
    site: str
    verdict: Verdict
    selection: Selection
    systems: dict[str, SystemInfo]
    checks: list[CheckRecord]
    start: float = 0.0
    seconds: float = 0.0
    seatrial: str = ""
    stopped: str = ""
    notices: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    calls: dict[str, int] = field(default_factory=dict)
