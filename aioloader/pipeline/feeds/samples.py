"""The feed of a dataset that is read sample by sample."""

from collections import deque
from collections.abc import Callable

from aioloader.datasets.reading import Reading
from aioloader.pipeline.feeds.assembly import Assembler
from aioloader.pipeline.feeds.planned import PlannedFeed
from aioloader.pipeline.outbox import Outbox
from aioloader.sampling.plan import Plan
from aioloader.stages.fetch import Fetcher
from aioloader.stages.item import Item
from aioloader.stages.resources import Resources


class SampleFeed(PlannedFeed):
    """It is the fetch stage's `Demand`, and admits samples as far as the budget has room."""

    def __init__(self, plan: Plan, reading: Reading, resources: Resources, outbox: Outbox) -> None:
        super().__init__(plan, reading, resources, outbox)
        self._assembler = Assembler(resources.settings, self._policy, resources.budget)
        self.whole = self._assembler.whole
        self.arrived: Callable[[Item], None] = resources.budget.fetched
        self._one_reader = len(set(reading.readers)) == 1
        self._waiting: deque[Item] = deque()
        self._admitted: deque[Item] = deque()
        """Samples of one reader that have their room, and start as lanes come free."""
        self._charge = 0
        self._retries: deque[list[Item]] = deque()
        self._retrying: deque[Item] = deque()
        self._needed = (0, 1)
        """The batch number and the room that the next fetch was last refused for."""

    async def fetch(self, forward: Callable[[list[Item]], None]) -> None:
        self._forward = forward
        try:
            await Fetcher(
                self, self._reading.tuner, self._resources.progress, self._resources
            ).run()
        finally:
            self._meter.working.set(False)
            self._meter.held_back.set(False)

    def accept(self, items: list[Item]) -> None:
        self._retries += self._assembler.accept(items)

    def slot_of(self, item: Item) -> tuple[int, int, int] | None:
        return self._assembler.slot_of(item)

    def awaited(self) -> list[Item]:
        return self._assembler.awaited()

    def clear(self) -> None:
        super().clear()
        for holder in (self._assembler, self._waiting, self._admitted):
            holder.clear()

    def finished(self) -> bool:
        """Substitutes may be asked for after the plan has run out."""
        return self._exhausted and self._assembler.count == self._planned

    def ready(self) -> bool:
        if self._admitted or self._retries or self._retrying:
            return True
        number, room = self._needed
        has_samples = bool(self._waiting) or self._has_steps
        return has_samples and self._budget.fetch_room(number) >= room

    def take(self) -> list[Item] | None:
        if self._retries or self._retrying:
            return self._take_retry()
        admitted = self._admitted
        if admitted and self._budget.sample_bytes > self._charge:  # they may no longer fit
            self._budget.admit(admitted, 0)
            self._waiting.extendleft(reversed(admitted))
            admitted.clear()
        if not admitted and not self._admit_more():
            return None
        reader = admitted[0].reader
        if reader.whole_batches:
            return [admitted.popleft() for _ in range(len(admitted))]
        if reader.size == 1:
            return [admitted.popleft()]
        while len(admitted) < reader.size and self._admit_more():
            pass
        return [admitted.popleft() for _ in range(min(reader.size, len(admitted)))]

    def hand_on(self, items: list[Item], busy_seconds: float) -> None:
        self._meter.add(len(items), busy_seconds)
        self._forward(items)

    def observe(self, fetching: bool) -> None:
        working = (fetching or self.ready()) and not self._budget.backed_up
        drained = self._exhausted and not self._waiting and not self._admitted
        self._meter.working.set(working)
        self._meter.held_back.set(not working and not drained)
        self._budget.fetch_seconds = self._reading.tuner.latency

    def _admit_more(self) -> bool:
        """Admit what fits of the next batch's samples from one reader."""
        waiting, admitted, budget = self._waiting, self._admitted, self._budget
        if not waiting and not self._plan_batch():
            return False
        first = waiting[0]
        if admitted and first.reader is not admitted[0].reader:
            return False
        charge, room = budget.sample_bytes, budget.fetch_room(first.number)
        uniform = self._one_reader and waiting[-1].number == first.number
        run = len(waiting) if uniform else _run_length(waiting)
        needed = run if first.reader.whole_batches else 1
        self._needed = first.number, needed if room < needed else 1
        if room < needed:
            return False
        items = [waiting.popleft() for _ in range(min(run, room))]
        budget.admit(items, charge)
        admitted.extend(items)
        self._charge = charge
        return True

    def _plan_batch(self) -> bool:
        if not (batches := self._next_batches(1)):
            return False
        (batch,) = batches
        batch.items = self._reading.items(batch.step.indices, batch.step.positions, batch.number)
        batch.missing = self._budget.batch_size = len(batch.items)
        self._waiting.extend(batch.items if self._one_reader else _by_reader(batch.items))
        self._assembler.expect(batch)
        return True

    def _take_retry(self) -> list[Item]:
        """A substitute takes over its place's share of memory, so it needs no room."""
        if not self._retrying:
            self._retrying.extend(_by_reader(self._reading.relocate(self._retries.popleft())))
        reader, count = self._retrying[0].reader, _run_length(self._retrying)
        count = count if reader.whole_batches else min(count, reader.size)
        return [self._retrying.popleft() for _ in range(count)]


def _by_reader(items: list[Item]) -> list[Item]:
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(item.reader, []).append(item)
    return [item for group in groups.values() for item in group]


def _run_length(items: deque[Item]) -> int:
    """How many leading items share the first one's batch and reader."""
    first = items[0]
    for count, item in enumerate(items):
        if item.number != first.number or item.reader is not first.reader:
            return count
    return len(items)
