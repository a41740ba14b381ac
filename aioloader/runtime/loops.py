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

bridges: dict[Loop | None, Any] = {}
"""The loops that stand in for trio's, each with its `Bridge`."""


def running_loop() -> Loop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def is_ours(loop: Loop) -> bool:
    return background.runs(loop) or stand_in.runs(loop)


def is_alive(loop: Loop) -> bool:
    return loop.is_running() or is_ours(loop) or loop in bridges


def is_own_cancellation(error: BaseException) -> bool:
    """Tells this task's own cancellation from a `CancelledError` that leaked from something."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and task.cancelling() > 0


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


async def wait_for_future(future: "concurrent.futures.Future[Any]") -> None:
    """Wait until it is done. `asyncio.wrap_future` would hang on a `StopIteration`."""
    loop = asyncio.get_running_loop()
    done = loop.create_future()
    future.add_done_callback(lambda _: call_soon(loop, resolve, done))
    try:
        await done
    except BaseException:
        future.cancel()
        raise
    if future.cancelled():
        raise asyncio.CancelledError


def resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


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

    threading.Thread(target=run, name="aioloader-loop", daemon=True).start()
    return outcome


def block_on(loop: Loop, coroutine: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C
