"""No file can hang a command or fill the memory."""

import json
import os
import subprocess
import threading
import time
import tracemalloc
from pathlib import Path

import pytest

from seatrial import reading
from seatrial.errors import BadInput


def read(path, limit=100):
    return reading.read_bytes(Path(path), limit=limit, what="note")


def read_json(path, **options):
    return reading.read_json(Path(path), limit=2**28, what="note", **options)


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def test_a_file_is_read_up_to_its_limit(tmp_path):
    (tmp_path / "a").write_bytes(b"x" * 100)
    assert read(tmp_path / "a") == b"x" * 100
    assert read("/dev/null") == b""
    for path, limit, message in [
        (tmp_path / "a", 99, "too large for a note"),
        ("/dev/zero", 2_000_000, "over 2 MB"),
        (tmp_path, 100, "Is a directory"),
        (tmp_path / "absent", 100, "cannot read the note .*No such file"),
        ("a\0b", 100, "null byte"),
    ]:
        with pytest.raises(BadInput, match=message):
            read(path, limit)


def test_a_pipe_without_a_writer_is_refused(fifo, monkeypatch):
    monkeypatch.setattr(reading, "WRITER_WITHIN", 0.1)
    with pytest.raises(BadInput, match="no program writes to it"):
        read(fifo)


def test_a_pipe_that_never_ends_is_refused(fifo, monkeypatch):
    monkeypatch.setattr(reading, "WHOLE_WITHIN", 0.2)
    with fifo.open("r+b", buffering=0), pytest.raises(BadInput, match="did not end"):
        read(fifo)


def test_a_writer_may_come_late(fifo, monkeypatch):
    monkeypatch.setattr(reading, "WRITER_WITHIN", 60)
    threading.Timer(0.3, fifo.write_bytes, [b"late"]).start()
    assert read(fifo) == b"late"


@pytest.mark.parametrize(("script", "text"), [("sleep .3; printf a; sleep .2; printf b", b"ab"), ("true", b"")])
def test_process_substitution_is_read_however_slow_its_start(script, text, monkeypatch):
    monkeypatch.setattr(reading, "WRITER_WITHIN", 0)
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as writer:
        time.sleep(0.05)
        assert read(f"/dev/fd/{writer.stdout.fileno()}") == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_brackets_in_text_are_not_nesting_wherever_the_file_is_split(tmp_path, monkeypatch, encoding):
    data = {"a": ['\\"[' * 60, "\\", "é[" * 60, '"', "{" * 60], "b": [[1.5, 2]] * 60}
    (tmp_path / "a").write_text(json.dumps(data, ensure_ascii=False), encoding=encoding)
    for size in (4, 5, 7, 64):
        monkeypatch.setattr(reading, "_CHUNK", size)
        assert read_json(tmp_path / "a") == data


def test_numbers_that_json_does_not_have_are_missing(tmp_path):
    (tmp_path / "a").write_text(f"[NaN, -Infinity, 1e999, {'9' * 5000}, 7]")
    assert read_json(tmp_path / "a") == [None, None, None, None, 7]


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (b'{"schema":' + b"[" * 100_000, "nested more than 50"),
        (b'{"kind": 1', "does not begin"),
        (b"{\xff\xff", "not JSON"),
    ],
    ids=["deep", "other", "binary"],
)
def test_a_large_wrong_file_is_refused_without_being_loaded(tmp_path, start, message):
    (tmp_path / "a").write_bytes(start)
    os.truncate(tmp_path / "a", 200 * 2**20)
    tracemalloc.start()
    try:
        with pytest.raises(reading.Malformed, match=message):
            read_json(tmp_path / "a", keys=("schema",))
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


def test_values_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_VALUES", 1000)
    (tmp_path / "a").write_text(json.dumps([0] * 1001))
    with pytest.raises(reading.Malformed, match="more than 1,000 values"):
        read_json(tmp_path / "a")


def test_an_endless_device_does_not_fill_the_memory():
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match="over 100 MiB"):
            read("/dev/zero", 100 * 2**20)
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
