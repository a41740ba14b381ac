"""An asyncio loop that stands in for one `trio.run`, and the way back from it to trio.

anyio's portals can't be that way back: starting a call through one blocks until the other loop has
taken it, which a training step may put off for seconds.
"""

import asyncio
import contextlib
import contextvars
import math
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

import sniffio
import trio

from aioloader.runtime import loops

_of_this_run = trio.lowlevel.RunVar["Bridge | None"]("bridge", None)


def current_bridge() -> "Bridge | None":
    """None unless trio is running on this thread."""
    # `anyio.run` sets this, and our asyncio tasks would inherit it. trio itself doesn't need it.
    sniffio.current_async_library_cvar.set(None)
    try:
        bridge = _of_this_run.get()
    except RuntimeError:
        return None
    if bridge is None:
        _of_this_run.set(bridge := Bridge())
    return bridge


class Bridge:
    """Its loop ends with trio's as `asyncio.run` would: tasks are cancelled and datasets close."""

    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._trio_ends, self._ended = asyncio.Event(), trio.Event()
        self.tasks: set[TrioTask] = set()
        self.cleanups: set[Future[Any]] = set()
        self.loop = asyncio.new_event_loop()
        loops.bridges[self.loop] = self
        self._thread = threading.Thread(target=self._run, name="aioloader-bridge", daemon=True)
        self._thread.start()
        trio.lowlevel.spawn_system_task(self._end_with_trio)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.loop):
                standing_in = self.loop.create_task(self._stand_in())
                while not standing_in.done():
                    # A task that raises one of these stops the loop. Its owner reports the error.
                    with contextlib.suppress(SystemExit, KeyboardInterrupt):
                        self.loop.run_until_complete(standing_in)
        finally:
            self.call_soon(self._ended.set)

    async def _stand_in(self) -> None:
        await self._trio_ends.wait()
        while self.cleanups:  # they may be awaiting tasks on this loop, as `super().close()` does
            await loops.wait_for_future(self.cleanups.pop())

    async def _end_with_trio(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            self.loop.call_soon_threadsafe(self._trio_ends.set)
            with trio.CancelScope(shield=True):
                await self._ended.wait()
            self._thread.join()
            del loops.bridges[self.loop]
            for task in self.tasks.copy():  # or trio would wait for them for ever
                task.close()

    def call_soon(self, callback: Callable[..., object], *args: Any) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(callback, *args)

    def new_task(self) -> "TrioTask":
        self.tasks.add(task := TrioTask(self))
        return task


class TrioTask:
    """A task on trio that makes calls, one after another, for a coroutine on the bridge's loop."""

    def __init__(self, bridge: Bridge) -> None:
        self._bridge = bridge
        self._scope = trio.CancelScope(shield=True)  # `close` hooks run while trio is ending
        self._send, self._calls = trio.open_memory_channel[Any](math.inf)
        context = contextvars.copy_context()
        bridge.call_soon(lambda: trio.lowlevel.spawn_system_task(self._serve, context=context))

    async def call(
        self, function: Callable[..., Awaitable[Any]], *args: Any, cleanup: bool = False
    ) -> Any:
        """A cancellation waits until the call has ended. It is passed on, except to a `cleanup`."""
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()
        if cleanup:
            self._bridge.cleanups.add(outcome)
        self._bridge.call_soon(self._send.send_nowait, (outcome, function, args))
        try:
            await loops.wait_for_future(outcome)
        except asyncio.CancelledError:
            self._bridge.call_soon(lambda: cleanup or outcome.done() or self._scope.cancel())
            await loops.wait_for_future(outcome)
            raise
        finally:
            self._bridge.cleanups.discard(outcome)
        return outcome.result()

    def close(self) -> None:
        self._bridge.tasks.discard(self)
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
