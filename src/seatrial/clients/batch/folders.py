"""Work folders on the login host: one for each check, inside the profile's `work_dir`."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from seatrial import naming
from seatrial.clients.batch.calls import Outages
from seatrial.clients.batch.model import Job, JobSpec, Status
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
        # A relative path starts at the home folder, which an absolute one can do without.
        self._enter = f"where={remote_path(work_dir)}; " + 'case $where in /*) ;; *) cd || exit;; esac; cd -- "$where"'
        self.hint = HINT.format(system)

    def root(self) -> str:
        """`work_dir` as an absolute path, looked up once in a run."""
        outages = Outages(self._run, self._system)
        return self._run.once(f"{self._system}-work-dir", lambda: outages.retrying(self._resolve))

    def new(self) -> str:
        """The path of a folder that is in the ledger and is not yet made."""
        thing = self._run.ledger.record(Thing(self._system, "folder", self._run.name(self._system), self.root()))
        return f"{thing.where}/{thing.name}"

    def existing(self) -> list[Thing]:
        """Our user's folders for this system, of any run. A run writes the file `writable` into each one first."""
        result = self._shell.run(
            f"{self._enter} && pwd && for name in {naming.PREFIX}-*-{self._system}; do "
            'case $name in *[!a-z0-9-]*) continue;; esac; [ -d "$name" ] && [ ! -h "$name" ] && [ -O "$name" ] && '
            '{ echo "$name"; if [ -f "$name/writable" ] || [ -z "$(ls -A "$name" 2>&1)" ]; '
            'then echo "$name/"; fi; }; done',
            what="listing the work folder",
        )
        root, *lines = result.stdout.splitlines() or [""]
        marked = set(lines)
        names = [name for name in lines if "/" not in name and naming.is_ours(name, f"{name}/" in marked)]
        return [Thing(self._system, "folder", name, root) for name in names]

    def jobs_among(self, statuses: Iterable[Status], details: Callable[[Sequence[Job]], str]) -> list[Thing]:
        """Our jobs. One whose name has no check code must, by the scheduler's `details`, work in its run's folder."""

        def works_in_a_folder(status: Status, stamp: naming.Stamp) -> bool:
            job = Job(JobSpec("left"), status.name, "", 0, (0, 0), id=status.id.partition("_")[0])
            folder = rf"/{naming.PREFIX}-{stamp.run}-[0-9a-f]{{8}}-[a-z0-9]{{5}}-{re.escape(self._system)}"
            return bool(re.search(rf"{folder}(/\d+\.|>)", "".join(details([job]).split())))  # LSF wraps long lines

        named = {status.name: status for status in statuses}
        ours = [name for name, status in named.items() if naming.is_ours(name, partial(works_in_a_folder, status))]
        return [Thing(self._system, "job", name) for name in ours]

    def remove(self, folders: Sequence[Thing]) -> None:
        if strange := [thing for thing in folders if "/" in thing.name or not naming.is_ours(thing.name)]:
            raise Failed(f"{strange[0]} does not have the name of a seatrial folder, so it is not removed")
        if folders:
            paths = shlex.join(f"{thing.where}/{thing.name}" for thing in folders)
            result = self._shell.run(f"rm -rf -- {paths}")
            if not result.ok:  # a job's last write, or NFS, can keep a folder alive for a moment
                raise Transient(f"cannot remove the work folder: {result.said}")

    def _resolve(self) -> str:
        result = self._shell.run(
            f"{self._enter} && pwd && {{ [ -w . ] || ! echo it is not writable >&2; }}",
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
