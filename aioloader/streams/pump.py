"""Reading a source's iterator into a buffer, on its loop or on a thread."""

import asyncio
import functools
import inspect
import io
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterator,
)
from time import perf_counter
from typing import Any

from aioloader.errors import SampleError, sample_error
from aioloader.runtime import edge, loops
from aioloader.runtime.clock import timeout
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.stages.item import Item, Mark
from aioloader.streams.flow import Buffer
from aioloader.streams.node import Pass
from aioloader.transforms.copying import unshared

_END: Any = object()


def item_of(value: Any, place: int, mark: Mark, copies: bool = False) -> Item:
    item = Item(place, place, value=value, mark=mark, reach=mark)
    try:
        item.value = unshared(value) if copies else value
    except Exception as error:  # a lazy mapping that fails, or a sample within itself
        item.fail(error)
    item.measure()
    return item


class Source:
    """What a pump asks of the owner of its iterator. These answers are a generator's."""

    is_function = background = False
    refills_samples = True
    """It may fill the same array again for its next sample."""

    def make_in_process(self, trip: Pass, abandoned: Callable[[], bool]) -> Any:
        return None

    def prepare(self, made: Any, trip: Pass) -> None: ...

    def note_end(self, iterator: object, samples: int) -> None: ...


class Pump:
    """Reads one iterator into a buffer: on its loop if it is async, and else on one thread.

    It keeps the samples at `places`. The iterator had at least `start` when a state was saved.
    """

    def __init__(
        self, source: Source, trip: Pass, start: int, places: Iterator[int], timeout: float | None
    ) -> None:
        self._source, self._trip, self._start = source, trip, start
        self._resources, self._timeout = trip.resources, timeout
        self._places, self._wanted = places, next(places, None)
        self.place = 0
        self._ran_out = False
        self._asked_at: float | None = None

    async def from_thread(self, make: Callable[[], Any], buffer: Buffer) -> None:
        seconds = left = self._timeout
        reading = asyncio.ensure_future(self._resources.readers.run(self._read, make, buffer))
        try:
            while not (await asyncio.wait([reading], timeout=left))[0] and seconds:
                now = perf_counter()
                if (left := (self._asked_at or now) + seconds - now) <= 0:
                    message = f"no sample within the timeout of {seconds:g} s"
                    raise self._failure(TimeoutError(message))
            if (made := reading.result()) is not None:
                loop = self._resources.loop_for(self._source.background)
                buffer.add_writer(loop, functools.partial(self.from_loop, lambda: made))
        finally:
            if not reading.done() or reading.cancelled():  # its thread goes on
                buffer.abandon()
            reading.cancel()

    def _read(self, make: Any, buffer: Buffer) -> Any:
        """Gives what `make` made, if that turns out to need a loop."""
        try:
            made = self._source.make_in_process(self._trip, lambda: buffer.abandoned)
            if made is None:
                self._asked_at = perf_counter()
                if isinstance(made := make(), AsyncIterable | Awaitable):
                    return made
                self._source.prepare(made, self._trip)
            iterator = iter(made)
        except USER_ERRORS as error:
            raise self._failure(error) from error
        try:
            while not buffer.abandoned and self._wanted is not None:
                self._asked_at = perf_counter()
                value = next(iterator, _END)
                if not self._keep(value, buffer):
                    break
                if not buffer.has_room():
                    while not buffer.wants_more():
                        buffer.writer.block(buffer.wants_more, None)
        except USER_ERRORS as error:
            raise self._failure(error) from error
        finally:
            if inspect.isgenerator(iterator):
                iterator.close()
            elif self._source.is_function and isinstance(made, io.IOBase):
                made.close()
        return self._end(iterator, buffer)

    async def from_loop(self, make: Callable[[], Any], buffer: Buffer) -> None:
        with edge.users_task() as call:
            try:
                made = await call(self._made, make)
                if is_async := isinstance(made, AsyncIterable):
                    await self._read_async(made := aiter(made), call, buffer)
            except USER_ERRORS as error:
                if loops.is_own_cancellation(error):
                    raise
                raise self._failure(error) from error
        self._end(made, buffer) if is_async else await self.from_thread(lambda: made, buffer)

    async def _made(self, make: Callable[[], Any]) -> Any:
        if isinstance(made := make(), Awaitable) and not isinstance(made, AsyncIterable):
            made = await made
        if isinstance(made, AsyncIterable):
            self._source.prepare(made, self._trip)
        return made

    async def _read_async(
        self, iterator: AsyncIterator[Any], call: Callable[..., Awaitable[Any]], buffer: Buffer
    ) -> None:
        clock, turn_ends = self._resources.clock(), 0.0
        on_callers_loop = not loops.is_ours(asyncio.get_running_loop())
        try:
            while not buffer.abandoned and self._wanted is not None:
                self._asked_at = perf_counter()
                if self._timeout is None:
                    value = await call(anext, iterator, _END)
                else:
                    async with timeout(self._timeout, clock.now):
                        value = await call(anext, iterator, _END)
                if not self._keep(value, buffer):
                    break
                self._resources.meters.callers_loop_events += on_callers_loop
                if not (room := buffer.has_room()) or perf_counter() > turn_ends:
                    await (asyncio.sleep(0) if room else buffer.writer.until(buffer.wants_more))
                    turn_ends = perf_counter() + loops.LONGEST_TURN_SECONDS
        finally:
            clock.stop()
            if inspect.isasyncgen(iterator):
                try:
                    await call(iterator.aclose, cleanup=True)
                except* GeneratorExit:  # a nursery or a task group wraps it
                    pass

    def _keep(self, value: Any, buffer: Buffer) -> bool:
        """False at the end."""
        place, asked_at, self._asked_at = self.place, self._asked_at, None
        if value is _END:
            self._ran_out = True
            return False
        self._resources.meters.stages["fetch"].busy_seconds += perf_counter() - (asked_at or 0.0)
        self.place += 1
        if place == self._wanted:
            self._wanted = next(self._places, None)
            buffer.put(item_of(value, place, place + 1, self._source.refills_samples))
            buffer.reader.notify()
        return True

    def _end(self, iterator: object, buffer: Buffer) -> None:
        if self._ran_out:
            self._source.note_end(iterator, self.place)
        if self._ran_out and self.place < self._start:
            raise ValueError(
                f"the state was saved after {self._start} samples, and the source has {self.place}"
            )
        buffer.end()

    def _failure(self, cause: BaseException) -> SampleError:
        """No policy can pass over it: an iterator that has raised is finished."""
        return sample_error(self.place, self.place, "fetch", cause)
