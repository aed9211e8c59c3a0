"""One allocator for the whole run: GPUs on named nodes, all or nothing, first come first served."""

import json
import os
import secrets
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from filelock import FileLock

from seatrial import evidence, waiting
from seatrial.claims import Books, Claim
from seatrial.errors import Blocked, Busy, Transient, Unreachable
from seatrial.files import write_atomically
from seatrial.text import duration, listing, plural

if TYPE_CHECKING:
    from seatrial.profile.model import Timeouts

FRESH_FOR = 3.0  # seconds for which one look at a cluster's free GPUs serves every worker
LOOKS_APART = 4  # in a sweep, a slow look serves for this many times as long as it took
_FORFEITED = "(forfeited)"


class Pool(Protocol):
    """A cluster's GPUs. Systems that schedule the same cards give the same `gpu_pool`.

    One that cannot tell this run's work from other people's says so with a true `counts_own_work`.
    """

    @property
    def gpu_pool(self) -> str: ...

    def free_gpus(self) -> Mapping[str, int]:
        """For each usable GPU node, the cards that nobody outside this run holds."""


@dataclass(frozen=True)
class Need:
    """`count` GPUs in groups of `per_node` that share a node.

    `node` pins them. `at_least` accepts fewer than `count`. `alone` keeps the run's other checks off the pool.
    `spread` puts each group on a node of its own, and `among` names the nodes that may be taken.
    """

    count: int
    per_node: int = 1
    node: str | None = None
    at_least: int | None = None
    alone: bool = False
    spread: bool = False
    among: tuple[str, ...] = ()

    @property
    def least(self) -> int:
        return self.count if self.at_least is None else min(self.at_least, self.count)

    def __str__(self) -> str:
        if self.spread:
            nodes = self.count // self.per_node
            each = "each of " * (nodes > 1)
            return f"{plural(self.per_node, 'GPU')} on {each}{listing(self.among) or plural(nodes, 'node')}"
        together = " on one node" if self.per_node >= self.least else f", {self.per_node} on each node"
        where = f" on {self.node}" if self.node else together if self.per_node > 1 else ""
        return plural(self.least, "GPU") + where

    @property
    def awaited(self) -> str:
        """Such as "2 free GPUs on one node"."""
        return str(self).replace(" GPU", " free GPU", 1)

    def place(self, free: Mapping[str, int], budget: int) -> dict[str, int] | None:
        """Nodes for this need, fullest first so that whole nodes stay free; None if it does not fit."""
        wanted = min(self.count, budget)
        nodes = {self.node: free.get(self.node, 0)} if self.node else free
        if self.among:
            nodes = {node: free.get(node, 0) for node in self.among}
        placed: dict[str, int] = {}
        for node, room in sorted(nodes.items(), key=lambda item: (item[1] < wanted, item[1], item[0])):
            take = min(room, wanted, self.per_node if self.spread else room) // self.per_node * self.per_node
            if take > 0:
                placed[node] = take
                wanted -= take
        return placed if sum(placed.values()) >= self.least else None


@dataclass
class Reservation:
    """GPUs held for a check: how many on which node."""

    ticket: str
    nodes: dict[str, int]

    @property
    def count(self) -> int:
        return sum(self.nodes.values())


class Allocator:
    """Shared by all workers through files in the run's folder."""

    def __init__(self, folder: Path, *, budget: int, timeouts: "Timeouts") -> None:
        self.budget = budget
        self._folder = folder
        self._timeouts = timeouts
        self._books = Books(folder / "books.jsonl", patience=timeouts.check)

    def reserve(
        self, pool: Pool, need: Need, *, patience: float | None = None, to_the_end: bool = False
    ) -> Reservation:
        """Wait for `need`, and hold it until `release` or the end of the check's clean-up.

        Waiting for this run's other checks costs no `patience`; waiting for other people's work does. A need that has
        been short for that long in this run is refused after one look. `to_the_end` promises that no `release`
        will come. A check that holds GPUs already is served first, and never waits for itself.

        Raises:
            Blocked: the budget or the cluster has no room, or would have only if this check let go of its GPUs.
            Unreachable: the cluster did not say what is free for `timeouts.retry`.
        """
        if need.least > self.budget:
            raise Blocked(f"needs {need}, and gpu_budget is {self.budget}", hint="Raise gpu_budget in the profile.")
        patience = self._timeouts.gpu if patience is None else patience
        claim = Claim(secrets.token_hex(6), evidence.current().id, pool.gpu_pool, need.alone, named=bool(need.node))
        claim.thread = 0 if to_the_end else threading.get_ident()
        started = time.time()
        silent_since: float | None = None
        with self._books.open() as books:
            books.add(claim)

        def attempt() -> dict[str, int] | str:
            nonlocal silent_since
            asked = time.time()
            try:
                max_age = max(FRESH_FOR, (asked - started) * waiting.BACKOFF)
                free = self._free(pool, need, since=max(asked - max_age, started - FRESH_FOR))
            except Transient as error:
                self._step_aside(claim.ticket)
                silent_since = silent_since or asked
                if time.time() - silent_since < self._timeouts.retry:
                    raise
                raise Unreachable(f"while waiting for {need.awaited}: {error.reason}", hint=error.hint) from error
            silent_since = None
            return self._attempt(claim.ticket, need, free, patience, getattr(pool, "counts_own_work", False))

        def pause(_: float) -> None:
            if silent_since:
                waiting.sleep(1)
            else:
                self._books.pause()

        try:
            nodes = waiting.wait(
                need.awaited,
                attempt,
                lambda answer: isinstance(answer, dict),
                within=self._timeouts.run,
                seen=lambda answer: answer if isinstance(answer, str) else f"reserved {_spell(answer)}",
                pause=pause,
            )
        except BaseException:
            self._drop(claim.ticket)
            raise
        assert isinstance(nodes, dict)
        return Reservation(claim.ticket, nodes)

    def release(self, reservation: Reservation) -> None:
        """Give GPUs back early. Whatever ran on them must be gone."""
        self._drop(reservation.ticket)

    def look_again(self, pool: str) -> None:
        """The last look at this pool's free GPUs is known to be out of date."""
        with suppress(FileNotFoundError):
            os.utime(self._folder / f"free-{pool}.json", (0, 0))

    def release_check(self, check: str) -> None:
        if self._folder.exists():
            with self._books.open() as books:
                for claim in [claim for claim in books.claims.values() if claim.check == check]:
                    books.drop(claim.ticket)

    def forfeit(self, check: str) -> None:
        """Give up a check's GPUs while its objects stay on them: they are out of use for the rest of the run."""
        with self._books.open() as books:
            for claim in books.claims.values():
                if claim.check == check and claim.nodes:
                    books.change(claim, check=_FORFEITED, alone=False)
        self.release_check(check)

    def _attempt(
        self, ticket: str, need: Need, free: Mapping[str, int], patience: float, counts_own_work: bool
    ) -> dict[str, int] | str:
        """The nodes if the claim is granted now, or else what it is waiting for."""
        with self._books.open() as books:
            claims, claim = list(books.claims.values()), books.claims[ticket]
            held = [other for other in claims if other.nodes is not None]
            forfeited = [other for other in held if other.check == _FORFEITED]
            key = f"{claim.pool}: {need}"

            later = _once_released(claim, free, held) if counts_own_work else free
            books.change(claim, in_line=self._place(need, claim.pool, later, forfeited) is not None)
            if claim.in_line:
                books.note_room(key)
                earlier = [other for other in claims[: claims.index(claim)] if other.nodes is None]
                if own := _own(claim, held):
                    books.change(claim, again=True)
                    stalled = {other.check for other in earlier if other.again} - {claim.check}
                    self._refuse_deadlock(claim, need, later, own, [c for c in held if c.check in stalled], forfeited)
                elif any(other.in_line and not _of_one_sweep(claim, other) for other in earlier):
                    return "earlier checks of this run go first"
                if not _excluded(claim, [other for other in held if other not in forfeited and other not in own]):
                    books.change(claim, nodes=self._place(need, claim.pool, free, held))
                return "other checks of this run hold them" if claim.nodes is None else dict(claim.nodes)
            short_since = books.note_shortage(key)

        offer = {node: free[node] for node in ([need.node] if need.node else free) if free.get(node, 0) > 0}
        state = f"free: {_spell(offer) or 'none'}" + ("; objects that this run left hold GPUs too" if forfeited else "")
        if time.time() - short_since >= patience:
            raise Busy(
                f"needs {need}, and there was no room within {duration(patience)} ({state})",
                hint="Run when the cluster is less busy, or raise timeouts.gpu.",
            )
        return state

    def _refuse_deadlock(
        self,
        claim: Claim,
        need: Need,
        free: Mapping[str, int],
        own: list[Claim],
        stalled: list[Claim],
        forfeited: list[Claim],
    ) -> None:
        """`stalled` GPUs are held by checks that asked for more before this one did, and may be waiting for its own."""
        if _excluded(claim, stalled) or self._place(need, claim.pool, free, own + stalled + forfeited) is None:
            holds = plural(sum(sum((other.nodes or {}).values()) for other in own), "GPU")
            raise Blocked(
                f"this check already holds {holds} and asks for {need} more; there is no room while it holds them "
                f"(gpu_budget is {self.budget})",
                hint="Reserve all of a check's GPUs at once, or release the first ones before asking again.",
            )

    def _step_aside(self, ticket: str) -> None:
        with self._books.open() as books:
            books.change(books.claims[ticket], in_line=False)

    def _place(self, need: Need, pool: str, free: Mapping[str, int], held: list[Claim]) -> dict[str, int] | None:
        room, budget = {need.node: free.get(need.node, 0)} if need.node else dict(free), self.budget
        for claim in held:
            for node, count in (claim.nodes or {}).items():
                budget -= count
                if claim.pool == pool and node in room:
                    room[node] -= count
        return need.place(room, budget)

    def _free(self, pool: Pool, need: Need, *, since: float) -> dict[str, int]:
        """By a look that has ended `since` then. To list a large cluster that often would take all a sweep's time."""
        path = self._folder / f"free-{pool.gpu_pool}.json"

        def known() -> dict[str, int] | None:
            with suppress(FileNotFoundError):
                file = path.stat()
                took, free = _read_look(path, file.st_mtime_ns)
                has_room = need.node and free.get(need.node, 0) >= need.count
                if file.st_mtime >= since or (has_room and time.time() - file.st_mtime < LOOKS_APART * took):
                    return free
            return None

        if (free := known()) is None:
            with FileLock(path.with_suffix(".lock"), timeout=self._timeouts.check, poll_interval=0.05):
                if (free := known()) is None:
                    began, free = time.monotonic(), dict(pool.free_gpus())
                    write_atomically(path, json.dumps([time.monotonic() - began, free]))
        return free

    def _drop(self, ticket: str) -> None:
        with self._books.open() as books:
            books.drop(ticket)


def _own(claim: Claim, held: list[Claim]) -> list[Claim]:
    """What the claim's check holds and cannot release meanwhile. The other threads of a sweep can release theirs."""
    at_work = {thread.ident for thread in threading.enumerate()} - set(waiting.held_up())
    return [other for other in held if other.check == claim.check and other.thread not in at_work]


def _once_released(claim: Claim, free: Mapping[str, int], held: list[Claim]) -> dict[str, int]:
    """The most that will be free when the run's other checks have ended."""
    later, own = Counter(free), _own(claim, held)
    for other in held:
        if other.pool == claim.pool and other.check != _FORFEITED and other not in own:
            later.update(other.nodes)
    return {node: later[node] for node in free}


def _of_one_sweep(claim: Claim, other: Claim) -> bool:
    """A sweep shares out its budget by itself. In single file, each of its threads would wait for the one before."""
    return claim.named and other.named and claim.check == other.check


def _excluded(claim: Claim, held: list[Claim]) -> bool:
    return any(other.pool == claim.pool and (claim.alone or other.alone) for other in held)


@lru_cache(maxsize=8)
def _read_look(path: Path, _version: int) -> tuple[float, dict[str, int]]:
    """How long it took, and what was free. Cached, since a sweep reserves once for each node in it."""
    took, free = json.loads(path.read_bytes())
    return took, free


def _spell(nodes: Mapping[str, int]) -> str:
    return listing(f"{count} on {node}" for node, count in nodes.items())
