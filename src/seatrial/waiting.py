"""The one way to wait: look, judge, pause, under a deadline."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from seatrial import evidence
from seatrial.errors import Failed, Interrupted, Transient, Trouble, Unreachable
from seatrial.text import duration

T = TypeVar("T")
R = TypeVar("R")

BACKOFF = 0.2  # each pause is this share of the time waited so far, so looks grow with its logarithm
LONGEST_PAUSE = 60.0

_interruption = ""
_woken = threading.Event()
_awaited: dict[int, str] = {}
_callers: ContextVar[tuple[int, ...]] = ContextVar("callers", default=())


class TimedOut(Failed):
    """What was awaited did not happen in time."""


def sleep(seconds: float) -> None:
    """The default pause between two looks; an interruption ends it early."""
    _woken.wait(seconds)


def wait(
    what: str,
    look: Callable[[], T],
    until: Callable[[T], object] = bool,
    *,
    within: float,
    seen: Callable[[T], str] = str,
    hint: str = "",
    explain: Callable[[T], Trouble | None] | None = None,
    pause: Callable[[float], object] = sleep,
    shortest_pause: float = 0.05,
) -> T:
    """Call `look` until `until` accepts what it returns, and return that.

    Example:
        waiting.wait("the model to load", look, lambda state: state == "ready", within=run.timeouts.start)

    Args:
        what: completes "waited 30s for ...", such as "pod a to run".
        look: fetches the state. It or `until` may raise `Failed` or `Blocked` to give up at once;
            a `Transient` is recorded as a retry and the wait goes on.
        until: given a state, says whether the wait is over. By default, any true state ends it.
        within: the deadline, in seconds.
        hint: what to try if the deadline passes.
        seen: puts a state into words, for the progress display, the report and the time-out.
        explain: given the last state at the deadline, returns a better error than the plain time-out, or None.
        pause: passes the time between looks. A watch's wait-for-change makes the next look immediate.

    Raises:
        TimedOut: naming what was awaited and what was last seen.
        Unreachable: the last look failed as well.
    """
    start = time.monotonic()
    with evidence.step(f"Wait for {what}") as step, _announced(what) as announce:
        while True:
            stop_if_interrupted()
            try:
                state = look()
                done = until(state)
            except Transient as error:
                if time.monotonic() - start >= within:
                    raise Unreachable(f"while waiting for {what}: {error.reason}", hint=error.hint) from error
                evidence.retry(error.reason)
                announce(error.reason)
            else:
                step.detail = seen(state)
                if done:
                    return state
                if time.monotonic() - start >= within:
                    better = explain(state) if explain else None
                    raise better or TimedOut(
                        f"waited {duration(within)} for {what}; last seen: {step.detail}", hint=hint
                    )
                announce(step.detail)
            pause(_next_pause(start, within, shortest_pause))


def retrying(call: Callable[[], T], *, within: float) -> T:
    """Repeat a call that is safe to repeat for as long as it raises `Transient`, starting none after `within`."""
    start = time.monotonic()
    while True:
        try:
            return call()
        except Transient as error:
            if time.monotonic() - start >= within:
                raise
            evidence.retry(error.reason)
        sleep(_next_pause(start, within, 0.25))
        stop_if_interrupted()


def side_by_side(work: Callable[[T], R], items: Iterable[T], *, at_once: int = 16) -> list[R]:
    """`work` on each item in threads; results in order. No thread outlives the call, so none can outrun clean-up."""
    pool = ThreadPoolExecutor(max(1, at_once), initializer=_callers.set, initargs=(held_up(),))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def held_up() -> tuple[int, ...]:
    """The threads that stand still when this one waits: itself, and those whose `side_by_side` it works for."""
    return (*_callers.get(), threading.get_ident())


def awaited() -> list[str]:
    """What each thread of this process is waiting for just now."""
    return list(_awaited.copy().values())


def interrupt(reason: str) -> None:
    """End every wait of this process with `Interrupted`, until `resume`."""
    global _interruption
    _interruption = reason
    _woken.set()


def resume() -> None:
    """Let waits work again, so that clean-up can use them."""
    global _interruption
    _interruption = ""
    _woken.clear()


def stop_if_interrupted() -> None:
    """For a thread that blocks outside `wait`."""
    if _interruption:
        raise Interrupted(_interruption)


def _next_pause(start: float, within: float, shortest: float) -> float:
    elapsed = time.monotonic() - start
    return max(0.0, min(max(shortest, elapsed * BACKOFF), LONGEST_PAUSE, within - elapsed))


@contextmanager
def _announced(what: str) -> Iterator[Callable[[str], None]]:
    thread = threading.get_ident()
    outer = _awaited.get(thread)
    _awaited[thread] = what
    try:
        yield lambda state: _awaited.__setitem__(thread, f"{what} ({state})")
    finally:
        if outer is None:
            del _awaited[thread]
        else:
            _awaited[thread] = outer
