"""Datasets over arrays, which can give a whole batch with no Python code for each sample."""

import math
import mmap
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from aioloader.datasets.blocking import BlockingDataset
from aioloader.datasets.context import Columnar, ReadContext
from aioloader.datasets.lifecycle.guards import is_ours
from aioloader.datasets.stored_arrays import StoredColumn, is_stored
from aioloader.display.outline import Outline
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices


class ArrayDataset(BlockingDataset):
    """The rows of one array, or of a tuple or dict of arrays."""

    def __init__(self, columns: Any) -> None:
        self._columns = columns
        named = _columns_by_name(columns)
        for name, column in named.items():
            if column.ndim == 0:
                raise ValueError(f"array {name!r} is 0-d, so it has no rows to be samples")
        lengths = {name: len(column) for name, column in named.items()}
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"array {name!r} has {length}" for name, length in lengths.items())
            raise ValueError(f"the arrays' first dimensions must be equal, but {listed}")
        self._length = next(iter(lengths.values()))
        self._in_memory = not any(map(_is_on_disk, named.values()))

    def __len__(self) -> int:
        return self._length

    def _each(self, change: Callable[[Any], Any]) -> Any:
        if isinstance(self._columns, dict):
            return {name: change(column) for name, column in self._columns.items()}
        if isinstance(self._columns, tuple):
            return tuple(map(change, self._columns))
        return change(self._columns)

    def _load(self, index: int) -> Any:
        # A copy, so that changing a sample can't change the dataset.
        return self._each(lambda array: np.array(array[index]) if array.ndim > 1 else array[index])

    def _known_outline(self) -> Outline:
        columns = _columns_by_name(self._columns)
        fields = [f"{name}: {array.dtype} {array.shape[1:]}" for name, array in columns.items()]
        if type(self) is ArrayDataset:
            return Outline("as_dataset", "ndarray", self._length, [fields[0].removeprefix("0: ")])
        return Outline(type(self).__name__, "", self._length, fields)

    def _columnar(self, context: ReadContext) -> Columnar | None:
        columns = _columns_by_name(self._columns).values()
        if not (all(array.dtype.kind in "biufc" for array in columns) and self._reads_by_loading()):
            return None

        async def load(indices: Indices) -> _Rows:
            return _Rows(self, indices)

        row_bytes = sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in columns)
        return Columnar(row_bytes, load, waits=False)

    def _arrays_of_samples(self) -> Any:
        arrays = _columns_by_name(self._columns).values()
        plain = self._reads_by_loading() and all(isinstance(array, np.ndarray) for array in arrays)
        return self._columns if plain else None

    def _schema_of_samples(self) -> dict[Any, bool] | None:
        if not (isinstance(self._columns, dict) and self._reads_by_loading()):
            return None
        return {name: len(array.shape) > 3 for name, array in self._columns.items()}

    def _narrowed_to_fields(self, names: Sequence[Any]) -> Any:
        if not (is_ours(type(self)) and set(names) < (self._schema_of_samples() or {}).keys()):
            return self
        narrow = object.__new__(type(self))
        vars(narrow).update(vars(self), _columns={name: self._columns[name] for name in names})
        return narrow

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_columns": self._each(_by_reference_if_mapped)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._columns = self._each(lambda part: part.map() if isinstance(part, _Mapped) else part)


class _Rows(NamedTuple):
    source: ArrayDataset
    indices: Indices

    def batch(self, allocate: Allocate) -> Any:
        def gather(array: Array | StoredColumn) -> Array:
            if isinstance(array, StoredColumn):
                return np.ascontiguousarray(array[self.indices])
            # `take` gives up the GIL however little it copies, and copies all of a strided array.
            if array.ndim == 1 or not (array.flags.c_contiguous and array.flags.aligned):
                return np.ascontiguousarray(array[self.indices])
            batch = allocate((len(self.indices), *array.shape[1:]), array.dtype)
            # The plan has checked the indices. The default mode would copy through a buffer.
            return array.take(self.indices, axis=0, out=batch, mode="clip")

        return self.source._each(gather)

    def samples(self) -> list[Any]:
        return self.source._load_many(self.indices.tolist(), lambda: False)


class TensorDataset(ArrayDataset):
    """The rows of arrays: as tuples if they are given by position, as dicts if by name.

    Nothing is copied: memory maps stay mapped, and h5py's and Zarr's arrays are read as needed.
    """

    def __init__(self, /, *arrays: ArrayLike, **named_arrays: ArrayLike) -> None:
        if not arrays and not named_arrays:
            raise ValueError("TensorDataset needs at least one array, and was given no arrays")
        if arrays and named_arrays:
            raise ValueError("TensorDataset takes arrays by position or by name, not both")
        named = {name: as_column(array) for name, array in named_arrays.items()}
        super().__init__(named or tuple(map(as_column, arrays)))


def as_column(values: Any) -> Array | StoredColumn:
    if is_stored(values):
        return StoredColumn(values)
    if isinstance(values, Mapping):
        raise TypeError("a dict is not an array: write TensorDataset(**arrays)")
    if isinstance(values, list) and values and isinstance(values[0], str | bytes):
        return np.array(values, object)  # fixed-width strings would lose trailing NULs
    return values if isinstance(values, np.memmap) else np.asarray(values)


def _columns_by_name(columns: Any) -> dict[Any, Array]:
    if isinstance(columns, dict):
        return columns
    return dict(enumerate(columns if isinstance(columns, tuple) else [columns]))


def _is_on_disk(array: Any) -> bool:
    if isinstance(array, StoredColumn):
        return True
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap) or isinstance(getattr(array, "obj", None), mmap.mmap)


@dataclass(frozen=True, slots=True)
class _Mapped:
    """What a pickle holds in place of a memory map's contents."""

    path: str
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    order: Literal["C", "F"]

    def map(self) -> Array:
        return np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)


def _by_reference_if_mapped(array: Array) -> Array | _Mapped:
    # A copy-on-write map may differ from its file.
    if not isinstance(array, np.memmap) or array.mode == "c" or not array.flags.forc:
        return array
    whole = array.base if isinstance(array.base, np.memmap) else array
    if array.filename is None or not array.size or not os.path.exists(array.filename):
        return array
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    order: Literal["C", "F"] = "C" if array.flags.c_contiguous else "F"
    return _Mapped(os.fspath(array.filename), offset, array.dtype, array.shape, order)
