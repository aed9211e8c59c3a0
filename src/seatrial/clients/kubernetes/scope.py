"""Which of a cluster's nodes a run is about."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from seatrial import evidence
from seatrial.clients.kubernetes import nodes, states
from seatrial.clients.kubernetes.api import PAGE, Api, Forbidden
from seatrial.clients.kubernetes.devices import Offer
from seatrial.clients.kubernetes.dra import Dra
from seatrial.clients.kubernetes.nodes import GpuNode
from seatrial.clients.kubernetes.resources import NODES, Json, dig
from seatrial.errors import Busy, Failed, NotAllowed, Unreachable
from seatrial.launcher import Node
from seatrial.run import Run

_LISTING = "kubernetes-nodes"


def good_until(began: float, count: int) -> float:
    """Until when a list that has just been read may be used again: as long as it took, for each page of nodes."""
    return time.time() + count / PAGE * (time.time() - began)


class Scope:
    """The nodes within `node_selector`, less the ignored, virtual and in transit; with `--nodes`, the named ones."""

    def __init__(self, run: Run, api: Api) -> None:
        assert run.profile.kubernetes
        self._run, self._api, self._section = run, api, run.profile.kubernetes
        self.dra = Dra(run, api)
        self.named = bool(run.profile.only_nodes)
        partner = run.profile.fabric.partner if run.profile.fabric else None
        self.partner = partner if partner and self.named and self.leaves_out(partner) else ""
        """`fabric.partner`, if `--nodes` leaves it out. Its room is counted, and only the fabric checks use it."""

    def has(self, node: Json) -> bool:
        """For a node that `node_selector` selects."""
        if self.leaves_out(node["metadata"]["name"]):
            return False
        if self.named:
            return True
        offer = self.dra.offer_of(node)
        is_in_transit = states.is_in_transit(node, self._section, offer.cards if offer else None)
        return not (is_in_transit or states.is_virtual(node, self._section))

    def leaves_out(self, name: str) -> bool:
        return self._run.profile.leaves_out("kubernetes", name)

    def require(self, name: str) -> None:
        """Raise `NotAllowed` if the profile or `--nodes` keeps our pods off that node."""
        if self.leaves_out(name) and not (name == self.partner and "fabric" in evidence.current().markers):
            why = "--nodes does not name it" if self.named else "it is in kubernetes.ignore_nodes"
            raise NotAllowed(f"no pod goes to {name}: {why}", node=name)

    def objects(self) -> Iterator[Json]:
        """The nodes in scope as they are now, with or without GPUs."""
        return filter(self.has, nodes.selected_nodes(self._api, self._section))

    def read(self, node: Json) -> GpuNode | None:
        """None unless it is a GPU node, which a named node is taken to be."""
        is_named = self.named and not self.leaves_out(node["metadata"]["name"])
        return nodes.read_node(node, self._section, named=is_named, dra=self.dra.offer_of(node))

    def describe(self, node: Json, *, named: bool = False) -> Node:
        """A node with or without GPUs."""
        return nodes.describe_any(node, self._section, named=named, dra=self.dra.offer_of(node))

    def offer_to_claim(self, name: str) -> Offer | None:
        """None unless a pod of ours gets its GPUs on that node through DRA."""
        node = self.gpu_nodes.get(name)
        if name == self.partner and name in self.dra.offers and (raw := nodes.find_node(self._api, name)):
            node = self.read(raw)
        return node.dra if node and node.by_claim else None

    def gpu_nodes_now(self) -> list[GpuNode]:
        """Those whose room is counted: the ones in scope, and the partner."""
        found = nodes.selected_nodes(self._api, self._section)
        counted = (raw for raw in found if self.has(raw) or raw["metadata"]["name"] == self.partner)
        return [node for raw in counted if (node := self.read(raw))]

    def gpu_nodes_lately(self) -> list[GpuNode]:
        """As `gpu_nodes_now`, but from the run's one list while that is new. To list a large cluster is costly."""
        if not self.partner and self._run.has_done(_LISTING) and time.time() < self._listing["until"]:
            return list(self.gpu_nodes.values())
        return self.gpu_nodes_now()

    @cached_property
    def gpu_nodes(self) -> dict[str, GpuNode]:
        """By name, from the run's one list."""
        stored = self._listing["gpu_nodes"]
        return {node["name"]: GpuNode(**node | {"dra": node["dra"] and Offer(*node["dra"])}) for node in stored}

    @property
    def ignored_hostnames(self) -> list[str]:
        """Of the nodes that `ignore_nodes` names, from the same list."""
        return list(self._listing["ignored"])

    def outside(self) -> list[Node]:
        """The rest of the cluster, as it is now."""
        rest = (raw for raw in self._api.items(NODES) if raw["metadata"]["name"] not in self.gpu_nodes)
        return [self.describe(raw) for raw in rest if not (self._selects(raw) and self.has(raw))]

    @contextmanager
    def excusing_departures(self) -> Iterator[None]:
        """Work that failed on a node that an autoscaler or the cloud has taken away meanwhile is no fault."""
        try:
            yield
        except Failed as trouble:
            if isinstance(trouble, Unreachable) or not trouble.node or not self._has_left(trouble.node):
                raise
            raise Busy(
                f"{trouble.node} is being removed from the cluster: {trouble.reason}", node=trouble.node
            ) from None

    def _has_left(self, name: str) -> bool:
        with suppress(Forbidden):
            node = nodes.find_node(self._api, name)
            return states.is_leaving(node) if node else name in self.gpu_nodes and self.gpu_nodes[name].comes_and_goes
        return False

    def _selects(self, node: Json) -> bool:
        return bool(self._section.node_selector.items() <= dig(node, "metadata", "labels", default={}).items())

    @cached_property
    def _listing(self) -> Json:
        return self._run.once(_LISTING, self._list)

    def _list(self) -> Json:
        found, ignored, began = [], [], time.time()
        for raw in nodes.selected_nodes(self._api, self._section):
            name = raw["metadata"]["name"]
            if self.has(raw) and (node := self.read(raw)):
                found.append(node)
            elif self.leaves_out(name) and not self.named:
                ignored.append(dig(raw, "metadata", "labels", nodes.HOSTNAME, default=name))
        silent = {node.name for node in found if not (node.allocatable or node.other_route or node.dra)}
        if untried := silent & self.dra.offers.keys():
            found = [replace(node, other_route=states.THROUGH_DRA) if node.name in untried else node for node in found]
        until = good_until(began, len(found))
        return {"gpu_nodes": [vars(node) for node in found], "ignored": ignored, "until": until}
