"""From a pod's or job's last act to the client returning its result, the scheduler's own delay included."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import cast

from benchmarks.measuring import Row, lab
from seatrial.cleanup import remove
from seatrial.cli.connecting import connected
from seatrial.clients.batch import BatchSystem, JobSpec
from seatrial.clients.kubernetes.system import Kubernetes
from seatrial.profile import parse_profile
from seatrial.systems import TITLES, System


def _pod(system: System, script: str) -> str:
    cluster = cast("Kubernetes", system)
    return cluster.start_on(cluster.gpu_nodes()[0].name, script).wait_until_finished().log


def _job(system: System, script: str) -> str:
    return cast("BatchSystem", system).jobs().run(JobSpec("bench", script)).stdout


def _delay(run: Callable[[str], str], seconds: float) -> float:
    printed = run(f"sleep {seconds:.2f}; echo changed-at $(date +%s.%N)")
    return time.time() - float(printed.rpartition("changed-at")[2].split()[0])


def measure(rounds: int) -> Iterator[Row]:
    lengths = random.Random(0)
    with lab("kubernetes", "lsf", "slurm") as data, connected(parse_profile(data, source="lab")) as systems:
        try:
            for name, run, target in (("kubernetes", _pod, 0.1), ("lsf", _job, 0.5), ("slurm", _job, 0.5)):
                delays = [_delay(partial(run, systems[name]), lengths.uniform(0.5, 4)) for _ in range(rounds * 3)]
                median = statistics.median(delays)
                measured = f"median {median:.2f} s, worst {max(delays):.2f} s"
                yield Row(f"Noticing a change on {TITLES[name]}", measured, f"median under {target} s", median < target)
        finally:
            remove(systems, systems.run.ledger.pending())
