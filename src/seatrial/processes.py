"""Child processes that do not outlive their purpose, and what a process needs on macOS."""

import ctypes
import os
import resource
import signal
import sys
import threading
import time

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_OPEN_FILES = 10_240  # the most that every macOS grants
_TICK = 0.2


def die_with_parent() -> None:
    """Have this process killed when its parent ends; on Linux, when the thread that started it does."""
    if sys.platform == "linux":
        tie_to_parent()
    else:
        threading.Thread(target=_watch, args=[os.getppid()], name="seatrial-parent", daemon=True).start()


def tie_to_parent() -> None:
    """`die_with_parent` for a `preexec_fn`. Only on Linux does anything last into the new program."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """On Linux, become the parent of every descendant whose own parent ends, so that none is lost from sight."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def fit_macos() -> None:
    """Allow a sweep more than 256 open files, and take proxies from the environment alone, as on Linux.

    To read the system's proxy settings can crash a process that was forked, as the one that runs the checks is.
    """
    if sys.platform == "darwin":
        import urllib.request

        vars(urllib.request).update(getproxies_macosx_sysconf=dict, proxy_bypass_macosx_sysconf=lambda host: False)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_TICK)
    os.kill(os.getpid(), signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
