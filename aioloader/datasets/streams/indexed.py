"""A stream's source that is a dataset. It resumes by seeking."""

from collections.abc import Sequence

import numpy as np

from aioloader.datasets import guards
from aioloader.datasets.base import Dataset
from aioloader.datasets.readers import fetch_loop, make_tuner, open_for_reading
from aioloader.datasets.streams.flow import NO_STEPS, Buffer, Element, Flow, Mark
from aioloader.datasets.streams.iterables import check_length
from aioloader.datasets.streams.node import Node, Pass
from aioloader.datasets.streams.working import Working
from aioloader.sampling.samplers import RandomSampler
from aioloader.sampling.seeds import hashed

_STRETCH = 1024


class DatasetSource(Node):
    """The mark is this rank's next place in the order, and the dataset's length."""

    has_buffer = True

    def __init__(self, dataset: Dataset, shuffle: bool) -> None:
        super().__init__()
        self._dataset, self._shuffle = dataset, shuffle
        self._routes = [
            (source, chain if chain.steps else NO_STEPS)
            for source, chain in dataset._routes_to_sources()
        ]
        self.defers_steps = any(chain.steps for _, chain in self._routes)
        self.needs_callers_loop = not all(source.background for source in self.own_datasets())

    def __reduce__(self) -> tuple[object, ...]:
        return DatasetSource, (self._dataset, self._shuffle)

    def describe(self) -> str:
        return f"dataset(shuffle={self._shuffle})"

    def own_datasets(self) -> Sequence[Dataset]:
        return self._dataset._distinct_sources()

    def open(self, trip: Pass, mark: Mark) -> Flow:
        scope, sources = trip.scope, self.own_datasets()

        async def write(buffer: Buffer) -> None:
            timed, holders = scope.limits.timeout is not None, (buffer, scope.holder)
            try:
                readers = await open_for_reading(
                    sources, holders, scope.callers_loop, scope.readers, timed
                )
                tuner = make_tuner(readers.values(), sources, scope.limits.concurrency)
                flow = self._unread(trip, mark)
                await Working(
                    flow, lambda e: readers[id(e.source)], tuner, buffer, scope, fetches=True
                ).fill()
            finally:
                for source in sources:
                    guards.lifecycle(source).release_soon(buffer)

        yield from scope.filled_by(fetch_loop(sources, scope.callers_loop), write)

    def _unread(self, trip: Pass, mark: Mark) -> Flow:
        length = len(self._dataset)
        start, saved_length = mark or (trip.rank, length)
        check_length(saved_length, length)
        seed = int(hashed(1, "dataset", *trip.seeds)[0])
        lookup = RandomSampler(length, seed)._lookup(0) if self._shuffle and length else None
        mine = range(start, length, trip.world_size)[: trip.limit]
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
                    None, (place + trip.world_size, length), index, within, *self._routes[route]
                )
