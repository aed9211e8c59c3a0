"""Jobs for this machine: one script, which systemd or cron starts. They read the profile where it is."""

import os
import re
import sys
from pathlib import Path

from seatrial.nightly.job import Job, Output, require_printable, shell, variables_of
from seatrial.nightly.packing import hosts_of
from seatrial.nightly.running import folder_name
from seatrial.sites import LAB

_KEPT = ("PATH", "XDG_STATE_HOME", "XDG_CACHE_HOME")

_SERVICE = """\
[Unit]
Description=seatrial on {name}

[Service]
Type=oneshot
ExecStart=/bin/sh "{script}"
TimeoutStartSec={minutes}min
# To stop, signal only the job's first process, and give it time to clean up and write its reports.
KillMode=mixed
TimeoutStopSec=10min
"""
_TIMER = """\
[Unit]
Description=seatrial on {name}, every night

[Timer]
OnCalendar=*-*-* {at:%H:%M}:00

[Install]
WantedBy=timers.target
"""


def systemd(job: Job, reports: Path) -> Output:
    output, script = _script(job, reports)
    quoted = re.sub(r'["\\]', r"\\\g<0>", str(script)).replace("%", "%%").replace("$", "$$")
    units = {
        job.folder / f"{job.title}.service": _SERVICE.format(name=job.name, script=quoted, minutes=job.minutes),
        job.folder / f"{job.title}.timer": _TIMER.format(name=job.name, at=job.at),
    }
    output.files |= units
    output.steps += [
        f"Start the timer, for {job.at:%H:%M} on this machine's clock. Linger keeps it going after you log out:\n"
        f"mkdir -p ~/.config/systemd/user && {shell('cp', *units)} ~/.config/systemd/user/\n"
        f"systemctl --user daemon-reload && systemctl --user enable --now {job.title}.timer\n"
        "loginctl enable-linger",
        f"Read a night's output:\njournalctl --user-unit {job.title}",
    ]
    return output


def cron(job: Job, reports: Path) -> Output:
    output, script = _script(job, reports)
    table, log = job.folder / "crontab", script.with_name("cron.log")
    # cron ends a command at a bare %. Its makes differ on two backslashes in a row, so the line has none.
    command = f"{shell('/bin/sh', script)} >> {shell(log)} 2>&1".replace("\\", "\\''").replace("%", "\\%")
    output.files[table] = f"{job.schedule} {command} # {job.title}\n"
    output.steps += [
        f"Add the job to your crontab, for {job.at:%H:%M} on this machine's clock. Your other lines stay:\n"
        f"{{ crontab -l | grep -v ' # {job.title}$'; {shell('cat', table)}; }} | crontab -",
        f"Read a night's output:\n{shell('tail', '-n', '50', log)}",
    ]
    return output


def _script(job: Job, reports: Path) -> tuple[Output, Path]:
    """The file of variables is the operator's to write, so that no `--force` can cost a secret."""
    script, profile = (job.folder / "run.sh").absolute(), job.profile
    require_printable([script])
    secrets = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "seatrial" / f"{job.name}.env"
    site = str(profile.files[0].absolute()) if profile else LAB
    options = [f"--env-file={secrets}", f"--report-dir={reports.absolute()}"]
    options += [f"--set={setting}" for setting in job.settings]
    lines = [
        "#!/bin/sh",
        f"# One night on {job.name}. Written by `seatrial nightly`.",
        "# shellcheck disable=SC2016",
        *(shell("export", f"{name}={os.environ[name]}") for name in _KEPT if os.environ.get(name)),
        'export USER="${USER:-$LOGNAME}"',
        f"{shell('cd', Path.cwd())} || exit 4",
        shell("exec", sys.executable, "-m", "seatrial", "nightly", "run", site, *options, *job.arguments),
    ]
    output = Output({script.relative_to(Path.cwd()) if not job.folder.is_absolute() else script: _text(lines)}, [], [])
    if profile and any(host.is_ssh for host in hosts_of(profile)):
        output.warnings.append("the job has no ssh agent. ssh must log in with a key that has no passphrase.")
    variables = [v for v in variables_of(profile.data, profile.files) if v.name != "USER"] if profile else []
    if variables:
        output.steps.append(
            f"Write a line NAME='value' for each of these into {secrets}, a file that only you may read:\n"
            + "\n".join(map(str, variables))
        )
    output.steps.append(
        f"Try one night now. Reports and history go to {reports / folder_name(site)}:\n"
        f'env -i HOME="$HOME" LOGNAME="$LOGNAME" {shell("/bin/sh", script)}'
    )
    return output, script


def _text(lines: list[str]) -> str:
    return "\n".join(lines) + "\n"
