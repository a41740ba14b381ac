"""`Stream` and `mix`: the public face of the nodes."""

import functools
import math
import os
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
)
from typing import Any, Literal, overload

from aioloader import arguments
from aioloader.datasets.adapter import as_dataset
from aioloader.datasets.base import Dataset
from aioloader.datasets.batchable import Batchable
from aioloader.datasets.frames import is_table
from aioloader.display.outline import Outline
from aioloader.hints import Generic, T_co, TakesRng, U
from aioloader.runtime import edge, loops
from aioloader.streams.dataset_source import DatasetSource
from aioloader.streams.direct import Samples
from aioloader.streams.iterables import IterableSource, SequenceSource
from aioloader.streams.maps import Mapped, Transformed
from aioloader.streams.mixing import Mixed, Recipe
from aioloader.streams.node import Node
from aioloader.streams.ordering import Shuffled, Taken
from aioloader.streams.packing import Packed
from aioloader.transforms.base import as_transform

_Samples = Iterable[U] | AsyncIterable[U]


class Stream(Batchable, Generic[T_co]):
    """Samples in sequence, from an iterable, an async iterable, or a function that makes one.

    A function may take `epoch`. One that takes `rank` and `world_size` splits itself among ranks.
    `sharded` says whether any other source does, and several ranks need it for torch's iterables.
    Coroutines run on the caller's event loop or, with `background=True`, on aioloader's. Methods
    give a new stream and leave this one alone. In `Stream[T]`, `T` is the type of a sample.
    """

    def __init__(
        self,
        source: _Samples[T_co] | Callable[..., _Samples[T_co]] | Node,
        background: bool = False,
        *,
        sharded: bool | None = None,
    ) -> None:
        self._background = arguments.flag("background", background)
        sharded = None if sharded is None else arguments.flag("sharded", sharded)
        self._node = _as_node(source, self._background, sharded)

    def __repr__(self) -> str:
        return f"<Stream: {self._node.describe()}>"

    def _repr_html_(self) -> str:
        """The source and the steps. Showing a stream never starts it."""
        try:
            outline = self._node.outline()
        except Exception:  # a subclass that is half built, or steps too many to follow
            outline = Outline(type(self).__name__)
        return outline.html("stream")

    @overload
    def map(self, function: Callable[[T_co], Awaitable[U]]) -> "Stream[U]": ...
    @overload
    def map(self, function: TakesRng[T_co, Awaitable[U]]) -> "Stream[U]": ...
    @overload
    def map(self, function: Callable[[T_co], U]) -> "Stream[U]": ...
    @overload
    def map(self, function: TakesRng[T_co, U]) -> "Stream[U]": ...
    def map(self, function: Callable[..., Any]) -> "Stream[Any]":
        """`function` of each sample, in order: concurrently if it is async, else on the workers.

        A function with a parameter named `rng` is handed the sample's `numpy.random.Generator`.
        """
        function = arguments.function("map's function", function)
        return self._then(Mapped(self._node, function, background=self._background))

    def filter(self, function: Callable[..., Any]) -> "Stream[T_co]":
        """The samples for which `function` is true. It is run as `map` would run it."""
        function = arguments.function("filter's function", function)
        return self._then(Mapped(self._node, function, filters=True, background=self._background))

    @overload
    def transform(self, transform: Callable[[T_co], U]) -> "Stream[U]": ...
    @overload
    def transform(self, transform: TakesRng[T_co, U]) -> "Stream[U]": ...
    def transform(self, transform: Callable[..., Any]) -> "Stream[Any]":
        """As `Dataset.transform`. It is fused in the loader unless a later step needs values."""
        return self._then(Transformed(self._node, as_transform(transform)._steps()))

    def shuffle(self, window: int, seed: int = 0) -> "Stream[T_co]":
        """Each run of `window` samples in a random order, which `seed` and the epoch decide."""
        window = arguments.integer("window", window, minimum=1)
        return self._then(Shuffled(self._node, window, arguments.integer("seed", seed)))

    def take(self, n: int) -> "Stream[T_co]":
        """The first `n` samples. Several ranks each take their equal part of that."""
        return self._then(Taken(self._node, arguments.integer("n", n, minimum=0)))

    def pack(self, length: int, eos: int | None = None) -> "Stream[dict[str, Any]]":
        """Join documents of tokens, each followed by `eos`, and cut them into rows of `length`.

        Rows have `input_ids`, `position_ids` and `segment_ids`. The last is padded, in segment 0.
        """
        eos = None if eos is None else arguments.integer("eos", eos)
        return self._then(Packed(self._node, arguments.integer("length", length, minimum=1), eos))

    def shares(self) -> list[float] | dict[Any, float]:
        """Each source's part of all that this stream's mix has delivered, as its weights count."""
        mixed = next((node for node in self._node.walk() if isinstance(node, Mixed)), None)
        if mixed is None:
            raise TypeError("only a stream that comes from al.mix has shares")
        total = sum(mixed.delivered) or 1
        shares = [amount / total for amount in mixed.delivered]
        return (
            shares
            if isinstance(mixed.names, range)
            else dict(zip(mixed.names, shares, strict=True))
        )

    def __aiter__(self) -> AsyncIterator[T_co]:
        return self._samples()

    def __iter__(self) -> Iterator[T_co]:
        return self._samples()

    def _samples(self) -> Samples:
        return Samples(
            self._node, functools.partial(self._loop_for_blocking_call, "`for`", "`async for`")
        )

    def _then(self, node: Node) -> "Stream":
        return Stream(node, self._background)

    def _loop_for_blocking_call(self, call: str, instead: str) -> loops.Loop:
        can_stand_in = edge.callers_loop() is None
        needed = any(
            node.needs_callers_loop or (node.may_need_callers_loop and can_stand_in)
            for node in self._node.walk()
        )
        return edge.loop_for_blocking_call(call, instead, needs_callers_loop=needed)


def _as_node(source: Any, background: bool, sharded: bool | None) -> Node:
    if is_table(source):  # iterating it would give its columns
        source = as_dataset(source)
    if sharded and isinstance(source, Node | Stream | Dataset):
        raise ValueError(
            "sharded=True is for an iterable or a function. For a dataset or a stream that holds "
            "only this rank's part, give the loader rank=0, world_size=1."
        )
    if isinstance(source, Node):
        return source
    if isinstance(source, Stream):
        return source._node
    if isinstance(source, Dataset):
        return stream_over(source, False, background)._node
    if type(source) in (list, tuple, range) and not sharded:
        return SequenceSource(source)
    if isinstance(source, str | bytes | os.PathLike | Mapping) or not (
        isinstance(source, Iterable | AsyncIterable) or callable(source)
    ):
        indexed = hasattr(source, "__getitem__") and not isinstance(source, Iterable)
        hint = ". For a dataset, use al.as_dataset(dataset).stream()" * indexed
        raise TypeError(
            "a stream's source is an iterable of samples, an async one, or a function that makes "
            f"one, not {type(source).__name__}{hint}"
        )
    return IterableSource(source, background, sharded)


def stream_over(dataset: Dataset, shuffle: bool, background: bool) -> Stream:
    dataset._check_usable()
    return Stream(DatasetSource(dataset, arguments.flag("shuffle", shuffle)), background)


def mix(
    streams: Iterable[Any] | Mapping[Any, Any],
    weights: Iterable[float] | Mapping[Any, float] | None = None,
    on_exhausted: Literal["drain", "stop", "cycle"] = "drain",
    *,
    by: Literal["samples", "tokens"] = "samples",
    seed: int = 0,
    check_classes: bool = True,
) -> Stream:
    """Interleave streams, or anything that `Stream` takes, in proportion to `weights`.

    When one runs out, "drain" goes on with the others, "stop" ends the mix, and "cycle" starts it
    again, without end. The result's `shares()` says what was delivered, by name if given a dict.
    A label that datasets' `classes` give two names is an error, unless `check_classes` is False.
    """
    if isinstance(streams, Stream | Dataset):
        raise TypeError("mix takes a list or a dict of streams")
    given = list(streams.values() if isinstance(streams, Mapping) else streams)
    if not given:
        raise ValueError("mix needs at least one stream")
    names = list(streams) if isinstance(streams, Mapping) else range(len(given))
    sources = [source if isinstance(source, Stream) else Stream(source) for source in given]
    recipe = Recipe(
        _checked_weights(weights, names),
        arguments.choice("on_exhausted", on_exhausted, ("drain", "stop", "cycle")),
        arguments.choice("by", by, ("samples", "tokens")),
        arguments.integer("seed", seed),
    )
    check_classes = arguments.flag("check_classes", check_classes)
    mixed = Mixed([source._node for source in sources], names, recipe, check_classes)
    return Stream(mixed, all(source._background for source in sources))


def _checked_weights(weights: Any, names: list[Any] | range) -> tuple[float, ...]:
    if isinstance(weights, Mapping):
        if set(weights) != set(names):
            raise ValueError(f"weights are for {list(weights)}, and the streams are {list(names)}")
        weights = [weights[name] for name in names]
    weights = [1] * len(names) if weights is None else weights
    checked = tuple(arguments.number("a weight", weight) for weight in weights)
    if len(checked) != len(names):
        raise ValueError(f"there are {len(names)} streams, but {len(checked)} weights")
    if min(checked) < 0 or not 0 < sum(checked) < math.inf:
        raise ValueError(f"weights must be finite, at least 0 and not all 0, not {list(checked)}")
    return checked
