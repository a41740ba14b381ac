"""The tasks and threads of one iteration: starting them, and making sure that they end."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from time import perf_counter
from typing import Any

from aioloader.datasets import guards
from aioloader.datasets.base import Dataset
from aioloader.pipeline.engine import Engine, Shared
from aioloader.pipeline.readers import choose_reader
from aioloader.runtime import loops
from aioloader.runtime.loops import Loop
from aioloader.runtime.threads import shared_pool
from aioloader.sampling.plan import Plan

logger = logging.getLogger("aioloader")

_CLOSE_PATIENCE_SECONDS = 5.0


class Run:
    """Two tasks own all the work: one on the dataset's loop and one on the background loop.

    Neither refers to the iterator or the loader, so dropping those can stop it.
    """

    def __init__(
        self,
        dataset: Dataset,
        make_plan: Callable[[int], Plan],
        shared: Shared,
        callers_loop: Loop,
        holder: object,
    ) -> None:
        self._dataset = dataset
        self._make_plan = make_plan
        self._shared = shared
        self._callers_loop = callers_loop
        self._holder = holder
        self._sources = dataset._distinct_sources()
        self._background = loops.background.loop
        homes = (guards.home_loop(source, callers_loop) for source in self._sources)
        self.fetch_loop = next((h for h in homes if h is not self._background), self._background)
        self._tasks: dict[asyncio.Task[None], Loop] = {}
        self._stopped = False
        self.engine: Engine | None = None
        self.dataset_size: int | None = None
        """Known once there is a plan."""
        self._start(self.fetch_loop, self._fetch)

    def _start(self, loop: Loop, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def start() -> None:
            task = loops.spawn(work())
            self._tasks[task] = loop
            task.add_done_callback(self._task_ended)
            if self._stopped:
                task.cancel()

        loops.call_soon(loop, start)

    async def _fetch(self) -> None:
        shared, readers = self._shared, {}
        try:
            for source in self._sources:
                # The loader's hold lasts across epochs. This one lasts until the fetches end.
                await guards.hold(source, self, self._callers_loop)
                home = await guards.hold(source, self._holder, self._callers_loop)
                timed = shared.settings.timeout is not None
                readers[id(source)] = choose_reader(source, home, shared.readers, timed)
            size = len(self._dataset)
            plan = await shared_pool.run(self._make_plan, size)  # a user's sampler may block
            self.dataset_size = size
            engine = Engine(self._dataset, plan, readers, shared)
            self.engine = None if self._stopped else engine
            self._start(self._background, engine.process)
            await engine.fetch()
        finally:
            shared.readers.close()
            for source in self._sources:
                guards.lifecycle(source).release_soon(self)

    def _task_ended(self, task: "asyncio.Task[None]") -> None:
        del self._tasks[task]
        error = None if task.cancelled() else task.exception()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if task.cancelled() and not self._stopped:
            error = RuntimeError(
                "the loader's tasks were cancelled, as happens when their event loop ends. "
                "Start a new iteration."
            )
        if error is not None and not self._stopped:
            self._shared.outbox.end_after(0, error)
            self.stop()

    def check_loop(self) -> None:
        """Fail rather than wait for a loop that nobody runs."""
        if self.fetch_loop in self._tasks.copy().values() and not loops.is_alive(self.fetch_loop):
            error = RuntimeError("the event loop that this iteration began on is no longer running")
            self._shared.outbox.end_after(0, error)

    def stop(self) -> None:
        """Cancel all work. It takes no lock, so a finalizer may call it on any thread."""
        if not self._stopped:
            self._stopped = True
            self._shared.meters.ended = perf_counter()
            for task, loop in self._tasks.copy().items():
                loops.call_soon(loop, _cancel_once, task)
            self.engine = None
            self._shared.outbox.end_after(0, RuntimeError("the loader was closed"))

    @property
    def idle(self) -> bool:
        tasks = any(map(loops.is_alive, self._tasks.copy().values()))
        return not (tasks or self._shared.workers.busy or self._shared.readers.busy)

    async def wait_until_idle(self) -> None:
        deadline, pause = perf_counter() + _CLOSE_PATIENCE_SECONDS, 0.0
        while not self.idle:
            if perf_counter() > deadline:
                logger.warning("A fetch or a transform is stuck. Closing without waiting for it.")
                return
            await asyncio.sleep(pause)
            pause = min(0.05, 2 * pause + 0.0005)


def _cancel_once(task: "asyncio.Task[None]") -> None:
    if not task.cancelling():  # a second time would cut the dataset's own clean-up short
        task.cancel()
