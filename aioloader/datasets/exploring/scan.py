"""One pass over some of a source's samples, outside a loader. All of it blocks."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader.datasets.context import Gatherable, ReadContext
from aioloader.datasets.lifecycle import guards
from aioloader.errors import DamagedSampleError, FormatError, SampleError, name_of_sample
from aioloader.runtime import loops
from aioloader.runtime.tasks import all_or_none
from aioloader.sample import Indices
from aioloader.stages.item import Item

_ROWS_AT_ONCE = 65_536
_SAMPLES_AT_ONCE = 256
_BLOCKS_AT_ONCE = 16
_CALLS_AT_ONCE = 16


class Share(NamedTuple):
    """The samples of a dataset that take one route, in the order in which they are stored."""

    route: Any
    places: Indices
    """In the dataset."""
    rows: Indices
    """In the route's source."""

    def part(self, start: int, stop: int) -> "Share":
        return Share(self.route, self.places[start:stop], self.rows[start:stop])

    def failure(self, number: int, error: BaseException, stage: str) -> BaseException:
        if not isinstance(error, Exception):
            return error
        index, key = (
            int(self.places[number]),
            self.route.source._key_of_sample(self.rows[number].item()),
        )
        kind = DamagedSampleError if isinstance(error, FormatError) else SampleError
        message = f"{stage} failed for {name_of_sample(index, key)}: {error}"
        failure = kind(f"{message}. dataset.subset(indices) can leave it out", index, key, stage)
        failure.__cause__ = error
        return failure

    def checked(self, samples: list[Any], stage: str) -> list[Any]:
        for number, sample in enumerate(samples):
            if isinstance(sample, BaseException):
                raise self.failure(number, sample, stage)
        return samples


class Scan:
    """`call` is the method that the user called, for an error."""

    def __init__(self, dataset: Any, call: str) -> None:
        dataset._check_usable()
        self.dataset = dataset
        self._loop = dataset._loop_for_blocking_call(
            f"dataset.{call}()", f"`await asyncio.to_thread(dataset.{call}, ...)`"
        )
        self._run(dataset._open_sources())
        self.length = len(dataset)

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        return loops.block_on(self._loop, work)

    def shares(self) -> list[Share]:
        """An empty dataset gives an empty share of each route."""
        routes = self.dataset._routes_to_sources()
        numbers, rows = self.dataset._locate_in_sources(np.arange(self.length))
        numbers = np.zeros_like(rows) if numbers is None else numbers
        order = np.lexsort((rows, numbers))
        edges = numbers[order].searchsorted(np.arange(len(routes) + 1))
        return [
            Share(route, order[start:stop], rows[order[start:stop]])
            for route, (start, stop) in zip(routes, itertools.pairwise(edges), strict=True)
            if start < stop or not self.length
        ]

    @contextlib.contextmanager
    def opened(self, source: Any) -> Iterator[Any]:
        lease = guards.Lease([source])
        try:
            self._run(lease.acquire(self._loop))
            yield source
        finally:
            self._run(lease.release())

    def stored(self, source: Any, share: Share) -> Iterator[tuple[Share, Gatherable]]:
        """The samples as `source` stores them, some at a time."""
        context = ReadContext(self._loop)
        columnar = source._columnar(context)
        for part in _parts(source, share, _ROWS_AT_ONCE if columnar else _SAMPLES_AT_ONCE):
            work = columnar.load(part.rows) if columnar else _fetch(source, part.rows, context)
            yield part, self._run(work)

    def finished(self, share: Share) -> Iterator[tuple[Share, list[Any]]]:
        """The samples as `dataset[i]` gives them, some at a time."""

        async def fetch(places: Indices) -> list[Any]:
            fetches = (self.dataset._fetch(place, True) for place in places.tolist())
            return await asyncio.gather(*fetches, return_exceptions=True)

        for part in _parts(share.route.source, share, _calls_at_once(share.route.source)):
            yield part, part.checked(self._run(fetch(part.places)), "transform")


def _calls_at_once(source: Any) -> int:
    return int(source.max_concurrency or _CALLS_AT_ONCE)


def _parts(source: Any, share: Share, most: int) -> Iterator[Share]:
    """None has more blocks than fit in memory together."""
    layout = source._storage_layout(len(source))
    edges = layout.edges[:: max(1, min(_BLOCKS_AT_ONCE, layout.window // 4))]
    cuts = np.unique([0, *share.rows.searchsorted(edges), len(share.rows)])
    for start, stop in itertools.pairwise(cuts.tolist()):
        for first in range(start, stop, most):
            yield share.part(first, min(stop, first + most))


class _Fetched(NamedTuple):
    items: Sequence[Item]

    def batch(self, allocate: Callable[..., Any]) -> None:
        return None

    def samples(self) -> list[Any]:
        return [item.outcome for item in self.items]


async def _fetch(source: Any, rows: Indices, context: ReadContext) -> _Fetched:
    reader, items = source._reader(context), [Item(row, row) for row in rows.tolist()]
    waiting = iter(items)

    async def work() -> None:
        while chunk := list(
            itertools.islice(waiting, None if reader.whole_batches else reader.size)
        ):
            try:
                await reader.fetch(chunk)
            except Exception as error:
                for item in chunk:
                    item.fail(error)
            if any(item.error for item in chunk):  # it ends the scan, and the rest may fail slowly
                for _ in waiting:
                    pass

    workers = min(_calls_at_once(source), reader.start_concurrency)
    await all_or_none([asyncio.create_task(work()) for _ in range(workers)])
    return _Fetched(items)
