"""A job's file of variables."""

import os
from pathlib import Path

import pytest

from seatrial.nightly import running


@pytest.fixture
def night(tmp_path, monkeypatch):
    """Runs a night whose commands only end with `code`, and gives its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {})

    def run(content, code=0):
        def seatrial(*_):
            return code

        seatrial.stopped = False
        Path("site.env").write_bytes(content)
        return running.main(["site", "--env-file=site.env"], "reports", lambda: seatrial)

    return run


@pytest.mark.parametrize(
    "content",
    [
        b"HOOK='a $b'\nFOLDER=/data\n",
        b"\xef\xbb\xbfHOOK='a $b'\r\nFOLDER=/data\r\n",
        b"# ours\n\nexport HOOK= 'a $b'\nFOLDER = /data # shared",
    ],
)
def test_it_is_read_as_people_save_it(night, content):
    night(content)
    assert (os.environ["HOOK"], os.environ["FOLDER"]) == ("a $b", "/data")


@pytest.mark.parametrize("line", [b"HOOK='https://chat.example/swordfish", b"https://chat.example/swordfish?a=b"])
def test_a_bad_line_is_named_and_not_shown(night, line, capsys):
    with pytest.raises(SystemExit, match="4"):
        night(b"FOLDER=/data\n\n" + line)
    assert capsys.readouterr().err == "nightly: site.env:3: write this line as NAME='value', with both quotes\n"


def test_a_refused_run_leaves_no_clean_up_to_finish(night, capsys):
    assert [night(b"", running.USAGE_ERROR) for _ in range(2)] == [4, 4]
    assert "did not finish its clean-up" not in capsys.readouterr().out
