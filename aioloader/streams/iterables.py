"""A stream's source that is an iterable, or a function that makes one. It resumes by replay."""

import functools
import inspect
import itertools
import logging
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from typing import Any

from aioloader.display.outline import Outline, value_text
from aioloader.errors import UnusableFunctionError
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sampling.seeds import global_seed
from aioloader.sampling.set_epoch import announce_epoch, has_chosen_epoch
from aioloader.stages.item import Mark
from aioloader.streams.flow import Flow, filled_by
from aioloader.streams.in_process import read_in_process
from aioloader.streams.node import Node, Pass
from aioloader.streams.ordering import one_shot_error
from aioloader.streams.past import Share, passed
from aioloader.streams.pump import Pump, Source, item_of
from aioloader.streams.sharding import require_declared
from aioloader.transforms.copying import is_users

logger = logging.getLogger("aioloader")


def seeking(trip: Pass, mark: Mark, length: int) -> tuple[Share, int]:
    """For a source that seeks: this rank's share, and the place to go on from.

    The mark is the latest place plus the number of ranks, and the source's length.
    """

    def place_of(mark: Mark) -> int:
        if mark[1] != length:
            raise ValueError(
                f"the state was saved for {mark[1]} samples, and the source has {length}"
            )
        return int(mark[0])

    return Share(trip.rank, trip.world_size, trip.past, place_of), passed(mark, place_of)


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
        share, start = seeking(trip, mark, length)
        for place in itertools.islice(share.each(start, length), trip.limit):
            yield item_of(samples[place], place, (place + trip.world_size, length))


class IterableSource(Node, Source):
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
        self.refills_samples = is_users(source)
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

    def why_not_elastic(self, ranks_change: bool) -> str | None:
        if not (ranks_change and self.splits_itself):
            return None
        return "its source splits itself, so only it knows which samples each rank has had."

    def open(self, trip: Pass, mark: Mark) -> Flow:
        if self.one_shot and self._was_read:
            raise one_shot_error("read the stream a second time")
        self._was_read = True
        rank, world_size = (0, 1) if self.splits_itself else (trip.rank, trip.world_size)
        places = itertools.islice(
            Share(rank, world_size, trip.past, int).each(mark or 0), trip.limit
        )
        pump = Pump(self, trip, mark or 0, places, trip.resources.settings.timeout)
        make = functools.partial(self.make, trip)
        loop = trip.resources.loop_for(self.background or not self._is_async)
        write = functools.partial(pump.from_loop if self._is_async else pump.from_thread, make)
        yield from filled_by(trip.resources, loop, write)

    def make(self, trip: Pass) -> Any:
        if trip.announces_epoch:
            announce_epoch(self._source, trip.epoch)
        if not self.is_function:
            return self._source
        return self._source(**{name: getattr(trip, name) for name in self._parameters})

    def make_in_process(self, trip: Pass, abandoned: Callable[[], bool]) -> Iterator[Any] | None:
        """None where the source stays on a thread. A state of version 1 means a thread's draws."""
        processes, source = trip.resources.processes, self._source
        runs_code = is_users(source) and not isinstance(source, Collection) and not self.one_shot
        if processes is None or trip.from_version_1 or self._is_async or not runs_code:
            return None
        if trip.announces_epoch:
            announce_epoch(source, trip.epoch)
        portable = trip._replace(resources=None, lease=None, mixed_with=(), weights=None)  # type: ignore[arg-type]
        make = functools.partial(self._make_and_prepare, portable)
        # The same on every rank, which may each take a share of one shuffled order.
        samples = read_in_process(processes, make, global_seed("source", *trip.seeds), abandoned)
        try:
            next(samples)
        except UnusableFunctionError:
            count_fallback("worker processes")
            return None
        return samples

    def _make_and_prepare(self, trip: Pass) -> Any:
        self.prepare(made := self.make(trip._replace(announces_epoch=False)), trip)
        return made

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
