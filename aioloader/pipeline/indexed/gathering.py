"""Whole batches from arrays and tables, with no work for each sample."""

import contextlib
from typing import Any

import numpy as np

from aioloader.datasets.base import Dataset, Route
from aioloader.datasets.block_cache import Keep
from aioloader.datasets.blocks import BlockDataset
from aioloader.datasets.held import Held
from aioloader.datasets.tensor import ArrayDataset
from aioloader.pipeline.batching import Gather
from aioloader.pipeline.failures import ErrorPolicy
from aioloader.pipeline.work import Batch, Item, Settings
from aioloader.runtime import loops
from aioloader.runtime.blocking import Waits
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sample import Indices, measure
from aioloader.transforms.tail import Kernels


class DatasetGather(Gather):
    row_bytes: int
    waits = False
    """`fetch` must come before `read`."""

    async def fetch(self, batch: Batch) -> None:
        """Wait for what `read` will need."""

    def stop(self) -> None:
        """From any thread."""


def choose_gather(
    dataset: Dataset, settings: Settings, policy: ErrorPolicy, keep: Keep | None
) -> DatasetGather | None:
    route, *others = dataset._routes_to_sources()
    source, chain, shelf = route
    if others or shelf or settings.collate_fn or settings.timeout or chain.tail_start:
        return None
    if isinstance(source, BlockDataset) and source._reads_by_loading():
        return _TableGather(dataset, route, policy, keep) if source._blocks().columnar else None
    if not (isinstance(source, ArrayDataset) and source._numeric and source._reads_by_loading()):
        return None
    kernels = chain.tail.kernels_for(source._blank_row()) if chain.tail else {}
    return None if kernels is None else _ArrayGather(dataset, source, kernels)


class _ArrayGather(DatasetGather):
    def __init__(self, dataset: Dataset, source: ArrayDataset, kernels: Kernels) -> None:
        self._dataset, self._source, self._kernels = dataset, source, kernels
        self.row_bytes, _ = measure(source._blank_row())

    def read(self, batch: Batch, allocate: Allocate) -> tuple[Any, Kernels]:
        _, rows = self._dataset._locate_in_sources(batch.step.indices)
        return self._source._gather(rows, allocate), self._kernels


class _TableGather(DatasetGather):
    """A batch with anything unusual in it, such as a failure, is made sample by sample."""

    waits = True

    def __init__(
        self, dataset: Dataset, route: Route, policy: ErrorPolicy, keep: Keep | None
    ) -> None:
        assert isinstance(route.source, BlockDataset)
        self._dataset, self._source, self._route = dataset, route.source, route
        self._policy, self._keep = policy, keep
        self._substitutes = Waits()
        blocks = self._source._blocks()
        self.row_bytes = blocks.nbytes // max(1, blocks.length)

    def stop(self) -> None:
        self._substitutes.abandon()

    def _rows(self, indices: Indices) -> Indices:
        return self._dataset._locate_in_sources(indices)[1]

    async def fetch(self, batch: Batch) -> None:
        batch.value = await self._source._hold(self._rows(batch.step.indices), self._keep)

    def read(self, batch: Batch, allocate: Allocate) -> tuple[Any, Kernels] | None:
        held, batch.value = batch.value, None
        with contextlib.suppress(Exception):  # the samples will show whose it is
            value = held.batch(allocate)
            if value is not None and (kernels := self._kernels_for(value)) is not None:
                return value, kernels
        self._fill_items(batch, held)
        return None

    def _kernels_for(self, columns: dict[str, Any]) -> Kernels | None:
        if (tail := self._route.chain.tail) is None:
            return {}
        first: dict[str, Any] = {
            name: values[0] if isinstance(values, np.ndarray | list) else {}
            for name, values in columns.items()
        }
        kernels = tail.kernels_for(first)
        stacked = kernels and all(type(columns[str(path[0])]) is np.ndarray for path in kernels)
        return kernels if stacked else None

    def _fill_items(self, batch: Batch, held: Held) -> None:
        batch.items = items = [
            Item(batch, index, position, self._route, 0)
            for index, position in zip(
                batch.step.indices.tolist(), batch.step.positions, strict=True
            )
        ]
        while items:
            rows = self._rows(np.array([item.index for item in items]))
            if items is not batch.items:
                held = self._substitutes.block_on(
                    loops.background.loop, self._source._hold(rows, None)
                )
            for item, row, sample in zip(items, rows.tolist(), held.samples(), strict=True):
                item.source_index = row
                self._finish(item, sample)
            items = self._policy.settle(batch)

    def _finish(self, item: Item, sample: Any) -> None:
        if isinstance(sample, Exception):
            return item.fail(sample)
        try:
            item.stage = "decode"
            sample, done = self._route.chain.plan_decode(sample, None)()
            item.stage = "transform"
            item.value, item.kernels = self._route.chain.transform(sample, None, done)
        except USER_ERRORS as error:
            item.fail(error)
