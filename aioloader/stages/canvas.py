"""Batches that the decode stage fills in place, so that collate has nothing to copy."""

import operator
import threading
import weakref
from collections.abc import Hashable, Sequence

import numpy as np

from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Path
from aioloader.transforms.kernel import Kernel


class Canvas:
    """The memory of one batch's images, with a row for each sample."""

    def __init__(self, kernel: Kernel, path: Path, size: int, allocate: Allocate) -> None:
        self.path = path
        self._array = kernel.empty(size, allocate)
        self.rows: list[Array] = list(self._array)

    def filled_by(self, values: Sequence[Array]) -> Array | None:
        """The batch, if these are its first rows. A failed sample leaves a gap, for example."""
        if len(values) <= len(self.rows) and all(map(operator.is_, values, self.rows)):
            return np.asarray(self._array[: len(values)])
        return None


class Canvases:
    """Any thread may use it. A canvas lasts as long as an item refers to it."""

    def __init__(self, allocate: Allocate) -> None:
        self._allocate, self._lock = allocate, threading.Lock()
        self._open: weakref.WeakValueDictionary[Hashable, Canvas] = weakref.WeakValueDictionary()

    def of_batch(self, number: int, size: int, kernel: Kernel, path: Path) -> Canvas:
        # Each source of a `concat` or a mix has a kernel of its own, and they must share the batch.
        key = number, path, kernel.shape, kernel.dtype, kernel.float16, kernel.channels_last
        with self._lock:
            if (canvas := self._open.get(key)) is None:
                canvas = self._open[key] = Canvas(kernel, path, size, self._allocate)
        return canvas
