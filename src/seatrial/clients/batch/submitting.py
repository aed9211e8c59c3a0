"""Submits jobs. A submission that seems to have failed may have worked, so none is ever made twice."""

import shlex
import time
from collections.abc import Sequence

from seatrial import evidence, waiting
from seatrial.clients.batch import scripts
from seatrial.clients.batch.connection import Connection
from seatrial.clients.batch.model import Job
from seatrial.clients.shell import NoAnswer, Result
from seatrial.errors import Blocked, Transient, Trouble, Unreachable

PER_TRIP = 50


def submit(system: Connection, jobs: Sequence[Job]) -> dict[Job, Trouble]:
    """Give each job its id, and return the refusals. The jobs must be in the ledger."""
    refused: dict[Job, Trouble] = {}
    for at in range(0, len(jobs), PER_TRIP):
        batch = jobs[at : at + PER_TRIP]
        began = time.monotonic()
        for job, answer in zip(batch, _send(system, batch), strict=True):
            job.submitted = began
            try:
                if isinstance(answer, NoAnswer):
                    raise answer
                job.id = system.scheduler.submitted_id(job, answer)
            except Transient as doubt:
                job.id, job.sole = _find(system, job, doubt), False
            except Trouble as refusal:
                refused[job] = refusal
    return refused


def _send(system: Connection, jobs: Sequence[Job]) -> Sequence[Result | NoAnswer]:
    scheduler, folder = system.scheduler, jobs[0].folder
    wrapper, variable = system.section.wrapper, scheduler.node_variable
    commands = [
        scripts.submission(job, scheduler.submit_command(job), wrapper=wrapper, node_variable=variable) for job in jobs
    ]
    make = f"mkdir -p -m 700 {shlex.quote(folder)} && echo >{shlex.quote(folder)}/writable"

    def send() -> Sequence[Result | NoAnswer]:
        try:
            made, *results = system.shell.run_all([make, *commands], what="the submission", changes=True)
        except NoAnswer as silence:
            return [silence] * len(jobs)
        if not made.ok:
            raise Blocked(f"cannot write to the work folder: {made.said}", hint=system.folders.hint)
        return results

    return system.retrying(send)  # repeated only while the host cannot be entered, when nothing has run


def _find(system: Connection, job: Job, doubt: Trouble) -> str:
    evidence.retry(f"{doubt.reason}; looking for the job by name")
    try:
        found = waiting.wait(
            f"{job} to be listed by name",
            lambda: system.scheduler.named(job.name),
            within=system.run.timeouts.retry,
            seen=lambda found: f"it is job {found[0].id}" if found else "not listed",
            shortest_pause=0.25,
        )
    except (waiting.TimedOut, Unreachable):
        raise Unreachable(
            f"{doubt.reason}; no job named {job.name} was found afterwards, and it was not submitted again",
            hint=doubt.hint,
        ) from None
    evidence.caveat(f"a submission seemed to fail and had worked: {doubt.reason}")
    return found[0].id
