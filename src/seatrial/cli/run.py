"""`seatrial run`: pytest on the installed suite, from any folder."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import pytest

from seatrial.cli import add_site_options
from seatrial.errors import BadInput
from seatrial.fixtures.selection import SUITES


def configure(parser: argparse.ArgumentParser) -> None:
    add_site_options(parser)
    parser.add_argument("--report-dir", metavar="DIR", default="seatrial-reports", help="default: %(default)s")
    parser.add_argument("--keep-failed", action="store_true", help="leave a failed check's objects in place")
    add_selection_options(parser)


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--also", action="append", default=[], metavar="PATH", help="a site's own checks, to run beside the suite"
    )
    parser.set_defaults(pytest_arguments=[])
    parser.epilog = "Other arguments go to pytest: -m gpu, -k gang, -n 4, a check's id, a system's name, a path."


def main(args: argparse.Namespace) -> int:
    extra = [f"--report-dir={args.report_dir}", *["--keep-failed"] * args.keep_failed]
    return pytest.main([*pytest_arguments(args), *extra])


def pytest_arguments(args: argparse.Namespace) -> list[str]:
    """The site and the selection, whatever pytest configuration the current folder has."""
    site = args.site if args.site is not None else os.environ.get("SEATRIAL_SITE")
    if site is None:
        raise BadInput("no site is given", hint="Give --site lab, a name in profiles/, or a YAML file's path.")
    words = _with_suite_paths(args.pytest_arguments)
    return [
        *("-c", os.devnull, f"--rootdir={Path.cwd()}", f"--confcutdir={Path.cwd()}", "-p", "no:cacheprovider"),
        "--import-mode=importlib",
        "-Wignore:Module already imported",  # seatrial itself, whose own assertions need no rewriting
        f"--site={site}",
        *(f"--set={setting}" for setting in args.set),
        *words,
        *([] if _names_checks(words) else [str(SUITES)]),
        *args.also,
    ]


def _with_suite_paths(words: Sequence[str]) -> list[str]:
    """`kai` and `kai/test_gang.py::test_x` mean the installed suite's, unless they are an option's value."""
    return [
        str(SUITES / word) if _is_positional(before, word) and (SUITES / word.partition("::")[0]).exists() else word
        for before, word in zip(["", *words], words, strict=False)
    ]


def _names_checks(words: Sequence[str]) -> bool:
    pairs = zip(["", *words], words, strict=False)
    return any(_is_positional(before, word) and Path(word.partition("::")[0]).exists() for before, word in pairs)


def _is_positional(before: str, word: str) -> bool:
    takes_value = {"-m", "-k", "-n", "-p", "-o", "--deselect", "--ignore", "--junitxml", "--junit-xml", "--alluredir"}
    return bool(word) and not word.startswith("-") and before not in takes_value
