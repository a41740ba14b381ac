"""A stage that works on the thread pool, and the bounded queue in front of it."""

import asyncio
import bisect
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from time import perf_counter
from typing import Generic, TypeVar

from aioloader.runtime.meters import StageMeter
from aioloader.runtime.threads import ThreadPool
from aioloader.runtime.tuning import ChunkSizer
from aioloader.runtime.turns import Turns
from aioloader.runtime.watch import Watch

T = TypeVar("T")

_SMALLEST_CAPACITY = 1024


class PoolStage(Generic[T]):
    """Lives on the background loop. Chunks are cut as they leave the queue, so whatever piled up
    while the workers were busy shares one thread hop. Entries leave in order of `age`, so the
    batch that is due first is finished first. `work` yields after each entry, so that it can be
    stopped between them.
    """

    def __init__(
        self,
        work: Callable[[list[T]], Iterable[object]],
        forward: Callable[[list[T]], Awaitable[None]],
        meter: StageMeter,
        *,
        age: Callable[[T], int],
        pool: ThreadPool,
        workers: int,
        priority: int,
        chunk_seconds: float,
        urgent: Callable[[], bool] = lambda: False,
        turns: Turns | None = None,
    ) -> None:
        self._work = work
        self._forward = forward
        self._meter = meter
        self._age = age
        self._urgent = urgent
        self._turns = turns
        self._pool = pool
        self._workers = workers
        self._priority = priority
        self._sizer = ChunkSizer(chunk_seconds)
        self._queue: list[T] = []
        self._changed = Watch()
        self._working = 0
        self._forwarding = 0
        self.stopped = False

    def _has_room(self) -> bool:
        return len(self._queue) < max(_SMALLEST_CAPACITY, 2 * self._workers * self._sizer.size)

    def _can_start(self) -> bool:
        # Twice the workers, so that a thread finds its next job without waiting for this loop.
        return bool(self._queue) and self._working + self._forwarding < 2 * self._workers

    async def put(self, entries: list[T]) -> None:
        await self._changed.until(self._has_room)
        for entry in entries:
            bisect.insort(self._queue, entry, key=self._age)
        self._changed.notify()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as jobs:
                while True:
                    await self._changed.until(self._can_start)
                    size = self._sizer.share(len(self._queue), self._workers)
                    if self._urgent():  # a long job would keep its worker from what is due
                        size = max(1, size // 4)
                    self._count(working=1)
                    jobs.create_task(self._process(self._queue[:size]))
                    del self._queue[:size]
        finally:
            self.stopped = True
            self._queue.clear()

    async def _process(self, chunk: list[T]) -> None:
        seconds = await self._pool.run(self._work_through, chunk, priority=self._priority)
        self._sizer.record(len(chunk), seconds)
        self._count(working=-1, forwarding=1)
        await self._forward(chunk)
        self._count(forwarding=-1)

    def _work_through(self, chunk: list[T]) -> float:
        with self._turns.if_light(len(chunk)) if self._turns else contextlib.nullcontext():
            started = perf_counter()
            for _ in self._work(chunk):
                if self.stopped:
                    break
            return perf_counter() - started

    def _count(self, working: int = 0, forwarding: int = 0) -> None:
        self._working += working
        self._forwarding += forwarding
        self._meter.working.set(self._working > 0)
        self._changed.notify()
