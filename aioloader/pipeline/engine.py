"""One iteration's stages, wired together.

    plan -> fetch -> [queue] -> decode -> [queue] -> transform -> assemble -> collate -> outbox
            its loop            pool                 pool                     pool

The background loop drives all that follows fetch. Arrays go from the plan straight to collate.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from operator import attrgetter

from aioloader.datasets.base import Dataset
from aioloader.pipeline.admission import Admission
from aioloader.pipeline.assembly import Assembler
from aioloader.pipeline.batching import BatchMaker, Gather
from aioloader.pipeline.failures import ErrorPolicy
from aioloader.pipeline.fetch import Fetcher
from aioloader.pipeline.meters import Meters
from aioloader.pipeline.outbox import Outbox
from aioloader.pipeline.planning import Batches
from aioloader.pipeline.read_ahead import ReadAhead
from aioloader.pipeline.readers import Reader
from aioloader.pipeline.sample_stages import SampleStages
from aioloader.pipeline.stages import PoolStage
from aioloader.pipeline.work import Batch, Item, Settings
from aioloader.runtime.buffers import BufferPool, warm_up_malloc
from aioloader.runtime.threads import ThreadPool
from aioloader.runtime.tuning import ConcurrencyTuner
from aioloader.runtime.watch import Watch
from aioloader.sampling.plan import Plan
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
        self.read_ahead = ReadAhead(settings.memory_limit, settings.prefetch, settings.workers)
        self.progress = Watch()
        """Notified whenever `read_ahead` may have more room."""
        self.workers = ThreadPool("aioloader-worker", settings.workers)
        self.readers = ThreadPool("aioloader-reader")


class Engine:
    """Made on the fetch loop, where `fetch` runs. `process` runs on the background loop."""

    def __init__(
        self, dataset: Dataset, plan: Plan, readers: Mapping[int, Reader], shared: Shared
    ) -> None:
        settings, read_ahead, meters = shared.settings, shared.read_ahead, shared.meters
        self._shared = shared
        self._batches = Batches(plan, shared.outbox.end_after)
        self._gather = Gather.if_possible(dataset, settings)
        meters.gathers = self._gather is not None
        self.assembler = Assembler(settings, ErrorPolicy(settings, plan), read_ahead)
        self._admission = Admission(
            dataset, self._batches, readers, read_ahead, self.assembler.expect
        )
        self._fetched: deque[list[Item]] = deque()
        self._arrivals = Watch()
        self.fetcher = Fetcher(
            self._admission,
            _make_tuner(dataset, readers, settings),
            read_ahead,
            shared.progress,
            meters,
            settings.timeout,
            self._hand_on,
        )
        self._samples = SampleStages(
            plan, settings, shared.workers, read_ahead, meters, self._assemble
        )
        maker = BatchMaker(
            plan,
            settings,
            self._gather,
            shared.buffers.allocate,
            self._share,
            meters,
            self._publish,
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

    async def fetch(self) -> None:
        if self._gather is None:
            await self.fetcher.run(self._all_assembled)

    async def process(self) -> None:
        try:
            async with asyncio.TaskGroup() as stages:
                stages.create_task(self._batches.pump(self._shared.progress))
                stages.create_task(self._collate.run())
                if self._gather is None:
                    stages.create_task(self._route_fetched())
                    stages.create_task(self._samples.decode.run())
                    stages.create_task(self._samples.transform.run())
                await self._feed_collate()
        finally:
            self._shared.workers.close()
            self._fetched.clear()
            self.assembler.clear()

    def _all_assembled(self) -> bool:
        return self._batches.exhausted and self.assembler.count == self._batches.count

    def _hand_on(self, items: list[Item]) -> None:
        self._fetched.append(items)
        self._arrivals.notify()

    async def _route_fetched(self) -> None:
        while True:
            await self._arrivals.until(lambda: self._fetched)
            await self._samples.route(self._fetched.popleft())

    def _assemble(self, items: list[Item]) -> None:
        self.assembler.accept(items, self._admission.retry)
        self._shared.progress.notify()

    async def _feed_collate(self) -> None:
        read_ahead, whole = self._shared.read_ahead, self.assembler.whole
        held_back = self._shared.meters.stages["collate"].held_back

        def has_input() -> bool:
            return bool(whole) if self._gather is None else self._batches.available

        while True:
            await self._shared.progress.until(has_input)
            held_back.set(not read_ahead.ready_room())
            await self._shared.progress.until(read_ahead.ready_room)
            held_back.set(False)
            await self._collate.put(self._take_batches(read_ahead.ready_room()))
            self._shared.progress.notify()

    def _take_batches(self, most: int) -> list[Batch]:
        read_ahead, whole = self._shared.read_ahead, self.assembler.whole
        batches: list[Batch] = []
        while len(batches) < most and not (batches and read_ahead.memory_is_full):
            if self._gather is None and whole:
                batch = whole.popleft()
            elif self._gather is not None and (planned := self._batches.next()):
                batch = planned
                read_ahead.gathered(batch, len(batch.step.indices) * self._gather.row_bytes)
            else:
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


def _make_tuner(
    dataset: Dataset, readers: Mapping[int, Reader], settings: Settings
) -> ConcurrencyTuner:
    caps = [cap for source in dataset._distinct_sources() if (cap := source.max_concurrency)]
    if settings.concurrency is not None:
        fixed = min([settings.concurrency, *caps])
        return ConcurrencyTuner(fixed, most=fixed, least=fixed)
    start = max(reader.start_concurrency for reader in readers.values())
    most = min(caps or [max(reader.most_concurrency for reader in readers.values())])
    return ConcurrencyTuner(start, most, least=2)
