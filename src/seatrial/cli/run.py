"""`seatrial run`: pytest on the installed suite, from any folder."""

import argparse
import os
import sys
from pathlib import Path
from typing import NoReturn

import pytest

from seatrial.cli import add_nodes_option, add_site_options
from seatrial.errors import BadInput
from seatrial.fixtures import starting
from seatrial.fixtures.suites import SUITES


def configure(parser: argparse.ArgumentParser) -> None:
    add_site_options(parser)
    parser.add_argument("--report-dir", metavar="DIR", default="seatrial-reports", help="default: %(default)s")
    parser.add_argument("--keep-failed", action="store_true", help="leave a failed check's objects in place")
    parser.add_argument(
        "--lf",
        "--last-failed",
        action="store_true",
        help="run what failed or was blocked in the report folder's last run",
    )
    add_selection_options(parser)
    refuse = parser.error

    def forget_and_refuse(message: str) -> NoReturn:
        if sys.argv[1:2] == ["run"]:
            starting.forget_last_run(sys.argv[2:])
        refuse(message)

    vars(parser)["error"] = forget_and_refuse


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--also", action="append", default=[], metavar="PATH", help="a site's own checks, to run beside the suite"
    )
    add_nodes_option(parser)
    parser.set_defaults(pytest_arguments=[])
    parser.epilog = "Other arguments go to pytest: -m gpu, -k gang, -n 4, a check's id, a system's name, a path."


def main(args: argparse.Namespace) -> int:
    extra = [f"--report-dir={args.report_dir}", *["--keep-failed"] * args.keep_failed]
    if args.lf:
        from seatrial.cli import last_failed

        if not (again := last_failed.arguments(args, site_given(args))):
            return 0
        extra += again
    watch = _Watch()
    try:
        status = pytest.main([*extra, *pytest_arguments(args)], plugins=[watch])
    except BaseException:
        watch.forget_unless_reached(extra)
        raise
    if status != pytest.ExitCode.OK:
        watch.forget_unless_reached(extra)
    return status


class _Watch:
    """pytest may refuse its arguments before it loads our plugin, which would have dropped the last run's verdict."""

    reached = False

    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> None:
        self.reached = early_config.pluginmanager.has_plugin("seatrial")

    def forget_unless_reached(self, words: list[str]) -> None:
        if not self.reached:
            starting.forget_last_run(words)


def site_given(args: argparse.Namespace) -> str:
    site: str | None = args.site if args.site is not None else os.environ.get("SEATRIAL_SITE")
    if site is None:
        raise BadInput("no site is given", hint="Give --site lab, a name in profiles/, or a YAML file's path.")
    return site


def pytest_arguments(args: argparse.Namespace) -> list[str]:
    """The site and the selection, whatever pytest configuration the current folder has.

    Only pytest knows which of the user's words are paths. It is given the suite too, and our plugin then chooses.
    """
    site = site_given(args)
    also = [f"./{path}" if path.startswith(("-", "@")) else path for path in args.also]
    return [
        *("-c", os.devnull, "--rootdir=.", f"--confcutdir={Path.cwd()}", "-p", "no:cacheprovider"),
        *("--import-mode=importlib", "--no-header"),
        "-Wignore:Module already imported",  # seatrial itself, whose own assertions need no rewriting
        f"--site={site}",
        *(f"--set={setting}" for setting in args.set),
        *(f"--nodes={nodes}" for nodes in getattr(args, "nodes", ())),
        *(f"--burn-in={length}" for length in [getattr(args, "burn_in", None)] if length is not None),
        "--seatrial-suite",
        *(f"--seatrial-also={path}" for path in also),
        str(SUITES),
        *also,
        *args.pytest_arguments,
    ]
