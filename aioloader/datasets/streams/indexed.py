"""A stream's source that is a dataset. It resumes by seeking."""

import asyncio
from collections.abc import Sequence

import numpy as np

from aioloader.datasets import guards
from aioloader.datasets.base import Dataset
from aioloader.datasets.concat import _shared_classes
from aioloader.datasets.foreign import Visit
from aioloader.datasets.locality import Sweep, block_layout, plan_sweep
from aioloader.datasets.readers import (
    Reader,
    Wanted,
    begin_visit,
    fetch_loop,
    make_tuner,
    open_for_reading,
)
from aioloader.datasets.streams.flow import Buffer, Element, Flow, Mark
from aioloader.datasets.streams.iterables import place_to_seek
from aioloader.datasets.streams.node import Node, Pass
from aioloader.datasets.streams.working import Working
from aioloader.runtime.lanes import holding
from aioloader.runtime.threads import shared_pool
from aioloader.sampling.blocks import BlockSampler, Layout
from aioloader.sampling.samplers import RandomSampler
from aioloader.sampling.seeds import hashed

_STRETCH = 1024


class _Capped(Reader):
    def __init__(self, reader: Reader, slots: asyncio.Semaphore) -> None:
        self._reader, self._slots = reader, slots
        self.size, self.whole_batches = reader.size, reader.whole_batches

    async def fetch(self, items: Sequence[Wanted]) -> None:
        async with holding(self._slots):
            await self._reader.fetch(items)
        self.size = self._reader.size


class DatasetSource(Node):
    has_buffer = True

    def __init__(self, dataset: Dataset, shuffle: bool) -> None:
        super().__init__()
        self._dataset, self._shuffle = dataset, shuffle
        self._routes = dataset._routes_to_sources()
        self.defers_steps = any(route.chain.steps for route in self._routes)
        self.needs_callers_loop = not all(source.background for source in self.own_datasets())

    def __reduce__(self) -> tuple[object, ...]:
        return DatasetSource, (self._dataset, self._shuffle)

    def describe(self) -> str:
        return f"dataset(shuffle={self._shuffle})"

    def own_datasets(self) -> Sequence[Dataset]:
        return self._dataset._distinct_sources()

    def labelled(self) -> list[Dataset]:
        return [self._dataset]

    def open(self, trip: Pass, mark: Mark) -> Flow:
        scope, sources = trip.scope, self.own_datasets()

        async def write(buffer: Buffer) -> None:
            timed, holders = scope.limits.timeout is not None, (buffer, scope.holder)
            try:
                readers = await open_for_reading(
                    self._dataset, holders, scope.callers_loop, scope.readers, scope.decoding, timed
                )
                epoch = trip.epoch if trip.announces_epoch else None
                visit = Visit(scope.limits.concurrency, trip.seed, epoch, scope.limits.node)
                begin_visit(readers, sources, visit)
                tuner = make_tuner(readers.values(), sources, scope.limits.concurrency)
                bulk = any(reader.whole_batches for reader in readers.values())
                group = scope.limits.batch_size if bulk else None
                blocks, sweep = await shared_pool.run(self._plan_blocks, trip, len(self._dataset))
                for source in sources:
                    readers[id(source)].keep = sweep.keep if sweep else None
                    if cap := source.max_concurrency:
                        readers[id(source)] = _Capped(
                            readers[id(source)], scope.slots_of(source, cap)
                        )
                flow = self._unread(trip, mark, group or 1, blocks)
                await Working(
                    flow,
                    lambda e: readers[id(e.source)],
                    tuner,
                    buffer,
                    scope,
                    fetches=True,
                    group=group,
                ).fill()
            finally:
                for source in sources:
                    guards.lifecycle(source).release_soon(buffer)

        yield from scope.filled_by(fetch_loop(sources, scope.callers_loop), write)

    def _check_meaning(self, trip: Pass) -> None:
        """It may block. Of a mix's datasets, the last to open sees all the others."""
        for source in self.own_datasets() if trip.from_version_1 else ():
            source._check_state_of_version_1()
        if known := [
            dataset
            for dataset in trip.mixed_with
            if all(source._knows_its_length() for source in dataset._distinct_sources())
        ]:
            _shared_classes(known)

    def _plan_blocks(self, trip: Pass, length: int) -> tuple[Layout | None, Sweep | None]:
        self._check_meaning(trip)
        blocks, ranks = block_layout(self._dataset, length, self._shuffle), trip.world_size
        in_order, step = None if self._shuffle else length, trip.scope.limits.batch_size * ranks
        return blocks, plan_sweep(self._dataset, blocks, in_order, step, ranks)

    def _unread(self, trip: Pass, mark: Mark, group: int, blocks: Layout | None) -> Flow:
        """It starts where a group does, and what comes before the mark is read and dropped."""
        length = len(self._dataset)
        start = place_to_seek(mark, trip.rank, length)
        seed = int(hashed(1, "dataset", *trip.seeds)[0])
        sampler = (
            BlockSampler(blocks, seed, trip.world_size) if blocks else RandomSampler(length, seed)
        )
        lookup = sampler._lookup(0) if self._shuffle and length else None
        passed = start // trip.world_size
        stop = None if trip.limit is None else passed + trip.limit
        mine = range(trip.rank, length, trip.world_size)[passed - passed % group : stop]
        for first in range(0, len(mine), _STRETCH):
            stretch = mine[first : first + _STRETCH]
            places = np.arange(stretch.start, stretch.stop, stretch.step)
            indices = places if lookup is None else lookup(places).astype(np.int64)
            numbers, located = self._dataset._locate_in_sources(indices)
            routes = [0] * len(stretch) if numbers is None else numbers.tolist()
            for place, index, within, route in zip(
                stretch, indices.tolist(), located.tolist(), routes, strict=True
            ):
                yield Element(
                    None,
                    (place + trip.world_size, length),
                    index,
                    within,
                    *self._routes[route],
                    dropped=place < start,
                )
