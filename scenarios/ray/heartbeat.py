"""Prints a line five times a second, for as many seconds as its argument says."""

import sys
import time

deadline = time.monotonic() + float(sys.argv[1])
while time.monotonic() < deadline:
    print("seatrial-beat", flush=True)
    time.sleep(0.2)
