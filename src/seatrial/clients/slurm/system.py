"""Slurm as a whole."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from seatrial.clients.batch import BatchSystem, Job, JobSpec
from seatrial.clients.slurm import commands, health
from seatrial.clients.slurm.cluster import Cluster
from seatrial.clients.slurm.jobs import SlurmJobs
from seatrial.clients.slurm.scheduler import SlurmScheduler
from seatrial.errors import Failed, NodesFailed, NotApplicable, Unreachable
from seatrial.profile.slurm import SlurmSection
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Finding
from seatrial.text import plural

OLDEST = (20, 11)  # the first with `squeue --me`, and with columns of any width in both squeue and sinfo


class SlurmSystem(BatchSystem):
    name = "slurm"
    section: SlurmSection
    scheduler: SlurmScheduler
    # A user's habits, and what an allocation that we were started from has set. SLURM_CONF and SLURM_CLUSTERS stay.
    unset = (
        *(f"{command}_*" for command in ("SBATCH", "SCANCEL", "SCONTROL", "SINFO", "SQUEUE", "SRUN")),
        *(f"SLURM_{word}*" for word in ("ARRAY", "CPU", "EXIT", "GPU", "HINT", "JOB", "MEM", "NTASKS", "STEP", "TRES")),
        *("SLURM_TIME_FORMAT", "SLURM_TIMELIMIT", "SLURM_STD*MODE", "CUDA_VISIBLE_DEVICES"),
    )

    def __init__(self, run: Run, section: SlurmSection) -> None:
        super().__init__(run, section)
        self.cluster = Cluster(run, self.shell, section)
        confined = bool(run.profile.only_nodes)
        self.scheduler = SlurmScheduler(self.shell, self.cluster, section, run.timeouts.lifetime, confined)

    @property
    def declared(self) -> Sequence[str]:
        return self.section.nodes

    def jobs(self) -> SlurmJobs:
        return SlurmJobs(self)

    def require_gpus(self, per_node: int) -> None:
        """Raise `NotApplicable` unless some node has that many GPUs, busy or not."""
        if bare := [node.name for node in self.nodes_without_their_gpus()]:
            reason = f"Slurm lists no GPU in {self.section.gpu_partition}, the profile's gpu_partition"
            raise NodesFailed(reason, nodes=bare, hint="Check Gres in slurm.conf, gres.conf and the nodes' drivers.")
        if all(node.gpus < per_node for node in self.known_nodes()):
            raise NotApplicable(f"Slurm lists no node with {plural(per_node, 'GPU')}")

    def identify(self) -> SystemInfo:
        controllers = self.cluster.controllers()
        settings = self.cluster.read_configuration()
        version = settings["SLURM_VERSION"]
        if tuple(map(int, re.findall("[0-9]+", version)[:2])) < OLDEST:
            raise Failed("this is Slurm {}, and the checks need {}.{} or later".format(version, *OLDEST))
        facts = {
            "cluster": settings.get("ClusterName", ""),
            "controller": next(controller.host for controller in controllers if controller.up),
            "select plugin": settings.get("SelectType", ""),
        }
        return SystemInfo(version, facts=facts)

    def examine(self) -> Iterator[Finding]:
        for controller in self.retrying(self.cluster.controllers):
            if not controller.up:
                yield Finding("problem", f"the {controller.role} controller on {controller.host} is DOWN", "Start it.")
        for problem in health.partition_problems(self.cluster):
            yield Finding("problem", problem, "Bring it up, or correct slurm.partition and slurm.partitions.")
        yield from super().examine()
        if any(node.usable for node in self.known_nodes()):
            yield self._rehearse(JobSpec("a job"))
        if any(node.usable for node in self.gpu_nodes()):
            yield self._rehearse(JobSpec("a GPU job", gpus=1))
        if self.cluster.configuration.get("PreemptMode", "OFF") != "OFF":
            yield Finding(
                "warning",
                f"preemption is on (PreemptMode={self.cluster.configuration['PreemptMode']})",
                "Make sure that the profile's partitions and QOS preempt nobody's jobs.",
            )

    def survey(self) -> dict[str, Any]:
        """Other partitions than the two that jobs use are the operator's to add: one of them may preempt."""
        cluster, nodes = self.cluster, self.nodes()
        home = cluster.partitions.get(cluster.home_partition or "")
        found = {
            "cluster": cluster.configuration.get("ClusterName"),
            "partition": cluster.home_partition,
            "gpu_partition": cluster.gpu_partition,
            "nodes": [node.name for node in nodes],
        }
        whole_nodes = home and home.settings.get("OverSubscribe") == "EXCLUSIVE"
        return {key: value for key, value in found.items() if value} | ({"shared_nodes": False} if whole_nodes else {})

    def _rehearse(self, spec: JobSpec) -> Finding:
        """Have Slurm judge a submission without making it."""
        job = Job(self.confined(spec), "seatrial-doctor", "seatrial-doctor", 1, (0, 0))
        command = self.scheduler.submit_command(job)
        result = self.retrying(lambda: self.shell.run([*command, "--test-only", "--wrap=true"]))
        if result.ok:
            return Finding("ok", f"Slurm would accept {spec.purpose}")
        trouble = commands.trouble(result)
        remedy = trouble.hint if isinstance(trouble, Unreachable) else commands.keys_for(result.said)
        return Finding("problem", f"Slurm would refuse {spec.purpose}: {result.said}", remedy)


def connect(run: Run) -> SlurmSystem:
    assert run.profile.slurm is not None
    return SlurmSystem(run, run.profile.slurm)
