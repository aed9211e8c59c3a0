"""The folders that ended runs left on this machine, and which site each was for. Two sites may have the same name."""

import hashlib
import json
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from seatrial import naming, reading
from seatrial.errors import BadInput
from seatrial.files import state_folder, write_atomically
from seatrial.ledger import Thing
from seatrial.run import RunFolder
from seatrial.text import listing

if TYPE_CHECKING:
    from seatrial.profile import Profile

_ADDRESSES = "addresses.json"
_ADDRESS_KEYS = ("host", "profile", "setup", "url", "dashboard", "client", "kubeconfig", "context")
_LARGEST_NOTE = 2**20


@dataclass
class DeadRun:
    """`things` are those that its ledger has not struck off. `damage` says what of the ledger could not be read."""

    folder: RunFolder
    addresses: dict[str, str] = field(default_factory=dict)
    things: list[Thing] = field(default_factory=list)
    damage: str = ""

    def used(self, profile: "Profile", system: str, listed: set[str]) -> bool | None:
        """Whether the run used the `system` of this profile, which has `listed` those names. None if nothing tells."""
        if any(thing.system == system and thing.name in listed for thing in self.things):
            return True
        return self.addresses[system] == _address(profile, system) if system in self.addresses else None


def note_addresses(folder: RunFolder, profile: "Profile") -> None:
    """Write down where the run reaches each system, as hashes: an address may hold a password."""
    write_atomically(folder.path / _ADDRESSES, json.dumps({name: _address(profile, name) for name in profile.systems}))


def find(site: str) -> list[DeadRun]:
    """The ended runs on sites of this name. A folder is a run's only if it is named and laid out as one."""
    found = []
    for mark in sorted((state_folder() / "runs").glob("*/site")):
        folder = RunFolder(mark.parent.name)
        with suppress(BadInput, OSError):
            laid_out = mark.is_file() and (folder.path / "alive").is_file() and not folder.path.is_symlink()
            if laid_out and naming.RUN_ID.fullmatch(folder.id) and folder.is_alive() is False:
                named = reading.read_bytes(mark, limit=_LARGEST_NOTE, what="run's note").decode(errors="replace")
                found += [_read(folder)] if named == site else []
    return found


def have_expired(things: Iterable[Thing]) -> bool:
    """Whether `clean` would take all of `things` without a ledger."""
    return all((stamp := naming.read_name(thing.name)) and stamp.expires <= time.time() for thing in things)


def _read(folder: RunFolder) -> DeadRun:
    run, ledger = DeadRun(folder), folder.ledger
    with suppress(BadInput):
        addresses = reading.read_json(folder.path / _ADDRESSES, limit=_LARGEST_NOTE, what="run's note")
        run.addresses = addresses if isinstance(addresses, dict) else {}
    try:
        run.things = [*ledger.pending(), *ledger.kept()]
        if numbers := ledger.unreadable():
            lines = f"line{'s' * (len(numbers) > 1)} {listing(map(str, numbers[:1000]))}"
            run.damage = f"the ledger in {folder.path} is damaged or from a newer seatrial, at {lines}"
    except BadInput as error:
        run.damage = error.reason
    return run


def _address(profile: "Profile", system: str) -> str:
    """A system with no address, such as KAI, is on the profile's Kubernetes, or is known by its whole section."""

    def of(name: str) -> list[str]:
        section = profile.section(name)
        return [f"{key}={value}" for key in _ADDRESS_KEYS if (value := getattr(section, key, None))]

    address = of(system) or of("kubernetes") or [repr(profile.section(system))]
    return hashlib.sha256(json.dumps(address).encode()).hexdigest()[:16]
