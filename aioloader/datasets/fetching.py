"""Keeping many fetches in flight, on the loop that they belong to.

A task costs more than many fetches do. So each fetch in flight is a lane: a task that goes on to
the next fetch for as long as one may start. Results leave once per turn of the loop.
"""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Generic, TypeVar

from aioloader.datasets.readers import Reader, Wanted
from aioloader.runtime import loops
from aioloader.runtime.clock import LoopClock, timeout
from aioloader.runtime.lanes import Lanes
from aioloader.runtime.tuning import ConcurrencyTuner
from aioloader.runtime.watch import Watch
from aioloader.sample import measure

_STALL_SECONDS = 0.5
_BURST = 8  # requests in one turn of the loop, which must also keep the workers supplied
_INSTANT_SECONDS = 50e-6  # concurrency has nothing to offer such a fetch


T = TypeVar("T", bound=Wanted)


class Fetching(Generic[T]):
    """A subclass says what to fetch next and where results go. `progress` wakes it to look."""

    def __init__(
        self, tuner: ConcurrencyTuner, progress: Watch, timeout_seconds: float | None
    ) -> None:
        self._tuner = tuner
        self._progress = progress
        self._timeout = timeout_seconds
        self._busy_seconds = 0.0
        self._clock = LoopClock()
        self._on_callers_loop = not loops.is_ours(asyncio.get_running_loop())
        self._lanes = Lanes(lambda: tuner.limit, self._clock.now, progress)
        self._tasks: set[asyncio.Task[None]] = set()
        self._fetched: list[T] = []
        self._turn_ends = 0.0
        self._stopping = self._remote = False
        self._crash: BaseException | None = None
        self.events = 0
        """Changes whenever a fetch starts or ends."""

    def _ready(self) -> bool:
        """Whether `_take` is worth calling. Any thread may ask."""
        raise NotImplementedError

    def _take(self) -> tuple[Reader, list[T]] | None:
        raise NotImplementedError

    def _arrived(self, item: T) -> None:
        raise NotImplementedError

    def _hand_on(self, items: list[T], busy_seconds: float) -> None:
        raise NotImplementedError

    def _update_meters(self) -> None:
        raise NotImplementedError

    async def run(self, finished: Callable[[], bool]) -> None:
        if self._timeout is not None or self._on_callers_loop:
            self._clock.start()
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
        events = self.events
        await self._progress.wait(condition, _STALL_SECONDS if self._remote else None)
        stalled = events == self.events and self._lanes.room <= 0 and not condition()
        if stalled and self._remote:
            self._tuner.widen()

    def _can_start(self) -> bool:
        return self._lanes.room > 0 and self._ready()

    def _start_lanes(self, most: int) -> None:
        for _ in range(min(most, self._lanes.room)):
            if (request := self._take()) is None:
                break
            task = asyncio.create_task(self._lane(*request))
            task.add_done_callback(self._lane_ended)
            self._tasks.add(task)
            self._lanes.in_flight += 1
            self.events += 1
        self._update_meters()

    async def _lane(self, reader: Reader, items: list[T]) -> None:
        clock, tuner, lanes = self._clock, self._tuner, self._lanes
        lane = lanes.enter()
        ended = clock.now()
        while True:
            lane.may_leave = self._remote = reader.remote
            started = ended
            try:
                if self._timeout is None:
                    await reader.fetch(items)
                else:
                    async with timeout(self._timeout, lane.clock.now):
                        await reader.fetch(items)
            except (Exception, asyncio.CancelledError) as error:
                if loops.is_own_cancellation(error):
                    raise
                for item in items:  # a cancellation that wasn't meant for the lane is a failure too
                    item.error = error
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
            if (request := self._take()) is None:
                break
            reader, items = request
        lanes.in_flight -= 1

    def _collect(self, items: list[T]) -> None:
        for item in items:
            if item.error is None:
                try:
                    item.size, item.encoded = measure(item.value)
                except Exception as error:  # a lazy mapping that fails, or a sample within itself
                    item.error, item.value = error, None
            self._arrived(item)
        if not self._fetched:
            self._turn_ends = perf_counter() + loops.LONGEST_TURN_SECONDS
            asyncio.get_running_loop().call_soon(self._flush)
        self._fetched += items

    def _flush(self) -> None:
        items, self._fetched = self._fetched, []
        self.events += 1
        if not self._stopping:
            self._hand_on(items, self._busy_seconds)
            self._busy_seconds = 0.0
            self._update_meters()
            self._progress.notify()

    def _lane_ended(self, lane: "asyncio.Task[None]") -> None:
        self._tasks.discard(lane)
        error = None if lane.cancelled() else lane.exception()
        if error is not None or lane.cancelled():
            # asyncio has already raised Ctrl-C from the caller's loop, and once is enough.
            news = isinstance(error, Exception) or not self._on_callers_loop
            self._crash = (error if news else None) or asyncio.CancelledError()
            self._progress.notify()
