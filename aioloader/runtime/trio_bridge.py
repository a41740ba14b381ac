"""An asyncio loop that stands in for one `trio.run`, and the way back from it to trio.

anyio's portals can't be that way back: starting a call through one blocks until the other loop has
taken it, which a training step may put off for seconds.
"""

import asyncio
import contextlib
import contextvars
import math
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import anyio
import anyio.lowlevel
import sniffio
import trio

from aioloader.runtime import loops

_of_this_run: "anyio.lowlevel.RunVar[Bridge | None]" = anyio.lowlevel.RunVar("bridge", None)


def current_bridge() -> "Bridge | None":
    """None unless trio is running on this thread."""
    try:
        bridge = _of_this_run.get()
    except anyio.NoEventLoopError:
        return None
    # `anyio.run` sets this, and our asyncio tasks would inherit it. trio itself doesn't need it.
    sniffio.current_async_library_cvar.set(None)
    if bridge is None:
        _of_this_run.set(bridge := Bridge())
    return bridge


class Bridge:
    """Its loop ends with trio's as `asyncio.run` would: tasks are cancelled and datasets close."""

    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._trio_ends = asyncio.Event()
        started: Future[loops.Loop] = Future()

        async def stand_in() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._trio_ends.wait()

        self._ended = loops.run_apart(stand_in())
        self.loop = started.result()
        loops.bridges[self.loop] = self
        trio.lowlevel.spawn_system_task(self._end_with_trio)

    async def _end_with_trio(self) -> None:
        try:
            await anyio.sleep_forever()
        finally:
            ended = anyio.Event()
            self._ended.add_done_callback(lambda _: self.call_soon(ended.set))
            self.loop.call_soon_threadsafe(self._trio_ends.set)
            with anyio.CancelScope(shield=True):
                await ended.wait()
            del loops.bridges[self.loop]

    def call_soon(self, callback: Callable[..., object], *args: Any) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(callback, *args)

    def new_task(self) -> "TrioTask":
        return TrioTask(self)


class TrioTask:
    """A task on trio that makes calls, one after another, for a coroutine on the bridge's loop."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._scope = trio.CancelScope(shield=True)  # `close` hooks run while trio is ending
        self._send, self._calls = trio.open_memory_channel[Any](math.inf)
        context = contextvars.copy_context()
        bridge.call_soon(lambda: trio.lowlevel.spawn_system_task(self._serve, context=context))

    async def call(self, function: Callable[..., Awaitable[Any]], *args: Any) -> Any:
        """A cancellation is passed on, and waits until the call has cleaned up."""
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()
        self._bridge.call_soon(self._send.send_nowait, (outcome, function, args))
        try:
            await loops.wait_for_future(outcome)
        except asyncio.CancelledError:
            self._bridge.call_soon(self._scope.cancel)
            await loops.wait_for_future(outcome)
            raise
        return outcome.result()

    def close(self) -> None:
        self._bridge.call_soon(self._send.close)

    async def _serve(self) -> None:
        with self._scope, contextlib.suppress(trio.EndOfChannel):
            while True:
                # A nursery that the last call left open must raise within a call, and not here.
                with trio.CancelScope(shield=True):
                    outcome, function, args = await self._calls.receive()
                try:
                    outcome.set_result(await function(*args))
                except BaseException as error:
                    outcome.set_exception(error)
