"""`history/SITE.index`: the digest of each history file, under the SHA-256 of that file.

The files are the truth. A digest is used only for the very bytes that it was made from, so the index cannot be stale.
If it is missing, damaged or cannot be written, that costs time and nothing else.
"""

import contextlib
import hashlib
import io
import sys
import zipfile
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from seatrial import __version__, reading, verdict
from seatrial.files import write_atomically
from seatrial.reports import digest
from seatrial.reports.digest import Digest

_LAYOUT = 2  # raise it when `Digest` changes
_LARGEST_QUICK = 16 * 2**20  # a file of this size cannot pass the limit on values that `verdict.load` keeps to


class Index:
    """The index of the history files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder.with_name(f"{folder.name}.index")
        self._read: dict[Path, tuple[str, Digest]] = {}
        self._sound: set[str] = set()
        self._archive: zipfile.ZipFile | None = None

    def __enter__(self) -> "Index":
        with contextlib.suppress(Exception):  # a damaged archive raises errors of many types
            self._archive = zipfile.ZipFile(self._path) if self._path.is_file() else None
        return self

    def __exit__(self, *_: object) -> None:
        if self._archive:
            self._archive.close()

    def read(self, file: Path) -> Digest:
        """The digest of a history file.

        Raises:
            BadInput: as `verdict.load`.
        """
        content = reading.read_bytes(file, limit=verdict.LARGEST_FILE, what="seatrial verdict")
        key = f"{__version__}-{_LAYOUT}-{hashlib.sha256(content).hexdigest()}"
        found = self._stored(key) or _made(file, content)
        for roll in found.rolls.values():
            roll.names = list(map(sys.intern, roll.names))  # all the runs then share one copy of each name
        self._read[file] = key, found
        return found

    def forget(self, file: Path) -> None:
        self._read.pop(file, None)

    def save(self) -> None:
        """Keep the digests of the files that were read, and no others."""
        wanted = dict(self._read.values())
        if wanted.keys() == self._sound == set(self._archive.namelist() if self._archive else ()):
            return
        content = io.BytesIO()
        with contextlib.suppress(OSError, zipfile.BadZipFile):
            with zipfile.ZipFile(content, "w") as archive:
                for key, found in wanted.items():
                    if self._archive and key in self._sound:
                        archive.writestr(key, self._archive.read(key))
                        continue
                    with contextlib.suppress(ValueError):  # half of a Unicode character; that file is read each time
                        archive.writestr(key, _adapter().dump_json(found, exclude_defaults=True))
            write_atomically(self._path, content.getvalue())

    def _stored(self, key: str) -> Digest | None:
        with contextlib.suppress(Exception):  # the archive checks each member's CRC
            if self._archive:
                found = _adapter().validate_json(self._archive.read(key))
                self._sound.add(key)
                return found
        return None


def _made(file: Path, content: bytes) -> Digest:
    if len(content) <= _LARGEST_QUICK:
        with contextlib.suppress(Exception):
            return digest.of_stored(content)
    return digest.of_record(verdict.load(file))


@cache
def _adapter() -> TypeAdapter[Digest]:
    return TypeAdapter(Digest)
