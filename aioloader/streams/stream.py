"""`Stream`: the public face of the nodes."""

import functools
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
from typing import Any, Literal, Unpack, overload

from aioloader import arguments
from aioloader.datasets.adapter import as_dataset
from aioloader.datasets.base import Dataset
from aioloader.datasets.batchable import Batchable
from aioloader.datasets.frames import is_table
from aioloader.display.outline import Outline
from aioloader.hints import Generic, StepOptions, T_co, TakesRng, U
from aioloader.runtime import edge, loops
from aioloader.streams.bucketing import Bucketed
from aioloader.streams.calling import Step
from aioloader.streams.dataset_source import DatasetSource
from aioloader.streams.direct import Samples
from aioloader.streams.documents import Packer, checked_fillers
from aioloader.streams.flattening import BatchMapped, FlatMapped
from aioloader.streams.generating import Generated, is_generator_function
from aioloader.streams.iterables import IterableSource, SequenceSource
from aioloader.streams.maps import Filtered, Mapped, Transformed
from aioloader.streams.mixing import Mixed
from aioloader.streams.node import Node
from aioloader.streams.ordering import Taken
from aioloader.streams.packing import Packed, PackedWhole
from aioloader.streams.windows import Shuffled
from aioloader.transforms.base import as_transform, plain_function

_Samples = Iterable[U] | AsyncIterable[U]
_Many = _Samples[U] | Awaitable[Iterable[U]]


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
    def map(
        self, function: Callable[[T_co], Awaitable[U]], **options: Unpack[StepOptions]
    ) -> "Stream[U]": ...
    @overload
    def map(
        self, function: TakesRng[T_co, Awaitable[U]], **options: Unpack[StepOptions]
    ) -> "Stream[U]": ...
    @overload
    def map(self, function: Callable[[T_co], U], **options: Unpack[StepOptions]) -> "Stream[U]": ...
    @overload
    def map(self, function: TakesRng[T_co, U], **options: Unpack[StepOptions]) -> "Stream[U]": ...
    def map(self, function: Callable[..., Any], **options: Unpack[StepOptions]) -> "Stream[Any]":
        """`function` of each sample, in order: concurrently if it is async, else on the workers.

        A function with a parameter named `rng` is handed the sample's `numpy.random.Generator`.
        The options `concurrency`, `retries` and `rate_limit` replace the loader's for this step.
        """
        return self._then(Mapped(self._node, self._step("map", function, options)))

    def filter(
        self, function: Callable[..., Any], **options: Unpack[StepOptions]
    ) -> "Stream[T_co]":
        """The samples for which `function` is true. It is run as `map` would run it."""
        return self._then(Filtered(self._node, self._step("filter", function, options)))

    @overload
    def flat_map(
        self, function: Callable[[T_co], _Many[U]], **options: Unpack[StepOptions]
    ) -> "Stream[U]": ...
    @overload
    def flat_map(
        self, function: TakesRng[T_co, _Many[U]], **options: Unpack[StepOptions]
    ) -> "Stream[U]": ...
    def flat_map(
        self, function: Callable[..., Any], **options: Unpack[StepOptions]
    ) -> "Stream[Any]":
        """All the samples that `function` returns or yields for each sample, in order.

        It may be plain, async, a generator or an async generator, and is run as `map` would run it.
        """
        step = self._step("flat_map", function, options)
        kind = Generated if is_generator_function(function) else FlatMapped
        return self._then(kind(self._node, step))

    def map_batches(
        self, function: Callable[..., Any], size: int, **options: Unpack[StepOptions]
    ) -> "Stream[Any]":
        """As `map`, but `function` takes a list of up to `size` samples, and gives one as long."""
        size = arguments.integer("size", size, minimum=1)
        return self._then(
            BatchMapped(self._node, size, self._step("map_batches", function, options))
        )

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

    def pack(
        self,
        length: int,
        eos: int | None = None,
        *,
        pad: Mapping[str, float | None] | None = None,
        whole_documents: bool = False,
        window: int = 2000,
        too_long: Literal["error", "split", "truncate"] = "error",
    ) -> "Stream[dict[str, Any]]":
        """Join documents of tokens, each followed by `eos`, into rows of `length`.

        Rows have `input_ids`, `position_ids` and `segment_ids`, and padding is in segment 0.

        Args:
            length: The tokens in a row.
            eos: A token to end each document with, which also pads `input_ids`.
            pad: The filler of each per-token field to carry. `labels` (-100) and `loss_mask` (0)
                are carried unless theirs is None.
            whole_documents: Cut no document, and fill each row with those that fit it best.
            window: With `whole_documents`, how many documents to choose among.
            too_long: With `whole_documents`, whether one that fits no row fails, is split into
                several, or loses its end.
        """
        length = arguments.integer("length", length, minimum=1)
        eos = None if eos is None else arguments.integer("eos", eos)
        packer = Packer(length, eos, checked_fillers(pad))
        window = arguments.integer("window", window, minimum=1)
        arguments.choice("too_long", too_long, ("error", "split", "truncate"))
        named = f"{length}, eos={eos}"
        if arguments.flag("whole_documents", whole_documents):
            return self._then(PackedWhole(self._node, packer, named, window, too_long))
        if too_long != "error":
            raise ValueError("too_long is for whole_documents=True: otherwise all are split")
        return self._then(Packed(self._node, packer, named))

    def bucket(
        self,
        length: Callable[[T_co], float] | str,
        max_padded: float,
        window: int = 2000,
        *,
        max_batch_size: int | None = None,
    ) -> "Stream[list[T_co]]":
        """Batches of samples that are alike in length, made within each run of `window` samples.

        Padded to its longest, a batch holds at most `max_padded`. `length` is a function of a
        sample, or the name of a field. This is the last step: a loader collates each list.
        """
        if not isinstance(length, str):
            length = plain_function("length", length)
        if max_batch_size is not None:
            max_batch_size = arguments.integer("max_batch_size", max_batch_size, minimum=1)
        limits = arguments.positive("max_padded", max_padded), max_batch_size
        window = arguments.integer("window", window, minimum=1)
        return self._then(Bucketed(self._node, length, *limits, window))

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

    def _step(self, name: str, function: Any, options: StepOptions) -> Step:
        arguments.function(f"{name}'s function", function)
        if name != "flat_map" and is_generator_function(function):
            raise TypeError(
                f"{name} takes one result from each call, and {function!r} is a generator "
                "function. For several samples from each, use flat_map"
            )
        if unknown := options.keys() - StepOptions.__annotations__:
            raise TypeError(f"{name} has no option {min(unknown)!r}")
        return Step(
            function,
            self._background,
            arguments.optional(arguments.integer, "concurrency", options.get("concurrency"), 1),
            arguments.optional(arguments.integer, "retries", options.get("retries"), 0),
            arguments.optional(arguments.positive, "rate_limit", options.get("rate_limit")),
        )

    def _then(self, node: Node) -> "Stream":
        refuse_buckets(self)
        return Stream(node, self._background)

    def _has_users_calls(self) -> bool:
        return any(node.calls_users_code for node in self._node.walk())

    def _in_background(self) -> bool:
        return self._background

    def _loop_for_blocking_call(self, call: str, instead: str) -> loops.Loop:
        can_stand_in = edge.callers_loop() is None
        needed = any(
            node.needs_callers_loop or (node.may_need_callers_loop and can_stand_in)
            for node in self._node.walk()
        )
        return edge.loop_for_blocking_call(call, instead, needs_callers_loop=needed)


def refuse_buckets(stream: Stream) -> None:
    if isinstance(stream._node, Bucketed):
        raise TypeError(
            "bucket makes the batches, so it is a stream's last step. Put this one before it, or "
            "give the loader a collate_fn or a batch_transform"
        )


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
