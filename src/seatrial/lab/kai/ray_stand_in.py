"""Ray, as far as the driver of a RayCluster uses it. Real Ray takes no worker on loopback, where the lab's pods are.

It is copied into each pod's folder. As a program it is `ray start`, and leaves there the environment for tasks.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

__version__ = "stand-in"
exceptions = SimpleNamespace(RayError=OSError)
sys.modules["ray.util.scheduling_strategies"] = sys.modules[__name__]


def init(**_: object) -> None:
    pass


def nodes() -> list[dict[str, Any]]:
    pods = [json.loads(path.read_text()) for path in Path("..").glob("*/ray-node.json")]
    return [
        {"NodeID": env, "NodeName": env["HOSTNAME"], "Alive": True, "Resources": {"GPU": int(env["LAB_RAY_GPUS"])}}
        for env in pods
        if env["RAY_AUTH_TOKEN"] == os.environ["RAY_AUTH_TOKEN"]
    ]


def NodeAffinitySchedulingStrategy(node_id: object, soft: bool) -> object:
    return node_id


def remote(scheduling_strategy: dict[str, str], **_: object) -> Callable[[Callable[[str], object]], object]:
    def run(task: Callable[[str], object], argument: str) -> str:
        os.environ.update({"CUDA_VISIBLE_DEVICES": "0"} | scheduling_strategy)
        return json.dumps(task(argument))

    return lambda task: SimpleNamespace(remote=lambda argument: run(task, argument))


def wait(tasks: list[str], timeout: float) -> tuple[list[str], list[str]]:
    return tasks, []


get = json.loads

if __name__ == "__main__":
    Path("starting.json").write_text(json.dumps(dict(os.environ)))
    Path("starting.json").rename("ray-node.json")
