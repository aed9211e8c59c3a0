"""The `seatrial` command. Command NAME is the module `seatrial.cli.NAME`, with `configure(parser)` and `main(args)`.

Only the chosen command's module is imported, so that `--help` is instant.
"""

import argparse
import contextlib
import importlib
import io
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from seatrial import __version__
from seatrial.errors import BadInput, Blocked, Trouble

COMMANDS = {
    "run": "run the checks against a site; takes pytest's arguments too",
    "init": "write a profile from a live cluster",
    "doctor": "check a profile, access and permissions; creates nothing",
    "plan": "show what a run would create; contacts nothing",
    "nightly": "write a job that runs the checks every night",
    "clean": "remove what dead runs left",
    "report": "build the Allure HTML from a run's results",
    "nodes": "list the nodes of a run, with their standings",
    "compare": "show what changed between two runs",
    "gpus": "judge saved `nvidia-smi -q -x` output",
    "schema": "print the JSON Schema for profiles",
    "show": "print a file that comes with seatrial: RBAC, an example",
    "lab": "start, stop, break and mend the local cluster",
}
INTERNAL_ERROR = 3
USAGE_ERROR = 4
_FOLDERS = (
    "Check that this folder, the output, $XDG_STATE_HOME (by default ~/.local/state) and $TMPDIR exist, "
    "can be written, and have room."
)


class _Parser(argparse.ArgumentParser):
    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        if sys.stdout:
            sys.stdout.flush()  # here, where `main` sees a failure
        super().exit(status, message)

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(USAGE_ERROR, f"{self.prog}: {message}\n")


def add_site_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--site", help="lab, a name in profiles/, or a YAML file (default: $SEATRIAL_SITE)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a profile key")


def add_nodes_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--nodes", action="append", default=[], metavar="NODES", help="only these nodes, such as 'gpu-[17-32],viz-*'"
    )
    parser.add_argument(
        "--burn-in", metavar="DURATION", help="add the load and fabric checks, with this much load, such as 30m"
    )


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a cluster's text must not break an ASCII terminal
    words = list(sys.argv[1:] if argv is None else argv)
    if words not in (["--help"], ["-h"], ["--version"]):  # these hold no secret, and should be instant
        from seatrial import output, processes, redaction

        processes.fit_macos()
        redaction.suspect_arguments(words)
        output.guard_terminal()
    try:
        status = _run(words)
        if sys.stdout:
            sys.stdout.flush()
    except Trouble as trouble:
        status = USAGE_ERROR if isinstance(trouble, BadInput) else 2 if isinstance(trouble, Blocked) else 1
        _complain(trouble.reason, trouble.hint)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        sys.stdout = sys.stderr  # nothing more can be flushed to the reader that left
        return 141
    except OSError as error:
        status = USAGE_ERROR
        what = f"cannot use {error.filename}" if error.filename else "cannot read or write a file"
        _complain(f"{what}: {error.strerror or error}", _FOLDERS)
    except Exception as error:
        status = INTERNAL_ERROR
        place = traceback.extract_tb(error.__traceback__)[-1]
        _complain(
            f"internal error: {type(error).__name__}: {error} ({place.filename}:{place.lineno})",
            "This says nothing about the cluster. Please report it, with the command and its input.",
        )
    return status


def _run(words: list[str]) -> int:
    parser = _Parser(prog="seatrial", description="Acceptance checks for GPU clusters.")
    parser.add_argument("--version", action="version", version=f"seatrial {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            importlib.import_module(f"{__name__}.{name}").configure(command)
    args, extra = parser.parse_known_args(words)
    if extra and "pytest_arguments" not in args:
        parser.error(f"unrecognized arguments: {' '.join(extra)}")
    args.pytest_arguments = extra
    return int(importlib.import_module(f"{__name__}.{args.command}").main(args))


def _complain(reason: str, hint: str) -> None:
    from seatrial.text import printable

    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        sys.stdout = sys.stderr  # or else Python fails on it again as it ends, with an exit code of its own
    with contextlib.suppress(OSError):
        print(f"seatrial: {printable(reason, 20_000)}\n{printable(hint)}".strip(), file=sys.stderr)
