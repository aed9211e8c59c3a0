"""LSF as a whole."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from seatrial.clients.batch import BatchSystem
from seatrial.clients.lsf.scheduler import LsfScheduler
from seatrial.clients.lsf.tables import Queue
from seatrial.errors import Failed, NotApplicable
from seatrial.profile.lsf import LsfSection
from seatrial.records import SystemInfo
from seatrial.run import Run
from seatrial.systems import Finding
from seatrial.text import listing

_CONTROLS = ("bstop", "bresume", "btop", "bpeek", "bhist", "bparams", "lsload")


class LsfSystem(BatchSystem):
    name = "lsf"
    section: LsfSection
    scheduler: LsfScheduler
    unset = (
        *("BSUB_*", "LSB_*_FORMAT", "LSB_DEFAULTQUEUE", "LSB_SHORT_HOSTLIST", "LSB_DISPLAY_YEAR"),
        *("LSB_BJOBS_PENDREASON_LEVEL", "CUDA_VISIBLE_DEVICES"),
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
        return self.section.queue or next(iter(self.default_queues()), "")

    def default_queues(self) -> list[str]:
        return self.run.once("lsf-default-queues", lambda: self.retrying(self.scheduler.default_queues))

    def queues(self) -> tuple[list[Queue], list[Queue]]:
        """The queues that the profile names or relies on, and the others."""
        listed = {queue.name: queue for queue in self.retrying(self.scheduler.queues)}
        names = dict.fromkeys(filter(None, [self.own_queue(), *self.section.queues, self.section.gpu_queue]))
        needed = [listed.pop(name, Queue(name, "not listed by bqueues")) for name in names]
        return needed, list(listed.values())

    def free_gpus(self) -> Mapping[str, int]:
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

    def examine(self) -> Iterator[Finding]:
        probes = [["id", "-u"], *(["command", "-v", name] for name in _CONTROLS)]
        user, *found = self.retrying(lambda: self.shell.run_all(probes))
        if user.stdout.strip() == "0":
            yield Finding("warning", "we are root, whose jobs LSF refuses by default", "Log in as an ordinary user.")
        if missing := [name for name, result in zip(_CONTROLS, found, strict=True) if not result.ok]:
            yield Finding("problem", f"{listing(missing)}: not on PATH", "Set lsf.profile to the site's profile.lsf.")
            return
        for queue in self.queues()[0]:
            if queue.is_ready:
                yield Finding("ok", str(queue))
            else:
                yield Finding("problem", str(queue), "Open and activate it with badmin, or name another queue.")
        yield from super().examine()

    def survey(self) -> dict[str, Any]:
        nodes = self.nodes()
        found = {
            "cluster": self.retrying(self.scheduler.identity).cluster,
            "masters": self.retrying(self.scheduler.master_list),
            "hosts": [node.name for node in nodes],
            "gpu_hosts": {node.name: node.gpus for node in nodes if node.gpus},
        }
        return {key: value for key, value in found.items() if value}


def connect(run: Run) -> LsfSystem:
    assert run.profile.lsf is not None
    return LsfSystem(run, run.profile.lsf)
