"""A cap on the memory that large samples take while they are being decoded."""

import threading
from collections.abc import Callable
from typing import TypeVar

from aioloader.runtime import activity
from aioloader.runtime.numa import NumaNode
from aioloader.runtime.threads import ThreadPool

T = TypeVar("T")

_SHARE_OF_LIMIT = 2
_SMALL_SAMPLES_PER_WORKER = 4


class DecodeBudget:
    """Half of a loader's memory limit. A sample that needs more than that is decoded alone.

    Workers block on it. Whoever holds a part waits for nothing else, so that can't deadlock.
    """

    def __init__(self, memory_limit: int, workers: int, node: NumaNode | None = None) -> None:
        self._limit = memory_limit // _SHARE_OF_LIMIT
        self._small = self._limit // (_SMALL_SAMPLES_PER_WORKER * workers)
        self._changed = threading.Condition()
        # malloc keeps what each thread has freed, so 64 workers that merely took turns would hold
        # 4 GB. This pool grows only to the number of samples that fit at once.
        self.pool = ThreadPool("aioloader-decoder", node=node)
        self.reserved = 0
        self.was_full = False

    def is_large(self, nbytes: int) -> bool:
        """False where every worker could decode such samples at once, with no need to reserve."""
        return nbytes > self._small

    def run(self, nbytes: int, work: Callable[[], T]) -> T:
        """Do `work` once `nbytes` are free. It should leave its samples as small as they get."""
        if not self.is_large(nbytes):
            return work()
        with activity.resting():
            with self._changed:
                while self.reserved and self.reserved + nbytes > self._limit:
                    self.was_full = True
                    self._changed.wait()
                self.reserved += nbytes
            try:
                return self.pool.call(work)
            finally:
                with self._changed:
                    self.reserved -= nbytes
                    self._changed.notify_all()
