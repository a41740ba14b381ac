"""One iteration over a dataset: a task on its loop, and one on the background loop."""

from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from aioloader.datasets import guards
from aioloader.datasets.base import Dataset
from aioloader.datasets.readers import Reader, fetch_loop, make_tuner, open_for_reading
from aioloader.pipeline.batching import Gather
from aioloader.pipeline.engine import Engine, Shared
from aioloader.pipeline.failures import ErrorPolicy
from aioloader.pipeline.indexed.admission import Admission
from aioloader.pipeline.indexed.assembly import Assembler
from aioloader.pipeline.indexed.fetch import Fetcher
from aioloader.pipeline.indexed.planning import Batches
from aioloader.pipeline.run import Run
from aioloader.pipeline.work import Batch, Item
from aioloader.runtime import loops
from aioloader.runtime.loops import Loop
from aioloader.runtime.threads import shared_pool
from aioloader.runtime.watch import Watch
from aioloader.sampling.plan import Plan


class DatasetRun(Run):
    def __init__(
        self,
        dataset: Dataset,
        make_plan: Callable[[int], Plan],
        shared: Shared,
        callers_loop: Loop,
        holder: object,
    ) -> None:
        self._sources = dataset._distinct_sources()
        super().__init__(shared, fetch_loop(self._sources, callers_loop))
        self._dataset = dataset
        self._make_plan = make_plan
        self._callers_loop = callers_loop
        self._holder = holder
        self.dataset_size: int | None = None
        """Known once there is a plan."""
        self._tasks.start(self.fetch_loop, self._fetch)

    @property
    def started(self) -> bool:
        return self.dataset_size is not None

    def describe_wait(self) -> str:
        return "the sampler" if self.started else "the dataset to open, or the sampler to start"

    async def _fetch(self) -> None:
        shared = self.shared
        # The loader's hold lasts across epochs. This run's lasts until its fetches end.
        holders, timed = (self, self._holder), shared.settings.timeout is not None
        try:
            readers = await open_for_reading(
                self._sources, holders, self._callers_loop, shared.readers, timed
            )
            size = len(self._dataset)
            plan = await shared_pool.run(self._make_plan, size)  # a user's sampler may block
            self.dataset_size = size
            engine = _DatasetEngine(self._dataset, plan, readers, shared)
            self.engine = None if self._tasks.cancelled else engine
            self._tasks.start(loops.background.loop, engine.process)
            await engine.fetch()
        finally:
            shared.readers.close()
            for source in self._sources:
                guards.lifecycle(source).release_soon(self)


class _DatasetEngine(Engine):
    """Made on the fetch loop, where `fetch` runs. Arrays go from the plan straight to collate."""

    def __init__(
        self, dataset: Dataset, plan: Plan, readers: Mapping[int, Reader], shared: Shared
    ) -> None:
        settings, read_ahead = shared.settings, shared.read_ahead
        self._gather = Gather.if_possible(dataset, settings)
        shared.meters.gathers = self._gather is not None
        super().__init__((plan.seed, plan.epoch), shared, self._gather)
        self._batches = Batches(plan, shared.outbox.end_after)
        self._assembler = Assembler(settings, ErrorPolicy(settings, plan), read_ahead)
        self._admission = Admission(
            dataset, self._batches, readers, read_ahead, self._assembler.expect
        )
        self._fetched: deque[list[Item]] = deque()
        self._arrivals = Watch()
        tuner = make_tuner(readers.values(), dataset._distinct_sources(), settings.concurrency)
        self._fetcher = Fetcher(self._admission, tuner, shared, self._hand_on)

    @property
    def events(self) -> int:
        return self._fetcher.events

    def awaited(self) -> list[Item]:
        return self._assembler.awaited()

    async def fetch(self) -> None:
        if self._gather is None:
            await self._fetcher.run(self._all_assembled)

    def _feeders(self) -> list[Coroutine[Any, Any, None]]:
        pump, samples = self._batches.pump(self._shared.progress), self._samples
        if self._gather is not None:
            return [pump]
        return [pump, self._route_fetched(), samples.decode.run(), samples.transform.run()]

    def _all_assembled(self) -> bool:
        return self._batches.exhausted and self._assembler.count == self._batches.count

    def _hand_on(self, items: list[Item]) -> None:
        self._fetched.append(items)
        self._arrivals.notify()

    async def _route_fetched(self) -> None:
        while True:
            await self._arrivals.until(lambda: self._fetched)
            await self._samples.route(self._fetched.popleft())

    def _assemble(self, items: list[Item]) -> None:
        self._assembler.accept(items, self._admission.retry)
        self._shared.progress.notify()

    def _has_batch(self) -> bool:
        return bool(self._assembler.whole) if self._gather is None else self._batches.available

    def _next_batch(self) -> Batch | None:
        if self._gather is None:
            return self._assembler.whole.popleft() if self._assembler.whole else None
        if batch := self._batches.next():
            size = len(batch.step.indices) * self._gather.row_bytes
            self._shared.read_ahead.gathered(batch, size)
        return batch

    def _clear(self) -> None:
        self._fetched.clear()
        self._assembler.clear()
