"""Healthy but unusual Ray clusters. Those that scale run Ray's own autoscaler, which starts its nodes on this host."""

from collections.abc import Callable, Mapping
from typing import Any

from seatrial.lab.ray.part import Autoscaler, Ray
from seatrial.lab.setups import Setup, slow_start
from seatrial.records import RunRecord

_FEW = ("-k", "every_node_runs or inventory or many_tasks or is_given_a_gpu", "ray")


def _started(*types: str, gpus_proven: bool) -> Callable[[RunRecord, Mapping[str, Any]], str]:
    def demand(run: RunRecord, facts: Mapping[str, Any]) -> str:
        if sorted(facts["started"]) != sorted(types):
            return f"the autoscaler was to start {list(types)}, and started {facts['started']}"
        (outcome,) = (check.outcome for check in run.checks if check.id.endswith("is_given_a_gpu"))
        return "" if (outcome == "passed") == gpus_proven else f"the GPU check is {outcome}"

    return demand


def _scaled(name: str, summary: str, version: Autoscaler, *settings: str, **rest: Any) -> Setup:
    return Setup(
        f"ray-{name}",
        summary,
        apply=lambda ray: ray.restart(version),
        mend=Ray.restart,
        settings=("ray.spread.tasks=500", *settings),
        checks=_FEW,
        **rest,
    )


SETUPS = [
    _scaled(
        "scaled-to-zero",
        "a head without CPUs, and no worker: one is to be started, and no GPU node",
        "v1",
        demand=_started("cpu", gpus_proven=False),
    ),
    _scaled(
        "scaled-to-zero-declared",
        "the same with an inventory of 8 GPUs, under autoscaler v2, which does not publish what is in use",
        "v2",
        "ray.inventory.gpus=8",
        demand=_started("gpu", "gpu", gpus_proven=True),
    ),
    _scaled(
        "scaled-to-zero-woken",
        "the same with `wake_nodes` and no inventory, reached only over ray://",
        "v2",
        "wake_nodes=true",
        "ray.dashboard=null",
        "ray.spread.tasks=1",
        demand=_started("gpu", gpus_proven=True),
    ),
    slow_start("ray", "job", checks=("ray/test_jobs.py",)),
]
