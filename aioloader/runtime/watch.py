"""Waiting, from any thread or loop, for a condition that other threads make true."""

import asyncio
import functools
import threading
from collections.abc import Callable

from aioloader.runtime import activity, loops


class Watch:
    """Whoever changes the watched state calls `notify`, which tests the waiters' conditions.

    Waking another thread costs far more than a test, so a waiter wakes only when its condition
    holds. Conditions must therefore be safe to test from any thread. No wake-up is lost, since a
    waiter registers before it tests, and a notifier changes the state before it looks.
    """

    def __init__(self) -> None:
        self._waiters: dict[Callable[[], None], Callable[[], object]] = {}

    def notify(self) -> None:
        if self._waiters:
            for wake, condition in self._waiters.copy().items():
                if condition() and self._waiters.pop(wake, None):
                    wake()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.wait(condition)

    async def wait(self, condition: Callable[[], object], timeout: float | None = None) -> None:
        """Return once the condition has held, or after `timeout`."""
        loop = asyncio.get_running_loop()
        woken = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, loops.resolve, woken)
        wake = functools.partial(_wake, woken)
        try:
            self._waiters[wake] = condition
            if not condition():
                await woken
        finally:
            self._waiters.pop(wake, None)
            if timer is not None:
                timer.cancel()

    def block(self, condition: Callable[[], object], timeout: float | None) -> None:
        """The blocking twin of `wait`."""
        woken = threading.Event()
        try:
            self._waiters[woken.set] = condition
            if not condition():
                with activity.resting():
                    woken.wait(timeout)
        finally:
            self._waiters.pop(woken.set, None)


def _wake(future: "asyncio.Future[None]") -> None:
    if future.get_loop() is loops.running_loop():
        loops.resolve(future)
    else:
        loops.call_soon(future.get_loop(), loops.resolve, future)
