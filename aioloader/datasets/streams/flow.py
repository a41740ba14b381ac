"""What passes between a stream's nodes."""

from collections import deque
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeAlias

from aioloader.datasets.base import Dataset
from aioloader.datasets.sample_cache import Shelf
from aioloader.errors import UnusableFunctionError
from aioloader.runtime.watch import Watch
from aioloader.transforms.chain import Chain

Mark: TypeAlias = Any
"""Nested tuples of integers, booleans and None. None alone is the start. Marks are part of the
state format, and seed random draws: changing one needs a new state version."""

Credit: TypeAlias = tuple[list[int], int, int]
"""A mix's totals, a place in them, and what to add there once the element is delivered."""

NO_STEPS = Chain(())
NO_DATASET = Dataset()

_BOOKKEEPING_BYTES = 256
_MOST_ELEMENTS = 1024


@dataclass(slots=True, eq=False)
class Element:
    """A sample, or the failure that stands in its place. One node owns it at a time."""

    value: Any
    mark: Mark
    index: int
    """Its place in the stream's source."""
    source_index: int
    source: Dataset = NO_DATASET
    chain: Chain = NO_STEPS
    """Transforms wait until a value is looked at, so that trailing ones reach the pipeline."""
    shelf: Shelf | None = None
    size: int = 0
    encoded: bool = False
    error: BaseException | None = None
    stage: str = "fetch"
    fatal: bool = False
    credits: tuple[Credit, ...] = ()
    in_flight: bool = False
    dropped: bool = False

    @property
    def charge(self) -> int:
        return self.size + _BOOKKEEPING_BYTES

    def fail(self, error: BaseException, stage: str) -> None:
        self.error, self.stage, self.value, self.size = error, stage, None, 0
        self.fatal |= isinstance(error, UnusableFunctionError)


def settle_credits(credits: tuple[Credit, ...]) -> None:
    for totals, place, amount in credits:
        totals[place] += amount


class Buffer:
    """From one writer to one reader, on any threads. Each total has one writer, so no lock.

    It starts short, since what it holds is lost to a `break`. It doubles whenever it runs dry
    after having held its writer back.
    """

    def __init__(self, capacity: int, byte_limit: int) -> None:
        self._capacity, self._byte_limit = capacity, byte_limit
        self._elements: deque[Element] = deque()
        self._put_bytes = self._taken_bytes = 0
        self._was_full = False
        self._ended = False
        self._error: BaseException | None = None
        self.abandoned = False
        self.writer = Watch()
        self.reader = Watch()
        """A reader that has other things to wait for puts its own watch here."""

    @property
    def free_bytes(self) -> int:
        return self._byte_limit - self._put_bytes + self._taken_bytes

    def __len__(self) -> int:
        return len(self._elements)

    def has_room(self) -> bool:
        room = len(self._elements) < self._capacity and (self.free_bytes > 0 or not self._elements)
        self._was_full |= not room
        return room

    def wants_more(self) -> bool:
        """What a writer waits for once it has found no room, so that it wakes in bursts."""
        return self.abandoned or (len(self._elements) <= self._capacity // 2 and self.has_room())

    def put(self, element: Element) -> None:
        """The caller notifies `reader`."""
        self._put_bytes += element.charge
        if not self.abandoned:
            self._elements.append(element)

    def end(self, error: BaseException | None = None) -> None:
        if not self._ended:
            self._error, self._ended = error, True
            self.reader.notify()

    def abandon(self) -> None:
        """Tell the writer to stop."""
        self.abandoned = True
        self.writer.notify()

    def discard(self) -> None:
        """Buffers are in reference cycles, so their elements would wait for the collector."""
        self.abandon()
        self._elements.clear()

    def ready(self) -> bool:
        return bool(self._elements) or self._ended

    def drain(self) -> "Flow":
        elements = self._elements
        while True:
            ended = self._ended
            while elements:
                element = elements.popleft()
                self._taken_bytes += element.charge
                if len(elements) <= self._capacity // 2:
                    self.writer.notify()
                yield element
            if ended and self._error is not None:
                raise self._error
            if ended:
                return
            if self._was_full and self._capacity < _MOST_ELEMENTS:
                self._capacity, self._was_full = min(2 * self._capacity, _MOST_ELEMENTS), False
                self.writer.notify()
            if not self._ended:
                yield self


Flow: TypeAlias = Generator[Element | Buffer, None, None]

PAUSE = Buffer(1, 1)
"""Yielded in a long stretch with nothing to give, so that the reader's loop gets a turn."""
PAUSE.end()


def pull(flow: Flow) -> Generator[Buffer, None, Element | None]:
    """`yield from` this for a flow's next element, or None at its end."""
    for entry in flow:
        if isinstance(entry, Element):
            return entry
        yield entry
    return None


class Tap:
    """The reading end of a flow, for a task that waits on `watch`."""

    def __init__(self, flow: Flow, watch: Watch) -> None:
        self._flow = flow
        self._watch = watch
        self._awaited: Buffer | None = None
        self.ended = False
        self.error: Exception | None = None
        """What ended it. It is due after the elements that came before."""

    def ready(self) -> bool:
        """Whether `take` is worth calling. Any thread may ask."""
        awaited = self._awaited
        return not self.ended and (awaited is None or awaited.ready())

    def notify_to(self, watch: Watch) -> None:
        self._watch, self._awaited = watch, None

    def take(self, most: int) -> list[Element]:
        """What there is now."""
        elements: list[Element] = []
        self._awaited = None
        try:
            while len(elements) < most:
                if not isinstance(entry := next(self._flow), Element):
                    entry.reader, self._awaited = self._watch, entry
                    break
                elements.append(entry)
        except StopIteration:
            self.ended = True
        except Exception as error:
            self.error, self.ended = error, True
        return elements

    def close(self) -> None:
        self._flow.close()
