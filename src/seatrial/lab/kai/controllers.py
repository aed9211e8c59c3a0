"""The small components: operator, garbage collector, and the controllers that keep status up to date."""

from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator

from seatrial.lab.home import is_broken
from seatrial.lab.kai import names
from seatrial.lab.kai.installation import deployment
from seatrial.lab.kai.model import RESOURCES, Cluster, Job
from seatrial.lab.kai.shares import as_quantity
from seatrial.lab.kai.view import View
from seatrial.lab.kubernetes.objects import (
    GPU,
    Object,
    condition_of,
    dig,
    is_ending,
    name_of,
    namespace_of,
    timestamp,
    uid_of,
)

Work = Iterator[Awaitable[object]]


def operate(view: View) -> Work:
    services = [component for component in names.COMPONENTS if component != names.SCHEDULER]
    schedulers = {view.scheduler_of(shard): shard for shard in view.shards}
    there = {name_of(item): item for item in view.deployments if namespace_of(item) == view.namespace}
    for name in schedulers.keys() - there.keys():
        yield view.create(deployment(name, view.namespace))
    for name, item in there.items():
        if name in (*services, *schedulers) and not item["spec"]["replicas"]:
            yield view.patch(item, {"spec": {"replicas": 1}})
    for item in view.configs:
        yield view.set_status(item, conditions=list(_conditions(item, all(map(view.is_up, services)))))
    for name, item in schedulers.items():
        yield view.set_status(item, conditions=list(_conditions(item, view.is_up(name))))


def _conditions(item: Object, up: bool) -> Iterator[Object]:
    for kind, holds, reason, message in (
        ("Reconciling", False, "reconciled", "Reconciliation completed successfully"),
        ("Deployed", True, "deployed", "Resources deployed"),
        ("Available", up, "available", "System available" if up else "System not available"),
        ("DependenciesFulfilled", True, "dependencies_fulfilled", "Dependencies are fulfilled"),
        ("Ready", up, "ready", "System is ready" if up else "System not ready"),
    ):
        before = condition_of(item, kind)
        yield {
            "type": kind,
            "status": str(holds),
            "reason": reason,
            "message": message,
            "observedGeneration": item["metadata"]["generation"],
            "lastTransitionTime": before["lastTransitionTime"] if before.get("status") == str(holds) else timestamp(),
        }


def collect_garbage(view: View) -> Work:
    """Kubernetes does this too, but only once it has noticed the new kinds, which takes it half a minute."""
    custom = [view.mirrors[kind] for kind in names.CONTROLLERS]
    waiting = {uid_of(item): item for mirror in custom for item in mirror if is_ending(item)}
    ending = set(waiting)

    def goes(owner: Object) -> bool:
        mirror = view.mirrors.get(owner["kind"])
        return owner["uid"] in ending or bool(mirror and mirror.saw_deleted(owner["uid"]))

    for item in (*view.groups, *view.bind_requests, *view.mirrors["Job"], *view.pods):
        owners = item["metadata"].get("ownerReferences", [])
        if owners and all(map(goes, owners)):
            waiting.pop(owners[0]["uid"], None)
            if not is_ending(item):
                yield view.delete(item, propagationPolicy="Foreground" if item["kind"] == "Job" else "Background")
    for item in waiting.values():
        if item["metadata"].get("finalizers") == ["foregroundDeletion"]:
            yield view.patch(item, {"metadata": {"finalizers": None}})


def account_for_groups(view: View, cluster: Cluster) -> Work:
    for job in cluster.jobs.values():
        yield view.set_status(job.group, resourcesStatus={key: sums for key, sums in usage([job]).items() if sums})


def account_for_queues(view: View, cluster: Cluster) -> Work:
    for item in view.queues:
        queue = cluster.queues.get(name_of(item))
        children = sorted(name_of(other) for other in view.queues if dig(other, "spec", "parentQueue") == name_of(item))
        counted = queue.jobs if queue and not is_broken("kai-usage-not-counted") else []
        yield view.set_status(item, childQueues=children, **usage(counted))


def usage(jobs: Iterable[Job]) -> dict[str, dict[str, str]]:
    """What the jobs' pods ask for and hold. GPU memory is asked for in MiB, and held as an unrounded share."""
    sums: dict[str, defaultdict[str, float]] = {
        key: defaultdict(float) for key in ("requested", "allocated", "allocatedNonPreemptible")
    }
    for job in jobs:
        for task in job.tasks:
            asks = {name: task.asks[resource] for resource, name in RESOURCES.items()}
            asks[GPU] += task.fraction
            entries = {"requested": asks | {"run.ai/gpu.memory": task.gpu_memory}}
            if task.node and task.pod["spec"].get("nodeName"):
                entries["allocated"] = asks | {GPU: asks[GPU] + task.gpu_memory / (task.node.gpu_memory or 1)}
                entries["allocatedNonPreemptible"] = {} if job.preemptible else entries["allocated"]
            for key, amounts in entries.items():
                for name, amount in amounts.items():
                    sums[key][name] += amount
    return {key: {name: _written(name, n) for name, n in amounts.items() if n} for key, amounts in sums.items()}


def _written(resource: str, amount: float) -> str:
    return f"{amount / 2**20:.0f}Mi" if resource == "memory" and amount % 2**20 == 0 else as_quantity(amount)
