"""The lab's slurm.conf, and the ways in which a fault may change it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from seatrial.lab.gpus import fleet

NODES = fleet.NODES["slurm"]
CPUS = 32
_SCHEDULING = "batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1"


@dataclass(frozen=True)
class Changes:
    """What differs from the healthy cluster.

    Attributes:
        settings: slurm.conf keys to set, or with None to leave out.
        partition: added to the default partition's line.
        on_submit: Lua statements on `job`, which the controller runs on each submission.
        task_prolog: shell lines to run before each task; what they print as `export A=b` is in its environment.
        standby: whether a backup controller is configured. None is ever started.
        nodes: the nodes that are configured.
        prolog: shell lines that each node runs before a job. If they fail, Slurm drains the node.
        gres: whether the nodes are configured with their GPUs.
        unshared: nodes that have an empty folder where the work folder should be.
    """

    settings: Mapping[str, str | None] = field(default_factory=dict)
    partition: str = ""
    on_submit: str = ""
    task_prolog: str = ""
    standby: bool = False
    nodes: tuple[str, ...] = NODES
    unshared: tuple[str, ...] = ()
    prolog: str = ""
    gres: bool = True


def slurm_conf(folder: Path, changes: Changes, own: Mapping[str, str | None]) -> str:
    """`own` holds the keys that differ between the controller, the nodes and the users."""
    settings = {
        "ClusterName": "lab",
        "CommunicationParameters": "NoCtldInAddrAny",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "AuthType": "auth/munge",
        "DebugFlags": "NO_CONF_HASH",
        "StateSaveLocation": f"{folder}/state",
        "SlurmdSpoolDir": f"{folder}/spool/%n",
        "SlurmctldPidFile": f"{folder}/slurmctld.pid",
        "SlurmdPidFile": f"{folder}/%n.pid",
        "PlugStackConfig": f"{folder}/plugstack.conf",
        "MailProg": "/bin/true",
        "ProctrackType": "proctrack/linuxproc",
        "TaskPlugin": "task/none",
        "TaskProlog": f"{folder}/task-prolog",
        "Prolog": f"{folder}/prolog" if changes.prolog else None,
        "MpiDefault": "none",
        "SlurmdParameters": "config_overrides",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_Core_Memory",
        "DefMemPerCPU": "1024",
        "GresTypes": "gpu",
        "SchedulerParameters": _SCHEDULING,
        "JobSubmitPlugins": "lua" if changes.on_submit else None,
        "ReturnToService": "2",
        "KillWait": "5",
        **own,
        **changes.settings,
    }
    hardware = f"CPUs={CPUS} RealMemory=131072" + f" Gres=gpu:h100:{fleet.PER_NODE}" * changes.gres
    lines = [
        *(f"{key}={value}" for key, value in settings.items() if value is not None),
        *(["SlurmctldHost=standby(127.0.0.3)"] if changes.standby else []),
        *(f"NodeName={node} NodeAddr=127.0.0.1 Port={6820 + n} {hardware}" for n, node in enumerate(changes.nodes)),
        f"PartitionName=main Nodes=ALL Default=YES MaxTime=1-0 {changes.partition}",
        "PartitionName=debug Nodes=ALL MaxTime=15",
    ]
    return "\n".join(lines) + "\n"


def job_submit_lua(changes: Changes) -> str:
    return f"""\
function slurm_job_submit(job, partitions, uid)
  {changes.on_submit}
  return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, uid)
  return slurm.SUCCESS
end
"""
