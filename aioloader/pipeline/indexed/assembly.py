"""Finished samples, which arrive in any order, back into whole batches."""

from collections import deque
from collections.abc import Callable

from aioloader.pipeline.failures import ErrorPolicy
from aioloader.pipeline.read_ahead import ReadAhead
from aioloader.pipeline.work import Batch, Item, Settings


class Assembler:
    """Lives on the background loop. `expect` is called from the fetch loop."""

    def __init__(self, settings: Settings, policy: ErrorPolicy, read_ahead: ReadAhead) -> None:
        self._ordered = settings.ordered
        self._first_come = not (settings.ordered or settings.keep_batches_together)
        self._policy = policy
        self._read_ahead = read_ahead
        self._unfilled: deque[Batch] = deque()
        self._unfinished: deque[Batch] = deque()
        self.whole: deque[Batch] = deque()
        """Batches that can be collated, in the order of delivery."""
        self.count = 0

    def expect(self, batch: Batch) -> None:
        self._unfinished.append(batch)
        if self._first_come:
            self._unfilled.append(batch)

    def accept(self, items: list[Item], retry: Callable[[list[Item]], None]) -> None:
        for item in items:
            if item.error is None:
                item.stage = None
            if self._first_come and not item.attempts:
                self._move_to_oldest_batch(item)
            batch = item.batch
            batch.missing -= 1
            if batch.missing:
                continue
            if again := self._policy.settle(batch):
                batch.missing = len(again)
                self._read_ahead.retry(len(again))
                retry(again)
            elif not self._ordered:
                self._unfinished.remove(batch)
                self._release(batch)
        while self._ordered and self._unfinished and not self._unfinished[0].missing:
            self._release(self._unfinished.popleft())

    def _move_to_oldest_batch(self, item: Item) -> None:
        item.batch = batch = self._unfilled[0]
        batch.items[-batch.missing] = item
        if batch.missing == 1:
            self._unfilled.popleft()

    def _release(self, batch: Batch) -> None:
        self._read_ahead.assembled(batch)
        self.whole.append(batch)
        self.count += 1

    def awaited(self) -> list[Item]:
        """The samples that the oldest unfinished batch lacks. For messages, from any thread."""
        oldest = self._unfinished.copy()
        items = oldest[0].items if oldest else []
        return [item for item in items if item.stage and item.error is None]

    def clear(self) -> None:
        """Batches and their items refer to each other, and would wait for the garbage collector."""
        for batch in (*self._unfinished.copy(), *self.whole):
            batch.items = []
        self.whole.clear()
