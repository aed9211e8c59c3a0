"""What the scheduler's own list says of its nodes. To be listed as healthy proves nothing."""

from seatrial import evidence
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.model import Node
from seatrial.errors import Failed, NodesFailed
from seatrial.text import listing


def record(nodes: list[Node]) -> list[Node]:
    """Give each node its row in the report, and return those that are down."""
    for node in nodes:
        evidence.node(node.for_launcher().as_listed())
    return [node for node in nodes if node.condition == "down"]


def require_none_down(system: Connection) -> None:
    """Raise `NodesFailed` if a node in scope is down, or `Failed` if the scheduler lists none."""
    nodes = system.nodes()
    if not nodes:
        hint = "Look at the scheduler's own listing, and at the partitions, queues and ignore_nodes in the profile."
        raise Failed(f"{system.scheduler.title} lists no node that is open to our user", hint=hint)
    down = record(nodes)
    if closed := [node for node in nodes if node.condition == "closed"]:
        evidence.caveat(listing(map(str, closed), 4, "; "))
    evidence.measure("nodes that take jobs", sum(node.usable for node in nodes), "nodes")
    if down:
        names = [node.name for node in down]
        raise NodesFailed(listing(map(str, down), separator="; "), nodes=names, hint=system.how_to_test(down))
