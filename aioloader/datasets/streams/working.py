"""Putting a flow's elements through a reader, many at a time, and into a buffer in order."""

from collections import deque
from collections.abc import Callable

from aioloader.datasets.fetching import Fetching
from aioloader.datasets.readers import Reader
from aioloader.datasets.streams.flow import Buffer, Element, Flow, Mark, Tap
from aioloader.datasets.streams.scope import Scope
from aioloader.runtime.tuning import ConcurrencyTuner
from aioloader.sample import MOST_PARKED, SIZE_MEMORY


class Working(Fetching[Element]):
    """Elements that have already failed pass through untouched.

    With `group`, elements are drawn just so many at a time, and a bulk reader gets all of its own
    among them. What fails with a failed call then never depends on timing.
    """

    def __init__(
        self,
        flow: Flow,
        reader_for: Callable[[Element], Reader],
        tuner: ConcurrencyTuner,
        buffer: Buffer,
        scope: Scope,
        *,
        fetches: bool,
        group: int | None = None,
        reserves_memory: bool = True,
    ) -> None:
        super().__init__(tuner, buffer.writer, scope.limits.timeout if fetches else None)
        self._tap = Tap(flow, buffer.writer)
        self._reader_for = reader_for
        self._buffer = buffer
        self._scope, self._reserves_memory = scope, reserves_memory
        self._fetches, self._group = fetches, group
        self._waiting: deque[Element] = deque()
        self._in_order: deque[Element] = deque()
        self._marks: deque[Mark] = deque()
        self._held = 0
        """Elements that were taken from the flow, and are not yet in the buffer."""
        self._expected_bytes = 1
        """Of an element, before or after the work, whichever is more."""
        self._sizes_known = False

    async def fill(self) -> None:
        try:
            await self.run(lambda: self._tap.ended and not self._held)
            self._buffer.end(self._tap.error)
        finally:
            self._tap.close()
            for held in (self._waiting, self._in_order, self._marks):
                held.clear()

    def _room(self) -> int:
        buffer = self._buffer
        if not buffer.has_room():
            return 0
        if not self._reserves_memory:
            return MOST_PARKED - self._held
        fitting = min(MOST_PARKED, buffer.free_bytes // self._expected_bytes)
        if not self._sizes_known:
            fitting = min(fitting, self._scope.limits.first_flight)
        return max(fitting, not buffer) - self._held

    def _ready(self) -> bool:
        return bool(self._waiting) or (self._tap.ready() and self._room() > 0)

    def _take(self) -> tuple[Reader, list[Element]] | None:
        waiting = self._waiting
        if not waiting and (room := self._room()) > 0:
            self._draw(self._group or 1)
            if waiting and not self._group and (size := self._reader_for(waiting[0]).size) > 1:
                self._draw(min(size, room) - 1)
        if not waiting:
            return None
        reader, elements = self._reader_for(waiting[0]), [waiting.popleft()]
        if reader.whole_batches:
            elements += [element for element in waiting if self._reader_for(element) is reader]
            self._waiting = deque(e for e in waiting if self._reader_for(e) is not reader)
        while len(elements) < reader.size and waiting and self._reader_for(waiting[0]) is reader:
            elements.append(waiting.popleft())
        return reader, elements

    def _draw(self, most: int) -> None:
        elements = self._tap.take(most)
        self._held += len(elements)
        if self._scope.limits.ordered:
            self._in_order += elements
        else:
            self._marks += [element.mark for element in elements]
        for element in elements:
            element.in_flight = element.error is None
            self._expected_bytes = max(self._expected_bytes, element.charge)
        self._waiting += [element for element in elements if element.in_flight]
        if failed := [element for element in elements if not element.in_flight]:
            self._hand_on(failed, 0.0)

    def _arrived(self, item: Element) -> None:
        if item.error is None:
            self._sizes_known = True
            self._expected_bytes = max(item.charge, int(self._expected_bytes * SIZE_MEMORY))

    def _hand_on(self, items: list[Element], busy_seconds: float) -> None:
        for element in items:
            element.in_flight = False
        if self._scope.limits.ordered:
            in_order, items = self._in_order, []
            while in_order and not in_order[0].in_flight:
                items.append(in_order.popleft())
        else:
            for element in items:  # marks stay in order, so that each is near where the flow is
                element.mark = self._marks.popleft()
        for element in items:
            if not element.dropped:
                self._buffer.put(element)
        self._held -= len(items)
        self._buffer.reader.notify()
        if self._fetches:
            self._scope.meters.stages["fetch"].add(0, busy_seconds)

    def _update_meters(self) -> None:
        scope = self._scope
        if self._fetches:
            scope.meters.concurrency = self._tuner.limit
            scope.meters.most_concurrency = self._tuner.most
        if self._on_callers_loop:
            scope.events += 1
            scope.note_blocking(self._clock)
