"""`Dataset`, and the lazy views that its methods return."""

import asyncio
import copy
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from aioloader import arguments
from aioloader.caching.cache import FolderCache
from aioloader.caching.origins import Origin
from aioloader.datasets.batchable import Batchable
from aioloader.datasets.exploring import queries
from aioloader.datasets.exploring.windows import WindowedRows
from aioloader.datasets.indexed import Indexed
from aioloader.datasets.lifecycle.subclassing import apply_rules, not_a_default, unless_taken
from aioloader.datasets.outlines import outline_of
from aioloader.datasets.routes import Route
from aioloader.datasets.sample_cache import SampleCache, total_stats
from aioloader.datasets.selections import (
    Listed,
    Selected,
    Selection,
    Slice,
    selected_length,
    shares,
)
from aioloader.display.outline import Outline
from aioloader.hints import T_co, TakesRng, U
from aioloader.runtime import edge, loops
from aioloader.sample import Array, Indices
from aioloader.sampling.blocks import Layout
from aioloader.sampling.seeds import fresh_seed
from aioloader.stages.item import Item
from aioloader.stages.replies import unwrap
from aioloader.storage.cache import CacheStats
from aioloader.transforms.base import Transform, as_transform

if TYPE_CHECKING:
    from aioloader.streams.stream import Stream


class Dataset(Indexed[T_co], Batchable):
    """Samples by index. A subclass defines `__len__`, and `get` or `read`.

    Its coroutines run on the caller's event loop. With `background = True` they run on
    aioloader's, and go on during a blocking training step; clients are then made in `open`.
    `max_concurrency` limits the calls in flight. In `Dataset[T]`, `T` is the type of a sample.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._holds_samples:
            apply_rules(cls, Indexed)

    @overload
    def __getitem__(self, index: slice) -> "Dataset[T_co]": ...
    @overload
    def __getitem__(self, index: int) -> T_co: ...
    def __getitem__(self, index: int | slice) -> Any:
        """The blocking twin of `get`, or a view of a slice."""
        if isinstance(index, slice):
            return View(self, Slice(index))
        loop = self._loop_for_blocking_call("dataset[i]", "`await dataset.get(i)` or `async for`")
        return loops.block_on(loop, self._checked_get(arguments.integer("an index", index)))

    def __iter__(self) -> Iterator[T_co]:
        """Python's own way ends at the first `IndexError`, also at one from a transform."""
        for index in range(self._length_once_open()):
            yield self[index]

    def __reversed__(self) -> Iterator[T_co]:
        for index in reversed(range(self._length_once_open())):
            yield self[index]

    @overload
    def transform(self, transform: Callable[[T_co], U]) -> "Dataset[U]": ...
    @overload
    def transform(self, transform: TakesRng[T_co, U]) -> "Dataset[U]": ...
    def transform(self, transform: Callable[..., Any]) -> "Dataset[Any]":
        """A view whose samples go through `transform`: a built-in step, or a plain function.

        A function with a parameter named `rng` is handed the sample's `numpy.random.Generator`.
        """
        return View(self, steps=as_transform(transform)._steps())

    def shard(self, num_shards: int, index: int) -> "Dataset[T_co]":
        """A view of every `num_shards`-th sample, from `index` on."""
        num_shards = arguments.integer("num_shards", num_shards, minimum=1)
        if arguments.integer("index", index, minimum=0) >= num_shards:
            raise ValueError(f"index must be below num_shards, which is {num_shards}, not {index}")
        return View(self, Slice(slice(index, None, num_shards)))

    def subset(self, indices: Iterable[int]) -> "Dataset[T_co]":
        """A view of the samples at `indices`, in that order."""
        return View(self, Listed(indices))

    def split(
        self, fractions: Iterable[float], seed: int = 0, *, stratify: Hashable | None = None
    ) -> list["Dataset[T_co]"]:
        """A view for each of `fractions`. They share out all the samples, shuffled by `seed`.

        `stratify` names a field, which is read now. Each of its values is shared out alike.
        """
        plain = shares(fractions, seed)
        parts = plain if stratify is None else queries.stratified(self, stratify, plain)
        return [View(self, part) for part in parts]

    @unless_taken
    def head(self, n: int = 5) -> "Dataset[T_co]":
        """A view of the first `n` samples."""
        return View(self, Slice(slice(arguments.integer("n", n, minimum=0))))

    @unless_taken
    def filter(
        self, fn: Callable[[Any], object], columns: Sequence[Hashable] | None = None
    ) -> "Dataset[T_co]":
        """A view of the samples for which `fn` is true. It is called now, once for each.

        With `columns`, `fn` is given a dict of those fields, and no others are read.
        """
        return View(self, queries.passing(self, fn, columns))

    @unless_taken
    def column(self, name: Hashable) -> Array:
        """One field of all the samples, as an array. Other fields are read only if need be."""
        return queries.column(self, name)

    @unless_taken
    def to_pandas(self, columns: Sequence[Hashable] | None = None) -> Any:
        """A data frame of `columns`: by default, of all fields but images, audio and video."""
        return queries.to_pandas(self, columns)

    @unless_taken
    def windows(self, length: int, *, horizon: int = 0, stride: int = 1) -> "Dataset[Any]":
        """A dataset of runs of `length` rows, one every `stride` rows. The rows are read now.

        With a `horizon`, a sample is a pair: the window, and so many rows that follow it.
        Each file and each part of a concatenation is a series, which no window leaves.
        """
        return Windows(self, length, horizon, stride)

    @not_a_default
    def cache(
        self,
        max_bytes: int | str,
        *,
        deterministic: bool = False,
        folder: str | os.PathLike[str] | None = None,
        key: str | None = None,
    ) -> "Dataset[T_co]":
        """A view that keeps up to `max_bytes` of samples, in memory or in `folder`.

        It keeps them as they are before the first step that may be random. Any function of yours
        may be, unless `deterministic` says that those without an `rng` parameter are not.

        A folder holds decoded samples for all processes and later runs. It notices when files or
        built-in steps change. For a dataset or a function of your own, give a `key`, and change it
        whenever they do.
        """
        max_bytes = arguments.byte_size("max_bytes", max_bytes)
        if folder is None and key is not None:
            raise ValueError("key is for a cache that outlives the process: pass folder= too")
        cache = SampleCache(max_bytes) if folder is None else FolderCache(folder, max_bytes, key)
        return Cached(self, cache, arguments.flag("deterministic", deterministic))

    def cache_stats(self) -> CacheStats:
        """Of the last `cache` that this view goes through, or of those of its parts, together."""
        layers = [route.cache for route in self._routes_to_sources() if route.cache]
        if not layers:
            raise TypeError(
                "this dataset has no cache: dataset.cache(max_bytes) gives a view that has"
            )
        return total_stats({layer.cache for layer in layers})

    def stream(self, shuffle: bool = False, *, background: bool = False) -> "Stream[T_co]":
        """The samples as a stream, in order or, with `shuffle`, in a new order on each pass.

        `background` is for the async functions of later steps. The dataset keeps its own loop.
        """
        from aioloader.streams.stream import stream_over

        return stream_over(self, shuffle, background)

    def _numbered_columns(self) -> Mapping[Any, Sequence[Any]]:
        """For each field or column that its options turn into numbers, the values in that order."""
        return {}

    def _has_versions(self) -> bool:
        """Whether a folder cache can tell when its samples change, with no key from the user."""
        return False

    def _origin(self, vouched: bool) -> Origin | None:
        """For a dataset over files, which is open. `vouched` says that the user gave a key."""
        return None

    def _names_of_fields(self) -> list[Any]:
        sample: Any = self[0] if len(self) else {}
        return list(sample) if isinstance(sample, Mapping) else []


class Windows(WindowedRows, Dataset):
    """Runs of consecutive rows of a dataset."""


class Derived(Dataset):
    """A dataset made of others, which keep their own loops and count their own opens."""

    _holds_samples = False
    _parents: Sequence[Dataset]
    _stand_ins: Sequence[Dataset] = ()
    """Sources of its own, which read fewer fields than those of its parents."""

    async def open(self) -> None:
        opened, parents = 0, [*self._parents, *self._stand_ins]
        try:
            for parent in parents:
                await parent.open()
                opened += 1
        except BaseException:
            for parent in parents[:opened]:
                await parent.close()
            raise

    async def close(self) -> None:
        await loops.close_all(parent.close for parent in (*self._stand_ins, *self._parents))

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
        route = self._routes_to_sources()[0 if routes is None else routes[0]]
        item = Item(index, int(indices[0]), chain=route.chain)
        return await route.fetch(item, finish, draws or (0, 0, index))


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
        routes = parent._routes_to_sources()
        self._own_routes = [route.then(steps) for route in routes]
        pairs = zip(self._own_routes, routes, strict=True)
        self._stand_ins = [
            ours.source for ours, theirs in pairs if ours.source is not theirs.source
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self._parents[0], self._selection, self._steps)

    @property
    def classes(self) -> Any:
        """The class names of the dataset that this views."""
        return self._parents[0].classes  # type: ignore[attr-defined]

    @property
    def categories(self) -> Any:
        """The categories of the dataset that this views."""
        return self._parents[0].categories  # type: ignore[attr-defined]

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
    """A view that keeps samples in memory or in a folder."""

    def __init__(
        self, parent: Dataset, cache: SampleCache | FolderCache, deterministic: bool
    ) -> None:
        super().__init__(parent)
        self._cache, self._deterministic = cache, deterministic
        self._own_routes = [
            route.through(cache, number, deterministic)
            if isinstance(cache, SampleCache)
            else route.through_folder(cache, number, deterministic)
            for number, route in enumerate(self._own_routes)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Cached, (self._parents[0], copy.copy(self._cache), self._deterministic)

    def _known_outline(self) -> Outline:
        cache = self._cache
        folder = f", folder={str(cache.folder)!r}" if isinstance(cache, FolderCache) else ""
        return super()._known_outline().then(f"cache({cache.max_bytes:_}{folder})")
