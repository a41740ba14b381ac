"""Counting the fetches in flight, among which one that only waits its turn doesn't belong.

If it counted, requests that queue for one slow host would soon fill every lane, and no other
host would be asked. So storage code wraps such a wait in `aside()`, without knowing who fetches.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from aioloader.runtime.clock import PausableClock, timeout
from aioloader.runtime.watch import Watch

_MOST_ASIDE = 1024

_current: contextvars.ContextVar["Lane | None"] = contextvars.ContextVar("lane", default=None)


class Lanes:
    """Lives on one loop. `changed` is notified when a lane steps aside or comes back."""

    def __init__(self, limit: Callable[[], int], now: Callable[[], float], changed: Watch) -> None:
        self.limit = limit
        self.now = now
        self.changed = changed
        self.in_flight = 0
        self.aside = 0
        self.returning = 0

    @property
    def room(self) -> int:
        """How many new fetches may start. Those that are coming back go first."""
        room = self.limit() - self.in_flight - self.returning
        return room if self.aside < _MOST_ASIDE else min(room, 0)

    def enter(self) -> "Lane":
        """Call this in the task that will fetch."""
        lane = Lane(self, PausableClock(self.now), id(asyncio.current_task()))
        _current.set(lane)
        return lane


@dataclass(slots=True)
class Lane:
    lanes: Lanes
    clock: PausableClock
    """It stands still while the fetch queues."""
    task_id: int
    """Tasks that a fetch starts inherit the context, but not the lane."""
    may_leave: bool = False
    """Not in users' code, which may hold a lock that the next fetches would wait for."""


@contextlib.asynccontextmanager
async def aside(*, queueing: bool) -> AsyncIterator[None]:
    """Let another fetch have this one's lane meanwhile. Time spent `queueing` is no timeout."""
    lane = _current.get()
    if lane is None or lane.task_id != id(asyncio.current_task()):
        yield
        return
    lanes, leaves = lane.lanes, lane.may_leave
    lanes.aside += leaves
    lanes.in_flight -= leaves
    lanes.changed.notify()
    if queueing:
        lane.clock.pause()
    try:
        yield
        if leaves:
            lane.clock.pause()
            await _wait_to_return(lanes)
    finally:
        lanes.aside -= leaves
        lanes.in_flight += leaves
        lane.clock.resume()
        lanes.changed.notify()


@contextlib.asynccontextmanager
async def holding(lock: asyncio.Lock | asyncio.Semaphore) -> AsyncIterator[None]:
    """Hold a lock whose holder may step aside. Its waiters must too, or it could never return."""
    async with contextlib.AsyncExitStack() as stack:
        async with aside(queueing=True):
            await stack.enter_async_context(lock)
        yield


@contextlib.asynccontextmanager
async def timed_afresh(seconds: float | None) -> AsyncIterator[None]:
    """Within `aside`, for one of several attempts: it has a clock and a timeout of its own."""
    if seconds is None or (lane := _current.get()) is None:
        yield
        return
    paused, lane.clock = lane.clock, PausableClock(lane.lanes.now)
    try:
        async with timeout(seconds, lane.clock.now):
            yield
    finally:
        lane.clock = paused


async def _wait_to_return(lanes: Lanes) -> None:
    lanes.returning += 1
    try:
        await lanes.changed.until(lambda: lanes.in_flight < lanes.limit())
    finally:
        lanes.returning -= 1
