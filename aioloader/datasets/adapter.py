"""Anything with `__len__` and `__getitem__`, as a `Dataset`."""

import asyncio
import os
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from typing import Any

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocking import BlockingDataset
from aioloader.datasets.foreign import Foreign, Visit
from aioloader.datasets.frames import rows_of
from aioloader.datasets.tensor import ArrayDataset, as_column
from aioloader.runtime import loops
from aioloader.runtime.threads import ThreadPool

# Not the shared pool: these threads wait for an object's own, whose calls may need that one.
_waiting = ThreadPool("aioloader-get", max_threads=32)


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

    def __len__(self) -> int:
        """It too may use the object's connection, and so runs on the object's thread."""
        if self._in_memory or not (access := self._foreign.length_access(self.max_concurrency)):
            return len(self._samples)
        # A call in progress may be stuck, or be waiting for one of our loops.
        loop = loops.running_loop()
        if self._length is None or not (access.thread.busy or (loop and loops.is_ours(loop))):
            self._length = access.thread.call(len, self._samples)
        return self._length

    async def _refresh_length(self, patient: bool) -> None:
        access = None if self._in_memory else self._foreign.length_access(self.max_concurrency)
        if access and (patient or self._length is None or not access.thread.busy):
            self._length = await asyncio.wrap_future(access.thread.submit(len, self._samples))

    def _load(self, index: int) -> Any:
        return self._samples[index]

    def _allowed(self, visit: Visit) -> Visit:
        return visit._replace(concurrency=self.max_concurrency or visit.concurrency)

    def _load_for(
        self, visit: Visit, indices: Sequence[int], abandoned: Callable[[], bool]
    ) -> list[Any]:
        with self._within_cap():
            return self._foreign.load(indices, self._allowed(visit), abandoned)

    async def _load_all(self, places: list[int]) -> list[Any]:
        if self._in_memory:
            return await super()._load_all(places)
        return await _waiting.run(self._load_for, Visit(), places, lambda: False)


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
