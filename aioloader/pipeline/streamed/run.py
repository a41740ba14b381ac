"""One iteration over a stream."""

import asyncio
import contextlib
import warnings
from collections.abc import Coroutine
from time import perf_counter
from typing import Any

import numpy as np

from aioloader.datasets.base import Route
from aioloader.datasets.streams.flow import PAUSE, Element, Flow, Mark, Tap, pull
from aioloader.datasets.streams.node import Node, Pass
from aioloader.pipeline.engine import Engine, Shared
from aioloader.pipeline.run import Run
from aioloader.pipeline.streamed.assembly import Cutting, StreamAssembler, StreamItem
from aioloader.pipeline.work import Batch, Item
from aioloader.runtime import loops
from aioloader.runtime.watch import Watch
from aioloader.sampling.plan import Step
from aioloader.sampling.stream_state import Spot

_SKIPPED_IN_A_TURN = 1024
_NO_STEP = Step(np.empty(0, np.int64), range(0), 0, False)


class Reading:
    """An open stream. It may outlive its iteration, for the next epoch to go on with."""

    def __init__(self, node: Node, trip: Pass, spot: Spot) -> None:
        self.trip, self.scope = trip, trip.scope
        self.tap = Tap(_from_spot(node, trip, spot), Watch())
        self.mark: Mark = spot.mark
        """Of the latest element that was taken."""
        self.outlives_run = False

    def close(self) -> None:
        self.outlives_run = False
        self.scope.close()
        loops.call_soon(self.scope.background_loop, self.tap.close)


def _from_spot(node: Node, trip: Pass, spot: Spot) -> Flow:
    with contextlib.closing(node.open(trip, spot.mark)) as flow:
        for skipped in range(spot.skip):
            yield from pull(flow)
            if not skipped % _SKIPPED_IN_A_TURN:
                yield PAUSE
        yield from flow


class StreamRun(Run):
    def __init__(self, reading: Reading, cutting: Cutting, epoch: int, shared: Shared) -> None:
        super().__init__(shared, reading.scope.callers_loop)
        self._reading = reading
        reading.scope.measure_into(shared.meters)
        self.engine = _StreamEngine(reading, cutting, epoch, shared)
        self._tasks.start(loops.background.loop, self.engine.process)

    @property
    def started(self) -> bool:
        return self.shared.meters.stages["fetch"].items > 0

    def describe_wait(self) -> str:
        return "the stream's source, or one of its maps or filters"

    @property
    def _stranded(self) -> bool:
        return self._reading.scope.stranded

    def stop(self) -> None:
        was_running = not self._tasks.cancelled
        super().stop()
        if was_running and not self._reading.outlives_run:
            self._reading.close()

    @property
    def idle(self) -> bool:
        scope = self._reading.scope
        handed_on = self._reading.outlives_run or scope.meters is not self.shared.meters
        return super().idle and (handed_on or scope.idle)


class _StreamEngine(Engine):
    def __init__(self, reading: Reading, cutting: Cutting, epoch: int, shared: Shared) -> None:
        super().__init__((reading.trip.seed, epoch), shared)
        self._reading, self._cutting = reading, cutting
        self._assembler = StreamAssembler(cutting, shared.settings, shared.read_ahead)
        self._fed = cutting.first_number

    @property
    def events(self) -> int:
        return self._reading.scope.events

    def awaited(self) -> list[Item]:
        return self._assembler.awaited()

    def _feeders(self) -> list[Coroutine[Any, Any, None]]:
        return [self._feed(), self._samples.decode.run(), self._samples.transform.run()]

    async def _feed(self) -> None:
        tap, assembler, progress = self._reading.tap, self._assembler, self._shared.progress
        meter = self._shared.meters.stages["fetch"]
        tap.notify_to(progress)
        while not assembler.done:
            if tap.ready() and (room := assembler.room()) > 0:
                elements = tap.take(room)
                meter.working.set(False)
                await (self._admit(elements) if elements else asyncio.sleep(0))
                if tap.ended:
                    assembler.end(tap.error is None, perf_counter())
                    progress.notify()
            else:
                starved = assembler.room() > 0
                meter.working.set(starved)
                meter.held_back.set(not (starved or tap.ended))
                await self._wait()
                meter.held_back.set(False)
        meter.working.set(False)
        self._shared.outbox.end_after(assembler.count, tap.error or self._warning())

    async def _wait(self) -> None:
        tap, assembler, progress = self._reading.tap, self._assembler, self._shared.progress
        deadline, now = assembler.deadline(), perf_counter()
        if deadline is not None and now >= deadline:
            assembler.expire(now)
            progress.notify()
            return

        def has_news() -> bool:
            can_feed = tap.ready() and assembler.room() > 0
            return can_feed or assembler.done or assembler.deadline() != deadline

        await progress.wait(has_news, deadline and deadline - now)

    async def _admit(self, elements: list[Element]) -> None:
        read_ahead, trip, now = self._shared.read_ahead, self._reading.trip, perf_counter()
        due_with = Batch(_NO_STEP, self._fed)  # the stages serve the oldest first
        items = []
        for number, element in enumerate(elements, self._fed):
            item = StreamItem(
                due_with,
                element.index,
                number * trip.world_size + trip.rank,
                Route(element.source, element.chain),
                element.source_index,
                element.value,
                element.encoded,
                element.size,
            )
            item.number, item.mark, item.credits, item.arrived = (
                number,
                element.mark,
                element.credits,
                now,
            )
            if element.error is not None:
                item.fail(element.error)
                item.stage, item.fatal = element.stage, element.fatal
            items.append(item)
        self._fed += len(items)
        self._reading.mark = elements[-1].mark
        elements.clear()
        read_ahead.batch_size = self._cutting.batch_size
        read_ahead.admit(items, read_ahead.sample_bytes)
        for item in items:
            read_ahead.fetched(item)
        self._shared.meters.stages["fetch"].add(len(items), 0.0)
        self._shared.meters.memory_was_full = read_ahead.memory_was_full
        self._assembler.expect(items, now)
        await self._samples.route([*items])

    def _warning(self) -> Warning | None:
        """Gives it only where warnings are errors, for the consumer to raise."""
        cutting, trip, assembler = self._cutting, self._reading.trip, self._assembler
        if assembler.steps or cutting.first_number or not self._reading.tap.ended:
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

    def _assemble(self, items: list[Any]) -> None:
        self._assembler.accept(items, perf_counter())
        self._shared.progress.notify()

    def _has_batch(self) -> bool:
        return bool(self._assembler.whole)

    def _next_batch(self) -> Batch | None:
        return self._assembler.whole.popleft() if self._assembler.whole else None

    def _clear(self) -> None:
        self._assembler.clear()
