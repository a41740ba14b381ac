"""Putting a flow's items through their readers, many at a time, and into a buffer in order."""

from collections import deque

from aioloader.runtime.tuning import ConcurrencyTuner
from aioloader.sample import MOST_PARKED, SIZE_MEMORY
from aioloader.stages.fetch import Fetcher
from aioloader.stages.item import Item, Mark
from aioloader.stages.readers import Reader
from aioloader.stages.resources import Resources
from aioloader.streams.flow import Buffer, Flow, Tap, buffered_bytes


class Reordering:
    """The fetch stage's `Demand` within a stream. Items that have failed pass through untouched.

    `reader` is for all items, which otherwise bring their own. `waits` is False for work on the
    workers, which no timeout applies to, and of which no more is begun than the buffer can take.

    With `group`, items are drawn just so many at a time, and a bulk reader gets all of its own
    among them. What fails with a failed call then never depends on timing.
    """

    def __init__(
        self,
        flow: Flow,
        buffer: Buffer,
        resources: Resources,
        *,
        reader: Reader | None = None,
        waits: bool = True,
        group: int | None = None,
    ) -> None:
        self._tap, self._buffer, self._resources = Tap(flow, buffer.writer), buffer, resources
        self._reader, self._waits, self._group = reader, waits, group
        self._ordered = resources.settings.ordered
        self._waiting: deque[Item] = deque()
        self._in_order: deque[Item] = deque()
        self._marks: deque[Mark] = deque()
        self._drawn = 0
        """Items that were taken from the flow, and are not yet in the buffer."""
        self._expected_bytes = 1
        """Of an item, before or after the work, whichever is more."""
        self._sizes_known = False

    async def fill(self, tuner: ConcurrencyTuner) -> None:
        self._lanes = tuner.limit
        try:
            await Fetcher(self, tuner, self._buffer.writer, self._resources, self._waits).run()
            self._buffer.end(self._tap.error)
        finally:
            self._tap.close()
            for items in (self._waiting, self._in_order, self._marks):
                items.clear()

    def _room(self) -> int:
        buffer = self._buffer
        if not buffer.has_room(coming=0 if self._waits else self._drawn):
            return 0
        if self._reader is not None and self._reader.remote:  # it caps its own downloads
            return MOST_PARKED - self._drawn
        most = MOST_PARKED if self._waits else buffer.capacity
        fitting = min(most, buffer.free_bytes // self._expected_bytes)
        if not self._sizes_known:
            fitting = min(fitting, self._resources.budget.first_flight)
        return max(fitting, not buffer) - self._drawn

    def finished(self) -> bool:
        return self._tap.ended and not self._drawn

    def ready(self) -> bool:
        return bool(self._waiting) or (self._tap.ready() and self._room() > 0)

    def take(self) -> list[Item] | None:
        waiting = self._waiting
        if not waiting and (room := self._room()) > 0:
            self._draw(self._group or 1)
            if waiting and not self._group and (size := waiting[0].reader.size) > 1:
                fair = room if self._waits else self._buffer.capacity // self._lanes
                self._draw(min(size, room, fair) - 1)
        if not waiting:
            return None
        reader, items = waiting[0].reader, [waiting.popleft()]
        if reader.whole_batches:
            items += [item for item in waiting if item.reader is reader]
            self._waiting = deque(item for item in waiting if item.reader is not reader)
            return items
        while len(items) < reader.size and waiting and waiting[0].reader is reader:
            items.append(waiting.popleft())
        return items

    def _draw(self, most: int) -> None:
        items = self._tap.take(most)
        self._drawn += len(items)
        if self._ordered:
            self._in_order += items
        else:
            self._marks += [item.mark for item in items]
        for item in items:
            item.reader = None if item.error is not None else self._reader or item.reader
            self._expected_bytes = max(self._expected_bytes, buffered_bytes(item))
        self._waiting += [item for item in items if item.reader is not None]
        if failed := [item for item in items if item.reader is None]:
            self.hand_on(failed, 0.0)

    def arrived(self, item: Item) -> None:
        if item.error is None:
            self._sizes_known = True
            remembered = int(self._expected_bytes * SIZE_MEMORY)
            self._expected_bytes = max(buffered_bytes(item), remembered)

    def hand_on(self, items: list[Item], busy_seconds: float) -> None:
        for item in items:
            item.reader = None
        if self._ordered:
            in_order, items = self._in_order, []
            while in_order and in_order[0].reader is None:
                items.append(in_order.popleft())
        else:
            for item in items:  # marks stay in order, so that each is near where the flow is
                item.mark = self._marks.popleft()
        for item in items:
            if not item.dropped:
                self._buffer.put(item)
        self._drawn -= len(items)
        self._buffer.reader.notify()
        if self._waits:
            self._resources.meters.stages["fetch"].add(0, busy_seconds)

    def observe(self, fetching: bool) -> None:
        pass
