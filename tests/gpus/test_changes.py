"""What `compare` learns from the fleet's own rows, through the history."""

from seatrial import standings
from seatrial.fleet.fleet import Fleet
from seatrial.records import SCHEMA, RunRecord, Selection
from seatrial.reports import changes, history
from seatrial.reports.past import Past

from .fakes import Cluster


def test_a_new_driver_and_a_replaced_card_are_reported(make_run, record, tmp_path):
    cluster = Cluster(2, 2, 2)

    def night(number):
        run = make_run({"slurm": {"host": "local://"}})
        record.system, record.outcome, record.nodes = "slurm", "passed", []
        assert not Fleet(run, cluster).inventory().faults
        result = RunRecord(SCHEMA, f"run{number}", "site", "accepted", Selection("", 1, 1), {}, [record], number)
        result.nodes = standings.of_nodes([record], {}, run.profile)
        found = changes.find(Past(result, history.add(result, tmp_path / "reports", print)))
        return [(change.kind, change.subject, change.detail) for change in found]

    assert night(1) == night(2) == []
    cluster.drivers = dict.fromkeys(cluster.cards, "570.86.10")
    cluster.cards["gpu-2"][1] |= {"uuid": "GPU-new", "serial": "1654"}
    assert night(3) == [
        ("node changed", "Slurm: gpu-[1-3]", "driver: 550.54.15 → 570.86.10"),
        ("card replaced", "Slurm: gpu-2", "new: GPU-new (serial 1654)"),
    ]
