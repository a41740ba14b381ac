"""A file's rows with the columns that its `key=value` folders give, for any format."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aioloader.datasets.blocks.cache import Rows
from aioloader.errors import ColumnError, FormatError
from aioloader.formats.layout.partitions import Value
from aioloader.formats.shared.columns import Column, Objects, Table, Values
from aioloader.formats.shared.part import Part, Piece, Position, WrappingPart
from aioloader.formats.shared.projection import Projection
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices


def of_files(asked: Projection, keys: Collection[str]) -> Projection:
    """What to read from the files themselves, where folders give the columns `keys`."""
    stored = tuple(name for name in asked.named if name not in keys)
    if len(stored) == len(asked.named):
        return asked
    takes_all = asked.columns is None and asked.features is None
    return Projection(None if takes_all else stored or None)


def constant(value: Value, count: int) -> Column:
    return Values(np.full(count, value)) if type(value) is int else Objects([value] * count)


class PartitionedPart(WrappingPart):
    """A column that the file has itself is kept."""

    def __init__(self, part: Part, values: Mapping[str, Value], asked: Projection) -> None:
        super().__init__(part)
        takes_all = asked.columns is None and asked.features is None
        if takes_all and asked.named and getattr(part, "records", part).choice is None:
            # Each record may have its keys in another order.
            raise ColumnError(
                f'{part.file.name} has no fixed columns, and label="{asked.label}" is a folder\'s. '
                "Name the others by features= or columns="
            )
        self._values, self._asked = values, asked
        self.columnar, self.typed = part.columnar, part.typed
        self.direct = part.direct and self._extended(part.direct)

    def _extended(self, rows: Rows) -> Rows:
        numpy_ints = self.columnar and self.typed
        return _Extended(rows, self._values, self._asked, self.file.name, numpy_ints)

    def block(self, number: int) -> Rows:
        return self._extended(self._part.block(number))

    def pieces(self, start: Position | None) -> Iterator[Piece]:
        return (p._replace(rows=self._extended(p.rows)) for p in self._part.pieces(start))

    def fields(self) -> list[Any]:
        names = dict.fromkeys([*self._part.fields(), *self._values])
        return self._asked.bind(names, self.file.name).fields

    def reading(self) -> object:
        return self._part.reading(), self._values

    def reads_other_files(self) -> bool:
        return self._part.reads_other_files()


@dataclass(eq=False)
class _Extended:
    rows: Rows
    values: Mapping[str, Value]
    asked: Projection
    file: str
    numpy_ints: bool

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes

    def samples(self, rows: Indices) -> list[Any]:
        values: Mapping[str, Any] = self.values
        if self.numpy_ints:
            values = {k: np.int64(v) if type(v) is int else v for k, v in values.items()}
        samples = self.rows.samples(rows)
        for row, sample in enumerate(samples):
            if isinstance(sample, Exception):
                continue
            for key, value in values.items():
                sample.setdefault(key, value)
            if self.asked.named:
                try:
                    samples[row] = self.asked.bind(sample, self.file).sample(sample)
                except ValueError as error:
                    samples[row] = FormatError(f"{self.file}: {error}")
        return samples

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        found, count = self.rows.columns(rows, allocate), len(rows)
        added = {k: constant(v, count) for k, v in self.values.items() if k not in found}
        if not self.asked.named:
            return found | {k: column.take(slice(None), allocate) for k, column in added.items()}
        own = {n: Objects(v) if isinstance(v, list) else Values(v) for n, v in found.items()}
        choice = self.asked.bind([*own, *added], self.file)
        table: Table = choice.table({**own, **added}, count, lambda _: self.file)
        return table.columns(np.arange(count), allocate)
