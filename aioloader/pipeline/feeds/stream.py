"""The feed of a stream, whose batches are cut as its samples finish."""

import asyncio
import warnings
from collections.abc import Callable
from time import perf_counter

from aioloader.pipeline.feeds.base import Feed
from aioloader.pipeline.feeds.gathered import kernels_for_columns
from aioloader.pipeline.feeds.stream_assembly import Cutting, StreamAssembler
from aioloader.pipeline.outbox import Outbox
from aioloader.runtime.fallbacks import count_fallback
from aioloader.stages.item import Item
from aioloader.stages.resources import Resources
from aioloader.streams.resuming import OpenStream
from aioloader.streams.stretches import is_stretch, taken_apart


class StreamFeed(Feed):
    """The stream's own sources and maps do the fetching, and this takes what they have made."""

    waits_for = "the stream's source, or one of its maps or filters"

    def __init__(
        self, stream: OpenStream, cutting: Cutting, epoch: int, resources: Resources, outbox: Outbox
    ) -> None:
        self._stream, self._tap, self._cutting, self._outbox = stream, stream.tap, cutting, outbox
        self._budget, self._progress = resources.budget, resources.progress
        self._meter = resources.meters.stages["fetch"]
        self._assembler = StreamAssembler(cutting, resources.settings, resources.budget)
        self.seeds, self.whole = (stream.trip.seed, epoch), self._assembler.whole
        self._fed, settings = cutting.first_number, resources.settings
        self._keeps_slots = (
            settings.ordered and not settings.max_wait and settings.on_error != "replace"
        )

    @property
    def started(self) -> bool:
        return self._fed > self._cutting.first_number

    async def fetch(self, forward: Callable[[list[Item]], None]) -> None:
        tap, assembler, meter = self._tap, self._assembler, self._meter
        tap.notify_to(self._progress)
        while not assembler.done:
            if tap.ready() and (room := assembler.room()) > 0:
                meter.working.set(False)
                if not self._admit(tap.take(room), forward):
                    await asyncio.sleep(0)
                if tap.ended:
                    assembler.end(tap.error is None)
                    self._progress.notify()
            else:
                starved = assembler.room() > 0
                meter.working.set(starved)
                meter.held_back.set(not (starved or tap.ended))
                await self._wait()
                meter.held_back.set(False)
        meter.working.set(False)
        self._outbox.end_after(assembler.count, tap.error or self._warning())

    async def _wait(self) -> None:
        tap, assembler = self._tap, self._assembler
        deadline, now = assembler.deadline(), perf_counter()
        if deadline is not None and now >= deadline:
            assembler.cut_short()
            self._progress.notify()
            return

        def has_news() -> bool:
            can_feed = tap.ready() and assembler.room() > 0
            return can_feed or assembler.done or assembler.deadline() != deadline

        await self._progress.wait(has_news, deadline and deadline - now)

    def _admit(self, items: list[Item], forward: Callable[[list[Item]], None]) -> bool:
        """Gives whether other stages have been given work."""
        if not items:
            return False
        budget, trip = self._budget, self._stream.trip
        budget.batch_size = self._cutting.batch_size
        if trip.stretches:
            items = [one for item in items for one in _fit_for_collate(item)]
        first, samples, stretches = self._fed, list[Item](), list[Item]()
        for item in items:
            item.number, item.position = self._fed, self._fed * trip.world_size + trip.rank
            self._fed += item.count
            (stretches if trip.stretches and is_stretch(item) else samples).append(item)
        budget.admit(samples, budget.sample_bytes)
        for item in samples:
            budget.fetched(item)
        self._stream.spot = self._stream.spot_after(items[-1])
        self._meter.add(self._fed - first, 0.0)
        self._assembler.expect(items, perf_counter())
        if stretches:
            budget.park_stretches(stretches)
            self._assembler.accept(stretches)
            self._progress.notify()
        if samples:
            forward(samples)
        return bool(samples)

    def _warning(self) -> Warning | None:
        """Gives it only where warnings are errors, for the consumer to raise."""
        cutting, trip = self._cutting, self._stream.trip
        if self._assembler.delivers or cutting.first_number or not self._tap.ended:
            return None
        try:
            if not self._fed and trip.world_size > 1:
                message = f"The stream has no sample for rank {trip.rank} of {trip.world_size}."
                warnings.warn(message, stacklevel=1)
            elif cutting.drop_last and self._fed:
                message = (
                    f"drop_last=True leaves no step: the stream has {self._fed} samples, failed "
                    f"ones included, and batch_size is {cutting.batch_size}."
                )
                warnings.warn(message, stacklevel=1)
        except Warning as warning:
            return warning
        return None

    def accept(self, items: list[Item]) -> None:
        self._assembler.accept(items)

    def slot_of(self, item: Item) -> tuple[int, int, int] | None:
        if not self._keeps_slots:
            return None
        number, row = divmod(item.number - self._cutting.first_number, self._cutting.batch_size)
        return number, self._cutting.batch_size, row

    def awaited(self) -> list[Item]:
        return self._assembler.awaited()

    def clear(self) -> None:
        self._assembler.clear()


def _fit_for_collate(item: Item) -> list[Item]:
    """A stretch is taken apart if collate can't do the arithmetic that is left."""
    stretch, chain = item.value, item.chain
    if not is_stretch(item) or not chain.steps:
        return [item]
    if chain.tail is not None and not chain.tail_start:
        item.kernels = kernels_for_columns(chain.tail, stretch.columns)
    if item.kernels:
        return [item]
    count_fallback("whole batches", item.count)
    return taken_apart([item])
