"""A stream's source that is an iterable, or a function that makes one. It resumes by replay."""

import asyncio
import functools
import inspect
import io
import logging
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable, Iterator, Sequence
from time import perf_counter
from typing import Any

from aioloader.datasets.streams.flow import Buffer, Element, Flow, Mark
from aioloader.datasets.streams.node import Node, Pass
from aioloader.datasets.streams.ordering import one_shot_error
from aioloader.datasets.streams.sharding import require_declared
from aioloader.errors import SampleError, sample_error
from aioloader.runtime import loops
from aioloader.runtime.clock import LoopClock, timeout
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sample import measure
from aioloader.sampling.set_epoch import announce_epoch, has_chosen_epoch
from aioloader.transforms.copying import is_users, unshared

logger = logging.getLogger("aioloader")

_END: Any = object()


def _element(value: Any, place: int, mark: Mark, copies: bool = False) -> Element:
    element = Element(value, mark, place, place)
    try:
        if copies:
            element.value = unshared(value)
        element.size, element.encoded = measure(value)
    except Exception as error:  # a lazy mapping that fails, or a sample within itself
        element.fail(error, "fetch")
    return element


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

    def open(self, trip: Pass, mark: Mark) -> Flow:
        samples, length = self._samples, len(self._samples)
        start = place_to_seek(mark, trip.rank, length)
        for place in range(start, length, trip.world_size)[: trip.limit]:
            yield _element(samples[place], place, (place + trip.world_size, length))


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
        self.one_shot = isinstance(source, Iterator | AsyncIterator)
        self._was_read = self._gave_samples = False
        self._spent: object = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_spent": None}

    def describe(self) -> str:
        return "own split" if self.splits_itself else "iterable"

    def users_iterable(self) -> object:
        return self._source

    def check_ranks(self, world_size: int) -> None:
        require_declared(self._source, self._sharded, world_size)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        if self.one_shot and self._was_read:
            raise one_shot_error("read the stream a second time")
        self._was_read = True
        pump = _Pump(self, trip, mark or 0)
        if self._is_async:
            write = functools.partial(pump.from_loop, functools.partial(self.make, trip))
            yield from trip.scope.filled_by(trip.scope.loop_for(self.background), write)
        else:
            yield from trip.scope.filled_by(loops.background.loop, pump.from_thread)

    def make(self, trip: Pass) -> Any:
        if trip.announces_epoch:
            announce_epoch(self._source, trip.epoch)
        if not self.is_function:
            return self._source
        return self._source(**{name: getattr(trip, name) for name in self._parameters})

    def prepare(self, made: Any, trip: Pass) -> None:
        """What a function makes follows the rules of a source that is given as it is."""
        if self.is_function:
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
        self._source, self._trip, self._scope, self._start = source, trip, trip.scope, start
        self._rank, self._stride = (0, 1) if source.splits_itself else (trip.rank, trip.world_size)
        self._place = self._kept = 0
        self._ran_out = False
        self._copies = is_users(source.users_iterable())
        self._asked_at: float | None = None

    async def from_thread(self, buffer: Buffer) -> None:
        await self._on_thread(functools.partial(self._source.make, self._trip), buffer)

    async def _on_thread(self, make: Any, buffer: Buffer) -> None:
        seconds = self._scope.limits.timeout
        reading = asyncio.ensure_future(self._scope.readers.run(self._read, make, buffer))
        try:
            while not (await asyncio.wait([reading], timeout=seconds and seconds / 8))[0]:
                asked_at = self._asked_at
                if seconds and asked_at is not None and perf_counter() - asked_at > seconds:
                    raise self._failure(
                        TimeoutError(f"no sample within the timeout of {seconds:g} s")
                    )
            if (made := reading.result()) is not None:
                loop = self._scope.loop_for(self._source.background)
                self._scope.start(buffer, loop, functools.partial(self.from_loop, lambda: made))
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

    async def from_loop(self, make: Any, buffer: Buffer) -> None:
        try:
            made = make()
            made = (
                await made
                if isinstance(made, Awaitable) and not isinstance(made, AsyncIterable)
                else made
            )
            if isinstance(made, AsyncIterable):
                self._source.prepare(made, self._trip)
        except Exception as error:
            raise self._failure(error) from error
        if not isinstance(made, AsyncIterable):
            return await self._on_thread(lambda: made, buffer)
        iterator, clock = aiter(made), LoopClock()
        clock.start()
        try:
            await self._read_async(iterator, clock, buffer)
        except USER_ERRORS as error:
            if loops.is_own_cancellation(error):
                raise
            raise self._failure(error) from error
        finally:
            clock.stop()
            if inspect.isasyncgen(iterator):
                await iterator.aclose()
        return self._end(iterator, buffer)

    async def _read_async(
        self, iterator: AsyncIterator[Any], clock: LoopClock, buffer: Buffer
    ) -> None:
        scope, seconds = self._scope, self._scope.limits.timeout
        on_callers_loop = not loops.is_ours(asyncio.get_running_loop())
        turn_ends = 0.0
        while not buffer.abandoned and self._kept != self._trip.limit:
            self._asked_at = perf_counter()
            if seconds is None:
                value = await anext(iterator, _END)
            else:
                async with timeout(seconds, clock.now):
                    value = await anext(iterator, _END)
            if not self._keep(value, buffer):
                break
            scope.events += on_callers_loop
            if not buffer.has_room() or perf_counter() > turn_ends:
                if on_callers_loop:
                    scope.note_blocking(clock)
                await (
                    asyncio.sleep(0)
                    if buffer.has_room()
                    else buffer.writer.until(buffer.wants_more)
                )
                turn_ends = perf_counter() + loops.LONGEST_TURN_SECONDS

    def _keep(self, value: Any, buffer: Buffer) -> bool:
        """False at the end."""
        place, asked_at, self._asked_at = self._place, self._asked_at, None
        if value is _END:
            self._ran_out = True
            return False
        self._scope.meters.stages["fetch"].busy_seconds += perf_counter() - (asked_at or 0.0)
        self._place += 1
        if place >= self._start and place % self._stride == self._rank:
            self._kept += 1
            # The source may fill the same array again for its next sample.
            buffer.put(_element(value, place, place + 1, self._copies))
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
