"""Blocking code that reads files, and stops when nobody waits for it any more.

File formats' libraries all block, so they run on threads. Their remote reads go to a loop that
does nothing else, which any thread may therefore wait for, the background loop's included.
"""

import asyncio
import atexit
import concurrent.futures
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from aioloader.runtime import loops
from aioloader.runtime.threads import ThreadPool

T = TypeVar("T")

io = loops.LoopThread("aioloader-files")

# Not the shared pool: requests need its threads, which must not all be waiting for requests.
file_pool = ThreadPool("aioloader-file", max_threads=64)
_exiting = threading.Event()
atexit.register(_exiting.set)


class Waits:
    """Threads' waits for coroutines. Once abandoned, they and any later ones raise."""

    def __init__(self) -> None:
        self.abandoned = False
        self._futures: set[concurrent.futures.Future[Any]] = set()

    def block_on(self, loop: loops.Loop, coroutine: Coroutine[Any, Any, T]) -> T:
        self._futures.add(future := asyncio.run_coroutine_threadsafe(coroutine, loop))
        try:
            if self.abandoned:
                future.cancel()
            return future.result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None
        finally:
            self._futures.discard(future)
            future.cancel()  # after Ctrl-C

    def abandon(self) -> None:
        self.abandoned = True
        for future in self._futures.copy():
            future.cancel()


class _Current(threading.local):
    waits: Waits | None = None


_current = _Current()


async def run(
    function: Callable[..., T], *args: Any, pool: ThreadPool = file_pool, priority: int = 0
) -> T:
    """Once this is cancelled, the function's next `checkpoint` or `wait_for` raises."""
    waits = Waits()

    def work() -> T:
        _current.waits = waits
        try:
            return function(*args)
        finally:
            _current.waits = None

    try:
        return await pool.run(work, priority=priority)
    finally:
        waits.abandon()


def abandonment() -> Callable[[], bool]:
    """Within `run`: a function that tells, on any thread, whether nobody waits any more."""
    waits = _current.waits or Waits()
    return lambda: waits.abandoned


def checkpoint() -> None:
    waits = _current.waits
    if waits is not None and (waits.abandoned or _exiting.is_set()):
        raise asyncio.CancelledError


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it on the loop for file reads."""
    waits = _current.waits or Waits()
    waits.abandoned |= waits is _current.waits and _exiting.is_set()
    return waits.block_on(io.loop, coroutine)


class SharedWork(Generic[T]):
    """Runs once for all who wait for it at a time, and stops when the last of them gives up.
    Its coroutine must always run on one loop."""

    def __init__(self) -> None:
        self._task: asyncio.Task[T] | None = None
        self._waiters = 0

    async def result(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._task is None or self._task.get_loop() is not asyncio.get_running_loop():  # a fork
            self._task, self._waiters = asyncio.create_task(work()), 0
        task = self._task
        self._waiters += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._waiters -= 1
            if not self._waiters:
                self._task = None
                task.cancel()
