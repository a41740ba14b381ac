"""`columns=`, `features=` and `label=` for a pandas, polars or Arrow table in memory."""

from typing import Any

import numpy as np

from aioloader.datasets import frames
from aioloader.datasets.frames import FrameDataset
from aioloader.errors import ColumnError
from aioloader.formats.shared.columns import Column, Objects, Values
from aioloader.formats.shared.projection import Projection
from aioloader.sample import Array


def load_frame(
    frame: Any, columns: Any = None, features: Any = None, label: Any = None, **unknown: Any
) -> FrameDataset:
    """Only the chosen columns are converted, and the features are joined once."""
    name = f"the {type(frame).__name__}"
    if unknown:
        raise TypeError(
            f"a table in memory takes columns=, features= and label=, and not {min(unknown)!r}"
        )
    choice = Projection.parse(columns, features, label).bind(frames.names_in(frame), name)
    arrays = {stored: frames.column_of(frame, stored) for stored in choice.needed}
    made = {field: arrays[stored] for field, stored in choice.stored.items()}
    fields = {field: made[field] for field in choice.kept}
    if choice.label is not None:
        fields = {"label": made[choice.label]} | fields
    if choice.features is not None:
        parts = {choice.stored[f]: _as_feature(made[f], f, name) for f in choice.features}
        only = choice._replace(
            stored={f: choice.stored[f] for f in choice.features}, kept=(), label=None
        )
        table = only.table(parts, len(frame), lambda row: f"{name}, row {row}")
        if table.errors:
            raise table.errors[min(table.errors)]
        fields = {"features": _as_array(table.by_name["features"])} | fields
    return FrameDataset(fields)


def _as_feature(values: Array, field: Any, frame: str) -> Column:
    if values.dtype.kind in "mM":
        raise ColumnError(
            f'{frame}: the feature "{field}" holds times, which are no float32 numbers. Choose '
            "others with features="
        )
    return Values(values) if values.dtype.kind in "biufc" else Objects(values.tolist())


def _as_array(column: Column) -> Array:
    if isinstance(column, Values):
        return column.values
    return np.fromiter(column.take(slice(None), np.empty), object)
