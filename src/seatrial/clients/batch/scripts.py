"""What is submitted for a job, and how its output is read back."""

import re
import shlex

from seatrial import scenarios
from seatrial.clients.batch.model import Job, Outcome
from seatrial.clients.shell import Command, line, write_file
from seatrial.scripts import exports

MOST_OUTPUT = 4 * 2**20  # bytes of each stream that are read back


def submission(job: Job, submit: Command, *, wrapper: str | None, node_variable: str, first: str = "") -> str:
    """Shell text that writes the job's files and pipes its script to `submit`."""
    body = exports({"SEATRIAL_STEM": job.stem, **job.spec.variables}, end="\n") + job.spec.script + "\n"
    settings = {
        "SEATRIAL_FOLDER": job.folder,
        "SEATRIAL_SCRIPT": f"{job.stem}.sh",
        "SEATRIAL_WRAPPER": wrapper or "" if job.spec.wrapped else "",
        "SEATRIAL_PRODUCT": "{} * {}".format(*job.factors),
    }
    node = f"SEATRIAL_NODE=${node_variable}\n"
    head = "#!/bin/sh\n" + exports(settings, end="\n") + node
    script = head + first + scenarios.read("batch/job.sh")
    files = {f"{job.folder}/{name}": content for name, content in job.spec.files.items()}
    files |= {f"{job.stem}.sh": body, f"{job.stem}.job": script}
    steps = [f"cd {shlex.quote(job.folder)}", *(write_file(path, content) for path, content in files.items())]
    return " && ".join([*steps, f"{line(submit)} <{shlex.quote(f'{job.stem}.job')}"])


def reading(path: str) -> str:
    """Shell text that prints a file; of a huge one, its start and its end."""
    file, half = shlex.quote(path), MOST_OUTPUT // 2
    return f"[ -s {file} ] || exit 0; {{ head -c {half}; tail -c {half}; }} <{file}"


def has_begun(job: Job, stdout: str) -> bool:
    return f"{job.marker} begins" in stdout


def outcome(job: Job, stdout: str, stderr: str) -> Outcome | None:
    """What the script printed between its markers, or None if it has not been seen to end."""
    last_attempt = stdout[max(0, stdout.rfind(f"{job.marker} begins")) :]
    found = re.match(rf"{job.marker} begins on (\S*)\n(.*)\n{job.marker} ends with (\d+)\n", last_attempt, re.DOTALL)
    return Outcome(job, job.status, int(found[3]), found[1], found[2], stderr) if found else None
