"""What LSF and Slurm share. A scheduler's own client supplies a `Scheduler` and a `BatchSystem`."""

from seatrial.clients.batch.heartbeat import Heartbeat
from seatrial.clients.batch.jobs import Jobs
from seatrial.clients.batch.model import Job, JobSpec, Node, Outcome, Phase, Status
from seatrial.clients.batch.scheduler import Scheduler
from seatrial.clients.batch.sweep import Reach, reach_each_node
from seatrial.clients.batch.system import BatchSystem

__all__ = [
    "BatchSystem",
    "Heartbeat",
    "Job",
    "JobSpec",
    "Jobs",
    "Node",
    "Outcome",
    "Phase",
    "Reach",
    "Scheduler",
    "Status",
    "reach_each_node",
]
