"""The nodes that change samples one by one: `map`, `filter` and `transform`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from aioloader import arguments
from aioloader.display.outline import Outline, value_text
from aioloader.errors import UnusableFunctionError
from aioloader.runtime import blocking, edge, loops
from aioloader.runtime.lanes import aside
from aioloader.runtime.tuning import ChunkSizer
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sampling.seeds import generator, global_seed
from aioloader.stages.finish import Finisher
from aioloader.stages.item import Item, Mark
from aioloader.stages.pool import PRIORITIES
from aioloader.stages.readers import Reader, make_tuner
from aioloader.streams.flow import Buffer, Flow, filled_by
from aioloader.streams.node import Node, Pass
from aioloader.streams.reordering import Reordering
from aioloader.transforms.base import Rng, Transform, takes_rng
from aioloader.transforms.chain import Chain
from aioloader.transforms.copying import is_users, unshared

_CHUNK_SECONDS = 0.010
_LARGEST_CHUNK = 256


class Transformed(Node):
    """Adds steps to each item's chain. They wait until its value is looked at."""

    def __init__(self, upstream: Node, steps: Sequence[Transform]) -> None:
        super().__init__(upstream)
        self.depth, self.defers_steps = upstream.depth, True
        self._steps = steps
        self._chains: dict[Chain, Chain] = {}

    def describe(self) -> str:
        return self.inputs[0].describe()

    def outline(self) -> Outline:
        return self.inputs[0].outline().transformed(self._steps)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        chains = self._chains
        with contextlib.closing(self.inputs[0].open(trip, mark)) as flow:
            for entry in flow:
                if isinstance(entry, Item):
                    if entry.chain not in chains:
                        chains[entry.chain] = Chain((*entry.chain.steps, *self._steps))
                    entry.chain = chains[entry.chain]
                yield entry


class Mapped(Node):
    """Calls a function on decoded and transformed samples. Without one, it only finishes them."""

    has_buffer = True
    remote: bool
    """The function runs only our own storage code, which may step aside while it queues. It caps
    its own downloads, so one large result doesn't cut how many may be in flight."""

    def __init__(
        self,
        upstream: Node,
        function: Callable[..., Any] | None = None,
        filters: bool = False,
        background: bool = False,
        remote: bool = False,
    ) -> None:
        super().__init__(upstream)
        self.defers_steps, self.remote = False, remote
        self.function, self.filters, self._background = function, filters, background
        self._awaits = arguments.is_async(function)
        self.needs_callers_loop = self._awaits and not background

    def describe(self) -> str:
        step = "" if self.function is None else ".filter()" if self.filters else ".map()"
        return self.inputs[0].describe() + step

    def outline(self) -> Outline:
        outline = self.inputs[0].outline()
        if self.function is None:
            return outline
        if self.filters:
            return outline.then(f"filter({value_text(self.function)})")
        return outline.then(f"map({value_text(self.function)})")._replace(fields=None)

    def open(self, trip: Pass, mark: Mark) -> Flow:
        resources, settings, awaits = trip.resources, trip.resources.settings, self._awaits

        async def write(buffer: Buffer) -> None:
            reader = (_AsyncMap if awaits else _PlainMap)(self, trip)
            # Twice the workers, so that a thread finds its next chunk without waiting for a loop.
            tuner = make_tuner([reader], settings.concurrency if awaits else 2 * settings.workers)
            flow = self.inputs[0].open(trip.unlimited() if self.filters else trip, mark)
            await Reordering(flow, buffer, resources, reader=reader, waits=awaits).fill(tuner)

        loop = resources.loop_for(self._background) if awaits else loops.background.loop
        yield from filled_by(resources, loop, write)


def finished(node: Node) -> Node:
    """For a step that looks at the values."""
    return Mapped(node) if node.defers_steps else node


class _Map(Reader):
    """A map, as the fetch stage sees it: what it fetches is the function's result."""

    def __init__(self, node: Mapped, trip: Pass) -> None:
        self._node, self._resources, self.remote = node, trip.resources, node.remote
        self._seeds = (*trip.seeds, trip.rank, node.depth)
        self._takes_rng = node.function is not None and takes_rng(node.function)
        self._copies = is_users(node.function)

    def _finish(self, items: Sequence[Item]) -> None:
        Finisher(
            lambda item: generator("steps", *self._seeds, str(item.mark)),
            self._resources.decoding,
            self._resources.processes,
            lambda item: global_seed("steps", *self._seeds, str(item.mark)),
            blocking.abandonment(),
        ).finish(items)

    async def _on_a_worker(self, work: Callable[..., Any], items: Sequence[Item]) -> Any:
        workers = self._resources.workers
        return await blocking.run(work, items, pool=workers, priority=PRIORITIES["map"])

    def _arguments(self, item: Item) -> tuple[Any, Rng]:
        if self._copies:  # it may be the source's own
            item.value = unshared(item.value)
        rng = generator("map", *self._seeds, str(item.mark)) if self._takes_rng else None
        return item.value, rng

    def _store(self, item: Item, result: Any) -> None:
        if self._node.filters:
            item.dropped = not result
        else:
            item.value = result


class _AsyncMap(_Map):
    async def fetch(self, items: Sequence[Item]) -> None:
        (item,) = items
        if item.unfinished:
            async with aside(queueing=True):
                await self._on_a_worker(self._finish, items)
        if item.error is None:
            arguments = self._node.function, *self._arguments(item)
            self._store(item, await edge.call_user(_call, *arguments))


class _PlainMap(_Map):
    def __init__(self, node: Mapped, trip: Pass) -> None:
        super().__init__(node, trip)
        self._sizer = ChunkSizer(_CHUNK_SECONDS, _LARGEST_CHUNK)

    async def fetch(self, items: Sequence[Item]) -> None:
        if self._node.function is None and not any(item.unfinished for item in items):
            self.size = _LARGEST_CHUNK
            return
        self._sizer.record(len(items), await self._on_a_worker(self._work, items))
        self.size = self._sizer.size

    def _work(self, items: Sequence[Item]) -> float:
        started, node, abandoned = perf_counter(), self._node, blocking.abandonment()
        self._finish(items)
        due = [item for item in items if item.error is None and node.function is not None]
        call = functools.partial(_call_plain, node.function, node.filters)
        if (processes := self._resources.processes) is None or not due:
            results: Any = (self._call_here(call, item) for item in due if not abandoned())
        else:
            seeds = (global_seed("map", *self._seeds, str(item.mark)) for item in due)
            calls = list(zip(seeds, map(self._arguments, due), strict=True))
            results = processes.map(node, call, calls, abandoned)
        for item, result in zip(due, results, strict=False):
            if isinstance(result, BaseException):
                item.fail(result, "transform")
            else:
                self._store(item, *result)
        seconds = perf_counter() - started
        self._resources.meters.stages["transform"].add(len(items), seconds)
        return seconds

    def _call_here(self, call: Callable[..., Any], item: Item) -> Any:
        try:
            return call(*self._arguments(item))
        except USER_ERRORS as error:
            return error


def _call(function: Any, sample: Any, rng: Rng) -> Any:
    return function(sample) if rng is None else function(sample, rng=rng)


def _call_plain(function: Any, filters: bool, sample: Any, rng: Rng) -> tuple[Any]:
    """In a tuple, so that an exception which is returned isn't taken for one that was raised."""
    result = _call(function, sample, rng)
    if inspect.iscoroutine(result):
        result.close()
        raise UnusableFunctionError(
            "a plain function runs on a worker thread, and this one returned a coroutine. Pass the "
            "async function itself, or a functools.partial of it"
        )
    return (bool(result) if filters else result,)  # a regular expression's match can't be pickled
