"""From the plan to the next fetch: which samples, and whether they may start yet."""

import itertools
from collections import deque
from collections.abc import Callable, Mapping

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.readers import Reader
from aioloader.pipeline.indexed.planning import Batches
from aioloader.pipeline.read_ahead import ReadAhead
from aioloader.pipeline.work import Batch, Item


class Admission:
    """Lives on the fetch loop. `retry` and `ready` may be called from any thread."""

    def __init__(
        self,
        dataset: Dataset,
        batches: Batches,
        readers: Mapping[int, Reader],
        read_ahead: ReadAhead,
        on_planned: Callable[[Batch], None],
    ) -> None:
        self._dataset = dataset
        self._routes = dataset._routes_to_sources()
        self.batches = batches
        self._readers = readers
        self._read_ahead = read_ahead
        self._on_planned = on_planned
        self._waiting: deque[Item] = deque()
        self._admitted: deque[Item] = deque()
        """Samples of one source that have their room, and start as lanes come free."""
        self._charge = 0
        self._retries: deque[list[Item]] = deque()
        self._retrying: deque[Item] = deque()
        self._needed = (0, 1)
        """The batch number and the room that the next fetch was last refused for."""

    @property
    def drained(self) -> bool:
        return self.batches.exhausted and not self._waiting and not self._admitted

    def retry(self, items: list[Item]) -> None:
        self._retries.append(items)

    def ready(self) -> bool:
        """Whether `take` is worth calling."""
        if self._admitted or self._retries or self._retrying:
            return True
        number, room = self._needed
        has_samples = bool(self._waiting) or self.batches.available
        return has_samples and self._read_ahead.fetch_room(number) >= room

    def take(self) -> tuple[Reader, list[Item]] | None:
        if self._retries or self._retrying:
            return self._take_retry()
        admitted = self._admitted
        if admitted and self._read_ahead.sample_bytes > self._charge:  # they may no longer fit
            self._read_ahead.admit(admitted, 0)
            self._waiting.extendleft(reversed(admitted))
            admitted.clear()
        if not admitted and not self._admit_more():
            return None
        reader = self._readers[id(admitted[0].route.source)]
        if reader.whole_batches:
            return reader, [admitted.popleft() for _ in range(len(admitted))]
        if reader.size == 1:
            return reader, [admitted.popleft()]
        while len(admitted) < reader.size and self._admit_more():
            pass
        return reader, [admitted.popleft() for _ in range(min(reader.size, len(admitted)))]

    def _admit_more(self) -> bool:
        """Admit what fits of the next batch's samples from one source."""
        waiting, admitted, read_ahead = self._waiting, self._admitted, self._read_ahead
        if not waiting and not self._plan_batch():
            return False
        first = waiting[0]
        if admitted and first.route.source is not admitted[0].route.source:
            return False
        charge, room = read_ahead.sample_bytes, read_ahead.fetch_room(first.batch.number)
        uniform = len(self._readers) == 1 and waiting[-1].batch is first.batch
        run = len(waiting) if uniform else _run_length(waiting)
        needed = run if self._readers[id(first.route.source)].whole_batches else 1
        if room < needed:
            self._needed = first.batch.number, needed
            return False
        self._needed = first.batch.number, 1
        items = [waiting.popleft() for _ in range(min(run, room))]
        read_ahead.admit(items, charge)
        admitted.extend(items)
        self._charge = charge
        return True

    def _plan_batch(self) -> bool:
        batch = self.batches.next()
        if batch is None:
            return False
        indices, positions = batch.step.indices, batch.step.positions
        numbers, located = self._dataset._locate_in_sources(indices)
        if numbers is None:
            routes = self._routes * len(indices)
        else:
            routes = [self._routes[number] for number in numbers.tolist()]
        fields = indices.tolist(), positions, routes, located.tolist()
        batch.items = list(map(Item, itertools.repeat(batch), *fields))
        batch.missing = self._read_ahead.batch_size = len(indices)
        self._waiting.extend(batch.items if numbers is None else _by_source(batch.items))
        self._on_planned(batch)
        return True

    def _take_retry(self) -> tuple[Reader, list[Item]]:
        """A substitute takes over its place's share of memory, so it needs no room."""
        if not self._retrying:
            items = self._retries.popleft()
            numbers, located = self._dataset._locate_in_sources(
                np.array([item.index for item in items])
            )
            for place, item in enumerate(items):
                item.route = self._routes[0 if numbers is None else numbers[place]]
                item.source_index = int(located[place])
            self._retrying.extend(_by_source(items))
        reader = self._readers[id(self._retrying[0].route.source)]
        count = _run_length(self._retrying)
        count = count if reader.whole_batches else min(count, reader.size)
        return reader, [self._retrying.popleft() for _ in range(count)]


def _by_source(items: list[Item]) -> list[Item]:
    groups: dict[int, list[Item]] = {}
    for item in items:
        groups.setdefault(id(item.route.source), []).append(item)
    return [item for group in groups.values() for item in group]


def _run_length(items: deque[Item]) -> int:
    """How many leading items share the first one's batch and source."""
    first = items[0]
    for count, item in enumerate(items):
        if item.batch is not first.batch or item.route.source is not first.route.source:
            return count
    return len(items)
