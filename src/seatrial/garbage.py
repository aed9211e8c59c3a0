"""Python searches new objects for cycles again and again. On a large site that can take a third of a run's CPU time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def not_collected() -> Iterator[None]:
    """For a block that makes many objects and no cycles, as reading JSON does. Threads may use it at the same time."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
