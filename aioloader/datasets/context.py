"""What a dataset is told of the pass that is about to read it, and what it may hand over."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from aioloader.datasets.blocks.cache import RecentBlocks
from aioloader.datasets.lifecycle import guards
from aioloader.runtime import edge, loops
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.numa import NumaNode
from aioloader.runtime.threads import ThreadPool
from aioloader.sample import Indices
from aioloader.stages.readers import BulkReader, GetReader, Reader

if TYPE_CHECKING:
    from aioloader.runtime.processes.pool import Session


class ReadContext(NamedTuple):
    """The defaults are those of a single `get`."""

    callers_loop: loops.Loop
    pool: ThreadPool | None = None
    """For blocking reads."""
    timeout: float | None = None
    concurrency: int | None = None
    seed: int = 0
    epoch: int | None = None
    """None leaves the dataset's own epoch as it is."""
    recent_blocks: RecentBlocks | None = None
    """Set where blocks will be wanted in some order."""
    node: NumaNode | None = None
    processes: "Session | None" = None
    branch: str = ""
    """Tells apart the passes that a stream makes in one epoch."""

    @property
    def timed(self) -> bool:
        return self.timeout is not None


class Gatherable(Protocol):
    """Some rows of a columnar source. Its methods block."""

    def batch(self, allocate: Allocate) -> Any:
        """What collating them would give. None, or an error, where they need a look each."""

    def samples(self) -> list[Any]:
        """One by one. An exception stands for a failed one."""


class Columnar(NamedTuple):
    """How a source gives whole batches."""

    row_bytes: int
    load: Callable[[Indices], Coroutine[Any, Any, Gatherable]]
    waits: bool
    """Whether `load` does I/O, and so is worth starting a batch early."""


def reader_of_methods(source: Any, context: ReadContext) -> Reader:
    """For a dataset with its own `get` or `read`."""
    name, home = source._fetches_with or "get", guards.home_loop(source, context.callers_loop)
    method = guards.unguarded(source, name)

    async def checked(request: Any) -> Any:
        if not inspect.isawaitable(pending := method(request)):
            raise TypeError(
                f"{type(source).__name__}.{name} must be `async def`. Blocking reads go in a "
                "__getitem__"
            )
        return await pending

    def from_afar(request: Any) -> Awaitable[Any]:
        return loops.run_on(home, edge.call_user(checked, request))

    is_here = home is asyncio.get_running_loop() and home not in loops.bridges
    call = method if is_here and inspect.iscoroutinefunction(method) else from_afar
    return GetReader(call) if name == "get" else BulkReader(call)
