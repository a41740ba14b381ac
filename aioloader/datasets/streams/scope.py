"""The tasks and threads behind one reading of a stream."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from aioloader.datasets.streams.flow import Buffer, Flow
from aioloader.runtime import loops
from aioloader.runtime.clock import LoopClock
from aioloader.runtime.decode_budget import DecodeBudget
from aioloader.runtime.loops import Loop
from aioloader.runtime.meters import Meters
from aioloader.runtime.numa import Node
from aioloader.runtime.tasks import Tasks
from aioloader.runtime.threads import ThreadPool
from aioloader.sample import UNKNOWN_SAMPLE_BYTES

if TYPE_CHECKING:
    from aioloader.runtime.processes.pool import Session

_SHORTEST_BUFFER = 16
_BUFFERS_SHARE = 4  # of the memory limit, a stream's own buffers get one part in this many


class Limits(NamedTuple):
    batch_size: int
    workers: int
    memory_limit: int
    buffers: int
    concurrency: int | None = None
    timeout: float | None = None
    ordered: bool = True
    node: Node | None = None
    processes: "Session | None" = None

    @property
    def buffer_bytes(self) -> int:
        """For each buffer, with the work in flight that will fill it."""
        return self.memory_limit // _BUFFERS_SHARE // self.buffers if self.buffers else 0

    @property
    def first_flight(self) -> int:
        """How many samples may be in the making for a buffer before the size of any is known."""
        return max(1, self.memory_limit // UNKNOWN_SAMPLE_BYTES // self.buffers)


class Scope:
    """Make it on the caller's thread. After that, any thread may use it."""

    def __init__(self, limits: Limits, callers_loop: Loop, holder: object) -> None:
        self.limits = limits
        self.background_loop = loops.background.loop
        self._serve(callers_loop)
        self._uses_callers_loop = False
        self.holder = holder
        """Keeps datasets open from one pass to the next."""
        self.workers = ThreadPool("aioloader-worker", limits.workers, node=limits.node)
        self.readers = ThreadPool("aioloader-reader", node=limits.node)
        self.decoding = DecodeBudget(limits.memory_limit, limits.workers, limits.node)
        self.events = 0
        """Changes whenever a source or a map makes progress."""
        self._broken = self._closed = False
        self._slots: dict[tuple[int, Loop], asyncio.Semaphore] = {}
        self._writers: dict[Buffer, Tasks] = {}
        self.measure_into(Meters())

    def _serve(self, callers_loop: Loop) -> None:
        self.callers_loop = callers_loop
        self._caller_blocks_its_loop = loops.running_loop() not in (None, callers_loop)

    def carry_over(self, callers_loop: Loop) -> bool:
        """Go on for a new iteration's caller, if all the work so far still can."""
        moved = self._uses_callers_loop and callers_loop is not self.callers_loop
        if usable := not (moved or self._broken or self.stranded):
            self._serve(callers_loop)
        return usable

    def slots_of(self, dataset: object, cap: int) -> asyncio.Semaphore:
        """A dataset's cap holds for all the branches that read it."""
        key = id(dataset), asyncio.get_running_loop()
        return self._slots.setdefault(key, asyncio.Semaphore(cap))

    def measure_into(self, meters: Meters) -> None:
        self.meters = meters
        self._blocked_before: WeakKeyDictionary[LoopClock, float] = WeakKeyDictionary()

    def note_blocking(self, clock: LoopClock) -> None:
        blocked = clock.blocked_seconds - self._blocked_before.setdefault(
            clock, clock.blocked_seconds
        )
        meters = self.meters
        meters.callers_loop_blocked_seconds = max(meters.callers_loop_blocked_seconds, blocked)

    def loop_for(self, background: bool) -> Loop:
        """Where a user's coroutine runs."""
        if background:
            return self.background_loop
        if self._caller_blocks_its_loop:
            raise loops.blocked_loop_error("`for`", "`async for`")
        return self.callers_loop

    def filled_by(self, loop: Loop, write: Callable[[Buffer], Coroutine[Any, Any, None]]) -> Flow:
        """The elements that `write` puts into its buffer. Closing the flow cancels it."""
        buffer = Buffer(max(_SHORTEST_BUFFER, self.limits.batch_size), self.limits.buffer_bytes)

        def failed(error: BaseException) -> None:
            self._broken = True
            buffer.end(error)

        for earlier, tasks in self._writers.copy().items():
            if tasks.cancelled and not tasks.running:
                self._writers.pop(earlier, None)
        self._writers[buffer] = tasks = Tasks(failed)
        try:
            if not self._closed:
                self.start(buffer, loop, write)
                yield from buffer.drain()
        finally:
            tasks.cancel()
            buffer.discard()

    def start(
        self, buffer: Buffer, loop: Loop, write: Callable[[Buffer], Coroutine[Any, Any, None]]
    ) -> None:
        self._uses_callers_loop |= loop is not self.background_loop
        self._writers[buffer].start(loop, lambda: write(buffer))

    def close(self) -> None:
        """It takes no lock that its caller could hold, so a finalizer may call it."""
        self._closed = True
        for buffer, tasks in self._writers.copy().items():
            tasks.cancel()
            buffer.discard()
        for pool in (self.workers, self.readers, self.decoding):
            loops.call_soon(self.background_loop, pool.close)

    @property
    def idle(self) -> bool:
        running = any(tasks.running for tasks in self._writers.copy().values())
        return not (running or self.workers.busy or self.readers.busy or self.decoding.busy)

    @property
    def stranded(self) -> bool:
        writers = self._writers.copy().values()
        return any(tasks.stranded and not tasks.cancelled for tasks in writers)
