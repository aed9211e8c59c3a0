"""The report folder of a run."""

import shutil
from collections.abc import Callable
from pathlib import Path

from seatrial import verdict
from seatrial.errors import BadInput
from seatrial.files import write_atomically
from seatrial.records import RunRecord

FILES = (verdict.FILE_NAME, "junit.xml", "report.html")
FOLDERS = ("allure-results",)


def prepare(folder: Path) -> None:
    """Prove `folder` writable, and remove the last run's reports so that a killed run leaves no old verdict."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / verdict.FILE_NAME, "")
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write reports to {folder}: {error.strerror}", hint="Give --report-dir.") from None
    for name in FOLDERS:
        shutil.rmtree(folder / name, ignore_errors=True)


def write_all(run: RunRecord, folder: Path) -> list[str]:
    """Write every report. One that cannot be written stops no other; the problems are returned."""
    writers: dict[str, Callable[[], object]] = {verdict.FILE_NAME: lambda: verdict.save(run, folder)}
    problems = []
    for name, write in writers.items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write()
        except Exception as error:
            problems.append(f"Could not write {folder / name}: {error}")
    return problems
