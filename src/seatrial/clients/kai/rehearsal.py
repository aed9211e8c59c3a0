"""Submits harmless copies of the site's own workloads, and sees whether KAI would schedule each as a gang."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from seatrial import evidence, waiting
from seatrial.allocator import Need
from seatrial.clients.kai import availability, manifest_files, templates, topology
from seatrial.clients.kai.client import Kai
from seatrial.clients.kai.kinds import JOB, minimum_of
from seatrial.clients.kai.owner import Owner
from seatrial.clients.kai.queues import Queue, RoomyQueues
from seatrial.clients.kai.site_workload import SiteWorkload
from seatrial.clients.kubernetes.api import Forbidden, Refused
from seatrial.clients.kubernetes.resources import EVENTS, Json, dig
from seatrial.errors import Blocked, Failed, NotAllowed, NotApplicable, Trouble, Unreachable
from seatrial.systems import Finding
from seatrial.text import first, listing, plural

_CORRECT_IT = "Correct the manifest, or take it out of kai.workloads."
_SHOWN = 5  # findings in the reason; an attachment has all
_NO_NODE = "seatrial-no-such-node"
_FOR_GOOD = re.compile(r"invalid|Please fix|is required|needs to be|not valid")  # the grouper's other warnings pass


def examine(kai: Kai) -> Iterator[Finding]:
    """For `doctor`: what the files, the installed kinds and a dry run show. Creates nothing."""
    rehearsal = Rehearsal(kai)
    workloads = rehearsal.read()
    yield from (Finding("problem", trouble.reason, trouble.hint) for trouble in rehearsal.troubles)
    for workload in workloads:
        try:
            with kai.cluster.dry_runs():
                finding = rehearsal.foresee(workload)
        except Trouble as trouble:
            finding = Finding("problem", trouble.reason, trouble.hint or _CORRECT_IT)
        yield finding


class Rehearsal:
    """Each workload is first submitted where no pod can bind, for its PodGroup; then, if we can afford it, to bind."""

    def __init__(self, kai: Kai) -> None:
        self._kai = kai
        self._roomy = RoomyQueues(kai.queue_for)
        self.troubles: list[Trouble] = []

    def read(self) -> list[SiteWorkload]:
        """The workloads of `kai.workloads`. Each thing in those files that cannot be tried is added to `troubles`."""
        kai, gpu, workloads = self._kai, self._kai.cluster.section.gpu_resource, []
        for path in dict.fromkeys(kai.section.workloads):
            found = manifest_files.read(path, queue_label=kai.settings.queue_label, gpu_resource=gpu)
            workloads += found.workloads
            self.troubles += found.obstacles
            if found.others:
                evidence.note(f"Not submitted from {path}: {listing(dict.fromkeys(found.others))}.")
        return workloads

    @contextmanager
    def trying(self, workload: SiteWorkload) -> Iterator[None]:
        """An error in this block goes to `troubles`, with the workload's name. The next workload is still tried."""
        try:
            with evidence.step(f"Try {workload}"):
                yield
        except Unreachable:
            raise
        except (Failed, Blocked) as trouble:
            if not trouble.reason.startswith(workload.title):
                trouble.reason = f"{workload}: {trouble.reason}"
            self.troubles.append(trouble)

    def require_no_trouble(self) -> None:
        """Raise `Failed` if any workload would be no gang, or else `Blocked` if any could not be tried."""
        if not (troubles := sorted(self.troubles, key=lambda trouble: not isinstance(trouble, Failed))):
            return
        reasons = dict.fromkeys(trouble.reason for trouble in troubles)
        evidence.attach("all findings", "\n".join(reasons))
        hint = " ".join(dict.fromkeys(trouble.hint for trouble in troubles[:_SHOWN] if trouble.hint))
        kind = Failed if isinstance(troubles[0], Failed) else type(troubles[0])
        more = [f"{len(reasons) - _SHOWN} more are in the report."] * (len(reasons) > _SHOWN)
        raise kind("\n".join([*list(reasons)[:_SHOWN], *more]), hint=hint)

    def require_a_gang(self, workload: SiteWorkload) -> int:
        """Judge the PodGroup of a copy whose pods cannot bind, and return its minimum."""
        self._require_worth_trying(workload)
        minimum = self._minimum_of(workload)
        if fault := workload.fault_with(minimum, availability.release(self._kai.system)):
            raise fault
        evidence.note(f"{workload} has {plural(workload.size, 'pod')}, and KAI gives it a minimum of {minimum}.")
        in_part = f"it can start with {minimum} of its {workload.size} pods, as it asks" * (minimum < workload.size)
        has_more = workload.last_pods or workload.first_pods < workload.size
        later = "only the pods that it makes at first are tried" * bool(has_more)
        for remark in filter(None, (in_part, later, workload.untried, self._remark_on_queue(workload))):
            evidence.caveat(f"{workload}: {remark}.")
        return minimum

    def see_it_bind(self, workload: SiteWorkload, minimum: int) -> None:
        """A second copy must wait while its queue lacks room for one pod of the minimum, and then be bound."""
        if bound := self._beyond_our_means(workload):
            evidence.caveat(f"{workload}: only its PodGroup was judged, since {bound}.")
            return
        kai, gpus = self._kai, workload.gpus
        too_few = minimum - (workload.size - gpus) - 1  # its pods without a GPU may all be part of the minimum
        holds = too_few >= 0 and not kai.section.admin_queues
        if minimum > 1 and not holds:
            why = "the profile has kai.admin_queues" if too_few >= 0 else "its minimum may need no GPU"
            evidence.caveat(f"{workload}: no queue's limit was set to hold it back, since {why}.")
        kai.capacity.exchange(Need(gpus))
        queue = kai.queue(gpu_limit=too_few) if holds else self._roomy.at_least(gpus)
        # The reserved nodes may be of several domains. The checks of topology try that.
        with self._submitted(workload, queue, with_topology=False) as owner:
            try:
                owner.wait_for_groups(workload.first_pods)
            except NotAllowed as refusal:
                if not workload.has_foreign_helper:
                    raise
                remedy = "To see it bound, set kubernetes.namespace to one that admits its workers."
                evidence.caveat(
                    f"{workload}: only its PodGroup was judged, since {refusal.reason.rstrip('.')}. {remedy}"
                )
                return
            if holds:
                owner.wait_until_refused("OverLimit", by=queue)
                if placed := owner.ever_bound():
                    raise Failed(f"KAI placed {listing(placed)} while there was no room for its minimum of {minimum}")
                owner.wait_for_room()
                queue.set(gpu_limit=gpus)
            kai.wait_until_bound(owner.members, count=workload.first_pods)

    def foresee(self, workload: SiteWorkload) -> Finding:
        """Call it within `Kubernetes.dry_runs`."""
        kai, kind = self._kai, workload.kind
        self._require_worth_trying(workload)
        release = availability.release(kai.system)
        is_no_gang = () < release < kind.since or (kind is JOB and not kind.asked(workload.kept))
        if is_no_gang and (fault := workload.fault_with(1, release)):
            raise fault
        with suppress(Forbidden):
            manifest = kai.owners.addressed(kind, self._copy(workload, with_topology=True), _NO_NODE, "copy")
            manifest["metadata"]["labels"] |= kai.run.labels
            if problem := kai.cluster.foresee(f"a copy of {workload}", kind.resource, manifest):
                return problem
        text = f"{workload} will be tried with {plural(workload.size, 'pod')} of ours"
        if bound := self._beyond_our_means(workload):
            return Finding("ok", f"{text}, for its PodGroup only: {bound}")
        return Finding("ok", f"{text}, on {plural(workload.gpus, 'GPU')}")

    def _require_worth_trying(self, workload: SiteWorkload) -> None:
        """Raise for what is known before anything is submitted."""
        kai, kind, most = self._kai, workload.kind, self._kai.section.max_workload_pods
        if others := workload.schedulers - {"", kai.settings.scheduler_name}:
            raise workload.not_for_kai(listing(sorted(others)), kai.settings.scheduler_name)
        if workload.size > most:
            raise Blocked(
                f"{workload} was not submitted: it has {workload.size:,} pods, and kai.max_workload_pods is {most:,}",
                hint="Raise kai.max_workload_pods, or list a smaller copy of the manifest.",
            )
        if obstacle := availability.obstacle_to(kai.system, kind):
            if obstacle.ours:
                raise NotAllowed(f"{workload} cannot be tried: {obstacle.reason}", hint=f"{obstacle.remedy}.")
            if not () < availability.release(kai.system) < kind.since:  # an old release is to show what it does
                raise Failed(f"{workload} cannot be submitted: {obstacle.reason}", hint=f"{obstacle.remedy}.")
        for name, level in workload.constraints():
            if (known := topology.read_all(kai.system)) is None:
                break
            if not any(each.name == name and level in (*each.levels, *each.aliases) for each in known):
                has = listing((f"{each.name} ({', '.join(each.levels)})" for each in known), separator="; ") or "none"
                raise Failed(f"{workload} would never start: no Topology {name} has the level {level}; there is {has}")

    def _minimum_of(self, workload: SiteWorkload) -> int:
        """One pod is enough, since KAI works out the PodGroup from the owner."""
        kai, is_unnamed = self._kai, "" in workload.schedulers

        def hold_back(template: Json) -> None:
            templates.keep_on(template, [_NO_NODE])
            if is_unnamed:  # an operator or a webhook may fill it in. If none does, this alone keeps the pod waiting
                del template["spec"]["schedulerName"]

        with self._submitted(workload, self._closed_queue, with_topology=True, adjust=hold_back) as owner:
            try:
                if workload.has_foreign_helper:
                    self._wait_past_refusals(owner)
                owner.wait_for_pods(1)
                kai.await_scheduler(f"KAI to group the pods of {owner}", owner.members, lambda: self._grouped(owner))
                return min(map(minimum_of, owner.wait_for_groups(1)))
            except (Failed, NotApplicable):
                for pod in owner.members:
                    if (scheduler := pod.state.raw["spec"]["schedulerName"]) != kai.settings.scheduler_name:
                        raise workload.not_for_kai(scheduler, kai.settings.scheduler_name) from None
                raise

    def _wait_past_refusals(self, owner: Owner) -> None:
        """Its controller may try the workers, which the site refuses, a few times before it makes the Master."""
        within, pause = self._kai.run.timeouts.react, self._kai.cluster.changes.pause
        with suppress(waiting.TimedOut):  # the next wait says why
            waiting.wait(f"a pod of {owner}", lambda: len(owner.members), within=within, pause=pause)

    def _grouped(self, owner: Owner) -> bool:
        if any(pod.group for pod in owner.members):
            return True
        names = {pod.name for pod in owner.members}
        for event in self._kai.watch(EVENTS, self._kai.cluster.namespace, fields="type=Warning").objects():
            is_ours = event.get("reason") == "PodGrouperWarning" and dig(event, "involvedObject", "name") in names
            if is_ours and _FOR_GOOD.search(said := event.get("message", "")):
                raise Failed(f"it would never start, since KAI's pod-grouper refuses it: {first(said, 600)}")
        return False

    @contextmanager
    def _submitted(
        self, workload: SiteWorkload, queue: Queue, *, with_topology: bool, adjust: Callable[[Json], None] | None = None
    ) -> Iterator[Owner]:
        """The copy is gone afterwards, with its GPUs given back."""
        owners, owner = self._kai.owners, None
        try:
            manifest = self._copy(workload, with_topology=with_topology)
            owner = owners.submit(workload.kind, manifest, queue, purpose="copy", runs=False, adjust=adjust)
            yield owner
        except Trouble as trouble:
            error = trouble
            if isinstance(trouble, NotApplicable) or (isinstance(trouble, Refused) and trouble.status < 500):
                error = Blocked(trouble.reason, hint=trouble.hint or _CORRECT_IT)
            self._remove(owner)
            raise error from None
        self._remove(owner)

    def _remove(self, owner: Owner | None) -> None:
        if owner:
            owner.delete()
        self._kai.owners.close()
        self._kai.capacity.exchange(Need(0))

    def _copy(self, workload: SiteWorkload, *, with_topology: bool) -> Json:
        owners = self._kai.owners
        return workload.copy(lambda gpus: owners.template(workload.kind, gpus=gpus), with_topology=with_topology)

    @cached_property
    def _closed_queue(self) -> Queue:
        kai = self._kai
        if not kai.section.admin_queues:
            return kai.queue(gpu_limit=0, cpu_limit=0, memory_limit=0)
        if outage := kai.system.known_outage():
            raise Blocked(f"KAI cannot schedule: {outage}")
        return Queue(kai, kai.run.name("absent"))  # nothing binds in a queue that does not exist

    def _beyond_our_means(self, workload: SiteWorkload) -> str:
        kai, needs = self._kai, f"a copy needs {plural(workload.gpus, 'GPU')}"
        if workload.gpus > kai.run.gpus.budget:
            return f"{needs}, and gpu_budget is {kai.run.gpus.budget}"
        nodes = (node for node in kai.capacity.inventory.values() if kai.settings.in_pool(node.name))
        if workload.gpus > (usable := sum(node.allocatable for node in nodes if not node.unusable)):
            return f"{needs}, and the node pool has {usable} that we can use"
        if (room := kai.cluster.fitting.fit.room) is not None and workload.size > room:
            return f"the namespace's quota has room for {plural(room, 'pod')}"
        return ""

    def _remark_on_queue(self, workload: SiteWorkload) -> str:
        if not workload.queue:
            return f"it has no label {self._kai.settings.queue_label}, so KAI will put it into a default queue"
        if workload.queue not in (tree := self._kai.queues.tree()):
            return f"its queue {workload.queue} does not exist here; the copy used one of ours"
        if workload.queue in map(tree.parent, tree.names):
            return f"its queue {workload.queue} is a parent queue, in which KAI starts no pod; the copy used ours"
        return ""
