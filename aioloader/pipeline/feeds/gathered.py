"""The feed of arrays and tables, which give whole batches with no work for each sample."""

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from aioloader.datasets.context import Columnar, Gatherable
from aioloader.datasets.reading import Reading
from aioloader.pipeline.feeds.planned import PlannedFeed
from aioloader.pipeline.outbox import Outbox
from aioloader.runtime import loops
from aioloader.runtime.blocking import Waits
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import value_at
from aioloader.sampling.plan import Plan
from aioloader.stages.finish import Finisher
from aioloader.stages.item import Batch, Item
from aioloader.stages.resources import Resources
from aioloader.transforms.tail import Kernels, Tail

_PLANNED_AHEAD = 128  # where a batch is only its indices until collate, which then never waits


class GatheredFeed(PlannedFeed):
    """Batches go from the plan straight to collate, which gathers them, once their rows are at
    hand. One with anything unusual in it, such as a failure, is made there sample by sample."""

    def __init__(
        self, plan: Plan, reading: Reading, resources: Resources, outbox: Outbox, columnar: Columnar
    ) -> None:
        super().__init__(plan, reading, resources, outbox)
        self._columnar, self._substitutes = columnar, Waits()
        self.whole = deque()
        resources.meters.gathers = True

    async def fetch(self, forward: Callable[[list[Item]], None]) -> None:
        await loops.run_on(loops.background.loop, self._load_rows())

    async def _load_rows(self) -> None:
        (row_bytes, load, waits), progress = self._columnar, self._resources.progress

        def wants_more() -> bool:
            most = self._budget.ready_room() if waits else _PLANNED_AHEAD // 2
            return self._has_steps and len(self.whole) <= most

        while not self._exhausted:
            await progress.until(wants_more)
            self._meter.working.set(waits)
            burst = 1 if waits else min(_PLANNED_AHEAD // 2, 2 + self._planned)
            for batch in self._next_batches(burst):
                rows = await load(self._reading.dataset._locate_in_sources(batch.step.indices)[1])
                batch.gather = functools.partial(self._gather, rows)
                batch.charge = batch.tried * row_bytes
                self.whole.append(batch)
            self._meter.working.set(False)
            progress.notify()

    def clear(self) -> None:
        self._substitutes.abandon()
        super().clear()
        self.whole.clear()

    def _gather(
        self, rows: Gatherable, batch: Batch, allocate: Allocate
    ) -> tuple[Any, Kernels] | None:
        try:
            columns, tail = rows.batch(allocate), self._reading.chain.tail
            if columns is not None:
                kernels = {} if tail is None else kernels_for_columns(tail, columns)
                if kernels is not None:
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


def kernels_for_columns(tail: Tail, columns: Any) -> Kernels | None:
    """What remains to be done to the columns. None if it must be done sample by sample."""
    kernels = tail.kernels_for(_first_row(columns))
    stacked = kernels and all(type(value_at(columns, path)) is np.ndarray for path in kernels)
    return kernels if stacked else None


def _first_row(columns: Any) -> Any:
    def first(values: Any) -> Any:
        return values[0] if isinstance(values, np.ndarray | list) else {}

    if isinstance(columns, dict):
        return {name: first(values) for name, values in columns.items()}
    return tuple(map(first, columns)) if isinstance(columns, tuple) else columns[0]
