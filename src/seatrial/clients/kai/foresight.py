"""For `doctor`: dry runs of the queues, pod groups and pods that KAI's checks would submit. Creates nothing."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from seatrial.allocator import Reservation
from seatrial.clients.kai import availability, priorities, rehearsal, templates, topology
from seatrial.clients.kai.admission import NO_SHARING_HINT
from seatrial.clients.kai.client import Kai
from seatrial.clients.kai.context import Shared
from seatrial.clients.kai.kinds import KINDS, Kind
from seatrial.clients.kai.objects import FRACTION, GPU_MEMORY, POD_GROUPS, QUEUES
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.resources import CONFIG_MAPS, PODS, Json
from seatrial.errors import Blocked, Failed, NotApplicable
from seatrial.systems import Finding

_UNFORESEEN = (
    "a dry run cannot show: whether KAI places our pods, and the policies on what KAI makes itself, "
    "such as reservation pods"
)


def examine(system: Shared) -> list[Finding]:
    """One finding for each remedy, and what a dry run cannot show."""
    kai = Kai(system, lambda: Reservation("", {}))
    try:
        with kai.cluster.dry_runs():
            found = [*_obstacles(kai), *filter(None, _dry_runs(kai))]
    except Forbidden as refusal:
        text = f"KAI's objects could not be dry-run, so the site's policies were not checked: {refusal.reason}"
        return [Finding("warning", text, "Grant that permission, or set kubernetes.namespace.")]
    firsts = [finding for at, finding in enumerate(found) if finding.remedy not in (f.remedy for f in found[:at])]
    admitted = Finding("ok", "a dry run admits the queues, pod groups and pods of a run")
    return [*(firsts or [admitted]), Finding("ok", _UNFORESEEN), *topology.examine(kai), *rehearsal.examine(kai)]


def examine_kinds(system: Shared) -> list[Finding]:
    """One finding for each kind of workload."""
    kai = Kai(system, lambda: Reservation("", {}))
    with kai.cluster.dry_runs():
        return [_examine_kind(kai, kind) for kind in KINDS.values()]


def _examine_kind(kai: Kai, kind: Kind) -> Finding:
    cluster = kai.cluster
    found = availability.obstacle_to(kai.system, kind) or availability.verdict_on(
        availability.controllers_of(cluster.api, kind) or [], kind, cluster.section.namespace or ""
    )
    if isinstance(found, Failed):
        return Finding("problem", found.reason, found.hint)
    if found and str(kind) in kai.section.kinds:
        return Finding("problem", found.reason, found.error(kai.system, kind).hint)
    if found:
        text = f"no {kind} will be tried: {found.reason}"
        return Finding("warning", text, f"{found.remedy}.") if found.ours else Finding("ok", text)
    with suppress(Forbidden, Refused):  # the other findings name a missing right; `default` may refuse what ours takes
        manifest = kai.owners.addressed(kind, kai.owners.example(kind), kai.run.name("leaf"), str(kind))
        if problem := cluster.foresee(f"a {kind}", kind.resource, manifest):
            return problem
        admitted = cluster.api.post(kind.resource, manifest, cluster.namespace, dry_run=True)
        if availability.stays_suspended(kind, admitted):
            trouble = availability.suspended(kind)
            return Finding("problem", trouble.reason, trouble.hint)
    return Finding("ok", f"a {kind} will be tried as a gang")


def _obstacles(kai: Kai) -> Iterator[Finding]:
    """What blocks checks although every object is admitted."""
    demands: list[Callable[[], object]] = [
        lambda: kai.settings.require_usable_pool(kai.cluster.gpu_nodes()),
        lambda: kai.queues.require_in_pool(kai.section.canary_queues, "kai.canary_queues"),
        lambda: kai.section.admin_queues and kai.queues.admin_tree(),
    ]
    if kai.cluster.section.namespace:
        demands.append(kai.system.label_namespace)  # a given one is only read
    for demand in demands:
        try:
            demand()
        except Forbidden:
            raise
        except Blocked as obstacle:
            yield Finding("problem", obstacle.reason, obstacle.hint)
    room, peak = kai.cluster.fitting.fit.room, 9 if kai.run.profile.disruptive else 3
    if room is not None and room < peak:
        text = f"the namespace's ResourceQuota has room for {room} GPU pods; a check has {peak}, counting waiting ones"
        yield Finding("problem", text, "Raise the quota, lower kubernetes.resources, or set kubernetes.namespace.")


def _dry_runs(kai: Kai) -> Iterator[Finding | None]:
    cluster, queue = kai.cluster, kai.run.name("leaf")
    if not kai.section.admin_queues:
        manifest = kai.queues.manifest("root", {"gpu_limit": 1, "gpu_quota": 1})
        yield cluster.foresee("a queue", QUEUES, manifest, namespaced=False)
    group = kai.group_manifest(queue, 2)
    if kai.settings.preemption_delay:
        group["spec"]["preemptionDelay"] = templates.NEVER
    yield cluster.foresee("a PodGroup", POD_GROUPS, group)
    if kai.section.gpu_sharing or kai.section.admin_queues:
        lock = {"metadata": cluster.metadata(kai.run.name("turn"))}
        yield cluster.foresee("the ConfigMap by which checks take turns", CONFIG_MAPS, lock)

    hostnames = kai.capacity.running_hostnames()[:1]

    def pod(what: str, gpus: int, priority: str = "train", annotations: Json | None = None) -> Finding | None:
        manifest = kai.manifest(queue, "dry-run", gpus=gpus, priority=priority, annotations=annotations)
        if kai.settings.preemption_delay:
            templates.delay_preemption(manifest)
        if hostnames:
            templates.keep_on(manifest, hostnames)
        return cluster.foresee(what, PODS, manifest)

    if problem := pod("a pod for KAI with 1 GPU", 1):
        yield problem
        return
    for priority in priorities.STOCK[1:]:
        with suppress(NotApplicable):
            yield pod(f"a pod for KAI of priority {priority}", 1, priority)
    if kai.capacity.most_in_one_pod > 1:
        yield pod("a pod for KAI with 2 GPUs", 2)
    if kai.section.gpu_sharing and kai.settings.gpu_sharing is not False:
        for key, amount in ((FRACTION, "0.5"), (GPU_MEMORY, "1000")):
            if problem := pod(f"a pod with {key}", 0, annotations={key: amount}):
                yield replace(problem, remedy=f"{problem.remedy} {NO_SHARING_HINT}")
                return
