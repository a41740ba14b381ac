"""Counting the fetches in flight, among which one that only waits its turn doesn't belong.

If it counted, requests that queue for one slow host would soon fill every lane, and no other
host would be asked. So storage code wraps such a wait in `aside()`, without knowing who fetches.
"""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from aioloader.runtime.clock import PausableClock
from aioloader.runtime.watch import Watch

_MOST_ASIDE = 1024

_current: contextvars.ContextVar["_Lane | None"] = contextvars.ContextVar("lane", default=None)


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

    def enter(self) -> PausableClock:
        """Call this in the task that will fetch. The clock stands still while that task queues."""
        clock = PausableClock(self.now)
        _current.set(_Lane(self, clock, id(asyncio.current_task())))
        return clock


class _Lane(NamedTuple):
    lanes: Lanes
    clock: PausableClock
    task_id: int
    """Tasks that a fetch starts inherit the context, but not the lane."""


@contextlib.asynccontextmanager
async def aside(*, queueing: bool) -> AsyncIterator[None]:
    """Let another fetch have this one's lane meanwhile. Time spent `queueing` is no timeout."""
    lane = _current.get()
    if lane is None or lane.task_id != id(asyncio.current_task()):
        yield
        return
    lanes, clock, _ = lane
    lanes.aside += 1
    lanes.in_flight -= 1
    lanes.changed.notify()
    if queueing:
        clock.pause()
    try:
        yield
        clock.pause()
        await _wait_to_return(lanes)
    finally:
        lanes.aside -= 1
        lanes.in_flight += 1
        clock.resume()
        lanes.changed.notify()


async def _wait_to_return(lanes: Lanes) -> None:
    lanes.returning += 1
    try:
        await lanes.changed.until(lambda: lanes.in_flight < lanes.limit())
    finally:
        lanes.returning -= 1
