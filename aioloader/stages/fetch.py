"""The fetch stage, which keeps many fetches in flight on the loop that they belong to.

A task costs more than many fetches do. So each fetch in flight is a lane: a task that goes on to
the next fetch for as long as one may start. Results leave once per turn of the loop.
"""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from aioloader.runtime import loops
from aioloader.runtime.clock import timeout
from aioloader.runtime.lanes import Lanes
from aioloader.runtime.tuning import ConcurrencyTuner
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.runtime.watch import Watch
from aioloader.stages.item import Item
from aioloader.stages.resources import Resources

_STALL_SECONDS = 0.5
_BURST = 8  # requests in one turn of the loop, which must also keep the workers supplied
_INSTANT_SECONDS = 50e-6  # concurrency has nothing to offer such a fetch


class Demand(Protocol):
    """Says what to fetch next, and takes the results."""

    def ready(self) -> bool:
        """Whether `take` is worth calling. Any thread may ask."""

    def take(self) -> list[Item] | None:
        """The items of the next fetch, which all have one reader."""

    @property
    def arrived(self) -> Callable[[Item], None]:
        """Told of each item as soon as its size is known, which must count at the next `take`."""

    def hand_on(self, items: list[Item], busy_seconds: float) -> None: ...

    def finished(self) -> bool: ...

    def observe(self, fetching: bool) -> None:
        """Told from time to time whether any fetch is in flight."""


class Fetcher:
    """`progress` wakes it to look at `demand` again. `timed` applies the loader's timeout."""

    def __init__(
        self,
        demand: Demand,
        tuner: ConcurrencyTuner,
        progress: Watch,
        resources: Resources,
        timed: bool = True,
    ) -> None:
        self._demand, self._tuner, self._progress = demand, tuner, progress
        self._resources, self._timed = resources, timed
        self._timeout = resources.settings.timeout if timed else None
        self._on_callers_loop = not loops.is_ours(asyncio.get_running_loop())
        self._clock = resources.clock()
        self._lanes = Lanes(lambda: tuner.limit, self._clock.now, progress)
        self._tasks: set[asyncio.Task[None]] = set()
        self._fetched: list[Item] = []
        self._busy_seconds = self._turn_ends = 0.0
        self._stopping = self._remote = False
        self._crash: BaseException | None = None
        self._events = 0

    async def run(self) -> None:
        finished = self._demand.finished
        try:
            while not finished():
                if self._crash is not None:
                    raise self._crash
                # One lane goes first: if fetches never suspend, it does the work of all.
                if not self._lanes.in_flight:
                    self._start_lanes(1)
                    await asyncio.sleep(0)
                if self._lanes.in_flight or self._lanes.aside:
                    self._start_lanes(_BURST if self._remote else self._tuner.limit)
                if self._remote:
                    await asyncio.sleep(0)
                await self._wait(lambda: self._crash is not None or self._can_start() or finished())
        finally:
            self._stopping = True
            self._clock.stop()
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)

    async def _wait(self, condition: Callable[[], bool]) -> None:
        """Requests to a silent host may fill every lane, and the tuner learns only from replies."""
        events = self._events
        await self._progress.wait(condition, _STALL_SECONDS if self._remote else None)
        stalled = events == self._events and self._lanes.room <= 0 and not condition()
        if stalled and self._remote:
            self._tuner.widen()

    def _can_start(self) -> bool:
        return self._lanes.room > 0 and self._demand.ready()

    def _start_lanes(self, most: int) -> None:
        for _ in range(min(most, self._lanes.room)):
            if (items := self._demand.take()) is None:
                break
            task = asyncio.create_task(self._lane(items))
            task.add_done_callback(self._lane_ended)
            self._tasks.add(task)
            self._lanes.in_flight += 1
            self._count_event()
        self._update_meters()

    async def _lane(self, items: list[Item] | None) -> None:
        clock, tuner, lanes = self._clock, self._tuner, self._lanes
        lane = lanes.enter()
        ended = clock.now()
        while items:
            reader = items[0].reader
            lane.may_leave = self._remote = reader.remote
            started = ended
            try:
                if self._timeout is None:
                    await reader.fetch(items)
                else:
                    async with timeout(self._timeout, lane.clock.now):
                        await reader.fetch(items)
            except USER_ERRORS as error:
                if loops.is_own_cancellation(error):
                    raise
                for item in items:  # a cancellation that wasn't meant for the lane is a failure too
                    item.fail(error)
            if self._stopping:  # the dataset swallowed the cancellation
                return
            ended = clock.now()
            if ended > started:  # the clock steps back when it finds that the loop was blocked
                self._busy_seconds += ended - started
            if ended - started > _INSTANT_SECONDS:
                tuner.record(started, ended, len(items))
            self._collect(items)
            if lanes.room < 0 or perf_counter() > self._turn_ends:
                break
            items = self._demand.take()
        lanes.in_flight -= 1

    def _collect(self, items: list[Item]) -> None:
        for item in items:
            if item.error is None:
                item.measure()
            self._demand.arrived(item)
        if not self._fetched:
            self._turn_ends = perf_counter() + loops.LONGEST_TURN_SECONDS
            asyncio.get_running_loop().call_soon(self._flush)
        self._fetched += items

    def _flush(self) -> None:
        items, self._fetched = self._fetched, []
        self._count_event()
        if not self._stopping:
            self._demand.hand_on(items, self._busy_seconds)
            self._busy_seconds = 0.0
            self._update_meters()
            self._progress.notify()

    def _count_event(self) -> None:
        self._events += 1
        self._resources.meters.callers_loop_events += self._on_callers_loop

    def _update_meters(self) -> None:
        self._demand.observe(bool(self._lanes.in_flight or self._lanes.aside))
        if self._timed:
            meters = self._resources.meters
            meters.concurrency, meters.most_concurrency = self._tuner.limit, self._tuner.most

    def _lane_ended(self, lane: "asyncio.Task[None]") -> None:
        self._tasks.discard(lane)
        error = None if lane.cancelled() else lane.exception()
        if error is not None or lane.cancelled():
            # asyncio has already raised Ctrl-C from the caller's loop, and once is enough.
            news = isinstance(error, Exception) or not self._on_callers_loop
            self._crash = (error if news else None) or asyncio.CancelledError()
            self._progress.notify()
