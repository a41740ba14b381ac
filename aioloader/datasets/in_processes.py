"""Another library's dataset, read in worker processes that each have a copy of it."""

import asyncio
from collections.abc import Sequence
from time import perf_counter
from typing import Any

from aioloader.datasets.context import ReadContext
from aioloader.datasets.foreign import Foreign
from aioloader.errors import UnusableFunctionError
from aioloader.runtime import blocking
from aioloader.runtime.fallbacks import count_fallback
from aioloader.runtime.lanes import aside, holding
from aioloader.runtime.tuning import ChunkSizer
from aioloader.sampling.seeds import global_seed
from aioloader.stages.item import Item
from aioloader.stages.readers import Reader

_CHUNK_SECONDS, _LARGEST_CHUNK = 0.025, 64


class ProcessReader(Reader):
    """`on_thread` takes over if the object can't be sent, as with one that holds an open file."""

    def __init__(self, foreign: Foreign, on_thread: Reader, context: ReadContext) -> None:
        assert context.processes is not None
        self._foreign, self._on_thread, self._context = foreign, on_thread, context
        self._processes = context.processes
        # One call has one seed, so what a bulk read is asked for must not depend on timing.
        self.whole_batches = foreign.reads_in_bulk() and not context.timed
        self.start_concurrency = self.most_concurrency = 2 * self._processes.size
        self._calls = asyncio.Semaphore(foreign.own_cap() or self.most_concurrency)
        self._sizer = ChunkSizer(_CHUNK_SECONDS, _LARGEST_CHUNK)
        self._unsendable = False

    async def fetch(self, items: Sequence[Item]) -> None:
        if not self._unsendable:
            # The pool times each call itself, since starting a worker is no part of a fetch.
            async with holding(self._calls), aside(queueing=True):
                assert self._context.pool is not None
                samples, seconds = await blocking.run(self._load, items, pool=self._context.pool)
            self._unsendable |= any(isinstance(one, UnusableFunctionError) for one in samples)
        if self._unsendable:
            count_fallback("worker processes", len(items))
            await self._on_thread.fetch(items)
            self.size = self._on_thread.size
            return
        self._sizer.record(len(items), seconds)
        self.size = 1 if self._context.timed else self._sizer.size
        for item, sample in zip(items, samples, strict=True):
            item.fill(sample)

    def _load(self, items: Sequence[Item]) -> tuple[list[Any], float]:
        context, foreign = self._context, self._foreign
        # Before it is copied, so that all the copies agree whatever `set_epoch` draws.
        foreign.announce(context.epoch)
        started, draws = perf_counter(), (context.seed, context.epoch or 0, context.branch)
        groups = [items] if self.whole_batches else [[item] for item in items]
        calls = [
            (
                global_seed("fetch", *draws, group[0].position, group[0].source_index),
                ([item.source_index for item in group],),
            )
            for group in groups
        ]
        abandoned = blocking.abandonment()
        results = self._processes.map(foreign, foreign.load_here, calls, abandoned, context.timeout)
        samples = [
            sample
            for group, result in zip(groups, results, strict=True)
            for sample in ([result] * len(group) if isinstance(result, Exception) else result)
        ]
        return samples, perf_counter() - started
