"""Finished batches, waiting for the consumer.

The consumer takes a batch on its own thread, in a call that never suspends. So a wait that is
cancelled or times out can't lose one.
"""

from time import perf_counter

from aioloader.runtime.watch import Watch
from aioloader.stages.item import Batch

_QUIET_SECONDS = 0.002


class Outbox:
    def __init__(self) -> None:
        self.changed = Watch()
        self._batches: dict[int, Batch] = {}
        self._turn = 0
        self._quiet_until = 0.0
        self._end: tuple[int, BaseException | None] | None = None

    def put(self, batch: Batch) -> None:
        """Waking the consumer costs as much as a small batch, so those share a wake-up. The
        caller notifies `changed` after its last batch."""
        self._batches[batch.turn] = batch
        if self._end == (0, None):  # closed meanwhile
            self._batches.clear()
        if (now := perf_counter()) > self._quiet_until:
            self._quiet_until = now + _QUIET_SECONDS
            self.changed.notify()

    def end_after(self, batches: int, error: BaseException | None = None) -> None:
        """After this many batches, end or raise `error`. The earliest end stands."""
        if self._end is None or batches < self._end[0] or (error and self._end == (batches, None)):
            self._end = batches, error
        self.changed.notify()

    def close(self) -> None:
        self._end = 0, None
        self._batches.clear()
        self.changed.notify()

    def ready(self) -> bool:
        """Whether `take` has an answer."""
        end = self._end
        return self._turn in self._batches or (end is not None and self._turn >= end[0])

    def upcoming(self) -> Batch | None:
        """What `take` would give, if it is made."""
        return self._batches.get(self._turn)

    def take(self) -> Batch | None:
        """The next batch, or None at the end."""
        end = self._end
        if end is not None and self._turn >= end[0]:
            if end[1] is not None:
                raise end[1]
            return None
        self._turn += 1
        return self._batches.pop(self._turn - 1, None)
