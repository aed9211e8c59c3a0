"""For `doctor`: the GPU nodes, and a dry run of each pod that a run would submit. Creates nothing."""

from collections.abc import Iterator
from typing import Protocol

from seatrial import standings
from seatrial.clients.kubernetes import manifests, nodes, refusals, states
from seatrial.clients.kubernetes.api import Forbidden
from seatrial.clients.kubernetes.fitting import STAND_IN
from seatrial.clients.kubernetes.launcher import KubernetesLauncher, LauncherHost
from seatrial.clients.kubernetes.resources import CONFIG_MAPS, NAMESPACES, PODS, Json, Resource
from seatrial.records import CheckRecord, NodeResult
from seatrial.systems import Finding
from seatrial.text import listing, plural
from seatrial.workload import Workload


class _Cluster(LauncherHost, Protocol):
    def node_states(self) -> list[NodeResult]: ...

    def foresee(self, what: str, resource: Resource, manifest: Json) -> Finding | None: ...


def dra(cluster: _Cluster) -> Iterator[Finding]:
    """Nothing, where no node uses DRA and the profile does not demand it."""
    driver, is_demanded = cluster.scope.dra, cluster.section.dra
    is_labelled = any(node.other_route == states.THROUGH_DRA for node in cluster.gpu_nodes())
    if is_demanded is False or not (is_demanded or is_labelled or driver.offers):
        return
    if driver.hindrance:
        remedy = "Until then, nodes that give out GPUs only through DRA stay unproven. deploy/rbac.yaml has the rights."
        yield Finding("problem" if is_demanded else "warning", f"DRA is not tried: {driver.hindrance}", remedy)
        return
    if not driver.offers:
        remedy = "Look at the pods of the DRA driver, or correct kubernetes.dra_driver."
        yield Finding("problem", f"no node publishes GPUs of the DRA driver {driver.driver}", remedy)
    if not (offers := [node.dra for node in cluster.gpu_nodes() if node.dra and node.dra.cards]):
        return
    cards = plural(sum(offer.cards for offer in offers), "GPU")
    yield Finding("ok", f"the DRA driver {driver.driver} publishes {cards} on {plural(len(offers), 'node')}")
    if (classes := driver.device_classes()) is not None:
        for name in sorted({offer.device_class for offer in offers} - {"", *classes}):
            remedy = f"Set kubernetes.device_class; the cluster has {listing(classes) or 'none'}."
            yield Finding("problem", f"there is no DeviceClass {name}", remedy)


def gpu_nodes(cluster: _Cluster) -> Iterator[Finding]:
    found, resource = cluster.gpu_nodes(), cluster.section.gpu_resource
    free = sum(count for node, count in cluster.free_gpus().items() if node != cluster.scope.partner)
    if not found and cluster.scope.named:
        return
    if not found:
        remedy = "Check the device plugin or kubernetes.dra_driver, and kubernetes.gpu_resource and node_selector."
        yield Finding("problem", f"no node offers {resource}", f"{remedy} seatrial does not scale a pool up from zero.")
        return
    rows = cluster.node_states()
    judged = standings.of_nodes([CheckRecord("", cluster.name, nodes=rows)], {}, cluster.run.profile)
    if bare := [node.name for node in judged if node.cause == "faulty" and node.rejects]:
        text = f"no {resource} is offered by {listing(bare)}"
        yield Finding("problem", text, "Look at the driver, and the device plugin or the DRA driver, there.")
    if all(row.cause == "reserved" for row in rows):
        remedy = "`seatrial init` writes the usual kubernetes.tolerations and kubernetes.gpu_resource."
        yield Finding("problem", f"no GPU node takes our pods; {rows[0].name}: {rows[0].detail}", remedy)
        return
    cards = sum(node.offered for node in found)
    text = f"{free:,} of {plural(cards, 'GPU')} free, on {plural(len(found), 'node')}"
    yield Finding("ok", text) if free else Finding("warning", text, "GPU checks are blocked until some are free.")


def admission(cluster: _Cluster) -> list[Finding]:
    """The first pod that is refused, and what a dry run cannot show."""
    with cluster.fitting.dry_runs():
        try:
            found = list(_dry_runs(cluster))
        except Forbidden as refusal:
            remedy = "Set kubernetes.namespace to one in which you may create pods."
            return [
                Finding(
                    "warning",
                    f"no pod could be dry-run, so the site's policies were not checked: {refusal.reason}",
                    remedy,
                )
            ]
        remarks = [Finding("warning", note, "A run can go ahead.") for note in cluster.fitting.fit.notes]
    if not any(finding.level == "problem" for finding in found):
        summary = Finding("ok", "a dry run admits the pods of a run")
        if said := cluster.fitting.stand_in_refusal:
            text = f"the namespace {STAND_IN} takes no pod of ours, so some policies were not checked: {said}"
            summary = Finding(
                "warning", text, "A run makes its own. To check more before a run, set kubernetes.namespace."
            )
        found = [summary, *found, *remarks]
    unforeseen = "whether the nodes can pull the images, and what their kubelets refuse"
    if not cluster.section.namespace:
        unforeseen += f"; the quotas and policies of the namespace that a run makes (pods were tried in {STAND_IN})"
    return [*found, Finding("ok", f"a dry run cannot show: {unforeseen}")]


def _dry_runs(cluster: _Cluster) -> Iterator[Finding]:
    profile, fit = cluster.run.profile, cluster.fitting
    if not cluster.section.namespace:
        manifest = manifests.namespace_manifest(cluster.section, cluster.metadata(cluster.run.name("", shared=True)))
        if refusal := fit.objection(NAMESPACES, manifest, ""):
            trouble = refusals.no_namespace(refusal, cluster.section)
            yield Finding("problem", trouble.reason, trouble.hint)
    usable = [node for node in cluster.gpu_nodes() if node.offered and not node.obstacle]
    if profile.gpus.skips(cluster.section) or not usable:
        return
    for node in {(node.group, node.offered, node.by_claim, str(node.tolerations)): node for node in usable}.values():
        if problem := next(filter(None, (_pod(cluster, node, each) for each in _workloads(cluster, node))), None):
            yield problem
            return
    if modest := _pod(cluster, usable[0], Workload("true", image=profile.gpus.image)):
        yield Finding("warning", modest.text, "Checks of work without a GPU will not run.")
    if profile.fabric:
        body = {"metadata": cluster.metadata(cluster.run.name("first-rank"))}
        yield from filter(None, [cluster.foresee("a workload's ConfigMap", CONFIG_MAPS, body)])
    has_whole_cards = any(node.offered > 1 and not nodes.describe(node).shared for node in usable)
    if fit.fit.room is not None and fit.fit.room < 2 and has_whole_cards:
        text = "the namespace's ResourceQuota has no room for two pods with one GPU each, which one check needs"
        yield Finding("problem", text, "Raise the quota, lower kubernetes.resources, or set kubernetes.namespace.")


def _workloads(cluster: _Cluster, node: nodes.GpuNode) -> Iterator[Workload]:
    profile = cluster.run.profile
    for gpus in dict.fromkeys([1, min(cluster.fitting.gpus_of(node), cluster.fitting.fit.most_gpus or node.offered)]):
        yield Workload("true", gpus=gpus, purpose="probe", image=profile.gpus.image)
    if profile.holds_nodes:
        image, gpus = (profile.fabric.image if profile.fabric else None) or profile.gpus.image, node.offered
        yield Workload("true", gpus=gpus, purpose="whole-node", image=image, between_nodes=bool(profile.fabric))


def _pod(cluster: _Cluster, node: nodes.GpuNode, workload: Workload) -> Finding | None:
    launcher = KubernetesLauncher(cluster)
    manifest = launcher.draft(launcher.request(workload), node.name)
    what = f"{plural(workload.gpus, 'GPU')} for {node.name}"
    if workload.gpus and node.dra and node.by_claim:
        claim = cluster.fitting.claim(manifest["metadata"]["name"], node.dra, workload.gpus)
        if problem := cluster.foresee(f"a ResourceClaim with {what}", cluster.scope.dra.claims, claim):
            return problem
    return cluster.foresee(f"a pod with {what}", PODS, manifest)
