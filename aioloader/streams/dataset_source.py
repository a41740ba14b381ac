"""A stream's source that is a dataset. It resumes by seeking."""

import operator
from collections.abc import Sequence

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocks.locality import Prefetch, block_layout, plan_prefetch
from aioloader.datasets.concat import shared_classes
from aioloader.datasets.outlines import outline_of
from aioloader.datasets.reading import Reading, fetch_loop, opened
from aioloader.display.outline import Outline
from aioloader.runtime.threads import shared_pool
from aioloader.sampling.blocks import BlockSampler, Layout
from aioloader.sampling.samplers import ComputedSampler, RandomSampler
from aioloader.sampling.seeds import hashed
from aioloader.stages.item import Mark, Reach
from aioloader.streams.flow import Buffer, Flow, filled_by
from aioloader.streams.iterables import seeking
from aioloader.streams.node import Node, Pass
from aioloader.streams.past import passed
from aioloader.streams.reordering import Reordering


def streamed_outline(dataset: Dataset, shuffle: bool) -> Outline:
    return outline_of(dataset).then(f"stream(shuffle={shuffle})")._replace(length=None)


class DatasetSource(Node):
    """Its marks are those of `seeking`, with places in the pass's order."""

    has_buffer = True

    def __init__(self, dataset: Dataset, shuffle: bool) -> None:
        super().__init__()
        self._dataset, self._shuffle = dataset, shuffle
        self.defers_steps = any(route.chain.steps for route in dataset._routes_to_sources())
        self.calls_users_code = dataset._has_users_calls()
        self.needs_callers_loop = not all(source.background for source in self.own_datasets())

    def describe(self) -> str:
        return f"dataset(shuffle={self._shuffle})"

    def outline(self) -> Outline:
        return streamed_outline(self._dataset, self._shuffle)

    def own_datasets(self) -> list[Dataset]:
        return self._dataset._distinct_sources()

    def labelled(self) -> list[Dataset]:
        return [self._dataset]

    def open(self, trip: Pass, mark: Mark) -> Flow:
        dataset, resources = self._dataset, trip.resources

        async def write(buffer: Buffer) -> None:
            async with opened(dataset, trip.lease, resources) as length:
                blocks, prefetch = await shared_pool.run(self._plan_blocks, trip, length)
                epoch = trip.epoch if trip.announces_epoch else None
                reading = Reading(dataset, resources, trip.seed, epoch, prefetch, trip.branch)
                bulk = any(reader.whole_batches for reader in reading.readers)
                group = resources.batch_size if bulk else None
                flow = self._unread(reading, length, trip, mark, group or 1, blocks)
                await Reordering(flow, buffer, resources, group=group).fill(reading.tuner)

        yield from filled_by(resources, fetch_loop(dataset, resources.callers_loop), write)

    def _check_meaning(self, trip: Pass) -> None:
        """It may block. Of a mix's datasets, the last to open sees all the others."""
        for source in self.own_datasets() if trip.from_version_1 else ():
            source._check_state_of_version_1()
        if known := [
            dataset
            for dataset in trip.mixed_with
            if all(source._knows_its_length() for source in dataset._distinct_sources())
        ]:
            shared_classes(known)

    def _plan_blocks(self, trip: Pass, length: int) -> tuple[Layout | None, Prefetch | None]:
        self._check_meaning(trip)
        blocks, ranks = block_layout(self._dataset, length, self._shuffle), trip.world_size
        in_order, step = None if self._shuffle else length, trip.resources.batch_size * ranks
        return blocks, plan_prefetch(self._dataset, blocks, in_order, step, ranks)

    def _unread(
        self,
        reading: Reading,
        length: int,
        trip: Pass,
        mark: Mark,
        group: int,
        blocks: Layout | None,
    ) -> Flow:
        """It starts where a group does, and what comes before the mark is read and dropped."""
        share, start = seeking(trip, mark, length)
        seed, stop = int(hashed(1, "dataset", *trip.seeds)[0]), length
        sampler: ComputedSampler = RandomSampler(length, seed)
        if blocks:  # it deals out what is left itself, so that ranks keep to their own blocks
            earlier = [_samples_used(deal) for deal in trip.past.deals]
            sampler = BlockSampler(blocks, seed, trip.world_size, earlier, trip.from_version_1)
            share = seeking(trip._replace(past=trip.past._replace(deals=())), mark, length)[0]
            stop = len(sampler)
        lookup = sampler._lookup(0) if self._shuffle and stop else None
        had = share.count_before(start)
        stop = stop if trip.limit is None else min(stop, share.place_of(had + trip.limit))
        for places in share.chunks(share.place_of(had - had % group), stop):
            indices = places if lookup is None else lookup(places.copy()).astype(np.int64)
            unread = reading.items(indices, places.tolist())[::-1]
            while unread:  # so that it keeps none alive
                item = unread.pop()
                item.mark = item.reach = item.position + trip.world_size, length
                item.dropped = item.position < start
                yield item


def _samples_used(deal: Sequence[Reach]) -> list[int]:
    ends = (passed(reach, operator.itemgetter(0)) for reach in deal)
    return [len(range(rank, end, len(deal))) for rank, end in enumerate(ends)]
