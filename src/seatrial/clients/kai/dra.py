"""Keeps KAI's checks off the nodes that give out GPUs only through DRA: their pods ask for `gpu_resource`."""

from collections.abc import Iterator
from dataclasses import replace

from seatrial import evidence
from seatrial.allocator import Need
from seatrial.clients.kubernetes.system import Kubernetes
from seatrial.errors import NotApplicable
from seatrial.launcher import Node
from seatrial.systems import Finding
from seatrial.text import listing


def keep_off(need: Need, cluster: Kubernetes) -> Need:
    """`need`, among the nodes with a device plugin. Raise `NotApplicable` if all that it may take use DRA."""
    meant = [node for node in cluster.gpu_nodes() if not need.among or node.name in need.among]
    if need.node or not need.count or not any(node.by_claim for node in meant):
        return need
    if not (others := tuple(node.name for node in meant if node.capacity and not node.by_claim)):
        evidence.caveat(f"KAI's scheduling of GPUs is not proven: {_why(cluster)}")
        raise NotApplicable(_why(cluster))
    return replace(need, among=others)


def as_kai_has_it(cluster: Kubernetes, node: Node) -> Node:
    if node.unusable or not cluster.scope.offer_to_claim(node.name):
        return node
    return replace(node, unusable="it gives out GPUs only through DRA; use the `kubernetes` launcher", cause="reserved")


def examine(cluster: Kubernetes) -> Iterator[Finding]:
    if names := [node.name for node in cluster.gpu_nodes() if node.by_claim]:
        text = f"KAI is not tested on {listing(names)}: {_why(cluster)}"
        yield Finding("warning", text, "The checks of `kubernetes` still prove those nodes and their GPUs.")


def _why(cluster: Kubernetes) -> str:
    return f"the nodes give out GPUs only through DRA, and KAI's checks ask for {cluster.section.gpu_resource}"
