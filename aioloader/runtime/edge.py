"""The caller's edge: which loop a caller is on, and how calls cross to and from it.

The engine runs on asyncio. For a caller on trio, an asyncio loop on another thread stands in as
"the caller's loop", and hands the caller's own coroutines back to trio. See `trio_bridge`.
"""

import asyncio
import contextlib
import functools
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

import anyio

from aioloader.runtime import loops
from aioloader.runtime.loops import Loop

T = TypeVar("T")
P = ParamSpec("P")


def callers_loop() -> Loop | None:
    """The running asyncio loop, or the one that stands in for trio's. None in plain code."""
    loop = loops.running_loop()
    if loop is None and "trio" in sys.modules:
        from aioloader.runtime.trio_bridge import current_bridge

        return bridge.loop if (bridge := current_bridge()) else None
    return loop


def current_loop() -> Loop:
    """As `callers_loop`, for a coroutine."""
    return callers_loop() or asyncio.get_running_loop()


async def on_asyncio(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await one of our coroutines, from asyncio or from trio."""
    if loops.running_loop() is not None:
        return await coroutine
    return await run_to_the_end_on(current_loop(), coroutine)


def any_loop(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make a public coroutine function of ours work under trio too."""

    @functools.wraps(method)
    async def call(*args: P.args, **options: P.kwargs) -> T:
        return await on_asyncio(method(*args, **options))

    return call


def shielded(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """As `any_loop`, for one that closes: in a cancelled scope, it would stop at once."""

    @functools.wraps(method)
    async def call(*args: P.args, **options: P.kwargs) -> T:
        with anyio.CancelScope(shield=True):
            return await on_asyncio(method(*args, **options))
        raise AssertionError("nothing cancels that scope")

    return call


async def run_to_the_end_on(loop: Loop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Await a coroutine on another loop. A cancellation waits until it has cleaned up."""
    home, ended = current_loop(), anyio.Event()
    call_back = loops.call_soon if loops.running_loop() else call_on_callers_thread
    tasks: list[asyncio.Task[T]] = []

    def start() -> None:
        tasks.append(loop.create_task(coroutine))
        tasks[0].add_done_callback(report)

    def report(task: "asyncio.Task[T]") -> None:
        _ = task.cancelled() or task.exception()  # or asyncio would log it after a cancellation
        call_back(home, ended.set)

    loop.call_soon_threadsafe(start)
    try:
        await ended.wait()
    finally:
        if not ended.is_set():
            loops.call_soon(loop, lambda: tasks[0].cancel())
            with anyio.CancelScope(shield=True):
                await ended.wait()
    return tasks[0].result()


def call_on_callers_thread(loop: Loop, callback: Callable[[], object]) -> None:
    """From any thread, as `call_soon`, but on trio itself if `loop` stands in for it."""
    bridge = loops.bridges.get(loop)
    loops.call_soon(loop, callback) if bridge is None else bridge.call_soon(callback)


@contextlib.contextmanager
def users_task() -> Iterator[Callable[..., Awaitable[Any]]]:
    """Gives `call(function, *args)`, which awaits users' coroutine functions, all in one task.

    One task, because a generator or an `open` may hold a trio nursery from one call to the next.
    With `cleanup=True`, the call is not cut short when trio ends.
    """
    if (bridge := loops.bridges.get(asyncio.get_running_loop())) is None:
        yield lambda function, *args, cleanup=False: function(*args)
    else:
        with contextlib.closing(bridge.new_task()) as task:
            yield task.call


async def call_user(function: Callable[..., Awaitable[T]], *args: Any) -> T:
    """Await a user's coroutine function where it belongs: on trio, if this loop stands in."""
    if loops.running_loop() not in loops.bridges:
        return await function(*args)
    with users_task() as call:
        result: T = await call(function, *args)
        return result


def loop_for_blocking_call(call: str, instead: str, *, needs_callers_loop: bool) -> Loop:
    """The loop that works for a caller who is about to block. Raises where that would deadlock."""
    if loops.background.runs(loops.running_loop()):
        raise RuntimeError(
            f"{call} would block aioloader's background loop, which has to do the work. "
            f"Use {instead}."
        )
    in_a_loop = callers_loop() is not None  # first, since it also corrects what sniffio will say
    if not needs_callers_loop:
        return loops.background.loop
    if in_a_loop:
        raise blocked_loop_error(call, instead)
    return loops.stand_in.loop


def blocked_loop_error(call: str, instead: str) -> RuntimeError:
    return RuntimeError(
        f"{call} would block the running event loop, on which the data's coroutines run. Use "
        f"{instead}, or set `background = True` on the dataset or stream, which then makes its own "
        "clients."
    )
