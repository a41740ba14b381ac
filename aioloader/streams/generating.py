"""`flat_map` of a generator function, whose samples leave as they come, however many they are."""

import asyncio
import functools
import inspect
import itertools
from collections import deque

from aioloader.display.outline import Outline, value_text
from aioloader.errors import SampleError
from aioloader.stages.calls import Calls
from aioloader.stages.item import Item, Mark
from aioloader.streams.calling import Arguments, Step, call
from aioloader.streams.flattening import Flattened, part_of
from aioloader.streams.flow import LONGEST_BUFFER, Buffer, Flow, Tap, filled_by
from aioloader.streams.maps import Mapped
from aioloader.streams.node import Node, Pass
from aioloader.streams.pump import Pump, Source

_ASYNC_AT_ONCE = 32
_BEGUN_FOR_EACH_RUNNING = 4


def is_generator_function(function: object, only_async: bool = False) -> bool:
    """An object whose `__call__` is one too."""
    return any(
        inspect.isasyncgenfunction(one) or (inspect.isgeneratorfunction(one) and not only_async)
        for one in (function, type(function).__call__)
    )


class Generated(Flattened):
    has_buffer = calls_users_code = True

    def __init__(self, upstream: Node, step: Step) -> None:
        super().__init__(Mapped(upstream))
        self.step, self.awaits = step, is_generator_function(step.function, only_async=True)
        self.needs_callers_loop = self.awaits and not step.background

    def describe(self) -> str:
        return f"{self.inputs[0].describe()}.flat_map()"

    def outline(self) -> Outline:
        step = f"flat_map({value_text(self.step.function)})"
        return self.inputs[0].outline().then(step)._replace(fields=None)

    def waits_for_end(self, trip: Pass) -> bool:
        return trip.resources.settings.max_wait is None

    def wholes(self, trip: Pass, mark: Mark, used: int) -> Flow:
        async def write(buffer: Buffer) -> None:
            await _Generators(self, trip, buffer).run(self.inputs[0].open(trip, mark), used)

        loop = trip.resources.loop_for(self.step.background or not self.awaits)
        return filled_by(trip.resources, loop, write)

    def parts(self, whole: Item, used: int) -> Flow:
        if whole.error is not None:
            yield whole
            return
        numbers = itertools.count(used)
        for entry in whole.value.drain():
            yield part_of(whole, entry, next(numbers)) if isinstance(entry, Item) else entry


class _Generators:
    """Runs many, each into a buffer of its own, which is its item's value from the start.

    They start in order, so the one that the reader waits for is always running.
    """

    def __init__(self, node: Generated, trip: Pass, buffer: Buffer) -> None:
        settings, (function, _, concurrency, retries, rate_limit) = (
            trip.resources.settings,
            node.step,
        )
        self._node, self._trip, self._buffer = node, trip, buffer
        self._arguments = Arguments(node, function, trip)
        self._calls = Calls(function, settings, retries, rate_limit)
        usual = (settings.concurrency or _ASYNC_AT_ONCE) if node.awaits else settings.workers
        self._room = concurrency or usual
        self._most_begun = _BEGUN_FOR_EACH_RUNNING * self._room
        self._recent = deque[Buffer](maxlen=self._room)
        buffer.capacity = 2 * self._most_begun  # it wakes its writer when half empty

    async def run(self, flow: Flow, used: int) -> None:
        buffer, tap = self._buffer, Tap(flow, self._buffer.writer)

        def can_begin() -> bool:
            return self._room > 0 and tap.ready() and len(buffer) < self._fitting()

        try:
            async with asyncio.TaskGroup() as tasks:
                while not tap.ended:
                    await buffer.writer.until(can_begin)
                    for item in tap.take(1):
                        buffer.put(item if item.error else self._begin(item, used, tasks))
                        buffer.reader.notify()
                        used = 0
                    await asyncio.sleep(0)
                buffer.end(tap.error)
        finally:
            tap.close()

    def _fitting(self) -> int:
        """How many may have begun. Each holds a sample, however large that is."""
        budget = self._trip.resources.budget
        largest = max([samples.latest_bytes for samples in self._recent.copy()], default=0)
        fitting = budget.buffer_bytes // largest if largest else budget.first_flight
        return max(1, min(fitting, self._most_begun))

    def _begin(self, item: Item, used: int, tasks: asyncio.TaskGroup) -> Item:
        share = self._trip.resources.budget.buffer_bytes // self._most_begun
        self._recent.append(samples := Buffer(LONGEST_BUFFER, share))

        def ended(_: object) -> None:
            samples.end(RuntimeError("flat_map's generators were stopped"))  # unless it has ended
            self._room += 1
            self._buffer.writer.notify()

        self._room -= 1
        given = Item(item.index, item.source_index, value=item.value, mark=item.mark)
        tasks.create_task(self._pour(given, used, samples)).add_done_callback(ended)
        item.value = samples
        return item

    async def _pour(self, item: Item, used: int, samples: Buffer) -> None:
        """After a failure, the generator starts again, and what it has given is passed over."""
        node, calls, value = self._node, self._calls, item.value
        timeout = self._trip.resources.settings.timeout if node.awaits else None
        for attempt in calls.attempts:
            await calls.turn(attempt)
            item.value = value
            make = functools.partial(self._generator, item)
            pump = Pump(Source(), self._trip, used, itertools.count(used), timeout)
            try:
                await (pump.from_loop if node.awaits else pump.from_thread)(make, samples)
                return
            except (SampleError, ValueError) as failure:
                error, used = failure.__cause__ or failure, max(used, pump.place)
            if not calls.may_retry(error, attempt):
                break
        item.fail(error, "fetch" if node.awaits else "transform")
        samples.put(item)
        samples.end()

    def _generator(self, item: Item) -> object:
        return call(self._node.step.function, *self._arguments.of(item))
