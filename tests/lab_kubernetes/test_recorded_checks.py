"""The stand-in's answers against those that real KAI v0.17.0 gave to the suite's own checks."""

import json
import re
from pathlib import Path

import pytest

from seatrial.lab.kai import actions, controllers, installation, scheduler
from seatrial.lab.kai.model import Cluster
from seatrial.lab.kubernetes import nodes
from seatrial.lab.kubernetes.objects import condition_of, dig, timestamp

RECORDED = Path(__file__).parents[1] / "kai/recorded/v0.17.0"
REFUSALS = ["cpu-limit", "memory-limit", "gpu-limit", "parent-limit", "quota"]
REFUSALS += ["gang-over-limit", "gang-elastic", "gang-cramped"]


def replay(name):
    """The recordings leave out ids, times and affinity. Every pod of a check was held to one node."""
    scene = json.loads((RECORDED / f"{name}.json").read_text())
    for serial, item in enumerate(scene["pods"] + scene["podgroups"]):
        item["metadata"] |= {"uid": str(serial), "resourceVersion": serial, "creationTimestamp": timestamp(0)}
    node = next(filter(None, (pod["spec"].get("nodeName") for pod in scene["pods"])), "gpu-1")
    for pod in scene["pods"]:
        pod["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node}
    return Cluster(
        nodes=[nodes.node(name, 0, "") for name in ("gpu-1", "gpu-2")],
        queues=scene["queues"],
        groups=scene["podgroups"],
        pods=scene["pods"],
        classes=[item for item in installation.settings() if item["kind"] == "PriorityClass"],
    )


def timeless(value):
    return json.loads(re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z", "TIME", json.dumps(value)))


def gist(condition):
    """The recordings keep only the queue's name of a reason's details."""
    reasons = [(r["reason"], r["message"], dig(r, "details", "queueDetails", "name")) for r in condition["reasons"]]
    return timeless([condition["type"], condition["message"], reasons])


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_is_the_same_to_the_letter(name):
    decisions = actions.decide(replay(name), 0)

    [(job, reasons)] = decisions.reasons.items()
    ours = [decisions.misfits.get(task, scheduler.summary(reasons)) for task in job.having("pending")]
    real = [condition_of(task.pod, "PodScheduled")["message"] for task in job.having("pending")]
    assert sorted(timeless(ours)) == sorted(timeless(real))
    for written in job.group["status"].get("schedulingConditions", []):
        assert gist(scheduler.scheduling_condition(reasons)) == gist(written)
    assert not decisions.binds
    assert not decisions.evictions


@pytest.mark.parametrize("name", [*REFUSALS, "gang-incomplete", "preemption", "reclaim", "sharing"])
def test_each_groups_usage_is_the_same(name):
    jobs = replay(name).jobs.values()

    ours = [{key: sums for key, sums in controllers.usage([job]).items() if sums} for job in jobs]
    assert ours == [dig(job.group, "status", "resourcesStatus", default={}) for job in jobs]
    assert any(ours)
