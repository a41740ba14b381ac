"""A lock that keeps light work on one thread at a time.

Reading a small cached file, or decoding a short clip, gives up the GIL several times in a few
microseconds. Beside another such thread, each time is a switch that costs more than the work, so
two of them together are slower than one after the other.
"""

import contextlib
import math
import threading
from collections.abc import Iterator
from time import perf_counter

from aioloader.runtime import activity

LIGHT_SECONDS = 40e-6
_FEWEST_ENTRIES = 8
_FORGETTING = 1.1
_PATIENCE_SECONDS = 0.025  # work that was light may block, and must not hold up the rest

_lock = threading.Lock()


@activity.after_fork
def _forget_the_parents_lock() -> None:
    global _lock
    _lock = threading.Lock()


class LightWork:
    """Tells whether one kind of work is light by its best recent time, since waiting for the GIL
    can only add to that."""

    def __init__(self, light_seconds: float = LIGHT_SECONDS) -> None:
        self._light_seconds = light_seconds
        self._best = math.inf

    @contextlib.contextmanager
    def alone_if_light(self, entries: int) -> Iterator[None]:
        if entries < _FEWEST_ENTRIES:
            yield
            return
        lock = _lock
        locked = self._best < self._light_seconds and lock.acquire(timeout=_PATIENCE_SECONDS)
        started = perf_counter()
        try:
            yield
        finally:
            self._best = min(self._best * _FORGETTING, (perf_counter() - started) / entries)
            if locked:
                lock.release()
