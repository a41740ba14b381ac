"""What passes between a stream's nodes."""

from collections import deque
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeAlias

from aioloader.runtime.loops import Loop
from aioloader.runtime.watch import Watch
from aioloader.stages.item import Item
from aioloader.stages.resources import Resources
from aioloader.streams.stretches import split

_BOOKKEEPING_BYTES = 256
_SHORTEST_BUFFER, LONGEST_BUFFER = 16, 1024


def buffered_bytes(item: Item) -> int:
    return item.size + _BOOKKEEPING_BYTES


class Buffer:
    """A bounded queue within a stream, from one writer to one reader, on any threads. Each total
    has one writer, so it needs no lock.

    It starts short, since what it holds is lost to a `break`. It doubles whenever it runs dry
    after having held its writer back.
    """

    add_writer: Callable[[Loop, Callable[["Buffer"], Coroutine[Any, Any, None]]], None]
    """Starts a task that goes on with the writing on another loop."""

    def __init__(self, capacity: int, byte_limit: int) -> None:
        self.capacity, self._byte_limit = capacity, byte_limit
        self._items: deque[Item] = deque()
        self._put_bytes = self._taken_bytes = self.latest_bytes = 0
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
        return len(self._items)

    def has_room(self, coming: int = 0) -> bool:
        fits = self.free_bytes > 0 or not self._items
        room = fits and len(self._items) + coming < self.capacity
        self._was_full |= not room
        return room

    def wants_more(self) -> bool:
        """What a writer waits for once it has found no room, so that it wakes in bursts."""
        return self.abandoned or (len(self._items) <= self.capacity // 2 and self.has_room())

    def put(self, item: Item) -> None:
        """The caller notifies `reader`."""
        self.latest_bytes = buffered_bytes(item)
        self._put_bytes += self.latest_bytes
        if not self.abandoned:
            self._items.append(item)

    def end(self, error: BaseException | None = None) -> None:
        if not self._ended:
            self._error, self._ended = error, True
            self.reader.notify()

    def abandon(self) -> None:
        """Tell the writer to stop."""
        self.abandoned = True
        self.writer.notify()

    def discard(self) -> None:
        """Buffers are in reference cycles, so their items would wait for the collector."""
        self.abandon()
        self._items.clear()

    def ready(self) -> bool:
        return bool(self._items) or self._ended

    def drain(self) -> "Flow":
        items = self._items
        while True:
            ended = self._ended
            while items:
                item = items.popleft()
                self._taken_bytes += buffered_bytes(item)
                if len(items) <= self.capacity // 2:
                    self.writer.notify()
                yield item
            if ended and self._error is not None:
                raise self._error
            if ended:
                return
            if self._was_full and self.capacity < LONGEST_BUFFER:
                self.capacity, self._was_full = min(2 * self.capacity, LONGEST_BUFFER), False
                self.writer.notify()
            if not self._ended:
                yield self


Flow: TypeAlias = Generator[Item | Buffer, None, None]
"""An open node. It yields a buffer in place of an item when it must wait for that buffer."""

PAUSE = Buffer(1, 1)
"""Yielded in a long stretch with nothing to give, so that the reader's loop gets a turn."""
PAUSE.end()


def filled_by(
    resources: Resources,
    loop: Loop,
    write: Callable[[Buffer], Coroutine[Any, Any, None]],
    holds_samples: bool = True,
) -> Flow:
    """The items that `write`, on `loop`, puts into its buffer. Closing the flow cancels it.

    A buffer that `holds_samples`, one to an item, starts with room for a batch.
    """
    capacity = max(_SHORTEST_BUFFER, resources.batch_size * holds_samples)
    buffer = Buffer(capacity, resources.budget.buffer_bytes)
    tasks = resources.task_group(buffer.end, buffer.discard)
    buffer.add_writer = lambda loop, write: resources.start(tasks, loop, lambda: write(buffer))
    try:
        if not resources.closed:
            buffer.add_writer(loop, write)
            yield from buffer.drain()
    finally:
        tasks.cancel()
        buffer.discard()


def pull(flow: Flow) -> Generator[Buffer, None, Item | None]:
    """`yield from` this for a flow's next item, or None at its end."""
    for entry in flow:
        if isinstance(entry, Item):
            return entry
        yield entry
    return None


class Portions:
    """Reads a flow by samples: a stretch that is too long is cut, and its rest comes next."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._rest: Item | None = None

    def next(self, most: int) -> Item | Buffer | None:
        """None at the end."""
        entry, self._rest = self._rest or next(self._flow, None), None
        if isinstance(entry, Item) and entry.count > most:
            entry, self._rest = split(entry, most)
        return entry

    def pull(self, most: int) -> Generator[Buffer, None, Item | None]:
        while isinstance(entry := self.next(most), Buffer):
            yield entry
        return entry

    def rest(self) -> Flow:
        if self._rest is not None:
            yield self._rest
        yield from self._flow


class Tap:
    """The reading end of a flow, for a task that waits on `watch`."""

    def __init__(self, flow: Flow, watch: Watch) -> None:
        self._flow, self._portions = flow, Portions(flow)
        self._watch = watch
        self._awaited: Buffer | None = None
        self.ended = False
        self.error: Exception | None = None
        """What ended it. It is due after the items that came before."""

    def ready(self) -> bool:
        """Whether `take` is worth calling. Any thread may ask."""
        awaited = self._awaited
        return not self.ended and (awaited is None or awaited.ready())

    def notify_to(self, watch: Watch) -> None:
        self._watch, self._awaited = watch, None

    def take(self, most: int) -> list[Item]:
        """What there is now, of so many samples."""
        items: list[Item] = []
        self._awaited = None
        try:
            while most > 0:
                if isinstance(entry := self._portions.next(most), Item):
                    items.append(entry)
                    most -= entry.count
                    continue
                if entry is None:
                    self.ended = True
                else:
                    entry.reader, self._awaited = self._watch, entry
                break
        except Exception as error:
            self.error, self.ended = error, True
        return items

    def close(self) -> None:
        self._flow.close()
