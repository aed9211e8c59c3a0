"""What is known about a check and a run. `verdict.json` is these classes, field for field."""

from dataclasses import dataclass, field
from typing import Literal

SCHEMA = 1

Outcome = Literal["passed", "failed", "blocked", "waived", "not_applicable"]
Verdict = Literal["accepted", "rejected", "inconclusive"]
Tone = Literal["waiting", "running", "paused", "done", "bad"]
Standing = Literal["passed", "failed", "unproven"]
NodeStanding = Literal["passed", "failed", "unproven", "waived"]
Cause = Literal[
    "",
    "unavailable",  # failed: down, not ready, drained, or declared and absent
    "faulty",  # failed: a check found a fault in it
    "closed",  # unproven, and the verdict is inconclusive: cordoned, in maintenance
    "no_access",  # the same: the site refused our work
    "suspect",  # the same: it or another node is at fault, and the two could not be told apart
    "busy",
    "asleep",
    "not_reached",  # our time or budget ran out
    "not_sampled",
    "not_selected",  # no selected check judges it
    "reserved",  # set aside for other work
]

UNREACHED = "?"  # the id of a card that no probe ran on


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
class Curve:
    """A number about one node over time. `points` are seconds since the start, each with its value."""

    name: str
    unit: str
    node: str
    points: list[tuple[float, float]]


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
    serial: str = ""


@dataclass
class NodeResult:
    """One node of a sweep. It has `passed` only if our work ran on it; `unproven` has why in `detail`.

    Attributes:
        standing: `passed`, `failed` or `unproven`. A card has the same three.
        detail: the reason that the reports show. By default, the texts of its faults.
        cause: why it failed or is unproven, such as `faulty` or `busy`; of a node that passed, why some of its cards
            were not covered.
        facts: what it is built of, such as `driver` or `kernel`, for `seatrial compare` to follow.
    """

    name: str
    standing: Standing
    detail: str = ""
    gpus: list[GpuResult] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    cause: Cause = ""
    facts: dict[str, str] = field(default_factory=dict)


@dataclass
class NodeRecord:
    """A node's one standing in a run, from all the checks that looked at it.

    Attributes:
        cause: empty if it passed. A waived node keeps the cause that it would have failed or been unproven for.
        reason: the same for people, with the scheduler's own words.
        excuse: why it does not hold back the verdict all the same: its waiver, or `max_unavailable`.
        checks: the ids of the checks that gave it this standing.
        last_proven: when the last run in which it passed started, this one included; None if the history has none.
    """

    system: str
    name: str
    standing: NodeStanding
    cause: Cause = ""
    reason: str = ""
    excuse: str = ""
    checks: list[str] = field(default_factory=list)
    gpus: list[GpuResult] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)
    last_proven: float | None = None

    @property
    def rejects(self) -> bool:
        return self.standing == "failed" and not self.excuse

    @property
    def leaves_doubt(self) -> bool:
        """Whether it makes any run inconclusive. With `--nodes`, so does every node that has not passed."""
        return self.standing == "unproven" and self.cause in ("closed", "no_access", "suspect") and not self.excuse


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
    blamed: list[str] = field(default_factory=list)
    """The nodes because of which it failed, if nothing else was wrong."""
    curves: list[Curve] = field(default_factory=list)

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
    nodes: str = ""
    """What `--nodes` named."""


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
    nodes: list[NodeRecord] = field(default_factory=list)
