"""Which nodes a Topology leaves out, and where its gangs are tried."""

import pytest

from seatrial.clients.kai.domains import Room, Topology, room_beyond_a_domain, room_for_a_pair, unlabelled

HOST = "kubernetes.io/hostname"


def racks(*, levels=("rack", HOST), **nodes):
    """Each node is given as the values of its labels, widest first. `-` is a missing label."""
    labels = {
        node: {key: value for key, value in zip(levels, [*values.split(), node], strict=False) if value != "-"}
        for node, values in nodes.items()
    }
    return Topology("racks", list(levels), [], labels)


TWO = racks(a1="a", a2="a", b1="b", b2="b")
IDLE = dict.fromkeys(TWO.labels, 4)


def test_racks_of_one_name_in_two_zones_are_two_domains():
    topology = racks(levels=("zone", "rack"), one="east r1", two="west r1", lost="- r1")
    assert [topology.domain(node, "rack") for node in ("one", "two", "lost", "cpu")] == ["east/r1", "west/r1", "", ""]


@pytest.mark.parametrize(
    ("topology", "free", "room"),
    [
        (TWO, IDLE, Room("rack", {"a1": 1, "a2": 1}, {"b1": 1})),
        (TWO, {"a1": 1, "b2": 3}, Room("rack", {"b2": 2}, {"a1": 1})),
        (TWO, {"b1": 1, "b2": 1}, Room("rack", {"b1": 1, "b2": 1}, {})),
        (TWO, {"a1": 1, "b1": 1}, None),
        (racks(a1="a", a2="a"), IDLE, Room(HOST, {"a1": 2}, {"a2": 1})),
        (racks(a1="a", a2="-"), IDLE, Room("rack", {"a1": 2}, {})),
    ],
)
def test_a_pair_gets_room_in_one_domain_and_outside_it(topology, free, room):
    assert room_for_a_pair(topology, free, and_outside=True) == room


def test_a_budget_of_two_leaves_out_the_gpu_outside():
    assert room_for_a_pair(TWO, IDLE, and_outside=False).count == 2


@pytest.mark.parametrize(
    ("topology", "free", "room"),
    [
        (TWO, IDLE, Room("rack", {"a1": 4}, {"b1": 1})),
        (TWO, {"a1": 4, "a2": 2, "b1": 1, "b2": 4}, Room("rack", {"a2": 2}, {"b1": 1})),
        (racks(a1="a", a2="a"), IDLE, Room(HOST, {"a1": 4}, {"a2": 1})),
        (racks(levels=("rack",), a1="a", a2="a"), IDLE, None),
        (TWO, {"a1": 4}, None),
    ],
)
def test_the_smallest_gang_that_fits_no_domain_is_chosen(topology, free, room):
    assert room_beyond_a_domain(topology, free, most=free) == room


def test_without_a_delay_no_eviction_could_make_the_gang_fit():
    assert room_beyond_a_domain(TWO, {"a1": 3, "b1": 2}, most=IDLE) == Room("rack", {"a1": 3}, {"b1": 2})
    assert room_beyond_a_domain(TWO, {"a1": 2, "b1": 2}, most=IDLE) is None


@pytest.mark.parametrize(
    ("nodes", "each", "faults"),
    [
        ({"n1": "H100 ib", "n2": "GB200 nvl"}, False, {}),
        ({"n1": "H100 ib", "n2": "H100 nvl"}, False, {}),
        ({"n1": "H100 ib", "n2": "GB200 ib nvl"}, False, {}),
        ({"n1": "GB200 ib", "n2": "GB200 ib nvl"}, False, {"n1": ["nvl"]}),
        ({"n1": "H100", "n2": "H100 ib", "n3": "GB200 nvl"}, False, {"n1": ["ib"]}),
        ({"n1": "L4", "n2": "H100 ib"}, False, {"n1": ["ib", "nvl"]}),
        ({"n1": "H100 ib", "n2": "GB200 ib nvl"}, True, {"n1": ["nvl"]}),
    ],
)
def test_topologies_may_share_the_nodes_out(nodes, each, faults):
    labels = {node: dict.fromkeys(words.split()[1:], "x") for node, words in nodes.items()}
    topologies = [Topology(name, [name], [], labels) for name in ("ib", "nvl")]
    found = unlabelled(topologies, {node: words.split()[0] for node, words in nodes.items()}, each=each)
    assert {node: [topology.name for topology in missing] for node, missing in found.items()} == faults
