"""One iteration's stages, wired together.

    fetch -> [queue] -> decode -> [queue] -> transform -> assemble -> collate -> outbox
    its loop            pool                 pool                     pool

The background loop drives all that follows fetch. Datasets and streams each fetch and assemble in
their own way, in a subclass.
"""

import asyncio
from collections.abc import Callable, Coroutine
from operator import attrgetter
from typing import Any

from aioloader.pipeline.batching import BatchMaker, Gather
from aioloader.pipeline.outbox import Outbox
from aioloader.pipeline.read_ahead import ReadAhead
from aioloader.pipeline.sample_stages import SampleStages
from aioloader.pipeline.stages import PoolStage
from aioloader.pipeline.work import Batch, Item, Settings
from aioloader.runtime.buffers import BufferPool, warm_up_malloc
from aioloader.runtime.decode_budget import DecodeBudget
from aioloader.runtime.meters import Meters
from aioloader.runtime.threads import ThreadPool
from aioloader.runtime.watch import Watch
from aioloader.transforms.kernel import in_turn

_COLLATE_CHUNK_SECONDS = 0.004


class Shared:
    """What the stages and the consumer have in common. It exists before there is a plan."""

    def __init__(self, settings: Settings, buffers: BufferPool) -> None:
        warm_up_malloc()
        self.settings = settings
        self.buffers = buffers
        self.meters = Meters()
        self.outbox = Outbox()
        limit, workers = settings.memory_limit, settings.workers
        self.decoding = DecodeBudget(limit, workers, settings.node)
        self.read_ahead = ReadAhead(limit, settings.prefetch, workers, self.decoding)
        self.progress = Watch()
        """Notified whenever `read_ahead` may have more room."""
        self.workers = ThreadPool("aioloader-worker", settings.workers, node=settings.node)
        self.readers = ThreadPool("aioloader-reader", node=settings.node)


class Engine:
    """`process` runs on the background loop. `seeds` are the loader's seed and the epoch."""

    def __init__(
        self, seeds: tuple[int, int], shared: Shared, gather: Gather | None = None
    ) -> None:
        settings, read_ahead, meters = shared.settings, shared.read_ahead, shared.meters
        self._shared = shared
        self._samples = SampleStages(
            seeds, settings, shared.workers, read_ahead, meters, self._assemble
        )
        maker = BatchMaker(
            seeds, settings, gather, shared.buffers.allocate, self._share, meters, self._publish
        )
        self._collate = PoolStage(
            lambda batches: map(maker.make, batches),
            self._after_collate,
            meters.stages["collate"],
            age=attrgetter("turn"),
            pool=shared.workers,
            workers=settings.workers,
            priority=0,
            chunk_seconds=_COLLATE_CHUNK_SECONDS,
        )

    @property
    def events(self) -> int:
        """Changes whenever fetching on the caller's loop makes progress."""
        raise NotImplementedError

    def awaited(self) -> list[Item]:
        """The samples that the oldest unfinished batch lacks. For messages, from any thread."""
        raise NotImplementedError

    def _feeders(self) -> list[Coroutine[Any, Any, None]]:
        raise NotImplementedError

    def _assemble(self, items: list[Item]) -> None:
        raise NotImplementedError

    def _has_batch(self) -> bool:
        raise NotImplementedError

    def _next_batch(self) -> Batch | None:
        raise NotImplementedError

    def _clear(self) -> None:
        raise NotImplementedError

    async def process(self) -> None:
        try:
            async with asyncio.TaskGroup() as stages:
                for stage in (*self._feeders(), self._collate.run()):
                    stages.create_task(stage)
                await self._feed_collate()
        finally:
            self._shared.workers.close()
            self._shared.decoding.close()
            self._clear()

    async def _feed_collate(self) -> None:
        read_ahead = self._shared.read_ahead
        held_back = self._shared.meters.stages["collate"].held_back
        while True:
            await self._shared.progress.until(self._has_batch)
            held_back.set(not read_ahead.ready_room())
            await self._shared.progress.until(read_ahead.ready_room)
            held_back.set(False)
            await self._collate.put(self._take_batches(read_ahead.ready_room()))
            self._shared.progress.notify()

    def _take_batches(self, most: int) -> list[Batch]:
        read_ahead = self._shared.read_ahead
        batches: list[Batch] = []
        while len(batches) < most and not (batches and read_ahead.memory_is_full):
            if (batch := self._next_batch()) is None:
                break
            read_ahead.sent(batch)
            batches.append(batch)
        return batches

    async def _after_collate(self, batches: list[Batch]) -> None:
        self._shared.outbox.changed.notify()

    def _share(self, work: Callable[[int], None], count: int) -> None:
        """The first batch is all latency, and also pays for touching fresh memory."""
        first = not self._shared.read_ahead.batches_delivered
        (self._shared.workers.share if first else in_turn)(work, count)

    def _publish(self, batch: Batch, size: int) -> None:
        self._shared.read_ahead.collated(batch, size)
        self._shared.outbox.put(batch)
