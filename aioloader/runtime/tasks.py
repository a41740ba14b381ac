"""Tasks on several loops that are started and cancelled as one."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from aioloader.runtime import activity, loops
from aioloader.runtime.loops import Loop
from aioloader.runtime.watch import Watch


class Tasks:
    """A task group that spans loops. It takes no lock, so any thread or finalizer may use it.

    `on_error` hears of each task that fails, or that someone else cancels, before `cancel`.
    """

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._loops: dict[object, Loop] = {}
        """By task, or by a token until the task exists."""
        self._forks = activity.forks
        self._task_ended = Watch()
        self.cancelled = False

    def start(self, loop: Loop, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        def start() -> None:
            task = loops.spawn(work())
            self._loops[task] = loop
            del self._loops[token]
            task.add_done_callback(self._ended)
            if self.cancelled:
                task.cancel()

        self._loops[token := object()] = loop
        loops.call_soon(loop, start)

    def cancel(self) -> None:
        self.cancelled = True
        for task, loop in self._loops.copy().items():
            if isinstance(task, asyncio.Task) and self._forks == activity.forks:
                loops.call_soon(loop, _cancel_once, task)

    @property
    def in_use(self) -> set[Loop]:
        return set(self._loops.copy().values())

    @property
    def running(self) -> bool:
        return self._forks == activity.forks and any(map(loops.is_alive, self.in_use))

    async def wait_ended(self) -> None:
        await self._task_ended.until(lambda: not self.running)

    def _ended(self, task: "asyncio.Task[None]") -> None:
        del self._loops[task]
        self._task_ended.notify()
        error = None if task.cancelled() else task.exception()
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if task.cancelled():
            error = RuntimeError(
                "the loader's tasks were cancelled, as happens when their event loop ends. "
                "Start a new iteration."
            )
        if error is not None and not self.cancelled:
            self._on_error(error)


def _cancel_once(task: "asyncio.Task[None]") -> None:
    if not task.cancelling():  # a second time would cut the dataset's own clean-up short
        task.cancel()


async def all_or_none(tasks: Sequence["asyncio.Task[Any]"]) -> None:
    """Wait for them in turn, so that timing can't choose the error. The rest are then cancelled."""
    try:
        for task in tasks:
            await task
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # or asyncio would log it
