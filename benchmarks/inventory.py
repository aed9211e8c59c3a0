"""Inventory and KAI readiness on the lab's real API server, filled with 500 and then 5,000 nodes of 10 pods each."""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measuring import PYTHON, WORKLOADS, Row, facts, lab, output
from seatrial.lab import visiting
from seatrial.lab.kubernetes.api import Api, connect

SIZES = (500, 5000)
_ROOM = {"cpu": "128", "memory": "1Ti", "pods": "110", "nvidia.com/gpu": "8"}
_PEAK = "import resource, seatrial.cli as c; s = c.main(); print(resource.getrusage(0).ru_maxrss); exit(s)"


def _node(name: str) -> dict[str, Any]:
    """About 15 kB, as a node with feature labels and cached images is."""
    labels = {f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{n}": "true" for n in range(100)}
    images = [{"names": [f"registry.example/team/image-{n}@sha256:{'0' * 64}"], "sizeBytes": 10**9} for n in range(40)]
    ready = [{"type": "Ready", "status": "True"}]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels | {"kubernetes.io/hostname": name}},
        "status": {"capacity": _ROOM, "allocatable": _ROOM, "images": images, "conditions": ready},
    }


def _pod(node: str, number: int) -> dict[str, Any]:
    limits = {"cpu": "1", "memory": "1Gi"} | ({"nvidia.com/gpu": "1"} if number < 8 else {})
    container = {"name": "main", "image": "registry.example/train:1", "resources": {"limits": limits}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{node}-{number}", "namespace": "default"},
        "spec": {"nodeName": node, "containers": [container]},
    }


async def _fill(numbers: Iterator[int]) -> None:
    async def work(api: Api) -> None:
        for number in numbers:
            name = f"bench-{number}"
            await api.create(_node(name))
            for index in range(10):
                await api.create(_pod(name, index))

    async with connect(Path(facts("kubernetes")["kubeconfig"])) as api:
        await asyncio.gather(*(work(api) for _ in range(16)))


def _run(nodes: int) -> tuple[float, float]:
    """Seconds and peak megabytes of one serial run, which is one process."""
    with tempfile.TemporaryDirectory() as folder:
        checks: list[str | Path] = ["kai/test_readiness.py", WORKLOADS / "whole_cluster.py"]
        began = time.perf_counter()
        printed = output(
            [PYTHON, "-c", _PEAK, "run", "--site", "lab", *checks],
            cwd=Path(folder),
            env=os.environ | {"FULL_NODES": str(nodes)},
        )
        return time.perf_counter() - began, int(printed.split()[-1]) / 1024


def measure(rounds: int) -> Iterator[Row]:
    if "kubernetes" in visiting.status():
        sys.exit("This benchmark fills the lab's Kubernetes, so it starts its own: run `seatrial lab down` first.")
    seconds, megabytes = [], []
    with lab("kai"):
        for before, size in zip((0, *SIZES), SIZES, strict=False):
            asyncio.run(_fill(iter(range(before, size))))
            runs = [_run(size) for _ in range(rounds)]
            seconds.append(statistics.median(time for time, _ in runs))
            megabytes.append(max(peak for _, peak in runs))
    work = f"Inventory and readiness at {SIZES[0]:,} and {SIZES[1]:,} nodes"
    measured = f"{seconds[0]:.1f} s and {seconds[1]:.1f} s"
    yield Row(work, measured, "grows no faster than the size", seconds[1] / seconds[0] <= SIZES[1] / SIZES[0])
    measured = f"{megabytes[0]:.0f} MB and {megabytes[1]:.0f} MB"
    yield Row("Peak memory of the same", measured, "under 300 MB", max(megabytes) < 300)
