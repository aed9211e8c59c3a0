"""What the lab holds of a run, found without seatrial's clients, so that they cannot vouch for themselves."""

import contextlib
import json
import re
import shlex
import subprocess
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import psutil
import requests

from seatrial.lab import visiting
from seatrial.lab.kubernetes.api import Admin
from seatrial.lab.part import PARTS

_COLLECTIONS = ("/api/v1/namespaces", "/api/v1/pods", "/api/v1/configmaps")
_KAI_COLLECTIONS = (
    "/apis/scheduling.run.ai/v2/queues",
    "/apis/scheduling.run.ai/v2alpha2/podgroups",
    "/apis/scheduling.run.ai/v1alpha2/bindrequests",
)
_LISTINGS = {"lsf": "bjobs -w", "slurm": "squeue --noheader --format=%j"}


def remains_of(run: str, systems: Collection[str] = PARTS) -> list[str]:
    """Objects, unfinished jobs, work folders and processes that carry the run's id."""
    parts = visiting.status([name for name in PARTS if name in systems])
    found = list(_processes())
    if "kubernetes" in systems:
        collections = _COLLECTIONS + _KAI_COLLECTIONS * ("kai" in systems)
        found += _objects(parts["kubernetes"]["facts"], collections)
    if "ray" in systems:
        found += _ray_jobs(parts["ray"]["facts"])
    for name in filter(systems.__contains__, _LISTINGS):
        section = parts[name]["profile"][name]
        script = f". {shlex.quote(section['profile'])}; {_LISTINGS[name]}; ls {shlex.quote(section['work_dir'])}"
        listed = subprocess.run(["sh", "-c", script], capture_output=True, text=True, timeout=60, check=True)
        found += [f"{name} {line}" for line in listed.stdout.splitlines()]
    return [thing for thing in found if f"seatrial-{run}" in thing or "gpu-reservation" in thing]


def _objects(facts: dict[str, Any], collections: Iterable[str]) -> Iterator[str]:
    for path in collections:
        for item in Admin(facts["kubeconfig"]).get(path)["items"]:
            yield f"{path} {item['metadata'].get('namespace', '')}/{item['metadata']['name']}"


def _ray_jobs(facts: dict[str, Any]) -> Iterator[str]:
    with requests.Session() as session:
        session.trust_env = False
        session.headers["Authorization"] = f"Bearer {Path(facts['token_file']).read_text()}"
        for job in session.get(f"{facts['dashboard']}/api/jobs/", timeout=60).json():
            # The record of a finished job that the queue submitted is the queue's own.
            if job["status"] in ("PENDING", "RUNNING") or (job["submission_id"] or "").startswith("seatrial-"):
                yield f"ray job {job['status']} " + " ".join(re.findall(r"seatrial-[\w-]+", json.dumps(job)))


def _processes() -> Iterator[str]:
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            yield f"process {process.pid} " + " ".join(
                re.findall(r"seatrial-[\w-]+", str([process.cmdline(), process.cwd()]))
            )
