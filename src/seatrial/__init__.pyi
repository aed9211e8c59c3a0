# Made from __init__.py by `make docs`.
from seatrial import evidence
from seatrial import waiting
from seatrial.cleanup import refuse_others
from seatrial.clients.batch.model import JobSpec
from seatrial.clients.kai.client import Kai
from seatrial.clients.kubernetes.system import Kubernetes
from seatrial.clients.lsf.client import Lsf
from seatrial.clients.queue.scheduler import Queue
from seatrial.clients.ray.cluster import Ray
from seatrial.clients.slurm.client import Slurm
from seatrial.errors import Blocked
from seatrial.errors import Busy
from seatrial.errors import CannotRun
from seatrial.errors import DidNotFinish
from seatrial.errors import DidNotStart
from seatrial.errors import Failed
from seatrial.errors import NodesFailed
from seatrial.errors import NotAllowed
from seatrial.errors import NotApplicable
from seatrial.errors import Transient
from seatrial.errors import Trouble
from seatrial.errors import Unreachable
from seatrial.fleet.fleet import Fleet
from seatrial.launcher import Launch
from seatrial.launcher import Launcher
from seatrial.launcher import Node
from seatrial.launcher import Output
from seatrial.launcher import Request
from seatrial.ledger import Ledger
from seatrial.ledger import Thing
from seatrial.profile.fields import Duration
from seatrial.profile.fields import LocalPath
from seatrial.profile.fields import Secret
from seatrial.profile.fields import SystemSection
from seatrial.profile.model import Profile
from seatrial.records import Fault
from seatrial.records import GpuResult
from seatrial.records import NodeResult
from seatrial.records import Sample
from seatrial.records import SystemInfo
from seatrial.registry import SystemEntry
from seatrial.run import Run
from seatrial.suites.shared import for_each_scheduler
from seatrial.suites.shared import shared_checks
from seatrial.systems import Finding
from seatrial.systems import System
from seatrial.systems import Systems
from seatrial.workload import RankResult
from seatrial.workload import Workload

__version__: str
__all__ = [
    "Blocked",
    "Busy",
    "CannotRun",
    "DidNotFinish",
    "DidNotStart",
    "Duration",
    "Failed",
    "Fault",
    "Finding",
    "Fleet",
    "GpuResult",
    "JobSpec",
    "Kai",
    "Kubernetes",
    "Launch",
    "Launcher",
    "Ledger",
    "LocalPath",
    "Lsf",
    "Node",
    "NodeResult",
    "NodesFailed",
    "NotAllowed",
    "NotApplicable",
    "Output",
    "Profile",
    "Queue",
    "RankResult",
    "Ray",
    "Request",
    "Run",
    "Sample",
    "Secret",
    "Slurm",
    "System",
    "SystemEntry",
    "SystemInfo",
    "SystemSection",
    "Systems",
    "Thing",
    "Transient",
    "Trouble",
    "Unreachable",
    "Workload",
    "evidence",
    "for_each_scheduler",
    "refuse_others",
    "shared_checks",
    "waiting",
]
