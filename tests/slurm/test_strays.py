"""What goes before a rank's script, under the two shells that nodes have as `sh`."""

import os
import signal
import subprocess

import pytest

from seatrial import scenarios, waiting


@pytest.mark.parametrize("shell", ["sh", "bash --posix"])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_what_survives_the_ranks_shell_is_killed(tmp_path, shell, ending):
    script = """(
        (trap '' TERM; flock . sh -c ': >ready; sleep 100' &)
        sleep 100
    )"""
    command = [*shell.split(), "-c", scenarios.read("slurm/strays.sh") + script]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as rank:
        waiting.wait("the stray", (tmp_path / "ready").exists, within=60)
        (os.killpg if ending == signal.SIGTERM else os.kill)(rank.pid, ending)

    assert rank.returncode in (-ending, 128 + ending)
    assert subprocess.run(["flock", "-w", "60", tmp_path, "true"], check=False).returncode == 0
