"""`seatrial report`: the Allure HTML of a run, as one file."""

import argparse
from pathlib import Path

from seatrial.errors import BadInput
from seatrial.files import write_atomically
from seatrial.reports import allure_tool, folder, wording


def configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "folder", nargs="?", type=Path, metavar="DIR", help="default: seatrial-reports, or reports/out in a checkout"
    )
    where.add_argument("--report-dir", type=Path, metavar="DIR", help="the same")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help=f"default: DIR/{folder.ALLURE_PAGE}")
    parser.add_argument("--allure", default="allure", metavar="PROGRAM", help="Allure 2 or 3 (default: from PATH)")


def main(args: argparse.Namespace) -> int:
    given: Path = args.folder or args.report_dir or folder.default()
    reports = given.parent if given.is_file() or given.name == folder.ALLURE_RESULTS else given
    run = folder.read(reports)
    results = reports / folder.ALLURE_RESULTS
    if not any(results.glob("*-result.json")):
        raise BadInput(f"{results} holds no results", hint="Give the whole report folder of a run.")
    if strange := [path for path in results.rglob("*") if not (path.is_file() or path.is_dir())]:
        raise BadInput(f"{strange[0]} is not an ordinary file", hint="Remove it; a run writes no such thing.")
    try:
        page = allure_tool.build(allure_tool.find(args.allure), results, f"{run.site}: {wording.result(run)}"[:500])
    except OSError as error:
        raise BadInput(f"cannot build the page from {results}: {error}") from None
    output: Path = args.output or reports / folder.ALLURE_PAGE
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(output, page)
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot write {output}: {getattr(error, 'strerror', 'it is a folder')}") from None
    print(f"Allure report: {output}")
    return 0
