"""Anything with `__len__` and `__getitem__`, as a `Dataset`."""

import asyncio
import os
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from typing import Any

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocking import BlockingDataset
from aioloader.datasets.context import ReadContext
from aioloader.datasets.foreign import Foreign
from aioloader.datasets.frames import rows_of
from aioloader.datasets.in_processes import ProcessReader
from aioloader.datasets.outlines import stored_names
from aioloader.datasets.tensor import ArrayDataset, as_column
from aioloader.display.outline import Outline
from aioloader.runtime import loops
from aioloader.runtime.lanes import aside, holding
from aioloader.runtime.threads import ThreadPool, within_cap
from aioloader.stages.item import Item
from aioloader.stages.readers import Reader, ThreadReader, WrappingReader

# Not the shared pool: these threads wait for an object's own, whose calls may need that one.
_waiting = ThreadPool("aioloader-get", max_threads=32)
_STUCK_CALL_SECONDS = 60.0


class Indexable(BlockingDataset):
    """A list, or another library's dataset."""

    def __init__(self, samples: Any) -> None:
        self._samples = samples
        self._in_memory = type(samples) in (list, tuple, range)
        self._foreign = Foreign(samples)
        self._length: int | None = None
        self.max_concurrency = getattr(samples, "max_concurrency", None)

    @property
    def classes(self) -> Any:
        return self._samples.classes

    def _users_object(self) -> Any:
        return self._samples

    def _calls_users_code(self) -> bool:
        return self._foreign.runs_users_code()

    def __len__(self) -> int:
        """It too may use the object's connection, and so runs on the object's thread."""
        if self._in_memory or not (thread := self._foreign.length_thread(self.max_concurrency)):
            return len(self._samples)
        # A call in progress may be stuck, or be waiting for one of our loops.
        loop = loops.running_loop()
        if self._length is None or not (thread.unfinished or (loop and loops.is_ours(loop))):
            self._length = thread.call(len, self._samples)
        return self._length

    async def _refresh_length(self, patient: bool) -> None:
        thread = None if self._in_memory else self._foreign.length_thread(self.max_concurrency)
        if thread and (patient or self._length is None or not thread.unfinished):
            self._length = await thread.run(len, self._samples)

    def _load(self, index: int) -> Any:
        return self._samples[index]

    def _known_outline(self) -> Outline:
        samples = self._samples
        length = len(samples) if type(samples) in (list, tuple, range, dict) else self._length
        classes = stored_names(samples, "classes")
        return Outline("as_dataset", type(samples).__name__, length, classes=classes)

    def _own_reader(self, context: ReadContext) -> Reader:
        if self._in_memory:
            return super()._own_reader(context)
        reader = self._thread_reader(context)
        if context.processes is not None and self._foreign.runs_users_code():
            return ProcessReader(self._foreign, reader, context)
        return reader

    def _thread_reader(self, context: ReadContext) -> Reader:
        context = context._replace(concurrency=self.max_concurrency or context.concurrency)

        def load(indices: list[int], abandoned: Callable[[], bool]) -> list[Any]:
            with within_cap(self, self.max_concurrency):
                return self._foreign.load(indices, context, abandoned)

        reader = ThreadReader(load, context.pool or _waiting, context.timed)
        if not self._foreign.runs_alone(context.concurrency):
            return reader
        reader.start_concurrency = reader.most_concurrency = 1
        return _TimedSerialReader(reader, self._foreign) if context.timed else reader


class _TimedSerialReader(WrappingReader):
    """For an object that takes one call at a time. The wait for earlier calls is no timeout."""

    def __init__(self, inner: Reader, foreign: Foreign) -> None:
        super().__init__(inner)
        self._foreign, self._lock, self._patience = foreign, asyncio.Lock(), _STUCK_CALL_SECONDS

    async def fetch(self, items: Sequence[Item]) -> None:
        async with holding(self._lock):
            try:
                for thread in self._foreign.busy_threads():  # a call that timed out still runs
                    async with aside(queueing=True), asyncio.timeout(self._patience):
                        await thread.run(lambda: None)
            except TimeoutError:
                items[0].fatal, self._patience = True, 0  # the rest of its batch mustn't wait again
                raise TimeoutError(
                    f"an earlier call has been stuck for {_STUCK_CALL_SECONDS:g} s, and this "
                    "dataset is read one call at a time. If it is thread-safe, set max_concurrency "
                    "above 1"
                ) from None
            await self._fetch_inner(items)


def _only_iterates(kind: type) -> bool:
    """torch's IterableDataset inherits a __getitem__ that only raises."""
    indexing = getattr(getattr(kind, "__getitem__", None), "__module__", None)
    return indexing == "torch.utils.data.dataset" and hasattr(kind, "__iter__")


def as_dataset(obj: Any) -> Dataset:
    """Give a list, an array, a data frame, or a torch or Hugging Face dataset a `Dataset`'s views.

    An object that isn't known to be thread-safe is called on one thread, one call at a time, until
    `max_concurrency` on it or on the result, or a loader's `concurrency`, allows more.
    """
    if isinstance(obj, Dataset):
        return obj
    if isinstance(obj, np.ndarray):
        return ArrayDataset(as_column(obj))
    if (rows := rows_of(obj)) is not None:
        return rows
    if isinstance(obj, str | bytes | os.PathLike):
        raise TypeError(f"{obj!r} is not a dataset. For a folder of images, use al.ImageFolder.")
    if isinstance(obj, dict) and obj and 0 not in obj:
        raise TypeError("a dict is not a dataset. For columns, use al.TensorDataset(**arrays).")
    if _only_iterates(type(obj)):
        raise TypeError(f"{type(obj).__name__} has no index to read by: wrap it in al.Stream")
    if not (hasattr(type(obj), "__len__") and hasattr(type(obj), "__getitem__")):
        hint = " For samples in sequence, use al.Stream." * isinstance(
            obj, Iterable | AsyncIterable
        )
        raise TypeError(
            "a dataset is an al.Dataset, or has __len__ and __getitem__, and "
            f"{type(obj).__name__} is neither.{hint}"
        )
    return Indexable(obj)
