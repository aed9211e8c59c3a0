import json

import pytest

from seatrial import naming, verdict
from seatrial.errors import BadInput
from seatrial.ledger import Ledger, Thing

SMALLEST = {
    "schema": 1,
    "run": "a1234567",
    "site": "staging",
    "verdict": "rejected",
    "selection": {"expression": "-m gpu", "selected": 18, "of": 90},
    "systems": {"kai": {"version": "v0.17.0", "stand_in": False}},
    "checks": [{"id": "kai/test_a.py::test_a", "system": "kai", "outcome": "failed", "reason": "why", "seconds": 3.1}],
}


def test_a_verdict_with_only_the_required_keys_opens(tmp_path):
    (tmp_path / "verdict.json").write_text(json.dumps(SMALLEST))
    assert verdict.headline(verdict.load(tmp_path)) == "rejected, 18 of 90 checks (-m gpu)"


@pytest.mark.parametrize(
    ("content", "cause"), [("{", "not JSON"), ("{}", "not a seatrial verdict"), ('{"schema": 2}', "has schema 2")]
)
def test_any_other_file_is_refused(tmp_path, content, cause):
    (tmp_path / "verdict.json").write_text(content)
    with pytest.raises(BadInput, match=cause):
        verdict.load(tmp_path)


def test_a_ledger_entry_cut_short_by_a_kill_spoils_no_other(tmp_path, record):
    ledger = Ledger(tmp_path / "ledger")
    first, gone = ledger.record(Thing("a", "pod", "1")), ledger.record(Thing("a", "pod", "2"))
    with (tmp_path / "ledger").open("a") as file:
        file.write('\n{"schema": 1, "ev')
    shared = ledger.record(Thing("a", "namespace", "3"), shared=True)
    ledger.strike([gone])
    assert ledger.pending() == [shared, first]
    assert ledger.pending(record.id) == [first]


def test_a_name_carries_its_run_and_expiry_and_is_a_dns_label():
    stamp = naming.Stamp(naming.new_run_id(), 1_900_000_000)
    name = naming.make_name(stamp, "Some_very long; purpose")
    assert naming.read_name(name) == stamp
    assert name.endswith("-some-very-long")
    assert naming.read_name("seatrial-queue") is None
