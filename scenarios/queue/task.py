"""A queue task. Arguments: how many seconds to last, the time after which not to start, and its name."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time


def say(**facts: object) -> None:
    print("\nseatrial-says", json.dumps(facts), flush=True)


seconds, expires = float(sys.argv[1]), float(sys.argv[2])
if time.time() > expires:  # a task cannot be withdrawn from the queue, so one that outwaited its run does nothing
    say(probe="start", error="it had expired by the cluster's clock")
    sys.exit()

seen = {"node": socket.gethostname(), "visible": os.environ.get("CUDA_VISIBLE_DEVICES")}
if seen["visible"] and shutil.which("nvidia-smi"):
    done = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False, timeout=60)
    seen["listing"] = (done.stdout + done.stderr)[:4000]
say(probe="start", value=seen)
time.sleep(seconds)
say(probe="end", value=True)
