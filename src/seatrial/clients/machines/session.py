"""One login to one host, with the agent at its far end. To hang up ends all that the agent has started."""

import json
import re
import secrets
import shlex
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from typing import Any

from seatrial import evidence, scenarios, waiting
from seatrial.clients.shell import Environment
from seatrial.clients.shell.children import Child
from seatrial.clients.shell.routes import NoEntry, direct_route_to
from seatrial.errors import CannotRun, DidNotStart, NotAllowed, Transient, Trouble
from seatrial.profile.machines import MachinesSection
from seatrial.run import Run
from seatrial.text import duration, last, printable

# sshd drops some of the logins that come at one moment (MaxStartups), and a jump host gets all of ours.
_CROWDED = re.compile(r"(kex|ssh)_exchange_identification: (Connection closed|read: Connection reset)")
_source = cache(scenarios.read)


class Session:
    """Making one starts the login. No error of its own is `Unreachable`: one host is never the whole system."""

    def __init__(self, run: Run, section: MachinesSection, node: str, verb: str, **order: object) -> None:
        self.node, self._timeouts = node, run.timeouts
        self._mark = f"seatrial{secrets.token_hex(8)}"
        self._route = direct_route_to(section.address(node), run.timeouts.call)
        order |= {"verb": verb, "node": node, "run": run.id, "kill_time": run.timeouts.call}
        given = {
            "python": run.profile.gpus.python or "",
            "agent": _source("machines/agent.py"),
            "order": json.dumps(order),
            "mark": self._mark,
        }
        self._script = (
            "{ _shell=sh; command -v bash >/dev/null 2>&1 && _shell=bash\n"
            f"exec $_shell 3<&0 <<'END{self._mark}'\n{{\n"
            + "".join(f"_{name}={shlex.quote(value)}\n" for name, value in given.items())
            + f"prepare() {{\n{Environment(setup=section.setup).script()}\n}}\n{_source('machines/enter.sh')}"
            + f"}} </dev/null\nEND{self._mark}\n}}\n"
        ).encode(errors="replace")
        self._log_in()

    def _log_in(self) -> None:
        evidence.count_call("machines")
        self._child = Child(self._route.open(), self._route.env(), stdin=self._script, keep_open=True)

    def enter(self) -> None:
        """Wait until the agent runs.

        Raises:
            DidNotStart: the host does not answer.
            NotAllowed: it refuses our key, or we its key.
            CannotRun: the set-up fails there, or there is no Python.
        """
        try:
            waiting.retrying(self._enter, within=self._timeouts.retry)
        except Transient as error:
            raise DidNotStart(error.reason, hint=error.hint, node=self.node) from None

    def _enter(self) -> None:
        if _CROWDED.search(self._child.errors()) and not self._child.is_running():
            self.close()
            self._log_in()
        limit = 2 * self._timeouts.call + 1  # to connect, and for the set-up
        in_time = self.wait("started", within=limit)
        if "started" in (events := self.events()):
            return
        if "entered" in events:
            how = "failed" if in_time else f"took more than {duration(limit)}"
            hint = "Check machines.setup, and that the host has Python 3.6 or later; gpus.python names another."
            raise CannotRun(f"starting Python on {self.node} {how}{self.last_words()}", hint=hint, node=self.node)
        said = self._child.errors() + ("" if in_time else f"\nno answer within {duration(limit)}")
        refusal = self._route.refusal(said)
        if in_time and isinstance(refusal, Transient) and _CROWDED.search(said) and "open failed" not in said:
            raise Transient(refusal.reason, hint=refusal.hint)
        kind = NotAllowed if isinstance(refusal, NoEntry) else DidNotStart
        raise kind(refusal.reason, hint=refusal.hint, node=self.node)

    def wait(self, *events: str, within: float) -> bool:
        """Whether the agent reported one of `events`, or the login ended, in time."""
        what = f"{self.node} to report {events[0]}" if events else f"the login to {self.node} to end"
        return wait_for(what, lambda: not self.is_open() or any(map(self.events().__contains__, events)), within)

    def events(self) -> dict[str, dict[str, Any]]:
        """What the agent has reported, by name."""
        found = {}
        for line in re.findall(rf"^{self._mark} (\{{.*\}})$", self._child.errors(), re.MULTILINE):
            with suppress(ValueError):  # ssh's own messages may land in the middle of a line
                event = json.loads(line)
                found[event["event"]] = event
        return found

    def last_words(self) -> str:
        """All else that was said on standard error, to end a message with."""
        lines = [line.strip() for line in self._child.errors().splitlines() if self._mark not in line]
        words = printable(last("; ".join(list(filter(None, lines))[-3:]), 400))
        return f": {words}" if words else ""

    def output(self) -> str:
        """What the job has printed, without what the login did."""
        return self._child.output().partition(f"\n{self._mark}\n")[2]

    def send(self, message: object) -> None:
        self._child.send(f"{json.dumps(message)}\n".encode())

    def is_open(self) -> bool:
        return self._child.is_running()

    def hang_up(self) -> None:
        """The agent kills its job, and reports that it is done."""
        self._child.close_input()

    def close(self) -> None:
        self._child.close()


def ask(run: Run, section: MachinesSection, node: str, verb: str, limit: float, **order: object) -> Any:
    """The agent's answer to an order that takes it at most `limit` seconds, or else the `Trouble`."""
    with closing(Session(run, section, node, verb, **order)) as session:
        try:
            session.enter()
        except Trouble as trouble:
            return trouble
        in_time = session.wait("done", within=limit + run.timeouts.call)
        how = "was lost" if in_time else "stopped answering"
        return session.events().get("done") or DidNotStart(f"{node} {how}{session.last_words()}", node=node)


def wait_for(what: str, happened: Callable[[], bool], within: float) -> bool:
    """Whether it happened in time. To look costs no more than reading a local file."""
    try:
        return waiting.wait(
            what,
            happened,
            within=within,
            seen=lambda done: "done" if done else "not yet",
            pause=lambda seconds: waiting.sleep(min(seconds, 0.5)),
        )
    except waiting.TimedOut:
        return False
