"""Proof that every Ray node runs work, over ray://: a pinned task on each, against 10,000 tasks from the client."""

import os
import statistics
from collections.abc import Iterator
from typing import cast

from benchmarks.measuring import WORKLOADS, Row, lab, output, race
from seatrial.cli.connecting import connected
from seatrial.clients.ray.system import RaySystem
from seatrial.profile import parse_profile


def measure(rounds: int) -> Iterator[Row]:
    with lab("ray") as data, connected(parse_profile(data, source="lab")) as systems:
        ray, section = cast("RaySystem", systems["ray"]).cluster, data["ray"]
        env = os.environ | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": section["token_file"],
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "nowhere",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        manual = [section["python"], WORKLOADS / "ten_thousand_tasks.py", section["client"]]
        once_connected: list[float] = []

        def pinned() -> None:
            assert not ray.roll_call_through_client().silent

        times = race(
            {
                "pinned": pinned,
                "connecting": ray.try_client,
                "manual": lambda: once_connected.append(float(output(manual, env=env).split()[-1])),
            },
            rounds,
        )
    for scope, ours, theirs in (
        ("connecting included", times["pinned"], times["manual"]),
        ("once connected", times["pinned"] - times["connecting"], statistics.median(once_connected)),
    ):
        if ours > 0:
            measured = f"{ours:.1f} s; 10,000 tasks {theirs:.1f} s; {theirs / ours:.1f} times as fast"
        else:
            measured = f"less than the time to connect varies by; 10,000 tasks {theirs:.1f} s"
        yield Row(f"Every Ray node runs work, {scope}", measured, "5 times as fast", theirs >= 5 * ours)
