"""Tasks on several loops that are started and cancelled as one."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from aioloader.runtime import activity, loops
from aioloader.runtime.loops import Loop


class Tasks:
    """Any thread may use it. It takes no lock, so that finalizers can.

    `on_error` hears of each task that fails, or that someone else cancels, before `cancel`.
    """

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._loops: dict[object, Loop] = {}
        """By task, or by a token until the task exists."""
        self.cancelled = False
        self._forks = activity.forks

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
        if self.inherited:
            return
        for task, loop in self._loops.copy().items():
            if isinstance(task, asyncio.Task):
                loops.call_soon(loop, _cancel_once, task)

    @property
    def inherited(self) -> bool:
        """Whether they belong to the process that this one was forked from."""
        return self._forks != activity.forks

    @property
    def running(self) -> bool:
        return not self.inherited and any(map(loops.is_alive, self._loops.copy().values()))

    @property
    def stranded(self) -> bool:
        """Whether some wait on a loop that nobody runs."""
        return self.inherited or not all(map(loops.is_alive, self._loops.copy().values()))

    def _ended(self, task: "asyncio.Task[None]") -> None:
        del self._loops[task]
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
