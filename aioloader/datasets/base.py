"""`Dataset`, and the lazy view that its methods return."""

import asyncio
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, overload

import numpy as np

from aioloader import arguments
from aioloader.codecs.decode import decode_sample
from aioloader.datasets.batchable import Batchable
from aioloader.datasets.context import Columnar, ReadContext, reader_of_methods
from aioloader.datasets.lifecycle import guards
from aioloader.datasets.lifecycle.guards import is_ours
from aioloader.datasets.lifecycle.subclassing import Fields, apply_rules, not_a_default
from aioloader.datasets.outlines import outline_of
from aioloader.datasets.sample_cache import CacheLayer, SampleCache, total_stats
from aioloader.datasets.selections import (
    Listed,
    Selected,
    Selection,
    Slice,
    selected_length,
    shares,
)
from aioloader.display.outline import Outline
from aioloader.runtime import edge, loops
from aioloader.runtime.threads import shared_pool
from aioloader.sample import Indices, measure
from aioloader.sampling.blocks import Layout
from aioloader.sampling.seeds import fresh_seed, sample_generator
from aioloader.stages.finish import Finisher
from aioloader.stages.item import Item
from aioloader.stages.readers import Reader
from aioloader.stages.replies import in_request_order, unwrap
from aioloader.storage.cache import CacheStats
from aioloader.transforms.base import Transform, as_transform
from aioloader.transforms.chain import Chain

if TYPE_CHECKING:
    from aioloader.streams.stream import Stream


class Route(NamedTuple):
    """A dataset that really holds samples, and the steps that views have put after it."""

    source: "Dataset"
    chain: Chain
    cache: CacheLayer | None = None
    """A cache, which comes between the two."""


class Dataset(Batchable):
    """Samples by index. A subclass defines `__len__`, and `get` or `read`.

    Its coroutines run on the caller's event loop. With `background = True` they run on
    aioloader's, and go on during a blocking training step; clients are then made in `open`.
    """

    background: bool = False
    max_concurrency: int | None = None
    """The most `get` or `read` calls that a loader keeps in flight."""
    fields: Any = Fields()

    _holds_samples: ClassVar[bool] = True
    _fetches_with: ClassVar[str | None] = None
    _opens_itself: ClassVar[bool] = False
    _has_hooks: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._holds_samples:
            apply_rules(cls, Dataset)

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} must define __len__")

    def __repr__(self) -> str:
        if (inherited := super().__repr__()) != object.__repr__(self):  # from a user's other base
            return inherited
        outline = outline_of(self)
        count = "" if outline.length is None else f", length {outline.length:,}"
        return f"<{outline.text()}{count}>"

    def _repr_html_(self) -> str:
        """What is known already: showing a dataset never opens or reads it."""
        return outline_of(self).html("dataset")

    @edge.any_loop
    async def get(self, index: int) -> Any:
        """The decoded sample. Negative indices count from the end."""
        self._require_fetch()
        await guards.open_on_first_need(self)
        wanted = [arguments.position(index, len(self))]
        sample = unwrap(in_request_order(await edge.call_user(self.read, wanted), wanted)[0])
        return await shared_pool.run(decode_sample, sample) if measure(sample)[1] else sample

    @edge.any_loop
    async def read(self, indices: Sequence[int]) -> Sequence[Any] | Mapping[int, Any]:
        """The samples as stored, in this order or by index. An exception stands for a failure."""
        self._require_fetch()
        await guards.open_on_first_need(self)
        return await asyncio.gather(
            *(edge.call_user(self.get, index) for index in indices), return_exceptions=True
        )

    @functools.partial(guards.guard, "open")
    async def open(self) -> None:
        """Make clients here. Opens are counted: only the first runs this."""

    @functools.partial(guards.guard, "close")
    async def close(self) -> None:
        """Release what `open` made. Only the last close runs this."""

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    @overload
    def __getitem__(self, index: int) -> Any: ...
    def __getitem__(self, index: int | slice) -> Any:
        """The blocking twin of `get`, or a view of a slice."""
        if isinstance(index, slice):
            return View(self, Slice(index))
        loop = self._loop_for_blocking_call("dataset[i]", "`await dataset.get(i)` or `async for`")
        return loops.block_on(loop, self._checked_get(arguments.integer("an index", index)))

    def __iter__(self) -> Iterator[Any]:
        """Python's own way ends at the first `IndexError`, also at one from a transform."""
        for index in range(self._length_once_open()):
            yield self[index]

    def __reversed__(self) -> Iterator[Any]:
        for index in reversed(range(self._length_once_open())):
            yield self[index]

    def transform(self, transform: Callable[..., Any]) -> "Dataset":
        """A view whose samples go through a built-in transform or any function of the sample.

        A function with a parameter named `rng` is handed the sample's `numpy.random.Generator`.
        """
        return View(self, steps=as_transform(transform)._steps())

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """A view of every `num_shards`-th sample, from `index` on."""
        num_shards = arguments.integer("num_shards", num_shards, minimum=1)
        if arguments.integer("index", index, minimum=0) >= num_shards:
            raise ValueError(f"index must be below num_shards, which is {num_shards}, not {index}")
        return View(self, Slice(slice(index, None, num_shards)))

    def subset(self, indices: Iterable[int]) -> "Dataset":
        """A view of these samples, in this order."""
        return View(self, Listed(indices))

    def split(self, fractions: Iterable[float], seed: int = 0) -> list["Dataset"]:
        """Disjoint, shuffled views that together hold every sample."""
        return [View(self, share) for share in shares(fractions, seed)]

    @not_a_default
    def cache(self, max_bytes: int | str, *, deterministic: bool = False) -> "Dataset":
        """A view that keeps the most recently used samples in memory, up to `max_bytes`.

        It keeps them as they are before the first step that may be random. Any function of yours
        may be, unless `deterministic` says that those without an `rng` parameter are not.
        """
        max_bytes = arguments.byte_size("max_bytes", max_bytes)
        return Cached(self, max_bytes, arguments.flag("deterministic", deterministic))

    def cache_stats(self) -> CacheStats:
        """Of the last `cache` that this view goes through, or of those of its parts, together."""
        layers = [route.cache for route in self._routes_to_sources() if route.cache]
        if not layers:
            raise TypeError(
                "this dataset has no cache: dataset.cache(max_bytes) gives a view that has"
            )
        return total_stats({layer.cache for layer in layers})

    def stream(self, shuffle: bool = False, *, background: bool = False) -> "Stream":
        """The samples as a stream, in order or in a new permutation on each pass.

        `background` is for the async functions of later steps. The dataset keeps its own loop.
        """
        from aioloader.streams.stream import stream_over

        return stream_over(self, shuffle, background)

    # These share a namespace with users' subclasses, which may well have a `_key` or `_routes`.

    def _routes_to_sources(self) -> list[Route]:
        return [Route(self, Chain(()))]

    def _distinct_sources(self) -> list["Dataset"]:
        return [self]

    def _locate_in_sources(self, indices: Indices) -> tuple[Indices | None, Indices]:
        """Each sample's route, or None if there is only one, and its index in that source."""
        return None, indices

    def _reader(self, context: ReadContext) -> Reader:
        """What the fetch stage reads this source with. It is open."""
        return reader_of_methods(self, context)

    def _columnar(self, context: ReadContext) -> Columnar | None:
        """For a source that can give whole batches."""
        return None

    def _known_outline(self) -> Outline:
        """What a repr shows. It may do no I/O, wait for nothing, and call no user's code."""
        return Outline(type(self).__name__)

    def _key_of_sample(self, index: int) -> object:
        """What names a sample in an error."""
        return index

    def _storage_layout(self, length: int) -> Layout:
        """For any thread, since it relies on the last `len` and calls no user's code."""
        return Layout.nominal(length)

    def _names_of_fields(self) -> list[Any]:
        sample = self[0] if len(self) else {}
        return list(sample) if isinstance(sample, Mapping) else []

    def _check_state_of_version_1(self) -> None:
        """Raise if a state of version 1 counted the samples in another order. It is open."""

    def _users_object(self) -> Any:
        """What may have a `set_epoch`."""
        return self

    async def _refresh_length(self, patient: bool) -> None:
        """For a dataset whose `len` can't be worked out on a loop."""

    def _length_once_open(self) -> int:
        async def length() -> int:
            await self._open_sources()
            return len(self)

        loop = self._loop_for_blocking_call("`for`", "`async for` over dataset.stream()")
        return loops.block_on(loop, length())

    def _knows_its_length(self) -> bool:
        opens_in_len = is_ours(inspect.unwrap(type(self).open))
        return opens_in_len or guards.is_open(self)

    def _check_usable(self) -> None:
        for source in self._distinct_sources():
            source._require_fetch()
            if type(source).__len__ is Dataset.__len__:
                raise TypeError(f"{type(source).__name__} must define __len__")
            if source.max_concurrency is not None:
                arguments.integer("max_concurrency", source.max_concurrency, minimum=1)

    def _require_fetch(self) -> None:
        if self._fetches_with is None:
            raise TypeError(
                f"{type(self).__name__} must define `async def get` or `async def read`. A class "
                "with a blocking __getitem__ needs no base class: pass it as it is."
            )

    def _loop_for_blocking_call(self, call: str, instead: str) -> loops.Loop:
        needs_callers_loop = not all(source.background for source in self._distinct_sources())
        return edge.loop_for_blocking_call(call, instead, needs_callers_loop=needs_callers_loop)

    async def _checked_get(self, index: int) -> Any:
        # A user's `get` may never raise IndexError.
        await self._open_sources()
        return await self.get(arguments.position(index, len(self)))

    async def _open_sources(self) -> None:
        for source in self._distinct_sources():
            await guards.open_on_first_need(source)
            await source._refresh_length(patient=False)


class Derived(Dataset):
    """A dataset made of others, which keep their own loops and count their own opens."""

    _holds_samples = False
    _parents: Sequence[Dataset]

    async def open(self) -> None:
        opened = 0
        try:
            for parent in self._parents:
                await parent.open()
                opened += 1
        except BaseException:
            for parent in self._parents[:opened]:
                await parent.close()
            raise

    async def close(self) -> None:
        await loops.close_all(parent.close for parent in self._parents)

    @edge.any_loop
    async def get(self, index: int) -> Any:
        """The finished sample, with the random draws of seed 0, epoch 0 and no shuffle."""
        return await self._fetch(index, finish=True)

    @edge.any_loop
    async def read(self, indices: Sequence[int]) -> list[Any]:
        fetches = (self._fetch(index, finish=False) for index in indices)
        return await asyncio.gather(*fetches, return_exceptions=True)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """torch's loader reads a batch with this. Unlike `view[i]`, each call draws anew."""
        seed = fresh_seed() if any(route.chain.random for route in self._routes_to_sources()) else 0
        return list(map(unwrap, self._get_drawn(indices, seed, 0, range(len(indices)))))

    def _get_drawn(
        self, indices: Sequence[int], seed: int, epoch: int, positions: Sequence[int]
    ) -> list[Any]:
        """A finished sample or an exception for each index. It blocks."""

        async def fetch_all() -> list[Any]:
            fetches = (
                self._fetch(index, True, (seed, epoch, position))
                for index, position in zip(indices, positions, strict=True)
            )
            return await asyncio.gather(*fetches, return_exceptions=True)

        loop = self._loop_for_blocking_call("dataset[i]", "`await dataset.get(i)` or `async for`")
        return loops.block_on(loop, fetch_all())

    def _distinct_sources(self) -> list[Dataset]:
        # By identity, since a user's dataset may be unhashable.
        return list({id(source): source for source, *_ in self._routes_to_sources()}.values())

    async def _fetch(
        self, index: int, finish: bool, draws: tuple[int, int, int] | None = None
    ) -> Any:
        await self._open_sources()
        index = arguments.position(index, len(self))
        routes, indices = self._locate_in_sources(np.array([index]))
        source, chain, cache = self._routes_to_sources()[0 if routes is None else routes[0]]
        source._require_fetch()
        context = ReadContext(asyncio.get_running_loop())
        item, reader = Item(index, int(indices[0]), chain=chain), source._reader(context)
        if cache is None:
            await reader.fetch([item])
        else:  # others may wait for this fetch, so it must go on while the caller's loop is blocked
            home = guards.home_loop(source, context.callers_loop)
            await loops.run_on(home, cache.reader(reader, None).fetch([item]))
        item.measure()
        if chain.steps or (finish and item.encoded):
            finisher = Finisher(lambda _: sample_generator(*(draws or (0, 0, index))))
            await shared_pool.run(finisher.finish, [item])
        return unwrap(item.outcome)


class View(Derived):
    """Some of a dataset's samples, or all of them with further steps."""

    def __init__(
        self, parent: Dataset, selection: Selection | None = None, steps: Sequence[Transform] = ()
    ) -> None:
        self._parents = (parent,)
        self._selection = selection
        self._steps = steps
        self._resolved: tuple[int, Selected] | None = None
        self._layout: Layout | None = None
        self._own_routes = [
            Route(source, Chain((*chain.steps, *steps)), cache)
            for source, chain, cache in parent._routes_to_sources()
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._parents[0], self._selection, self._steps)

    @property
    def classes(self) -> Any:
        """The class names of the dataset that this views."""
        return self._parents[0].classes  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return self._selected().length

    def _known_outline(self) -> Outline:
        outline = outline_of(self._parents[0]).transformed(self._steps)
        if (selection := self._selection) is None:
            return outline
        length = selected_length(selection, outline.length)
        return outline.then(str(selection))._replace(length=length)

    def _selected(self) -> Selected:
        length = len(self._parents[0])
        if self._selection is None:
            return Selected(length, lambda indices: indices)
        if self._resolved is None or self._resolved[0] != length:
            self._resolved, self._layout = (length, self._selection.resolve(length)), None
        return self._resolved[1]

    def _storage_layout(self, length: int) -> Layout:
        if self._selection is None:
            return self._parents[0]._storage_layout(length)
        assert self._resolved is not None
        if self._layout is None:
            whole, (_, to_parent, span) = self._resolved
            self._layout = self._parents[0]._storage_layout(whole).of_view(length, to_parent, span)
        return self._layout

    def _names_of_fields(self) -> list[Any]:
        return super()._names_of_fields() if self._steps else self._parents[0]._names_of_fields()

    def _routes_to_sources(self) -> list[Route]:
        return self._own_routes

    def _locate_in_sources(self, indices: Indices) -> tuple[Indices | None, Indices]:
        if self._selection is not None:
            indices = (self._resolved[1] if self._resolved else self._selected()).to_parent(indices)
        return self._parents[0]._locate_in_sources(indices)


class Cached(View):
    """Each route's chain is cut in two: what is done once and kept, and what is done each time."""

    def __init__(self, parent: Dataset, max_bytes: int, deterministic: bool) -> None:
        super().__init__(parent)
        self._cache, self._deterministic = SampleCache(max_bytes), deterministic
        self._own_routes = [self._cut(*numbered) for numbered in enumerate(self._own_routes)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Cached, (self._parents[0], self._cache.max_bytes, self._deterministic)

    def _known_outline(self) -> Outline:
        return super()._known_outline().then(f"cache({self._cache.max_bytes:_})")

    def _cut(self, number: int, route: Route) -> Route:
        steps = route.chain.steps
        fixed = list(itertools.takewhile(lambda step: step._repeats(self._deterministic), steps))
        # Trailing arithmetic is nearly free in collate, and would make images four times as large.
        decodes = any(step._decodes for step in fixed)
        kept = Chain(fixed).tail_start if decodes else 0
        before = Chain(steps[:kept]) if decodes else None
        layer = CacheLayer(self._cache, number, before, route.cache)
        return Route(route.source, Chain(steps[kept:]), layer)
