"""`seatrial nightly`: write a job that runs the checks every night. `seatrial nightly run` is what that job runs."""

import argparse
import os
import re
from datetime import time
from pathlib import Path

from seatrial import redaction
from seatrial.cli import add_site_options, run
from seatrial.errors import BadInput
from seatrial.files import write_atomically
from seatrial.fixtures.collecting import collect
from seatrial.nightly import cronjob, local, pipelines, running
from seatrial.nightly.job import Job, Output, job_name, refuse_secrets
from seatrial.profile import find_profile
from seatrial.profile.loading import read_setting
from seatrial.profile.written import Written
from seatrial.sites import LAB, Site
from seatrial.text import listing, printable

KINDS = {
    "systemd": "a systemd timer on this machine",
    "cron": "a line for this machine's crontab",
    "kubernetes": "a CronJob, with its RBAC and its image's Dockerfile",
    "github": "a GitHub Actions workflow, for this repository",
    "gitlab": "a GitLab CI job, for this repository",
}
_LOCAL = {"systemd": local.systemd, "cron": local.cron}
_REPORTS = "seatrial-reports"


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    for name, summary in KINDS.items():
        kind = kinds.add_parser(name, help=summary, description=f"Write {summary}.", allow_abbrev=False)
        add_site_options(kind)
        kind.add_argument("--at", type=_time, default="02:17", metavar="HH:MM", help="default: %(default)s")
        kind.add_argument("--name", help="the job's name, for a second job on one site (default: the profile's)")
        kind.add_argument("-o", "--output", type=Path, metavar="DIR", help="default: nightly/NAME")
        kind.add_argument("--force", action="store_true", help="replace files that exist")
        if name in _LOCAL:
            about = "holds a folder for the site (default: %(default)s)"
            kind.add_argument("--report-dir", type=Path, default=_REPORTS, metavar="DIR", help=about)
        else:
            about = "a further package for the job, as pip names it"
            kind.add_argument("--install", action="append", default=[], metavar="PACKAGE", help=about)
        if name == "kubernetes":
            kind.add_argument("--image", required=True, help="the name under which you will push the job's image")
            about = "the job runs in another cluster than it tests, so it keeps the profile's kubeconfig"
            kind.add_argument("--other-cluster", action="store_true", help=about)
        run.add_selection_options(kind)
    one_night = kinds.add_parser("run", help="one night now: run and clean each site in turn", add_help=False)
    one_night.set_defaults(pytest_arguments=[])


def main(args: argparse.Namespace) -> int:
    if args.kind == "run":
        return running.main(args.pytest_arguments, _REPORTS)
    job = _job(args)
    if args.kind in _LOCAL:
        output = _LOCAL[args.kind](job, args.report_dir.expanduser())
    elif not job.profile:
        raise BadInput("the lab is on this machine only", hint="Give a profile, or write a systemd or cron job.")
    elif args.kind == "kubernetes":
        if not re.fullmatch(r"[\w][\w./:@-]*", args.image, re.ASCII):
            raise BadInput(f"--image {args.image!r} is not an image's name", hint="Such as registry.example/seatrial:1")
        output = cronjob.kubernetes(job, args.image, other_cluster=args.other_cluster)
    else:
        output = pipelines.github(job) if args.kind == "github" else pipelines.gitlab(job)
    _write(output, force=args.force)
    print(*(printable(f"Wrote {path}") for path in output.files), "", output.instructions, sep="\n")
    return 0


def _time(text: str) -> time:
    if not (match := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text)):
        raise argparse.ArgumentTypeError(f"expected a time from 00:00 to 23:59, not {text!r}")
    return time(int(match[1]), int(match[2]))


def _job(args: argparse.Namespace) -> Job:
    site = run.site_given(args)
    profile = None if site == LAB else Written.read(find_profile(site, Path("profiles")), args.set)
    Site.choose(LAB, [] if profile else args.set, nodes=args.nodes, burn_in=args.burn_in)  # only to check these
    for setting in args.set:
        refuse_secrets(read_setting(setting), "the job")
    arguments = [word for path in args.also for word in ("--also", f"./{path}" if path.startswith("-") else path)]
    arguments += [f"--nodes={nodes}" for nodes in args.nodes] + [f"--burn-in={args.burn_in}"] * bool(args.burn_in)
    arguments += args.pytest_arguments
    packages = getattr(args, "install", [])
    if any(redaction.redact(word) != word for word in (*arguments, *packages)):
        raise BadInput("an argument would put a secret into the job", hint="Give the secret in the job's variables.")
    if any(word.partition("=")[0] == "--report-dir" for word in arguments):
        raise BadInput(f"a {args.kind} job keeps its reports in a place of its own", hint="Leave out --report-dir.")
    if arguments and not collect(run.pytest_arguments(args)):
        raise BadInput("these arguments select no check", hint="`seatrial plan` lists what a selection holds.")
    name = job_name(args.name or (profile.files[0].stem if profile else LAB))
    return Job(name, profile, args.set, arguments, args.at, args.output or Path("nightly", name), packages)


def _write(output: Output, *, force: bool) -> None:
    """Nothing is written if anything would be lost."""
    files = {path: text.encode() if isinstance(text, str) else text for path, text in output.files.items()}
    changed = {path: data for path, data in files.items() if not (path.is_file() and path.read_bytes() == data)}
    if taken := [str(path) for path in changed if path.is_dir() or (os.path.lexists(path) and not force)]:
        hint = "Give --force to replace files, or another --name or --output."
        raise BadInput(f"this would write over {listing(taken)}; nothing was written", hint=hint)
    for path in changed:
        path.parent.mkdir(parents=True, exist_ok=True)
    for path, data in changed.items():
        write_atomically(path, data)
