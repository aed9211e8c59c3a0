"""Runs one rank's script, and leaves none of its processes behind. Arguments: seconds allowed, and the script.

Ray ends only a worker and its own children, so this leaves the worker's family and watches from outside: the end of
standard input, which is also what the worker's death looks like, ends the script. Standard output is the script's.
Standard error gets one word on how it ended.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36  # orphans then become our children, even those that start a session of their own


def kill_descendants() -> None:
    with contextlib.suppress(ChildProcessError):  # none is left
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 - a glob fails if a process ends
                with contextlib.suppress(OSError):
                    if int(Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(pid), signal.SIGKILL)
                        os.waitpid(int(pid), os.WNOHANG)
            time.sleep(0.01)


def run(script: str, deadline: float) -> str:
    child = subprocess.Popen(
        ["sh", "-c", script], stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, start_new_session=True
    )
    while child.poll() is None:
        if time.monotonic() >= deadline:
            return "overran"
        if select.select([sys.stdin], [], [], 0.05)[0]:
            return "stopped"
    return "ended"


if __name__ == "__main__" and not os.fork():
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # a Ray worker blocks some, and the script would inherit that
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        ending = run(sys.argv[2], time.monotonic() + float(sys.argv[1]))
    finally:
        kill_descendants()
    sys.stderr.write(ending)
