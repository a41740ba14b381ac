"""Filling a buffer from a blocking reader of files, many items to a thread hop."""

import asyncio
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TypeAlias

from aioloader.errors import StorageError
from aioloader.runtime import blocking
from aioloader.stages.item import Item
from aioloader.stages.pool import PRIORITIES
from aioloader.stages.resources import Resources
from aioloader.streams.flow import Buffer
from aioloader.streams.stretches import is_stretch

Hop: TypeAlias = list[Item] | Callable[[], list[Item]]
"""Items, or what makes them on a worker while the reader goes on."""

_STRETCHES_AHEAD, _MOST_ON_WORKERS = 2, 4


async def write_hops(hops: Iterator[Hop], buffer: Buffer, resources: Resources) -> None:
    """Each hop waits for the one before it to be written, and so does an error."""
    slots = asyncio.Semaphore(min(resources.settings.workers, _MOST_ON_WORKERS) + 1)

    async def write(hop: Hop, earlier: "asyncio.Task[None] | None") -> None:
        try:
            items = await _on_a_worker(hop, resources) if callable(hop) else hop
        finally:
            if earlier is not None:
                await earlier
        await _put(items, buffer)
        slots.release()

    latest = None
    async with asyncio.TaskGroup() as tasks:
        try:
            while hop := await _next(hops, resources):
                await slots.acquire()
                latest = tasks.create_task(write(hop, latest))
                if not callable(hop):  # nothing would overlap with it
                    await latest
        except Exception:
            if latest is not None:
                await latest
            raise
    buffer.end()


async def _next(hops: Iterator[Hop], resources: Resources) -> Hop | None:
    seconds, started = resources.settings.timeout, perf_counter()
    try:
        async with asyncio.timeout(seconds):
            return await blocking.run(next, hops, None, pool=resources.readers)
    except TimeoutError:
        raise StorageError(f"the files gave no sample within timeout={seconds:g} s") from None
    finally:
        resources.meters.stages["fetch"].add(0, perf_counter() - started)


async def _on_a_worker(make: Callable[[], list[Item]], resources: Resources) -> list[Item]:
    return await blocking.run(make, pool=resources.workers, priority=PRIORITIES["map"])


async def _put(items: list[Item], buffer: Buffer) -> None:
    if is_stretch(items[0]):
        buffer.capacity = _STRETCHES_AHEAD
    for item in items:
        if not buffer.has_room():
            buffer.reader.notify()
            await buffer.writer.until(buffer.wants_more)
        buffer.put(item)
    buffer.reader.notify()
