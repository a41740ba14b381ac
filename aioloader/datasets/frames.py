"""The rows of pandas, polars and Arrow objects, whose `[i]` means a label or a column."""

from typing import Any

import numpy as np

from aioloader.datasets.tensor import ArrayDataset
from aioloader.sample import Array

_TABLES = {("pandas", "DataFrame"), ("polars", "DataFrame")} | {
    ("pyarrow", name) for name in ("Table", "RecordBatch")
}
_COLUMNS = {("pandas", "Series"), ("polars", "Series")} | {
    ("pyarrow", name) for name in ("Array", "ChunkedArray")
}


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
    if (library := _library(obj, _TABLES)) is None:
        return None
    names = list(obj.schema.names if library == "pyarrow" else obj.columns)
    if not names or len(set(names)) < len(names):
        raise ValueError(
            f"a {type(obj).__name__} needs columns with distinct names, and this one has {names}"
        )
    return ArrayDataset({name: _values(obj[name], library) for name in names})


def _values(column: Any, library: str) -> Array:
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
