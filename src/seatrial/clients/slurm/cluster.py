"""The cluster as Slurm describes it: controllers, configuration, partitions and nodes."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TypeVar

from seatrial import naming, waiting
from seatrial.clients.batch import Node, Status
from seatrial.clients.batch.model import gpus_of
from seatrial.clients.shell import NoAnswer, Shell
from seatrial.clients.slurm import commands, parsing
from seatrial.clients.slurm.parsing import Controller, NodeRow, Partition
from seatrial.clients.slurm.states import describe_node_state
from seatrial.errors import Transient
from seatrial.profile.slurm import SlurmSection
from seatrial.run import Run
from seatrial.text import listing

T = TypeVar("T")

OUR_JOBS = ("squeue", "--me", "--all", "--noheader")
_TELLING = ("ClusterName", "SLURM_VERSION", "SelectType", "SchedulerType", "PreemptMode", "MinJobAge", "MaxMemPerCPU")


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
        return parsing.partitions(commands.ask(self._shell, ["scontrol", "--all", "--oneliner", "show", "partition"]))

    def read_nodes(self, name: str | None = None) -> list[NodeRow]:
        return parsing.nodes(commands.ask(self._shell, self._sinfo(name)))

    def nodes(self) -> list[Node]:
        """Every node, with the partition that reaches it. The GPUs that this run holds count as free."""
        listed, ours = map(commands.answer, self._shell.run_all([self._sinfo(), [*OUR_JOBS, parsing.NAME_COLUMNS]]))
        held: Counter[str] = Counter()
        for job in parsing.named_jobs(ours):
            if self._is_of_this_run(job) and job.state in ("RUNNING", "SUSPENDED"):
                held.update(dict.fromkeys(job.nodes, gpus_of(job.name)))
        rows = parsing.nodes(listed)
        for_gpus = self._choose_for_gpus(rows)
        return [self._node(row, for_gpus, held[row.name]) for row in rows]

    def others_are_waiting(self) -> bool:
        """Whether any pending job may be ahead of ours. It lists the whole queue, so ask only when about to give up."""
        command = ["squeue", "--all", "--noheader", "--states=PENDING", parsing.NAME_COLUMNS]
        return not all(map(self._is_of_this_run, parsing.named_jobs(commands.ask(self._shell, command))))

    @functools.cached_property
    def configuration(self) -> dict[str, str]:
        return self._once("configuration", self.read_configuration)

    @functools.cached_property
    def partitions(self) -> dict[str, Partition]:
        rows = self._once("partitions", lambda: [asdict(partition) for partition in self.read_partitions()])
        return {row["name"]: Partition(**row) for row in rows}

    @property
    def home_partition(self) -> str | None:
        """Where a job goes unless it says otherwise."""
        return self._section.partition or next((p.name for p in self.partitions.values() if p.is_default), None)

    @functools.cached_property
    def gpu_partition(self) -> str | None:
        return self._section.gpu_partition or self._once("gpus", lambda: self._choose_for_gpus(self.read_nodes()))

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
        hidden = any(self._setting(partition, "Hidden") == "YES" for partition in self.wanted_partitions)
        options = [*(["--all"] if hidden else []), *([f"--nodes={name}"] if name else [])]
        return ["sinfo", "--Node", "--noheader", *options, parsing.NODE_COLUMNS]

    def _setting(self, partition: str, key: str) -> str:
        return self.partitions[partition].settings.get(key, "") if partition in self.partitions else ""

    def _choose_for_gpus(self, rows: Sequence[NodeRow]) -> str | None:
        """A partition that the profile names if one has GPUs; else the one least likely to refuse us or preempt."""
        if self._section.gpu_partition:
            return self._section.gpu_partition
        having = {name for row in rows if row.gpus for name in row.partitions}

        def rank(name: str) -> tuple[bool, bool, int, str]:
            closed, restricted = self._setting(name, "State") != "UP", self._setting(name, "AllowAccounts") != "ALL"
            return closed, restricted, int(self._setting(name, "PriorityTier") or 0), name

        return next((name for name in self.wanted_partitions if name in having), min(having, key=rank, default=None))

    def _node(self, row: NodeRow, for_gpus: str | None, ours: int) -> Node:
        ways = [*([for_gpus] if row.gpus and for_gpus else []), *self.wanted_partitions]
        ways = [name for name in ways if name in row.partitions]
        open_ways = [name for name in ways if self._setting(name, "State") == "UP"]
        way = next(iter(open_ways), None)
        reason = row.reason
        if not (row.unusable or way):
            reason = f"partition {ways[0]} is not up" if ways else "slurm.partitions names none of its partitions"
        return Node(
            name=row.name,
            state=describe_node_state(row.state),
            condition="down" if row.broken else "closed" if row.unusable or not way else "up",
            reason=reason,
            busy=row.full,
            gpus=row.gpus,
            free_gpus=min(row.gpus, ours + (0 if row.full else row.free_gpus)),
            queue=way,
            queues=open_ways,
        )
