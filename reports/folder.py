"""The report folder of a run. The writers are imported when they are needed, as every pytest worker imports this."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict
from pathlib import Path

from seatrial import garbage, redaction, verdict
from seatrial.errors import BadInput
from seatrial.files import write_atomically
from seatrial.records import SCHEMA, RunRecord, Selection
from seatrial.reports import recognising
from seatrial.text import listing, printable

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
    with claim(folder):
        pass


@contextlib.contextmanager
def claim(folder: Path, replaceable: Collection[Path] = ()) -> Iterator[None]:
    """`prepare`, and keep other runs out of `folder` for the length of the block.

    Args:
        replaceable: what pytest itself was told to write in this run, and so to write over.

    Raises:
        BadInput: another run is using the folder, it cannot be written, or someone else's file has a report's name.
    """
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(_locked(folder))
            theirs = [name for name in _clear(folder) if (folder / name).resolve() not in replaceable]
            if theirs:
                raise BadInput(
                    f"{folder} holds {listing(theirs)}, which seatrial did not write and would write over",
                    hint="Move what is yours, or give another --report-dir.",
                )
            with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                file.write(bytes(4096))
        except BlockingIOError:
            hint = "Give each run its own --report-dir, or wait for the other to end."
            raise BadInput(f"another run is writing its reports to {folder}", hint=hint) from None
        except OSError as error:
            raise BadInput(f"cannot write reports to {folder}: {error.strerror}", hint="Give --report-dir.") from None
        yield


def forget(folder: Path) -> None:
    """For a run that does not start: remove the last run's reports, unless another run is using the folder."""
    with contextlib.suppress(OSError), _locked(folder):
        _clear(folder)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _clear(folder: Path) -> list[str]:
    """Remove the reports that seatrial wrote, the verdict first. Return the reports' names that others' files have."""
    present = [folder / name for name in (*FILES, ALLURE_RESULTS) if os.path.lexists(folder / name)]
    ours = [path for path in present if recognising.is_ours(path)]
    for path in ours:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return [path.name for path in present if path not in ours]


def load_writers() -> None:
    """Make `write_all` quick. A run does this while its checks wait for the cluster."""
    with contextlib.suppress(Exception):  # `write_all` meets the same error, and reports it
        from seatrial.reports import allure_results, history, junit, markdown, page, prometheus  # noqa: F401

        page.compile_templates()
        empty = RunRecord(SCHEMA, "", "", "inconclusive", Selection("", 0, 0), {}, [], 0)
        verdict.of_data(asdict(empty), "")  # builds what reads the history


@garbage.not_collected()
def write_all(run: RunRecord, folder: Path, replaceable: Collection[Path] = ()) -> list[str]:
    """Write every report. One that cannot be written stops no other; the problems are returned.

    Trouble with the history is no such problem: it is added to the run's notices.
    """
    from seatrial.reports import allure_results, history, junit, markdown, page, prometheus
    from seatrial.reports.past import Past

    redaction.redact_record(run)
    try:
        past = history.keep(run, folder, run.notices.append)
    except Exception as error:
        run.notices.append(printable(f"The history could not be used: {error}"))
        past = Past(run)
    for node in run.nodes:
        node.last_proven = past.node_proven.get((node.system, node.name))
    writers: dict[str, Callable[[Path], object]] = {
        verdict.FILE_NAME: lambda _: verdict.save(run, folder),
        "junit.xml": lambda path: write_atomically(path, junit.render(run)),
        "report.html": lambda path: write_atomically(path, map(str.encode, page.in_pieces(past, _fingerprint(folder)))),
        ALLURE_RESULTS: lambda path: allure_results.write(past, path),
        "summary.md": lambda path: write_atomically(path, markdown.render(past)),
        "metrics.prom": lambda path: write_atomically(path, prometheus.render(past)),
    }
    problems = []
    for name, write in writers.items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / name
            if os.path.lexists(path) and not recognising.is_ours(path) and path.resolve() not in replaceable:
                raise FileExistsError("seatrial did not write what is there now")
            write(path)
        except Exception as error:
            problems.append(printable(f"Could not write {folder / name}: {error}"))
    return problems


def _fingerprint(folder: Path) -> str:
    file = folder / verdict.FILE_NAME
    if not file.is_file():
        return ""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
