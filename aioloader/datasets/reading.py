"""One pass over a dataset: opening its sources, and turning indices into items to fetch."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Iterable

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocks.locality import Prefetch
from aioloader.datasets.context import Columnar, ReadContext
from aioloader.datasets.lifecycle import guards
from aioloader.runtime import loops
from aioloader.sample import Indices
from aioloader.sampling.set_epoch import announce_epoch
from aioloader.stages.calls import Calls, PacedReader
from aioloader.stages.item import Item
from aioloader.stages.readers import CappedReader, Reader, make_tuner
from aioloader.stages.resources import Resources


def fetch_loop(dataset: Dataset, callers_loop: loops.Loop) -> loops.Loop:
    """Where to read it from. Any sources that live elsewhere are reached across threads."""
    background = loops.background.loop
    homes = (guards.home_loop(source, callers_loop) for source in dataset._distinct_sources())
    return next((home for home in homes if home is not background), background)


@contextlib.asynccontextmanager
async def opened(
    dataset: Dataset, lasting: guards.Lease, resources: Resources
) -> AsyncIterator[int]:
    """Keep it open until the fetches end, and by `lasting` between passes. Gives its length."""
    sources = dataset._distinct_sources()
    lease = guards.Lease(sources)
    try:
        for source in sources:
            await guards.hold(source, lease.holder, resources.callers_loop)
            await guards.hold(source, lasting.holder, resources.callers_loop)
            await source._refresh_length(patient=resources.settings.timeout is None)
        yield len(dataset)
    finally:
        lease.release_soon()


class Reading:
    """The readers of an open dataset, for one pass. Make it on the fetch loop.

    `branch` is that of a stream, several of whose branches may read one source.
    """

    def __init__(
        self,
        dataset: Dataset,
        resources: Resources,
        seed: int,
        epoch: int | None,
        prefetch: Prefetch | None,
        branch: tuple[int, ...] | None = None,
    ) -> None:
        settings, sources = resources.settings, dataset._distinct_sources()
        self.dataset, self.prefetch = dataset, prefetch
        self._routes = dataset._routes_to_sources()
        self.chain = self._routes[0].chain
        """The only one, if the dataset is columnar."""
        self._context = ReadContext(
            resources.callers_loop,
            resources.readers,
            settings.timeout,
            settings.concurrency,
            seed,
            epoch,
            prefetch.recent if prefetch else None,
            settings.node,
            resources.processes,
            str(branch),
        )
        made: dict[int, Reader] = {}
        for source in sources:
            made[id(source)] = reader = source._reader(self._context)
            if source._calls_users_code() and not (calls := Calls(source, settings)).are_plain:
                made[id(source)] = reader = PacedReader(reader, calls, settings.timeout)
            if branch is not None and (cap := source.max_concurrency):
                made[id(source)] = CappedReader(reader, resources.slots_of(source, cap))
            if epoch is not None and source._users_object() is source:  # others on their threads
                announce_epoch(source, epoch, unless_current=True)
        for source, _, cache in self._routes:
            if cache is not None and id(cache) not in made:
                made[id(cache)] = cache.reader(
                    made[id(source)], resources.decoding, resources.workers
                )
        self.readers = [made[id(cache or source)] for source, _, cache in self._routes]
        self._origins = [
            (source._key_of_sample, chain, reader)
            for (source, chain, _), reader in zip(self._routes, self.readers, strict=True)
        ]
        self.caps = [cap for source in sources if (cap := source.max_concurrency)]
        self.tuner = make_tuner(self.readers, settings.concurrency, self.caps)

    def items(self, indices: Indices, positions: Iterable[int], number: int = 0) -> list[Item]:
        routes, located = self.dataset._locate_in_sources(indices)
        if routes is None:
            origins: Iterable[Iterable[object]] = map(itertools.repeat, self._origins[0])
        else:
            origins = zip(*map(self._origins.__getitem__, routes.tolist()), strict=True)
        numbers = itertools.repeat(number)
        return list(map(Item, indices.tolist(), located.tolist(), positions, numbers, *origins))

    def relocate(self, items: list[Item]) -> list[Item]:
        """Start these items afresh, on the samples that their `index` now names."""
        indices = np.array([item.index for item in items], np.int64)
        for item, fresh in zip(items, self.items(indices, indices), strict=True):
            item.source_index, item.key_of = fresh.source_index, fresh.key_of
            item.chain, item.reader = fresh.chain, fresh.reader
            item.stage, item.steps_done, item.size, item.encoded = "fetch", 0, 0, False
            item.value = item.rng = item.kernels = item.error = None
            item.canvases = ()
        return items

    def columnar(self) -> Columnar | None:
        """Set where one source's rows reach collate as they are, but for trailing arithmetic."""
        (source, chain, cache), *others = self._routes
        return None if others or cache or chain.tail_start else source._columnar(self._context)
