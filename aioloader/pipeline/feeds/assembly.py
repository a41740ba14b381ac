"""A dataset's finished samples, which arrive in any order, back into whole batches."""

from collections import deque

from aioloader.pipeline.failures import ErrorPolicy
from aioloader.stages.budget import Budget
from aioloader.stages.item import Batch, Item
from aioloader.stages.settings import Settings


class Assembler:
    """It knows no loop. `expect` and `awaited` may be called from other threads than `accept`."""

    def __init__(self, settings: Settings, policy: ErrorPolicy, budget: Budget) -> None:
        self._ordered = settings.ordered
        self._first_come = not (settings.ordered or settings.keep_batches_together)
        self._policy, self._budget = policy, budget
        self._unfinished: dict[int, Batch] = {}
        self._filling = 0
        """Where samples go first come, first served: the number of the batch that has room."""
        self.whole: deque[Batch] = deque()
        self.count = 0

    def expect(self, batch: Batch) -> None:
        self._unfinished[batch.number] = batch

    def accept(self, items: list[Item]) -> list[list[Item]]:
        """Gives the items that have to be fetched again, as substitutes, batch by batch."""
        retries, unfinished = [], self._unfinished
        for item in items:
            if item.error is None:
                item.stage = None
            if self._first_come and not item.attempts:
                item.number, batch = self._filling, unfinished[self._filling]
                batch.items[-batch.missing] = item
                self._filling += batch.missing == 1
            batch = unfinished[item.number]
            batch.missing -= 1
            if batch.missing:
                continue
            if again := self._policy.settle(batch):
                batch.missing = len(again)
                self._budget.retry(len(again))
                retries.append(again)
            elif not self._ordered:
                self._release(batch)
        while self._ordered and self.count in unfinished and not unfinished[self.count].missing:
            self._release(unfinished[self.count])
        return retries

    def _release(self, batch: Batch) -> None:
        del self._unfinished[batch.number]
        self._budget.assembled(batch)
        self.whole.append(batch)
        self.count += 1

    def slot_of(self, item: Item) -> tuple[int, int, int] | None:
        """A substitute takes the row of the sample that failed."""
        if self._first_come or (batch := self._unfinished.get(item.number)) is None:
            return None
        positions = batch.step.positions
        return item.number, len(positions), positions.index(item.position)

    def awaited(self) -> list[Item]:
        oldest = next(iter(self._unfinished.copy().values()), None)
        return [item for item in oldest.items if item.stage and not item.error] if oldest else []

    def clear(self) -> None:
        self._unfinished.clear()
        self.whole.clear()
