"""Long-lived event loops, and ways to call from one loop or thread into another."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeAlias, TypeVar

from aioloader.runtime import activity

T = TypeVar("T")
Loop: TypeAlias = asyncio.AbstractEventLoop

LONGEST_TURN_SECONDS = 0.002
"""For which code that never suspends may keep a loop to itself."""
_EXIT_GRACE_SECONDS = 0.5

_spawned: set["asyncio.Task[None]"] = set()


class LoopThread:
    """An event loop on a daemon thread, started on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._forget()
        activity.after_fork(self._forget)
        activity.pause_at_fork(self._call_if_running)
        atexit.register(self._wind_down)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._loop: Loop | None = None
        self._thread_id: int | None = None

    def _call_if_running(self, callback: Callable[[], None]) -> int | None:
        if self._loop is not None:
            self._loop.call_soon_threadsafe(callback)
        return self._thread_id

    @property
    def loop(self) -> Loop:
        with self._lock:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                running = threading.Event()
                loop.call_soon(running.set)
                thread = threading.Thread(target=_serve, args=(loop,), name=self._name, daemon=True)
                thread.start()
                running.wait()
                self._loop, self._thread_id = loop, thread.ident
            return self._loop

    def runs(self, loop: Loop | None) -> bool:
        return loop is not None and loop is self._loop

    def _wind_down(self) -> None:
        if self._loop is not None:
            finished = asyncio.run_coroutine_threadsafe(_end_all_work(), self._loop)
            concurrent.futures.wait([finished], _EXIT_GRACE_SECONDS)
            activity.wait_while_computing(lambda: not finished.done())


def _serve(loop: Loop) -> None:
    while True:
        # A task that raises one of these stops the loop. The task's owner reports the error.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


async def _end_all_work() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        if not task.cancelling():
            task.cancel()
    while others:  # as they end, they start others that close their datasets
        await asyncio.gather(*others, return_exceptions=True)
        await asyncio.sleep(0)
        others = asyncio.all_tasks() - {asyncio.current_task()}
    await asyncio.get_running_loop().shutdown_asyncgens()


background = LoopThread("aioloader-background")
"""Runs the stages and the built-in datasets, so that a blocking training step can't stall them."""

stand_in = LoopThread("aioloader-stand-in")
"""The caller's loop for a caller that has none. Users' code that blocks it spares the stages."""


def running_loop() -> Loop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_ours(loop: Loop) -> bool:
    return background.runs(loop) or stand_in.runs(loop)


def is_alive(loop: Loop) -> bool:
    return loop.is_running() or is_ours(loop)


def being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def is_own_cancellation(error: BaseException) -> bool:
    """False for a `CancelledError` that only leaked from something that this task awaited."""
    return isinstance(error, asyncio.CancelledError) and being_cancelled()


def call_soon(loop: Loop, callback: Callable[..., object], *args: Any) -> None:
    """Schedule from any thread. Does nothing once the loop has closed."""
    with contextlib.suppress(RuntimeError):
        if running_loop() is loop:
            loop.call_soon(callback, *args)
        else:
            loop.call_soon_threadsafe(callback, *args)


def spawn(coroutine: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
    """Start a task that is kept until it ends. A loop holds its tasks only weakly."""
    task = asyncio.create_task(coroutine)
    _spawned.add(task)
    task.add_done_callback(_spawned.discard)
    return task


async def run_on(loop: Loop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine that has to run on `loop`. Cancellation is passed on."""
    if loop is asyncio.get_running_loop():
        return await coroutine
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))


async def run_to_the_end_on(loop: Loop, coroutine: Coroutine[Any, Any, T]) -> T:
    """As `run_on`, but a cancellation waits until the coroutine has cleaned up."""
    ended: concurrent.futures.Future[T] = concurrent.futures.Future()
    ended.set_running_or_notify_cancel()
    tasks: list[asyncio.Task[T]] = []

    def pass_on(task: "asyncio.Task[T]") -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        ended.set_result(task.result()) if error is None else ended.set_exception(error)

    def start() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(pass_on)

    loop.call_soon_threadsafe(start)
    outcome = asyncio.wrap_future(ended)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        call_soon(loop, lambda: tasks[0].cancel())
        await asyncio.gather(outcome, return_exceptions=True)
        raise
    return outcome.result()


async def close_all(closers: Iterable[Callable[[], Awaitable[object]]]) -> None:
    """In order, and each even if an earlier one raises."""
    async with contextlib.AsyncExitStack() as stack:
        for close in reversed(list(closers)):
            stack.push_async_callback(close)


def run_apart(coroutine: Coroutine[Any, Any, T]) -> "concurrent.futures.Future[T]":
    """Run it on a loop and a daemon thread of its own, so that any thread may block for it."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()  # several may wait for it, so none can cancel it

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(coroutine))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="aioloader-scan", daemon=True).start()
    return outcome


def loop_for_blocking_call(call: str, instead: str, *, needs_callers_loop: bool) -> Loop:
    """The loop that works for a caller who is about to block. Raises where that would deadlock."""
    current = running_loop()
    if background.runs(current):
        raise RuntimeError(
            f"{call} would block aioloader's background loop, which has to do the work. "
            f"Use {instead}."
        )
    if not needs_callers_loop:
        return background.loop
    if current is not None:
        raise blocked_loop_error(call, instead)
    return stand_in.loop


def blocked_loop_error(call: str, instead: str) -> RuntimeError:
    return RuntimeError(
        f"{call} would block the running event loop, on which the data's coroutines run. Use "
        f"{instead}, or set `background = True` on the dataset or stream, which then makes its own "
        "clients."
    )


def block_on(loop: Loop, coroutine: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C
