"""Iterating a stream itself, one sample at a time, with no loader."""

import asyncio
import weakref
from collections.abc import Callable
from typing import Any, Self

from aioloader.datasets import guards
from aioloader.datasets.streams.flow import Tap, settle_credits
from aioloader.datasets.streams.maps import Mapped
from aioloader.datasets.streams.node import Node, Pass
from aioloader.datasets.streams.scope import Limits, Scope
from aioloader.errors import sample_error
from aioloader.runtime import activity
from aioloader.runtime.cores import usable_cores
from aioloader.runtime.loops import Loop
from aioloader.runtime.user_errors import FALSE_ENDS, wrapped
from aioloader.runtime.watch import Watch

_MEMORY_LIMIT = 1024**3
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
        tap = self._tap or self._open(asyncio.get_running_loop())
        await asyncio.sleep(0)  # without a real suspension, Ctrl-C is never delivered
        while (sample := self._take(tap, StopAsyncIteration)) is _NOTHING_YET:
            await self._changed.until(tap.ready)
        return sample

    def __next__(self) -> Any:
        tap = self._tap or self._open(self._blocking_loop())
        while (sample := self._take(tap, StopIteration)) is _NOTHING_YET:
            self._changed.block(tap.ready, None)
        return sample

    def _open(self, callers_loop: Loop) -> Tap:
        limits = Limits(_BULK_READ, usable_cores(1), _MEMORY_LIMIT, self._node.count_buffers())
        scope = Scope(limits, callers_loop, holder=object())
        self._forks = activity.forks
        self._stop = weakref.finalize(self, _stop, scope, self._node)
        self._tap = Tap(self._node.open(Pass(scope), None), self._changed)
        return self._tap

    def _take(self, tap: Tap, end: type[Exception]) -> Any:
        activity.refuse_if_forked(self._forks)
        elements = tap.take(1)
        if not elements and not tap.ended:
            return _NOTHING_YET
        if elements and elements[0].error is None:
            settle_credits(elements[0].credits)
            return elements[0].value
        tap.close()
        self._stop()
        for failed in elements:
            key = failed.source._key_of_sample(failed.source_index)
            raise sample_error(failed.index, key, failed.stage, failed.error)
        error, tap.error = tap.error, None
        raise wrapped(error) if isinstance(error, FALSE_ENDS) else error or end


def _stop(scope: Scope, node: Node) -> None:
    scope.close()
    for dataset in node.datasets():
        guards.lifecycle(dataset).release_soon(scope.holder)
