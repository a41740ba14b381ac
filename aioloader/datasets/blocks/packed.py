"""Blocks of many plain columns, stored row by row for a shuffle.

A shuffled batch takes a few rows from each of hundreds of blocks. By columns, that is an index
operation and a cache miss for each column of each block.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from aioloader.datasets.blocks.rows import Group, as_samples
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices

_FEWEST_COLUMNS = 4


class PackedRows:
    def __init__(self, records: Array, kinds: tuple[Any, ...]) -> None:
        self.kinds, self.nbytes = kinds, records.nbytes
        self._dtype = records.dtype
        self._records = records.view(f"V{records.itemsize}")  # which is indexed as plain bytes

    @classmethod
    def of(cls, block: object) -> "PackedRows | None":
        """None unless the block has `flat_rows`, and enough columns to gain by it."""
        flat = getattr(block, "flat_rows", None)
        if flat is None or len(flat.kinds) < _FEWEST_COLUMNS:
            return None
        length = len(next(iter(flat.rows.values())))
        records = np.empty(length, [("", *kind) for kind in flat.kinds.values()])
        for number, (name, (dtype, shape)) in enumerate(flat.kinds.items()):
            records[f"f{number}"] = flat.rows[name].view(dtype).reshape(length, *shape)
        return cls(records, _interned(tuple(flat.kinds.items())))

    def gather(self, pieces: Sequence[tuple[Group, Any]], order: Indices) -> dict[str, Any] | None:
        """None unless all the blocks are packed as this one is."""
        if not all(getattr(block, "kinds", None) is self.kinds for _, block in pieces):
            return None
        records = np.concatenate([block._records[group.rows] for group, block in pieces])
        return self._unpacked(records[order])

    def _unpacked(self, records: Array) -> dict[str, Any]:
        fields = records.view(self._dtype)
        return {name: fields[f"f{number}"].copy() for number, (name, _) in enumerate(self.kinds)}

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        return self._unpacked(self._records[rows])

    def samples(self, rows: Indices) -> list[Any]:
        columns = self._unpacked(self._records[rows])
        values = [
            as_samples(column) if column.ndim == 1 else [row.copy() for row in column]
            for column in columns.values()
        ]
        return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


@functools.lru_cache(64)
def _interned(kinds: tuple[Any, ...]) -> tuple[Any, ...]:
    """So that blocks are compared by identity, and not column by column."""
    return kinds
