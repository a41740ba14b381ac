"""What `async for` and `for` get.

These are classes, not generators: an async generator is finalised late and from another task, and
a timeout around its `anext` would end the epoch.
"""

import weakref
from collections.abc import Callable
from typing import Any, Protocol, Self

from aioloader.pipeline.delivery import END
from aioloader.runtime import edge
from aioloader.runtime.loops import Loop
from aioloader.runtime.user_errors import FALSE_ENDS, wrapped


class Source(Protocol):
    """What these need of a `Delivery`."""

    on_stop: Callable[[], object]

    async def next(self) -> Any: ...

    def next_blocking(self) -> Any: ...

    def stop(self) -> None: ...

    async def wait_closed(self) -> None: ...


class _Batches:
    """Does nothing until its first `next`, and stops its work when dropped."""

    def __init__(self, begin: Callable[[Loop], Source]) -> None:
        self._begin = begin
        self._delivery: Source | None = None
        self._closed = False

    def _start(self, callers_loop: Loop) -> Source:
        self._delivery = self._begin(callers_loop)
        # Left in place, it would keep an error alive, whose traceback may hold this iterator.
        self._delivery.on_stop = weakref.finalize(self, self._delivery.stop).detach
        return self._delivery

    def close(self) -> None:
        """Stop this iteration's work."""
        self._closed = True
        if self._delivery is not None:
            self._delivery.stop()


class AsyncBatches(_Batches):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._closed:
            raise StopAsyncIteration
        try:
            batch = await (self._delivery or self._start(edge.current_loop())).next()
        except FALSE_ENDS as error:
            raise wrapped(error) from error
        finally:
            del self  # a stored traceback would keep the iterator, and so its work, alive
        if batch is END:
            raise StopAsyncIteration
        return batch

    async def aclose(self) -> None:
        """Stop this iteration's work, and wait for it to end."""
        self.close()
        if self._delivery is not None:
            await edge.on_asyncio(self._delivery.wait_closed())


class BlockingBatches(_Batches):
    def __init__(self, begin: Callable[[Loop], Source], loop: Callable[[], Loop]) -> None:
        super().__init__(begin)
        self._loop = loop

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._closed:
            raise StopIteration
        try:
            batch = (self._delivery or self._start(self._loop())).next_blocking()
        except FALSE_ENDS as error:
            raise wrapped(error) from error
        finally:
            del self  # as in `__anext__`
        if batch is END:
            raise StopIteration
        return batch
