"""What `Dataset.cache` keeps in memory. Any thread or loop may use it."""

import asyncio
import concurrent.futures
import functools
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import cachetools

from aioloader.datasets.copies import charge_for, private_copy
from aioloader.datasets.replies import unwrap
from aioloader.errors import FormatError
from aioloader.runtime import activity, loops
from aioloader.runtime.decode_budget import DecodeBudget
from aioloader.runtime.lanes import aside
from aioloader.runtime.threads import shared_pool
from aioloader.storage.cache import CacheStats
from aioloader.transforms.chain import Chain


class Slot(Protocol):
    """Where a fetch leaves one sample, or its failure."""

    source_index: int
    value: Any
    error: BaseException | None
    stage: Any


@dataclass(slots=True)
class _Request:
    source_index: int
    value: Any = None
    error: BaseException | None = None
    stage: Any = "fetch"


Load: TypeAlias = Callable[[Sequence[Any]], Awaitable[None]]


class _Entry(NamedTuple):
    value: Any
    size: int = 0
    error: BaseException | None = None
    stage: str = "fetch"


_Promise: TypeAlias = "concurrent.futures.Future[_Entry | None]"


class _Entries(cachetools.LRUCache[Hashable, _Entry]):
    evictions = 0

    def popitem(self) -> tuple[Hashable, _Entry]:
        evicted = super().popitem()
        self.evictions += 1
        return evicted


class SampleCache:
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


def total_stats(caches: Iterable[SampleCache]) -> CacheStats:
    return CacheStats(*map(sum, zip(*(astuple(cache.stats()) for cache in caches), strict=True)))


@dataclass(frozen=True, eq=False)
class Shelf:
    """One source's samples in a cache, after `chain`. `beneath` is an earlier cache of them."""

    cache: SampleCache
    number: int
    chain: Chain | None
    beneath: "Shelf | None"

    async def get(self, index: int, fetch: Callable[[int], Awaitable[Any]]) -> Any:
        request = _Request(index)

        async def load(_: object) -> None:
            request.value = await fetch(index)

        await self.fill([request], load, None)
        return unwrap(request.error or request.value)

    async def fill(self, slots: Sequence[Slot], load: Load, decoding: DecodeBudget | None) -> None:
        """Each slot gets a copy of its own. `load` fetches those that nobody has or is fetching."""
        running = asyncio.get_running_loop()
        loop = None if loops.is_ours(running) else running
        while slots:
            mine, awaited = [], []
            claims = [self.cache.claim((self.number, slot.source_index), loop) for slot in slots]
            for slot, claim in zip(slots, claims, strict=True):
                if claim is None:
                    mine.append(slot)
                else:
                    awaited.append((slot, claim))
            # Fetching comes before waiting, so that two callers never wait for each other.
            if mine:
                await self._fetch(mine, load, loop, decoding)
            slots = []
            for slot, claim in awaited:
                entry = claim if isinstance(claim, _Entry) else await asyncio.wrap_future(claim)
                if entry is None:
                    slots.append(slot)
                else:
                    slot.value, slot.error = private_copy(entry.value), entry.error
                    slot.stage = entry.stage

    async def _fetch(
        self, slots: list[Slot], load: Load, loop: object, decoding: DecodeBudget | None
    ) -> None:
        keys = [(self.number, slot.source_index) for slot in slots]
        entries: list[_Entry | None] = [None] * len(slots)
        try:
            await (self.beneath.fill(slots, load, decoding) if self.beneath else load(slots))
            if self.chain is not None:
                await self._apply(self.chain, [s for s in slots if s.error is None], decoding)
            entries = list(map(_entry_for, slots))
        except Exception as error:
            if len(slots) == 1:  # otherwise another sample may be at fault
                entries = [_Entry(None, error=error)]
            raise
        finally:
            for key, entry in zip(keys, entries, strict=True):
                self.cache.settle(key, loop, entry)

    async def _apply(self, chain: Chain, slots: list[Slot], decoding: DecodeBudget | None) -> None:
        stored = [slot.value for slot in slots]

        def finish() -> list[Any]:
            work = functools.partial(chain.run_all, stored, [None] * len(stored))
            need = max(map(chain.decode_nbytes, stored), default=0)
            return decoding.run(need, work) if decoding else work()

        async with aside(queueing=True):
            results = await shared_pool.run(finish)
        for slot, result in zip(slots, results, strict=True):
            if isinstance(result, Exception):
                stage = "decode" if isinstance(result, FormatError) else "transform"
                slot.value, slot.error, slot.stage = None, result, stage
            else:
                slot.value = result


def _entry_for(slot: Slot) -> _Entry | None:
    if slot.error is not None:
        return _Entry(None, error=slot.error, stage=slot.stage)
    try:
        kept = private_copy(slot.value)
        return _Entry(kept, charge_for(kept))
    except Exception:  # it holds an open file or the like, and so is passed on without being kept
        return None
