"""Reads LSF's tables by their headers, and refuses one that lacks the columns that we need."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from seatrial import naming
from seatrial.clients.batch import Node, Phase, Status
from seatrial.errors import Failed
from seatrial.text import first as start_of

PHASES: dict[str, Phase] = {
    "PEND": "pending",
    "PROV": "pending",
    "WAIT": "pending",
    "PSUSP": "held",
    "RUN": "running",
    "USUSP": "suspended",
    "SSUSP": "suspended",
    "DONE": "done",
    "PDONE": "done",
    "EXIT": "failed",
    "PERR": "failed",
}
_FULL = ("closed_Full", "closed_Busy", "closed_Excl", "closed_cu_excl")
_CLOSED = {
    "closed": "closed to new jobs",
    "closed_Adm": "closed by an administrator",
    "closed_Lock": "locked by an administrator",
    "closed_Wind": "outside its dispatch window",
    "closed_EGO": "lent to EGO",
}
_BY_DESIGN = ("closed_Wind", "closed_EGO")
_DOWN = {
    "unavail": "the host or its LIM is down",
    "unreach": "its sbatchd does not answer",
    "closed_LIM": "its LIM does not answer",
    "unlicensed": "it has no licence",
}
_PROVIDER = r"\b(aws|azure|google|openstack|softlayer|icgen2|cyclecloud|openshift)host\b"
_COUNT = r"\d+|-"
_QUEUE_STATUS = r"(Open|Closed):\S+"
_SUBMIT_TIME = r"[A-Z][a-z]{2} +\d{1,2} \d\d:\d\d(?::\d\d)?(?: \d{4})?|\d\d/\d\d-\d\d:\d\d:\d\d"


class ForeignTable(Failed):
    """The output is not the table that was asked for."""

    def __init__(self, command: str, problem: str, text: str) -> None:
        super().__init__(
            f"cannot read the output of {command}: {problem}: {start_of(text.strip(), 160)!r}",
            hint=f"Look for LSB_{command.split()[0].upper()}_FORMAT in lsf.conf, or a wrapper around the command.",
        )


@dataclass(frozen=True)
class Queue:
    name: str
    status: str

    @property
    def is_ready(self) -> bool:
        return self.status == "Open:Active"

    @property
    def is_outside_its_window(self) -> bool:
        return self.status == "Open:Inact_Win"

    def __str__(self) -> str:
        return f"queue {self.name} is {self.status}"


@dataclass(frozen=True)
class Cards:
    """A host's GPUs, and how many of them jobs hold. Of the `taken` ones, LSF gives no figure for the `unknown`."""

    total: int = 0
    taken: int = 0
    unknown: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Pool:
    """Where a dynamic host comes from. `provider` is empty unless the resource connector starts and stops it."""

    group: str
    provider: str = ""


def is_asleep(state: str) -> bool:
    """Whether power saving has suspended a host in this state."""
    return bool(re.fullmatch(r"(ok|closed)_Power\w*", state))


def pools(text: str) -> dict[str, Pool]:
    """`lshosts -w`: the hosts that joined by themselves, grouped by provider, model and number of CPUs."""
    found = {}
    for name, model, cpus, server, resources in re.findall(
        r"^(\S+) +\S+ +(\S+) +\S+ +(\S+) +\S+ +\S+ +(Yes|Dyn) +\((.*)\)", text, re.MULTILINE
    ):
        provider = cloud[1] if (cloud := re.search(_PROVIDER, resources)) else ""
        if provider or server == "Dyn":
            parts = (provider, model, f"{cpus} CPUs" * cpus.isdecimal())
            found[name] = Pool(", ".join(filter(None, parts)), provider)
    return found


def jobs(text: str) -> list[Status]:
    """`bjobs`, in the order listed. Lines that add a host or a reason to the job above are passed over."""
    header, lines = _split("bjobs", text, "JOBID", "STAT", "JOB_NAME")
    row = rf"\d+(\[\d+\])?(\s+\S+){{{header.index('STAT') - 1}}}\s+[A-Z]{{3,}}\b"  # a notice may start with a number
    return [_job(header, line) for line in lines if re.match(row, line)]


def hosts(text: str) -> list[Node]:
    """`bhosts`. A full host is `up`; one in a state that we do not know is `down`."""
    columns = {"HOST_NAME": r"\S+", "STATUS": r"\w+", "MAX": _COUNT, "NJOBS": _COUNT}
    return [_host(row) for row in _rows("bhosts", text, columns, rf"(ok|closed\w*|unavail|unreach) +({_COUNT})")]


def queues(text: str) -> list[Queue]:
    """`bqueues`."""
    rows = _rows("bqueues", text, {"QUEUE_NAME": r"\S+", "STATUS": _QUEUE_STATUS}, _QUEUE_STATUS)
    return [Queue(row["QUEUE_NAME"], row["STATUS"]) for row in rows]


def loads(text: str) -> dict[str, str]:
    """`lsload`: each host's status as its LIM gives it."""
    _, lines = _split("lsload", text, "HOST_NAME", "status")
    return {words[0]: words[1] for words in map(str.split, lines) if len(words) > 1}


def gpus(text: str) -> dict[str, Cards]:
    """`bhosts -gpu`: a row for each card, with the host named only on its first."""
    header, lines = _split("bhosts -gpu", text, "HOST_NAME", "NJOBS")
    found: dict[str, Cards] = {}
    host = ""
    for line in lines:
        words = line.split()
        if host and not all(re.fullmatch(_COUNT, word) for word in words[-2:]):
            continue  # a notice
        if not line[0].isspace():
            host = words.pop(0)
        held = words[header.index("NJOBS") - len(header)] if len(words) >= len(header) - 1 else ""
        if not (host and (held.isdecimal() or held == "-")):
            raise ForeignTable("bhosts -gpu", "a row does not fit the header", line)
        if words[0] != "-":
            cards = found.get(host, Cards())
            found[host] = Cards(cards.total + 1, cards.taken + (held != "0"), cards.unknown + (held == "-"))
    return found


def _job(header: list[str], line: str) -> Status:
    before = [column for column in header[: header.index("JOB_NAME")] if column != "EXEC_HOST"]
    *words, rest = line.split(None, len(before))
    if len(words) < len(before):
        raise ForeignTable("bjobs", "a row does not fit the header", line)
    row = dict(zip(before, words, strict=True))
    if "SUBMIT_TIME" in header:
        timed = re.fullmatch(rf"(.*?\S) +(?:{_SUBMIT_TIME})(?: .*)?", rest)
        if not timed:
            raise ForeignTable("bjobs", "a row has no submit time", line)
        rest = timed[1]
    phase, exec_host = PHASES.get(row["STAT"], "unknown"), "-"
    first, *more = rest.split(None, 1)
    # Without -w a job that has not started has a blank host; one that was requeued may show its last.
    blank = phase in ("pending", "held") and first != "-" and not (more and naming.read_name(more[0]))
    if "EXEC_HOST" in header and more and not blank:
        exec_host, rest = first, more[0]
    # Two slots on a and one on b are `2*a:b` or `a:a:b`.
    names = tuple(dict.fromkeys(re.sub(r"^\d+\*", "", slot) for slot in exec_host.split(":") if slot != "-"))
    host = names[0] if names else ""
    return Status(row["JOBID"], row["STAT"], phase, rest.strip(), host, row.get("QUEUE", ""), nodes=names)


def _host(row: dict[str, str]) -> Node:
    name, state, slots, used = row["HOST_NAME"], row["STATUS"], row["MAX"], row["NJOBS"]
    full = slots.isdecimal() and used.isdecimal() and int(used) >= int(slots)
    if is_asleep(state) or state == "closed_RC":
        reason = (
            "it is powered down; wake_nodes would wake it"
            if is_asleep(state)
            else "it was returned to its cloud provider"
        )
        count = int(slots) if slots.isdecimal() else 0
        return Node(name, state, "closed", reason, cause="asleep", slots=count, comes_and_goes=True)
    if state not in ("ok", *_FULL, *_CLOSED):
        return Node(name, state, "down", _DOWN.get(state, "a state that seatrial does not know"))
    if slots == "0":
        return Node(name, state, "closed", "it has no job slots", cause="reserved")
    if state in _CLOSED and not (state == "closed" and full):
        return Node(name, state, "closed", _CLOSED[state], cause="reserved" if state in _BY_DESIGN else "closed")
    return Node(name, state, "up", busy=state != "ok", slots=int(slots) if slots.isdecimal() else 0, idle=used == "0")


def _rows(command: str, text: str, columns: Mapping[str, str], telltale: str) -> Iterator[dict[str, str]]:
    """The lines whose `columns` fit their patterns. Any other is a site's notice, unless it has a row's `telltale`."""
    header, lines = _split(command, text, *columns)
    for line in lines:
        row = dict(zip(header, line.split(), strict=False))
        if len(line.split()) == len(header) and all(re.fullmatch(each, row[name]) for name, each in columns.items()):
            yield row
        elif re.search(rf"\s{telltale}(\s|$)", line):
            raise ForeignTable(command, "a row does not fit the header", line)


def _split(command: str, text: str, *needed: str) -> tuple[list[str], list[str]]:
    """The header, and the lines below it. Notices above it are passed over."""
    lines = [line for line in text.split("\n") if line.strip()]
    for at, line in enumerate(lines):
        header = line.split()
        if header[0] == needed[0] and [column for column in header if column in needed] == list(needed):
            return header, lines[at + 1 :]
    raise ForeignTable(command, f"it has no header with {', '.join(needed)}", lines[0] if lines else "")
