"""Rows that are in memory column by column."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from aioloader.datasets.blocks.rows import FlatRows, as_samples
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices, measure

Chosen: TypeAlias = Indices | slice

DTYPES: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64}

_WORTH_SLICING = 32
_WORTH_POOLING = 128 * 1024


class Column(Protocol):
    @property
    def nbytes(self) -> int: ...

    def take(self, rows: Chosen, allocate: Allocate) -> Array | list[Any]:
        """A copy: an array where the values can be stacked, and else a list."""


class Values:
    """Numbers, or arrays of them. Those that are `missing` are given as None."""

    def __init__(self, values: Array, missing: Array | None = None) -> None:
        self.values, self.missing, self.nbytes = values, missing, values.nbytes
        self._regular = values.dtype.isnative and values.flags.c_contiguous and values.flags.aligned
        self._row_bytes = values[:1].nbytes

    @classmethod
    def with_nans(cls, floats: Array, missing: Array) -> "Values":
        """Floats have a value of their own for a gap, so a batch with one can stay an array."""
        floats = floats.copy()
        floats[missing] = np.nan
        return cls(floats)

    @property
    def packable(self) -> bool:
        numeric = self.values.dtype.kind in "biufc" and self.missing is None
        return numeric and self._regular and 0 < self._row_bytes < _WORTH_POOLING

    def take(self, rows: Chosen, allocate: Allocate) -> Array | list[Any]:
        values = self.values
        if isinstance(rows, slice) or not self._regular:
            taken = np.array(values[rows], values.dtype.newbyteorder("="), order="C")
        elif len(rows) * self._row_bytes < _WORTH_POOLING:
            taken = values[rows]  # `take` gives up the GIL however little it copies
        else:
            taken = allocate((len(rows), *values.shape[1:]), values.dtype)
            values.take(rows, axis=0, out=taken, mode="clip")  # "raise" would copy twice
        if self.missing is None or not (gaps := np.flatnonzero(self.missing[rows])).size:
            return taken
        listed = as_samples(taken)
        for gap in gaps.tolist():
            listed[gap] = None
        return listed


class Objects:
    """Strings and the like, which are shared, and arrays, which are copied."""

    def __init__(self, values: list[Any]) -> None:
        self._values = values
        some = values[:: max(1, len(values) // 16)]
        self.nbytes = measure(some)[0] * len(values) // max(1, len(some))

    def take(self, rows: Chosen, allocate: Allocate) -> list[Any]:
        values = self._values
        taken = values[rows] if isinstance(rows, slice) else [values[row] for row in rows.tolist()]
        if np.ndarray not in set(map(type, taken)):
            return taken
        return [value.copy() if type(value) is np.ndarray else value for value in taken]


@dataclass(eq=False)
class Table:
    by_name: Mapping[str, Column]
    errors: Mapping[int, Exception] = field(default_factory=dict)
    """The rows that failed, whose values mean nothing."""

    def __post_init__(self) -> None:
        self.nbytes = sum(column.nbytes for column in self.by_name.values())

    @functools.cached_property
    def flat_rows(self) -> FlatRows | None:
        columns = self.by_name.items()
        arrays = {
            n: part.values for n, part in columns if isinstance(part, Values) and part.packable
        }
        return FlatRows.of(arrays) if len(arrays) == len(columns) and not self.errors else None

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        if self.errors and not self.errors.keys().isdisjoint(rows.tolist()):
            raise LookupError("some of the rows failed")
        return self._take(rows, allocate)

    def _take(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        chosen: Chosen = rows
        run = len(rows) >= _WORTH_SLICING and rows[-1] - rows[0] == len(rows) - 1
        if run and (rows[1:] > rows[:-1]).all():
            chosen = slice(int(rows[0]), int(rows[-1]) + 1)
        return {name: column.take(chosen, allocate) for name, column in self.by_name.items()}

    def samples(self, rows: Indices) -> list[Any]:
        try:
            columns = self._take(rows, np.empty)
        except Exception as error:
            if len(rows) == 1:
                return [self.errors.get(int(rows[0]), error)]
            return [self.samples(rows[place : place + 1])[0] for place in range(len(rows))]
        names, values = list(columns), [_apart(as_samples(part)) for part in columns.values()]
        samples = [dict(zip(names, row, strict=True)) for row in zip(*values, strict=True)]
        if not self.errors:
            return samples
        return [self.errors.get(*pair) for pair in zip(rows.tolist(), samples, strict=True)]


def _apart(values: list[Any]) -> list[Any]:
    """A view would keep all its neighbours in memory."""
    if len(values) < 2 or type(values[0]) is not np.ndarray or values[0].base is None:
        return values
    return [None if value is None else value.copy() for value in values]
