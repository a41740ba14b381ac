"""Runs of a table's rows, which travel as one item for as long as no step needs samples."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from aioloader.datasets.blocks.rows import as_samples
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices
from aioloader.stages.item import Item

Columns: TypeAlias = dict[Any, Array | list[Any]]
Stamp: TypeAlias = Callable[[Item, int], None]
"""Changes an item, but not its value. It is told how many rows of its stretch follow it."""


@dataclasses.dataclass(frozen=True, slots=True)
class Stretch:
    """Some of the rows of `columns`. None has failed, and none needs decoding."""

    columns: Columns
    rows: range
    row_bytes: int
    origin: Callable[[int], Item]
    """Makes the item that a row would have by itself, without its value."""

    def item(self) -> Item:
        """It has the first row's name, and the last one's place."""
        item, last = self.origin(self.rows[0]), self.origin(self.rows[-1])
        item.value, item.mark, item.reach = self, last.mark, last.reach
        item.count = item.tried = len(self.rows)
        item.size = self.row_bytes * item.count
        return item

    def column(self, name: Any) -> Array | list[Any]:
        return self.columns[name][self.rows.start : self.rows.stop]


def is_stretch(item: Item) -> bool:
    return type(item.value) is Stretch


def split(item: Item, count: int) -> tuple[Item, Item]:
    """A stretch's first `count` rows, and the others."""
    columns, rows, row_bytes, origin = (getattr(item.value, name) for name in Stretch.__slots__)
    head = Stretch(columns, rows[:count], row_bytes, origin).item()
    tail = Stretch(columns, rows[count:], row_bytes, origin).item()
    head.kernels = tail.kernels = item.kernels
    return head, tail


def stamped(item: Item, stamp: Stamp) -> Item:
    """`stamp` is applied to the item and, whenever they are taken apart, to each of its rows."""
    stamp(item, 0)
    if type(stretch := item.value) is Stretch:

        def origin(row: int) -> Item:
            stamp(made := stretch.origin(row), stretch.rows[-1] - row)
            return made

        item.value = Stretch(stretch.columns, stretch.rows, stretch.row_bytes, origin)
    return item


def taken_apart(items: Sequence[Item]) -> list[Item]:
    """With an item for each row of a stretch."""
    apart = []
    for item in items:
        if type(stretch := item.value) is not Stretch:
            apart.append(item)
            continue
        columns = [as_samples(stretch.column(name)) for name in stretch.columns]
        for row, values in zip(stretch.rows, zip(*columns, strict=True), strict=True):
            apart.append(one := stretch.origin(row))
            one.value = dict(zip(stretch.columns, values, strict=True))
            one.size, one.kernels = stretch.row_bytes, item.kernels
    return apart


def are_alike(items: Sequence[Item]) -> bool:
    """Whether all are stretches that can be joined."""
    first = items[0]
    return all(
        is_stretch(item)
        and item.kernels is first.kernels
        and list(item.value.columns) == list(first.value.columns)
        for item in items
    )


def joined(items: Sequence[Item], allocate: Allocate = np.empty) -> Columns:
    """A copy of the rows of stretches that are alike."""
    stretches = [item.value for item in items]
    return {
        name: _joined([stretch.column(name) for stretch in stretches], allocate)
        for name in stretches[0].columns
    }


def _joined(parts: list[Any], allocate: Allocate) -> Array | list[Any]:
    kinds = {None if isinstance(part, list) else (part.dtype, part.shape[1:]) for part in parts}
    if len(kinds) > 1 or None in kinds:
        return list(itertools.chain.from_iterable(map(as_samples, parts)))
    whole = allocate((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
    return np.concatenate(parts, out=whole)


def permuted(items: Sequence[Item], order: Indices) -> Item:
    """One stretch with the rows of stretches that are alike, in this order."""
    listed = order.tolist()
    columns: Columns = {
        name: list(map(values.__getitem__, listed)) if isinstance(values, list) else values[order]
        for name, values in joined(items).items()
    }
    edges = np.cumsum([0, *(item.count for item in items)])
    origins = [(item.value.origin, item.value.rows) for item in items]

    def origin(row: int) -> Item:
        number = int(edges.searchsorted(order[row], "right")) - 1
        of_row, rows = origins[number]
        made: Item = of_row(rows[order[row] - edges[number]])
        return made

    row_bytes = sum(item.size for item in items) // len(order)
    return Stretch(columns, range(len(order)), row_bytes, origin).item()
