"""What `Dataset.cache` keeps in memory. Any thread or loop may use it."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, TypeAlias

import cachetools

from aioloader.caching.cache import FolderCache
from aioloader.caching.reader import FolderLayer
from aioloader.datasets.copies import charge_for, private_copy
from aioloader.runtime import activity, loops
from aioloader.runtime.lanes import aside
from aioloader.runtime.threads import ThreadPool, shared_pool
from aioloader.stages.decode_budget import DecodeBudget
from aioloader.stages.finish import Finisher
from aioloader.stages.item import NO_STEPS, Item
from aioloader.stages.links import LinkReader
from aioloader.stages.readers import Reader, WrappingReader
from aioloader.storage.cache import CacheStats
from aioloader.transforms.chain import Chain


class _Entry(NamedTuple):
    value: Any
    size: int = 0
    error: BaseException | None = None
    stage: str | None = "fetch"


_Promise: TypeAlias = "concurrent.futures.Future[_Entry | None]"


class _Entries(cachetools.LRUCache[Hashable, _Entry]):
    evictions = 0

    def popitem(self) -> tuple[Hashable, _Entry]:
        evicted = super().popitem()
        self.evictions += 1
        return evicted


class SampleCache:
    """The most recently used samples, and word of those that are being fetched."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._entries = _Entries(max_bytes, lambda entry: entry.size)
        self._coming: dict[Hashable, list[_Promise]] = {}
        self._forks = activity.forks
        self._hits = self._misses = 0
        self._lock = threading.RLock()  # a collected coroutine settles, and may interrupt a holder

    def __reduce__(self) -> tuple[Any, ...]:
        return SampleCache, (self.max_bytes,)

    def stats(self) -> CacheStats:
        with self._lock:
            kept = self._entries
            return CacheStats(
                int(kept.currsize), len(kept), self._hits, self._misses, kept.evictions
            )

    def claim(self, key: Hashable, loop: object) -> "_Entry | _Promise | None":
        """The entry, or word of it from whoever is fetching it. With None, the caller must fetch
        it, and `settle`. `loop` is None for one of ours. Nobody waits for a user's other loop,
        which may be blocked or stopped."""
        with self._lock:
            if (entry := self._entries.get(key)) is not None:
                self._hits += 1
                return entry
            if self._forks != activity.forks:  # those fetches go on in the parent alone
                self._forks, self._coming = activity.forks, {}
            waiting = self._coming.get((key, None), self._coming.get((key, loop)))
            if waiting is not None:
                waiting.append(concurrent.futures.Future())
                return waiting[-1]
            self._misses += 1
            self._coming[key, loop] = []
            return None

    def settle(self, key: Hashable, loop: object, entry: _Entry | None) -> None:
        """With None, those who wait must try for themselves."""
        with self._lock:
            waiting = self._coming.pop((key, loop))
            if entry is not None and entry.error is None:
                self._hits += len(waiting)
                if entry.size <= self.max_bytes:
                    self._entries[key] = entry
        for promise in waiting:
            if promise.set_running_or_notify_cancel():
                promise.set_result(entry)


def total_stats(caches: Iterable[SampleCache | FolderCache]) -> CacheStats:
    return CacheStats(*map(sum, zip(*(astuple(cache.stats()) for cache in caches), strict=True)))


@dataclass(frozen=True, eq=False)
class CacheLayer:
    """One source's samples in a cache, after `chain`. `beneath` is an earlier cache of them."""

    cache: SampleCache
    number: int
    chain: Chain | None
    beneath: "CacheLayer | FolderLayer | None"

    def reader(
        self, source: Reader, decoding: DecodeBudget | None, workers: ThreadPool = shared_pool
    ) -> Reader:
        inner = self.beneath.reader(source, decoding, workers) if self.beneath else source
        return _CachedReader(inner, self, Finisher(decoding=decoding))


class _CachedReader(WrappingReader):
    """Each item gets a copy of its own. Only those that nobody has or is fetching are fetched."""

    def __init__(self, inner: Reader, layer: CacheLayer, finisher: Finisher) -> None:
        super().__init__(inner)
        self._layer, self._finisher = layer, finisher

    async def fetch(self, items: Sequence[Item]) -> None:
        layer, running = self._layer, asyncio.get_running_loop()
        loop = None if loops.is_ours(running) else running
        while items:
            claims = [(i, layer.cache.claim((layer.number, i.source_index), loop)) for i in items]
            # Fetching comes before waiting, so that two callers never wait for each other.
            if mine := [item for item, claim in claims if claim is None]:
                await self._fetch_and_keep(mine, loop)
            items = []
            for item, claim in [(item, claim) for item, claim in claims if claim is not None]:
                entry = claim if isinstance(claim, _Entry) else await asyncio.wrap_future(claim)
                if entry is None:
                    items.append(item)
                else:
                    item.value, item.error = private_copy(entry.value), entry.error
                    item.stage = entry.stage

    async def _fetch_and_keep(self, items: list[Item], loop: object) -> None:
        layer = self._layer
        keys = [(layer.number, item.source_index) for item in items]
        entries: list[_Entry | None] = [None] * len(items)
        try:
            await self._fetch_inner(items)
            await self._finish(layer.chain, [item for item in items if item.error is None])
            entries = list(map(_entry_for, items))
        except Exception as error:
            if len(items) == 1:  # otherwise another sample may be at fault
                entries = [_Entry(None, error=error)]
            raise
        finally:
            for key, entry in zip(keys, entries, strict=True):
                layer.cache.settle(key, loop, entry)

    async def _finish(self, chain: Chain | None, items: list[Item]) -> None:
        """On stand-ins, since the items' own chains are the steps that come after the cache."""
        stand_ins = [Item(0, 0, chain=chain or NO_STEPS, value=item.value) for item in items]
        for stand_in in stand_ins:
            stand_in.measure()
        await LinkReader().fetch(stand_ins)
        if chain is not None:
            async with aside(queueing=True):
                await shared_pool.run(self._finisher.finish, stand_ins)
        for item, done in zip(items, stand_ins, strict=True):
            item.value, item.error, item.stage = done.value, done.error, done.stage


def _entry_for(item: Item) -> _Entry | None:
    if item.error is not None:
        return _Entry(None, error=item.error, stage=item.stage)
    try:
        kept = private_copy(item.value)
        return _Entry(kept, charge_for(kept))
    except Exception:  # it holds an open file or the like, and so is passed on without being kept
        return None
