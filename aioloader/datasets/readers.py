"""The ways to ask a dataset for samples. Each leaves a value or an error on every item."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from aioloader.datasets import guards
from aioloader.datasets.adapter import Indexable
from aioloader.datasets.base import Dataset
from aioloader.datasets.block_cache import Keep
from aioloader.datasets.blocking import BlockingDataset
from aioloader.datasets.blocks import BlockDataset
from aioloader.datasets.files import FileDataset
from aioloader.datasets.foreign import Visit
from aioloader.datasets.replies import in_request_order
from aioloader.runtime import blocking, loops
from aioloader.runtime.decode_budget import DecodeBudget
from aioloader.runtime.lanes import aside, holding
from aioloader.runtime.threads import ThreadPool
from aioloader.runtime.tuning import ChunkSizer, ConcurrencyTuner
from aioloader.runtime.turns import Turns
from aioloader.sample import map_values
from aioloader.sampling.set_epoch import announce_epoch

_BLOCKING_READ_SECONDS = 0.025
_LARGEST_READ = 64
_STUCK_CALL_SECONDS = 60.0
_CACHED_FILE_SECONDS = 150e-6  # for a photo, beside busy workers


class Wanted(Protocol):
    """A sample that is being fetched."""

    source_index: int
    value: Any
    size: int
    encoded: bool
    error: BaseException | None
    fatal: bool


class Reader:
    size = 1
    """How many samples one fetch takes."""
    whole_batches = False
    remote = False
    """It runs only our own storage code, which limits each host itself."""
    start_concurrency = 16
    most_concurrency = 512
    """Under the usual limit of 1,024 descriptors."""
    keep: Keep | None = None
    """Set where a dataset's blocks will be wanted in some order."""

    def begin(self, visit: Visit) -> None:
        """Before the first fetch."""

    async def fetch(self, items: Sequence[Wanted]) -> None:
        raise NotImplementedError


class _GetReader(Reader):
    def __init__(self, get: Callable[..., Any]) -> None:
        self._get = get

    async def fetch(self, items: Sequence[Wanted]) -> None:
        item = items[0]
        item.value = await self._get(item.source_index)


class _BulkReader(Reader):
    """One `read` for each batch, so that what fails with a failed call never depends on timing."""

    whole_batches = True
    start_concurrency = 4

    def __init__(self, read: Callable[..., Any]) -> None:
        self._read = read

    async def fetch(self, items: Sequence[Wanted]) -> None:
        indices = list(dict.fromkeys(item.source_index for item in items))
        reply = await self._read(list(indices))
        try:
            samples = dict(zip(indices, in_request_order(reply, indices), strict=True))
        except (TypeError, ValueError):
            items[0].fatal = True
            raise
        used = set()
        for item in items:
            sample = samples[item.source_index]
            _fill(item, map_values(sample, _unshared) if item.source_index in used else sample)
            used.add(item.source_index)


class _RemoteReader(_GetReader):
    remote = True
    start_concurrency = 64


class _InMemoryReader(Reader):
    size = _LARGEST_READ
    start_concurrency = 1

    def __init__(self, source: BlockingDataset) -> None:
        self._source = source

    async def fetch(self, items: Sequence[Wanted]) -> None:
        samples = self._source._load_many([item.source_index for item in items], lambda: False)
        for item, sample in zip(items, samples, strict=True):
            _fill(item, sample)


class _ThreadReader(Reader):
    """Blocking reads, as many to a hop as are quick."""

    start_concurrency = 4
    most_concurrency = 64

    def __init__(self, source: Any, pool: ThreadPool, one_by_one: bool) -> None:
        self._source = source
        self._pool = pool
        self._turns = Turns(_CACHED_FILE_SECONDS) if isinstance(source, FileDataset) else Turns()
        self._sizer = None if one_by_one else ChunkSizer(_BLOCKING_READ_SECONDS, _LARGEST_READ)

    async def fetch(self, items: Sequence[Wanted]) -> None:
        indices = [item.source_index for item in items]
        abandoned = False
        try:
            await self._run(items, lambda: self._load(indices, lambda: abandoned))
        finally:
            abandoned = True

    def _load(self, indices: list[int], abandoned: Callable[[], bool]) -> list[Any]:
        samples: list[Any] = self._source._load_on_thread(indices, abandoned)
        return samples

    async def _run(self, items: Sequence[Wanted], load: Callable[[], list[Any]]) -> None:
        def timed() -> tuple[list[Any], float]:
            with self._turns.if_light(len(items)):
                started = perf_counter()
                return load(), perf_counter() - started

        samples, seconds = await blocking.run(timed, pool=self._pool)
        if self._sizer is not None:
            self._sizer.record(len(items), seconds)
            self.size = self._sizer.size
        for item, sample in zip(items, samples, strict=True):
            _fill(item, sample)


class _ForeignReader(_ThreadReader):
    _source: Indexable
    _visit = Visit()
    _turn: asyncio.Lock | None = None

    def begin(self, visit: Visit) -> None:
        self._visit, self._patience = visit, _STUCK_CALL_SECONDS
        if self._source._foreign.runs_alone(self._source._allowed(visit).concurrency):
            self.start_concurrency = self.most_concurrency = 1
            # Beside other sources many fetches may queue here, which must be no timeout.
            self._turn = asyncio.Lock() if self._sizer is None else None

    async def fetch(self, items: Sequence[Wanted]) -> None:
        if self._turn is None:
            await super().fetch(items)
            return
        async with holding(self._turn):
            await self._let_earlier_calls_end(items)
            await super().fetch(items)

    async def _let_earlier_calls_end(self, items: Sequence[Wanted]) -> None:
        """A call that timed out still runs, and must not use up the next samples' time."""
        try:
            for thread in self._source._foreign.busy_threads():
                async with aside(queueing=True), asyncio.timeout(self._patience):
                    await asyncio.wrap_future(thread.submit(lambda: None))
        except TimeoutError:
            items[0].fatal, self._patience = True, 0  # the rest of its batch must not wait again
            raise TimeoutError(
                f"an earlier call has been stuck for {_STUCK_CALL_SECONDS:g} s, and this dataset "
                "is read one call at a time. If it is thread-safe, set max_concurrency above 1"
            ) from None

    def _load(self, indices: list[int], abandoned: Callable[[], bool]) -> list[Any]:
        return self._source._load_for(self._visit, indices, abandoned)


class _BlockReader(_ThreadReader):
    async def fetch(self, items: Sequence[Wanted]) -> None:
        held = await self._source._hold(np.array([item.source_index for item in items]), self.keep)
        await self._run(items, held.samples)


class _CachedReader(Reader):
    def __init__(self, reader: Reader, decoding: DecodeBudget) -> None:
        self._reader, self._decoding = reader, decoding

    def begin(self, visit: Visit) -> None:
        self._reader.begin(visit)
        for trait in ("size", "whole_batches", "remote", "start_concurrency", "most_concurrency"):
            setattr(self, trait, getattr(self._reader, trait))

    async def fetch(self, items: Sequence[Any]) -> None:
        reader, by_shelf = self._reader, defaultdict(list)
        reader.keep = self.keep
        for item in items:
            by_shelf[item.shelf].append(item)
        for shelf, theirs in by_shelf.items():
            if shelf is None:
                await reader.fetch(theirs)
            else:
                await shelf.fill(theirs, reader.fetch, self._decoding)
        self.size = reader.size


def _fill(item: Wanted, sample: Any) -> None:
    if isinstance(sample, BaseException):
        item.error = sample
    else:
        item.value = sample


def _unshared(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _choose_reader(source: Dataset, home: loops.Loop, pool: ThreadPool, timed: bool) -> Reader:
    """With `timed`, threads read one sample a call, so that a timeout fails that sample alone."""
    name = source._fetches_with or "get"
    method = guards.unguarded(source, name)
    if isinstance(source, FileDataset) and source._files_are_remote and source._reads_by_loading():
        return _RemoteReader(source._load_remote)
    if isinstance(source, Indexable) and not source._in_memory:
        return _ForeignReader(source, pool, timed)
    if isinstance(source, BlockingDataset) and source._reads_by_loading():
        return _InMemoryReader(source) if source._in_memory else _ThreadReader(source, pool, timed)
    if isinstance(source, BlockDataset) and source._reads_by_loading():
        return _BlockReader(source, pool, timed)
    if not inspect.iscoroutinefunction(method) or home is not asyncio.get_running_loop():
        method = _checked(method, f"{type(source).__name__}.{name}", home)
    return _GetReader(method) if name == "get" else _BulkReader(method)


def begin_visit(readers: Mapping[int, Reader], sources: Iterable[Dataset], visit: Visit) -> None:
    """On the fetch loop. Another library's dataset is told the epoch on its own thread."""
    for source in sources:
        readers[id(source)].begin(visit)
        if visit.epoch is not None and not isinstance(source, Indexable):
            announce_epoch(source, visit.epoch, unless_current=True)


def make_tuner(
    readers: Iterable[Reader], sources: Iterable[Dataset], concurrency: int | None
) -> ConcurrencyTuner:
    caps = [cap for source in sources if (cap := source.max_concurrency)]
    if concurrency is not None:
        fixed = min([concurrency, *caps])
        return ConcurrencyTuner(fixed, most=fixed, least=fixed)
    starts, mosts = zip(*((r.start_concurrency, r.most_concurrency) for r in readers), strict=True)
    return ConcurrencyTuner(max(starts), min(caps or [max(mosts)]), least=2)


async def open_for_reading(
    dataset: Dataset,
    holders: Iterable[object],
    callers_loop: loops.Loop,
    pool: ThreadPool,
    decoding: DecodeBudget,
    timed: bool,
) -> dict[int, Reader]:
    """Hold each source open for each holder, and give its reader by its id."""
    readers = {}
    cached = {id(route.source) for route in dataset._routes_to_sources() if route.shelf}
    for source in dataset._distinct_sources():
        for holder in holders:
            home = await guards.hold(source, holder, callers_loop)
        await source._refresh_length(patient=not timed)
        reader = _choose_reader(source, home, pool, timed)
        readers[id(source)] = _CachedReader(reader, decoding) if id(source) in cached else reader
    return readers


def fetch_loop(sources: Iterable[Dataset], callers_loop: loops.Loop) -> loops.Loop:
    """Where to read these from. Any that live elsewhere are reached across threads."""
    background = loops.background.loop
    homes = (guards.home_loop(source, callers_loop) for source in sources)
    return next((home for home in homes if home is not background), background)


def _checked(method: Callable[..., Any], name: str, home: loops.Loop) -> Callable[..., Any]:
    async def call(request: Any) -> Any:
        pending = method(request)
        if not inspect.isawaitable(pending):
            raise TypeError(f"{name} must be `async def`. Blocking reads go in a __getitem__")
        return await pending

    return lambda request: loops.run_on(home, call(request))
