"""The feed of arrays and tables, which give whole batches with no work for each sample."""

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from aioloader.datasets.context import Columnar, Gatherable
from aioloader.datasets.reading import Reading
from aioloader.pipeline.failures import ErrorPolicy
from aioloader.pipeline.feeds.base import Feed
from aioloader.pipeline.feeds.planned import PlannedBatches
from aioloader.runtime import loops
from aioloader.runtime.blocking import Waits
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import value_at
from aioloader.stages.finish import Finisher
from aioloader.stages.item import Batch, Item
from aioloader.stages.resources import Resources
from aioloader.transforms.tail import Kernels

_PLANNED_AHEAD = 128  # where a batch is only its indices until collate, which then never waits


class GatheredFeed(Feed):
    """Batches go from the plan straight to collate, which gathers them, once their rows are at
    hand. One with anything unusual in it, such as a failure, is made there sample by sample."""

    def __init__(
        self, batches: PlannedBatches, reading: Reading, columnar: Columnar, resources: Resources
    ) -> None:
        self._batches, self._reading, self._columnar = batches, reading, columnar
        self._budget, self._progress = resources.budget, resources.progress
        self._working = resources.meters.stages["fetch"].working
        self._policy = ErrorPolicy(resources.settings, batches.plan)
        self._substitutes = Waits()
        self.seeds, self.whole = (batches.plan.seed, batches.plan.epoch), deque()
        resources.meters.gathers = True

    async def fetch(self, forward: Callable[[list[Item]], None]) -> None:
        await loops.run_on(loops.background.loop, self._load_rows())

    async def _load_rows(self) -> None:
        batches, (row_bytes, load, waits) = self._batches, self._columnar

        def wants_more() -> bool:
            most = self._budget.ready_room() if waits else _PLANNED_AHEAD // 2
            return batches.available and len(self.whole) <= most

        while not batches.exhausted:
            await self._progress.until(wants_more)
            self._working.set(waits)
            for _ in range(1 if waits else min(_PLANNED_AHEAD // 2, 2 + batches.count)):
                if (batch := batches.next()) is None:
                    break
                rows = await load(self._reading.source_indices(batch.step.indices))
                batch.gather = functools.partial(self._gather, rows)
                batch.charge = batch.tried * row_bytes
                self.whole.append(batch)
            self._working.set(False)
            self._progress.notify()

    async def read_ahead(self) -> None:
        await self._batches.read_ahead()

    def clear(self) -> None:
        self._substitutes.abandon()
        self._batches.clear()
        self.whole.clear()

    def _gather(
        self, rows: Gatherable, batch: Batch, allocate: Allocate
    ) -> tuple[Any, Kernels] | None:
        try:
            columns = rows.batch(allocate)
            if columns is not None and (kernels := self._kernels_for(columns)) is not None:
                return columns, kernels
        except Exception:  # the samples will show whose it is
            pass
        count_fallback("whole batches", batch.tried)
        batch.items = items = self._reading.items(batch.step.indices, batch.step.positions)
        while True:
            for item, sample in zip(items, rows.samples(), strict=True):
                item.fill(sample)
                item.measure()
            Finisher().finish(items)
            if not (items := self._reading.relocate(self._policy.settle(batch))):
                return None
            loading = self._columnar.load(np.array([item.source_index for item in items]))
            rows = self._substitutes.block_on(loops.background.loop, loading)

    def _kernels_for(self, columns: Any) -> Kernels | None:
        """What remains to be done to the columns. None if it must be done sample by sample."""
        if (tail := self._reading.chain.tail) is None:
            return {}
        kernels = tail.kernels_for(_first_row(columns))
        stacked = kernels and all(type(value_at(columns, path)) is np.ndarray for path in kernels)
        return kernels if stacked else None


def _first_row(columns: Any) -> Any:
    def first(values: Any) -> Any:
        return values[0] if isinstance(values, np.ndarray | list) else {}

    if isinstance(columns, dict):
        return {name: first(values) for name, values in columns.items()}
    return tuple(map(first, columns)) if isinstance(columns, tuple) else columns[0]
