"""The two ways from a plan to batches: sample by sample, or a whole batch at once."""

from collections import deque
from collections.abc import Coroutine, Mapping
from typing import Any, NamedTuple

from aioloader.datasets.base import Dataset
from aioloader.datasets.foreign import Visit
from aioloader.datasets.locality import Sweep
from aioloader.datasets.readers import Reader, begin_visit, make_tuner
from aioloader.pipeline.engine import Engine, Shared
from aioloader.pipeline.failures import ErrorPolicy
from aioloader.pipeline.indexed.admission import Admission
from aioloader.pipeline.indexed.assembly import Assembler
from aioloader.pipeline.indexed.fetch import Fetcher
from aioloader.pipeline.indexed.gathering import DatasetGather, choose_gather
from aioloader.pipeline.indexed.planning import Batches
from aioloader.pipeline.indexed.warming import warm_blocks
from aioloader.pipeline.work import Batch, Item
from aioloader.runtime.watch import Watch
from aioloader.sampling.plan import Plan


class _Work(NamedTuple):
    dataset: Dataset
    plan: Plan
    sweep: Sweep | None


def make_engine(
    dataset: Dataset, plan: Plan, sweep: Sweep | None, readers: Mapping[int, Reader], shared: Shared
) -> "DatasetEngine":
    """On the fetch loop, where the engine's `fetch` then runs."""
    epoch = plan.epoch if plan.announces_epoch else None
    visit = Visit(shared.settings.concurrency, plan.seed, epoch, shared.settings.node)
    begin_visit(readers, dataset._distinct_sources(), visit)
    policy, keep = ErrorPolicy(shared.settings, plan), sweep.keep if sweep else None
    if gather := choose_gather(dataset, shared.settings, policy, keep):
        return _GatherEngine(_Work(dataset, plan, sweep), shared, gather)
    for reader in readers.values():
        reader.keep = keep
    return _SampleEngine(_Work(dataset, plan, sweep), shared, readers, policy)


class DatasetEngine(Engine):
    def __init__(self, work: _Work, shared: Shared, gather: DatasetGather | None = None) -> None:
        super().__init__((work.plan.seed, work.plan.epoch), shared, gather)
        self._work = work
        self._batches = Batches(work.plan, shared.outbox.end_after)

    async def fetch(self) -> None:
        raise NotImplementedError

    def _feeders(self) -> list[Coroutine[Any, Any, None]]:
        dataset, plan, sweep = self._work
        warming = [warm_blocks(dataset, plan, self._batches, sweep)] if sweep else []
        return [self._batches.pump(self._shared.progress), *warming]

    def _clear(self) -> None:
        if self._work.sweep is not None and not self._work.sweep.lasting:
            self._work.sweep.keep.clear()


class _GatherEngine(DatasetEngine):
    """Batches go from the plan straight to collate, once their blocks are in memory."""

    def __init__(self, work: _Work, shared: Shared, gather: DatasetGather) -> None:
        super().__init__(work, shared, gather)
        self._gather = gather
        self._fetched: deque[Batch] = deque()
        shared.meters.gathers = True

    @property
    def events(self) -> int:
        return self._batches.count

    def awaited(self) -> list[Item]:
        return []

    async def fetch(self) -> None:
        progress, meter = self._shared.progress, self._shared.meters.stages["fetch"]
        while self._gather.waits and not self._batches.exhausted:
            await progress.until(self._can_fetch)
            if batch := self._batches.next():
                meter.working.set(True)
                await self._gather.fetch(batch)
                meter.working.set(False)
                self._fetched.append(batch)
                progress.notify()

    def _can_fetch(self) -> bool:
        room = self._shared.read_ahead.ready_room()
        return self._batches.available and len(self._fetched) <= room

    def _has_batch(self) -> bool:
        return bool(self._fetched) if self._gather.waits else self._batches.available

    def _next_batch(self) -> Batch | None:
        if not self._has_batch():
            return None
        if batch := self._fetched.popleft() if self._gather.waits else self._batches.next():
            size = len(batch.step.indices) * self._gather.row_bytes
            self._shared.read_ahead.gathered(batch, size)
        return batch

    def _clear(self) -> None:
        super()._clear()
        self._gather.stop()
        self._fetched.clear()


class _SampleEngine(DatasetEngine):
    def __init__(
        self, work: _Work, shared: Shared, readers: Mapping[int, Reader], policy: ErrorPolicy
    ) -> None:
        super().__init__(work, shared)
        dataset, settings, read_ahead = work.dataset, shared.settings, shared.read_ahead
        self._assembler = Assembler(settings, policy, read_ahead)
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
        await self._fetcher.run(self._all_assembled)

    def _feeders(self) -> list[Coroutine[Any, Any, None]]:
        stages = self._samples.decode.run(), self._samples.transform.run()
        return [*super()._feeders(), self._route_fetched(), *stages]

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
        return bool(self._assembler.whole)

    def _next_batch(self) -> Batch | None:
        return self._assembler.whole.popleft() if self._assembler.whole else None

    def _clear(self) -> None:
        super()._clear()
        self._fetched.clear()
        self._assembler.clear()
