"""Calling the function of a step: on its loop if it is async, and else on the workers."""

import functools
import inspect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from aioloader.errors import UnusableFunctionError
from aioloader.runtime import blocking, edge
from aioloader.runtime.lanes import aside
from aioloader.runtime.tuning import ChunkSizer
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sampling.seeds import generator, global_seed
from aioloader.stages.calls import Calls
from aioloader.stages.finish import Finisher
from aioloader.stages.item import Item
from aioloader.stages.links import LinkReader
from aioloader.stages.pool import PRIORITIES
from aioloader.stages.readers import Reader
from aioloader.streams.node import Node, Pass
from aioloader.transforms.base import Rng, takes_rng
from aioloader.transforms.copying import is_users, unshared

_CHUNK_SECONDS = 0.010
_LARGEST_CHUNK = 256


class Step(NamedTuple):
    """A user's function, and how it is called. An option that is None is the loader's."""

    function: Any = None
    background: bool = False
    concurrency: int | None = None
    retries: int | None = None
    rate_limit: float | None = None


class Caller(Node):
    """A node that calls a step's function for each item."""

    step: Step
    may_leave_process = True
    remote = False
    """The function runs only our own storage code, which may step aside while it queues. It caps
    its own downloads, so one large result doesn't cut how many may be in flight."""

    @staticmethod
    def digest(result: Any) -> Any:
        """What to keep of the function's result. It runs where the function did."""
        return result

    def store(self, item: Item, result: Any) -> None:
        item.value = result


class Arguments:
    """What a step's function is called with: the same for an item, however often it is asked."""

    def __init__(self, node: Node, function: Any, trip: Pass) -> None:
        self.seeds = (*trip.own_seeds, node.depth)
        self._takes_rng = function is not None and takes_rng(function)
        self._copies = is_users(function)

    def of(self, item: Item) -> tuple[Any, Rng]:
        sample = unshared(item.value) if self._copies else item.value  # it may be the source's own
        rng = generator("map", *self.seeds, str(item.mark)) if self._takes_rng else None
        item.value = sample  # a filter may change it in place
        return sample, rng


def call(function: Any, sample: Any, rng: Rng) -> Any:
    return function(sample) if rng is None else function(sample, rng=rng)


class _Map(Reader):
    """A map, as the fetch stage sees it: what it fetches is the function's result."""

    def __init__(self, node: Caller, trip: Pass) -> None:
        self._node, self._resources, self.remote = node, trip.resources, node.remote
        function, _, _, retries, rate_limit = node.step
        self._arguments = Arguments(node, function, trip)
        self.calls = Calls(function, trip.resources.settings, retries, rate_limit)
        seeds = self._arguments.seeds
        self._rng_for = lambda item: generator("steps", *seeds, str(item.mark))
        self._links = LinkReader(self._rng_for)

    def _finish(self, items: Sequence[Item]) -> None:
        seeds = self._arguments.seeds
        Finisher(
            self._rng_for,
            self._resources.decoding,
            self._resources.processes,
            lambda item: global_seed("steps", *seeds, str(item.mark)),
            blocking.abandonment(),
        ).finish(items)

    async def _finish_apart(self, items: Sequence[Item]) -> list[Item]:
        """Gives those that have not failed."""
        if any(item.unfinished for item in items):
            await self._links.fetch(items)
            async with aside(queueing=True):
                await self._on_a_worker(self._finish, items)
        return [item for item in items if item.error is None]

    async def _on_a_worker(self, work: Callable[..., Any], items: Sequence[Item]) -> Any:
        workers = self._resources.workers
        return await blocking.run(work, items, pool=workers, priority=PRIORITIES["map"])


class AsyncMap(_Map):
    async def fetch(self, items: Sequence[Item]) -> None:
        if items[0].unfinished and not await self._finish_apart(items):
            return
        if self.calls.are_plain:
            await self._call(items)
        else:
            await self.calls.fetch(items, self._call, self._resources.settings.timeout)

    async def _call(self, items: Sequence[Item]) -> None:
        (item,), node = items, self._node
        result = await edge.call_user(call, node.step.function, *self._arguments.of(item))
        node.store(item, node.digest(result))


class PlainMap(_Map):
    def __init__(self, node: Caller, trip: Pass) -> None:
        super().__init__(node, trip)
        self._sizer = ChunkSizer(_CHUNK_SECONDS, _LARGEST_CHUNK)

    async def fetch(self, items: Sequence[Item]) -> None:
        if self._node.step.function is None and not any(item.unfinished for item in items):
            self.size = _LARGEST_CHUNK
        elif self.calls.are_plain or not self._node.calls_users_code:
            await self._links.fetch(items)
            await self._call(items)
        else:
            if due := await self._finish_apart(items):
                await self.calls.fetch(due, self._call, None)
            self.size = 1 if self.calls.limits_rate else self.size

    async def _call(self, items: Sequence[Item]) -> None:
        self._sizer.record(len(items), await self._on_a_worker(self._work, items))
        self.size = self._sizer.size

    def _work(self, items: Sequence[Item]) -> float:
        started, node, abandoned = perf_counter(), self._node, blocking.abandonment()
        self._finish(items)
        due = [item for item in items if item.error is None and node.step.function is not None]
        if due:
            self.calls.turn_on_thread(abandoned)
        plain = functools.partial(_call_plain, node.step.function, node.digest)
        processes = self._resources.processes if node.may_leave_process else None
        if processes is None or not due:
            results: Any = (self._call_here(plain, item) for item in due if not abandoned())
        else:
            seeds = (global_seed("map", *self._arguments.seeds, str(item.mark)) for item in due)
            calls = list(zip(seeds, map(self._arguments.of, due), strict=True))
            results = processes.map(node, plain, calls, abandoned)
        for item, result in zip(due, results, strict=False):
            try:
                if isinstance(result, BaseException):
                    item.fail(result, "transform")
                else:
                    node.store(item, *result)
            except UnusableFunctionError as error:
                item.fail(error, "transform")
        seconds = perf_counter() - started
        self._resources.meters.stages["transform"].add(len(items), seconds)
        return seconds

    def _call_here(self, plain: Callable[..., Any], item: Item) -> Any:
        try:
            return plain(*self._arguments.of(item))
        except USER_ERRORS as error:
            return error


def _call_plain(function: Any, digest: Callable[[Any], Any], sample: Any, rng: Rng) -> tuple[Any]:
    """In a tuple, so that an exception which is returned isn't taken for one that was raised."""
    result = call(function, sample, rng)
    if inspect.iscoroutine(result):
        result.close()
        raise UnusableFunctionError(
            "a plain function runs on a worker thread, and this one returned a coroutine. Pass the "
            "async function itself, or a functools.partial of it"
        )
    return (digest(result),)
