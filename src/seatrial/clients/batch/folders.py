"""Work folders on the login host: one for each check, inside the profile's `work_dir`."""

import shlex
from collections.abc import Sequence

from seatrial import naming, waiting
from seatrial.clients.shell import Shell, remote_path
from seatrial.errors import Blocked, Failed, Transient
from seatrial.ledger import Thing
from seatrial.run import Run

HINT = "Set {}.work_dir to a folder that this user can write to, and that the login host and the nodes share."


class Folders:
    def __init__(self, run: Run, system: str, shell: Shell, work_dir: str) -> None:
        self._run = run
        self._system = system
        self._shell = shell
        self._work_dir = work_dir
        self.hint = HINT.format(system)

    def root(self) -> str:
        """`work_dir` as an absolute path, looked up once in a run."""
        return self._run.once(
            f"{self._system}-work-dir", lambda: waiting.retrying(self._resolve, within=self._run.timeouts.retry)
        )

    def new(self) -> str:
        """The path of a folder that is in the ledger and is not yet made."""
        thing = self._run.ledger.record(Thing(self._system, "folder", self._run.name(self._system), self.root()))
        return f"{thing.where}/{thing.name}"

    def existing(self) -> list[Thing]:
        """Our user's folders for this system, of any run."""
        result = self._shell.run(
            f"cd && cd {remote_path(self._work_dir)} && pwd && for name in {naming.PREFIX}-*-{self._system}; do "
            '[ -d "$name" ] && [ ! -h "$name" ] && [ -O "$name" ] && echo "$name"; done',
            what="listing the work folder",
        )
        root, *names = result.stdout.splitlines() or [""]
        return [Thing(self._system, "folder", name, root) for name in names if naming.read_name(name)]

    def remove(self, folders: Sequence[Thing]) -> None:
        if strange := [thing for thing in folders if "/" in thing.name or not naming.read_name(thing.name)]:
            raise Failed(f"{strange[0]} is not named as seatrial names its folders, so it stays")
        if folders:
            paths = shlex.join(f"{thing.where}/{thing.name}" for thing in folders)
            result = self._shell.run(f"rm -rf -- {paths}")
            if not result.ok:  # a job's last write, or NFS, can keep a folder alive for a moment
                raise Transient(f"cannot remove the work folder: {result.said}")

    def _resolve(self) -> str:
        result = self._shell.run(
            f"cd && cd {remote_path(self._work_dir)} && pwd && {{ [ -w . ] || ! echo it is not writable >&2; }}",
            what="finding the work folder",
        )
        path = result.stdout.removesuffix("\n")
        if not result.ok:
            cause = result.said.rpartition(": ")[2]
            raise Blocked(
                f"the work folder {self._work_dir} on {self._shell.name} is unusable: {cause}", hint=self.hint
            )
        if set(path) & set("%\\\n"):
            raise Blocked(f"schedulers would misread the % or \\ in the work folder {path}", hint=self.hint)
        return path
