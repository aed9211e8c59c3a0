"""Bad profiles and unusable folders get a clear error: never a traceback, and never exit 1."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from seatrial import cli
from seatrial.cli import schema
from seatrial.errors import Unreachable
from seatrial.profile import load_profile

QUEUE = "queue:\n  url: http://queue.invalid\n"
LONG = "x" * 5000
BAD = {
    "unknown home in extends": ("extends: ~nobody-has-this/a.yaml", "there is no profile"),
    "unknown home in a path": (QUEUE + "  token_file: ~nobody-has-this/a", "home folder"),
    "empty extends": ("extends: ${UNSET_ONE:-}", "extends is empty"),
    "long extends": (f"extends: {LONG}.yaml", "there is no profile"),
    "long name in extends": (f"extends: {LONG}", "there is no site"),
    "long chain": ("extends: chain-0", "more than 100 files"),
    "loop of links": ("extends: loop.yaml", "there is no profile"),
    "NUL in extends": ('extends: "a\\0.yaml"', "NUL"),
    "NUL in a command": ('slurm: {host: "local://", setup: "a\\0"}', "NUL"),
    "NUL in a host": ("slurm: {host: a%00b}", "expected a host"),
    "half a character": (QUEUE + 'name: "\\ud800"', "name: "),
    "half a character in a path": (QUEUE + '  ca_file: "\\ud800"', "ca_file: "),
    "half a character in extends": ('extends: "~\\ud800"', "extends: "),
    "large number": (QUEUE + "gpu_budget: " + "9" * 400, "too large"),
    "huge number": (QUEUE + "gpu_budget: " + "9" * 5000, "too large"),
    "huge duration": (QUEUE + "timeouts: {call: 1e999}", "expected a duration"),
    "huge timeout of a host": ("slurm: {host: 'ssh://a?timeout=" + "9" * 5000 + "'}", "whole number"),
    "long path": (QUEUE + f"  token_file: {LONG}", "too long"),
    "endless token": (QUEUE + "  token_file: /dev/zero", "not a file"),
    "token in a pipe": (QUEUE + "  token_file: pipe", "not a file"),
    "huge token": (QUEUE + "  token_file: huge", "over 1 MiB"),
    "long arguments": ("slurm: {host: a, submit_args: " + "x" * 200_000 + "}", "too long for a command line"),
    "aliases of a long text": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 300}]", "characters long"),
    "many unknown keys": (QUEUE + "".join(f"k{n}: 1\n" for n in range(3000)), "and 2,980 more"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    for number in range(1200):
        (folder / f"chain-{number}.yaml").write_text(f"extends: chain-{number + 1}")
    (folder / "loop.yaml").symlink_to("loop.yaml")
    os.mkfifo(folder / "pipe")
    with (folder / "huge").open("wb") as file:
        file.truncate(2**30)
    return folder


@pytest.mark.parametrize("case", BAD)
def test_a_bad_profile_is_refused_in_a_few_words(folder, capsys, case):
    content, cause = BAD[case]
    (folder / "site.yaml").write_text(content)
    assert cli.main(["plan", "--site", str(folder / "site.yaml")]) == 4
    said = capsys.readouterr().err
    assert cause in said
    assert len(said) < 8000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--site", LONG], "there is no site"),
        (["--site", "~nobody-has-this/a.yaml"], "there is no profile"),
        (["--site", "lab", "--set", "a." * 5000 + "a=1"], "at most 30 parts"),
    ],
)
def test_a_bad_site_or_setting_is_refused(capsys, arguments, cause):
    assert cli.main(["plan", *arguments]) == 4
    assert cause in capsys.readouterr().err


def test_a_token_file_that_goes_bad_later_fails_only_its_system(tmp_path):
    (tmp_path / "site.yaml").write_text(QUEUE + "  token_file: token")
    (tmp_path / "token").write_bytes(b"\xff")
    queue = load_profile(tmp_path / "site.yaml").queue
    with pytest.raises(Unreachable, match="not UTF-8"):
        queue.read_token()
    (tmp_path / "token").unlink()
    (tmp_path / "token").symlink_to("/dev/zero")
    with pytest.raises(Unreachable, match="too large"):
        queue.read_token()


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [
        (OSError(errno.EROFS, "Read-only file system", "/a/b"), 4, "cannot use /a/b: Read-only file system"),
        (OSError(errno.ENOSPC, "No space left on device"), 4, "No space left on device"),
        (KeyError("x"), 3, "internal error: KeyError: 'x'"),
    ],
)
def test_an_unforeseen_error_is_not_a_rejected_cluster(monkeypatch, capsys, error, status, cause):
    def fail(_):
        raise error

    monkeypatch.setattr(schema, "main", fail)
    assert cli.main(["schema"]) == status
    assert cause in capsys.readouterr().err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["schema", "--version"])
def test_output_to_a_full_disk_is_an_error_in_words(command):
    with Path("/dev/full").open("w") as full:
        ended = subprocess.run(
            [sys.executable, "-m", "seatrial", command], stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert ended.returncode == 4
    assert ended.stderr.startswith("seatrial: cannot read or write a file: No space left")
    assert "Exception" not in ended.stderr
