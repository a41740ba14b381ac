"""Time as an event loop lives it: a stretch in which the loop was blocked doesn't count."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from time import perf_counter

from aioloader.runtime import loops
from aioloader.runtime.edge import call_on_callers_thread

_BEAT_SECONDS = 0.010
_LATE_SECONDS = 2 * _BEAT_SECONDS
_COUNTED_WHEN_LATE = 0.001  # so that a loop that is always late still reaches its timeouts


class LoopClock:
    """Notices blocking by a heartbeat that comes late. Until started, it is a plain clock.

    `on_blocked` is told when each such stretch began and ended.
    """

    def __init__(self, on_blocked: Callable[[float, float], None]) -> None:
        self._on_blocked = on_blocked
        self._blocked_seconds = 0.0
        self._last_beat = float("inf")
        self._stopped = False

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._beat()

    def stop(self) -> None:
        self._stopped = True

    def _beat(self) -> None:
        wall = perf_counter()
        if wall - self._last_beat > _LATE_SECONDS:
            self._blocked_seconds += wall - self._last_beat - _COUNTED_WHEN_LATE
            self._on_blocked(self._last_beat, wall)
        self._last_beat = wall
        if not self._stopped:
            self._loop.call_later(_BEAT_SECONDS, call_on_callers_thread, self._loop, self._relay)

    def _relay(self) -> None:
        """Under trio, it is trio's loop that a training step blocks."""
        self._beat() if loops.running_loop() else loops.call_soon(self._loop, self._beat)

    def now(self) -> float:
        wall = perf_counter()
        if wall - self._last_beat > _LATE_SECONDS:  # the late beat is about to run
            wall = self._last_beat + _COUNTED_WHEN_LATE
        return wall - self._blocked_seconds


class PausableClock:
    """Another clock, less the time for which this one was paused."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._paused_at: float | None = None
        self.paused_seconds = 0.0

    def now(self) -> float:
        return (self._now() if self._paused_at is None else self._paused_at) - self.paused_seconds

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = self._now()

    def resume(self) -> None:
        if self._paused_at is not None:
            self.paused_seconds += self._now() - self._paused_at
            self._paused_at = None


@contextlib.asynccontextmanager
async def timeout(seconds: float, now: Callable[[], float]) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, by a clock that may run slower than the loop's."""
    loop = asyncio.get_running_loop()
    deadline = now() + seconds
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (left := deadline - now()) > 0:
            timer = loop.call_later(max(left, 0.001), check)
        else:
            scope.reschedule(loop.time())

    try:
        async with asyncio.timeout(None) as scope:
            timer = loop.call_later(seconds, check)
            try:
                yield
            finally:
                timer.cancel()
    except TimeoutError:
        if scope.expired():
            raise TimeoutError(f"no reply within the timeout of {seconds:g} s") from None
        raise
