"""The supervisor reads a process's phase while that process writes the next."""

import os

import pytest

from seatrial.fixtures import phases


@pytest.mark.parametrize("earlier", [0, 3])
@pytest.mark.parametrize("growing", ["", '{"what": "the ne'])
def test_the_last_whole_line_counts_however_long_it_is(tmp_path, earlier, growing):
    last = phases.Phase("the call", 5, check=f"a.py::test_b[{'é' * 100_000}]")
    for phase in [*[phases.Phase("the set-up", 1)] * earlier, last]:
        phases.publish(tmp_path, phase)
    with next(tmp_path.iterdir()).open("a") as file:
        file.write(growing)
    assert phases.read(tmp_path) == {os.getpid(): last}


@pytest.mark.parametrize("begun", ["", '{"what": "the call", "within": 5}'])
def test_a_process_has_no_phase_until_its_first_line_is_whole(tmp_path, begun):
    (tmp_path / "phase-7.jsonl").write_text(begun)
    assert phases.read(tmp_path) == {}


def test_a_run_may_remove_its_folder_just_as_the_supervisor_lists_it(tmp_path, monkeypatch):
    folder, scandir = tmp_path / "run", os.scandir
    folder.mkdir()
    monkeypatch.setattr(os, "scandir", lambda path: folder.rmdir() or scandir(path))
    assert phases.read(folder) == {}
    assert not folder.exists()
