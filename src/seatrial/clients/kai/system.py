"""KAI as a whole: what all of a process's checks share, and what the core asks of a system."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, cast

from seatrial import naming, waiting
from seatrial.allocator import Need, Reservation
from seatrial.clients.kai import dra, pools, priorities
from seatrial.clients.kai.audit import Audit
from seatrial.clients.kai.client import Kai
from seatrial.clients.kai.install import OPERATOR, Install, Settings, discover
from seatrial.clients.kai.launcher import KaiLauncher
from seatrial.clients.kai.objects import BIND_REQUESTS, CONFIGS, FRACTION, POD_GROUPS, QUEUES, SHARDS, TOPOLOGIES
from seatrial.clients.kai.site_queues import QueueTree
from seatrial.clients.kubernetes import permissions, removal
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.mirror import Mirror
from seatrial.clients.kubernetes.permissions import Permission
from seatrial.clients.kubernetes.resources import (
    CONFIG_MAPS,
    CRDS,
    DEPLOYMENTS,
    EVENTS,
    NAMESPACES,
    PODS,
    PRIORITY_CLASSES,
    dig,
)
from seatrial.clients.kubernetes.system import RBAC_REMEDY, Kubernetes
from seatrial.errors import Blocked, Failed, NotAllowed
from seatrial.files import write_atomically
from seatrial.ledger import Thing
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Finding, System
from seatrial.text import listing


class KaiSystem(System):
    name = "kai"

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        assert run.profile.kai
        self.section = run.profile.kai
        self.cluster = cast("Kubernetes", self.systems["kubernetes"])
        self._lock = threading.Lock()
        self._outage_note = run.folder.path / "kai-outage"

    @property
    def gpu_pool(self) -> str:
        return self.cluster.gpu_pool

    @cached_property
    def install(self) -> Install:
        api, labels = self.cluster.api, self.cluster.section.labels
        found = self.run.once(
            "kai-settings", lambda: asdict(discover(api, self.section, labels, self.cluster.gpu_nodes))
        )
        return Install(api, Settings(**found))

    @cached_property
    def audit(self) -> Audit:
        return Audit(self.cluster)

    @cached_property
    def groups(self) -> Mirror:
        return Mirror(self.cluster.api, self.cluster.changes, POD_GROUPS, self.cluster.namespace)

    def preflight(self) -> SystemInfo:
        kubernetes = self.cluster.preflight()
        try:
            self.cluster.api.get(f"/apis/{QUEUES.api_version}")
        except Refused:
            raise Failed(
                f"KAI is not installed: {kubernetes.facts['server']} does not serve {QUEUES} ({QUEUES.version})",
                hint="Install KAI Scheduler, or take the kai section out of the profile.",
            ) from None
        settings = self.install.settings
        facts = {
            "Kubernetes": kubernetes.version,
            "namespace": settings.namespace,
            "scheduler name": settings.scheduler_name,
            "queue label": settings.queue_label,
            "preemption delay": "yes" if settings.preemption_delay else "no",
        }
        if settings.pool or settings.node_pools:
            others = listing(map(pools.title, self._other_pools()))
            facts["node pool"] = (settings.pool or "default") + (f" (not tested: {others})" if others else "")
        if settings.unread:
            facts["defaults assumed for"] = ", ".join(settings.unread)
        simulated = self.cluster.section.simulated_gpus
        return SystemInfo(self.version() or "unknown", simulated_gpus=simulated, facts=facts)

    def version(self) -> str:
        """The operator's image tag, or failing that any component's."""
        try:
            parts = sorted(self.install.components(), key=lambda part: part.name != OPERATOR)
        except Blocked:
            return ""
        return next((part.version for part in parts if part.version), "")

    def prepare(self) -> None:
        """What must be in place before a pod is submitted."""
        self.label_namespace()
        with self._lock:  # each starts a watch when it is first used
            self.audit.require_running()
            self.groups.require_fresh()

    def launcher(self) -> KaiLauncher:
        return KaiLauncher(self)

    def label_namespace(self) -> None:
        """KAI may be set to serve only namespaces with certain labels. A given namespace is the site's to label."""
        if not (labels := self.install.settings.namespace_labels):
            return
        name, changes = self.cluster.namespace, {"metadata": {"labels": labels}}
        if not self.cluster.section.namespace:
            self.run.once("kai-namespace", lambda: bool(self.cluster.api.patch(NAMESPACES, name, changes)))
        elif missing := self.run.once("kai-namespace", lambda: self._labels_missing_from(name)):
            raise NotAllowed(
                f"KAI serves only namespaces with certain labels, and {name} lacks {listing(missing)}",
                hint="Label that namespace, or set kubernetes.namespace to one that KAI serves.",
            )

    def confine(self, need: Need) -> Need:
        """KAI places our pods only on the nodes of their pool, and they do not claim GPUs through DRA."""
        settings = self.install.settings
        if not (settings.pool or settings.node_pools):
            return dra.keep_off(need, self.cluster)
        settings.require_usable_pool(nodes := self.cluster.gpu_nodes())
        ours = [node for node in nodes if settings.in_pool(node.name)]
        return dra.keep_off(replace(need, among=need.among or tuple(node.name for node in ours)), self.cluster)

    def known_outage(self) -> str:
        """Why no pod can be scheduled, if that is known without trying. A component that has come back is not held."""
        if self._outage_note.exists():
            return self._outage_note.read_text(encoding="utf-8")
        return self.run.once("kai-components", self.install.outage) and self.install.outage()

    def note_outage(self, reason: str) -> None:
        """Spare the run's later checks the same time-out."""
        write_atomically(self._outage_note, reason)

    def free_gpus(self) -> Mapping[str, int]:
        return self.cluster.free_gpus()

    def remove(self, things: Sequence[Thing]) -> None:
        """Pods and their owners go first: a queue or a lock may be used again only once they are gone."""
        queues = [thing for thing in things if thing.kind == QUEUES.kind and naming.is_ours(thing.name)]
        try:
            self.cluster.remove([thing for thing in things if thing not in queues], after_pods=[POD_GROUPS])
        except removal.Left:
            self._remove_queues(queues)
            raise
        self._remove_queues(queues)

    def leftovers(self) -> list[Thing]:
        """Pods and other kinds are the `kubernetes` system's to find."""
        here = self.cluster.section.namespace or ""
        kinds = [(POD_GROUPS, here), (CONFIG_MAPS, here), *([] if self.section.admin_queues else [(QUEUES, "")])]
        found = []
        for resource, namespace in kinds:
            try:
                found += self.cluster.leftovers_of(self.name, resource, namespace)
            except Refused as refusal:
                if refusal.status != 404:
                    raise
        return found

    def examine(self) -> Iterator[Finding]:
        from seatrial.clients.kai import foresight

        settings = self.install.settings
        yield from permissions.examine(self.cluster.api, self.permissions(), RBAC_REMEDY)
        with suppress(Forbidden):
            for part in self.install.components():
                if part.trouble:
                    yield Finding("problem", part.trouble, f"See `kubectl -n {settings.namespace} get pods`.")
        with suppress(Forbidden):
            tree = QueueTree(self.cluster.api.items(QUEUES))
            for gap in tree.gaps([*self.section.queues, *self.section.canary_queues, *self.section.admin_queues]):
                yield Finding("problem", gap, "Create it, or correct the queues that the kai section lists.")
        if self.section.gpu_sharing and settings.gpu_sharing is False:
            remedy = "Install KAI with global.gpuSharing=true, or set kai.gpu_sharing: false."
            yield Finding("problem", "GPU sharing is disabled, and the profile expects it", remedy)
        yield from foresight.examine(self)
        yield from foresight.examine_kinds(self)
        with suppress(Forbidden):
            yield from dra.examine(self.cluster)
        if settings.node_pools and (others := self._other_pools()):
            text = f"KAI is tested in {pools.title(settings.pool)}, and not in {listing(map(pools.title, others))}"
            yield Finding("warning", text, "To test another shard, run again with kai.node_pool.")
        if settings.preemption_delay:
            yield Finding("ok", "has a preemption delay, which keeps our pods from evicting anyone")
        else:
            remedy = (
                "Upgrade to KAI 0.17. Until then, checks that need quota or pin a node run only on a quiet cluster."
            )
            yield Finding("warning", "has no preemption delay", remedy)

    def permissions(self) -> list[Permission]:
        """Those beyond what the `kubernetes` system needs."""
        here, settings = self.cluster.section.namespace or "", self.install.settings
        needed = [
            Permission("get list watch", QUEUES, "to read queues"),
            Permission("create get list watch patch delete", POD_GROUPS, "for gangs and KAI's reasons", here),
            Permission("create get list watch delete", CONFIG_MAPS, "for checks to take turns", here),
            Permission("list watch", EVENTS, "to see why KAI evicted or holds back a pod", here),
            Permission("list watch", EVENTS, "to audit evictions of other people's pods", optional=True),
            Permission("get", BIND_REQUESTS, "to tell a stopped binder from a stopped scheduler", here, optional=True),
            Permission("list", DEPLOYMENTS, "to check KAI's components", settings.namespace),
            Permission("list", PRIORITY_CLASSES, "to check KAI's priority classes"),
            Permission("list", CONFIGS, "to discover KAI's settings", optional=True),
            Permission("list", TOPOLOGIES, "to check the site's topology", optional=not self.section.topologies),
            Permission("list", SHARDS, "to discover KAI's schedulers", optional=True),
            Permission("get", CRDS, "to see whether KAI has a preemption delay", name=str(POD_GROUPS), optional=True),
        ]
        if self.section.gpu_sharing:
            needed.append(Permission("watch", PODS, "to see a shared GPU released", settings.reservation_namespace))
        if not self.section.admin_queues:
            needed.append(Permission("create patch delete", QUEUES, "unless the profile has kai.admin_queues"))
        return needed

    def survey(self) -> dict[str, Any]:
        found: dict[str, Any] = {"version": self.version()} if self.version() else {}
        with suppress(Forbidden):
            tree = QueueTree(self.cluster.api.items(QUEUES))
            found["queues"] = [name for name in tree.names if not name.startswith(f"{naming.PREFIX}-")]
            taken = {*found["queues"], *map(tree.parent, tree.names)}
            leaves = [name for name in tree.names if name not in taken and not naming.is_ours(name)]
            if leaves and permissions.missing_verbs(self.cluster.api, Permission("create", QUEUES, "")):
                found["admin_queues"] = leaves  # from deploy/queues.yaml
        if (sharing := self.install.settings.gpu_sharing) is not None:
            found["gpu_sharing"] = sharing
        if pool := self.install.settings.pool:
            found["node_pool"] = pool
        with suppress(Forbidden):
            present = self.install.priority_classes()
            if not present.keys() >= set(priorities.STOCK):
                declared = self.section.priority_classes.items()
                found["priority_classes"] = {name: value for name, value in declared if name in present}
        return found

    def images(self) -> list[str]:
        return self.cluster.images()

    def close(self) -> None:
        for name in ("audit", "groups"):
            if name in vars(self):
                vars(self).pop(name).close()
        super().close()

    def _other_pools(self) -> list[str]:
        settings = self.install.settings
        return sorted(pools.gpus_by_pool(self.cluster.gpu_nodes(), settings.node_pools).keys() - {settings.pool})

    def _labels_missing_from(self, namespace: str) -> list[str]:
        """An empty value in `namespace_labels` stands for any."""
        wanted = self.install.settings.namespace_labels
        try:
            has = dig(self.cluster.api.find(NAMESPACES, namespace), "metadata", "labels", default={})
        except Forbidden:
            has = wanted if self._is_served_by_webhook() else {}
        return [f"{key}={value}" for key, value in wanted.items() if key not in has or value not in ("", has[key])]

    def _is_served_by_webhook(self) -> bool:
        """For a user who may not read the namespace: is a pod denied that KAI always denies?"""
        kai = Kai(self, lambda: Reservation("", {}))
        manifest = kai.manifest("none", "dry-run", gpus=1, annotations={FRACTION: "0.5"})
        try:
            self.cluster.api.post(PODS, manifest, self.cluster.namespace, dry_run=True)
        except Refused:
            return True
        return False

    def _remove_queues(self, queues: Sequence[Thing]) -> None:
        roots = [thing for thing in queues if thing.name.endswith("-root")]
        for batch in ([thing for thing in queues if thing not in roots], roots):
            if self._try_to_remove(batch):
                waiting.wait(
                    "KAI to remove a queue",
                    lambda: self._try_to_remove(batch),  # noqa: B023
                    lambda objection: not objection,
                    within=self.run.timeouts.cleanup,
                )

    def _try_to_remove(self, queues: Sequence[Thing]) -> str:
        """KAI's webhook keeps a queue while its status still lists children. Returns that objection."""
        try:
            self.cluster.remove_all(QUEUES, queues)
        except Refused as refusal:
            if "child" not in refusal.message:
                raise
            return refusal.message
        return ""


def connect(run: Run) -> KaiSystem:
    return KaiSystem(run)
