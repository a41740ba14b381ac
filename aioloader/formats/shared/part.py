"""One file of a dataset."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from aioloader.caching.keys import describe, short_hash
from aioloader.datasets.blocks.cache import Rows
from aioloader.formats.shared.projection import Choice
from aioloader.runtime.buffers import Allocate
from aioloader.sample import Array, Indices
from aioloader.storage.files import File

BLOCK_BYTES = 1024 * 1024
"""Where a format has no blocks of its own. It decides the order of a shuffle by blocks."""


class Position(NamedTuple):
    """Where a sample starts. It is saved in a stream's state."""

    number: int = 0
    offset: int = 0
    line: int = 0


class Piece(NamedTuple):
    """Consecutive samples, from row `skip` of `rows` on."""

    rows: Rows
    numbers: range
    offsets: Indices | None = None
    lines: Indices | None = None
    skip: int = 0

    def position(self, row: int) -> Position:
        if self.offsets is None or self.lines is None:
            return Position(self.numbers[row])
        return Position(self.numbers[row], self.offsets.item(row), self.lines.item(row))


class Part:
    """Making one reads only a header or a footer. All its calls block."""

    edges: Indices
    """Of its blocks, none of which is empty. Like `nbytes`, it is known after `index`."""
    nbytes: int
    choice: Choice | None = None
    columnar = True
    typed = True
    """Its numbers have a dtype, where those of JSON are Python's."""
    direct: Rows | None = None
    """Set where single samples are cheap to read."""

    def __init__(self, file: File) -> None:
        self.file = file

    def index(self) -> None:
        """Find the samples, if that takes a scan."""

    def block(self, number: int) -> Rows:
        raise NotImplementedError

    def fields(self) -> list[Any]:
        assert self.choice is not None
        return self.choice.fields

    def media_columns(self) -> Collection[Any]:
        """The stored names of those that hold images or audio."""
        return ()

    def reading(self) -> object:
        """All that its samples depend on besides its bytes and the options, as plain data.

        Other files may have a say in it, as they do in the names and types of columns.
        """
        return self.choice

    @functools.cached_property
    def reading_hash(self) -> int:
        return short_hash(describe(self.reading()))

    def reads_other_files(self) -> bool:
        """Whether a sample that it has given came partly from elsewhere."""
        return False

    def versions_of_other_files(self, rows: Indices) -> list[str | None] | None:
        """For each row, those of the files that it names. None unless they are quick to find."""
        return None

    def where(self, row: int) -> str:
        return f"{self.file.name}, sample {row}"

    def where_streamed(self, position: Position, key: str | None) -> str:
        return self.where(position.number)

    def pieces(self, start: Position | None) -> Iterator[Piece]:
        """In order, from a sample on, with no scan first."""
        first = start.number if start else 0
        for number, (low, high) in enumerate(itertools.pairwise(self.edges.tolist())):
            if first < high:
                yield Piece(self.block(number), range(low, high), skip=max(0, first - low))


class Picked(NamedTuple):
    """All of a file's rows, of which only those that are asked for are read."""

    pick: Callable[[Indices, Allocate], Rows]
    nbytes: int = 0

    def samples(self, rows: Indices) -> list[Any]:
        return self.pick(rows, np.empty).samples(np.arange(len(rows)))

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        return self.pick(rows, allocate).columns(np.arange(len(rows)), allocate)


class Deferred:
    """Rows that are made when they are first wanted, and so on the thread that wants them."""

    def __init__(self, make: Callable[[], Rows], nbytes: int) -> None:
        self._made, self.nbytes = functools.cache(make), nbytes

    def samples(self, rows: Indices) -> list[Any]:
        return self._made().samples(rows)

    def columns(self, rows: Indices, allocate: Allocate) -> dict[str, Array | list[Any]]:
        return self._made().columns(rows, allocate)


def even_edges(count: int, row_bytes: int, multiple: int = 1) -> Indices:
    """Blocks of about `BLOCK_BYTES`, each of a multiple of so many rows."""
    step = multiple * max(1, BLOCK_BYTES // max(1, row_bytes * multiple))
    return np.append(np.arange(0, count, step), count)


class WrappingPart(Part):
    """Another part's rows, in the same blocks and places, with their columns changed."""

    def __init__(self, part: Part) -> None:
        super().__init__(part.file)
        self._part = part
        if hasattr(part, "edges"):  # a stream's parts are not indexed
            self.edges, self.nbytes = part.edges, part.nbytes

    def where(self, row: int) -> str:
        return self._part.where(row)

    def where_streamed(self, position: Position, key: str | None) -> str:
        return self._part.where_streamed(position, key)
