"""The rows of a file stream as items: stretches where they can be, and else samples."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aioloader.datasets.blocks.cache import Failed
from aioloader.formats.shared.part import Part, Piece, Position
from aioloader.runtime.fallbacks import count_fallback
from aioloader.sample import Encoded, Indices, measure
from aioloader.stages.item import Item
from aioloader.streams.flow import buffered_bytes
from aioloader.streams.hops import Hop
from aioloader.streams.stretches import Stretch

_MOST_SAMPLES_IN_A_HOP, _MOST_IN_A_STRETCH = 256, 65_536
_ROWS_MEASURED = 16
_BYTES_IN_A_HOP = 8 * 1024 * 1024


def _name(part: Part, position: Position, key: str | None, number: int) -> str:
    """Names a sample in an error, by what was noted of it without keeping its bytes."""
    return part.where_streamed(position, key)


class HopSizes:
    """How many rows to take in a hop: a few at first, in case they grow when parsed."""

    rows = 8

    def noting(self, items: list[Item]) -> list[Item]:
        count, size = sum(item.count for item in items), sum(map(buffered_bytes, items))
        self.rows = min(_BYTES_IN_A_HOP * count // size + 1, 64 * self.rows, _MOST_IN_A_STRETCH)
        return items


class PieceItems(NamedTuple):
    """Makes items of a piece's rows."""

    part: Part
    piece: Piece
    start: tuple[int, int, int]
    """Of each mark."""
    first_count: int
    """How many samples came before row 0."""

    def hops(self, rows: Indices, sizes: HopSizes, as_stretches: bool) -> Iterator[Hop]:
        stored = self.piece.rows.nbytes // len(self.piece.numbers) + 1
        while len(rows):
            most = min(sizes.rows, _BYTES_IN_A_HOP // stored + 1)
            most = most if as_stretches else min(most, _MOST_SAMPLES_IN_A_HOP)
            some, rows = rows[:most], rows[most:]
            if as_stretches:
                yield functools.partial(self._whole, some, sizes)
            else:
                yield sizes.noting(self._samples(some))

    def _whole(self, rows: Indices, sizes: HopSizes) -> list[Item]:
        if (stretch := self._stretch(rows)) is not None:
            return sizes.noting([stretch.item()])
        count_fallback("whole batches", len(rows))
        return sizes.noting(self._samples(rows))

    def _stretch(self, rows: Indices) -> Stretch | None:
        """None where some row has failed, or has to be decoded."""
        try:
            columns = self.piece.rows.columns(rows, np.empty)
        except Exception:  # the samples will show whose it is
            return None
        row_bytes = 1
        for values in columns.values():
            if isinstance(values, list):
                kinds = () if type(values[0]) is str else set(map(type, values))
                if any(issubclass(kind, Encoded) for kind in kinds):
                    return None
                values = values[:: len(values) // _ROWS_MEASURED + 1]
            row_bytes += measure(values)[0] // len(values)
        without_rows = self._replace(piece=self.piece._replace(rows=Failed(LookupError())))
        origin = functools.partial(without_rows._origin, rows)
        return (
            Stretch(columns, range(len(rows)), row_bytes, origin, self.part.typed)
            if columns
            else None
        )

    def _origin(self, rows: Indices, place: int) -> Item:
        return self._item(int(rows[place]))

    def _item(self, row: int, key: str | None = None) -> Item:
        position, seen = self.piece.position(row), self.first_count + row
        item = Item(
            seen, position.number, key_of=functools.partial(_name, self.part, position, key)
        )
        item.mark = item.reach = (*self.start, seen, *position)
        return item

    def _samples(self, rows: Indices) -> list[Item]:
        items = []
        for row, sample in zip(rows.tolist(), self.piece.rows.samples(rows), strict=True):
            key = None if isinstance(sample, BaseException) else sample.get("__key__")
            items.append(item := self._item(row, key))
            item.fill(sample)
            item.measure()
        return items
