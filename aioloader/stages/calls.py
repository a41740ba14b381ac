"""`retries` and `rate_limit`: how often a user's function is called, and called again."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter
from typing import Any

from aioloader.errors import AioloaderError, UnusableFunctionError
from aioloader.runtime import backoff, loops
from aioloader.runtime.lanes import aside, timed_afresh
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.stages.item import Item
from aioloader.stages.readers import Reader, WrappingReader
from aioloader.stages.settings import Settings

_MOST_WAKES_A_SECOND = 100  # a timer is a millisecond late, so faster calls start in small bursts
_LONGEST_SLEEP_SECONDS = 0.1
_MOST_CAUSES = 16


class Calls:
    """The calls of one function, on one loop. An option that is None is the loader's."""

    def __init__(
        self,
        function: Any,
        settings: Settings,
        retries: int | None = None,
        rate_limit: float | None = None,
    ) -> None:
        self.attempts = range(1 + (settings.retries if retries is None else retries))
        rate = rate_limit or settings.rate_limit or math.inf
        self.limits_rate = rate < math.inf
        self.are_plain = len(self.attempts) == 1 and not self.limits_rate
        self._queue = asyncio.Lock()
        if self.limits_rate:
            burst = max(1, int(rate / _MOST_WAKES_A_SECOND))
            self._span = burst / (rate - burst + 1)  # no second then holds more than `rate`
            # Each look at a bound method makes a new one.
            key = id(getattr(function, "__self__", 0)), id(getattr(function, "__func__", function))
            self._starts, self._starts_on_threads = (
                settings.latest_calls.setdefault((key, rate, where), deque(maxlen=burst))
                for where in ("loop", "threads")
            )
            self._lock = threading.Lock()

    async def turn(self, attempt: int) -> None:
        """Wait until a call may start.

        No time is booked ahead: bookings would all fall due together on a loop that was blocked.
        """
        if attempt:
            await asyncio.sleep(backoff.seconds_after(attempt))
        if self.limits_rate:
            async with self._queue:
                while (wait := self._seconds_to_wait(self._starts)) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(wait)
                self._starts.append(perf_counter())

    def turn_on_thread(self, abandoned: Callable[[], bool]) -> None:
        """Calls that had their turns may have queued for a busy worker, and come all at once."""
        while self.limits_rate and not abandoned():
            with self._lock:
                if (wait := self._seconds_to_wait(self._starts_on_threads)) <= 0:
                    self._starts_on_threads.append(perf_counter())
                    return
            time.sleep(min(wait, _LONGEST_SLEEP_SECONDS))

    def _seconds_to_wait(self, starts: deque[float]) -> float:
        return starts[0] + self._span - perf_counter() if len(starts) == starts.maxlen else 0.0

    def may_retry(self, error: BaseException, attempt: int) -> bool:
        """Our own errors are final: storage has had its retries, and damage stays."""
        cause: BaseException | None = error
        for _ in range(_MOST_CAUSES):
            if cause is None or isinstance(cause, AioloaderError | UnusableFunctionError):
                break
            cause = cause.__cause__
        return cause is None and attempt < self.attempts[-1]

    async def fetch(
        self,
        items: Sequence[Item],
        fetch: Callable[[Sequence[Item]], Awaitable[None]],
        timeout: float | None,
    ) -> None:
        """In a lane of the fetch stage. Each attempt has the whole timeout, and the waits none."""
        due = [(item, item.value) for item in items]
        async with aside(queueing=True):
            for attempt in self.attempts:
                await self.turn(attempt)
                try:
                    async with timed_afresh(timeout):
                        await fetch([item for item, _ in due])
                except USER_ERRORS as error:
                    if loops.is_own_cancellation(error):
                        raise
                    for item, _ in due:
                        item.fail(error)
                due = [(i, v) for i, v in due if i.error and self.may_retry(i.error, attempt)]
                if not due or any(item.fatal for item in items):
                    return
                for item, value in due:
                    item.value, item.error, item.stage = value, None, "fetch"


class PacedReader(WrappingReader):
    """A reader of a user's dataset, under the loader's `retries` and `rate_limit`."""

    def __init__(self, inner: Reader, calls: Calls, timeout: float | None) -> None:
        super().__init__(inner)
        self._calls, self._timeout = calls, timeout

    async def fetch(self, items: Sequence[Item]) -> None:
        await self._calls.fetch(items, self._inner.fetch, self._timeout)
        self.size = 1 if self._calls.limits_rate else self._inner.size
