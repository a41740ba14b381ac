"""Iterating a stream itself, one sample at a time, with no loader."""

import weakref
from collections.abc import Callable
from typing import Any, Self

from anyio.lowlevel import checkpoint

from aioloader.datasets.lifecycle.guards import Lease
from aioloader.runtime import activity, edge
from aioloader.runtime.cores import usable_cores
from aioloader.runtime.loops import Loop
from aioloader.runtime.user_errors import FALSE_ENDS, wrapped
from aioloader.runtime.watch import Watch
from aioloader.stages.item import add_tallies
from aioloader.stages.resources import Resources
from aioloader.stages.settings import Settings
from aioloader.streams.flow import Tap
from aioloader.streams.maps import Mapped
from aioloader.streams.node import Node, Pass

_BULK_READ = 32
_NOTHING_YET: Any = object()


class Samples:
    """As rank 0 of 1, with seed 0, in epoch 0. Dropping it stops its work."""

    def __init__(self, node: Node, blocking_loop: Callable[[], Loop]) -> None:
        self._node = Mapped(node)
        self._blocking_loop = blocking_loop
        self._changed = Watch()
        self._tap: Tap | None = None

    def __aiter__(self) -> Self:
        return self

    def __iter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        tap = self._tap or self._open(edge.current_loop())
        await checkpoint()  # without a real suspension, Ctrl-C is never delivered
        while (sample := self._take(tap, StopAsyncIteration)) is _NOTHING_YET:
            await edge.on_asyncio(self._changed.until(tap.ready))
        return sample

    def __next__(self) -> Any:
        tap = self._tap or self._open(self._blocking_loop())
        while (sample := self._take(tap, StopIteration)) is _NOTHING_YET:
            self._changed.block(tap.ready, None)
        return sample

    def _open(self, callers_loop: Loop) -> Tap:
        buffers, lease = self._node.count_buffers(), Lease(self._node.datasets())
        resources = Resources(Settings(usable_cores()), callers_loop, _BULK_READ, buffers)
        resources.on_close.append(lease.release_soon)
        self._forks = activity.forks
        self._stop = weakref.finalize(self, resources.close)
        self._tap = Tap(self._node.open(Pass(resources, lease), None), self._changed)
        return self._tap

    def _take(self, tap: Tap, end: type[Exception]) -> Any:
        activity.refuse_if_forked(self._forks)
        items = tap.take(1)
        if not items and not tap.ended:
            return _NOTHING_YET
        if items and items[0].error is None:
            add_tallies(items[0].tallies)
            return items[0].value
        tap.close()
        self._stop()
        for failed in items:
            raise failed.failure()
        error, tap.error = tap.error, None
        raise wrapped(error) if isinstance(error, FALSE_ENDS) else error or end
