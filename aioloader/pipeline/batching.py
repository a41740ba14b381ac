"""The collate stage's work: from samples, or straight from arrays, to what is delivered."""

import functools
import inspect
from collections.abc import Callable
from time import perf_counter
from typing import Any

from aioloader.collate.default import Collator, MismatchError
from aioloader.datasets.base import Dataset
from aioloader.datasets.tensor import ArrayDataset
from aioloader.errors import SampleError, describe
from aioloader.pipeline.work import Batch, Item, Settings
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.meters import Meters
from aioloader.sample import measure, replace_at, value_at
from aioloader.sampling.seeds import generator
from aioloader.transforms.base import takes_rng
from aioloader.transforms.kernel import Share
from aioloader.transforms.tail import Kernels, finish_sample


class SampleMismatchError(SampleError, ValueError):
    """As `default_collate` raises it, but with the samples named as the dataset knows them."""


class Gather:
    """Whole batches from arrays, with no work for each sample."""

    def __init__(self, dataset: Dataset, source: ArrayDataset, kernels: Kernels) -> None:
        self._dataset = dataset
        self._source = source
        self._kernels = kernels
        self.row_bytes, _ = measure(source._blank_row())

    @classmethod
    def if_possible(cls, dataset: Dataset, settings: Settings) -> "Gather | None":
        (source, chain), *others = dataset._routes_to_sources()
        if others or settings.collate_fn or settings.timeout or chain.tail_start:
            return None
        if not (
            isinstance(source, ArrayDataset) and source._numeric and source._reads_by_loading()
        ):
            return None
        kernels = chain.tail.kernels_for(source._blank_row()) if chain.tail else {}
        return None if kernels is None else cls(dataset, source, kernels)

    def read(self, batch: Batch, allocate: Allocate) -> Any:
        _, rows = self._dataset._locate_in_sources(batch.step.indices)
        return self._source._gather(rows, allocate)

    def finish(self, value: Any, allocate: Allocate) -> Any:
        for path, kernel in self._kernels.items():
            finished = kernel.finish(value_at(value, path), allocate, overwrite=True)
            value = replace_at(value, path, finished)
        return value


class BatchMaker:
    """`make` runs on the workers, and hands each batch on without going back to the loop."""

    def __init__(
        self,
        seeds: tuple[int, int],
        settings: Settings,
        gather: Gather | None,
        allocate: Allocate,
        share: Share,
        meters: Meters,
        on_made: Callable[[Batch, int], None],
    ) -> None:
        self._seeds = seeds
        self._collate_fn = settings.collate_fn
        self._transform = settings.batch_transform and _with_generator(settings.batch_transform)
        self._gather = gather
        self._allocate = allocate
        self._share = share
        self._meters = meters.stages
        self._on_made = on_made

    def make(self, batch: Batch) -> None:
        started = perf_counter()
        items = [item for item in batch.items if item.error is None]
        batch.items = []
        size = 0
        try:
            if self._gather is not None:
                batch.size = len(batch.step.indices)
                rows = self._gather.read(batch, self._allocate)
                self._meters["fetch"].add(batch.size, (gathered := perf_counter()) - started)
                started = gathered
                batch.value = self._gather.finish(rows, self._allocate)
            elif items and batch.error is None:
                batch.size = len(items)
                batch.value = self._collate(items)
            if batch.size and self._transform is not None:
                place = *self._seeds, batch.step.positions[0]
                batch.value = self._transform(batch.value, lambda: generator("batch", *place))
            size, _ = measure(batch.value)
        except Exception as error:
            batch.value, batch.error = None, _batch_error(error, batch, items)
        self._meters["collate"].add(batch.size, perf_counter() - started)
        for item in items:  # a failure's traceback may keep the item alive
            item.value = None
        self._on_made(batch, size)

    def _collate(self, items: list[Item]) -> Any:
        samples = [item.value for item in items]
        if self._collate_fn is not None:
            return self._collate_fn(samples)
        kernels = items[0].kernels
        if any(item.kernels is not kernels for item in items):
            kernels = None
            samples = [
                finish_sample(item.value, item.kernels or {}, self._allocate) for item in items
            ]
        stackers = {
            path: functools.partial(kernel.stack, share=self._share)
            for path, kernel in (kernels or {}).items()
        }
        return Collator(self._allocate, stackers).collate(samples)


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


def _batch_error(cause: Exception, batch: Batch, items: list[Item]) -> SampleError:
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
