"""An async `batch_transform`, which runs on its own loop between collate and the outbox."""

import asyncio
import contextlib
import sys
from collections import deque

from aioloader.pipeline.collate import BatchMaker
from aioloader.runtime import blocking, edge, loops
from aioloader.runtime.clock import timeout
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.runtime.watch import Watch
from aioloader.stages.calls import Calls
from aioloader.stages.item import Batch
from aioloader.stages.pool import PRIORITIES
from aioloader.stages.resources import Resources
from aioloader.transforms.copying import unshared


class AwaitedTransform:
    """The budget bounds how many batches are here at once, as it does those in the outbox."""

    def __init__(self, maker: BatchMaker, resources: Resources) -> None:
        self._maker, self._resources, self._meters = maker, resources, resources.meters
        self._collated: deque[Batch] = deque()
        self._arrived = Watch()

    async def accept(self, batches: list[Batch]) -> None:
        """On the background loop."""
        self._collated += batches
        self._arrived.notify()

    async def run(self) -> None:
        settings = self._resources.settings
        self._calls = Calls(settings.batch_transform, settings)
        self._slots = asyncio.Semaphore(settings.concurrency or sys.maxsize)
        self._clock = self._resources.clock()
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await self._arrived.until(lambda: self._collated)
                    tasks.create_task(self._pass_on(self._collated.popleft()))
        finally:
            self._clock.stop()
            self._collated.clear()

    async def _pass_on(self, batch: Batch) -> None:
        self._count_event()
        if batch.size and batch.error is None:
            async with self._slots:
                with self._meters.awaiting_batches:
                    await self._transform(batch)
        self._count_event()
        workers, priority = self._resources.workers, PRIORITIES["collate"]
        await blocking.run(self._maker.hand_over, batch, pool=workers, priority=priority)
        await self._maker.announce([batch])

    async def _transform(self, batch: Batch) -> None:
        calls, seconds = self._calls, self._resources.settings.timeout
        for attempt in calls.attempts:
            # A call that fails may have changed its batch in place.
            value = batch.value if attempt == calls.attempts[-1] else unshared(batch.value)
            await calls.turn(attempt)
            limit = timeout(seconds, self._clock.now) if seconds else contextlib.nullcontext()
            try:
                async with limit:
                    batch.value = await edge.call_user(self._maker.transformed, batch, value)
                return
            except USER_ERRORS as error:
                if loops.is_own_cancellation(error):
                    raise
                if not calls.may_retry(error, attempt):
                    self._maker.fail(batch, error)
                    return

    def _count_event(self) -> None:
        self._meters.callers_loop_events += not loops.is_ours(asyncio.get_running_loop())
