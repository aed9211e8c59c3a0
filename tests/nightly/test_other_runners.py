"""The code for a runner that is not Linux, run on this one."""

import subprocess
import sys

ORPHAN = """
import os, sys, time
from seatrial import processes
sys.platform = "darwin"
reading, writing = os.pipe()
if os.fork():
    os.read(reading, 1)
else:
    processes.die_with_parent()
    os.write(writing, b".")
    time.sleep(60)
    print("outlived its parent")
"""
PROXIES = """
import http.client, resource, sys, types
def crash():
    raise SystemExit("asked the system")
sys.modules["_scproxy"] = types.SimpleNamespace(_get_proxies=crash, _get_proxy_settings=crash)
from seatrial import processes
sys.platform = "darwin"
from urllib.request import getproxies, proxy_bypass
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1000))
processes.fit_macos()
print(getproxies(), proxy_bypass("a.example"), resource.getrlimit(resource.RLIMIT_NOFILE))
"""


def test_a_child_ends_with_its_parent_without_prctl():
    assert subprocess.check_output([sys.executable, "-c", ORPHAN], text=True) == ""


def test_macos_is_not_asked_for_proxies_and_allows_more_files():
    assert subprocess.check_output([sys.executable, "-c", PROXIES], text=True, env={}) == "{} False (1000, 1000)\n"
