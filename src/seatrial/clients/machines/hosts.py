"""What a look at each host showed, and what follows from it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from seatrial import blame
from seatrial.errors import DidNotStart, Trouble
from seatrial.launcher import Node
from seatrial.profile.gpus import GpusSection
from seatrial.records import Cause
from seatrial.text import last, plural, printable


@dataclass(frozen=True)
class Host:
    """One host. With a `cause` it takes no work, for the reason in `problem`; else `problem` is why it has no cards.

    Attributes:
        broken: it shows no card, and has some or may well have: nvidia-smi fails, or the PCI bus has them.
    """

    name: str
    cards: list[str] = field(default_factory=list)
    free: int = 0
    model: str = ""
    system: str = ""
    problem: str = ""
    broken: bool = False
    cause: Cause = ""
    hint: str = ""

    @classmethod
    def of(cls, name: str, answer: Mapping[str, Any] | Trouble, *, peers_ran: bool) -> "Host":
        if isinstance(answer, Trouble):
            cause = "unavailable" if isinstance(answer, DidNotStart) else blame.cause_of(answer, peers_ran=peers_ran)
            return cls(name, problem=printable(answer.reason), cause=cause, hint=answer.hint)
        cards, on_the_bus = answer["cards"], answer["on_the_bus"]
        problem = printable(answer.get("problem", ""), 400).replace("\n", " ")
        if problem and on_the_bus:
            problem += f" (its PCI bus has {plural(on_the_bus, 'NVIDIA card')})"
        return cls(
            name,
            [card["uuid"] for card in cards],
            sum(not card["busy"] for card in cards),
            last(cards[0]["model"], 200) if cards else "",
            answer["system"],
            problem,
            bool(problem and (answer["broken"] or on_the_bus)),
        )

    def as_node(self) -> Node:
        """For work that needs no card, which also runs where nvidia-smi does not."""
        advice = f". {self.hint}" if self.cause == "no_access" else ""
        unusable = self.problem + advice if self.cause else ""
        return Node(self.name, len(self.cards), 0, unusable, self.model, False, self.cause == "unavailable", self.cause)


def gpu_nodes(hosts: Sequence[Host], settings: GpusSection) -> list[Node]:
    """The hosts that have GPUs or should have. One that shows none counts as built like most of the others."""
    builds = Counter((len(host.cards), host.model) for host in hosts if host.cards)
    count, model = builds.most_common(1)[0][0] if builds else (0, "")
    nodes = []
    for host in hosts:
        node, group = host.as_node(), settings.group_of("machines", host.name)
        if host.cards:
            nodes.append(node)
        elif builds or group or host.broken:
            node = replace(node, gpus=group.count if group and group.count else count, kind=model)
            nodes.append(node if host.cause else replace(node, unusable=host.problem, cause="faulty"))
    return nodes
