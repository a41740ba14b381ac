"""Blocking code that reads files, and stops when nobody waits for it any more.

File formats' libraries all block, so they run on threads. Their remote reads go to a loop that
does nothing else, which any thread may therefore wait for, the background loop's included.
"""

import asyncio
import atexit
import concurrent.futures
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from aioloader.runtime import loops
from aioloader.runtime.threads import ThreadPool

T = TypeVar("T")

io = loops.LoopThread("aioloader-files")

# Not the shared pool: requests need its threads, which must not all be waiting for requests.
_pool = ThreadPool("aioloader-file", max_threads=64, long_lived=True)
_exiting = threading.Event()
atexit.register(_exiting.set)


class _Job:
    abandoned = False
    awaited: "concurrent.futures.Future[Any] | None" = None


class _Current(threading.local):
    job: _Job | None = None


_current = _Current()


async def run(function: Callable[..., T], *args: Any, pool: ThreadPool = _pool) -> T:
    """Once this is cancelled, the function's next `checkpoint` or `wait_for` raises."""
    job = _Job()

    def work() -> T:
        _current.job = job
        try:
            return function(*args)
        finally:
            _current.job = None

    try:
        return await pool.run(work)
    finally:
        job.abandoned = True
        if (awaited := job.awaited) is not None:
            awaited.cancel()


def checkpoint() -> None:
    job = _current.job
    if job is not None and (job.abandoned or _exiting.is_set()):
        raise asyncio.CancelledError


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it on the loop for file reads."""
    job = _current.job or _Job()
    job.awaited = future = asyncio.run_coroutine_threadsafe(coroutine, io.loop)
    try:
        checkpoint()
        return future.result()
    except concurrent.futures.CancelledError:
        raise asyncio.CancelledError from None
    finally:
        job.awaited = None
        future.cancel()
