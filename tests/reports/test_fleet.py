import pytest

from seatrial.records import GpuResult, NodeResult
from seatrial.reports import fleet


def merged(make, *sweeps):
    checks = [make.check(f"n{number}", nodes=[node]) for number, node in enumerate(sweeps)]
    (node,) = fleet.nodes_of(make.run(*checks)).values()
    return node


@pytest.mark.parametrize("order", [1, -1])
def test_a_node_and_its_cards_stand_as_the_worst_sweep_says(make, order):
    good = NodeResult("a", "passed", "fine", [GpuResult("0", "passed"), GpuResult("1", "passed")])
    bad = NodeResult("a", "failed", "ECC errors", [GpuResult("1", "failed")])
    node = merged(make, *[good, bad, NodeResult("a", "unproven")][::order])
    assert (node.standing, node.detail) == ("failed", "ECC errors")
    assert {gpu.id: gpu.standing for gpu in node.gpus} == {"0": "passed", "1": "failed"}


@pytest.mark.parametrize("order", [1, -1])
def test_cards_that_were_not_reached_are_counted_once(make, order):
    unreached = NodeResult("a", "unproven", "busy", [GpuResult("?", "unproven")] * 4)
    reached = NodeResult("a", "passed", "", [GpuResult("0", "passed")])
    assert [gpu.id for gpu in merged(make, *[unreached, unreached, reached][::order]).gpus] == list("0???")
