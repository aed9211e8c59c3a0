"""Earlier runs, in `history/SITE/` of the report folder.

Each run is one file: its `verdict.json` without the evidence, and with like nodes stored once. No run writes another's
file, so runs need no lock and a damaged file costs no other. A run reads the files as digests, through their index.
"""

import hashlib
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from seatrial import reading, verdict
from seatrial.files import write_atomically
from seatrial.records import CheckRecord, RunRecord
from seatrial.reports import digest
from seatrial.reports.digest import Digest
from seatrial.reports.history_index import Index
from seatrial.reports.past import Past
from seatrial.text import printable

T = TypeVar("T")

FOLDER = "history"
RECENT = 30  # runs that are always kept
MOST = 60  # with older ones that are still the last to have tried or proven something

_FILE_NAME = re.compile(r"\d{8}T\d{6}Z-.+\.json")
_RUN = TypeAdapter(RunRecord)
_GROUPS = TypeAdapter(list[verdict.NodeGroup])
Notify = Callable[[str], object]


def site_folder(reports: Path, site: str) -> Path:
    name = re.sub(r"[^a-z0-9_-]+", "-", site.lower())[:40]
    if name != site or not site:
        name += "." + hashlib.sha256(site.encode(errors="backslashreplace")).hexdigest()[:8]
    return reports / FOLDER / name


def keep(run: RunRecord, reports: Path, notify: Notify) -> Past:
    """Store `run`, drop what is no longer needed, and return its past. Trouble here fails no run."""
    folder = site_folder(reports, run.site)
    file = folder / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(run.start))}-{run.run}.json"
    with Index(folder) as index:
        stored = _read(folder, index.read, notify, set_aside=True)
        earlier, own = [stored[path] for path in _earlier(run, _runs(stored))], None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(file, _as_stored(run))
            own = stored[file] = index.read(file)
            for path in _needless(stored):
                if _FILE_NAME.fullmatch(path.name):  # a verdict that someone put here by hand stays
                    path.unlink(missing_ok=True)
                    index.forget(path)
        except OSError as error:
            notify(printable(f"The history in {folder} could not be updated: {error.strerror}."))
        except (reading.NotRead, reading.Malformed):
            pass  # the next run says so
        index.save()
    return Past.of_digests(run, earlier, own)


def recall(run: RunRecord, reports: Path, notify: Notify, *, whole_previous: bool = False) -> Past:
    """The past of `run`, with nothing written. `whole_previous` gives the last earlier run its nodes and rows."""
    folder = site_folder(reports, run.site)
    with Index(folder) as index:
        stored = _read(folder, index.read, notify, set_aside=False)
    files = _earlier(run, _runs(stored))
    past = Past.of_digests(run, [stored[path] for path in files])
    if whole_previous and files:
        past.earlier = [*past.earlier[:-1], verdict.load(files[-1])]
    return past


def before(run: RunRecord, reports: Path, notify: Notify) -> list[RunRecord]:
    """The runs on the same site that started before `run`, whole and oldest first. `recall` takes far less memory."""
    stored = _read(site_folder(reports, run.site), verdict.load, notify, set_aside=False)
    return [stored[path] for path in _earlier(run, stored)]


def add(run: RunRecord, reports: Path, notify: Notify) -> list[RunRecord]:
    """As `keep`, but returns the runs before `run` whole."""
    earlier = before(run, reports, lambda _: None)
    keep(run, reports, notify)
    return earlier


def last_passed(reports: Path, site: str) -> dict[str, dict[str, float]]:
    """For each check, when each node last passed it."""
    return digest.last_passed(_oldest_first(reports, site))


def last_samples(reports: Path, site: str) -> digest.Samples:
    """By system and sample name, each node's figure from the last fabric check that it passed."""
    found: digest.Samples = {}
    for old in _oldest_first(reports, site):
        for system, samples in json.loads(old.samples).items():
            for name, values in samples.items():
                found.setdefault(system, {}).setdefault(name, {}).update(values)
    return found


def _oldest_first(reports: Path, site: str) -> list[Digest]:
    folder = site_folder(reports, site)
    with Index(folder) as index:
        stored = _read(folder, index.read, lambda _: None, set_aside=False)
        index.save()
    return sorted(stored.values(), key=lambda old: old.run.start)


def _as_stored(run: RunRecord) -> str:
    data = _RUN.dump_python(replace(run, checks=list(map(_slim, run.checks)), nodes=[]), exclude_defaults=True)
    for check, stored in zip(run.checks, data["checks"], strict=True):
        if check.nodes:
            stored["nodes"] = [{"name": row.name, "standing": row.standing} for row in check.nodes]
    data["node_groups"] = _GROUPS.dump_python(digest.grouped(run.nodes), exclude_defaults=True)
    return verdict.as_json(data, separators=(",", ":"))


def _slim(check: CheckRecord) -> CheckRecord:
    sound = {node.name for node in check.nodes if node.standing == "passed"} if "fabric" in check.markers else set()
    return CheckRecord(
        check.id,
        check.system,
        check.outcome,
        printable(check.reason, 400),
        check.seconds,
        waiver=check.waiver,
        waived=check.waived,
        blamed=check.blamed,
        measurements=check.measurements,
        samples=[sample for sample in check.samples if sample.node in sound and not (sample.peer or sample.gpu)],
    )


def _runs(stored: dict[Path, Digest]) -> dict[Path, RunRecord]:
    return {path: old.run for path, old in stored.items()}


def _earlier(run: RunRecord, stored: dict[Path, RunRecord]) -> list[Path]:
    others = {old.run: path for path, old in stored.items() if old.run != run.run and old.start <= run.start}
    return sorted(others.values(), key=lambda path: stored[path].start)


def _read(folder: Path, load: Callable[[Path], T], notify: Notify, *, set_aside: bool) -> dict[Path, T]:
    runs, newer = {}, 0
    for path in sorted(folder.glob("*.json")):
        try:
            runs[path] = load(path)
        except verdict.Newer:
            newer += 1
        except reading.NotRead as error:
            if os.path.lexists(path):  # else another run has just dropped it
                notify(printable(f"The history file {path.name} could not be read: {error.cause}."))
        except reading.Malformed:
            fate = "left out"
            if set_aside and _rename(path, path.with_suffix(".damaged")):
                fate = f"set aside as {path.stem}.damaged"
            notify(printable(f"The history file {path.name} is damaged, and was {fate}. The other runs are intact."))
    if newer:
        notify(f"{newer} of the runs in the history were written by a newer seatrial, and are left out.")
    return runs


def _rename(path: Path, target: Path) -> bool:
    try:
        path.rename(target)
    except OSError:
        return False
    return True


def _needless(stored: dict[Path, Digest]) -> Iterator[Path]:
    if len(stored) <= RECENT:
        return
    known: dict[Hashable, set[str]] = defaultdict(set)
    kept = 0
    for path in sorted(stored, key=lambda path: stored[path].run.start, reverse=True):
        facts = _facts(stored[path])
        if kept < RECENT or (kept < MOST and not all(names <= known[fact] for fact, names in facts.items())):
            kept += 1
            for fact, names in facts.items():
                known[fact] |= names
        else:
            yield path


def _facts(old: Digest) -> dict[Hashable, set[str]]:
    tried = [check for check in old.run.checks if check.outcome not in ("blocked", "not_applicable")]
    return {
        "tried": {check.id for check in tried},
        "proven": {check.id for check in tried if check.outcome == "passed"},
        **{("nodes", system): set(roll.passed()) for system, roll in old.rolls.items()},
    }
