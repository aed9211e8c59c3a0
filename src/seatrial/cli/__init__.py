"""The `seatrial` command. Command NAME is the module `seatrial.cli.NAME`, with `configure(parser)` and `main(args)`.

Only the chosen command's module is imported, so that `--help` is instant.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from typing import NoReturn

from seatrial import __version__
from seatrial.errors import BadInput, Blocked, Trouble
from seatrial.redaction import redact

COMMANDS = {
    "run": "run the checks against a site; takes pytest's arguments too",
    "init": "write a profile from a live cluster",
    "doctor": "check a profile, access and permissions; creates nothing",
    "plan": "show what a run would create; contacts nothing",
    "clean": "remove what dead runs left",
    "report": "build the Allure HTML from a run's results",
    "compare": "show what changed between two runs",
    "gpus": "judge saved `nvidia-smi -q -x` output",
    "schema": "print the JSON Schema for profiles",
    "lab": "start, stop, break and mend the local cluster",
}
USAGE_ERROR = 4


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(USAGE_ERROR, f"{self.prog}: {message}\n")


def add_site_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--site", help="lab, a name in profiles/, or a YAML file (default: $SEATRIAL_SITE)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a profile key")


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a cluster's text must not break an ASCII terminal
    words = list(sys.argv[1:] if argv is None else argv)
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
    try:
        return int(importlib.import_module(f"{__name__}.{args.command}").main(args))
    except Trouble as trouble:
        print(redact(f"seatrial: {trouble.reason}\n{trouble.hint}".strip()), file=sys.stderr)
        return USAGE_ERROR if isinstance(trouble, BadInput) else 2 if isinstance(trouble, Blocked) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        sys.stdout = sys.stderr  # nothing more can be flushed to the reader that left
        return 141
