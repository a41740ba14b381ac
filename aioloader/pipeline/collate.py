"""The collate stage's work: from samples, or straight from arrays, to what is delivered."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from aioloader import arguments
from aioloader.collate.default import Collator, MismatchError, Stacker
from aioloader.collate.padding import PadCollate, is_pair
from aioloader.collate.pictures import Unscaled
from aioloader.errors import SampleError, describe
from aioloader.pipeline.outbox import Outbox
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.fallbacks import count_fallback
from aioloader.runtime.user_errors import USER_ERRORS
from aioloader.sample import Array, measure, replace_at, value_at
from aioloader.sampling.seeds import generator
from aioloader.stages.canvas import Canvas
from aioloader.stages.item import Batch, Item
from aioloader.stages.resources import Resources
from aioloader.streams import stretches
from aioloader.transforms.base import takes_rng
from aioloader.transforms.copying import is_users, unshared, with_lists_unshared
from aioloader.transforms.kernel import Kernel, in_turn
from aioloader.transforms.tail import Kernels, finish_sample
from aioloader.transforms.views import with_plain_tuples


class SampleMismatchError(SampleError, ValueError):
    """As `default_collate` raises it, but with the samples named as the dataset knows them."""


class BatchMaker:
    """The collate stage's work. It puts each batch in the outbox without going back to the loop."""

    def __init__(
        self, seeds: tuple[int, int], resources: Resources, allocate: Allocate, outbox: Outbox
    ) -> None:
        settings, self._seeds, self._outbox = resources.settings, seeds, outbox
        self._budget, self._workers = resources.budget, resources.workers
        self._collate_fn = settings.collate_fn
        self._collate_draws = settings.collate_fn is not None and takes_rng(settings.collate_fn)
        self._transform = settings.batch_transform and _with_generator(settings.batch_transform)
        self.awaits = arguments.is_async(settings.batch_transform)
        # Either may work in place, and the samples may be the dataset's own.
        self._copies_samples = is_users(settings.collate_fn)
        self._copies_lists = is_users(settings.batch_transform)
        self._output = settings.output
        self._leaves_bytes = settings.output.scales_bytes and self._transform is None
        self._allocate = settings.output.allocator(allocate)
        self._meters = resources.meters.stages

    def make_all(self, batches: list[Batch]) -> Iterator[None]:
        return map(self._make, batches)

    async def announce(self, batches: list[Batch]) -> None:
        self._outbox.changed.notify()

    def _make(self, batch: Batch) -> None:
        started = perf_counter()
        items: list[Item] = []
        gathered = None
        try:
            if batch.gather is not None:
                gathered, now = batch.gather(batch, self._allocate), perf_counter()
                self._meters["fetch"].add(len(batch.step.indices), now - started)
                started, batch.size = now, len(batch.step.indices) if gathered else 0
            items, batch.items = [item for item in batch.items if item.error is None], []
            if items and batch.error is None:
                gathered = self._of_stretches(items)
                items = items if gathered else items[0].members or stretches.taken_apart(items)
                batch.size = sum([item.count for item in items])
            batch.first = items[0] if items else None
            if gathered:
                batch.value = self._finish(*gathered)
            elif batch.size:
                batch.value = self._collate(items, batch.step.positions[0])
            if batch.size and self._transform is not None:
                if self._copies_lists:
                    batch.value = with_lists_unshared(batch.value)
                if not self.awaits:
                    batch.value = self.transformed(batch, batch.value)
        except USER_ERRORS as error:
            self.fail(batch, error, items)
        for item in items:  # a failure's traceback may keep the item alive
            item.value, item.canvases = None, ()
        batch.gather = None
        self._meters["collate"].add(batch.size, perf_counter() - started)
        if not self.awaits:
            self.hand_over(batch, bool(gathered) and self._transform is None)

    def transformed(self, batch: Batch, value: Any) -> Any:
        """What `batch_transform` returns for this value of the batch."""
        assert self._transform is not None
        place = *self._seeds, batch.step.positions[0]
        return self._transform(value, lambda: generator("batch", *place))

    def fail(self, batch: Batch, error: BaseException, items: Sequence[Item] = ()) -> None:
        named = items or ([] if batch.first is None else [batch.first])
        batch.value, batch.error = None, _batch_error(error, batch, named)

    def hand_over(self, batch: Batch, as_gathered: bool = False) -> None:
        started, size = perf_counter(), 0
        try:
            size = _size_of(batch.value, as_gathered)
            if batch.size and batch.error is None:
                batch.value = self._output.convert(with_plain_tuples(batch.value))
        except USER_ERRORS as error:
            self.fail(batch, error)
        self._meters["collate"].add_time(perf_counter() - started)
        self._budget.collated(batch, size)
        self._outbox.put(batch)

    def _of_stretches(self, items: list[Item]) -> tuple[Any, Kernels] | None:
        """None where they need a look each, which is also how a mismatch is named."""
        if not stretches.are_alike(items):
            return None
        collator = Collator(self._allocate)
        try:
            columns = stretches.joined(
                items, lambda values, name: collator.collate(values, (name,))
            )
        except ValueError:
            return None
        return columns, items[0].kernels or {}

    def _finish(self, value: Any, kernels: Kernels) -> Any:
        for path, kernel in kernels.items():
            stacked = value_at(value, path)
            if self._leaves_bytes and kernel.byte_affine and kernel.is_plain:
                finished: Any = kernel.stack_bytes(stacked, self._allocate)
            else:
                finished = kernel.finish(stacked, self._allocate, overwrite=True)
            value = replace_at(value, path, finished)
        return value

    def _collate(self, items: list[Item], position: int) -> Any:
        if type(self._collate_fn) is PadCollate:
            return self._collate_fn._collate(list(map(_for_padding, items)), self._allocate)
        samples = [item.value for item in items]
        if self._collate_fn is not None:
            samples = list(map(unshared, samples)) if self._copies_samples else samples
            if self._collate_draws:
                return self._collate_fn(samples, rng=generator("collate", *self._seeds, position))
            return self._collate_fn(samples)
        kernels = items[0].kernels
        if any(item.kernels is not kernels for item in items):
            count_fallback("fused arithmetic", len(items))
            kernels = None
            samples = [
                finish_sample(item.value, item.kernels or {}, self._allocate) for item in items
            ]
        stackers = {path: self._stacker(kernel) for path, kernel in (kernels or {}).items()}
        for canvas in items[0].canvases:
            if (filled := _filled(canvas, items)) is not None:
                stackers[canvas.path] = functools.partial(_as_filled, filled)
        return Collator(self._allocate, stackers, items[0].chain.channels_last).collate(samples)

    def _stacker(self, kernel: Kernel) -> Stacker:
        if self._leaves_bytes and kernel.byte_affine and kernel.is_plain:
            return kernel.stack_bytes
        # The first batch is all latency, and also pays for touching fresh memory.
        share = in_turn if self._budget.batches_delivered else self._workers.share
        return functools.partial(kernel.stack, share=share)


def _as_filled(filled: Array, values: Sequence[Any], allocate: Allocate) -> Array:
    return filled


def _for_padding(item: Item) -> Any:
    """The finished sample, but for an image whose arithmetic can be done as it is padded."""
    sample, kernels = item.value, dict(item.kernels or {})
    path = (0,) if kernels and is_pair(sample) else ("image",)
    kernel = kernels.get(path)
    if kernel and (image := Unscaled.of(value_at(sample, path), kernel)):
        del kernels[path]
        sample = replace_at(sample, path, image)
    return finish_sample(sample, kernels, np.empty)


def _filled(canvas: Canvas, items: list[Item]) -> Array | None:
    shared = all(canvas in item.canvases for item in items)
    filled = canvas.filled_by([value_at(i.value, canvas.path) for i in items]) if shared else None
    if filled is None:
        count_fallback("decoding into the batch", len(items))
    return filled


def _size_of(value: Any, gathered: bool) -> int:
    """A table's text was charged for by its size on disk, and counting it would take long."""
    if gathered and isinstance(value, dict):
        value = [part for part in value.values() if not isinstance(part, list)]
    return measure(value)[0]


def _with_generator(function: Callable[..., Any]) -> Callable[[Any, Callable[[], Any]], Any]:
    """A generator goes to a parameter named `rng`, or else to a required second one."""
    if takes_rng(function):
        return lambda batch, make_rng: function(batch, rng=make_rng())
    try:
        inspect.signature(function).bind("batch")
    except TypeError:
        return lambda batch, make_rng: function(batch, make_rng())
    except ValueError:  # many C functions have no signature
        pass
    return lambda batch, make_rng: function(batch)


def _batch_error(cause: BaseException, batch: Batch, items: Sequence[Item]) -> SampleError:
    if isinstance(cause, MismatchError) and cause.other < len(items):
        odd = items[cause.other]
        message = f"collate failed: {cause.naming(items[0].name, odd.name)}"
        error: SampleError = SampleMismatchError(message, odd.index, odd.key, "collate")
    else:
        index = items[0].index if items else int(batch.step.indices[0])
        message = f"collate failed for the batch that starts with sample {index}: {describe(cause)}"
        error = SampleError(message, index, items[0].key if items else index, "collate")
    error.__cause__ = cause
    return error
