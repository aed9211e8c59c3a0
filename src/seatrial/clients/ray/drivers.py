"""The process that runs `scenarios/ray/workload.py`: a job, or else a ray:// session."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from seatrial import waiting
from seatrial.clients.ray.client import GOODBYE, Client, Session, known_versions
from seatrial.clients.ray.dashboard import Dashboard, Refused
from seatrial.clients.ray.jobs import PYTHON_HINT, Job
from seatrial.clients.ray.removal import remove_jobs
from seatrial.clients.ray.scripts import answers_in, last_words, pack, python_command
from seatrial.errors import CannotRun, DidNotFinish, DidNotStart, Trouble
from seatrial.ledger import Thing
from seatrial.run import Run

_SCENARIO = "ray/workload.py"
_NOT_FOUND = 127  # a shell's exit code for a missing program


class Driver(ABC):
    """Started on construction, under the ledger. The placement group and the ranks end with it."""

    @abstractmethod
    def has_ended(self) -> bool:
        """Whether it has said all that it will."""

    @abstractmethod
    def output(self) -> str:
        """All that it has printed."""

    @abstractmethod
    def cut_short(self, *, started: bool) -> Trouble:
        """The error for a driver that ended, or fell silent, without saying how the workload ended."""

    @abstractmethod
    def remove(self) -> None:
        """End it, and strike it from the ledger."""


class JobDriver(Driver):
    def __init__(self, run: Run, dashboard: Dashboard, python: str, purpose: str, work: Mapping[str, Any]) -> None:
        self._run, self._dashboard = run, dashboard
        command = python_command(python, _SCENARIO, int(run.timeouts.lifetime) + 1, pack(json.dumps(work)))
        try:
            self._job = Job(run, dashboard, purpose, command)
            self._state = self._job.wait_until_started()
        except (Refused, waiting.TimedOut) as trouble:
            raise DidNotStart(trouble.reason, hint=trouble.hint) from None

    def has_ended(self) -> bool:
        if not self._state.over:
            self._state = self._job.state()
        return self._state.over

    def output(self) -> str:
        return self._job.log()

    def cut_short(self, *, started: bool) -> Trouble:
        reason = f"the workload's Ray job gave no result; it is {self._state}"
        if started:
            return DidNotFinish(reason, hint="Look at the job's log, and at raylet.out on the head.")
        return (CannotRun if self._state.exit_code == _NOT_FOUND else DidNotStart)(reason, hint=PYTHON_HINT)

    def remove(self) -> None:
        remove_jobs(self._run, self._dashboard, [self._job.id])
        self._run.ledger.strike([Thing("ray", "job", self._job.id)])


class SessionDriver(Driver):
    """`sessions` has the open ones of this process, by their names in the ledger."""

    def __init__(self, run: Run, client: Client, sessions: dict[str, Session], work: Mapping[str, Any]) -> None:
        self._run, self._client, self._sessions = run, client, sessions
        self._thing = run.ledger.record(Thing("ray", "session", work["name"]))
        self._session = sessions[self._thing.name] = client.open(_SCENARIO, {"workload": work}, known_versions(run))

    def has_ended(self) -> bool:
        return self._session.status is not None or "done" in answers_in(self.output())

    def output(self) -> str:
        return self._session.output()

    def cut_short(self, *, started: bool) -> Trouble:
        return self._client.lost_session(last_words(self.output()))

    def remove(self) -> None:
        end_session(self._run, self._sessions, self._thing.name)
        self._run.ledger.strike([self._thing])


def end_session(run: Run, sessions: dict[str, Session], name: str) -> None:
    """A session that this process does not have has ended with the process that had it."""
    if session := sessions.pop(name, None):
        session.terminate()
        session.close(GOODBYE + run.timeouts.call)
