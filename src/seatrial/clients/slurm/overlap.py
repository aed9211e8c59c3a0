"""Runs two tasks of an array on one node at the same time, or finds out why they run one after another."""

import math
from collections.abc import Mapping

from seatrial import evidence, scenarios
from seatrial.clients.batch import Job, JobSpec, Outcome, Status
from seatrial.clients.slurm.jobs import SlurmJobs
from seatrial.clients.slurm.parsing import JobRow, NodeRow, Partition
from seatrial.errors import Blocked, Failed, Trouble
from seatrial.text import duration, plural

_BY_DESIGN = "If each job is meant to get whole nodes, say `shared_nodes: false`."


def run_together(jobs: SlurmJobs, *, node: str | None = None, gpus: int = 0, script: str = "") -> list[Outcome]:
    """Neither task can end before the other has begun, so two outcomes prove that they overlapped.

    Each runs `script` first. Without `node`, they go to the one with the most free CPUs.
    """
    chosen = _wait_for_room(jobs, node)
    queue = next(known.queue for known in jobs.system.known_nodes() if known.name == chosen.name)
    spec = JobSpec(
        "overlap",
        script + scenarios.read("slurm/meet.sh"),
        node=chosen.name,
        gpus=gpus,
        queue=queue,
        args=[f"--cpus-per-task={jobs.site.array_cpus}", *jobs.site.array_args],
    )
    tasks = jobs.submit_array(spec, 2)
    statuses = _wait_for_one(jobs, tasks)
    if waiters := [task for task, status in zip(tasks, statuses, strict=True) if _waits(status)]:
        _wait_for_the_other(jobs, next(task for task in tasks if task not in waiters), waiters[0], chosen)
    outcomes = jobs.finish(tasks)
    if failed := [outcome for outcome in outcomes if not outcome.ok]:
        raise Failed(str(failed[0]))
    return outcomes


def lasting_cause(first: JobRow, node: NodeRow, partition: Partition, settings: Mapping[str, str]) -> Failed | None:
    """What would keep a second task like `first` off its node even if nothing else ran there."""
    if first.cpus >= node.cpus:
        if partition.settings.get("OverSubscribe") == "EXCLUSIVE":
            cause = f"partition {partition.name} has OverSubscribe=EXCLUSIVE"
        elif settings.get("SelectType") == "select/linear":
            cause = "SelectType is select/linear, which hands out whole nodes"
        else:
            cause = "the job was made --exclusive, by submit_args or by a submit plugin"
        return Failed(f"the first was given all {plural(node.cpus, 'CPU')} of {node.name}: {cause}", hint=_BY_DESIGN)
    if 2 * first.memory > node.memory:
        return Failed(
            f"the first was given {first.memory} of the {node.memory} MB of memory on {node.name}",
            hint="A job that names no memory takes it all unless DefMemPerCPU is set. Set that, or slurm.array_args.",
        )
    most = partition.settings.get("MaxCPUsPerNode", "")
    if most.isdecimal() and 2 * first.cpus > int(most):
        return Failed(
            f"each takes {plural(first.cpus, 'CPU')}, and partition {partition.name} has MaxCPUsPerNode={most}"
        )
    if 2 * first.cpus > node.cpus:
        per_cpu = partition.settings.get("MaxMemPerCPU") or settings.get("MaxMemPerCPU")
        swellers = [
            *([f"MaxMemPerCPU={per_cpu} turns memory into CPUs"] if per_cpu else []),
            *(["with --hint=nomultithread each CPU is a whole core"] if node.threads > 1 else []),
        ]
        return Failed(
            "; ".join([f"the first was given {first.cpus} of the {node.cpus} CPUs on {node.name}", *swellers]),
            hint="Lower slurm.cpus_per_task, or the memory in slurm.array_args.",
        )
    return None


def passing_cause(first: JobRow, second: Status, node: NodeRow, gpus: int, *, crowded: bool) -> Trouble:
    """Why `second` still waits, given its node as it is now. Only with room and nobody ahead is that a fault."""
    room = f"{plural(node.free_cpus, 'CPU')}, {node.free_memory} MB and {plural(node.free_gpus, 'GPU')} free"
    if node.free_cpus < first.cpus or node.free_memory < first.memory or node.free_gpus < gpus:
        return Blocked(f"other jobs have taken the room on {node.name}, which has {room}")
    if second.reason in ("", "Resources") and not (node.unusable or crowded):
        return Failed(f"the second is {second} although {node.name} has {room}", hint="See slurmctld's log.")
    return Blocked(f"the second is {second}, behind other work or a limit; {node.name} has {room}")


def _waits(status: Status) -> bool:
    return status.phase in ("pending", "held")


def _wait_for_room(jobs: SlurmJobs, name: str | None) -> NodeRow:
    cluster = jobs.cluster
    usable = {node.name for node in jobs.system.known_nodes() if node.usable}

    def wanted(row: NodeRow) -> int:
        threads = max(1, row.threads)  # Slurm hands out whole cores
        return 2 * math.ceil(jobs.site.array_cpus / threads) * threads

    def roomiest() -> NodeRow:
        rows = [row for row in cluster.read_nodes(name) if row.name in usable and not row.broken]
        rows = [row for row in rows if row.cpus >= wanted(row)]
        if not rows:
            raise Blocked(f"{name or 'every node'} is out of use, or has too few CPUs for two tasks")
        at_home = [row for row in rows if cluster.home_partition in row.partitions]
        return max(at_home or rows, key=lambda row: (not row.full, row.free_cpus))

    return jobs.watch(
        "a node with room for two tasks",
        roomiest,
        lambda row: row.free_cpus >= wanted(row) and not row.full,
        within=jobs.patience,
        seen=lambda row: f"{row.name} has {plural(row.free_cpus, 'CPU')} and {row.free_memory} MB free",
        explain=lambda row: Blocked(
            f"other jobs leave no room for two tasks: the emptiest node, {row.name}, "
            f"has {plural(row.free_cpus, 'CPU')} and {row.free_memory} MB free",
            hint="Run later, or raise timeouts.pending.",
        ),
    )


def _wait_for_one(jobs: SlurmJobs, tasks: list[Job]) -> list[Status]:
    patience = jobs.patience
    return jobs.watch(
        "a task to start",
        lambda: jobs.look(tasks),
        lambda statuses: not all(map(_waits, statuses)),
        within=patience,
        seen=lambda statuses: ", ".join(map(str, statuses)),
        explain=lambda _: jobs.why_waiting(tasks[:1], patience)[0],
    )


def _wait_for_the_other(jobs: SlurmJobs, first: Job, second: Job, node: NodeRow) -> None:
    """Slurm's reason is mostly `None` or `Resources`, so the cause is worked out from what the first task was given."""
    if first.status.phase != "running":
        raise Failed(f"{jobs.finish([first])[0]}, before the other task began")
    granted = jobs.granted(first)
    evidence.note(f"{first} was given {plural(granted.cpus, 'CPU')} and {granted.memory} MB on {granted.node}")
    partition = jobs.cluster.partitions.get(granted.partition) or Partition(granted.partition, {})
    lasting = lasting_cause(granted, node, partition, jobs.cluster.configuration)

    def started(status: Status) -> bool:
        throttled = status.reason == "JobArrayTaskLimit"
        cause = Failed("the array is throttled to one task at a time (JobArrayTaskLimit)") if throttled else lasting
        if cause and _waits(status):
            raise Failed(f"the tasks of array {granted.id} run one after another: {cause.reason}", hint=cause.hint)
        return not _waits(status)

    def explain(status: Status) -> Trouble:
        now = jobs.system.retrying(lambda: jobs.cluster.read_nodes(node.name))
        capped = partition.settings.get("MaxCPUsPerNode", "").isdecimal()  # other jobs may have used up the cap
        crowded = capped or jobs.system.retrying(jobs.cluster.others_are_waiting)
        cause = passing_cause(granted, status, now[0] if now else node, first.spec.gpus, crowded=crowded)
        waited = duration(jobs.system.run.timeouts.react)
        return type(cause)(f"only one task of array {granted.id} ran for {waited}: {cause.reason}", hint=cause.hint)

    jobs.watch("the second task to start", lambda: jobs.look([second])[0], started, explain=explain)
