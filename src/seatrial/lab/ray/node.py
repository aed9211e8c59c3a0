"""Runs one Ray node until it is killed. A script for the lab's Ray Python, which may not have seatrial.

`ray start` refuses to add workers to a cluster that listens only on loopback, so this uses the class behind it.
"""

import fcntl
import json
import signal
import sys
from pathlib import Path
from typing import Any

from ray._private import services, utils
from ray._private.node import Node
from ray._private.parameter import RayParams

DASHBOARD_MODULES = "JobHead,NodeHead,StateHead,ReportHead"  # each one is a process


def main() -> None:
    settings = json.loads(sys.argv[1])
    head = "gcs_address" not in settings
    start_process = services.start_ray_process

    def start_lean(command: list[str], kind: str, **options: Any) -> Any:
        lean = [f"--modules-to-load={DASHBOARD_MODULES}"] if kind == "dashboard" else []
        return start_process([*command, *lean], kind, **options)

    services.start_ray_process = start_lean
    with Path("starting.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two nodes that start together pick the same file names
        node = Node(RayParams(**settings), head=head, shutdown_at_exit=False, spawn_reaper=False)
    if head:
        utils.write_ray_address(node.gcs_address, settings["temp_dir"])
    Path(f"{settings['node_name']}.id").write_text(node.node_id)
    signal.pause()


if __name__ == "__main__":
    main()
