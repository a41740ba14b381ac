"""The fetch stage, which runs on the dataset's own loop.

A task costs more than many fetches do. So each fetch in flight is a lane: a task that goes on to
the next fetch for as long as one may start. Results leave once per turn of the loop.
"""

import asyncio
from collections.abc import Callable
from time import perf_counter

from aioloader.pipeline.admission import Admission
from aioloader.pipeline.meters import Meters
from aioloader.pipeline.read_ahead import ReadAhead
from aioloader.pipeline.readers import Reader
from aioloader.pipeline.work import Item
from aioloader.runtime import loops
from aioloader.runtime.clock import LoopClock, timeout
from aioloader.runtime.lanes import Lanes
from aioloader.runtime.tuning import ConcurrencyTuner
from aioloader.runtime.watch import Watch
from aioloader.sample import measure

_INSTANT_SECONDS = 50e-6  # concurrency has nothing to offer such a fetch
_LONGEST_TURN_SECONDS = 0.002  # a `get` that never suspends must not keep the loop to itself


class Fetcher:
    def __init__(
        self,
        admission: Admission,
        tuner: ConcurrencyTuner,
        read_ahead: ReadAhead,
        progress: Watch,
        meters: Meters,
        timeout_seconds: float | None,
        hand_on: Callable[[list[Item]], None],
    ) -> None:
        self._admission = admission
        self._tuner = tuner
        self._read_ahead = read_ahead
        self._progress = progress
        self._meters = meters
        self._meter = meters.stages["fetch"]
        self._timeout = timeout_seconds
        self._hand_on = hand_on
        self._clock = LoopClock()
        self._on_callers_loop = not loops.is_ours(asyncio.get_running_loop())
        self._lanes = Lanes(lambda: tuner.limit, self._clock.now, progress)
        self._tasks: set[asyncio.Task[None]] = set()
        self._fetched: list[Item] = []
        self._turn_ends = 0.0
        self._stopping = False
        self._crashed = False
        self._crash: BaseException = asyncio.CancelledError()
        self.events = 0
        """Changes whenever a fetch starts or ends."""

    async def run(self, finished: Callable[[], bool]) -> None:
        """Fetch until `finished`: substitutes may be asked for after the plan has run out."""
        if self._timeout is not None or self._on_callers_loop:
            self._clock.start()
        try:
            while not finished():
                if self._crashed:
                    raise self._crash
                # One lane goes first: if fetches never suspend, it does the work of all.
                if not self._lanes.in_flight:
                    self._start_lanes(1)
                    await asyncio.sleep(0)
                if self._lanes.in_flight or self._lanes.aside:
                    self._start_lanes(self._tuner.limit)
                await self._progress.until(lambda: self._crashed or self._can_start() or finished())
        finally:
            self._stopping = True
            self._clock.stop()
            self._meter.working.set(False)
            self._meter.held_back.set(False)
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)

    def _can_start(self) -> bool:
        return self._lanes.room > 0 and self._admission.ready()

    def _start_lanes(self, most: int) -> None:
        for _ in range(min(most, self._lanes.room)):
            if (request := self._admission.take()) is None:
                break
            task = asyncio.create_task(self._lane(*request))
            task.add_done_callback(self._lane_ended)
            self._tasks.add(task)
            self._lanes.in_flight += 1
            self.events += 1
        self._update_meters()

    async def _lane(self, reader: Reader, items: list[Item]) -> None:
        clock, tuner, meter, lanes = self._clock, self._tuner, self._meter, self._lanes
        lane = lanes.enter()
        ended = clock.now()
        while True:
            started = ended - lane.paused_seconds
            try:
                if self._timeout is None:
                    await reader.fetch(items)
                else:
                    async with timeout(self._timeout, lane.now):
                        await reader.fetch(items)
            except (Exception, asyncio.CancelledError) as error:
                if loops.is_own_cancellation(error):
                    raise
                for item in items:  # a cancellation that wasn't meant for the lane is a failure too
                    item.error = error
            if self._stopping:  # the dataset swallowed the cancellation
                return
            started, ended = started + lane.paused_seconds, clock.now()
            if ended > started:  # the clock steps back when it finds that the loop was blocked
                meter.busy_seconds += ended - started
            if ended - started > _INSTANT_SECONDS:
                tuner.record(started, ended, len(items))
            self._collect(items)
            if lanes.room < 0 or perf_counter() > self._turn_ends:
                break
            if (request := self._admission.take()) is None:
                break
            reader, items = request
        lanes.in_flight -= 1

    def _collect(self, items: list[Item]) -> None:
        for item in items:
            if item.error is None:
                try:
                    item.size, item.encoded = measure(item.value)
                except Exception as error:  # a lazy mapping that fails, or a sample within itself
                    item.fail(error)
            self._read_ahead.fetched(item)
        if not self._fetched:
            self._turn_ends = perf_counter() + _LONGEST_TURN_SECONDS
            asyncio.get_running_loop().call_soon(self._flush)
        self._fetched += items

    def _flush(self) -> None:
        items, self._fetched = self._fetched, []
        self.events += 1
        self._meter.items += len(items)
        if not self._stopping:
            self._hand_on(items)
            self._update_meters()
            self._progress.notify()

    def _lane_ended(self, lane: "asyncio.Task[None]") -> None:
        self._tasks.discard(lane)
        error = None if lane.cancelled() else lane.exception()
        if error is not None or lane.cancelled():
            # asyncio has already raised Ctrl-C from the loop, and once is enough.
            self._crash = error if isinstance(error, Exception) else self._crash
            self._crashed = True
            self._progress.notify()

    def _update_meters(self) -> None:
        meters, read_ahead = self._meters, self._read_ahead
        busy = self._lanes.in_flight or self._lanes.aside or self._admission.ready()
        working = bool(busy) and not read_ahead.backed_up
        self._meter.working.set(working)
        self._meter.held_back.set(not working and not self._admission.drained)
        read_ahead.fetch_seconds = self._tuner.latency
        meters.concurrency, meters.most_concurrency = self._tuner.limit, self._tuner.most
        meters.memory_was_full = read_ahead.memory_was_full
        if self._on_callers_loop:
            meters.callers_loop_blocked_seconds = self._clock.blocked_seconds
