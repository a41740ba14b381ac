"""Runs of a table's rows, which travel as one item for as long as no step needs samples."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from aioloader.datasets.blocks.rows import as_samples, require_only_text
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
    typed: bool = True
    """False where a sample's floats are Python's, and not NumPy's."""

    def item(self) -> Item:
        """It has the first row's name, and the last one's place."""
        item, last = self.origin(self.rows[0]), self.origin(self.rows[-1])
        item.value, item.mark, item.reach = self, last.mark, last.reach
        item.count = item.tried = len(self.rows)
        item.size = self.row_bytes * item.count
        return item

    def column(self, name: Any) -> Array | list[Any]:
        return self.columns[name][self.rows.start : self.rows.stop]

    def values(self, name: Any) -> list[Any]:
        """A column as samples would hold it."""
        column = self.column(name)
        are_pythons = not self.typed and isinstance(column, np.ndarray) and column.ndim == 1
        return as_samples(column.tolist() if are_pythons else column)  # type: ignore[union-attr]

    def of(self, rows: range) -> "Stretch":
        return Stretch(self.columns, rows, self.row_bytes, self.origin, self.typed)


def is_stretch(item: Item) -> bool:
    return type(item.value) is Stretch


def split(item: Item, count: int) -> tuple[Item, Item]:
    """A stretch's first `count` rows, and the others."""
    stretch = item.value
    head, tail = stretch.of(stretch.rows[:count]).item(), stretch.of(stretch.rows[count:]).item()
    head.kernels = tail.kernels = item.kernels
    return head, tail


def stamped(item: Item, stamp: Stamp) -> Item:
    """`stamp` is applied to the item and, whenever they are taken apart, to each of its rows."""
    stamp(item, 0)
    if type(stretch := item.value) is Stretch:

        def origin(row: int) -> Item:
            stamp(made := stretch.origin(row), stretch.rows[-1] - row)
            return made

        item.value = Stretch(
            stretch.columns, stretch.rows, stretch.row_bytes, origin, stretch.typed
        )
    return item


def taken_apart(items: Sequence[Item]) -> list[Item]:
    """With an item for each row of a stretch."""
    apart = []
    for item in items:
        if not is_stretch(item):
            apart.append(item)
            continue
        stretch = item.value
        columns = map(stretch.values, stretch.columns)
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


def joined(items: Sequence[Item], collate: Callable[[list[Any], Any], Any]) -> Columns:
    """The rows of stretches that are alike. `collate` gets the lists that aren't text, and a name.

    Arrays may be views: a copy gives up the GIL, which is slow to come back from a parser.
    """
    stretches: list[Stretch] = []
    for stretch in (item.value for item in items):
        last = stretches[-1] if stretches else None
        if last and last.columns is stretch.columns and last.rows.stop == stretch.rows.start:
            stretch = stretches.pop().of(range(last.rows.start, stretch.rows.stop))
        stretches.append(stretch)
    columns: Columns = {}
    for name in stretches[0].columns:
        parts: list[Any] = [stretch.column(name) for stretch in stretches]
        kinds = {None if isinstance(p, list) else (p.dtype, p.shape[1:]) for p in parts}
        if len(kinds) == 1 and None not in kinds:
            columns[name] = np.concatenate(parts) if len(parts) > 1 else parts[0]
            continue
        parts = parts if kinds == {None} else [stretch.values(name) for stretch in stretches]
        values = functools.reduce(operator.iadd, parts)
        is_text = all(type(part[0]) is str for part in parts)
        columns[name] = values if is_text else collate(values, name)
    return columns


def permuted(items: Sequence[Item], order: Indices) -> Item | None:
    """One stretch with the rows of these items in this order, if they can make one."""
    if not are_alike(items):
        return None
    try:
        whole, listed = joined(items, _unless_text_is_mixed), order.tolist()
    except TypeError:
        return None
    columns: Columns = {
        name: list(map(values.__getitem__, listed)) if isinstance(values, list) else values[order]
        for name, values in whole.items()
    }
    edges = np.cumsum([0, *(item.count for item in items)])
    origins = [(item.value.origin, item.value.rows) for item in items]

    def origin(row: int) -> Item:
        number = int(edges.searchsorted(order[row], "right")) - 1
        of_row, rows = origins[number]
        made: Item = of_row(rows[order[row] - edges[number]])
        return made

    row_bytes = sum(item.size for item in items) // len(order)
    return Stretch(columns, range(len(order)), row_bytes, origin, items[0].value.typed).item()


def _unless_text_is_mixed(values: list[Any], name: Any) -> list[Any]:
    require_only_text(set(map(type, values)))
    return values
