"""Runs in a RayCluster's head pod. It gives each worker that joins one GPU task, and prints what happens.

Arguments: how many workers there are, and the command that lists GPUs. It needs only Ray and Python 3.8.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def say(event: str, **facts: object) -> None:
    print("\n@seatrial", json.dumps({"event": event, **facts}), flush=True)


def look(list_gpus: str) -> dict[str, Any]:
    listed = subprocess.run(["sh", "-c", f"exec 2>&1; {list_gpus}"], stdout=subprocess.PIPE, check=False)
    return {
        "ran_in": os.environ.get("SEATRIAL_POD"),
        "listing": listed.stdout.decode(errors="replace"),
        "variable": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }


def main(workers: int, list_gpus: str) -> None:
    ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
    say("connected", version=ray.__version__)
    joined: set[str] = set()
    tasks: dict[Any, str] = {}
    while len(joined) < workers or tasks:
        for node in ray.nodes():
            if node["Alive"] and node["Resources"].get("GPU") and (pod := node["NodeName"]) not in joined:
                joined.add(pod)
                say("joined", pod=pod)
                there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
                task = ray.remote(num_gpus=1, num_cpus=0, max_retries=0, scheduling_strategy=there)(look)
                tasks[task.remote(list_gpus)] = pod
        for done in ray.wait(list(tasks), timeout=0)[0] if tasks else []:
            pod = tasks.pop(done)
            try:
                say("ran", pod=pod, **ray.get(done))
            except ray.exceptions.RayError as error:
                say("ran", pod=pod, error=str(error))
        time.sleep(0.2)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
