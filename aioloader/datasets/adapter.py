"""Anything with `__len__` and `__getitem__`, as a `Dataset`."""

import os
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from typing import Any

import numpy as np

from aioloader.datasets.base import Dataset
from aioloader.datasets.blocking import BlockingDataset
from aioloader.datasets.tensor import ArrayDataset, as_column


class Indexable(BlockingDataset):
    def __init__(self, samples: Any) -> None:
        self._samples = samples
        self._in_memory = type(samples) in (list, tuple, range)
        self.max_concurrency = getattr(samples, "max_concurrency", None)

    @property
    def classes(self) -> Any:
        return self._samples.classes

    def __len__(self) -> int:
        return len(self._samples)

    def _load(self, index: int) -> Any:
        return self._samples[index]

    def _load_many(self, indices: Sequence[int], abandoned: Callable[[], bool]) -> list[Any]:
        # torch's protocol for bulk reads, which makes Hugging Face datasets many times faster.
        if hasattr(type(self._samples), "__getitems__"):
            try:
                samples = self._samples.__getitems__(list(indices))
            except Exception:  # one at a time, the failure lands on the right sample
                samples = None
            if isinstance(samples, list) and len(samples) == len(indices):
                return samples
        return super()._load_many(indices, abandoned)


def _only_iterates(kind: type) -> bool:
    """torch's IterableDataset inherits a __getitem__ that only raises."""
    indexing = getattr(getattr(kind, "__getitem__", None), "__module__", None)
    return indexing == "torch.utils.data.dataset" and hasattr(kind, "__iter__")


def as_dataset(obj: Any) -> Dataset:
    """Give a list, an array, or a torch or Hugging Face dataset the views of a `Dataset`.

    Its `__getitem__` is called from several threads at once, unless `max_concurrency` is set to 1.
    """
    if isinstance(obj, Dataset):
        return obj
    if isinstance(obj, np.ndarray):
        return ArrayDataset(as_column(obj))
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
