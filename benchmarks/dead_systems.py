"""How long a dead system takes to fail its preflight and block the rest, with the default deadlines."""

import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measuring import Row
from seatrial import waiting
from seatrial.lab.proving import run_suite

TARGET = 30


def _sites(port: int, folder: Path) -> list[dict[str, Any]]:
    address, kubeconfig = f"127.0.0.1:{port}", folder / f"kubeconfig-{port}"
    entries = {
        "clusters": [{"name": "dead", "cluster": {"server": f"https://{address}"}}],
        "users": [{"name": "dead", "user": {"token": "never-read"}}],
        "contexts": [{"name": "dead", "context": {"cluster": "dead", "user": "dead"}}],
    }
    kubeconfig.write_text(yaml.safe_dump(entries))
    return [
        {"ray": {"dashboard": f"http://{address}"}},
        {"queue": {"url": f"http://{address}"}},
        {"kubernetes": {"kubeconfig": str(kubeconfig), "context": "dead"}},
        {"lsf": {"host": f"ssh://nobody@{address}"}},
        {"slurm": {"host": f"ssh://nobody@{address}"}},
    ]


def _seconds(site: dict[str, Any]) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(site, file)
        run = run_suite(["-m", *site], file.name)
    assert [check.is_preflight for check in run.checks if check.outcome == "failed"] == [True]
    assert not any(check.outcome == "passed" for check in run.checks)
    return run.seconds


def measure(_rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name, socket.socket() as closed, socket.socket() as silent:
        for server in (closed, silent):
            server.bind(("127.0.0.1", 0))
        silent.listen(100)
        for death, sites in {
            "a closed port": _sites(closed.getsockname()[1], Path(name)),
            "a port that never answers": _sites(silent.getsockname()[1], Path(name)),
            "a hanging command": [{system: {"host": "local://", "setup": "sleep 600"}} for system in ("lsf", "slurm")],
        }.items():
            worst = max(waiting.side_by_side(_seconds, sites))
            measured = f"at worst {worst:.0f} s, of {len(sites)} systems"
            yield Row(f"A verdict on {death}", measured, f"under {TARGET} s", worst < TARGET)
