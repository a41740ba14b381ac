"""The rows of pandas, polars and Arrow objects, whose `[i]` means a label or a column."""

from typing import Any, NamedTuple

import numpy as np

from aioloader.collate.default import Collator
from aioloader.datasets.context import Columnar, ReadContext
from aioloader.datasets.tensor import ArrayDataset
from aioloader.display.outline import Outline
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices, measure

_TABLES = {("pandas", "DataFrame"), ("polars", "DataFrame")} | {
    ("pyarrow", name) for name in ("Table", "RecordBatch")
}
_COLUMNS = {("pandas", "Series"), ("polars", "Series")} | {
    ("pyarrow", name) for name in ("Array", "ChunkedArray")
}


class FrameDataset(ArrayDataset):
    """A table's columns by name. Batches are gathered whole, also where some columns are text."""

    def _known_outline(self) -> Outline:
        return super()._known_outline()._replace(kind="as_dataset", source="table")

    def _columnar(self, context: ReadContext) -> Columnar | None:
        if (numeric := super()._columnar(context)) is not None:
            return numeric

        async def load(indices: Indices) -> _Rows:
            return _Rows(self, indices)

        return Columnar(measure(self._load(0))[0] if len(self) else 0, load, waits=False)


class _Rows(NamedTuple):
    source: FrameDataset
    indices: Indices

    def batch(self, allocate: Allocate) -> dict[Any, Any] | None:
        """None where a value must first be decoded."""
        batch = {}
        for name, array in self.source._columns.items():
            batch[name] = taken = array[self.indices]
            if array.dtype.kind not in "biufc":
                values = taken.tolist() if array.dtype.kind == "O" else list(taken)
                if set(map(type, values)) == {str}:
                    batch[name] = values
                elif array.ndim > 1 or measure(values)[1]:
                    return None
                else:
                    batch[name] = Collator(allocate).collate(values, (name,))
        return batch

    def samples(self) -> list[Any]:
        return self.source._load_many(self.indices.tolist(), lambda: False)


def _library(obj: Any, kinds: set[tuple[str, str]]) -> str | None:
    """By name, so that none of them is imported. A subclass that indexes by itself is neither."""
    for kind in type(obj).__mro__:
        library = kind.__module__.partition(".")[0]
        if (library, kind.__name__) in kinds:
            return library
        if "__getitem__" in vars(kind) and library not in ("pyarrow", "geopandas"):
            break
    return None


def is_table(obj: Any) -> bool:
    return _library(obj, _TABLES) is not None


def rows_of(obj: Any) -> ArrayDataset | None:
    """A table's rows as dicts, or a column's values. None for anything else."""
    if library := _library(obj, _COLUMNS):
        return ArrayDataset(_values(obj, library))
    if not is_table(obj):
        return None
    return FrameDataset({name: column_of(obj, name) for name in names_in(obj)})


def names_in(obj: Any) -> list[Any]:
    """Those of a table's columns."""
    names = list(obj.schema.names if _library(obj, _TABLES) == "pyarrow" else obj.columns)
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"a {type(obj).__name__} needs columns with distinct names, and this one has {names}"
        )
    return names


def column_of(table: Any, name: Any) -> Array:
    return _values(table[name], _library(table, _TABLES))


def _values(column: Any, library: str | None) -> Array:
    """A missing float is NaN. Other gaps are None, where NumPy would turn integers into floats."""
    if library == "pandas":
        numpys = isinstance(column.dtype, np.dtype)
        if numpys or column.dtype.kind == "f" or not column.hasnans:
            return np.asarray(column.to_numpy())
        return np.asarray(column.to_numpy(object, na_value=None))
    if library == "polars":
        gaps = column.null_count() and not column.dtype.is_float()
        listed = gaps or type(column.dtype).__name__ == "Struct"
        return _objects(column.to_list()) if listed else np.asarray(column.to_numpy())
    import pyarrow as pa

    if column.null_count and not pa.types.is_floating(column.type):
        return _objects(column.to_pylist())
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _objects(values: list[Any]) -> Array:
    return np.fromiter(values, object, len(values))
