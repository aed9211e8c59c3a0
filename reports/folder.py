"""The report folder of a run. The writers are imported when they are needed, as every pytest worker imports this."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from seatrial import verdict
from seatrial.errors import BadInput
from seatrial.files import write_atomically
from seatrial.records import RunRecord
from seatrial.text import printable

ALLURE_RESULTS = "allure-results"
ALLURE_PAGE = "allure.html"
FILES = (verdict.FILE_NAME, "junit.xml", "report.html", "summary.md", "metrics.prom", ALLURE_PAGE)


def default() -> Path:
    """The folder that a run in the current directory writes to; in a checkout, the one written last."""
    installed, checkout = Path("seatrial-reports"), Path("reports/out")
    written = [folder for folder in (installed, checkout) if (folder / verdict.FILE_NAME).is_file()]
    fallback = checkout if checkout.is_dir() and not installed.is_dir() else installed
    return max(written, key=lambda folder: (folder / verdict.FILE_NAME).stat().st_mtime, default=fallback)


def read(path: Path) -> RunRecord:
    """The run of a report folder or a `verdict.json`."""
    if not path.exists():
        raise BadInput(f"{path} does not exist", hint="Give the report folder of a run.")
    if path.is_dir() and not (path / verdict.FILE_NAME).exists():
        raise BadInput(
            f"{path} has no {verdict.FILE_NAME}", hint="No run has written to it, or the last one has not finished."
        )
    return verdict.load(path)


def prepare(folder: Path) -> None:
    """Prove `folder` writable, and remove the last run's reports so that a killed run leaves no old verdict."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / verdict.FILE_NAME, "")
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write reports to {folder}: {error.strerror}", hint="Give --report-dir.") from None
    shutil.rmtree(folder / ALLURE_RESULTS, ignore_errors=True)


def write_all(run: RunRecord, folder: Path) -> list[str]:
    """Write every report. One that cannot be written stops no other; the problems are returned.

    Trouble with the history is no such problem: it is added to the run's notices.
    """
    from seatrial.reports import allure_results, history, junit, markdown, page, prometheus
    from seatrial.reports.past import Past

    try:
        past = Past(run, history.add(run, folder, run.notices.append))
    except Exception as error:
        run.notices.append(printable(f"The history could not be used: {error}"))
        past = Past(run)
    writers: dict[str, Callable[[Path], object]] = {
        verdict.FILE_NAME: lambda _: verdict.save(run, folder),
        "junit.xml": lambda path: write_atomically(path, junit.render(run)),
        "report.html": lambda path: write_atomically(path, page.render(past, _fingerprint(folder))),
        ALLURE_RESULTS: lambda path: allure_results.write(past, path),
        "summary.md": lambda path: write_atomically(path, markdown.render(past)),
        "metrics.prom": lambda path: write_atomically(path, prometheus.render(past)),
    }
    problems = []
    for name, write in writers.items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write(folder / name)
        except Exception as error:
            problems.append(f"Could not write {folder / name}: {error}")
    return problems


def _fingerprint(folder: Path) -> str:
    file = folder / verdict.FILE_NAME
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else ""
