"""LSF's commands. Each is judged by its text first, since exit statuses differ between versions and settings."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import TypeVar

from seatrial import naming, scenarios, waiting
from seatrial.clients.batch import Job, JobSpec, Node, Scheduler, Status, routes
from seatrial.clients.batch.model import gpus_of
from seatrial.clients.lsf import messages, tables
from seatrial.clients.lsf.routes import (
    Layout,
    QueueDetails,
    Reservation,
    read_groups,
    read_queues,
    read_reservations,
    route,
)
from seatrial.clients.shell import Command, Result, Shell
from seatrial.errors import Blocked, Failed, NotAllowed, Transient, Trouble, Unreachable
from seatrial.nodenames import same_host
from seatrial.profile.lsf import LsfSection
from seatrial.run import Run

T = TypeVar("T")

SHOWN_DIGITS = 7  # of a job id, unless LSB_JOBID_DISP_LENGTH says more
OUR_OPTIONS = ("-J", "-W", "-t", "-oo", "-o", "-eo", "-e")
"""A job's name, time limits and output files. Of two such options, bsub heeds now the first and now the last."""
_LOOKALIKES = (
    "-Jd",
    "-We",
    "-outdir",
    "-env",
    "-eptl",
    "-ext",
    "-extsched",
    "-ti",
    "-tty",
    "-mig",
    "-network",
    "-nnodes",
    "-notify",
)
# Only versions that let a site replace a table's columns have -o, so it is used only when they have been replaced.
_COLUMNS = {
    "bjobs": "jobid stat queue exec_host job_name",
    "bhosts": "host_name status max njobs",
    "bqueues": "queue_name status",
}


class LsfScheduler(Scheduler):
    title = "LSF"
    programs = ("lsid", "bhosts", "bqueues", "bsub", "bjobs", "bkill")
    node_variable = "LSB_MCPU_HOSTS"

    def __init__(self, shell: Shell, run: Run, section: LsfSection) -> None:
        super().__init__(shell)
        self._run = run
        self._section = section
        self._reformatted: set[str] = set()
        self._lacking: set[str] = set()

    def identity(self) -> messages.Identity:
        result = self.shell.run(["lsid"])
        if found := messages.identity(result.stdout):
            return found
        raise self._failure(result)

    def queues(self) -> list[tables.Queue]:
        return self._table(["bqueues"], tables.queues)

    def default_queues(self) -> list[str]:
        return messages.default_queues(self._answer(["bparams"]).stdout)

    def master_list(self) -> list[str]:
        return messages.master_list(self.shell.run('grep LSF_MASTER_LIST "${LSF_ENVDIR:-/etc}/lsf.conf"').stdout)

    def loads(self) -> dict[str, str]:
        return tables.loads(self._answer(["lsload", "-w"]).stdout)

    def hosts(self) -> list[Node]:
        if "-X" not in self._lacking:  # IBM folds hosts into group rows without it; volclava does not have it
            try:
                return self._table(["bhosts", "-X"], tables.hosts)
            except _NoSuchOption:
                self._lacking.add("-X")
        return self._table(["bhosts"], tables.hosts)

    def cards(self) -> dict[str, tables.Cards] | None:
        """Each GPU host's cards; None if this LSF cannot list them."""
        if "-gpu" in self._lacking:
            return None
        result = self.shell.run(["bhosts", "-gpu", "-w"])
        if "HOST_NAME" in result.stdout:
            return tables.gpus(result.stdout)
        if messages.is_passing(result.text) or not (result.ok or result.text.strip()):
            raise self._failure(result)
        if "do not have GPUs" in result.text or not result.text.strip():
            return {}
        self._lacking.add("-gpu")
        return None

    def nodes(self) -> list[Node]:
        hosts, cards = self.hosts(), self.cards()
        if cards is None:
            declared = self._section.gpu_hosts.items()
            cards = {h.name: tables.Cards(n) for h in hosts for name, n in declared if same_host(name, h.name)}
        ours = self._our_gpus() if any(card.taken for card in cards.values()) else {}
        if stuck := _stuck(hosts, cards):  # a job may have started between the two listings
            stuck = {name: used for name, used in _stuck(self.hosts(), self.cards() or {}).items() if name in stuck}
        for at, host in enumerate(hosts):
            if card := cards.get(host.name):
                host = replace(
                    host, gpus=card.total, free_gpus=card.total - max(0, card.taken - ours.get(host.name, 0))
                )
                hosts[at] = routes.with_gpus_stuck(host, "LSF", stuck[host.name]) if host.name in stuck else host
        names = [*self._section.hosts, *self._section.gpu_hosts]
        return route(hosts, self._section, self._layout(), routes.Declared(self._run.profile, "lsf", names))

    def queue_for(self, nodes: Sequence[Node]) -> str | None:
        shared = (name for node in nodes for name in node.queues if all(name in each.queues for each in nodes))
        return (
            next(shared, None)
            if len({node.queue for node in nodes}) > 1 and nodes[0].queues
            else super().queue_for(nodes)
        )

    def how_to_reserve(self, nodes: Sequence[str], user: str) -> str:
        names = " ".join(nodes)
        return (
            "LSF starts no job on a closed host, or in another's reservation. To test without letting users on, an "
            f'administrator runs `brsvadd -N acceptance -unit host -n {len(nodes)} -m "{names}" -u {user} '
            f"-b HH:MM -e HH:MM` and, once it is active, `badmin hopen {names}`. "
            "Then run with `--set lsf.reservation=acceptance`."
        )

    def ranks_script(self) -> str:
        return scenarios.read("lsf/ranks.sh")

    def require_possible(self, spec: JobSpec) -> None:
        def has_blaunch() -> bool:
            return waiting.retrying(lambda: self.shell.run("command -v blaunch").ok, within=self._run.timeouts.retry)

        if self._section.reservation and (problem := self._layout().problem):
            raise NotAllowed(problem, hint="See `brsvs -l`.")
        if spec.size > 1 and not self._run.once("lsf-blaunch", has_blaunch):
            raise NotAllowed(
                f"a job on several hosts needs blaunch, which is not on the PATH on {self.shell.name}",
                hint="IBM's LSF has it: check lsf.profile. volclava does not.",
            )

    def submit_command(self, job: Job) -> Command:
        section, spec = self._section, job.spec
        queue = spec.queue or (section.gpu_queue if spec.gpus else None) or section.queue
        options = {"-q": queue, "-P": section.project, "-U": section.reservation, "-m": " ".join(spec.named)}
        words = [word for option, value in options.items() if value for word in (option, value)]
        words += ["-J", job.name, "-W", str(job.minutes), "-o", job.stdout_path, "-e", job.stderr_path]
        gpu_request = [word.replace("{gpus}", str(spec.gpus)) for word in section.gpu_request]
        theirs = [*(gpu_request + section.gpu_submit_args if spec.gpus else ()), *section.submit_args, *spec.args]
        if spec.size > 1:
            words += ["-n", str(spec.size), "-R", "span[ptile=1]"]
            theirs = _without(theirs, "-n")
        theirs = _without(theirs, *(option for option in ("-m", "-U") if options[option]))
        words += _without(theirs, *OUR_OPTIONS)
        # -t ends the job even if it never starts. It takes the login host's time of day, so it reaches a day at most.
        minutes = math.ceil(self._run.timeouts.lifetime / 60) + job.minutes + 3
        end = f"$(date -d '+{minutes} min' +%H:%M 2>/dev/null)" if minutes < 22 * 60 else ""
        return f'{{ end={end}; bsub ${{end:+-t "$end"}} {shlex.join(words)}; }}'

    def submitted_id(self, job: Job, result: Result) -> str:
        return messages.submitted_id(result.text, result.status, result.said)

    def statuses(self, jobs: Sequence[Job]) -> Mapping[str, Status]:
        return _by_id(jobs, self._jobs(*(job.id for job in jobs)))

    def named(self, name: str) -> list[Status]:
        return self._jobs("-a", "-J", name)

    def unfinished(self) -> list[Status]:
        # A ZOMBI has been killed; LSF keeps it only until its host answers again.
        rows = self._jobs("-J", f"{naming.PREFIX}-*")
        return [row for row in rows if not row.ended and row.state != "ZOMBI"]

    def in_order(self) -> list[Status]:
        """Our user's unfinished jobs in LSF's order. Asked by name, volclava lists them by id instead."""
        return self._jobs()

    def time_of_day(self, minutes_ahead: int) -> str:
        """As `bsub -b` takes it, by the login host's clock."""
        hour, minute = map(int, self._answer(["date", "+%H %M"]).stdout.split())
        return "{:02}:{:02}".format(*divmod((hour * 60 + minute + minutes_ahead) % (24 * 60), 60))

    def cancel(self, names: Sequence[str]) -> None:
        self._kill(names)

    def cancel_again(self, survivors: Sequence[Status]) -> None:
        self._kill([status.name for status in survivors if status.state != "UNKWN"])
        self._kill([status.name for status in survivors if status.state == "UNKWN"], "-r")

    def pending_reasons(self, jobs: Sequence[Job]) -> dict[str, str]:
        result = self.shell.run(["bjobs", "-p", *(job.id for job in jobs)])
        if messages.is_passing(result.stderr) and not result.stdout.strip():
            raise self._failure(result)
        found = messages.pending_reasons(result.stdout)
        return {job.id: found.get(job.id) or found.get(job.id[-SHOWN_DIGITS:], "") for job in jobs}

    def why_waiting(self, jobs: Sequence[Job], waited: str) -> list[Trouble]:
        reasons = self.pending_reasons(jobs)
        return [
            messages.waiting_trouble(str(job), job.status.state, reasons[job.id], waited, briefly=bool(job.spec.node))
            for job in jobs
        ]

    def details(self, jobs: Sequence[Job]) -> str:
        return self.shell.run(["bjobs", "-l", *(job.id for job in jobs)]).text

    def history(self, job: Job) -> str:
        """`bhist` searches the event logs, which is slow on a large cluster."""
        result = self.shell.run(["bhist", "-n", "2", "-l", job.id], limit=self._run.timeouts.react)
        if not (result.ok or "No matching job found" in result.text):
            raise self._failure(result)
        return result.stdout

    def peek(self, job: Job) -> Result:
        return self.shell.run(["bpeek", job.id])

    def control(self, command: str, job: Job) -> str:
        """`bstop`, `bresume`, `bkill` or `btop`, each of which is safe to repeat. Returns LSF's answer."""
        result = self.shell.run([command, job.id])
        if re.search(r"is being \w+|has been moved to position|Operation is in progress", result.text):
            return result.said
        if "permission denied" in result.text.lower():
            hint = "Set lsf.btop to false if it is kept for administrators." if command == "btop" else ""
            raise Blocked(f"{command} is not permitted on our own {job}: {result.said}", hint=hint)
        if messages.is_passing(result.text):
            raise self._failure(result)
        raise Failed(f"{command} refused {job}: {result.said}")

    def _layout(self) -> Layout:
        """Read once, after the run's preflight. Until then every host is tried through the profile's queues."""
        if not self._run.has_done("preflight-lsf"):
            return Layout()
        retry = self._run.timeouts.retry
        stored = self._run.once("lsf-layout", lambda: asdict(waiting.retrying(self._read_layout, within=retry)))
        queues = [QueueDetails(**row) for row in stored["queues"]]
        return Layout(
            queues, stored["groups"], [Reservation(**row) for row in stored["reservations"]], stored["problem"]
        )

    def _read_layout(self) -> Layout:
        """volclava has no `brsvs`. Ours is asked for by name, since a listing may cut names short."""
        name = self._section.reservation
        asked = ['bqueues -l -u "$(id -un)"', "bmgroup -w -r", "brsvs -l", *([["brsvs", "-l", name]] if name else [])]
        results = self.shell.run_all(asked)
        for result in results:
            if not result.ok and messages.is_passing(result.text):
                raise self._failure(result)
        queues, groups, others, *ours = results
        found = [replace(each, name=name or "") for result in ours for each in read_reservations(result.stdout)]
        problem = ""
        if name and not found:
            problem = f"lsf.reservation names {name}, and LSF lists no such reservation: {ours[0].said}"
        elif name and not found[0].active:
            problem = f"lsf.reservation names {name}, which is not active"
        reservations = found + read_reservations(others.stdout)
        return Layout(read_queues(queues.stdout), read_groups(groups.stdout), reservations, problem)

    def _kill(self, names: Sequence[str], *options: str) -> None:
        # Job 0 means every job that the options select, so the name must be one of ours and never a pattern.
        ours = [name for name in names if naming.read_name(name) and re.fullmatch(r"[a-z0-9-]+", name)]
        for result in self.shell.run_all([["bkill", *options, "-J", name, "0"] for name in ours]):
            if not result.ok and messages.is_passing(result.text):
                raise self._failure(result)

    def _our_gpus(self) -> dict[str, int]:
        held: Counter[str] = Counter()
        for row in self.unfinished():
            stamp = naming.read_name(row.name)
            if stamp and stamp.run == self._run.id:
                held.update(dict.fromkeys(row.nodes, gpus_of(row.name)))
        return held

    def _jobs(self, *arguments: str) -> list[Status]:
        return self._table(["bjobs", *arguments], tables.jobs)

    def _table(self, command: Sequence[str], read: Callable[[str], list[T]]) -> list[T]:
        program, *arguments = command
        shape = ["-o", _COLUMNS[program]] if program in self._reformatted else ["-w"]
        result = self.shell.run([program, *shape, *arguments])
        if program == "bjobs" and messages.is_nothing_found(result.text) and "JOBID" not in result.stdout:
            return []
        if not result.stdout.strip() or not (result.ok or messages.is_nothing_found(result.text)):
            raise self._failure(result)
        try:
            return read(result.stdout)
        except tables.ForeignTable as foreign:
            if shape != ["-w"]:
                raise
            self._reformatted.add(program)
            try:
                return self._table(command, read)
            except _NoSuchOption:
                self._reformatted.discard(program)
                raise foreign from None

    def _answer(self, command: Sequence[str]) -> Result:
        result = self.shell.run(command)
        if not result.ok:
            raise self._failure(result)
        return result

    def _failure(self, result: Result) -> Trouble:
        program = result.command.partition(" ")[0]
        reason = f"{program} failed on {self.shell.name}: {result.said}"
        if messages.is_usage(result.text):
            return _NoSuchOption(f"this LSF does not take `{result.command}`: {result.text.strip().splitlines()[0]}")
        if "lsf.conf" in result.text or result.status in (126, 127):
            return Unreachable(reason, hint="Set lsf.profile to the cluster's profile.lsf.")
        if re.search(r"permission denied|authentication failed", result.text, re.IGNORECASE):
            return Unreachable(reason, hint="Log in as an ordinary LSF user. LSF refuses root by default.")
        daemon = "LIM" if "LIM" in result.text or program.startswith("ls") else "mbatchd"
        return Transient(reason, hint=f"Check that {daemon} runs on the master host, and read its log.")


class _NoSuchOption(Failed):
    """This LSF lacks an option."""


def _stuck(hosts: Sequence[Node], cards: Mapping[str, tables.Cards]) -> dict[str, int]:
    """For each host with no job, the GPUs that LSF counts as used."""
    used = {name: card.taken - card.unknown for name, card in cards.items()}
    return {host.name: used[host.name] for host in hosts if host.idle and used.get(host.name)}


def _without(arguments: Sequence[str], *options: str) -> list[str]:
    """`arguments` less `options` and their values, whether written as `-J name` or as `-Jname`."""
    kept, words = [], iter(arguments)
    for word in words:
        if word in options:
            next(words, None)
        elif word in _LOOKALIKES or not word.startswith(options):
            kept.append(word)
    return kept


def _by_id(jobs: Sequence[Job], rows: Sequence[Status]) -> dict[str, Status]:
    shown = {row.id: row for row in rows}
    found = ((job, shown.get(job.id) or shown.get(job.id[-SHOWN_DIGITS:])) for job in jobs)
    return {job.id: replace(row, id=job.id) for job, row in found if row}
