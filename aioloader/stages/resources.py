"""The pools, tasks and byte budget that the stages of one iteration share."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from aioloader.runtime import activity, edge, fallbacks, loops
from aioloader.runtime.clock import LoopClock
from aioloader.runtime.loops import Loop
from aioloader.runtime.meters import Meters
from aioloader.runtime.tasks import Tasks
from aioloader.runtime.threads import ThreadPool
from aioloader.runtime.watch import Watch
from aioloader.stages.budget import Budget
from aioloader.stages.decode_budget import DecodeBudget
from aioloader.stages.settings import Settings

logger = logging.getLogger("aioloader")

_CLOSE_PATIENCE_SECONDS = 5.0


class Resources:
    """Make it on the caller's thread. After that, any thread may use it.

    A stream that goes on between epochs keeps its resources, and the next iteration renews them.
    `buffers` is the number of that stream's buffers.
    """

    def __init__(
        self, settings: Settings, callers_loop: Loop, batch_size: int, buffers: int = 0
    ) -> None:
        self.settings, self.batch_size, self._buffers = settings, batch_size, buffers
        self.workers = ThreadPool("aioloader-worker", settings.workers, settings.node)
        self.readers = ThreadPool("aioloader-reader", node=settings.node)
        self.decoding = DecodeBudget(settings.memory_limit, settings.workers, settings.node)
        self._pools = self.workers, self.readers, self.decoding.pool
        self._groups: dict[Tasks, Callable[[], None]] = {}
        self.on_close: list[Callable[[], None]] = []
        self._slots: dict[tuple[int, Loop], asyncio.Semaphore] = {}
        self._background, self._forks = loops.background.loop, activity.forks
        self._broken = self.closed = False
        self.renew(callers_loop)

    def renew(self, callers_loop: Loop) -> None:
        """Begin the books of an iteration."""
        self.callers_loop = callers_loop
        self._caller_blocks_its_loop = edge.callers_loop() not in (None, callers_loop)
        self.meters = Meters()
        self.budget = Budget(self.settings, self.decoding, self._buffers)
        self.progress = Watch()
        """Notified whenever `budget` may have more room."""
        self.processes = self.settings.processes.session() if self.settings.processes else None

    def can_serve(self, callers_loop: Loop) -> bool:
        """Whether all the work so far can go on for a new iteration's caller."""
        intact = not (self._broken or self.closed) and self._forks == activity.forks
        return intact and self.loops_in_use() <= {self._background, callers_loop}

    def loops_in_use(self) -> set[Loop]:
        groups = [tasks for tasks in self._groups.copy() if not tasks.cancelled]
        return {loop for tasks in groups for loop in tasks.in_use}

    def loop_for(self, background: bool) -> Loop:
        """Where a user's coroutine runs."""
        if not background and self._caller_blocks_its_loop:
            raise edge.blocked_loop_error("`for`", "`async for`")
        return self._background if background else self.callers_loop

    def task_group(
        self, on_error: Callable[[BaseException], None], on_close: Callable[[], None]
    ) -> Tasks:
        def failed(error: BaseException) -> None:
            self._broken = True
            on_error(error)

        for earlier in self._groups.copy():
            if earlier.cancelled and not earlier.running:
                self._groups.pop(earlier, None)
        self._groups[tasks := Tasks(failed)] = on_close
        if self.closed:
            tasks.cancel()
        return tasks

    def start(
        self, tasks: Tasks, loop: Loop, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        async def counted() -> None:
            fallbacks.counter.set(lambda path, samples: self.meters.count_fallback(path, samples))
            await work()

        tasks.start(loop, counted)

    def clock(self) -> LoopClock:
        """For the running loop. It is started only where something reads it."""
        users = not loops.is_ours(asyncio.get_running_loop())
        clock = LoopClock(lambda *span: self.meters.callers_loop_blocked(*span) if users else None)
        if users or self.settings.timeout is not None:
            clock.start()
        return clock

    def slots_of(self, dataset: object, cap: int) -> asyncio.Semaphore:
        """A dataset's cap holds for all the branches of a stream that read it."""
        key = id(dataset), asyncio.get_running_loop()
        return self._slots.setdefault(key, asyncio.Semaphore(cap))

    def close(self) -> None:
        """Cancel all work. It takes no lock, so a finalizer may call it on any thread."""
        self.closed = True
        for tasks, on_close in self._groups.copy().items():
            tasks.cancel()
            on_close()
        while self.on_close:
            self.on_close.pop()()
        loops.call_soon(self._background, self._close_pools)

    def _close_pools(self) -> None:
        for pool in self._pools:
            pool.close()

    @property
    def idle(self) -> bool:
        running = any(tasks.running for tasks in self._groups.copy())
        return not (running or any(pool.threads for pool in self._pools))

    async def wait_closed(self) -> None:
        try:
            async with asyncio.timeout(_CLOSE_PATIENCE_SECONDS):
                for tasks in self._groups.copy():
                    await tasks.wait_ended()
                for pool in self._pools:
                    await pool.wait_closed()
        except TimeoutError:
            logger.warning("A fetch or a transform is stuck. Closing without waiting for it.")
