"""A stream's source that is an iterable, or a function that makes one. It resumes by replay."""

import asyncio
import functools
import inspect
import io
import logging
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from time import perf_counter
from typing import Any

from aioloader.display.outline import Outline, value_text
from aioloader.errors import SampleError, sample_error
from aioloader.runtime import edge, loops
from aioloader.runtime.clock import timeout
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sampling.set_epoch import announce_epoch, has_chosen_epoch
from aioloader.stages.item import Item, Mark
from aioloader.streams.flow import Buffer, Flow, filled_by
from aioloader.streams.node import Node, Pass
from aioloader.streams.ordering import one_shot_error
from aioloader.streams.sharding import require_declared
from aioloader.transforms.copying import is_users, unshared

logger = logging.getLogger("aioloader")

_END: Any = object()


def _item(value: Any, place: int, mark: Mark, copies: bool = False) -> Item:
    item = Item(place, place, value=value, mark=mark)
    try:
        item.value = unshared(value) if copies else value
    except Exception as error:  # a lazy mapping that fails, or a sample within itself
        item.fail(error)
    item.measure()
    return item


def place_to_seek(mark: Mark, rank: int, length: int) -> int:
    """The mark of a source that seeks is the rank's next place, and the source's length."""
    place: int
    place, saved = mark or (rank, length)
    if saved != length:
        raise ValueError(f"the state was saved for {saved} samples, and the source has {length}")
    return place


class SequenceSource(Node):
    """A list needs no thread, and seeks."""

    def __init__(self, samples: Sequence[Any]) -> None:
        super().__init__()
        self._samples = samples

    def describe(self) -> str:
        return "list"

    def outline(self) -> Outline:
        return Outline("Stream", f"{type(self._samples).__name__} of {len(self._samples):,}")

    def open(self, trip: Pass, mark: Mark) -> Flow:
        samples, length = self._samples, len(self._samples)
        start = place_to_seek(mark, trip.rank, length)
        for place in range(start, length, trip.world_size)[: trip.limit]:
            yield _item(samples[place], place, (place + trip.world_size, length))


class IterableSource(Node):
    """The mark is the number of items that were read."""

    has_buffer = True

    def __init__(self, source: Any, background: bool, sharded: bool | None = None) -> None:
        super().__init__()
        self._source, self.background = source, background
        self.is_function = not isinstance(source, Iterable | AsyncIterable)
        self._parameters = _place_parameters(source) if self.is_function else []
        if sharded is False and "rank" in self._parameters:
            raise ValueError("a function that takes rank splits itself: leave out sharded=False")
        self._sharded = True if "rank" in self._parameters else sharded
        self.splits_itself = bool(self._sharded)
        self._is_async = isinstance(source, AsyncIterable) or _is_async_function(source)
        self.needs_callers_loop = self._is_async and not background
        self.may_need_callers_loop = self.is_function and not background
        self.may_be_live = not isinstance(source, Collection)
        self.one_shot = isinstance(source, Iterator | AsyncIterator)
        self._was_read = self._gave_samples = False
        self._spent: object = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_spent": None}

    def describe(self) -> str:
        return "own split" if self.splits_itself else "iterable"

    def outline(self) -> Outline:
        source = self._source
        return Outline("Stream", value_text(source) if self.is_function else type(source).__name__)

    def users_iterable(self) -> object:
        return self._source

    def check_ranks(self, world_size: int) -> None:
        require_declared(self._source, self._sharded, world_size)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        if self.one_shot and self._was_read:
            raise one_shot_error("read the stream a second time")
        self._was_read = True
        pump, make = _Pump(self, trip, mark or 0), functools.partial(self.make, trip)
        loop = trip.resources.loop_for(self.background or not self._is_async)
        write = functools.partial(pump.from_loop if self._is_async else pump.from_thread, make)
        yield from filled_by(trip.resources, loop, write)

    def make(self, trip: Pass) -> Any:
        if trip.announces_epoch:
            announce_epoch(self._source, trip.epoch)
        if not self.is_function:
            return self._source
        return self._source(**{name: getattr(trip, name) for name in self._parameters})

    def prepare(self, made: Any, trip: Pass) -> None:
        """What a function makes follows the rules of a source that is given as it is."""
        if self.is_function:
            self.may_be_live = not isinstance(made, Collection)
            require_declared(made, self._sharded, trip.world_size)
            if trip.announces_epoch and not ("epoch" in self._parameters or has_chosen_epoch(made)):
                announce_epoch(made, trip.epoch)

    def note_end(self, iterator: object, samples: int) -> None:
        """A function that hands out a spent iterator would pass for an empty epoch."""
        if not samples and self._gave_samples:
            if iterator is self._spent:
                raise one_shot_error("read the stream a second time")
            logger.warning(
                "A stream's source is empty, and wasn't before. Does it read a spent iterator?"
            )
        self._spent, self._gave_samples = iterator, samples > 0 or self._gave_samples


def _is_async_function(function: Any) -> bool:
    candidates = function, type(function).__call__
    return any(inspect.isasyncgenfunction(f) or inspect.iscoroutinefunction(f) for f in candidates)


def _place_parameters(function: Any) -> list[str]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # many C functions have no signature
        return []
    bound = function.keywords if isinstance(function, functools.partial) else {}
    names = ("rank", "world_size", "epoch")
    taken = [name for name in names if name in signature.parameters and name not in bound]
    if ("rank" in taken) != ("world_size" in taken):
        raise TypeError("a source that splits itself must take both rank and world_size")
    try:
        signature.bind(**dict.fromkeys(taken))
    except TypeError as error:
        raise TypeError(f"a source function is given only {', '.join(names)}: {error}") from None
    return taken


class _Pump:
    """Reads one iterator into a buffer: on its loop if it is async, and else on one thread."""

    def __init__(self, source: IterableSource, trip: Pass, start: int) -> None:
        self._source, self._trip, self._start = source, trip, start
        self._resources, self._timeout = trip.resources, trip.resources.settings.timeout
        self._rank, self._stride = (0, 1) if source.splits_itself else (trip.rank, trip.world_size)
        self._place = self._kept = 0
        self._ran_out = False
        self._copies = is_users(source.users_iterable())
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
        except BaseException:
            buffer.abandon()
            raise
        finally:
            reading.cancel()

    def _read(self, make: Any, buffer: Buffer) -> Any:
        """Gives what `make` made, if that turns out to need a loop."""
        try:
            self._asked_at = perf_counter()
            if isinstance(made := make(), AsyncIterable | Awaitable):
                return made
            self._source.prepare(made, self._trip)
            iterator = iter(made)
        except USER_ERRORS as error:
            raise self._failure(error) from error
        try:
            while not buffer.abandoned and self._kept != self._trip.limit:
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
            while not buffer.abandoned and self._kept != self._trip.limit:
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
        place, asked_at, self._asked_at = self._place, self._asked_at, None
        if value is _END:
            self._ran_out = True
            return False
        self._resources.meters.stages["fetch"].busy_seconds += perf_counter() - (asked_at or 0.0)
        self._place += 1
        if place >= self._start and place % self._stride == self._rank:
            self._kept += 1
            # The source may fill the same array again for its next sample.
            buffer.put(_item(value, place, place + 1, self._copies))
            buffer.reader.notify()
        return True

    def _end(self, iterator: object, buffer: Buffer) -> None:
        if self._ran_out:
            self._source.note_end(iterator, self._place)
        if self._ran_out and self._place < self._start:
            raise ValueError(
                f"the state was saved after {self._start} samples, and the source has {self._place}"
            )
        buffer.end()

    def _failure(self, cause: BaseException) -> SampleError:
        """No policy can pass over it: an iterator that has raised is finished."""
        return sample_error(self._place, self._place, "fetch", cause)
