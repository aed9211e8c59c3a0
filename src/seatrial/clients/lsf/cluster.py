"""What LSF says of its masters, hosts and queues, held against the profile."""

from seatrial import evidence
from seatrial.clients.batch import Node
from seatrial.clients.lsf.messages import Identity
from seatrial.clients.lsf.system import LsfSystem
from seatrial.clients.lsf.tables import Queue
from seatrial.errors import Blocked, NotApplicable
from seatrial.nodenames import same_host
from seatrial.records import NodeResult, Standing
from seatrial.text import listing, plural

_STANDINGS: dict[str, Standing] = {"up": "passed", "closed": "unproven", "down": "failed"}


class Cluster:
    def __init__(self, system: LsfSystem) -> None:
        self._system = system
        self._section = system.section
        self._commands = system.scheduler

    def identity(self) -> Identity:
        identity = self._system.retrying(self._commands.identity)
        evidence.note(f"{identity.version}: cluster {identity.cluster}, master {identity.master}")
        return identity

    def master_candidates(self) -> list[str]:
        """The hosts that may be master, the preferred one first; none if neither profile nor lsf.conf says."""
        return self._section.masters or self._system.retrying(self._commands.master_list)

    def is_candidate(self, host: str) -> bool:
        candidates = self.master_candidates()
        return not candidates or any(same_host(host, candidate) for candidate in candidates)

    def unready_candidates(self) -> list[str]:
        """In words, each candidate that could not take over as master."""
        candidates = self.master_candidates()
        if len(candidates) < 2:
            raise NotApplicable("neither lsf.masters nor LSF_MASTER_LIST names a standby master")
        loads = self._system.retrying(self._commands.loads)
        configured = self._system.retrying(self._commands.master_list) if self._section.masters else candidates
        unready = []
        for name in candidates:
            status = next((status for host, status in loads.items() if same_host(host, name)), "not listed by lsload")
            evidence.note(f"master candidate {name} is {status}")
            if configured and not any(same_host(name, other) for other in configured):
                unready.append(f"{name} is not in LSF_MASTER_LIST")
            elif not status.startswith(("ok", "busy", "lock")):  # -ok is a LIM whose other daemons are down
                unready.append(f"{name} is {status}")
        return unready

    def hosts(self) -> list[Node]:
        """Every host, each recorded as a row."""
        hosts = self._system.nodes()
        for host in hosts:
            evidence.node(NodeResult(host.name, _STANDINGS[host.condition], host.why))
        if closed := [host for host in hosts if host.condition == "closed"]:
            evidence.caveat(listing(map(str, closed), 4))
        evidence.measure("hosts that take jobs", sum(host.usable for host in hosts), "hosts")
        return hosts

    def inventory_shortfalls(self) -> list[str]:
        """In words, each host or GPU that the profile expects and LSF does not list."""
        section = self._section
        expected = [name for name in dict.fromkeys([*section.hosts, *section.gpu_hosts]) if not section.ignores(name)]
        if not expected:
            raise NotApplicable("the profile sets neither lsf.hosts nor lsf.gpu_hosts")
        listed: dict[str, list[Node]] = {}
        for node in self._system.nodes():
            listed.setdefault(_short(node.name), []).append(node)
        shortfalls = []
        for name in expected:
            host = next((node for node in listed.get(_short(name), []) if same_host(node.name, name)), None)
            gpus = section.gpu_hosts.get(name, 0)
            if host is None:
                lack = "is not listed by bhosts"
            else:
                lack = f"has {plural(host.gpus, 'GPU')} instead of {gpus}" if host.gpus < gpus else ""
            evidence.node(NodeResult(host.name if host else name, "failed" if lack else "passed", lack or "listed"))
            if lack:
                shortfalls.append(f"{name} {lack}")
        if section.hosts and (extra := sorted(set(listed) - set(map(_short, expected)))):
            evidence.caveat(f"LSF lists hosts that the profile does not: {listing(extra)}")
        return shortfalls

    def unready_queues(self) -> list[Queue]:
        """Of the queues that the profile names or relies on, those that are not open and active."""
        needed, others = self._system.queues()
        evidence.attach("queues", "\n".join(map(str, needed + others)))
        if idle := [queue for queue in others if not (queue.is_ready or queue.is_outside_its_window)]:
            evidence.caveat(f"not named in the profile: {listing(map(str, idle), 4)}")
        unready = [queue for queue in needed if not queue.is_ready]
        if unready and all(queue.is_outside_its_window for queue in unready):
            raise Blocked(f"{listing(map(str, unready))}: it dispatches only at other times of day")
        if not needed:
            raise Blocked("LSF names no default queue", hint="Set lsf.queue.")
        return unready


def _short(host: str) -> str:
    return host.lower().partition(".")[0]
