"""The cluster as Slurm describes it: controllers, configuration, partitions and nodes."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

from seatrial import naming, waiting
from seatrial.clients.batch import Node, Status, routes
from seatrial.clients.batch.model import gpus_of
from seatrial.clients.shell import Command, NoAnswer, Result, Shell
from seatrial.clients.slurm import commands, parsing
from seatrial.clients.slurm.parsing import Controller, NodeRow, Partition, Reservation
from seatrial.clients.slurm.routes import Layout, Routes
from seatrial.errors import Transient
from seatrial.profile.slurm import SlurmSection
from seatrial.run import Run
from seatrial.text import listing

T = TypeVar("T")

OUR_JOBS = ("squeue", "--me", "--all", "--noheader")
_TELLING = (
    *("ClusterName", "SLURM_VERSION", "SelectType", "SchedulerType"),
    *("PreemptMode", "PreemptType", "MinJobAge", "MaxMemPerCPU"),
)
_PARTITIONS = ("scontrol", "--all", "--oneliner", "show", "partition")
_LAYOUT: tuple[Command, ...] = (_PARTITIONS, ("scontrol", "--oneliner", "show", "reservation"), ("id", "-Gn"))


class Cluster:
    """Methods ask once and may raise `Transient`. Properties retry, and are asked once in a run."""

    def __init__(self, run: Run, shell: Shell, section: SlurmSection) -> None:
        self._run = run
        self._shell = shell
        self._section = section

    def controllers(self) -> list[Controller]:
        """At least one of them is up. Unlike the other commands, `ping` says at once when none is."""
        try:
            result = self._shell.run(["scontrol", "ping"], what="`scontrol ping`")
        except NoAnswer as silence:
            if not silence.command_hung:
                raise
            raise NoAnswer(
                f"Slurm's controller is silent: {silence.reason}",
                hint="slurmctld may be frozen. A killed munged or a missing slurm.conf hangs the command too.",
            ) from None
        controllers = parsing.controllers(result.stdout)
        if any(controller.up for controller in controllers):
            return controllers
        if controllers and not result.stderr.strip():
            hosts = listing(controller.host for controller in controllers)
            raise Transient(f"Slurm's controller on {hosts} is DOWN", hint=commands.CONTROLLER_HINT)
        raise commands.trouble(result, "Slurm's controller did not answer `scontrol ping`")

    def read_configuration(self) -> dict[str, str]:
        """The few settings that we have a use for; the others may hold secrets."""
        every = parsing.configuration(commands.ask(self._shell, ["scontrol", "show", "config"]))
        if "SLURM_VERSION" not in every:
            raise Transient("`scontrol show config` printed no configuration", hint=commands.CONTROLLER_HINT)
        return {key: every[key] for key in _TELLING if key in every}

    def read_partitions(self) -> list[Partition]:
        return parsing.partitions(commands.ask(self._shell, _PARTITIONS))

    def read_nodes(self, name: str | None = None) -> list[NodeRow]:
        return parsing.nodes(commands.ask(self._shell, self._sinfo(name)))

    def nodes(self) -> list[Node]:
        """Every node, with the partition that reaches it. The GPUs that this run holds count as free."""
        with_layout = () if self._run.has_done("slurm-layout") else _LAYOUT
        listed, ours, *rest = self._shell.run_all([self._sinfo(), [*OUR_JOBS, parsing.NAME_COLUMNS], *with_layout])
        rows = parsing.nodes(commands.answer(listed))
        if rest:
            layout = _layout(rest)
            self._run.once("slurm-layout", lambda: layout)
        held: Counter[str] = Counter()
        for job in parsing.named_jobs(commands.answer(ours)):
            if self._is_of_this_run(job) and job.state in ("RUNNING", "SUSPENDED"):
                held.update(dict.fromkeys(job.nodes, gpus_of(job.name)))
        nodes = self._routes.nodes(rows)
        stuck = self._with_gpus_stuck([row for row, node in zip(rows, nodes, strict=True) if node.usable])
        return [
            routes.with_gpus_stuck(node, "Slurm", row.gpus - row.free_gpus)
            if row.name in stuck
            else replace(node, free_gpus=min(row.gpus, held[row.name] + (0 if row.full else row.free_gpus)))
            for row, node in zip(rows, nodes, strict=True)
        ]

    def others_are_waiting(self) -> bool:
        """Whether any pending job may be ahead of ours. It lists the whole queue, so ask only when about to give up."""
        command = ["squeue", "--all", "--noheader", "--states=PENDING", parsing.NAME_COLUMNS]
        return not all(map(self._is_of_this_run, parsing.named_jobs(commands.ask(self._shell, command))))

    @functools.cached_property
    def configuration(self) -> dict[str, str]:
        return self._once("configuration", self.read_configuration)

    @functools.cached_property
    def layout(self) -> Layout:
        stored = self._once("layout", lambda: _layout(self._shell.run_all(_LAYOUT)))
        partitions = [Partition(**row) for row in stored["partitions"]]
        return Layout(partitions, [Reservation(**row) for row in stored["reservations"]], stored["groups"])

    @functools.cached_property
    def partitions(self) -> dict[str, Partition]:
        return {partition.name: partition for partition in self.layout.partitions}

    @property
    def home_partition(self) -> str | None:
        """Where a job goes unless it says otherwise."""
        return self._section.partition or next((p.name for p in self.partitions.values() if p.is_default), None)

    @functools.cached_property
    def gpu_partition(self) -> str | None:
        return self._section.gpu_partition or self._once("gpus", lambda: self._choose_for_gpus(self.nodes()))

    def gpu_type_for(self, node: str | None) -> str | None:
        """The profile's type, unless the job is for a node that has only others."""
        wanted = self._section.gpu_type
        if not (wanted and node):
            return wanted
        types = self._once("gpu-types", lambda: {row.name: row.gpu_types for row in self.read_nodes()}).get(node, ())
        return wanted if wanted in types else next(iter(types), None)

    @property
    def wanted_partitions(self) -> list[str]:
        """Those that the profile relies on."""
        names = [self.home_partition, self._section.gpu_partition, *self._section.partitions]
        return list(dict.fromkeys(filter(None, names)))

    def _is_of_this_run(self, job: Status) -> bool:
        stamp = naming.read_name(job.name)
        return stamp is not None and stamp.run == self._run.id

    def _once(self, key: str, ask: Callable[[], T]) -> T:
        return self._run.once(f"slurm-{key}", lambda: waiting.retrying(ask, within=self._run.timeouts.retry))

    def _sinfo(self, name: str | None = None) -> list[str]:
        return ["sinfo", "--Node", "--noheader", "--all", *([f"--nodes={name}"] if name else []), parsing.NODE_COLUMNS]

    @functools.cached_property
    def _routes(self) -> Routes:
        def tiers_preempt() -> bool:
            return self.configuration.get("PreemptType") == "preempt/partition_prio"

        declared = routes.Declared(self._run.profile, "slurm", self._section.nodes)
        return Routes(self._section, self.layout, self.wanted_partitions, declared, self._refusals, tiers_preempt)

    def _refusals(self, partitions: Collection[str]) -> dict[str, str]:
        """Only Slurm knows our default account and QOS, and their parents. `--test-only` submits nothing."""
        section, names = self._section, sorted(partitions)
        who = [f"--{key}={value}" for key, value in (("account", section.account), ("qos", section.qos)) if value]
        test = ["sbatch", *section.submit_args, *who, "--test-only", "--time=1", "--wrap=true"]

        def ask() -> dict[str, str]:
            results = self._shell.run_all([[*test, f"--partition={name}"] for name in names])
            refused = re.compile("invalid (account|qos)|(account|qos) not permitted", re.IGNORECASE)
            return {name: r.said for name, r in zip(names, results, strict=True) if refused.search(r.stderr)}

        return self._once("refusals", ask)

    def _with_gpus_stuck(self, rows: Sequence[NodeRow]) -> set[str]:
        """A node is also idle while its jobs are suspended, and those keep their GPUs and their memory."""
        idle = (row for row in rows if re.fullmatch("(idle|planned|reserved|maint)[$-]?", row.state))
        names = {row.name for row in idle if row.free_gpus < row.gpus and row.free_memory == row.memory}
        if names:
            command = ["squeue", "--all", "--noheader", f"--nodelist={','.join(sorted(names))}", parsing.NAME_COLUMNS]
            names -= {node for job in parsing.named_jobs(commands.ask(self._shell, command)) for node in job.nodes}
        return names

    def _choose_for_gpus(self, nodes: Sequence[Node]) -> str | None:
        """A partition that the profile names if one has GPUs; else the one least likely to refuse us or preempt."""
        having = {name for node in nodes if node.gpus for name in node.queues}
        others = sorted((each for each in self.partitions.values() if each.name in having), key=Partition.rank)
        return next(
            (name for name in (*self.wanted_partitions, *(each.name for each in others)) if name in having), None
        )


def _layout(answers: Sequence[Result]) -> dict[str, Any]:
    partitions, reservations, groups = answers
    found = parsing.partitions(commands.answer(partitions)), parsing.reservations(commands.answer(reservations))
    return asdict(Layout(*found, groups.stdout.split()))
