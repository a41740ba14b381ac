"""Runs of consecutive rows as samples."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from aioloader import arguments
from aioloader.datasets.context import Columnar, ReadContext
from aioloader.datasets.exploring.columns import fields_of
from aioloader.datasets.exploring.scan import Scan
from aioloader.datasets.exploring.series import count_windows, edges_of_series, like, read_series
from aioloader.datasets.indexed import Indexed
from aioloader.datasets.outlines import outline_of
from aioloader.display.outline import Outline
from aioloader.runtime import blocking, edge
from aioloader.runtime.buffers import Allocate
from aioloader.runtime.threads import shared_pool
from aioloader.sample import Array, Indices
from aioloader.stages.readers import Reader, ThreadReader


class WindowedRows(Indexed[Any]):
    """The part of `Windows` that needs no `Dataset`. It holds each row once."""

    background = True

    def __init__(self, rows: Any, length: int, horizon: int, stride: int) -> None:
        self._length = arguments.integer("length", length, minimum=1)
        self._horizon = arguments.integer("horizon", horizon, minimum=0)
        self._stride = arguments.integer("stride", stride, minimum=1)
        scan = Scan(rows, "windows")
        self._series = edges_of_series(scan)
        counts = count_windows(self._series, self._length + self._horizon, self._stride)
        self._first_windows = np.cumsum([0, *counts])
        self._arrays = read_series(scan)
        self._numbered = {
            n: v for s in rows._distinct_sources() for n, v in s._numbered_columns().items()
        }
        call = f"windows({length}, horizon={horizon}, stride={stride})"
        self._outline = outline_of(rows).then(call)._replace(length=len(self), fields=None)

    def __len__(self) -> int:
        return int(self._first_windows[-1])

    def _known_outline(self) -> Outline:
        return self._outline

    def _numbered_columns(self) -> Any:
        return self._numbered

    def _calls_users_code(self) -> bool:
        return False

    def _edges_of_files(self, length: int) -> Indices:
        return np.unique(self._first_windows)

    def _gather(self, indices: Any, take: Callable[[Array, Indices], Any]) -> Any:
        """Of one window, or of an array of them."""
        series = self._first_windows.searchsorted(indices, "right") - 1
        starts = self._series[series] + (indices - self._first_windows[series]) * self._stride
        rows = np.add.outer(starts, np.arange(self._length + self._horizon))
        arrays = fields_of(self._arrays).items()

        def at(some: Indices) -> Any:
            return like(self._arrays, {name: take(array, some) for name, array in arrays})

        past = at(rows[..., : self._length])
        return (past, at(rows[..., self._length :])) if self._horizon else past

    def _load_many(self, indices: Sequence[int], abandoned: object = None) -> list[Any]:
        def take(array: Array, rows: Indices) -> Any:
            return array[rows].tolist() if array.dtype.kind in "OUS" else np.asarray(array[rows])

        return [self._gather(index, take) for index in indices]

    @edge.any_loop
    async def read(self, indices: Sequence[int]) -> list[Any]:
        wanted = [arguments.position(index, len(self)) for index in indices]
        return await blocking.run(self._load_many, wanted)

    def _reader(self, context: ReadContext) -> Reader:
        return ThreadReader(self._load_many, context.pool or shared_pool, context.timed)

    def _columnar(self, context: ReadContext) -> Columnar | None:
        arrays = fields_of(self._arrays).values()
        if not all(array.dtype.kind in "biufc" for array in arrays):
            return None

        async def load(indices: Indices) -> _Batch:
            return _Batch(self, indices)

        row_bytes = sum(array[:1].nbytes for array in arrays)
        return Columnar(row_bytes * (self._length + self._horizon), load, waits=False)


class _Batch(NamedTuple):
    source: WindowedRows
    indices: Indices

    def batch(self, allocate: Allocate) -> Any:
        def take(array: Array, rows: Indices) -> Array:
            if not (array.flags.c_contiguous and array.flags.aligned):  # `take` would copy it all
                return np.ascontiguousarray(array[rows])
            batch = allocate((*rows.shape, *array.shape[1:]), array.dtype)
            return array.take(rows, axis=0, out=batch, mode="clip")  # "raise" would copy twice

        return self.source._gather(self.indices, take)

    def samples(self) -> list[Any]:
        return self.source._load_many(self.indices.tolist())
