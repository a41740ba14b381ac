"""`Reader`: what a dataset hands over to be read, and the general kinds of it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np

from aioloader.runtime import blocking
from aioloader.runtime.lanes import holding
from aioloader.runtime.light_work import LightWork
from aioloader.runtime.threads import ThreadPool
from aioloader.runtime.tuning import ChunkSizer, ConcurrencyTuner
from aioloader.sample import map_values
from aioloader.stages.item import Item
from aioloader.stages.replies import in_request_order

Load: TypeAlias = Callable[[list[int], Callable[[], bool]], list[Any]]
"""Gives a sample or an exception for each index. It may stop once its second argument is true."""

_BLOCKING_READ_SECONDS = 0.025
_LARGEST_READ = 64


class Reader(ABC):
    size = 1
    """How many samples one fetch takes."""
    whole_batches = False
    remote = False
    """It runs only our own storage code, which limits each host itself."""
    start_concurrency = 16
    most_concurrency = 512
    """Under the usual limit of 1,024 descriptors."""

    @abstractmethod
    async def fetch(self, items: Sequence[Item]) -> None:
        """Leave a value or an error on each item. An exception fails them all."""


class GetReader(Reader):
    """One call of a coroutine function for each sample."""

    def __init__(self, get: Callable[[int], Awaitable[Any]], remote: bool = False) -> None:
        self._get, self.remote = get, remote
        self.start_concurrency = 64 if remote else Reader.start_concurrency

    async def fetch(self, items: Sequence[Item]) -> None:
        item = items[0]
        item.value = await self._get(item.source_index)


class BulkReader(Reader):
    """One `read` for each batch, so that what fails with a failed call never depends on timing."""

    whole_batches = True
    start_concurrency = 4

    def __init__(self, read: Callable[[list[int]], Awaitable[Any]]) -> None:
        self._read = read

    async def fetch(self, items: Sequence[Item]) -> None:
        indices = list(dict.fromkeys(item.source_index for item in items))
        reply = await self._read(list(indices))
        try:
            samples = dict(zip(indices, in_request_order(reply, indices), strict=True))
        except (TypeError, ValueError):
            items[0].fatal = True
            raise
        used = set()
        for item in items:
            sample = samples[item.source_index]
            item.fill(map_values(sample, _unshared) if item.source_index in used else sample)
            used.add(item.source_index)


def _unshared(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


class InMemoryReader(Reader):
    """For reads so quick that a thread would only slow them."""

    size = _LARGEST_READ
    start_concurrency = 1

    def __init__(self, load: Load) -> None:
        self._load = load

    async def fetch(self, items: Sequence[Item]) -> None:
        samples = self._load([item.source_index for item in items], lambda: False)
        for item, sample in zip(items, samples, strict=True):
            item.fill(sample)


class ThreadReader(Reader):
    """Blocking reads on threads, as many to a hop as are quick.

    `one_by_one` is for a timeout, which must fail one sample alone.
    """

    start_concurrency = 4
    most_concurrency = 64

    def __init__(
        self, load: Load, pool: ThreadPool, one_by_one: bool, light: LightWork | None = None
    ) -> None:
        self._load, self._pool, self._light = load, pool, light or LightWork()
        self._sizer = None if one_by_one else ChunkSizer(_BLOCKING_READ_SECONDS, _LARGEST_READ)

    def fix_size(self, size: int) -> None:
        """For reads that overlap within a hop, so that a smaller one would be no quicker."""
        self.size, self._sizer = size, None

    async def fetch(self, items: Sequence[Item]) -> None:
        await self._run(items, self._load)

    async def _run(self, items: Sequence[Item], load: Load) -> None:
        indices = [item.source_index for item in items]

        def timed() -> tuple[list[Any], float]:
            with self._light.alone_if_light(len(indices)):
                started = perf_counter()
                return load(indices, blocking.abandonment()), perf_counter() - started

        samples, seconds = await blocking.run(timed, pool=self._pool)
        if self._sizer is not None:
            self._sizer.record(len(items), seconds)
            self.size = self._sizer.size
        for item, sample in zip(items, samples, strict=True):
            item.fill(sample)


class WrappingReader(Reader):
    """Has another reader's traits, and does something around its fetches."""

    def __init__(self, inner: Reader) -> None:
        self._inner = inner
        for trait in ("size", "whole_batches", "remote", "start_concurrency", "most_concurrency"):
            setattr(self, trait, getattr(inner, trait))

    async def _fetch_inner(self, items: Sequence[Item]) -> None:
        await self._inner.fetch(items)
        self.size = self._inner.size


class CappedReader(WrappingReader):
    """Fetches only while it holds one of `slots`. The wait for one is no timeout."""

    def __init__(self, inner: Reader, slots: asyncio.Semaphore) -> None:
        super().__init__(inner)
        self._slots = slots

    async def fetch(self, items: Sequence[Item]) -> None:
        async with holding(self._slots):
            await self._fetch_inner(items)


def make_tuner(
    readers: Iterable[Reader], concurrency: int | None, caps: Sequence[int] = ()
) -> ConcurrencyTuner:
    """`concurrency` is the loader's option, and `caps` are datasets' own."""
    if concurrency is not None:
        fixed = min([concurrency, *caps])
        return ConcurrencyTuner(fixed, most=fixed, least=fixed)
    starts, mosts = zip(*((r.start_concurrency, r.most_concurrency) for r in readers), strict=True)
    return ConcurrencyTuner(max(starts), min(caps or [max(mosts)]), least=2)
