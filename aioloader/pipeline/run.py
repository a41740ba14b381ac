"""One iteration: its stages wired together, and the tasks that run them.

    Feed -> fetch -> Queue -> decode -> Queue -> transform -> Queue -> collate -> outbox
            its loop          executor           executor              executor

The background loop drives all that follows fetch.
"""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any

from aioloader.collate.padding import PadCollate
from aioloader.pipeline.awaited import AwaitedTransform
from aioloader.pipeline.collate import BatchMaker
from aioloader.pipeline.feeds.base import Feed
from aioloader.pipeline.outbox import Outbox
from aioloader.runtime import loops
from aioloader.runtime.buffers import BufferPool, warm_up_malloc
from aioloader.runtime.light_work import LightWork
from aioloader.sample import Array, Path
from aioloader.sampling.seeds import global_seed, sample_generator
from aioloader.stages.canvas import Canvases
from aioloader.stages.finish import Finisher
from aioloader.stages.item import Batch, Item, look_up_keys
from aioloader.stages.links import LinkReader, LinkStage
from aioloader.stages.pool import PoolStage
from aioloader.stages.queue import Queue
from aioloader.stages.resources import Resources
from aioloader.transforms.kernel import Kernel
from aioloader.transforms.plans import Place, on_its_own


class Run:
    """One iteration. `open_feed` runs on `fetch_loop`, makes a feed, and awaits `drive` with it.

    Its tasks own all the work. None refers to the iterator or the loader, so dropping those can
    stop it.
    """

    def __init__(
        self,
        resources: Resources,
        buffers: BufferPool,
        fetch_loop: loops.Loop,
        open_feed: Callable[["Run"], Coroutine[Any, Any, None]],
    ) -> None:
        warm_up_malloc()
        self.resources, self._buffers = resources, buffers
        # A stream's next iteration may renew these.
        self.meters, self.budget = resources.meters, resources.budget
        self.progress = resources.progress
        self.outbox = Outbox()
        self.feed: Feed | None = None
        self.hands_on_resources = False
        """A stream goes on with them after this run has stopped."""
        self._tasks = resources.task_group(self._fail, self._end)
        resources.start(self._tasks, fetch_loop, lambda: open_feed(self))

    async def drive(self, feed: Feed) -> None:
        # The budget bounds this queue: a fetch that has been admitted never waits to hand over.
        self.feed, background, fetched = feed, loops.background.loop, Queue[Item](max_chunks=0)
        self.resources.start(self._tasks, background, lambda: self._run_stages(feed, fetched))
        await feed.fetch(functools.partial(loops.call_soon, background, fetched.put_nowait))

    async def _run_stages(self, feed: Feed, fetched: Queue[Item]) -> None:
        resources, meters, budget = self.resources, self.meters.stages, self.budget
        finisher = self._finisher(feed)
        maker = BatchMaker(feed.seeds, resources, self._buffers.allocate, self.outbox)
        to_decode = Queue[Item](meters["fetch"].held_back)
        to_transform = Queue[Item](meters["decode"].held_back)
        to_collate = Queue[Batch]()
        links = LinkStage(LinkReader(finisher.rng_for), resources, fetched.put_nowait)

        async def route(items: list[Item]) -> None:
            """An item visits only the stages that have something to do to it."""
            encoded, untransformed, finished = finisher.sort(items)
            if failed := [item for item in finished if item.error and item.key_of]:
                await resources.readers.run(look_up_keys, failed)
            if finished:
                budget.park(finished)
                feed.accept(finished)
                self.progress.notify()
            await to_decode.put(encoded)
            await to_transform.put(untransformed)

        async def route_fetched() -> None:
            while True:
                await route(links.divert(await fetched.get(lambda waiting: waiting)))

        async def route_decoded(items: list[Item]) -> None:
            budget.staged(items)
            await route(items)

        after_collate = maker.announce
        if maker.awaits:
            awaited = AwaitedTransform(maker, resources)
            loop = resources.loop_for(resources.settings.batch_transform_in_background)
            resources.start(self._tasks, loop, awaited.run)
            after_collate = awaited.accept
        stages = [
            PoolStage("decode", to_decode, finisher.decode, route_decoded, LightWork()).run,
            PoolStage("transform", to_transform, finisher.transform, route).run,
            PoolStage("collate", to_collate, maker.make_all, after_collate).run,
        ]
        try:
            async with asyncio.TaskGroup() as tasks:
                for work in (route_fetched(), feed.read_ahead(), *(s(resources) for s in stages)):
                    tasks.create_task(work)
                tasks.create_task(links.run(feed.caps))
                tasks.create_task(self._watch_gil())
                await self._send_whole_batches(feed, to_collate)
        finally:
            fetched.close()
            feed.clear()

    async def _watch_gil(self) -> None:
        """It rests with the stages, so that a paused loader wakes nothing."""
        probed = 0
        while True:
            await self.progress.until(lambda: self.budget.batches_delivered > probed)  # noqa: B023
            await self.meters.gil.probe_while(self.meters.at_work)
            probed = self.budget.batches_delivered

    def _finisher(self, feed: Feed) -> Finisher:
        (seed, epoch), settings = feed.seeds, self.resources.settings
        canvases = Canvases(settings.output.allocator(self._buffers.allocate))
        pads = type(settings.collate_fn) is PadCollate  # it does the tail as it fills the batch

        def place_for(item: Item) -> Place | None:
            def row_of_batch(kernel: Kernel, path: Path) -> Array:
                if size * kernel.result_bytes > settings.memory_limit:  # a stream may end sooner
                    return on_its_own(kernel, path)
                canvas = canvases.of_batch(number, size, kernel, path)
                item.canvases += (canvas,)
                return canvas.rows[row]

            if settings.collate_fn is not None:
                return None if pads else on_its_own
            if settings.output.scales_bytes or (slot := feed.slot_of(item)) is None:
                return None
            number, size, row = slot
            return row_of_batch

        return Finisher(
            lambda item: sample_generator(seed, epoch, item.position),
            self.resources.decoding,
            self.resources.processes,
            lambda item: global_seed(seed, epoch, item.position),
            lambda: self._tasks.cancelled,
            leaves_tail=settings.collate_fn is None or pads,
            meters=self.meters,
            place_for=place_for,
        )

    async def _send_whole_batches(self, feed: Feed, to_collate: Queue[Batch]) -> None:
        """No more of them than `prefetch` and the memory limit allow."""
        budget, whole = self.budget, feed.whole
        while True:
            await self.progress.until(lambda: whole)
            if not budget.ready_room():
                with self.meters.stages["collate"].held_back:
                    await self.progress.until(budget.ready_room)
            batches: list[Batch] = []
            for _ in range(min(len(whole), budget.ready_room())):
                batches.append(whole.popleft())
                budget.sent(batches[-1])
                if budget.memory_is_full:
                    break
            await to_collate.put(batches)
            self.progress.notify()

    def _fail(self, error: BaseException) -> None:
        self.outbox.end_after(0, error)
        self.stop()

    def check_loops(self) -> None:
        """Fail rather than wait for a loop that nobody runs."""
        if not all(map(loops.is_alive, self.resources.loops_in_use())):
            error = RuntimeError("the event loop that this iteration began on is no longer running")
            self.outbox.end_after(0, error)

    def stop(self) -> None:
        """Cancel all work. It takes no lock, so a finalizer may call it on any thread."""
        if not self._tasks.cancelled:
            self._tasks.cancel()
            self._end() if self.hands_on_resources else self.resources.close()

    def _end(self) -> None:
        self.meters.end()
        self.outbox.end_after(0, RuntimeError("the loader was closed"))

    async def wait_closed(self) -> None:
        await (
            self._tasks.wait_ended() if self.hands_on_resources else self.resources.wait_closed()
        )
