"""LSF as a whole."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from seatrial.clients.batch import BatchSystem
from seatrial.clients.lsf.routes import usual_queue
from seatrial.clients.lsf.scheduler import LsfScheduler
from seatrial.clients.lsf.tables import Queue
from seatrial.errors import Failed, NotAllowed, NotApplicable
from seatrial.profile.lsf import LsfSection
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Finding
from seatrial.text import listing

_CONTROLS = ("bstop", "bresume", "btop", "bpeek", "bhist", "bparams", "lsload")
_ESUBS = (
    'sed -n "s/^[ \t]*LSB_ESUB_METHOD *= *//p" "${LSF_ENVDIR:-/etc}/lsf.conf" | tr -d \\"; '
    '[ ! -x "${LSF_SERVERDIR:-/nowhere}/esub" ] || echo esub'
)


class LsfSystem(BatchSystem):
    name = "lsf"
    section: LsfSection
    scheduler: LsfScheduler
    unset = (
        *("BSUB_*", "LSB_*_FORMAT", "LSB_DEFAULTQUEUE", "LSB_SHORT_HOSTLIST", "LSB_DISPLAY_YEAR"),
        *("LSB_BJOBS_PENDREASON_LEVEL", "CUDA_VISIBLE_DEVICES*"),
    )
    export: ClassVar[Mapping[str, str]] = {
        "LSB_NTRIES": "1",  # or a command waits for ever, and each of bsub's own retries can make a job
        "LSB_JOB_REPORT_MAIL": "N",
    }

    def __init__(self, run: Run, section: LsfSection) -> None:
        super().__init__(run, section)
        self.scheduler = LsfScheduler(self.shell, run, section)

    @property
    def declared(self) -> Sequence[str]:
        return [*self.section.hosts, *self.section.gpu_hosts]

    def identify(self) -> SystemInfo:
        identity = self.scheduler.identity()
        self.scheduler.queues()  # lsid answers even when mbatchd is dead
        return SystemInfo(identity.version, facts={"cluster": identity.cluster, "master": identity.master})

    def own_queue(self) -> str:
        """The queue that our jobs go to when they name none."""
        return self.section.queue or usual_queue(self.scheduler.layouts.get()) or next(iter(self.default_queues()), "")

    def default_queues(self) -> list[str]:
        return self.run.once("lsf-default-queues", lambda: self.retrying(self.scheduler.default_queues))

    def queues(self) -> tuple[list[Queue], list[Queue]]:
        """The queues that the profile names or relies on, and the others."""
        listed = {queue.name: queue for queue in self.retrying(self.scheduler.queues)}
        names = dict.fromkeys(filter(None, [self.own_queue(), *self.section.queues, self.section.gpu_queue]))
        for queue in self.scheduler.layouts.get().queues:  # only the long listing may tell a window from an order
            if queue.status == "Open:Inact_Win" and listed.get(queue.name) == Queue(queue.name, "Open:Inact"):
                listed[queue.name] = Queue(queue.name, queue.status)
        needed = [listed.pop(name, Queue(name, "not listed by bqueues")) for name in names]
        return needed, list(listed.values())

    def free_gpus(self) -> Mapping[str, int]:
        if refusal := self._gpus_out_of_reach():
            raise refusal
        if self.gpu_nodes():
            return super().free_gpus()
        if any(node.gpus for node in self.every_node()):
            raise NotApplicable("no host in scope has GPUs")
        if self.section.gpu_hosts or self.section.gpu_queue:
            raise Failed(
                "the profile declares GPUs, and LSF lists none",
                hint="See `bhosts -gpu -w`. Where LSF lacks that option, name the hosts in lsf.gpu_hosts.",
            )
        raise NotApplicable("LSF lists no GPUs, and the profile does not set lsf.gpu_hosts")

    def _gpus_out_of_reach(self) -> NotAllowed | None:
        """To wait for these hosts' GPUs would end by calling the cluster busy."""
        hosts = self.gpu_nodes()
        if not hosts or any(host.cause not in ("reserved", "asleep") for host in hosts):
            return None
        hint = "Set wake_nodes: true, which costs money." if hosts[0].cause == "asleep" else "Check lsf.gpu_queue."
        return NotAllowed(f"no GPU host takes our jobs: {listing(map(str, hosts), 2, '; ')}", hint=hint)

    def examine(self) -> Iterator[Finding]:
        probes = [["id", "-u"], _ESUBS, *(["command", "-v", name] for name in _CONTROLS)]
        user, esubs, *found = self.retrying(lambda: self.shell.run_all(probes))
        if user.stdout.strip() == "0":
            yield Finding("warning", "we are root, whose jobs LSF refuses by default", "Log in as an ordinary user.")
        if missing := [name for name, result in zip(_CONTROLS, found, strict=True) if not result.ok]:
            yield Finding("problem", f"{listing(missing)}: not on PATH", "Set lsf.profile to the site's profile.lsf.")
            return
        try:
            yield from self._examine_queues()
        except NotAllowed as refusal:
            yield Finding("problem", refusal.reason, refusal.hint)
        yield from super().examine()
        if refusal_of_gpus := self._gpus_out_of_reach():
            yield Finding("problem", refusal_of_gpus.reason, refusal_of_gpus.hint)
        if self.section.btop and self._keeps_btop_for_administrators():
            yield Finding("problem", "only administrators may use btop here", "Set lsf.btop to false.")
        if (
            "-gpu" in self.section.gpu_request
            and self.section.gpu_hosts
            and self.retrying(self.scheduler.cards) is None
        ):
            remedy = "If bsub has none either, set lsf.gpu_request, as to `-R rusage[ngpus_excl_p={gpus}]`."
            yield Finding("warning", "this LSF's bhosts has no -gpu option", remedy)
        blind = "LSF has no dry run, so doctor cannot predict what the site's submission scripts (esub) refuse"
        if names := esubs.stdout.split():
            remedy = "If the run is blocked, it gives their words and the key to set, such as lsf.project."
            yield Finding("warning", f"{blind}; it has {listing(names)}", remedy)
        else:
            yield Finding("ok", f"the queues' limits were read. {blind}")

    def _examine_queues(self) -> Iterator[Finding]:
        layout, section = self.scheduler.layouts.get(), self.section
        if not section.queue and (name := usual_queue(layout)):
            text = f"LSF's default queue preempts, or does not take our jobs now, so they go to queue {name}"
            yield Finding("warning", text, "Set lsf.queue to choose another.")
        for queue in self.queues()[0]:
            key = (
                "gpu_queue"
                if queue.name == section.gpu_queue
                else "queues"
                if queue.name in section.queues
                else "queue"
            )
            if not queue.is_ready:
                yield Finding("problem", str(queue), f"Open and activate it with badmin, or change lsf.{key}.")
            elif layout.queues and not layout.queue(queue.name):
                text = f"queue {queue.name} does not admit our user, or takes only interactive jobs"
                yield Finding("problem", text, f"Change lsf.{key}.")
            else:
                yield Finding("ok", str(queue))

    def _keeps_btop_for_administrators(self) -> bool:
        return bool(re.search(r"JOB_POSITION_CONTROL_BY_ADMIN *= *[Yy]", self.retrying(self.scheduler.parameters)))

    def survey(self) -> dict[str, Any]:
        """Hosts that come and go are not named, and nor is a queue: that would narrow the scope."""
        nodes = [node for node in self.nodes() if not node.comes_and_goes]
        found = {
            "cluster": self.retrying(self.scheduler.identity).cluster,
            "masters": self.retrying(self.scheduler.master_list),
            "hosts": [node.name for node in nodes],
            "gpu_hosts": {node.name: node.gpus for node in nodes if node.gpus},
        }
        btop = {"btop": False} if self._keeps_btop_for_administrators() else {}
        return {key: value for key, value in found.items() if value} | btop


def connect(run: Run) -> LsfSystem:
    assert run.profile.lsf is not None
    return LsfSystem(run, run.profile.lsf)
