import copy
import json
import math
import os
from dataclasses import asdict
from pathlib import Path

import pytest

from seatrial import naming, reading, verdict
from seatrial.cli import main
from seatrial.errors import BadInput, Blocked
from seatrial.ledger import Ledger, Thing
from seatrial.records import Measurement, NodeResult
from seatrial.reports import history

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


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "verdict.json").write_text(json.dumps(SMALLEST))
    run = verdict.load(tmp_path)
    run.start = 1_800_000_000
    run.systems["kai"].facts["driver"] = "1"
    run.checks[0].measurements = [Measurement("rate", 2.0, "GB/s", 1.0)]
    run.checks[0].nodes = [NodeResult("gpu-1", "passed")]
    return run


def test_a_verdict_and_a_history_with_nan_in_them_open_without_that_measurement(tmp_path, run):
    data = asdict(run)
    data["checks"][0]["measurements"] += [{"name": "a", "value": math.nan}, {"name": "b", "value": -math.inf}]
    (tmp_path / "verdict.json").write_text(json.dumps(data))
    assert verdict.load(tmp_path) == run

    history.site_folder(tmp_path, run.site).mkdir(parents=True)
    (history.site_folder(tmp_path, run.site) / "a.json").write_text(json.dumps(data | {"run": "earlier1"}))
    assert [old.checks for old in history.before(run, tmp_path, pytest.fail)] == [run.checks]


def test_what_is_stored_is_strict_json_whatever_was_recorded(tmp_path, run):
    run.checks[0].measurements += [Measurement("a", math.nan), Measurement("b", 3, floor=math.inf)]
    run.notices.append("caf\udce9")
    verdict.save(run, tmp_path)
    history.add(run, tmp_path, pytest.fail)
    for file in (tmp_path / "verdict.json", *tmp_path.glob("history/*/*.json")):
        assert [m["name"] for m in strict(file.read_text())["checks"][0]["measurements"]] == ["rate", "b"]
        assert verdict.load(file).notices == run.notices


def places(data, path=()):
    yield path
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield from places(value, (*path, key))


def with_value(data, path, value):
    if not path:
        return value
    data = copy.copy(data)
    data[path[0]] = with_value(data[path[0]], path[1:], value)
    return data


@pytest.mark.parametrize(
    "hostile",
    [None, math.nan, "NaN", 10**400, 10**30, 1.7e308, -1.7e308, 5e-324, "\ud800\x00\x1b[2J[/]", "", "²", [[]], {}],
    ids=lambda value: ascii(value)[:12],
)
def test_compare_answers_or_refuses_whatever_value_stands_anywhere(tmp_path, run, capsys, hostile):
    good = asdict(run)
    (tmp_path / "good").write_text(json.dumps(good))
    bad, other = str(tmp_path / "bad"), str(tmp_path / "good")
    for path in places(good):
        (tmp_path / "bad").write_text(json.dumps(with_value(good, path, hostile)))
        for arguments in ([bad], ["--all", other, bad], [bad, bad], ["--json", bad, other]):
            code = main(["compare", *arguments])
            out, err = capsys.readouterr()
            assert "\x1b" not in out + err
            if code:
                assert (code, "bad is not a seatrial verdict" in err or "has schema" in err) == (4, True), path
                break
            assert strict(out) if "--json" in arguments else "Now" in out


def test_endless_deep_and_huge_files_are_refused_by_every_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(reading, "WRITER_WITHIN", 0)
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "deep").write_text('{"schema": ' + "[" * 100_000)
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", 2**30)
    (tmp_path / "tags").write_text("<nvidia_smi_log>" + "<a>" * 700_000 + "</nvidia_smi_log>")
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/verdict.json").symlink_to("/dev/zero")
    for command, file, cause in [
        ("compare", "/dev/zero", "is not a seatrial verdict"),
        ("compare", "fifo", "no program writes to it"),
        ("compare", "deep", "nested more than 50 levels"),
        ("compare", "huge", "over 512 MiB"),
        ("report", "reports", "is not a seatrial verdict"),
        ("gpus", "/dev/zero", "larger than 64 MiB"),
        ("gpus", "fifo", "no program writes to it"),
        ("gpus", "tags", "more than 600,000 tags"),
        ("plan --site", "huge", "too large for a profile"),
        ("plan --site", "deep", "nested too deeply"),
    ]:
        assert main([*command.split(), str(tmp_path / file)]) == 4
        assert cause in capsys.readouterr().err


def test_the_history_outlives_files_that_cannot_be_read_and_keeps_those_put_there_by_hand(tmp_path, run, monkeypatch):
    monkeypatch.setattr(reading, "WRITER_WITHIN", 0)
    monkeypatch.setattr(history, "RECENT", 1)
    folder = history.site_folder(tmp_path, run.site)
    folder.mkdir(parents=True)
    os.mkfifo(folder / "pipe.json")
    (folder / "baseline.json").write_text(json.dumps(asdict(run) | {"run": "baseline", "start": 1}))
    notices = []
    assert [old.run for old in history.add(run, tmp_path, notices.append)] == ["baseline"]
    assert notices == ["The history file pipe.json could not be read: it is a pipe, and no program writes to it."]
    assert (folder / "baseline.json").exists()


def test_a_ledger_that_cannot_be_written_to_blocks_before_anything_is_made(tmp_path, record):
    for path in (tmp_path / "wiped/ledger", Path("/dev/full")):
        with pytest.raises(Blocked, match="cannot write the run's ledger"):
            Ledger(path).record(Thing("a", "pod", "1"))
