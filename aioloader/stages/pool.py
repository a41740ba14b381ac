"""A stage whose work runs on an executor."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from time import perf_counter
from typing import Generic

from aioloader.runtime.light_work import LightWork
from aioloader.runtime.tuning import ChunkSizer
from aioloader.stages.queue import Queue, T
from aioloader.stages.resources import Resources

# Later stages go first, which finishes batches instead of starting more.
PRIORITIES = {"collate": 0, "transform": 1, "decode": 2, "map": 3}
_CHUNK_SECONDS = {"collate": 0.004, "transform": 0.025, "decode": 0.025}


@dataclass
class PoolStage(Generic[T]):
    """Takes chunks from `queue`, has the workers do `work` on them, and hands them to `forward`.

    `work` yields after each entry, so that it can be stopped between them.
    """

    name: str
    queue: Queue[T]
    work: Callable[[list[T]], Iterable[object]]
    forward: Callable[[list[T]], Awaitable[None]]
    light: LightWork | None = None

    async def run(self, resources: Resources) -> None:
        workers, budget = resources.settings.workers, resources.budget
        meter, sizer = resources.meters.stages[self.name], ChunkSizer(_CHUNK_SECONDS[self.name])
        tasks, lanes, idle_lanes = asyncio.TaskGroup(), 1, 1
        stopped = False

        def chunk_size(waiting: int) -> int:
            size = sizer.share(waiting, workers)
            # Before the first batch, a long job would keep its worker from what is due.
            return size if budget.batches_delivered else max(1, size // 4)

        def work_through(chunk: list[T]) -> float:
            with self.light.alone_if_light(len(chunk)) if self.light else contextlib.nullcontext():
                started = perf_counter()
                for _ in self.work(chunk):
                    if stopped:
                        break
                return perf_counter() - started

        async def process(chunk: list[T]) -> None:
            nonlocal lanes, idle_lanes
            idle_lanes -= 1
            # Twice the workers, so that a thread finds its next job without waiting for this loop.
            if not idle_lanes and lanes < 2 * workers:
                lanes, idle_lanes = lanes + 1, 1
                tasks.create_task(lane())
            with meter.working:
                priority = PRIORITIES[self.name]
                seconds = await resources.workers.run(work_through, chunk, priority=priority)
            sizer.record(len(chunk), seconds)
            await self.forward(chunk)
            idle_lanes += 1

        async def lane() -> None:
            """One task serves many chunks, since a task for each would cost turns of the loop."""
            while True:
                await process(await self.queue.get(chunk_size))

        try:
            async with tasks:
                await lane()
        finally:
            stopped = True
            self.queue.close()
