"""A slip in what a site's check records fails that check, before it can spoil the reports."""

import pytest

from seatrial import Fault, GpuResult, NodeResult, NodesFailed, RankResult, evidence

RANK = RankResult("a", "", "", 0)


@pytest.mark.parametrize(
    "slip",
    [
        lambda: NodesFailed("bad", nodes=[RANK]),
        lambda: NodesFailed("bad", node=RANK),
        lambda: evidence.sample("rate", 1, node=RANK),
        lambda: evidence.curve("rate", [(0, 1)], node=RANK),
        lambda: evidence.node(NodeResult(RANK, "passed")),
    ],
)
def test_a_result_in_place_of_its_node_is_refused(record, slip):
    with pytest.raises(TypeError, match=r"such as result\.node, and not .*a RankResult"):
        slip()
    assert record.samples == record.curves == record.nodes == []


@pytest.mark.parametrize(
    ("row", "says"),
    [
        (NodeResult("a", "FAILED"), "passed or failed or unproven, not 'FAILED'"),
        (NodeResult("a", "passed", gpus=[GpuResult("GPU-1", "ok")]), "not 'ok'"),
        (NodeResult("a", "failed", cause="broken"), "unavailable, faulty, .* not 'broken'"),
        (NodeResult("a", "failed", faults=[Fault("a", "ECC", "bad", "GPU-1")]), r"write gpus=\['GPU-1'\]"),
    ],
)
def test_a_row_that_makes_no_sense_is_refused(record, row, says):
    with pytest.raises(ValueError, match=says):
        evidence.node(row)
    assert record.nodes == []


@pytest.mark.parametrize(("detail", "shown"), [("", "GPU-1: too hot; fan"), ("mine", "mine")])
def test_a_node_without_a_reason_gets_that_of_its_faults(record, detail, shown):
    faults = [Fault("a", "temperature", "too hot", ["GPU-1"]), Fault("a", "fan", "")]
    evidence.node(NodeResult("a", "failed", detail, faults=faults))
    assert record.nodes[0].detail == shown
