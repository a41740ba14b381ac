"""The nodes that change samples one by one: `map`, `filter` and `transform`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from aioloader import arguments
from aioloader.datasets.readers import Reader, make_tuner
from aioloader.datasets.streams.flow import NO_STEPS, Buffer, Element, Flow, Mark
from aioloader.datasets.streams.node import Node, Pass
from aioloader.datasets.streams.working import Working
from aioloader.errors import FormatError, UnusableFunctionError
from aioloader.runtime import loops
from aioloader.runtime.lanes import aside
from aioloader.runtime.tuning import ChunkSizer
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sampling.seeds import generator, global_seed
from aioloader.transforms.base import Rng, Transform, takes_rng
from aioloader.transforms.chain import Chain
from aioloader.transforms.copying import is_users, unshared

T = TypeVar("T")

_CHUNK_SECONDS = 0.010
_LARGEST_CHUNK = 256


class Transformed(Node):
    def __init__(self, upstream: Node, steps: Sequence[Transform]) -> None:
        super().__init__(upstream)
        self.depth, self.defers_steps = upstream.depth, True
        self._steps = steps
        self._chains: dict[Chain, Chain] = {}

    def describe(self) -> str:
        return self.inputs[0].describe()

    def open(self, trip: Pass, mark: Mark) -> Flow:
        chains = self._chains
        with contextlib.closing(self.inputs[0].open(trip, mark)) as flow:
            for entry in flow:
                if isinstance(entry, Element):
                    if entry.chain not in chains:
                        chains[entry.chain] = Chain((*entry.chain.steps, *self._steps))
                    entry.chain = chains[entry.chain]
                yield entry


class Mapped(Node):
    """The function sees decoded and transformed samples. Without one, that is all this does."""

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

    def open(self, trip: Pass, mark: Mark) -> Flow:
        scope = trip.scope

        async def write(buffer: Buffer) -> None:
            reader = (_Awaiting if self._awaits else _OnWorkers)(self, trip)
            # Twice the workers, so that a thread finds its next chunk without waiting for a loop.
            concurrency = scope.limits.concurrency if self._awaits else 2 * scope.limits.workers
            flow = self.inputs[0].open(trip.unlimited() if self.filters else trip, mark)
            tuner = make_tuner([reader], (), concurrency)
            options: Any = {"fetches": self._awaits, "reserves_memory": not self.remote}
            await Working(flow, lambda _: reader, tuner, buffer, scope, **options).fill()

        loop = scope.loop_for(self._background) if self._awaits else loops.background.loop
        yield from scope.filled_by(loop, write)


def finished(node: Node) -> Node:
    """`node`, with no transform left to apply."""
    return Mapped(node) if node.defers_steps else node


class _Calling(Reader):
    def __init__(self, node: Mapped, trip: Pass) -> None:
        self._node, self._scope, self.remote = node, trip.scope, node.remote
        self._seeds = (*trip.seeds, trip.rank, node.depth)
        self._takes_rng = node.function is not None and takes_rng(node.function)
        self._copies = is_users(node.function)

    def _rng(self, purpose: str, element: Element) -> np.random.Generator:
        return generator(purpose, *self._seeds, str(element.mark))

    def _finish(self, elements: Sequence[Element], abandoned: Callable[[], bool]) -> None:
        """They all have one chain."""
        chain, processes = elements[0].chain, self._scope.limits.processes
        rngs = [self._rng("steps", element) if chain.random else None for element in elements]
        if processes is not None and chain.tail_start:
            calls = [
                (self._global_seed("steps", element), (element.value, rng, np.empty))
                for element, rng in zip(elements, rngs, strict=True)
            ]
            results = processes.map(chain, chain.run, calls, abandoned)
        else:
            samples = [element.value for element in elements]
            results = chain.run_all(samples, rngs)
        for element, result in zip(elements, results, strict=True):
            if isinstance(result, Exception):
                undecodable = element.encoded and isinstance(result, FormatError)
                element.fail(result, "decode" if undecodable else "transform")
            else:
                element.value, element.chain, element.encoded = result, NO_STEPS, False

    def _global_seed(self, purpose: str, element: Element) -> int:
        return global_seed(purpose, *self._seeds, str(element.mark))

    def _arguments(self, element: Element) -> tuple[Any, Rng]:
        if self._copies:  # it may be the source's own
            element.value = unshared(element.value)
        return element.value, self._rng("map", element) if self._takes_rng else None

    async def _on_a_worker(self, work: Callable[..., T], elements: Sequence[Element]) -> T:
        def within_budget() -> T:
            need = max(e.chain.decode_nbytes(e.value) if e.encoded else 0 for e in elements)
            return self._scope.decoding.run(need, lambda: work(elements, lambda: abandoned))

        abandoned = False
        try:
            return await self._scope.workers.run(within_budget)
        finally:
            abandoned = True

    def _store(self, element: Element, result: Any) -> None:
        if self._node.filters:
            element.dropped = not result
        else:
            element.value = result


def _is_unfinished(element: Element) -> bool:
    return element.encoded or bool(element.chain.steps)


class _Awaiting(_Calling):
    async def fetch(self, items: Sequence[Any]) -> None:
        (element,) = items
        if _is_unfinished(element):
            async with aside(queueing=True):
                await self._on_a_worker(self._finish, [element])
        if element.error is None:
            assert self._node.function is not None
            self._store(element, await _call(self._node.function, *self._arguments(element)))


class _OnWorkers(_Calling):
    def __init__(self, node: Mapped, trip: Pass) -> None:
        super().__init__(node, trip)
        self._sizer = ChunkSizer(_CHUNK_SECONDS, _LARGEST_CHUNK)

    async def fetch(self, items: Sequence[Any]) -> None:
        if self._node.function is None and not any(map(_is_unfinished, items)):
            self.size = _LARGEST_CHUNK
            return
        seconds = await self._on_a_worker(self._work, items)
        self._sizer.record(len(items), seconds)
        self.size = self._sizer.size

    def _work(self, elements: Sequence[Element], abandoned: Callable[[], bool]) -> float:
        started, function = perf_counter(), self._node.function
        processes = self._scope.limits.processes
        together = [
            e for e in elements if (_is_unfinished(e) if processes else e.chain.batched_end)
        ]
        for chain in {element.chain for element in together}:
            self._finish([element for element in together if element.chain is chain], abandoned)
        filters = self._node.filters
        call = None if function is None else functools.partial(_call_plain, function, filters)
        if processes is None:
            self._call_here(call, elements, abandoned)
        elif call and (due := [element for element in elements if element.error is None]):
            calls = [(self._global_seed("map", e), self._arguments(e)) for e in due]
            results = processes.map(self._node, functools.partial(_boxed, call), calls, abandoned)
            for element, result in zip(due, results, strict=True):
                if isinstance(result, Exception):
                    element.fail(result, "transform")
                else:
                    self._store(element, *result)
        seconds = perf_counter() - started
        self._scope.meters.stages["transform"].add(len(elements), seconds)
        return seconds

    def _call_here(
        self,
        call: Callable[..., Any] | None,
        elements: Sequence[Element],
        abandoned: Callable[[], bool],
    ) -> None:
        for element in elements:
            if abandoned():
                break
            if element.error is None and _is_unfinished(element):
                self._finish([element], abandoned)
            if call is not None and element.error is None:
                try:
                    self._store(element, call(*self._arguments(element)))
                except USER_ERRORS as error:
                    element.fail(error, "transform")


def _call(function: Callable[..., Any], sample: Any, rng: Rng) -> Any:
    return function(sample) if rng is None else function(sample, rng=rng)


def _boxed(call: Callable[..., Any], *given: Any) -> tuple[Any]:
    """So that an exception which is returned isn't taken for one that was raised."""
    return (call(*given),)


def _call_plain(function: Callable[..., Any], filters: bool, sample: Any, rng: Rng) -> Any:
    result = _call(function, sample, rng)
    if inspect.iscoroutine(result):
        result.close()
        raise UnusableFunctionError(
            "a plain function runs on a worker thread, and this one returned a coroutine. Pass the "
            "async function itself, or a functools.partial of it"
        )
    return bool(result) if filters else result  # a regular expression's match can't be pickled
